//! The conformance suite for executors.

use std::collections::BTreeSet;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use invocant_core::executor::{Executor, Job};
use invocant_core::{
    Agent, CancellationToken as Signal, Invocation, InvokeContext, InvokeErrorKind, Reply, Runtime,
    Tool, ToolError, spawn, spawn_blocking,
};

use crate::{ScriptedModel, Step};

const SHORT: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(60);
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

type Shared = Arc<dyn Executor>;

/// Checks that `executor` keeps the promises of [`Executor`], alone and under a runtime.
///
/// Await it while the executor runs. It takes a fraction of a second.
///
/// ```
/// # use invocant_testing::{Simulation, check_executor};
/// let simulation = Simulation::new(0);
/// simulation.block_on(check_executor(simulation.executor())).unwrap();
/// ```
///
/// # Errors
///
/// Names the first promise that is broken. A check that is not done after a minute on
/// the executor's clock has failed.
pub async fn check_executor(executor: impl Executor) -> Result<(), String> {
    let executor: &Shared = &(Arc::new(executor) as Shared);
    let checks = [
        (
            "a timer runs from its making until the clock has moved on",
            timers_follow_the_clock(executor).boxed(),
        ),
        ("a year's timer can be made, polled and dropped", long_timers_wait(executor).boxed()),
        ("random numbers differ", numbers_differ(executor).boxed()),
        ("jobs run detached and side by side", jobs_run_together(executor).boxed()),
        ("any thread and any job can spawn and sleep", works_from_anywhere(executor).boxed()),
        ("tasks and blocking jobs see their own call", tasks_see_their_call(executor).boxed()),
        ("a call goes on when its handle is dropped", dropped_handles_detach(executor).boxed()),
        ("a call can be cancelled and can time out", calls_can_be_stopped(executor).boxed()),
    ];
    for (promise, check) in checks {
        let outcome = match select(check, executor.sleep(PATIENCE)).await {
            Either::Left((true, _)) => continue,
            Either::Left((false, _)) => "is broken",
            Either::Right(_) => "was not kept within a minute",
        };
        return Err(format!("the executor's promise that {promise} {outcome}"));
    }
    Ok(())
}

async fn timers_follow_the_clock(executor: &Shared) -> bool {
    let start = executor.now();
    let earlier = executor.sleep(SHORT);
    executor.sleep(Duration::ZERO).await;
    executor.sleep(SHORT * 2).await;
    let has_waited = executor.now() >= start + SHORT * 2;
    // A timer must start when it is made. If `earlier` started only now, at its first poll, the
    // shorter timer would finish first.
    let has_begun = matches!(select(earlier, executor.sleep(SHORT / 2)).await, Either::Left(_));
    has_waited && has_begun
}

async fn long_timers_wait(executor: &Shared) -> bool {
    matches!(select(executor.sleep(YEAR), executor.sleep(SHORT)).await, Either::Right(_))
}

async fn numbers_differ(executor: &Shared) -> bool {
    BTreeSet::from_iter((0..1000).map(|_| executor.random())).len() == 1000
}

/// Each job waits for the one spawned after it.
async fn jobs_run_together(executor: &Shared) -> bool {
    let first = Signal::new();
    let mut last = first.clone();
    for _ in 0..100 {
        let (done, awaited) = (last, Signal::new());
        last = awaited.clone();
        executor.spawn(Job::new(awaited.cancelled().map(move |()| done.cancel())));
    }
    last.cancel();
    first.cancelled().await;
    true
}

async fn works_from_anywhere(executor: &Shared) -> bool {
    let done = Signal::new();
    let spawn_twice = || {
        let (inner, done, timer) = (executor.clone(), done.clone(), executor.sleep(SHORT));
        executor.spawn(Job::new(async move {
            timer.await;
            inner.spawn(Job::new(inner.sleep(SHORT).map(move |()| done.cancel())));
        }));
    };
    if cfg!(all(target_family = "wasm", target_os = "unknown")) {
        // There is no other thread.
        spawn_twice();
    } else if thread::scope(|scope| scope.spawn(spawn_twice).join()).is_err() {
        return false;
    }
    done.cancelled().await;
    true
}

async fn tasks_see_their_call(executor: &Shared) -> bool {
    let session = || InvokeContext::current().session_id().to_owned();
    let runtime = runtime_with(executor, move || async move {
        Ok(format!("{} {}", spawn(async move { session() }).await?, spawn_blocking(session).await?))
    });
    let start =
        |n| (n, runtime.invoke_async(Invocation::new("agent", "Go.").session_id(format!("s{n}"))));
    for (n, handle) in Vec::from_iter((0..20).map(start)) {
        if !handle
            .await
            .is_ok_and(|output| output.conversation().messages()[2].text() == format!("s{n} s{n}"))
        {
            return false;
        }
    }
    true
}

async fn dropped_handles_detach(executor: &Shared) -> bool {
    let dropped = Signal::new();
    let awaited = dropped.clone();
    let runtime = runtime_with(executor, move || awaited.cancelled().map(|()| Ok(String::new())));
    let control = runtime.invoke_async(Invocation::new("agent", "Go.")).control();
    dropped.cancel();
    control.token().cancelled().await;
    control.metrics().llm_calls() == 2
}

async fn calls_can_be_stopped(executor: &Shared) -> bool {
    let started = Signal::new();
    let signal = started.clone();
    let runtime = runtime_with(executor, move || {
        signal.cancel();
        pending()
    });
    let mut cancelled = pin!(runtime.invoke_async(Invocation::new("agent", "Go.")));
    select(started.cancelled(), &mut cancelled).await;
    cancelled.cancel();
    let timed = runtime.invoke_async(Invocation::new("agent", "Go.").timeout(SHORT));
    cancelled.await.is_err_and(|error| error.kind() == InvokeErrorKind::Cancelled)
        && timed.await.is_err_and(|error| error.kind() == InvokeErrorKind::Timeout)
}

/// A runtime whose agent calls `tool` and then answers.
fn runtime_with<F>(executor: &Shared, tool: impl Fn() -> F + Send + Sync + 'static) -> Runtime
where
    F: Future<Output = Result<String, ToolError>> + Send + 'static,
{
    let model = ScriptedModel::new([
        Step::from(Reply::tool_call("tool", "{}")),
        Reply::text("Done.").into(),
    ]);
    let agent =
        Agent::builder("agent", model).tool(Tool::new("tool", "", move |(): ()| tool())).build();
    let runtime =
        agent.and_then(|agent| Runtime::builder().executor(executor.clone()).agent(agent).build());
    runtime.expect("the suite's own agent is valid")
}
