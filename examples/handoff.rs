//! One agent hands the conversation to another, which has its own prompt, tools and model.
//!
//! `cargo run --example handoff`. The models are scripted.

use std::error::Error;

use invocant::testing::ScriptedModel;
use invocant::{Agent, Invocation, InvokeContext, Message, Reply, Runtime, Tool};

fn main() -> Result<(), Box<dyn Error>> {
    let model = ScriptedModel::new([Reply::tool_call("transfer_to_billing", "{}")]);
    let reception = Agent::builder("reception", model)
        .system_prompt("Find out who can help.")
        .handoff("billing")
        .build()?;

    // The context goes on across the handoff, so this tool knows the user.
    let refund = Tool::new("refund", "Refund the last payment", |(): ()| async {
        Ok(format!("refunded {}", InvokeContext::current().session_id()))
    });
    let model = ScriptedModel::from_fn(|request| {
        match request.messages().last().and_then(Message::as_tool_result) {
            Some(result) if result.name() == "refund" => {
                Reply::text(format!("I have {}.", result.content().text()))
            }
            _ => Reply::tool_call("refund", "{}"),
        }
    });
    let billing = Agent::builder("billing", model)
        .description("Handles payments and refunds.")
        .system_prompt("You work in billing.")
        .tool(refund)
        .build()?;

    let runtime = Runtime::builder().agent(reception).agent(billing).build()?;
    let call = Invocation::new("reception", "I was charged twice.").session_id("alice");
    let output = futures::executor::block_on(runtime.invoke(call.enable_handoff(true)))?;
    println!("{} answered: {}", output.agent_id(), output.text());
    Ok(())
}
