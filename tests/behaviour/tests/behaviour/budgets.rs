//! Limits on what a call and its children use.

use crate::prelude::*;

everywhere!(
    a_limit_on_tokens_holds_for_a_model_that_reports_no_usage,
    a_budget_of_model_calls_is_exact,
    a_budget_of_tokens_is_checked_before_each_request,
    concurrent_children_share_their_parents_budget,
);

fn endless() -> AgentBuilder {
    agent(ScriptedModel::from_fn(|_| calls(&["whoami"]).with_usage(Usage::new(7, 3))))
        .tool(whoami())
}

async fn a_budget_of_model_calls_is_exact(host: Host) {
    let call = host.runtime(endless()).invoke(go().budget(Budget::new().llm_calls(3)));
    let (control, error) = (call.control(), call.await.unwrap_err());
    assert_eq!((error.kind(), control.status()), (InvokeErrorKind::Budget, InvokeStatus::Failed));
    assert_eq!((error.metrics().llm_calls(), results(error.conversation()).len()), (3, 3));
    assert_eq!(error.to_string(), "the budget of 3 model calls is spent");
}

async fn a_budget_of_tokens_is_checked_before_each_request(host: Host) {
    for (tokens, requests) in [(0, 0), (20, 2), (21, 3)] {
        let error = host
            .runtime(endless())
            .invoke(go().budget(Budget::new().tokens(tokens)))
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.metrics().llm_calls()),
            (InvokeErrorKind::Budget, requests)
        );
    }
}

async fn concurrent_children_share_their_parents_budget(host: Host) {
    let three = Reply::default()
        .with_tool_calls([(); 3].map(|()| ToolCall::new("", "agent", r#"{"input":"Go."}"#)));
    let runtime =
        host.runtime(agent(script![three, done()]).tool(endless().build().unwrap().as_tool()));
    let error = runtime.invoke(go().budget(Budget::new().llm_calls(8))).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.metrics().llm_calls(), runtime.metrics().llm_calls()),
        (InvokeErrorKind::Budget, 8, 8)
    );
    let first_lines = results(error.conversation()).into_iter().flat_map(|it| it.lines().next());
    assert_eq!(Vec::from_iter(first_lines), ["the agent's budget is spent"; 3]);
}

async fn a_limit_on_tokens_holds_for_a_model_that_reports_no_usage(host: Host) {
    let model = ScriptedModel::from_fn(|_| calls(&["a"]).with_text("word ".repeat(100)));
    let call = go().budget(Budget::new().tokens(500));
    let error = host.runtime(agent(model).tool(named("a"))).invoke(call).await.unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::Budget, 3));
}
