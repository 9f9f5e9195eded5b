//! The commands that this package's programs share with those of `benches/peers`.

use std::alloc::System;
use std::process::exit;

use stats_alloc::{Region, StatsAlloc};

use crate::Case;

/// The program's arguments.
pub fn arguments() -> Vec<&'static str> {
    std::env::args().skip(1).map(|argument| &*argument.leak()).collect()
}

fn parse<'a>(cases: &'a [Case], arguments: &[&str]) -> (&'a Case, usize) {
    if let [name, times] = arguments
        && let Some(case) = cases.iter().find(|case| case.name == *name)
        && let Ok(times) = times.parse()
    {
        return (case, times);
    }
    eprintln!("give one of these workloads, and how many times to run it:");
    cases.iter().for_each(|case| eprintln!("  {}", case.name));
    exit(2)
}

/// `WORKLOAD TIMES`: runs it, for a profiler to watch. With `unbuilt` it does not even set it up.
pub fn run(cases: &[Case], arguments: &[&str]) -> ! {
    if arguments != ["unbuilt"] {
        let (case, times) = parse(cases, arguments);
        let mut workload = case.prepare();
        workload.run(times);
        workload.settle();
        // What is left to tear down may depend on the length of the run, and is no part of it.
        std::mem::forget(workload);
    }
    exit(0)
}

/// `WORKLOAD TIMES`: after one run to warm up, prints how often it allocated or reallocated, and
/// how many more bytes it then held.
pub fn count(cases: &[Case], allocator: &StatsAlloc<System>) {
    let (case, times) = parse(cases, &arguments());
    let mut workload = case.prepare();
    workload.run(1);
    workload.settle();
    let region = Region::new(allocator);
    workload.run(times);
    let change = region.change();
    let held = change.bytes_allocated as i64 - change.bytes_deallocated as i64;
    println!("{} {held}", change.allocations + change.reallocations);
    exit(0)
}
