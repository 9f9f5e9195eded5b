//! `chat` with no message.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::process::{Process, example};

const CTRL_D: &str = "\x04";

/// The process, and the keyboard of the terminal that it reads.
pub fn in_terminal(arguments: &[&str]) -> (Process, impl FnMut(&str) + use<>) {
    start_in_terminal(&mut example("chat", arguments))
}

pub fn start_in_terminal(command: &mut Command) -> (Process, impl FnMut(&str) + use<>) {
    let keyboard = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(ptsname(&keyboard, []).unwrap(), flags, Mode::empty()).unwrap();
    let mut keyboard = File::from(keyboard);
    let process = Process::start(command.stdin(terminal));
    (process, move |keys: &str| keyboard.write_all(keys.as_bytes()).unwrap())
}

#[test]
fn typing_steers_the_running_call() {
    let (mut process, mut press) = in_terminal(&["--json"]);
    press("/wait\n");
    process.stdout.wait_for("Waiting");
    press("/history\n");
    press(CTRL_D);
    let ended = process.finish();
    assert_eq!(ended.events("delivered")[0]["content"]["text"], "/history");
    assert_eq!(ended.end(0, "completed")["text"], "You said: /wait | /history");
}

#[test]
fn a_line_that_misses_its_call_is_the_next_message() {
    // With no turn left, the call hands the line back.
    let (mut process, mut press) = in_terminal(&["--json", "--max-turns", "1"]);
    press("/wait\n");
    process.stdout.wait_for("Waiting");
    press("/history\n");
    press(CTRL_D);
    let ended = process.finish();
    assert!(ended.events("delivered").is_empty());
    assert_eq!(ended.events("end")[1]["text"], "You said: /wait | /history");
}

#[test]
fn fast_typing_loses_and_reorders_nothing() {
    let (mut process, mut press) = in_terminal(&["--no-stream"]);
    let lines = Vec::from_iter((0..200).map(|number| format!("line{number}")));
    press(&format!("{}\n/history\n", lines.join("\n")));
    process.stdout.wait_for("You said: ");
    assert_eq!(process.stdout.wait_for(" | /history"), lines.join(" | "));
}

#[test]
fn ctrl_c_cancels_the_call_keeps_the_conversation_and_leaves_at_the_prompt() {
    let directory = tempfile::tempdir().unwrap();
    let db = directory.path().join("chat.db");
    for arguments in [&[][..], &["--db", db.to_str().unwrap(), "--session", "ada"]] {
        let (mut process, mut press) = in_terminal(arguments);
        press("/wait\n");
        process.stdout.wait_for("Waiting");
        process.signal(Signal::INT);
        process.stderr.wait_for("cancelled: Ctrl-C]\n> ");
        press("/history\n");
        process.stdout.wait_for("You said: /wait | /history\n");
        process.stderr.wait_for("> ");
        process.signal(Signal::INT);
        assert_eq!(process.finish().code, 130);
    }
}

#[test]
fn each_piped_line_is_a_message_of_one_conversation() {
    let input = b"1 + 2\r\n\n  \n3 + 4 \xff\n/history";
    let ended = Process::start(&mut example("chat", &[])).input(input).finish();
    let history = "You said: 1 + 2 | 3 + 4 \u{fffd} | /history";
    assert_eq!(ended.output(), format!("add says: 3\nadd says: 7\n{history}\n"));
}

#[test]
fn a_pipe_goes_on_after_a_failure_and_exits_with_1() {
    let ended = Process::start(&mut example("chat", &[])).input("/fail\n1 + 2\n").finish();
    assert_eq!((ended.code, ended.stdout.as_str()), (1, "add says: 3\n"));
}

#[test]
fn a_second_ctrl_c_in_a_row_ends_a_pipe() {
    let mut process = Process::start(&mut example("chat", &[])).input("/wait\n/wait\n1 + 2\n");
    for _ in 0..2 {
        process.stdout.wait_for("Waiting");
        process.signal(Signal::INT);
    }
    let ended = process.finish();
    assert!(ended.code == 130 && !ended.stdout.contains("add"), "{ended:?}");
}

#[test]
fn a_line_over_the_limit_is_refused() {
    let line = vec![b'x'; (16 << 20) + 1];
    let ended = Process::start(&mut example("chat", &["--json"])).input(line).finish();
    assert_eq!(ended.end(1, "failed")["error"], "a line of the input is over 16 MiB");
}
