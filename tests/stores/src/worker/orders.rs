//! Calls whose tools have effects outside the process: each prints `effect` and what it did.

use std::process;
use std::sync::Arc;
use std::time::Duration;

use invocant_core::executor::sleep;
use invocant_core::store::{FindSessions, Session, SessionStatus};
use invocant_core::{Answer, Invocation, Runtime};
use invocant_store_tests::{Store, shop};

use crate::{Result, run};

fn runtime(store: Arc<dyn Store>) -> Result<Runtime> {
    // The tools take different times, so that a kill can find one finished and one running.
    let agent = shop(|effect| async move {
        println!("effect {effect}");
        sleep(Duration::from_millis(if effect.starts_with("ship") { 4 } else { 1 })).await;
    });
    Ok(Runtime::builder().agent(agent.build()?).history(store).build()?)
}

/// Finishes whatever the session was doing, and takes new orders for ever. It approves the refund
/// of an order whose name ends in `+`, and denies the others.
pub(crate) async fn take_orders(store: Arc<dyn Store>, id: &str) -> Result {
    let (runtime, session) = (runtime(store.clone())?, Session::new(id));
    let say = |message: &str| Invocation::new("a", message).session_id(id);
    for number in process::id().. {
        // A write that the process before sent just as it was killed lands before the hold is free.
        store.hold(session).await?.release().await;
        let found = store.find(FindSessions::one(session)).await?;
        let invocation = match found.first().map(|session| session.status()) {
            Some(SessionStatus::Running) => Invocation::recover("a").session_id(id),
            Some(SessionStatus::Suspended) => {
                let request = store.read(session).await?.pending().remove(0);
                let is_due = request.tool_call_id().ends_with('+');
                let answer = if is_due { Answer::approve() } else { Answer::deny("not due") };
                say("").answer(request.id(), answer)
            }
            _ => {
                let messages = found.first().map_or(0, |session| session.message_count());
                say(&format!("{id}/{messages}{}", if number % 3 == 0 { '-' } else { '+' }))
            }
        };
        run(&runtime, invocation).await?;
    }
    Ok(())
}

/// Gives one answer, `approve ID` or `deny ID`.
pub(crate) async fn answer(store: Arc<dyn Store>, session: &str, line: &str) -> Result {
    let invocation = Invocation::resume("a").session_id(session);
    let invocation = match line.split_once(' ') {
        Some(("approve", id)) => invocation.answer(id, Answer::approve()),
        Some(("deny", id)) => invocation.answer(id, Answer::deny("no")),
        _ => return Err("give `approve ID` or `deny ID`".into()),
    };
    match runtime(store)?.invoke(invocation).await {
        Ok(output) => println!("answered {}", output.text()),
        Err(error) => println!("refused {:?}", error.kind()),
    }
    Ok(())
}
