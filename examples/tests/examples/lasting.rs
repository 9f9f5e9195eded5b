//! What outlasts a process: approvals in `chat` and `approval`, and `chat`'s long sessions.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::interactive::in_terminal;
use crate::process::{Ended, Process, chat, example};

struct Stored(TempDir);

impl Stored {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self) -> String {
        self.0.path().join("chat.db").to_str().unwrap().to_owned()
    }

    fn chat(&self, arguments: &[&str], input: &str) -> Ended {
        let file = self.file();
        let all = [arguments, &["--no-stream", "--db", &file, "--session", "ada"]].concat();
        Process::start(&mut example("chat", &all)).input(input).finish()
    }

    /// Suspends a sum, and gives the id that waits.
    fn suspend(&self) -> String {
        let end = self.chat(&["1 + 2", "--ask", "add", "--json"], "").end(3, "suspended");
        let pending = &end["pending"][0];
        assert_eq!(
            (&pending["tool"], &pending["arguments"]),
            (&json!("add"), &json!(r#"{"a":1,"b":2}"#))
        );
        pending["id"].as_str().unwrap().to_owned()
    }
}

#[test]
fn chat_exits_with_3_and_another_process_approves_once() {
    let stored = Stored::new();
    let id = stored.suspend();
    let waiting = stored.chat(&["3 + 4", "--ask", "add", "--json"], "").end(3, "suspended");
    assert_eq!(waiting["pending"][0]["id"], id);
    for results in [1, 0] {
        let ended = stored.chat(&["", "--approve", &id, "--ask", "add", "--json"], "");
        assert_eq!(ended.end(0, "completed")["text"], "add says: 3");
        assert_eq!(ended.events("tool_result").len(), results);
    }
    let late = stored.chat(&["--deny", &id, "--json"], "").end(1, "failed");
    assert!(late["error"].as_str().unwrap().contains("the first one wins"), "{late}");
}

#[test]
fn chat_tells_the_model_of_a_denial() {
    let stored = Stored::new();
    let ended = stored.chat(&["--deny", &stored.suspend()], "");
    assert_eq!(ended.output(), "add says: denied: the user said no\n");
}

#[test]
fn in_a_terminal_chat_asks_at_once() {
    for arguments in [&["--ask", "add"][..], &["--ask", "add", "1 + 2"]] {
        let (mut process, mut press) = in_terminal(arguments);
        press(if arguments.len() == 2 { "1 + 2\n" } else { "" });
        process.stderr.wait_for("waits for approval: add {\"a\":1,\"b\":2}");
        for word in ["perhaps\n", "y\n"] {
            process.stderr.wait_for("[y/n] ");
            press(word);
        }
        process.stdout.wait_for("add says: 3");
    }
}

#[test]
fn approval_exits_and_resumes_in_another_process() {
    let stored = Stored::new();
    let run = |arguments: &[&str]| Process::start(&mut example("approval", arguments)).finish();
    let asked = run(&[&stored.file()]);
    let id = asked.output().strip_suffix(" refund {\"euros\":80}\n").unwrap();
    assert_eq!(run(&[&stored.file(), id, "yes"]).output(), "refunded 80 euros\n");
}

#[test]
fn undo_takes_back_the_last_exchange_with_a_database_and_without() {
    let input = "first\n1 + 2\n/undo\n/history\n/undo\n/undo\n/undo\n";
    let unstored = Process::start(&mut example("chat", &["--no-stream"])).input(input).finish();
    for ended in [unstored, Stored::new().chat(&[], input)] {
        let last = "Undone: 1 + 2\nYou said: first | /history\nUndone: /history\nUndone: first\n";
        assert!(
            ended.stdout.ends_with(last) && ended.stderr.contains("nothing to undo"),
            "{ended:?}"
        );
    }
}

#[test]
fn retry_writes_an_answer_anew_and_goes_on_with_a_call_that_failed() {
    let input = "/retry\n1 + 2\n/retry\n/history\n";
    let run = |flags: &[&str]| {
        let unstored = Process::start(&mut example("chat", flags)).input(input).finish();
        [unstored, Stored::new().chat(flags, input)]
    };
    // With one turn the call fails after its tool, so only the retry has an answer.
    let (whole, short) = (run(&["--json"]), run(&["--json", "--max-turns", "1"]));
    for (ended, first) in whole.iter().zip(["completed"; 2]).chain(short.iter().zip(["failed"; 2]))
    {
        let ends = ended.events("end");
        assert_eq!(ends[0]["status"], first, "{ended:?}");
        assert_eq!(ends[1]["text"], "add says: 3", "{ended:?}");
        assert_eq!(ends[2]["text"], "You said: 1 + 2 | /history", "{ended:?}");
        assert_eq!(ended.events("tool_result").len(), 1, "{ended:?}");
        assert!(ended.stderr.contains("nothing to retry"), "{ended:?}");
    }
}

#[test]
fn an_empty_argument_resumes_the_stored_session_and_a_space_does_not() {
    let stored = Stored::new();
    stored.chat(&["1 + 2", "--max-turns", "1", "--json"], "").end(1, "failed");
    let refused = stored.chat(&[" ", "--json"], "").end(1, "failed");
    assert!(refused["error"].as_str().unwrap().contains("blank"), "{refused}");
    assert_eq!(stored.chat(&[""], "").output(), "add says: 3\n");
}

#[test]
fn a_summary_on_request_serves_the_next_process() {
    let stored = Stored::new();
    assert!(stored.chat(&[], "first\nsecond\n/compact\n").output().contains("Summary: "));
    let ended = stored.chat(&[], "/history\n/sessions\n");
    let (history, sessions) = ended.output().split_once("| /history\n").unwrap();
    assert!(history.starts_with("You said: Summary of") && !history.contains("first"), "{history}");
    assert!(sessions.starts_with("ada\t6 messages\tidle\t"), "{sessions}");
}

#[test]
fn a_window_and_a_summary_cut_rarely_and_say_so() {
    for flag in ["--window", "--summarize"] {
        let ended = Stored::new().chat(&[flag, "1000", "--json"], &"Hello.\n".repeat(120));
        let cuts = ended.events("compacted");
        assert!((2..=6).contains(&cuts.len()), "{} cuts", cuts.len());
        assert_eq!(cuts[0]["summary"].is_string(), flag == "--summarize");
    }
}

#[test]
fn a_note_reaches_the_model_after_the_message() {
    assert_eq!(
        chat(&["/history", "--note", "It is noon."]).output(),
        "You said: /history | It is noon.\n"
    );
}

#[test]
fn an_offered_skill_is_loaded_with_its_directory() {
    let directory = tempfile::tempdir().unwrap();
    let folder = directory.path().join("forms");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("SKILL.md"), "---\nname: forms\ndescription: Forms\n---\nRead more.md.")
        .unwrap();
    fs::write(folder.join("more.md"), "Sign at the bottom.").unwrap();
    let stored = Stored::new();
    let flags = ["--offer-skills", "--skills", directory.path().to_str().unwrap()];
    let loaded = stored.chat(&flags, "/tool load_skill {\"id\":\"forms\"}\n");
    assert!(
        loaded.output().contains("Read more.md.") && loaded.output().contains("forms\n"),
        "{loaded:?}"
    );
    let read =
        stored.chat(&flags, "/tool read_skill_file {\"id\":\"forms\",\"path\":\"more.md\"}\n");
    assert!(read.output().contains("Sign at the bottom."), "{read:?}");
}
