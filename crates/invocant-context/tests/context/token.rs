//! The cancellation token on its own.

use std::task::Context;

use futures::task::{ArcWake, waker};

use crate::prelude::*;

struct Woken(Signal);

impl ArcWake for Woken {
    fn wake_by_ref(this: &Arc<Self>) {
        this.0.set();
    }
}

#[test]
fn cancellation_flows_down_and_never_up() {
    let root = CancellationToken::new();
    let (child, sibling) = (root.child(), root.child());
    let grandchild = child.child();
    child.cancel();
    assert_eq!(
        [&root, &sibling, &child, &grandchild].map(|token| token.is_cancelled()),
        [false, false, true, true]
    );
}

#[test]
fn the_first_reason_stays_and_reaches_a_later_child() {
    let token = CancellationToken::new();
    assert_eq!(token.reason(), None);
    token.cancel_with("first");
    token.cancel_with("second");
    assert_eq!([token.reason().unwrap(), token.child().reason().unwrap()], ["first", "first"]);
}

#[test]
fn a_long_chain_whose_middle_is_dropped_still_cancels_and_is_freed_without_recursion() {
    let root = CancellationToken::new();
    let leaf = (0..100_000).fold(root.clone(), |token, _| token.child());
    root.cancel();
    assert!(leaf.is_cancelled());
}

#[test]
fn the_latest_waker_is_the_one_that_is_woken() {
    let (token, signals) = (CancellationToken::new(), [Signal::default(), Signal::default()]);
    let mut waiting = token.cancelled();
    for signal in &signals {
        let waker = waker(Arc::new(Woken(signal.clone())));
        assert!(waiting.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
    }
    token.cancel();
    assert_eq!(signals.map(|signal| signal.is_set()), [false, true]);
    assert_eq!(waiting.now_or_never(), Some(()));
}

#[test]
fn a_dropped_wait_leaves_no_waker_behind_and_disturbs_no_other() {
    let (token, other) = (CancellationToken::new(), Arc::new(Woken(Signal::default())));
    let woken = Arc::new(Woken(Signal::default()));
    let (mut dropped, mut kept) = (token.cancelled(), token.cancelled());
    assert!(dropped.poll_unpin(&mut Context::from_waker(&waker(woken.clone()))).is_pending());
    assert!(kept.poll_unpin(&mut Context::from_waker(&waker(other.clone()))).is_pending());
    drop(dropped);
    assert_eq!(Arc::strong_count(&woken), 1);
    token.cancel();
    assert!(other.0.is_set());
}
