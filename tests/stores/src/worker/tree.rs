//! Trees that are three deep. Each request to a model prints `asked`, and each tool `effect`.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use invocant_core::executor::sleep;
use invocant_core::store::{FindSessions, Rewind, Session, SessionStatus};
use invocant_core::{
    Agent, Answer, EventKind, Invocation, InvokeContext, Message, Reply, Runtime, Tool, ToolCall,
    ToolError, Usage,
};
use invocant_store_tests::Store;
use invocant_testing::{ScriptedModel, Step};

use crate::Result;

/// An agent that calls the tools of each of `steps` in turn, and then answers.
///
/// Its task is a path, such as `ORDER/scout`. A reply is named for that and its step, as its text. A tool
/// call's id is that name and the tool's, and its result is the id and `done`.
fn agent(id: &str, steps: &'static [&[&str]], children: Vec<Tool>) -> Result<Agent> {
    let model = ScriptedModel::from_fn(move |request| {
        let messages = request.messages();
        let start = messages.iter().rposition(Rewind::starts_turn).unwrap_or_default();
        let step = messages[start..].iter().filter_map(Message::as_reply).count();
        let task = messages[start].text();
        let name = format!("{task}#{step}");
        println!("asked {name}");
        let calls = steps.get(step).copied().unwrap_or_default().iter().map(|tool| {
            let arguments = match *tool {
                "aide" | "scout" | "runner" | "courier" => {
                    format!(r#"{{"input":"{task}/{tool}"}}"#)
                }
                _ => "{}".to_owned(),
            };
            ToolCall::new(&format!("{name}:{tool}"), tool, &arguments)
        });
        let reply = Reply::text(name.as_str()).with_tool_calls(calls).with_usage(Usage::new(3, 1));
        Step::from(reply).after(Duration::from_millis(1))
    });
    let tool = |name: &str, millis| {
        Tool::new(name, "Has an effect", move |(): ()| {
            let call = InvokeContext::current().tool_call_id().unwrap_or_default().to_owned();
            println!("effect {call}");
            async move {
                sleep(Duration::from_millis(millis)).await;
                Ok::<_, ToolError>(format!("{call} done"))
            }
        })
    };
    let own = [tool("charge", 1), tool("ship", 4).idempotent(), tool("refund", 1).needs_approval()];
    Ok(Agent::builder(id, model).tools(own).tools(children).build()?)
}

fn tree() -> Result<Agent> {
    let runner = agent("runner", &[&["charge", "ship"], &["refund"]], Vec::new())?;
    let courier = agent("courier", &[&["refund", "ship"]], Vec::new())?;
    let scout = agent("scout", &[&["runner", "charge"]], vec![runner.as_tool()])?;
    let steps: &[&[&str]] = &[&["courier", "charge"], &["wait_for_agents"]];
    let aide = agent("aide", steps, vec![courier.as_background_tool()])?;
    let children = vec![scout.as_background_tool(), aide.as_tool()];
    agent("a", &[&["scout", "aide", "refund"], &["wait_for_agents"]], children)
}

/// Finishes whatever the session was doing, and takes new orders for ever. It approves each refund
/// while the call runs.
pub(crate) async fn take_orders(store: Arc<dyn Store>, id: &str) -> Result {
    let runtime = Runtime::builder().agent(tree()?).history(store.clone()).build()?;
    let session = Session::new(id);
    loop {
        // A write that the process before sent just as it was killed lands before the hold is free.
        store.hold(session).await?.release().await;
        let invocation = match store.find(FindSessions::one(session)).await?.first() {
            Some(found) if found.status() != SessionStatus::Idle => Invocation::resume("a"),
            found => {
                let messages = found.map_or(0, |found| found.message_count());
                Invocation::new("a", format!("{id}@{messages}"))
            }
        };
        let invocation = invocation.session_id(id).wait_for_answers(Duration::from_secs(60));
        let mut events = runtime.invoke_stream(invocation);
        while let Some(event) = events.next().await {
            if let EventKind::Request { request, .. } = event.kind() {
                events.answer(request.id(), Answer::approve())?;
            }
        }
        events.output().await?;
    }
}
