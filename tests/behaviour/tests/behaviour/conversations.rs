//! Going on from a conversation, and the strictness of the scripted model.

use invocant::testing::check_conversation;

use crate::prelude::*;

everywhere!(
    a_call_goes_on_from_a_conversation_that_has_been_through_json,
    a_blank_message_resumes_an_interrupted_conversation,
    a_blank_message_with_nothing_to_answer_is_refused,
    a_call_with_no_result_is_answered_as_interrupted,
    a_result_with_no_call_is_refused_and_nothing_is_lost,
);

fn lookup(id: &str) -> ToolCall {
    ToolCall::new(id, "lookup", "{}")
}

fn asks(ids: &[&str]) -> Message {
    Reply::default().with_tool_calls(ids.iter().map(|id| lookup(id))).into()
}

fn found(id: &str) -> Message {
    ToolResult::new(&lookup(id), "found").into()
}

async fn a_call_goes_on_from_a_conversation_that_has_been_through_json(host: Host) {
    let runtime =
        host.runtime(agent(script![calls(&["a"]), done(), Reply::text("Again.")]).tool(named("a")));
    let saved = serde_json::to_string(runtime.invoke(go()).await.unwrap().conversation()).unwrap();
    let output =
        runtime.invoke(go().conversation(serde_json::from_str(&saved).unwrap())).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", "a", "Done.", "Go.", "Again."]);
    assert_eq!((output.text(), output.metrics().llm_calls()), ("Again.", 1));
}

async fn a_blank_message_resumes_an_interrupted_conversation(host: Host) {
    let conversation = Conversation::from(vec![Message::user("Go."), asks(&["1"]), found("1")]);
    let resumed = Invocation::resume("agent").conversation(conversation);
    let output = host.runtime(calling(named("a"))).invoke(resumed).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", "found", "Done."]);
}

async fn a_blank_message_with_nothing_to_answer_is_refused(host: Host) {
    let runtime = host.runtime(agent(script![done()]));
    for messages in [vec![], vec![Message::user("Go."), done().into()]] {
        let error = runtime
            .invoke(Invocation::new("agent", " \n").conversation(messages.into()))
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.metrics().llm_calls(), error.text()),
            (InvokeErrorKind::InvalidInput, 0, "")
        );
    }
}

async fn a_call_with_no_result_is_answered_as_interrupted(host: Host) {
    let gaps = vec![
        Message::user("Go."),
        asks(&["1", "2"]),
        found("2"),
        Message::user("And?"),
        asks(&["3"]),
    ];
    let output = host
        .runtime(agent(ScriptedModel::from_fn(|_| done())))
        .invoke(go().conversation(gaps.into()))
        .await;
    assert_eq!(results(output.unwrap().conversation()), ["found", INTERRUPTED, INTERRUPTED]);
}

async fn a_result_with_no_call_is_refused_and_nothing_is_lost(host: Host) {
    let orphan = vec![Message::user("Go."), asks(&["1"]), found("1"), found("9")];
    let error = host
        .runtime(agent(script![done()]))
        .invoke(go().conversation(orphan.into()))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.conversation().messages().len()),
        (InvokeErrorKind::InvalidInput, 5)
    );
    assert!(error.to_string().contains("message 3"), "{error}");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let error = serde_json::from_value::<Conversation>(json!({ "version": 2, "messages": [] }))
        .unwrap_err();
    assert!(error.to_string().contains("version 2"));
}

#[test]
fn the_scripted_model_refuses_what_a_provider_would() {
    let user = || Message::user("Go.");
    let reply = |messages: &[Message]| {
        script![done(), done()].reply(ModelRequest::new(messages)).now_or_never().unwrap()
    };
    for messages in [
        vec![done().into(), user()],
        vec![Message::user(" ")],
        vec![user(), found("1")],
        vec![user(), asks(&["1"])],
        vec![user(), asks(&["1"]), user(), found("1")],
        vec![user(), asks(&["1"]), found("1"), found("1")],
        vec![user(), asks(&["1", "1"]), found("1"), found("1")],
        vec![user(), asks(&[""]), found("")],
    ] {
        assert_eq!(reply(&messages).unwrap_err().kind(), ModelErrorKind::InvalidRequest);
        assert!(check_conversation(&messages.into()).is_err());
    }
    assert!(reply(&[]).is_err() && reply(&[user(), done().into()]).is_err());
    assert_eq!(reply(&[user(), asks(&["1", "2"]), found("2"), found("1")]).unwrap(), done());
}
