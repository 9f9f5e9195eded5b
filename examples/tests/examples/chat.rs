//! `chat` with one message.

use std::{fs, io};

use rustix::process::Signal;
use serde_json::json;

use crate::process::{Process, chat, example};

#[test]
fn the_answer_goes_to_standard_output_and_tool_lines_to_standard_error() {
    let ended = chat(&["What is 17 plus 25?"]);
    assert_eq!(ended.output(), "add says: 42\n");
    assert!(ended.stderr.ends_with("[add {\"a\":17,\"b\":25}]\n[add -> 42]\n"), "{ended:?}");
}

#[test]
fn json_has_the_fields_that_scripts_depend_on() {
    let ended = chat(&["1 + 2", "--json"]);
    let (reply, result) = (&ended.events("model_reply")[0], &ended.events("tool_result")[0]);
    let call = json!({ "id": result["id"], "name": "add", "arguments": r#"{"a":1,"b":2}"# });
    assert_eq!(reply["tool_calls"], json!([call]));
    assert_eq!(
        (&reply["finish"], &reply["usage"]["output_tokens"]),
        (&json!("tool_calls"), &json!(1))
    );
    assert_eq!((&result["name"], &result["is_error"]), (&json!("add"), &json!(false)));
    let end = ended.end(0, "completed");
    assert_eq!((&end["text"], end.get("error")), (&json!("add says: 3"), Some(&json!(null))));
}

#[test]
fn add_is_exact_or_says_what_to_fix() {
    let refused = "a must be a number of at most 1000 digits";
    let no_number = "invalid arguments: at /a, the value is not of the type number. Correct them \
                     and call the tool again.";
    for (a, b, sum) in [
        ("17.0", "25.0", "42"),
        ("0.1", "0.2", "0.3"),
        ("-5", "5", "0"),
        (r#""17""#, "1e2", "117"),
        ("9007199254740993", "0", "9007199254740993"),
        ("99999999999999999999999999999999999999999", "1", &format!("1{}", "0".repeat(41))),
        ("1e999999999", "1", refused),
        ("1e-999999999", "1", refused),
        (r#""many""#, "1", no_number),
        ("null", "1", no_number),
    ] {
        let ended = chat(&[&format!(r#"/tool add {{"a":{a},"b":{b}}}"#), "--json", "--no-stream"]);
        let result = &ended.events("tool_result")[0];
        assert_eq!(result["content"]["text"], sum, "{a} + {b}");
        assert_eq!(result["is_error"], sum == refused || sum == no_number);
    }
}

#[test]
fn bad_usage_exits_with_2_and_prints_no_event() {
    for arguments in [
        &["--unknown"][..],
        &["one", "two"],
        &["--provider", "other", "--model", "m"],
        &["--provider", "anthropic", "--base-url", "http://127.0.0.1:1/v1"],
        &["--base-url", "http://127.0.0.1:1/v1"],
        &["--max-turns", "0"],
        &["--max-retries", "x"],
        &["--timeout=-1"],
        &["--timeout", "nan"],
        &["--mcp", "'open"],
        &["--mcp", ""],
    ] {
        let ended = chat(&[arguments, &["--json"]].concat());
        assert_eq!((ended.code, ended.stdout.as_str()), (2, ""), "{arguments:?}");
        assert!(ended.stderr.starts_with("error: "), "{ended:?}");
    }
}

#[test]
fn every_failure_exits_with_1_and_ends_with_its_cause() {
    let directory = tempfile::tempdir().unwrap();
    let missing = directory.path().join("missing/thing");
    let missing = missing.to_str().unwrap();
    for (arguments, cause) in [
        (&["/fail"][..], "the model failed"),
        (&[""], "blank"),
        (&["/wait", "--timeout", "0.05"], "timed out"),
        (&["1 + 2", "--max-turns", "1"], "turn limit"),
        (&["/retry", "--max-retries", "0"], "dropped its reply"),
        (&["hi", "--skill", "juggling"], "juggling"),
        (&["hi", "--skills", missing], missing),
        (&["hi", "--workspace", missing], missing),
        (&["hi", "--db", missing], missing),
        (&["hi", "--mcp", missing], "thing"),
        (&["hi", "--provider", "anthropic", "--model", "m", "--base-url", "nowhere"], "base URL"),
    ] {
        let end = chat(&[arguments, &["--json"]].concat()).end(1, "failed");
        assert!(end["error"].as_str().unwrap().contains(cause), "{arguments:?}: {end}");
        let plain = chat(arguments);
        assert!(plain.code == 1 && plain.stderr.contains(cause), "{plain:?}");
    }
}

#[test]
fn ctrl_c_exits_with_130_and_ends_with_what_had_streamed() {
    let mut process = Process::start(&mut example("chat", &["/wait", "--json"]));
    process.stdout.wait_for("Waiting");
    process.signal(Signal::INT);
    let end = process.finish().end(130, "cancelled");
    assert_eq!(end["text"], "Waiting to be steered or cancelled.");
}

#[test]
fn ctrl_c_ends_the_wait_for_a_silent_mcp_server() {
    let server = "sh -c 'echo started >&2; exec sleep 600'";
    let mut process = Process::start(&mut example("chat", &["hi", "--json", "--mcp", server]));
    process.stderr.wait_for("started");
    process.signal(Signal::INT);
    // The server shares standard error, so this also waits for its end.
    process.finish().end(130, "cancelled");
}

#[test]
fn a_closed_pipe_ends_the_call_without_a_panic() {
    // `/count` writes often: a process that another test is starting can hold the pipe for a moment.
    for arguments in [&["/count"][..], &["/count", "--json"]] {
        let (_, closed) = io::pipe().unwrap();
        let mut command = example("chat", arguments);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(Process::start(&mut command).finish().code, 1);
    }
}

#[test]
fn a_retry_marks_the_text_that_it_discards() {
    let expected =
        "This reply will be cut o\n[the reply so far is discarded]\nThis reply is whole.\n";
    assert_eq!(chat(&["/retry"]).output(), expected);
}

#[test]
fn control_characters_are_spelled_out() {
    let text = "red\x1b[31m\u{9b}2J\x07\r\x7f";
    let is_safe = |output: &str| output.chars().all(|c| c == '\n' || !c.is_control());
    let ended = chat(&["/prompt", "--system", text]);
    assert!(ended.output().starts_with(r"red\u001b[31m\u009b2J\u0007\u000d\u007f"), "{ended:?}");

    let ended = chat(&[&format!("/tool {text} {text}"), "--no-stream"]);
    assert!(ended.stderr.contains(r"red\u001b") && is_safe(&ended.stderr), "{ended:?}");

    let ended = chat(&["/prompt", "--system", text, "--json"]);
    assert!(is_safe(&ended.stdout), "{ended:?}");
    assert!(ended.end(0, "completed")["text"].as_str().unwrap().starts_with(text));
}

#[test]
fn a_database_remembers_each_named_session_and_adds_no_tool() {
    let directory = tempfile::tempdir().unwrap();
    let db = directory.path().join("chat.db");
    let say = |arguments: &[&str]| {
        let ended = chat(&[arguments, &["--no-stream", "--db", db.to_str().unwrap()]].concat());
        ended.output().to_owned()
    };
    say(&["one", "--session", "ada"]);
    say(&["two", "--session", "bo"]);
    say(&["three"]);
    assert_eq!(say(&["/history", "--session", "ada"]), "You said: one | /history\n");
    assert_eq!(say(&["/history", "--session", "bo"]), "You said: two | /history\n");
    assert_eq!(say(&["/history"]), "You said: /history\n");
    assert_eq!(say(&["/prompt", "--session", "ada"]), "Available tools:\n- add: Add two numbers\n");
}

#[test]
fn the_prompt_has_system_text_chosen_skills_tools_and_appendix_in_order() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("terse", "---\ndescription: d\n---\nBe terse."),
        ("rhyme", "---\ndescription: d\n---\nRhyme."),
        ("shout", "---\ndescription: d\n---\nShout."),
        ("broken", "no front matter"),
    ] {
        fs::create_dir(directory.path().join(name)).unwrap();
        fs::write(directory.path().join(name).join("SKILL.md"), text).unwrap();
    }
    let mut command = example("chat", &["/prompt", "--system", "Help.", "--appendix", "- {{ x }}"]);
    command.args(["--skill", "terse", "--skill", "rhyme", "--skills"]).arg(directory.path());
    let ended = Process::start(&mut command).finish();
    let tools = "Available tools:\n- add: Add two numbers";
    assert_eq!(
        ended.output(),
        format!("Help.\n\nBe terse.\n\nRhyme.\n\n{tools}\n\n- {{{{ x }}}}\n")
    );
    assert!(ended.stderr.contains("skipped") && ended.stderr.contains("broken"), "{ended:?}");
}

#[test]
fn a_workspace_adds_file_tools_that_stay_inside_it() {
    let directory = tempfile::tempdir().unwrap();
    let workspace = directory.path().join("inside");
    fs::create_dir(&workspace).unwrap();
    for (path, is_written) in [("note.txt", true), ("../note.txt", false)] {
        let message = format!(r#"/tool write_file {{"path":"{path}","content":"hi"}}"#);
        let ended = chat(&[&message, "--json", "--workspace", workspace.to_str().unwrap()]);
        assert_eq!(ended.events("tool_result")[0]["is_error"], !is_written);
        assert_eq!(workspace.join(path).exists(), is_written);
    }
}
