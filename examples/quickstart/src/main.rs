//! Three users' calls on one runtime. One is steered, one is cancelled and resumed, and one suspends
//! until its refund is approved.
//!
//! `cargo run -p quickstart`. Set `INVOCANT_MODEL` to `PROVIDER/NAME` for a real model.

use std::env;
use std::error::Error;
use std::sync::Arc;

use invocant::executor::TokioExecutor;
use invocant::providers::{self, OpenAiChat, TokioTransport};
use invocant::testing::ScriptedModel;
use invocant::{
    Agent, Answer, Invocation, InvokeContext, InvokeErrorKind, InvokeHandle, InvokeOutput, Message,
    Model, Reply, Runtime, Tool,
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
    let refund = Tool::new("refund", "Refund an order", |Order { id }| async move {
        Ok(format!("order {id} is refunded"))
    });
    let model = model()?;
    let agent = |name, tool| {
        Agent::builder(name, model.clone())
            .system_prompt("You help customers.")
            .tool(tool)
            // A small model can call a tool over and over. After two turns it has to answer.
            .max_turns(2)
            .answer_at_turn_limit(true)
            .build()
    };
    let runtime = Runtime::builder()
        .executor(TokioExecutor::current())
        .agent(agent("support", lookup)?)
        .agent(agent("billing", refund.needs_approval())?)
        .build()?;

    steer_and_cancel(&runtime).await?;
    suspend_and_resume(&runtime).await
}

/// Runs two calls at once, and interrupts each while its tool runs.
async fn steer_and_cancel(runtime: &Runtime) -> Result<(), Box<dyn Error>> {
    let closed = WAREHOUSE.write().await;
    let (alice, bob) = tokio::join!(start(runtime, "alice"), start(runtime, "bob"));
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
            runtime.invoke(error.resume()).await?
        }
        // A real model may have answered without the tool, before the cancel.
        ended => ended?,
    };
    show("bob", &bob);
    Ok(())
}

/// Runs a call that ends before its tool runs, and a second call that brings the approval.
async fn suspend_and_resume(runtime: &Runtime) -> Result<(), Box<dyn Error>> {
    let invocation = Invocation::new("billing", "Refund order 7.").session_id("carol");
    let mut result = runtime.invoke(invocation).await;
    if result.is_ok() {
        println!("\nThe model asked for no refund, so carol's call did not suspend.");
        return Ok(());
    }
    while let Err(error) = &result
        && error.kind() == InvokeErrorKind::Suspended
    {
        // Nothing runs now. With a store, the answer could come days later, in another process.
        let mut resume = error.resume();
        for request in error.pending() {
            let asked = one_line(request.tool(), request.arguments());
            println!("\nSuspended carol's call before {asked}. Approving that, and resuming.");
            resume = resume.answer(request.id(), Answer::approve());
        }
        result = runtime.invoke(resume).await;
    }
    show("carol", &result?);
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
            println!("  model  calls {}", one_line(call.name(), call.arguments()));
        }
    }
}

/// A model wrote this text, so it may hold characters that a terminal would obey.
fn one_line(tool: &str, arguments: &str) -> String {
    format!("{tool} {arguments}").replace(char::is_control, " ")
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
            None => Reply::tool_call(request.tools()[0].name(), r#"{"id":7}"#),
            Some(_) if is_steered => Reply::text("Shipped."),
            Some(result) => Reply::text(format!("Good news: {}.", result.content().text())),
        }
    })))
}
