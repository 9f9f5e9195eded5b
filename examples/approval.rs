//! A refund waits for a person's approval in a database, and no process waits with it.
//!
//! ```text
//! cargo run --example approval -- refunds.db            # stops, prints an id and exits
//! cargo run --example approval -- refunds.db ID yes     # any time later: resumes
//! ```
//!
//! With no arguments it runs those two processes for you, and asks between them. The model is
//! scripted.

use std::error::Error;
use std::process::Command;
use std::{env, io};

use invocant::store::SqliteStore;
use invocant::testing::ScriptedModel;
use invocant::{Agent, Answer, Invocation, InvokeErrorKind, Message, Reply, Runtime, Tool};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    euros: u32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let (file, invocation) = match &arguments[..] {
        [] => return run_both(),
        [file] => (file, Invocation::new("billing", "I want my 80 euros back.")),
        [file, id, word] => {
            let answer = match word.as_str() {
                "y" | "Y" | "yes" => Answer::approve(),
                _ => Answer::deny("the supervisor said no"),
            };
            (file, Invocation::resume("billing").answer(id, answer))
        }
        _ => return Err("usage: approval [FILE [ID yes|no]]".into()),
    };
    futures::executor::block_on(call(file, invocation.session_id("ada")))
}

async fn call(file: &str, invocation: Invocation) -> Result<(), Box<dyn Error>> {
    let refund = Tool::new("refund", "Pay money back", |Refund { euros }| async move {
        Ok(format!("refunded {euros} euros"))
    });
    let agent = Agent::builder("billing", model()).tool(refund.needs_approval()).build()?;
    let runtime =
        Runtime::builder().agent(agent).history(SqliteStore::open(file).await?).build()?;

    match runtime.invoke(invocation).await {
        Ok(output) => println!("{}", output.text()),
        Err(error) if error.kind() == InvokeErrorKind::Suspended => {
            for request in error.pending() {
                // As JSON again, so that a model cannot hide a part of it behind line breaks.
                let arguments: serde_json::Value = serde_json::from_str(request.arguments())?;
                println!("{} {} {arguments}", request.id(), request.tool());
            }
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

fn model() -> ScriptedModel {
    ScriptedModel::from_fn(|request| {
        match request.messages().last().and_then(Message::as_tool_result) {
            Some(result) => Reply::text(result.content().text().replace("denied", "blocked")),
            None => Reply::tool_call("refund", r#"{"euros":80}"#),
        }
    })
}

/// Stands in for the days between the request and its answer.
fn run_both() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let (program, file) = (env::current_exe()?, directory.path().join("refunds.db"));
    let printed = String::from_utf8(Command::new(&program).arg(&file).output()?.stdout)?;
    let (id, request) = printed.trim().split_once(' ').ok_or("the first process failed")?;

    println!("The first process has exited. Allow {request}? [y/N]");
    let word = io::stdin().lines().next().transpose()?.unwrap_or_default();
    let status = Command::new(&program).arg(&file).args([id, word.trim()]).status()?;
    if status.success() { Ok(()) } else { Err("the second process failed".into()) }
}
