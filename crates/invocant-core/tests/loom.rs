//! Every interleaving of the races that decide how a call ends, on the library's own code.
//!
//! `RUSTFLAGS='--cfg invocant_loom' cargo test -p invocant-core --test loom`
#![cfg(invocant_loom)]

use std::collections::BTreeSet;
use std::future::{pending, ready};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use invocant_core::executor::Job;
use invocant_core::*;
use invocant_testing::{ScriptedModel, Step};
use loom::future::block_on;
use loom::thread::{Builder, JoinHandle};

fn thread<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 16).spawn(f).unwrap()
}

/// Explores `race`, which names how it came out. Each of `outcomes` must occur, and no other.
fn explore(outcomes: &[&str], race: fn() -> &'static str) {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = seen.clone();
    loom::model(move || {
        let outcome = thread(race).join().unwrap();
        record.lock().unwrap().insert(outcome);
    });
    assert_eq!(*seen.lock().unwrap(), BTreeSet::from_iter(outcomes.iter().copied()));
}

/// Only a wait of no time ever ends, so that a lost wake-up is a deadlock.
struct Frozen;

impl Executor for Frozen {
    fn spawn(&self, _: Job) {}

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        if duration.is_zero() { Box::pin(ready(())) } else { Box::pin(pending()) }
    }
}

fn runtime(step: impl Into<Step>) -> Runtime {
    let step = step.into();
    let agent =
        Agent::builder("agent", ScriptedModel::from_fn(move |_| step.clone())).build().unwrap();
    Runtime::builder().executor(Frozen).agent(agent).build().unwrap()
}

fn go() -> Invocation {
    Invocation::new("agent", "Go.")
}

fn count(text: &str, conversation: &Conversation, undelivered: &[Content]) -> usize {
    conversation
        .messages()
        .iter()
        .map(Message::content)
        .chain(undelivered)
        .filter(|it| it.text() == text)
        .count()
}

#[test]
fn cancel_against_completion_has_one_winner() {
    explore(&["completed", "cancelled before the answer", "cancelled with the answer"], || {
        let call = runtime(Reply::text("Done.")).invoke(go());
        let control = call.control();
        let canceller = thread(move || (control.cancel(), control.status()).1);
        let (outcome, status) = (block_on(call), canceller.join().unwrap());
        assert_eq!(
            status,
            if outcome.is_ok() { InvokeStatus::Completed } else { InvokeStatus::Cancelled }
        );
        match outcome.map_err(|error| (error.kind(), count("Done.", error.conversation(), &[]))) {
            Ok(_) => "completed",
            Err((InvokeErrorKind::Cancelled, 0)) => "cancelled before the answer",
            Err((InvokeErrorKind::Cancelled, 1)) => "cancelled with the answer",
            Err(_) => "failed",
        }
    });
}

#[test]
fn a_steer_against_the_end_of_a_call_is_answered_or_handed_back() {
    explore(&["in the first turn", "in another turn", "handed back"], || {
        let call = runtime(Reply::text("Done.")).invoke(go());
        let control = call.control();
        let steerer = thread(move || control.steer("Steer.").is_ok());
        let (output, accepted) = (block_on(call).unwrap(), steerer.join().unwrap());
        assert_eq!(
            (count("Steer.", output.conversation(), &[]), output.undelivered()),
            (accepted.into(), &[][..])
        );
        assert!(output.conversation().messages().last().unwrap().as_reply().is_some());
        match (accepted, output.metrics().llm_calls()) {
            (true, 1) => "in the first turn",
            (true, _) => "in another turn",
            (false, _) => "handed back",
        }
    });
}

#[test]
fn a_steer_against_a_failure_is_in_exactly_one_place() {
    explore(&["delivered", "undelivered", "handed back"], || {
        let call = runtime(ModelError::new(ModelErrorKind::Quota, "spent")).invoke(go());
        let control = call.control();
        let steerer = thread(move || control.steer("Steer.").is_ok());
        let (error, accepted) = (block_on(call).unwrap_err(), steerer.join().unwrap());
        assert_eq!(
            count("Steer.", error.conversation(), error.undelivered()),
            usize::from(accepted)
        );
        match (accepted, error.undelivered()) {
            (true, []) => "delivered",
            (true, _) => "undelivered",
            (false, _) => "handed back",
        }
    });
}

#[test]
fn shutdown_against_a_new_call_refuses_it_or_cancels_it() {
    explore(&["refused", "cancelled"], || {
        let runtime = runtime(Step::stall());
        let stopping = runtime.clone();
        let stopper = thread(move || block_on(stopping.shutdown(Duration::ZERO)));
        let (error, report) =
            (block_on(runtime.invoke(go())).unwrap_err(), stopper.join().unwrap());
        assert!(report.left().is_empty());
        match (error.kind(), report.cancelled()) {
            (InvokeErrorKind::ShuttingDown, []) => "refused",
            (InvokeErrorKind::Cancelled, [id]) if *id == error.call_id() => "cancelled",
            _ => "misreported",
        }
    });
}
