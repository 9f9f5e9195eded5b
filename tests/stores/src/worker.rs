//! `store-worker MODE LOCATION SESSION LEASE_MS`: a process that uses a store.
//!
//! It prints `ready`, and opens the store when it reads a line. Each confirmed step prints `saved`
//! and the session's length.
#![expect(clippy::print_stdout, reason = "the tests read it")]

use std::error::Error;
use std::time::Duration;
use std::{env, fs, future, io, process};

use futures::StreamExt;
use invocant_core::store::{Append, Session};
use invocant_core::{EventKind, Invocation, Message, Runtime};
use invocant_store_tests::{Store, agent, open};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let arguments = Vec::from_iter(env::args());
    let [_, mode, location, session, lease] = &arguments[..] else {
        return Err("usage: store-worker once|repeat|hang|cost LOCATION SESSION LEASE_MS".into());
    };
    println!("ready");
    io::stdin().read_line(&mut String::new())?;
    futures::executor::block_on(async {
        let store = open(location, Duration::from_millis(lease.parse()?)).await?;
        if mode == "cost" {
            return cost(&*store, session).await;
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
        for number in 0..if mode == "repeat" { 10_000 } else { 1 } {
            let message = format!("{} {number}", process::id());
            let mut events =
                runtime.invoke_stream(Invocation::new("a", message).session_id(session));
            while let Some(event) = events.next().await {
                match event.kind() {
                    EventKind::Saved { messages, .. } => println!("saved {messages}"),
                    EventKind::End { error: Some(error), .. } => return Err(error.as_str().into()),
                    _ => {}
                }
            }
        }
        Ok(())
    })
}

/// Prints the bytes that Linux reads and writes for one append, in a session named for its length.
async fn cost(store: &dyn Store, session: &str) -> Result {
    let bytes = || -> Result<u64> {
        let io = fs::read_to_string("/proc/self/io")?;
        Ok(io.split_whitespace().take(4).filter_map(|word| word.parse::<u64>().ok()).sum())
    };
    let before = bytes()?;
    let hold = store.hold(Session::new(session)).await?;
    hold.append(Append::new(session.parse()?, &[Message::user("one more")])).await?;
    hold.release().await;
    println!("{}", bytes()? - before);
    Ok(())
}
