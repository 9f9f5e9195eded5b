//! An agent uses two others as tools, at the same time and on one budget.
//!
//! `cargo run --example subagents`. The models are scripted.

use std::error::Error;

use futures::StreamExt;
use invocant::testing::ScriptedModel;
use invocant::{Agent, Budget, EventKind, Invocation, Message, Reply, Runtime, ToolCall};

fn main() -> Result<(), Box<dyn Error>> {
    let model = ScriptedModel::new([Reply::text("Take the night train.")]);
    let travel =
        Agent::builder("travel", model).description("Finds a way to get there.").build()?;
    let model = ScriptedModel::new([Reply::text("Bring a coat.")]);
    let weather = Agent::builder("weather", model).description("Says what to wear.").build()?;

    let model = ScriptedModel::from_fn(|request| match request.messages() {
        [_question, _calls, advice @ ..] => {
            Reply::text(Vec::from_iter(advice.iter().map(Message::text)).join(" "))
        }
        _ => Reply::tool_call("travel", r#"{"input":"From Oslo to Bergen"}"#)
            .with_tool_call(ToolCall::new("", "weather", r#"{"input":"Bergen in March"}"#)),
    });
    let planner = Agent::builder("planner", model).tools([travel.as_tool(), weather.as_tool()]);
    let runtime = Runtime::builder().agent(planner.build()?).build()?;

    let mut call = runtime.invoke_stream(
        Invocation::new("planner", "Plan my trip to Bergen.")
            .budget(Budget::new().llm_calls(10))
            .child_events(true),
    );
    futures::executor::block_on(async {
        while let Some(event) = call.next().await {
            match event.kind() {
                EventKind::ToolCall { name, arguments, .. } => println!("asks {name} {arguments}"),
                EventKind::End { text, .. } if event.parent_id().is_some() => {
                    println!("a child answers: {text}");
                }
                _ => {}
            }
        }
        let output = call.output().await?;
        println!("the planner answers: {}", output.text());
        println!("{} model calls, with the children's", output.metrics().llm_calls());
        Ok(())
    })
}
