//! The model and the listener are told when a tool ran with other arguments than the model's.

use invocant::middleware::Window;

use crate::prelude::*;

everywhere!(
    a_denied_tool_is_not_said_to_have_used_any_arguments,
    an_approvers_edit_reaches_the_model_and_the_listener_and_stays_in_later_requests,
    a_hooks_rewrite_is_told_and_one_that_means_the_same_is_not,
    a_tool_that_is_interrupted_is_told_with_the_arguments_that_it_started_with,
    a_cut_keeps_the_change_in_view,
    only_a_denial_is_a_denial,
);

const TOLD: &str = "[your arguments were changed, and the call used: {\"id\":8}]\n";

fn refund() -> Tool {
    Tool::with_schema("refund", "", json!({}), |_: Value| ready(Ok("refunded")))
}

fn of_order_7() -> Reply {
    Reply::tool_call("refund", r#"{"id":7}"#)
}

fn rewriting_to(arguments: &'static str) -> Hook {
    Hook::new(move |_| ready(Ok(Decision::rewrite(arguments))))
}

fn last_sent(model: &ScriptedModel) -> Vec<String> {
    let requests = model.requests();
    requests.last().unwrap().messages().iter().map(|it| it.text().to_owned()).collect()
}

async fn an_approvers_edit_reaches_the_model_and_the_listener_and_stays_in_later_requests(
    host: Host,
) {
    let (model, events) = (script![of_order_7(), done(), done()], Log::<Value>::default());
    let runtime = host.runtime(agent(model.clone()).tool(refund().needs_approval()));
    let error = runtime.invoke(go()).await.unwrap_err();
    let heard = events.clone();
    let resume = Invocation::resume("agent")
        .answer(error.pending()[0].id(), Answer::approve_with(r#"{"id":8}"#))
        .conversation(error.into_conversation())
        .on_tool_event(move |event| heard.push(serde_json::to_value(event).unwrap()));
    let output = runtime.invoke(resume).await.unwrap();
    assert_eq!(last_sent(&model)[2], format!("{TOLD}refunded"));
    assert_eq!(events.take().last().unwrap()["changed_arguments"], r#"{"id":8}"#);
    assert_eq!(results(output.conversation()), ["refunded"]);

    let saved = serde_json::to_string(output.conversation()).unwrap();
    runtime.invoke(go().conversation(serde_json::from_str(&saved).unwrap())).await.unwrap();
    assert_eq!(last_sent(&model), ["Go.", "", &format!("{TOLD}refunded"), "Done.", "Go."]);
}

async fn a_hooks_rewrite_is_told_and_one_that_means_the_same_is_not(host: Host) {
    for (arguments, told) in [(r#"{"id":8}"#, TOLD), (r#"{ "id": 7 }"#, "")] {
        let model = script![of_order_7(), done()];
        let agent = agent(model.clone()).tool(refund()).hook(rewriting_to(arguments));
        host.runtime(agent).invoke(go()).await.unwrap();
        assert_eq!(last_sent(&model)[2], format!("{told}refunded"));
    }
}

async fn a_tool_that_is_interrupted_is_told_with_the_arguments_that_it_started_with(host: Host) {
    let started = Signal::default();
    let runtime = host.runtime(calling(stuck(&started)).hook(rewriting_to(r#"{"id":8}"#)));
    let mut call = runtime.invoke(go());
    started.drive(&mut call).await;
    call.control().cancel();
    let error = call.await.unwrap_err();
    let result = error.conversation().messages()[2].as_tool_result().unwrap();
    assert_eq!(result.changed_arguments(), Some(r#"{"id":8}"#));
}

async fn a_cut_keeps_the_change_in_view(host: Host) {
    let model = script![of_order_7(), done()];
    let agent = agent(model.clone()).tool(refund()).hook(rewriting_to(r#"{"id":8}"#));
    let earlier = [Message::user("word ".repeat(2000)), done().into()];
    let call = go().conversation(earlier.into_iter().collect());
    host.runtime(agent.middleware(Window::new(1000))).invoke(call).await.unwrap();
    assert_eq!(last_sent(&model).last().unwrap(), &format!("{TOLD}refunded"));
    assert!(last_sent(&model).concat().len() < 1000);
}

async fn only_a_denial_is_a_denial(host: Host) {
    let fails = tool("fails", &(), |()| ready(Err(ToolError::message("denied: by the bank"))));
    let agent = agent(script![calls(&["fails", "asks"]), done()]);
    let runtime = host.runtime(agent.tools([fails, named("asks").needs_approval()]));
    let error = runtime.invoke(go()).await.unwrap_err();
    let resume = Invocation::resume("agent").answer(error.pending()[0].id(), Answer::deny("no"));
    let output = runtime.invoke(resume.conversation(error.into_conversation())).await.unwrap();
    let results = output.conversation().messages().iter().filter_map(Message::as_tool_result);
    assert_eq!(Vec::from_iter(results.map(ToolResult::denial)), [None, Some("no")]);
}

async fn a_denied_tool_is_not_said_to_have_used_any_arguments(host: Host) {
    let model = script![of_order_7(), done()];
    let agent =
        agent(model.clone()).tool(refund().needs_approval()).hook(rewriting_to(r#"{"id":8}"#));
    let runtime = host.runtime(agent);
    let error = runtime.invoke(go()).await.unwrap_err();
    let resume = Invocation::resume("agent").answer(error.pending()[0].id(), Answer::deny("no"));
    runtime.invoke(resume.conversation(error.into_conversation())).await.unwrap();
    assert_eq!(last_sent(&model)[2], "denied: no");
}
