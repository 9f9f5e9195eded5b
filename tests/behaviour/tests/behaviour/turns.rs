//! The loop: its limit, its failures, and what it refuses to start on.

use std::error::Error;

use crate::prelude::*;

everywhere!(
    finished_results_survive_a_model_that_fails,
    a_model_that_panics_fails_its_call_and_keeps_the_work,
    the_turn_limit_fails_the_call_with_every_call_answered,
    an_agent_can_ask_for_a_last_answer_without_tools,
    a_tool_call_in_the_last_answer_is_not_run,
    the_turn_limit_advises_a_last_answer_only_if_none_was_asked_for,
    a_paused_turn_goes_on_and_its_text_is_joined,
    a_refusal_is_an_answer_that_says_so,
    a_reply_that_spends_its_limit_on_thinking_fails_and_is_billed,
    a_reply_may_be_empty_for_any_other_reason,
    an_unknown_agent_is_named_and_the_conversation_comes_back,
    a_forced_tool_choice_holds_for_the_first_turn_only,
    a_message_can_hold_images,
);

async fn finished_results_survive_a_model_that_fails(host: Host) {
    let names = ["a", "b", "c", "d"];
    let model = script![calls(&names), Step::from(refusal().with_status(400)).after_text("So far")];
    let call = host.runtime(agent(model).tools(names.map(named))).invoke(go());
    let (control, error) = (call.control(), call.await.unwrap_err());
    assert_eq!((error.kind(), control.status()), (InvokeErrorKind::Model, InvokeStatus::Failed));
    assert_eq!((results(error.conversation()), error.text()), (names.to_vec(), "So far"));
    assert_eq!((error.metrics().llm_calls(), error.metrics().tool_calls()), (2, 4));
    assert_eq!(error.to_string(), "the model failed: refused (HTTP 400)");
    assert_eq!(error.source().unwrap().downcast_ref::<ModelError>().unwrap().status(), Some(400));
}

async fn a_model_that_panics_fails_its_call_and_keeps_the_work(host: Host) {
    let model = ScriptedModel::from_fn(|request| {
        if request.messages().len() == 1 { calls(&["a"]) } else { panic!("oh") }
    });
    let error = host.runtime(agent(model).tool(named("a"))).invoke(go()).await.unwrap_err();
    assert_eq!(
        (error.kind(), results(error.conversation())),
        (InvokeErrorKind::Panicked, vec!["a"])
    );
}

async fn the_turn_limit_fails_the_call_with_every_call_answered(host: Host) {
    let endless = agent(ScriptedModel::from_fn(|_| calls(&["a"]))).tool(named("a")).max_turns(3);
    let error = host.runtime(endless).invoke(go()).await.unwrap_err();
    assert_eq!(
        (error.kind(), results(error.conversation())),
        (InvokeErrorKind::MaxTurns, vec!["a"; 3])
    );
    assert_eq!(
        host.runtime(calling(named("a")).max_turns(2)).invoke(go()).await.unwrap().text(),
        "Done."
    );
}

async fn an_agent_can_ask_for_a_last_answer_without_tools(host: Host) {
    let model = script![calls(&["a"]), done()];
    let runtime =
        host.runtime(agent(model.clone()).tool(named("a")).max_turns(1).answer_at_turn_limit(true));
    assert_eq!(runtime.invoke(go()).await.unwrap().text(), "Done.");
    let last = &model.requests()[1];
    assert!(last.tools().is_empty() && last.system_prompt().is_empty());
    assert!(last.messages()[3].text().contains("Answer now"));
    let (own, of_the_loop) = (json!(last.messages()[0]), json!(last.messages()[3]));
    assert_eq!((own.get("is_from_loop"), &of_the_loop["is_from_loop"]), (None, &json!(true)));
    assert_eq!(serde_json::from_value::<Message>(of_the_loop).unwrap(), last.messages()[3]);
}

async fn a_tool_call_in_the_last_answer_is_not_run(host: Host) {
    let endless = agent(ScriptedModel::from_fn(|_| calls(&["a"]))).tool(named("a"));
    let error = host
        .runtime(endless.max_turns(1).answer_at_turn_limit(true))
        .invoke(go())
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), results(error.conversation())),
        (InvokeErrorKind::MaxTurns, vec!["a", NOT_RUN])
    );
}

async fn the_turn_limit_advises_a_last_answer_only_if_none_was_asked_for(host: Host) {
    for is_on in [false, true] {
        let endless = agent(ScriptedModel::from_fn(|_| calls(&["a"]))).tool(named("a"));
        let runtime = host.runtime(endless.max_turns(1).answer_at_turn_limit(is_on));
        let shown = runtime.invoke(go()).await.unwrap_err().to_string();
        assert!(shown.contains("raise max_turns"), "{shown}");
        assert_eq!(shown.contains("answer_at_turn_limit"), !is_on, "{shown}");
    }
}

