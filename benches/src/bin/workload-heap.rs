//! `workload` with a counting allocator. It is a program of its own because counting costs
//! instructions, and makes threads contend.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() {
    let mut cases = invocant_benches::cases();
    cases.extend(invocant_benches::chats::cases());
    invocant_benches::cli::count(&cases, ALLOCATOR);
}
