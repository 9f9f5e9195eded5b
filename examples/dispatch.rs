//! A dispatch loop with no agent and no model, on `invocant-context` alone.
//!
//! Each request runs as a call of its own, in its user's context. The same code runs on tokio and
//! on smol.

use std::future::pending;

use invocant_context::executor::Executor;
use invocant_context::{Decision, Hook, InvokeContext, ToolCall, ToolError, spawn, with_context};
use invocant_smol::SmolExecutor;
use invocant_tokio::TokioExecutor;

/// Runs the hooks of whichever call this is, and then the command.
async fn dispatch(command: ToolCall) -> Result<String, ToolError> {
    let context = InvokeContext::current().for_tool_call(command.clone());
    with_context(context.clone(), async move {
        let checked = Hook::check_all(context.hooks(), command).await?;
        // This loop has nobody to ask, so what needs an approval does not run.
        if let Some(reason) = checked.reason_to_ask() {
            return Err(ToolError::message(format!("it needs an approval: {reason}")));
        }
        match checked.call().name() {
            // Nobody passes the user along, not even to another task.
            "whoami" => {
                Ok(spawn(async { InvokeContext::current().session_id().to_owned() }).await?)
            }
            "wait" => pending().await,
            other => Ok(format!("{other} is done")),
        }
    })
    .await
}

async fn serve(executor: impl Executor) {
    let only_ada_deletes = Hook::new(|command| async move {
        Ok(match (command.name(), InvokeContext::current().session_id()) {
            ("delete", user) if user != "ada" => Decision::block("only ada may delete"),
            _ => Decision::allow(),
        })
    });
    let server = InvokeContext::builder().executor(executor).hooks([only_ada_deletes]).build();

    let requests = [
        ("ada", "whoami"),
        ("bob", "whoami"),
        ("ada", "delete"),
        ("bob", "delete"),
        ("bob", "wait"),
    ];
    let calls = requests.map(|(user, command)| {
        let context = server.child().session_id(user).build();
        context.spawn(dispatch(ToolCall::new("1", command, "{}")))
    });
    calls[4].cancel();

    for ((user, command), call) in requests.into_iter().zip(calls) {
        match call.await {
            Ok(Ok(answer)) => println!("  {user} {command}: {answer}"),
            Ok(Err(error)) => println!("  {user} {command}: {error}"),
            Err(error) => println!("  {user} {command}: {error}"),
        }
    }
    println!("  {} tasks in all", server.metrics().tasks_completed());
}

fn main() -> std::io::Result<()> {
    println!("On tokio:");
    tokio::runtime::Runtime::new()?.block_on(async { serve(TokioExecutor::current()).await });
    println!("On smol:");
    smol::block_on(serve(SmolExecutor::global()));
    Ok(())
}
