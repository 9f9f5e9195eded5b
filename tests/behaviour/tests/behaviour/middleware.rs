//! Middleware, and the two kinds that are written against its public trait.

use invocant::middleware::{ConcurrencyLimit, Fallback, Middleware, NextModel, NextTool};

use crate::prelude::*;

everywhere!(
    a_window_keeps_the_users_question_over_the_loops_own_prompt,
    middleware_nests_in_order_and_reads_the_context,
    a_replaced_reply_withdraws_what_has_streamed,
    a_tool_call_can_be_changed_and_repeated,
    a_fallback_answers_when_the_model_has_failed,
    a_fallback_leaves_other_errors_and_a_spent_budget_alone,
);
in_simulated_time!(a_concurrency_limit_holds_and_a_cancelled_call_frees_its_place);

struct Logs(&'static str, Log<String>);

impl Middleware for Logs {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let prompt = format!("{}{}", request.system_prompt(), self.0);
            next.run(request.with_system_prompt(&prompt)).await
        })
    }

    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        self.1.push(format!("+{} {}", self.0, session()));
        Box::pin(next.run(call).inspect(|_| self.1.push(format!("-{} {}", self.0, session()))))
    }
}

async fn middleware_nests_in_order_and_reads_the_context(host: Host) {
    let (log, model) = (Log::default(), script![calls(&["whoami"]), done()]);
    let agent =
        agent(model.clone()).tool(whoami()).list_tools(false).hook(logging_hook(&log, "hook"));
    let runtime = host.runtime(
        agent.middleware(Logs("A", log.clone())).middleware(Arc::new(Logs("B", log.clone()))),
    );
    runtime.invoke(go().context(context_of("s"))).await.unwrap();
    assert_eq!(
        (log.take().join(", "), model.requests()[0].system_prompt()),
        ("hook, +A s, +B s, -B s, -A s".into(), "AB")
    );
}

/// Replaces the answer, which it lets stream or not.
struct Censors(bool);

impl Middleware for Censors {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let request = if self.0 { request } else { request.without_streaming() };
        Box::pin(async move { Ok(next.run(request).await?.with_text("***")) })
    }
}

async fn a_replaced_reply_withdraws_what_has_streamed(host: Host) {
    for (streams, told) in [(true, "text:Done. discard:Done. text:***"), (false, "text:***")] {
        let stream =
            host.runtime(agent(script![done()]).middleware(Censors(streams))).invoke_stream(go());
        let events: Vec<String> = stream
            .map(|event| format!("{}:{}", type_of(&event), json!(event)["text"].as_str().unwrap()))
            .collect()
            .await;
        assert_eq!(events.join(" "), format!("{told} model_reply:*** end:***"));
    }
}

struct TriesAgain;

impl Middleware for TriesAgain {
    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        Box::pin(async move {
            match next.run(call.clone()).await {
                Err(_) => next.run(call.with_arguments("{}")).await,
                result => result,
            }
        })
    }
}

async fn a_tool_call_can_be_changed_and_repeated(host: Host) {
    let agent = agent(script![Reply::tool_call("a", "broken"), done()])
        .tool(named("a"))
        .middleware(TriesAgain);
    assert_eq!(results(host.runtime(agent).invoke(go()).await.unwrap().conversation()), ["a"]);
}

async fn a_fallback_answers_when_the_model_has_failed(host: Host) {
    let failing =
        script![Step::from(overloaded().with_retry_after(Duration::ZERO)).after_text("Wr")];
    let output = host
        .runtime(agent(failing).middleware(Fallback::new(script![done()])))
        .invoke(go())
        .await
        .unwrap();
    assert_eq!((output.text(), output.metrics().llm_calls()), ("Done.", 4));
}

async fn a_fallback_leaves_other_errors_and_a_spent_budget_alone(host: Host) {
    let fallback = Fallback::new(script![done()]).when(ModelError::is_retryable);
    let runtime = host.runtime(agent(script![refusal()]).middleware(fallback));
    assert_eq!(runtime.invoke(go()).await.unwrap_err().kind(), InvokeErrorKind::Model);
    assert_eq!(
        runtime.invoke(go().budget(Budget::new().llm_calls(0))).await.unwrap_err().kind(),
        InvokeErrorKind::Budget
    );
}

async fn a_concurrency_limit_holds_and_a_cancelled_call_frees_its_place(host: Host) {
    let runtime = host.runtime(
        agent(script![Step::from(done()).after(SECOND * 10)]).middleware(ConcurrencyLimit::new(2)),
    );
    let doomed = [(); 3].map(|()| runtime.invoke_async(go().timeout(SECOND)));
    assert!(join_all(doomed).await.iter().all(Result::is_err));
    assert!(join_all([(); 5].map(|()| runtime.invoke_async(go()))).await.iter().all(Result::is_ok));
    assert_eq!(host.executor().now().as_secs(), 31);
}

async fn a_window_keeps_the_users_question_over_the_loops_own_prompt(host: Host) {
    let model = script![Reply::text("long ".repeat(100)).with_finish(Finish::Length), done()];
    let agent = agent(model.clone()).middleware(middleware::Window::new(50)).max_continuations(1);
    host.runtime(agent).invoke_generate(go()).await.unwrap();
    let sent = model.requests()[1].messages().to_vec();
    assert_eq!((sent.len(), sent[0].text()), (3, "Go."));
}
