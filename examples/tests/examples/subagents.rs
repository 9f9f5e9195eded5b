//! `subagents`, killed while a child asks.

use rustix::process::Signal;

use crate::process::{Process, example};

#[test]
fn after_a_sigkill_each_researcher_goes_on_where_it_stopped() {
    for (word, finding) in [("y\n", "It leaves at 23:03."), ("n\n", "denied: the user said no")] {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("research.db");
        let start = || Process::start(&mut example("subagents", &[file.to_str().unwrap()]));
        let mut first = start();
        assert!(first.stdout.wait_for("Allow timetable?").contains("search runs"));
        first.signal(Signal::KILL);
        assert_eq!(first.child.wait().unwrap().code(), None);

        let second = start().input(word).finish();
        let output = second.output();
        assert!(output.contains("Allow timetable?") && !output.contains("search runs"), "{output}");
        assert_eq!(output.matches("timetable runs").count(), usize::from(word == "y\n"));
        let (_, answer) = output.split_once("the planner answers").unwrap();
        for part in ["The night train runs daily.", finding, "It will rain."] {
            assert_eq!(answer.matches(part).count(), 1, "{output}");
        }
        // The call is complete, so a third process only reads its answer.
        assert!(start().finish().output().starts_with("the planner answers"));
    }
}

#[test]
fn with_no_arguments_it_kills_its_own_first_process() {
    let ended = Process::start(&mut example("subagents", &[])).input("y\n").finish();
    let (before, after) = ended.output().split_once("is killed").unwrap();
    assert!(before.contains("search runs") && !after.contains("search runs"), "{ended:?}");
    assert!(after.contains("It leaves at 23:03.") && after.contains("It will rain."), "{ended:?}");
}
