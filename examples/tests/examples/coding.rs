//! `chat` as a coding agent.

use std::{env, fs};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::interactive::{in_terminal, start_in_terminal};
use crate::mock::{mock, mock_with};
use crate::process::{Process, chat, example};

const SOURCE: &str = "pub fn double(n: u32) -> u32 {\n    n + 2\n}\n\n\
                      #[test]\nfn doubles() {\n    assert_eq!(double(5), 10);\n}\n";

fn says(text: &str) -> Value {
    reply(json!({ "content": text }), "stop")
}

fn calls(tool: &str, arguments: Value) -> Value {
    let function = json!({ "name": tool, "arguments": arguments.to_string() });
    reply(json!({ "tool_calls": [{ "type": "function", "function": function }] }), "tool_calls")
}

fn reply(message: Value, finish: &str) -> Value {
    let usage = json!({ "prompt_tokens": 900, "completion_tokens": 100 });
    json!({ "choices": [{ "message": message, "finish_reason": finish }], "usage": usage })
}

#[test]
fn it_reads_edits_and_tests_a_crate_across_an_interrupt_and_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let (project, db) = (directory.path().join("project"), directory.path().join("chat.db"));
    let source = project.join("src/lib.rs");
    fs::create_dir_all(project.join("src")).unwrap();
    fs::write(project.join("Cargo.toml"), "[package]\nname = \"double\"\n[workspace]\n").unwrap();
    fs::write(project.join("AGENTS.md"), "Run the tests after each change.").unwrap();
    fs::write(&source, SOURCE).unwrap();
    let edit = json!({ "path": "src/lib.rs", "old_text": "n + 2", "new_text": "n * 2" });
    let mut script = vec![
        calls("read_file", json!({ "path": "src/lib.rs" })),
        calls("shell", json!({ "command": "echo work$((1 + 1)); sleep 600" })),
        calls("edit_file", edit),
        calls("shell", json!({ "command": "cargo test --offline --lib" })),
        says("It passes."),
    ]
    .into_iter();
    let (url, requests) = mock_with(200, move || script.next().unwrap());
    let start = || {
        let mut command = example("chat", &["--shell", "--ask", "edit_file", "--session", "ada"]);
        command.args(["--provider", "openai-chat", "--model", "tiny", "--base-url", &url]);
        command.arg("--workspace").arg(&project).arg("--db").arg(&db);
        let toolchain = ["HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];
        command.envs(toolchain.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        start_in_terminal(&mut command)
    };

    let (mut process, mut press) = start();
    press("Why does the test fail?\n");
    process.stderr.wait_for("[y/n] ");
    press("y\n");
    process.stderr.wait_for("work2\n");
    process.signal(Signal::INT);
    process.stderr.wait_for("[context: 1000 tokens");
    process.stderr.wait_for("> ");
    press("Just mend it.\n");
    process.stderr.wait_for("-    n + 2\n+    n * 2\n");
    process.signal(Signal::KILL);
    process.child.wait().unwrap();
    assert_eq!(fs::read_to_string(&source).unwrap(), SOURCE);

    let (mut process, mut press) = start();
    press("Go on.\n");
    for shown in ["-    n + 2\n+    n * 2\n", "cargo test"] {
        assert!(process.stderr.wait_for("[y/n] ").contains(shown));
        press("y\n");
    }
    process.stderr.wait_for("test doubles ... ok");
    process.stdout.wait_for("It passes.");
    press("\x04");
    assert_eq!(process.finish().code, 0);
    assert_eq!(fs::read_to_string(&source).unwrap(), SOURCE.replace('+', "*"));
    let last = requests.try_iter().last().unwrap().1["messages"].to_string();
    for part in ["after each change", "work2", "Just mend it.", "Go on.", "1 passed"] {
        assert_eq!(last.matches(part).count(), 1, "{part} in {last}");
    }
}

#[test]
fn an_approval_covers_no_more_than_was_shown_before_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let (file, db) = (directory.path().join("a"), directory.path().join("chat.db"));
    let (workspace, db) = (directory.path().to_str().unwrap(), db.to_str().unwrap());
    let flags = ["--workspace", workspace, "--db", db, "--session", "ada", "--ask", "edit_file"];
    let edit = json!({ "path": "a", "old_text": "old", "new_text": "new", "replace_all": true });
    fs::write(&file, "old\n").unwrap();
    let (mut process, mut press) = in_terminal(&flags);
    press(&format!("/tool edit_file {edit}\n"));
    process.stderr.wait_for("[y/n] ");
    drop(process);

    fs::write(&file, "old\nbold\n").unwrap();
    let (mut process, mut press) = in_terminal(&[&flags[..], &[""]].concat());
    process.stderr.wait_for("[y/n] ");
    press("y\n");
    assert!(process.finish().output().contains("since the user was asked"));
    assert_eq!(fs::read_to_string(&file).unwrap(), "old\nbold\n");
}

#[test]
fn a_request_is_answered_inside_its_call_and_a_no_can_say_why() {
    let (mut process, mut press) = in_terminal(&["--json", "--ask", "add", "1 + 2"]);
    process.stderr.wait_for("[y/n] ");
    press("No, guess it\n");
    let end = process.finish().end(0, "completed");
    assert_eq!(end["text"], "add says: denied: the user said no: guess it");
}

