//! Allocations repeat exactly, so they can be held to a limit. Each limit is about twice the measured
//! count: it catches a new cost for each message or chunk, and leaves room to write plain code.

use invocant_benches::report::instruments::{self, Heap};

fn heap(work: &str, times: usize) -> Heap {
    let program = env!("CARGO_BIN_EXE_workload-heap");
    instruments::heap(program.as_ref(), &format!("invocant/{work}"), times)
}

/// Also fails if the work allocates nothing, since then it was not counted.
#[track_caller]
fn assert_allocates_at_most(work: &str, most: u64) {
    let allocations = heap(work, 1).allocations;
    assert!(
        (1..=most).contains(&allocations),
        "{work} made {allocations} allocations, over {most}"
    );
}

#[test]
fn every_workload_does_the_prescribed_work() {
    invocant_benches::cases().iter().for_each(|case| case.prepare().check());
}

#[test]
fn a_text_answer_allocates_within_its_limit() {
    assert_allocates_at_most("text", 24);
}

#[test]
fn a_call_with_four_tools_allocates_within_its_limit() {
    assert_allocates_at_most("four-tools", 112);
}

#[test]
fn a_loop_of_500_turns_allocates_within_its_limit() {
    assert_allocates_at_most("loop-500", 17_028);
}

#[test]
fn decoding_2000_chunks_allocates_within_its_limit() {
    assert_allocates_at_most("decode", 150);
}

#[test]
fn encoding_100_messages_allocates_within_its_limit() {
    assert_allocates_at_most("encode", 274);
}

#[test]
fn polling_in_a_context_never_allocates() {
    assert_eq!(heap("poll", 1000).allocations, 0);
}

/// That is a fifth of what Rig's holds.
#[test]
fn a_waiting_call_holds_no_more_than_6400_bytes() {
    let held = heap("waiting", 10_000).held / 10_000;
    assert!((1..=6400).contains(&held), "a waiting call holds {held} bytes");
}

#[test]
fn finished_calls_leave_nothing_on_the_heap() {
    assert_eq!(heap("four-tools", 1000).held, 0);
}