async fn a_paused_turn_goes_on_and_its_text_is_joined(host: Host) {
    let paused = || Reply::text("Searching. ").with_finish(Finish::Paused);
    assert_eq!(
        host.runtime(agent(script![paused(), done()])).invoke(go()).await.unwrap().text(),
        "Searching. Done."
    );
    let then_a_tool = agent(script![paused(), calls(&["a"]), done()]).tool(named("a"));
    assert_eq!(host.runtime(then_a_tool).invoke(go()).await.unwrap().text(), "Done.");
    let endless = agent(ScriptedModel::from_fn(move |_| paused()));
    assert_eq!(
        host.runtime(endless).invoke(go()).await.unwrap_err().kind(),
        InvokeErrorKind::MaxTurns
    );
}

async fn a_refusal_is_an_answer_that_says_so(host: Host) {
    let output = host
        .runtime(agent(script![Reply::text("No.").with_finish(Finish::Refused)]))
        .invoke(go())
        .await
        .unwrap();
    assert_eq!(
        (output.text(), output.finish(), output.agent_id()),
        ("No.", &Finish::Refused, "agent")
    );
}

async fn an_unknown_agent_is_named_and_the_conversation_comes_back(host: Host) {
    let call = host.runtime(agent(script![done()])).invoke(Invocation::new("agnet", "Hello."));
    assert_eq!(call.control().status(), InvokeStatus::Failed);
    let error = call.await.unwrap_err();
    assert_eq!(
        (error.kind(), texts(error.conversation())),
        (InvokeErrorKind::UnknownAgent, vec!["Hello."])
    );
    assert!(error.to_string().contains("\"agnet\"") && error.to_string().contains("[\"agent\"]"));
}

async fn a_forced_tool_choice_holds_for_the_first_turn_only(host: Host) {
    use ToolChoice::{Auto, None, Required};
    let (named_a, named_z) = (ToolChoice::named("a"), ToolChoice::named("z"));
    for (choice, sent) in [
        (Required, [Required, Auto]),
        (named_a.clone(), [named_a, Auto]),
        (named_z, [Auto, Auto]),
        (None, [None, None]),
    ] {
        let model = script![calls(&["a"]), done()];
        host.runtime(agent(model.clone()).tool(named("a")).tool_choice(choice))
            .invoke(go())
            .await
            .unwrap();
        assert_eq!(
            Vec::from_iter(model.requests().iter().map(|request| request.tool_choice().clone())),
            sent
        );
    }
    let model = script![done()];
    host.runtime(agent(model.clone()).tool_choice(Required)).invoke(go()).await.unwrap();
    assert_eq!(
        model.requests()[0].tool_choice(),
        &Auto,
        "providers refuse a forced choice among no tools"
    );
}

async fn a_message_can_hold_images(host: Host) {
    let (model, image) = (script![done()], Image::from_bytes("image/png", [1, 2, 3]));
    host.runtime(agent(model.clone())).invoke(Invocation::new("agent", image)).await.unwrap();
    assert_eq!(
        model.requests()[0].messages()[0].content().images()[0].as_base64(),
        Some(("image/png", "AQID"))
    );
}

#[test]
fn settings_that_cannot_work_fail_the_build() {
    let new = || agent(script![done()]);
    assert_eq!(new().max_turns(0).build().unwrap_err().kind(), BuildErrorKind::InvalidSetting);
    assert_eq!(
        new().tool_concurrency(0).build().unwrap_err().kind(),
        BuildErrorKind::InvalidSetting
    );
    let twins =
        Runtime::builder().agent(new().build().unwrap()).agent(new().build().unwrap()).build();
    assert_eq!(twins.unwrap_err().kind(), BuildErrorKind::Duplicate);
}

async fn a_reply_that_spends_its_limit_on_thinking_fails_and_is_billed(host: Host) {
    let spent = Reply::text("\n").with_reasoning("Hm.").with_finish(Finish::Length);
    let runtime = host.runtime(agent(script![spent.with_usage(Usage::new(7, 100))]));
    for result in [runtime.invoke(go()).await, runtime.invoke_generate(go()).await] {
        let error = result.unwrap_err();
        assert!(error.to_string().contains("raise max_output_tokens"), "{error}");
        assert_eq!((error.metrics().llm_calls(), error.metrics().output_tokens()), (1, 100));
        assert_eq!(error.conversation().messages().len(), 1);
    }
}

async fn a_reply_may_be_empty_for_any_other_reason(host: Host) {
    let empty = |finish| Reply::default().with_finish(finish);
    for (model, finish) in [
        (script![empty(Finish::Refused)], Finish::Refused),
        (script![empty(Finish::Paused), done()], Finish::Stop),
        (script![calls(&["a"]), empty(Finish::Stop)], Finish::Stop),
    ] {
        let output = host.runtime(agent(model).tool(named("a"))).invoke(go()).await.unwrap();
        assert_eq!(output.finish(), &finish);
    }
}
