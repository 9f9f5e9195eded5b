//! Logs that are edited, damaged, read in part or resumed with less than they were written with.

use invocant::guardrail::Guardrail;
use invocant::store::{Entry, Log};

use crate::loaded_skills::load;
use crate::prelude::*;

tests_on!([simulated, bare]:
    a_gap_in_old_history_is_filled_and_later_facts_keep_their_places,
    a_fact_about_tool_calls_that_were_never_logged_is_damage,
    rewinding_a_message_that_was_pushed_during_a_wait_leaves_the_wait,
    skills_that_are_loaded_in_different_turns_all_stay,
    a_call_resumes_without_an_earlier_agent_only_if_that_checked_nothing,
);

/// A runtime whose agent asks to run `read` and then answers, and its suspended conversation.
async fn suspended(host: &Host) -> (Runtime, Conversation) {
    let model =
        script![Reply::default().with_tool_call(ToolCall::new("c1", "read", "{}")), done(), done()];
    let runtime = host.runtime(agent(model).tool(named("read").needs_approval()));
    let conversation = runtime.invoke(go()).await.unwrap_err().into_conversation();
    assert_eq!(conversation.pending()[0].tool_call_id(), "c1");
    (runtime, conversation)
}

fn approving(id: &str, conversation: Conversation) -> Invocation {
    Invocation::resume("agent").conversation(conversation).answer(id, Answer::approve())
}

async fn a_gap_in_old_history_is_filled_and_later_facts_keep_their_places(host: Host) {
    let (runtime, conversation) = suspended(&host).await;
    let unanswered = ["a", "b"].map(|id| ToolCall::new(id, "read", "{}"));
    let old = [Message::user("Earlier."), Reply::default().with_tool_calls(unanswered).into()];
    let mut form = json!(conversation);
    form["messages"].as_array_mut().unwrap().splice(..0, old.iter().map(|it| json!(it)));
    let shift = |index: &mut Value| *index = json!(index.as_u64().unwrap() + 2);
    form["facts"].as_array_mut().unwrap().iter_mut().for_each(|fact| shift(&mut fact["at"]));
    form["stand_ins"].as_object_mut().unwrap().values_mut().for_each(shift);

    let call = approving(conversation.pending()[0].id(), serde_json::from_value(form).unwrap());
    let output = runtime.invoke(call).await.unwrap();
    let results = output.conversation().messages().iter().filter_map(Message::as_tool_result);
    let results = Vec::from_iter(results.map(|result| (result.id(), result.is_error())));
    assert_eq!(results, [("a", true), ("b", true), ("c1", false)]);
    assert_ne!(output.conversation(), &conversation);
}

async fn a_fact_about_tool_calls_that_were_never_logged_is_damage(host: Host) {
    let (runtime, conversation) = suspended(&host).await;
    let mut form = json!(conversation);
    form["facts"].as_array_mut().unwrap().retain(|fact| fact["fact"] != "tools_called");
    let call = approving(conversation.pending()[0].id(), serde_json::from_value(form).unwrap());
    let error = runtime.invoke(call).await.unwrap_err();
    assert!(error.to_string().contains("tool calls that were not logged"), "{error}");
}

async fn rewinding_a_message_that_was_pushed_during_a_wait_leaves_the_wait(host: Host) {
    let (_, waiting) = suspended(&host).await;
    let mut conversation = waiting.clone();
    conversation.push(Message::user("Hurry."));
    conversation.rewind(waiting.messages().len());
    assert_eq!(json!(conversation), json!(waiting));
}

async fn skills_that_are_loaded_in_different_turns_all_stay(host: Host) {
    let model = script![load("editing"), load("cleaning"), done()];
    let skill = |id, tool| Skill::new(id, "", "").allow_tools(["read", tool]);
    let skills = [skill("editing", "write"), skill("cleaning", "delete")];
    let tools = [named("read"), named("write"), named("delete")];
    let runtime = host.runtime(agent(model.clone()).tools(tools).skills(skills).offer_skills(true));
    runtime.invoke(go()).await.unwrap();
    assert_eq!(model.requests()[1].tools(), ["read", "write", "load_skill"]);
    assert_eq!(model.requests()[2].tools(), ["read", "load_skill"]);
}

#[test]
fn a_log_that_is_read_from_inside_a_batch_starts_after_its_results() {
    let result = ToolResult::new(&ToolCall::new("a", "read", "{}"), "It says so.");
    let cut = r#"{"fact":"cut","cut":{"keeps":1},"status":"completed"}"#;
    let entries: Vec<Entry> = vec![
        Message::from(result.clone()).into(),
        Message::user("Next.").into(),
        Entry::decode(0, Conversation::VERSION.into(), cut.as_bytes()).unwrap(),
    ];
    assert_eq!(entries[0].as_tool_result(), Some(&result));
    let conversation = Log::new(entries).with_skipped(2, 2).into_conversation();
    assert_eq!(conversation.messages(), [Message::user("Next.")]);
}

async fn a_call_resumes_without_an_earlier_agent_only_if_that_checked_nothing(host: Host) {
    type Change = fn(AgentBuilder) -> AgentBuilder;
    let cases: [(Change, bool); 3] = [
        (|agent| agent, true),
        (|agent| agent.hook(Hook::new(|_| ready(Ok(Decision::allow())))), false),
        (|agent| agent.guardrail(Guardrail::new(|message| ready(Ok(message)))), false),
    ];
    for (change, resumes) in cases {
        let second = Agent::builder("second", script![done(), calls(&["read"]), done()]);
        let second = second.tool(named("read").needs_approval()).build().unwrap();
        let first = Agent::builder("first", script![calls(&["transfer_to_second"])]);
        let first = change(first).handoff(second.clone()).build().unwrap();
        let runtime = host.runtime(agent(script![done()]));
        let call = Invocation::new(first, "Go.").enable_handoff(true);
        let waiting = runtime.invoke(call).await.unwrap_err().into_conversation();

        let id = waiting.pending()[0].id().to_owned();
        let call = Invocation::resume(second).conversation(waiting).answer(id, Answer::approve());
        let refusal = runtime.invoke(call).await.err().map(|error| error.kind());
        assert_eq!(refusal, (!resumes).then_some(InvokeErrorKind::UnknownAgent));
    }
}