#[test]
fn leaving_a_question_cancels_the_call_and_holds_up_no_message() {
    let (mut process, mut press) = in_terminal(&["--ask", "add"]);
    press("1 + 2\n");
    process.stderr.wait_for("[y/n] ");
    process.signal(Signal::INT);
    process.stderr.wait_for("> ");
    press("3 + 4\n");
    assert!(process.stderr.wait_for("[y/n] ").contains(r#"{"a":3,"b":4}"#));
    press("\x04");
    let ended = process.finish();
    assert!(ended.output().is_empty() && ended.stderr.contains("cancelled: Ctrl-D"), "{ended:?}");
}

#[test]
fn outside_a_terminal_a_command_waits_for_a_later_run() {
    let directory = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| {
        let mut command = example("chat", &["--shell", "--json", "--db", "db", "--session", "a"]);
        Process::start(command.args(arguments).current_dir(&directory)).finish()
    };
    let end = run(&[r#"/tool shell {"command":"touch made"}"#]).end(3, "suspended");
    assert!(!directory.path().join("made").exists());
    run(&["--approve", end["pending"][0]["id"].as_str().unwrap()]).end(0, "completed");
    assert!(directory.path().join("made").exists());
}

#[test]
fn model_changes_who_answers_and_keeps_the_conversation() {
    let (url, requests) = mock(200, says("Hello."));
    let mut command = example("chat", &["--model", "openai-chat/small", "--base-url", &url]);
    let input =
        "One.\n/model nobody/knows\n/model\nTwo.\n/model openai-chat/large\n/retry\n/compact\n";
    let ended = Process::start(&mut command).input(input).finish();
    let bodies = Vec::from_iter(requests.try_iter().map(|(_, body)| body));
    let models = Vec::from_iter(bodies.iter().map(|body| &body["model"]));
    assert_eq!(models, ["small", "small", "large", "large"], "{ended:?}");
    assert_eq!(bodies[1]["messages"], bodies[2]["messages"]);
    assert!(ended.stderr.contains("VENDOR/NAME") && ended.stderr.contains("takes one name"));
}

#[test]
fn a_terminal_is_told_the_contexts_size_and_the_cost_so_far() {
    let (directory, (url, _requests)) = (tempfile::tempdir().unwrap(), mock(200, says("Hello.")));
    let small = json!({ "limit": { "context": 8000 }, "cost": { "input": 10, "output": 30 } });
    let file = directory.path().join("api.json");
    fs::write(&file, json!({ "openai": { "models": { "small": small } } }).to_string()).unwrap();
    let flags = ["--model", "openai-chat/small", "--base-url", &url, "--models"];
    let (mut process, mut press) = in_terminal(&[&flags[..], &[file.to_str().unwrap()]].concat());
    for (lines, shown) in [
        ("One.\n", "1000 of 8000 tokens, cost: $0.0120]\n> "),
        ("Two.\n", "1000 of 8000 tokens, cost: $0.0240]\n> "),
        ("/model openai-chat/unlisted\nThree.\n", "1000 tokens, cost: not known]\n> "),
    ] {
        press(lines);
        process.stderr.wait_for("[context: ");
        assert_eq!(process.stderr.wait_for("> ") + "> ", shown);
    }
}

#[test]
fn model_sends_no_other_providers_request_to_the_base_url() {
    let ((first, to_first), (second, to_second)) = (mock(200, says("Hi.")), mock(400, json!({})));
    let mut command = example("chat", &["--model", "openai-chat/small", "--base-url", &first]);
    command.env("ANTHROPIC_BASE_URL", second).env("ANTHROPIC_API_KEY", "not-for-the-first");
    Process::start(&mut command).input("/model anthropic/large\nHello.\n").finish();
    assert_eq!((to_first.try_iter().count(), to_second.try_iter().count()), (0, 1));
}

#[test]
fn a_faulty_server_of_an_mcp_config_is_named_and_a_faulty_file_fails() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("mcp.json");
    let run = || chat(&["1 + 2", "--json", "--mcp-config", file.to_str().unwrap()]);
    assert!(run().end(1, "failed")["error"].as_str().unwrap().contains("mcp.json"));
    fs::write(&file, r#"{"mcpServers": {"wiki": {"command": "${WIKI_HOME}/serve"}}}"#).unwrap();
    let ended = run();
    ended.end(0, "completed");
    assert!(ended.stderr.contains("wiki") && ended.stderr.contains("WIKI_HOME"), "{ended:?}");
}

#[test]
fn an_editor_gets_the_tools_and_instructions_of_its_sessions_directory() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("AGENTS.md"), "Use tabs.").unwrap();
    let request = |method: &str, params: Value| {
        json!({ "jsonrpc": "2.0", "id": method, "method": method, "params": params }).to_string()
            + "\n"
    };
    let mut process = Process::start(&mut example("chat", &["--acp", "--no-stream"]))
        .input(request("initialize", json!({ "protocolVersion": 1 })))
        .input(request("session/new", json!({ "cwd": directory.path(), "mcpServers": [] })));
    process.stdout.wait_for(r#""sessionId":""#);
    let session = process.stdout.wait_for("\"");
    for text in ["/prompt", r#"/tool read_file {"path":"AGENTS.md"}"#] {
        let prompt = json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] });
        process = process.input(request("session/prompt", prompt));
        assert!(process.stdout.wait_for("end_turn").contains("Use tabs."));
    }
    let ended = process.finish();
    assert!(ended.output().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}
