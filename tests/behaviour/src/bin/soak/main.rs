//! Runs a great many calls with random cancels, panics, timeouts, nested calls and suspensions, on
//! each executor.
//!
//! `soak [CALLS]`: 1,000,000 on each by default, a hundredth of them at a time. The calls that
//! resume them come on top of that. It exits with 1 if any promise is broken.

mod agent;
mod approver;
mod dice;
mod lane;

use std::alloc::System;
use std::process::{ExitCode, exit};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use invocant::Executor;
use invocant::executor::{Job, SmolExecutor, TokioExecutor};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::agent::TALLY;
use crate::lane::Soak;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const THREADS: usize = 4;
const HEAP_LIMIT: i64 = 1 << 20;

fn main() -> ExitCode {
    let Ok(calls) = std::env::args().nth(1).map_or(Ok(1_000_000), |calls| calls.parse::<u64>())
    else {
        eprintln!("usage: soak [CALLS]");
        return ExitCode::from(2);
    };
    thread::spawn(exit_on_a_hang);

    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(THREADS)
        .enable_time()
        .build()
        .unwrap();
    let smol = Arc::new(smol::Executor::new());
    for smol in [(); THREADS].map(|()| smol.clone()) {
        thread::spawn(move || smol::block_on(smol.run(std::future::pending::<()>())));
    }
    let passed = [
        soak("tokio", Some(Arc::new(TokioExecutor::new(tokio.handle().clone()))), calls),
        soak("smol", Some(Arc::new(SmolExecutor::new(&smol))), calls),
        soak("plain threads", None, calls),
    ];
    if passed == [true; 3] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn soak(name: &str, executor: Option<Arc<dyn Executor>>, calls: u64) -> bool {
    let soak = Soak::new(executor.clone());
    let lanes = calls.div_ceil(100) as usize;
    run(&soak, executor.as_deref(), lanes, calls / 20);
    let (warm, start) = (live_heap(), Instant::now());
    run(&soak, executor.as_deref(), lanes, calls);
    let (seconds, growth) = (start.elapsed().as_secs_f64(), live_heap() - warm);

    let [checks, wrong, lost, bad, runs] = [
        &TALLY.checks,
        &TALLY.wrong_contexts,
        &TALLY.lost_messages,
        &TALLY.bad_outcomes,
        &TALLY.wrong_runs,
    ]
    .map(|n| n.swap(0, Relaxed));
    let totals_agree = soak.runtime.metrics() == std::mem::take(&mut *TALLY.sum.lock().unwrap());
    println!("{name}: {calls} calls after the warm-up, {lanes} at a time, in {seconds:.0} s");
    println!("  ends, with the warm-up: {:?}", soak.ends.lock().unwrap());
    println!("  answers, with the warm-up: {:?}", soak.answers.lock().unwrap());
    println!("  {runs} tool runs that differ from what was approved");
    println!(
        "  {wrong} wrong contexts in {checks} checks, {lost} lost messages, {bad} bad outcomes, no hang"
    );
    println!(
        "  totals equal the sum of the calls: {totals_agree}; live heap since the warm-up: {growth:+} bytes"
    );
    [wrong, lost, bad, runs] == [0; 4] && totals_agree && growth.abs() <= HEAP_LIMIT
}

fn run(soak: &Arc<Soak>, executor: Option<&dyn Executor>, lanes: usize, calls: u64) {
    soak.allow(calls);
    match executor {
        Some(executor) => {
            let start = |_| {
                let ((sender, ended), lane) = (oneshot::channel(), soak.clone().lane());
                executor.spawn(Job::new(async {
                    lane.await;
                    _ = sender.send(());
                }));
                ended
            };
            assert!(
                block_on(join_all((0..lanes).map(start))).iter().all(Result::is_ok),
                "a lane panicked"
            );
        }
        None => thread::scope(|scope| {
            for _ in 0..THREADS {
                let share = (0..lanes.div_ceil(THREADS)).map(|_| soak.clone().lane());
                scope.spawn(|| block_on(FuturesUnordered::from_iter(share).count()));
            }
        }),
    }
}

/// The bytes in use, once the executors have freed their last tasks and timers.
fn live_heap() -> i64 {
    let read = || HEAP.stats().bytes_allocated as i64 - HEAP.stats().bytes_deallocated as i64;
    loop {
        let before = read();
        thread::sleep(Duration::from_millis(200));
        if read() == before {
            return before;
        }
    }
}

fn exit_on_a_hang() {
    loop {
        let before = TALLY.ended.load(Relaxed);
        thread::sleep(Duration::from_secs(60));
        if TALLY.ended.load(Relaxed) == before {
            eprintln!("a hang: no call has ended for a minute");
            exit(1);
        }
    }
}
