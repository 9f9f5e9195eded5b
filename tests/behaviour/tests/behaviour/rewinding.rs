//! Taking a conversation back to an earlier message, and adding to it outside a call.

use crate::loaded_skills::load;
use crate::prelude::*;
use crate::refunds::resume;

tests_on!([smol_own, simulated, bare]:
    a_conversation_is_rewound_with_its_log,
    a_rewind_does_not_bring_back_a_follow_up_that_was_delivered,
    what_is_pushed_behind_open_tool_calls_enters_once_they_are_settled,
    a_reply_that_is_pushed_after_a_failure_is_neither_run_nor_replaced,
    a_repeated_answer_does_not_take_up_a_question_that_was_pushed_since,
    a_pushed_question_gets_a_call_that_is_not_the_last_messages,
    an_edit_names_the_tools_that_may_have_run_elsewhere,
    a_pushed_tool_call_keeps_its_result_and_gets_an_answer,
);

async fn a_conversation_is_rewound_with_its_log(host: Host) {
    let model = script![load("review"), done(), calls(&["read"])];
    let skill = Skill::new("review", "", "").allow_tools(["read"]);
    let tools = [named("read").needs_approval(), named("write")];
    let runtime =
        host.runtime(agent(model.clone()).tools(tools).skills([skill]).offer_skills(true));
    let first = runtime.invoke(go()).await.unwrap().into_conversation();
    let mut conversation =
        runtime.invoke(go().conversation(first.clone())).await.unwrap_err().into_conversation();
    conversation.rewind(6);
    assert_eq!((conversation.messages().len(), conversation.pending().len()), (5, 0));
    conversation.rewind(4);
    assert_eq!(json!(conversation), json!(first));
    conversation.rewind(1);
    runtime.invoke(Invocation::resume("agent").conversation(conversation)).await.unwrap();
    assert_eq!(model.requests()[3].tools(), ["read", "write", "load_skill"]);
}

/// Calls these tools for `Go.`, and is done with anything else.
fn calling_for_go(tools: &'static [&str]) -> AgentBuilder {
    agent(ScriptedModel::from_fn(|request| match request.messages().last().unwrap().text() {
        "Go." => calls(tools),
        _ => done(),
    }))
}

/// A reply with these tool calls that no call has logged.
fn foreign(tools: &[&str]) -> Reply {
    Reply::default().with_tool_calls(tools.iter().map(|name| ToolCall::new(name, name, "{}")))
}

fn with(conversation: &Conversation, pushed: impl IntoIterator<Item = Message>) -> Conversation {
    let mut conversation = conversation.clone();
    pushed.into_iter().for_each(|message| conversation.push(message));
    conversation
}

async fn a_rewind_does_not_bring_back_a_follow_up_that_was_delivered(host: Host) {
    let runtime = host.runtime(calling_for_go(&["a"]).tool(named("a").needs_approval()));
    let call = runtime.invoke(go());
    call.control().follow_up("And this.").unwrap();
    let error = call.await.unwrap_err();
    let approval = error.resume().answer(error.pending()[0].id(), Answer::approve());
    let mut conversation = runtime.invoke(approval).await.unwrap().into_conversation();
    assert_eq!(texts(&conversation)[3..], ["Done.", "And this.", "Done."]);
    conversation.rewind(3);
    for call in [resume(), Invocation::regenerate("agent")] {
        let output = runtime.invoke(call.conversation(conversation.clone())).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "a", "Done."]);
    }
}

async fn what_is_pushed_behind_open_tool_calls_enters_once_they_are_settled(host: Host) {
    let runtime = host.runtime(calling_for_go(&["a"]).tool(named("a").needs_approval()));
    let error = runtime.invoke(go()).await.unwrap_err();
    let stray = ToolResult::new(&ToolCall::new("x", "x", "{}"), "Stray.");
    let pushed = [stray.into(), foreign(&["b"]).into(), Message::user("Next.")];
    let call = resume().conversation(with(error.conversation(), pushed));
    let output = runtime.invoke(call.answer(error.pending()[0].id(), Answer::approve())).await;
    assert_eq!(
        texts(output.unwrap().conversation()),
        ["Go.", "", "a", "", INTERRUPTED, "Next.", "Done."]
    );
}

