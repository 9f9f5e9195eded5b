//! The bytes of requests and the heap repeat, so a long session can be held to its targets.

use invocant_benches::bill::{self, Bill, LIMIT_TOKENS, Ours, Talk, Way};
use invocant_benches::report::instruments;
use invocant_benches::{files, stored};

/// Enough for fifteen cuts. The table in the manual has 300, which would be slow in a debug build.
const TURNS: usize = 120;

fn bill(talk: Talk, turns: usize, way: Way) -> Bill {
    bill::measure(talk, turns, |provider| Ours::new(provider, way))
}

/// A side that sent next to nothing would be cheap too, so the model must also see enough.
#[track_caller]
fn assert_is_cheap_and_fits(bill: Bill) {
    assert!(bill.afresh <= bill::TARGET_WITH_LIMIT, "{bill:?}");
    assert!(bill.mean_tokens >= LIMIT_TOKENS / 2, "{bill:?}");
    assert!(bill.most_tokens <= LIMIT_TOKENS + LIMIT_TOKENS / 100, "{bill:?}");
}

#[test]
fn a_trimmed_window_sends_a_dialogue_afresh_about_twice() {
    assert_is_cheap_and_fits(bill(Talk::Dialogue, TURNS, Way::Trim(LIMIT_TOKENS / 2)));
}

#[test]
fn a_trimmed_window_sends_tool_results_afresh_about_twice() {
    assert_is_cheap_and_fits(bill(Talk::Tools, TURNS, Way::Trim(LIMIT_TOKENS / 2)));
}

#[test]
fn a_summarizer_reads_each_byte_about_once_across_restarts() {
    for talk in [Talk::Dialogue, Talk::Tools] {
        let bill = bill(talk, TURNS, Way::Summarize);
        assert_is_cheap_and_fits(bill);
        assert!(bill.summarized > 0.0 && bill.summarized <= bill::TARGET_SUMMARIZED, "{bill:?}");
    }
}

#[test]
fn the_time_in_a_note_leaves_the_prefix_alone() {
    for talk in [Talk::Dialogue, Talk::Tools] {
        let bill = bill(talk, 30, Way::Note);
        assert!((0.95..=bill::TARGET_WITHOUT_LIMIT).contains(&bill.afresh), "{bill:?}");
    }
}

#[test]
fn the_provider_notices_a_prefix_that_changes() {
    let bill = bill(Talk::Dialogue, 30, Way::Appendix);
    assert!(bill.afresh > 5.0, "{bill:?}");
}

#[test]
fn a_call_from_the_last_cut_takes_the_same_heap_after_ten_times_the_history() {
    let program = env!("CARGO_BIN_EXE_session-peak");
    for store in ["memory", "sqlite"] {
        let [short, long] = stored::LENGTHS.map(|messages| {
            instruments::peak(program.as_ref(), &format!("invocant/{store}-{messages}"))
        });
        assert!(long / short <= stored::TARGET, "{store}: {short} bytes, and then {long}");
    }
}

#[test]
fn a_message_through_chats_costs_the_same_after_more_history_or_old_images() {
    let cost = |work: &str| {
        let name = format!("invocant/chats-{work}");
        let heap =
            instruments::heap(env!("CARGO_BIN_EXE_workload-heap").as_ref(), &name, stored::CALLS);
        [
            heap.allocations as f64,
            instruments::peak(env!("CARGO_BIN_EXE_session-peak").as_ref(), &name),
        ]
    };
    let short = cost("500");
    for long in [cost("5000"), cost("3-images")] {
        assert!(
            (0..2).all(|at| long[at] / short[at] <= stored::TARGET),
            "{short:?}, and then {long:?}"
        );
    }
}

#[test]
fn a_request_of_many_empty_parts_takes_next_to_no_memory() {
    let peak = instruments::peak(
        env!("CARGO_BIN_EXE_session-peak").as_ref(),
        "invocant/chats-empty-parts",
    );
    assert!(peak < 10_000.0, "{peak} bytes");
}

#[test]
fn a_request_holds_its_files_once_beside_its_own_body() {
    let peak = instruments::peak(env!("CARGO_BIN_EXE_session-peak").as_ref(), "invocant/five-pdfs");
    assert!(peak / (files::SENT_BYTES as f64) < 2.05, "{peak} bytes");
}
