//! A `LocalScope` under each way of running one thread, while its calls run on others.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};

use invocant::executor::LocalScope;
use invocant::executor::{SmolExecutor, TokioExecutor};

use crate::prelude::*;

/// Twenty spawned calls, whose tool says whether it is on the thread that made the scope.
async fn twenty_calls(host: Host) {
    let (home, runs): (ThreadId, _) = (thread::current().id(), Rc::new(Cell::new(0)));
    let scope = LocalScope::new();
    let at_home = scope.tool("at_home", "", async |()| {
        executor::sleep(SECOND / 1000).await;
        runs.set(runs.get() + 1);
        thread::current().id() == home
    });
    let runtime = host.runtime(calling(at_home));
    // Each has a `run_until` of its own, so that the scope has many at once.
    for output in join_all((0..20).map(|_| scope.run_until(runtime.invoke_async(go())))).await {
        assert_eq!(results(output.unwrap().conversation()), ["true"]);
    }
    assert_eq!(runs.get(), 20);
}

#[test]
fn a_scope_works_on_smols_local_executor() {
    let local = smol::LocalExecutor::new();
    smol::block_on(local.run(local.spawn(twenty_calls(Host::on(SmolExecutor::global())))));
}

#[test]
fn a_scope_works_on_tokios_local_set() {
    let tokio = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    let local = tokio::task::LocalSet::new();
    let task =
        local.spawn_local(twenty_calls(Host::on(TokioExecutor::new(tokio.handle().clone()))));
    local.block_on(&tokio, task).unwrap();
}

#[test]
fn a_scope_works_in_a_loop_that_polls_by_hand_and_wakes_nobody() {
    let mut calls = pin!(twenty_calls(Host::on(SmolExecutor::global())));
    while calls.as_mut().poll(&mut Context::from_waker(Waker::noop())) == Poll::Pending {
        thread::yield_now();
    }
}
