use crate::process::{Process, example};

fn run(name: &str, input: &str) -> String {
    Process::start(&mut example(name, &[])).input(input).finish().output().to_owned()
}

#[test]
fn handoff_is_answered_by_the_second_agent_for_the_same_user() {
    assert_eq!(run("handoff", ""), "billing answered: I have refunded alice.\n");
}

#[test]
fn approval_runs_the_tool_only_after_a_yes() {
    assert!(run("approval", "y\n").ends_with("refunded 80 euros\n"));
    for answer in ["n\n", "\n", ""] {
        assert!(run("approval", answer).ends_with("blocked: the supervisor said no\n"));
    }
}

#[test]
fn thread_pool_passes_the_conformance_suite_in_under_40_lines() {
    assert!(run("thread_pool", "").ends_with("conformance suite.\nHello from the pool.\n"));
    assert!(include_str!("../../thread_pool.rs").lines().count() < 40);
}

#[test]
fn frame_loop_moves_the_guard_over_several_frames_before_the_answer() {
    let steps = "the guard is at 1\nthe guard is at 2\nthe guard is at 3\n";
    assert_eq!(run("frame_loop", ""), format!("{steps}guard: All clear.\n"));
}

#[test]
fn dispatch_serves_each_user_in_their_own_context_on_both_executors() {
    let served = "  ada whoami: ada\n  bob whoami: bob\n  ada delete: delete is done\n  \
                  bob delete: blocked: only ada may delete\n  \
                  bob wait: the task was cancelled: its call or its executor ended\n  2 tasks in all\n";
    assert_eq!(run("dispatch", ""), format!("On tokio:\n{served}On smol:\n{served}"));
}
