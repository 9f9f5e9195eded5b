//! `chat`'s files, settings and usage.

use std::fs;

use serde_json::{Value, json};

use crate::mock::mock;
use crate::process::{Process, chat, example};

fn answer() -> Value {
    let choice = json!({ "message": { "content": "Read." }, "finish_reason": "stop" });
    json!({ "choices": [choice], "usage": { "prompt_tokens": 9, "completion_tokens": 4 } })
}

#[test]
fn files_go_with_the_first_message_and_settings_with_each() {
    let directory = tempfile::tempdir().unwrap();
    let (url, requests) = mock(200, answer());
    let mut command = example("chat", &["--json", "--provider", "openai-chat", "--model", "tiny"]);
    command.args(["--base-url", &url, "--temperature", "0.25", "--reasoning", "low"]);
    let files: [(_, &[u8]); 4] = [
        ("terms.bin", b"%PDF-1.7\n"),
        ("notes", b"BM is how this text starts."),
        ("windows", b"\xff\xfeW\0i\0d\0e\0"),
        ("sound", b"RIFF\0\0\0\0WAVEfmt "),
    ];
    for (name, bytes) in files {
        fs::write(directory.path().join(name), bytes).unwrap();
        command.arg("--attach").arg(directory.path().join(name));
    }
    let ended = Process::start(&mut command).input("First.\nSecond.\n").finish();

    let [_, (_, body)] = &Vec::from_iter(requests.try_iter())[..] else { panic!("{ended:?}") };
    assert_eq!((&body["temperature"], &body["reasoning_effort"]), (&json!(0.25), &json!("low")));
    let text = body["messages"].to_string();
    for part in [
        "application/pdf;base64,JVBERi0xLjcK",
        "terms.bin",
        "BM is how",
        "Wide",
        r#""format":"wav""#,
    ] {
        assert_eq!(text.matches(part).count(), 1, "{part} in {text}");
    }
    for end in ended.events("end") {
        let usage = &end["usage"];
        assert_eq!((&usage["input_tokens"], &usage["output_tokens"]), (&json!(9), &json!(4)));
    }
    assert_eq!(ended.events("end").len(), 2);
}

#[test]
fn a_file_that_cannot_be_attached_is_named_and_the_end_has_no_usage() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("empty"), b"").unwrap();
    fs::write(directory.path().join("binary"), b"\0\x01\x02").unwrap();
    for name in ["missing", "empty", "binary", ""] {
        let path = directory.path().join(name);
        let end = chat(&["Hi.", "--json", "--attach", path.to_str().unwrap()]).end(1, "failed");
        assert!(end["error"].as_str().unwrap().contains(path.to_str().unwrap()), "{end}");
        assert_eq!(end["usage"]["input_tokens"], 0);
    }
}

#[test]
fn a_setting_is_checked_and_one_that_the_model_ignores_is_said() {
    for bad in ["--temperature=NaN", "--temperature=-1", "--reasoning=lots"] {
        assert_eq!(chat(&["Hi.", bad]).code, 2, "{bad}");
    }
    let ended = chat(&["/prompt", "--temperature=1"]);
    assert!(ended.stderr.contains("[temperature is left out: "), "{ended:?}");
}
