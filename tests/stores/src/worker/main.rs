//! `store-worker MODE LOCATION SESSION LEASE_MS`: a process that uses a store.
//!
//! It prints `ready`, and opens the store when it reads a line. Each confirmed step prints `saved`
//! and the session's length.
#![expect(clippy::print_stdout, reason = "the tests read it")]

mod orders;
mod spend;
mod suspend;
mod tree;

use std::error::Error;
use std::time::Duration;
use std::{env, fs, future, io, process};

use futures::StreamExt;
use invocant_core::store::{AppendLog, Session};
use invocant_core::{EventKind, Invocation, Message, Runtime};
use invocant_store_tests::{Store, agent, open};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let arguments = Vec::from_iter(env::args());
    let [_, mode, location, session, lease] = &arguments[..] else {
        return Err("usage: store-worker MODE LOCATION SESSION LEASE_MS".into());
    };
    println!("ready");
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    futures::executor::block_on(async {
        if mode == "suspend" {
            return suspend::suspend_many(location, line.trim().parse()?).await;
        }
        let store = open(location, Duration::from_millis(lease.parse()?)).await?;
        match &**mode {
            "once" | "hang" => {}
            "cost" => return cost(&*store, session).await,
            "orders" => return orders::take_orders(store, session).await,
            "spend" => return spend::spend(store, session, line.trim().parse()?).await,
            "tree" => return tree::take_orders(store, session).await,
            "answer" => return orders::answer(store, session, line.trim()).await,
            _ => {
                return Err(
                    "the mode is once, hang, cost, orders, tree, spend, answer or suspend".into()
                );
            }
        }
        let hangs = mode == "hang";
        let agent = agent(move || async move {
            if hangs {
                println!("working");
                future::pending::<()>().await;
            }
            "done".to_owned()
        });
        let runtime = Runtime::builder().agent(agent.build()?).history(store).build()?;
        let message = format!("{} 0", process::id());
        run(&runtime, Invocation::new("a", message).session_id(session)).await
    })
}

/// Runs a call, which may suspend, and prints each confirmed step.
async fn run(runtime: &Runtime, invocation: Invocation) -> Result {
    let mut events = runtime.invoke_stream(invocation);
    while let Some(event) = events.next().await {
        match event.kind() {
            EventKind::Saved { messages, .. } => println!("saved {messages}"),
            EventKind::End { error: Some(error), pending, .. } if pending.is_empty() => {
                return Err(error.as_str().into());
            }
            _ => {}
        }
    }
    Ok(())
}

/// Prints the bytes that Linux reads and writes for one append, in a session named for its length.
async fn cost(store: &dyn Store, session: &str) -> Result {
    let bytes = || -> Result<u64> {
        let io = fs::read_to_string("/proc/self/io")?;
        Ok(io.split_whitespace().take(4).filter_map(|word| word.parse::<u64>().ok()).sum())
    };
    let before = bytes()?;
    let hold = store.hold(Session::new(session)).await?;
    hold.append_log(AppendLog::new(session.parse()?, &[Message::user("one more").into()])).await?;
    hold.release().await;
    println!("{}", bytes()? - before);
    Ok(())
}
