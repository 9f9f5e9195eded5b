//! The adapters, the simulation, and the suite that checks them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::executor::block_on;
use invocant::executor::{BlockingJob, Job, SmolExecutor, TokioExecutor};
use invocant::testing::check_executor;

use crate::prelude::*;

on_executors!(the_conformance_suite_passes);
tests_on!([tokio_threads, tokio_one_thread]: tokens_cross_to_and_from_tokio_util);

async fn the_conformance_suite_passes(host: Host) {
    check_executor(host.executor()).await.unwrap();
}

#[test]
fn a_static_smol_executor_passes_the_suite() {
    static EXECUTOR: smol::Executor<'static> = smol::Executor::new();
    smol::block_on(EXECUTOR.run(check_executor(SmolExecutor::from_static(&EXECUTOR)))).unwrap();
}

/// A simulation with one fault.
struct Faulty<E>(E, &'static str);

impl<E: Executor> Executor for Faulty<E> {
    fn spawn(&self, job: Job) {
        match self.1 {
            "drops jobs" => drop(job),
            "polls once" => _ = job.now_or_never(),
            _ => self.0.spawn(job),
        }
    }

    fn spawn_blocking(&self, job: BlockingJob) {
        if self.1 != "drops closures" {
            self.0.spawn_blocking(job);
        }
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.0.sleep(if self.1 == "wakes early" { duration / 2 } else { duration })
    }

    fn now(&self) -> Duration {
        self.0.now()
    }

    fn random(&self) -> u64 {
        if self.1 == "repeats numbers" { 4 } else { self.0.random() }
    }
}

fn panic_of(f: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(f)).unwrap_err().downcast().unwrap()
}

#[test]
fn the_suite_names_what_a_faulty_executor_breaks() {
    let faults = ["drops jobs", "polls once", "drops closures", "wakes early", "repeats numbers"];
    for (fault, promise) in
        faults.into_iter().zip(["jobs run", "jobs run", "blocking jobs", "a timer", "numbers"])
    {
        let simulation = Simulation::new(0);
        let message =
            simulation.block_on(check_executor(Faulty(simulation.executor(), fault))).unwrap_err();
        assert!(message.contains(promise), "{fault}: {message}");
    }
}

/// Starts a call, runs it into a tool that never ends, and stops the executor.
fn outlive<E>(executor: E, host: impl Fn(&E) -> Host, run_until: impl Fn(&E, &Signal)) {
    let started = Signal::default();
    let runtime = host(&executor).runtime(calling(stuck(&started)));
    let running = runtime.invoke_async(go());
    run_until(&executor, &started);
    running.steer("Waiting.").unwrap();
    drop(executor);
    assert_eq!(running.status(), InvokeStatus::Failed);
    let error = block_on(running).unwrap_err();
    assert_eq!(
        (error.kind(), results(error.conversation())),
        (InvokeErrorKind::NoExecutor, vec![INTERRUPTED])
    );
    assert_eq!(error.undelivered(), ["Waiting.".into()]);
    assert_eq!(
        block_on(runtime.invoke_async(go())).unwrap_err().kind(),
        InvokeErrorKind::NoExecutor
    );
}

#[test]
fn handles_fail_with_their_conversation_when_the_executor_dies() {
    for mut builder in
        [tokio::runtime::Builder::new_multi_thread(), tokio::runtime::Builder::new_current_thread()]
    {
        let host =
            |tokio: &tokio::runtime::Runtime| Host::on(TokioExecutor::new(tokio.handle().clone()));
        outlive(builder.enable_time().build().unwrap(), host, |tokio, started| {
            tokio.block_on(started.wait())
        });
    }
    let smol = Arc::new(smol::Executor::new());
    outlive(
        smol,
        |smol| Host::on(SmolExecutor::new(smol)),
        |smol, started| block_on(smol.run(started.wait())),
    );
    outlive(
        Simulation::new(0),
        |it| Host::on(it.executor()),
        |it, started| it.block_on(started.wait()),
    );
}

async fn tokens_cross_to_and_from_tokio_util(_: Host) {
    let executor = TokioExecutor::current();
    let theirs = tokio_util::sync::CancellationToken::new();
    let (ours, other) = (executor.token_from_tokio(&theirs), executor.token_from_tokio(&theirs));
    let back = executor.token_to_tokio(&ours);
    other.cancel();
    yield_now().await;
    assert!(!theirs.is_cancelled() && !back.is_cancelled());
    theirs.cancel();
    back.cancelled().await;
    assert!(
        executor.token_from_tokio(&theirs).is_cancelled()
            && executor.token_to_tokio(&ours).is_cancelled()
    );
}

#[test]
fn a_seed_decides_the_whole_run() {
    let run = |seed| {
        let (simulation, order) = (Simulation::new(seed), Log::<CallId>::default());
        let logs = tool("logs", &order, |order| async move {
            yield_now().await;
            order.push(InvokeContext::current().call_id().unwrap());
            Ok(String::new())
        });
        let runtime = Host::on(simulation.executor()).runtime(calling(logs));
        let ids = Vec::from_iter((0..20).map(|_| runtime.invoke_async(go()).call_id()));
        assert_eq!(simulation.tasks(), 20);
        simulation.run_until_idle();
        assert_eq!(simulation.tasks(), 0);
        (
            Vec::from_iter(order.take().iter().map(|id| ids.iter().position(|other| other == id))),
            ids,
        )
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1).0, run(2).0);
}

#[test]
fn a_simulation_that_hangs_panics_with_its_seed() {
    assert!(panic_of(|| Simulation::new(7).block_on(pending())).contains("hangs with seed 7"));
    assert!(panic_of(|| Simulation::explore(1, |_| panic!("oh"))).contains("INVOCANT_SEED="));
}