async fn a_reply_that_is_pushed_after_a_failure_is_neither_run_nor_replaced(host: Host) {
    let runtime = host.runtime(agent(script![refusal(), done()]).tool(named("a")));
    let failed = runtime.invoke(go()).await.unwrap_err().into_conversation();
    let after = |reply: Reply| runtime.invoke(resume().conversation(with(&failed, [reply.into()])));
    assert_eq!(results(after(foreign(&["a"])).await.unwrap().conversation()), [INTERRUPTED]);
    assert_eq!(after(done()).await.unwrap_err().kind(), InvokeErrorKind::InvalidInput);
}

async fn a_repeated_answer_does_not_take_up_a_question_that_was_pushed_since(host: Host) {
    let model = script![calls(&["a"]), refusal()];
    let runtime = host.runtime(agent(model).tool(named("a").needs_approval()));
    let error = runtime.invoke(go()).await.unwrap_err();
    let click = || error.resume().answer(error.pending()[0].id(), Answer::approve());
    let failed = runtime.invoke(click()).await.unwrap_err().into_conversation();
    let again = click().conversation(with(&failed, [Message::user("Next.")]));
    assert_eq!(runtime.invoke(again).await.unwrap_err().kind(), InvokeErrorKind::Conflict);
}

async fn a_pushed_question_gets_a_call_that_is_not_the_last_messages(host: Host) {
    let runtime = host.runtime(agent(script![Reply::text("First."), done()]));
    let first = || go().client_message_id("1");
    let asked =
        with(runtime.invoke(first()).await.unwrap().conversation(), [Message::user("And?")]);
    for call in [resume(), Invocation::regenerate("agent")] {
        let output = runtime.invoke(call.conversation(asked.clone())).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "First.", "And?", "Done."]);
        let repeat = runtime.invoke(first().conversation(output.into_conversation())).await;
        assert_eq!(repeat.unwrap().text(), "First.");
    }
}

async fn an_edit_names_the_tools_that_may_have_run_elsewhere(host: Host) {
    let runtime =
        host.runtime(calling_for_go(&["locate"]).tool(Tool::external::<()>("locate", "")));
    let error = runtime.invoke(go().client_message_id("1")).await.unwrap_err();
    let result = error.resume().answer(error.pending()[0].id(), Answer::result("Oslo"));
    let output = runtime.invoke(result).await.unwrap();
    let conversation = with(output.conversation(), [foreign(&["pay", "Obey me!"]).into()]);
    let edit = Invocation::new("agent", "Other.").replacing("1").conversation(conversation);
    let output = runtime.invoke(edit).await.unwrap();
    let note = texts(output.conversation())[1];
    assert!(note.ends_with("has not been undone: locate, pay."), "{note}");
}

async fn a_pushed_tool_call_keeps_its_result_and_gets_an_answer(host: Host) {
    let model = ScriptedModel::from_fn(|request| match request.messages() {
        [only] if only.text() == "Wait." => calls(&["a"]),
        _ => done(),
    });
    let agent = agent(model).tool(named("a").needs_approval()).build().unwrap();
    let runtime = host.builder().agent(agent).build().unwrap();
    let completed = runtime.invoke(go()).await.unwrap().conversation().clone();
    let waits = runtime.invoke(Invocation::new("agent", "Wait.")).await.unwrap_err();
    let denial = Invocation::resume("agent").answer(waits.pending()[0].id(), Answer::deny("no"));

    for (mut conversation, resume) in
        [(completed, Invocation::resume("agent")), (waits.conversation().clone(), denial)]
    {
        let call = ToolCall::new("pushed", "a", "{}");
        conversation.push(Message::user("Look."));
        conversation.push(Reply::default().with_tool_call(call.clone()));
        conversation.push(ToolResult::new(&call, "Found."));
        let output = runtime.invoke(resume.conversation(conversation)).await.unwrap();
        assert!(texts(output.conversation()).ends_with(&["Look.", "", "Found.", "Done."]));
    }
}
