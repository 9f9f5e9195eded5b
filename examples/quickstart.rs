//! Two users' calls at once on one runtime. One is steered, and the other cancelled and resumed.
//!
//! `cargo run --example quickstart`. Set `INVOCANT_MODEL` to `PROVIDER/NAME` for a real model.

use std::env;
use std::error::Error;
use std::sync::Arc;

use invocant::executor::TokioExecutor;
use invocant::providers::{self, OpenAiChat, TokioTransport};
use invocant::testing::ScriptedModel;
use invocant::{
    Agent, Invocation, InvokeContext, InvokeErrorKind, InvokeHandle, InvokeOutput, Message, Model,
    Reply, Runtime, Tool,
};
use tokio::sync::{Notify, RwLock};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    id: u32,
}

/// `main` locks this for a while, which makes the tool slow enough to interrupt.
static WAREHOUSE: RwLock<()> = RwLock::const_new(());

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let lookup = Tool::new("lookup", "Look up an order", |Order { id }| async move {
        let _open = WAREHOUSE.read().await;
        // Nobody passed the user in: the tool reads the context of the call that it runs in.
        let user = InvokeContext::current().session_id().to_owned();
        Ok(format!("order {id} of {user} has shipped"))
    });
    let agent = Agent::builder("support", model()?)
        .system_prompt("You help customers.")
        .tool(lookup)
        // A small model can call a tool over and over. After two turns it has to answer.
        .max_turns(2)
        .answer_at_turn_limit(true);
    let runtime =
        Runtime::builder().executor(TokioExecutor::current()).agent(agent.build()?).build()?;

    let closed = WAREHOUSE.write().await;
    let (alice, bob) = tokio::join!(start(&runtime, "alice"), start(&runtime, "bob"));
    match alice.steer("Please be brief.") {
        Ok(()) => println!("Steered alice's call."),
        Err(error) => println!("Could not steer alice's call: {error}"),
    }
    bob.cancel();
    drop(closed);

    show("alice", &alice.await?);
    let bob = match bob.await {
        Err(error) if error.kind() == InvokeErrorKind::Cancelled => {
            println!("\nCancelled bob's call. Resuming it from the conversation in its error.");
            let again = Invocation::new("support", "").conversation(error.into_conversation());
            runtime.invoke(again.session_id("bob")).await?
        }
        // A real model may have answered without the tool, before the cancel.
        ended => ended?,
    };
    show("bob", &bob);
    Ok(())
}

/// Starts a call, and returns once it has reached its tool or has ended.
async fn start(runtime: &Runtime, user: &str) -> InvokeHandle {
    let at_tool = Arc::new(Notify::new());
    let signal = at_tool.clone();
    let call = runtime.invoke_async(
        Invocation::new("support", "Look up order 7.")
            .session_id(user)
            .on_tool_event(move |_| signal.notify_one()),
    );
    tokio::select! {
        () = at_tool.notified() => {}
        () = call.token().cancelled() => {}
    }
    call
}

fn show(user: &str, output: &InvokeOutput) {
    println!("\nThe conversation of {user}:");
    for message in output.conversation().messages() {
        match message {
            Message::User { .. } => println!("  user   {:?}", message.text()),
            Message::Tool { .. } => println!("  tool   {:?}", message.text()),
            _ if message.tool_calls().is_empty() => println!("  model  {:?}", message.text()),
            _ => {}
        }
        for call in message.tool_calls() {
            let line = format!("{} {}", call.name(), call.arguments());
            println!("  model  calls {}", line.replace(char::is_control, " "));
        }
    }
}

fn model() -> Result<Arc<dyn Model>, Box<dyn Error>> {
    let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    if let Some(name) = variable("INVOCANT_MODEL") {
        println!("Using the model {name}.");
        return Ok(Arc::new(providers::model(TokioTransport::new()?, &name)?));
    }
    if let (Some(_), Some(name)) = (variable("OPENAI_BASE_URL"), variable("OPENAI_MODEL")) {
        println!("Using the model {name}.");
        return Ok(Arc::new(OpenAiChat::from_env(TokioTransport::new()?, name)?));
    }
    println!(
        "Using a scripted model. Set INVOCANT_MODEL, or OPENAI_BASE_URL and OPENAI_MODEL, for a real one."
    );
    Ok(Arc::new(ScriptedModel::from_fn(|request| {
        let mut results = request.messages().iter().filter_map(Message::as_tool_result);
        let is_steered = request.messages().last().is_some_and(|m| m.text().contains("brief"));
        match results.find(|result| !result.is_error()) {
            None => Reply::tool_call("lookup", r#"{"id":7}"#),
            Some(_) if is_steered => Reply::text("Shipped."),
            Some(result) => Reply::text(format!("Good news: {}.", result.content().text())),
        }
    })))
}
