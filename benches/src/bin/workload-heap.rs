//! `workload` with a counting allocator. It is a program of its own because counting costs
//! instructions, and makes threads contend.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() {
    invocant_benches::cli::count(&invocant_benches::cases(), ALLOCATOR);
}
