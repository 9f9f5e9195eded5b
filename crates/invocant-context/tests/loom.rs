//! Every interleaving of the races in the token and the queues, on the library's own code.
//!
//! `RUSTFLAGS='--cfg invocant_loom' cargo test -p invocant-context --test loom`
#![cfg(invocant_loom)]

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use invocant_context::{CancellationToken, InvokeContext, InvokeStatus};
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

#[test]
fn a_parent_token_against_a_new_child_misses_none() {
    explore(&["cancelled at birth", "cancelled later"], || {
        let root = CancellationToken::new();
        let parent = root.child();
        let canceller = thread(move || root.cancel_with("stop"));
        let child = parent.child();
        let at_birth = child.is_cancelled();
        block_on(child.cancelled());
        assert_eq!(child.reason().as_deref(), Some("stop"));
        canceller.join().unwrap();
        if at_birth { "cancelled at birth" } else { "cancelled later" }
    });
}

#[test]
fn neither_of_two_cancels_returns_before_the_children_are_cancelled() {
    explore(&["first", "second"], || {
        let parent = CancellationToken::new();
        let child = parent.child();
        let cancel = move |reason| {
            parent.cancel_with(reason);
            assert!(child.is_cancelled() && child.reason() == parent.reason());
            child.reason().unwrap()
        };
        let other = cancel.clone();
        let other = thread(move || other("first"));
        let reason = cancel("second");
        assert_eq!(reason, other.join().unwrap());
        if reason == "first" { "first" } else { "second" }
    });
}

#[test]
fn a_cancel_against_the_end_of_a_call_has_one_winner() {
    explore(&["completed", "cancelled"], || {
        let call = InvokeContext::builder().begin_call();
        let token = call.token().clone();
        let canceller = thread(move || (token.cancel(), token.status()).1);
        let status = call.end(InvokeStatus::Completed, "done");
        assert_eq!(status, canceller.join().unwrap());
        if status == InvokeStatus::Completed { "completed" } else { "cancelled" }
    });
}

#[test]
fn a_message_against_the_closing_of_the_queues_keeps_them_open_or_is_handed_back() {
    explore(&["kept open", "handed back"], || {
        let call = InvokeContext::builder().begin_call();
        let context = call.context().clone();
        let sender = thread(move || context.followup().push("More.").is_ok());
        let (is_closed, is_accepted) = (call.close_queues_if_empty(), sender.join().unwrap());
        assert_ne!(is_closed, is_accepted);
        if is_accepted { "kept open" } else { "handed back" }
    });
}

#[test]
fn a_message_against_a_failure_is_there_after_the_end_or_is_handed_back() {
    explore(&["waiting", "handed back"], || {
        let call = InvokeContext::builder().begin_call();
        let context = call.context().clone();
        let sender = thread(move || context.steering().push("Steer.").is_ok());
        call.end(InvokeStatus::Failed, "failed");
        let waiting = call.context().steering().drain();
        assert_eq!(waiting.len(), usize::from(sender.join().unwrap()));
        if waiting.is_empty() { "handed back" } else { "waiting" }
    });
}
