//! A person approves a tool call through a hook, which waits as long as that takes.
//!
//! `cargo run --example approval`, then answer `y` or `n`. The model is scripted.

use std::error::Error;
use std::io;

use invocant::testing::ScriptedModel;
use invocant::{Agent, Decision, Hook, Invocation, Message, Reply, Runtime, Tool};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    euros: u32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let ask = Hook::new(|call| async move {
        // As JSON again, so that a model cannot hide a part of it behind line breaks.
        let arguments: serde_json::Value = serde_json::from_str(call.arguments())?;
        println!("Allow {} {arguments}? [y/N]", call.name());
        // An error here blocks the call too.
        let answer = invocant::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?;
        Ok(match answer.unwrap_or_default().trim() {
            "y" | "Y" | "yes" => Decision::allow(),
            _ => Decision::block("the supervisor said no"),
        })
    });
    let refund = Tool::new("refund", "Pay money back", |Refund { euros }| async move {
        Ok(format!("refunded {euros} euros"))
    });
    let model = ScriptedModel::from_fn(|request| {
        match request.messages().last().and_then(Message::as_tool_result) {
            Some(result) => Reply::text(result.content().text()),
            None => Reply::tool_call("refund", r#"{"euros":80}"#),
        }
    });

    // A hook on the agent runs whatever context a call brings. With one tool call at a time, each
    // answer goes to the question above it.
    let agent = Agent::builder("billing", model).tool(refund).hook(ask).tool_concurrency(1);
    let runtime = Runtime::builder().agent(agent.build()?).build()?;
    let call = runtime.invoke(Invocation::new("billing", "I want my 80 euros back."));
    println!("{}", futures::executor::block_on(call)?.text());
    Ok(())
}
