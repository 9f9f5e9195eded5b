//! What the examples send to a server, seen by a mock on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use invocant_strict_mock::Loopback;
use serde_json::{Value, json};

use crate::process::{Process, example};

/// Gives every request one answer. Returns its base URL, and each request's head and body.
pub fn mock(status: u16, answer: Value) -> (String, Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let (sender, requests) = channel();
    thread::spawn(move || {
        for socket in listener.incoming() {
            let mut socket = BufReader::new(socket.unwrap());
            let lines = socket.by_ref().lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            // A cancelled call may leave at any point.
            _ = socket.read_exact(&mut body);
            _ = sender.send((head.join("\n"), serde_json::from_slice(&body).unwrap_or_default()));
            let headers = "content-type: application/json\r\nconnection: close";
            _ = write!(socket.get_mut(), "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{answer}");
        }
    });
    (url, requests)
}

#[test]
fn each_provider_gets_its_own_key_and_the_flags() {
    for (provider, path, key) in [
        ("openai-chat", "chat/completions", "authorization: Bearer secret-1"),
        ("openai-responses", "responses", "authorization: Bearer secret-1"),
        ("anthropic", "messages", "x-api-key: secret-2"),
    ] {
        let (url, requests) = mock(503, json!({ "error": { "message": "busy" } }));
        let mut command = example("chat", &["hi", "--json", "--provider", provider]);
        command.args(["--base-url", &url, "--model", "tiny"]);

        Process::start(command.arg("--max-retries=0")).finish().end(1, "failed");
        let [(head, body)] = &Vec::from_iter(requests.try_iter())[..] else { panic!("retried") };
        assert!(head.starts_with(&format!("POST /v1/{path} ")), "{head}");
        assert!(!head.contains("authorization") && !head.contains("x-api-key"), "{head}");
        assert_eq!((&body["model"], &body["stream"]), (&json!("tiny"), &json!(true)));
        assert_eq!(body["tools"].as_array().unwrap().len(), 1);

        let mut command = example("chat", &["hi", "--json", "--provider", provider, "--no-stream"]);
        command.args(["--base-url", &url, "--model", "tiny", "--max-retries=1"]);
        command.envs([("OPENAI_API_KEY", "secret-1"), ("ANTHROPIC_API_KEY", "secret-2")]);
        let ended = Process::start(&mut command).finish();
        let [_, (head, body)] = &Vec::from_iter(requests.try_iter())[..] else {
            panic!("{ended:?}")
        };
        assert!(head.contains(key) && head.matches("secret").count() == 1, "{head}");
        assert_ne!(body["stream"], true);
        assert!(!format!("{ended:?}").contains("secret"));
    }
}

#[test]
fn quickstart_ends_well_with_a_model_that_calls_no_tool() {
    let message = json!({ "role": "assistant", "content": "No idea." });
    let choice = json!({ "message": message, "finish_reason": "stop" });
    let (url, _requests) = mock(200, json!({ "choices": [choice] }));
    let mut command = example("quickstart", &[]);
    command.env("OPENAI_BASE_URL", url).env("OPENAI_MODEL", "tiny");
    let ended = Process::start(&mut command).finish();
    assert!(ended.output().starts_with("Using the model tiny.\nCould not steer"), "{ended:?}");
    assert_eq!(ended.output().matches("No idea.").count(), 2, "{ended:?}");
    assert!(ended.output().ends_with("carol's call did not suspend.\n"), "{ended:?}");
}

/// Each provider, a current model of its vendor, the variable for its URL, and that URL's path.
pub const PROVIDERS: [(&str, &str, &str, &str); 5] = [
    ("openai-chat", "gpt-5.5", "OPENAI_BASE_URL", "/v1"),
    ("openai-responses", "gpt-6.2-sol", "OPENAI_BASE_URL", "/v1"),
    ("anthropic", "claude-sonnet-5-6", "ANTHROPIC_BASE_URL", "/v1"),
    ("gemini", "gemini-3.8-flash", "GOOGLE_GEMINI_BASE_URL", ""),
    ("bedrock", "global.anthropic.claude-sonnet-5-6", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ""),
];

#[test]
fn chat_runs_a_tool_loop_on_every_protocol_against_the_strict_mock() {
    let server = Loopback::start().unwrap();
    for (provider, model, _, path) in PROVIDERS {
        let (url, name) = (format!("{}{path}", server.origin), format!("{provider}/{model}"));
        for flags in
            [&["--provider", provider, "--model", model][..], &["--model", &name, "--no-stream"]]
        {
            let mut command =
                example("chat", &["What is 17 plus 25?", "--json", "--base-url", &url]);
            command.envs([
                ("GEMINI_API_KEY", "secret-1"),
                ("AWS_ACCESS_KEY_ID", "secret-2"),
                ("AWS_SECRET_ACCESS_KEY", "s"),
            ]);
            let ended = Process::start(command.args(flags)).finish();
            assert_eq!(ended.end(0, "completed")["text"], "The tool says 42.");
            let [_, (head, request)] = &server.take_requests()[..] else { panic!("{ended:?}") };
            assert_eq!((&*request.model, request.streams), (model, flags.len() == 4));
            assert_eq!(head.contains("x-goog-api-key: secret-1"), provider == "gemini");
            assert_eq!(
                head.contains("AWS4-HMAC-SHA256 Credential=secret-2/"),
                provider == "bedrock"
            );
        }
    }
}

#[test]
fn quickstart_runs_on_every_protocol_against_the_strict_mock() {
    let server = Loopback::start().unwrap();
    for (provider, model, variable, path) in PROVIDERS {
        let mut command = example("quickstart", &[]);
        command.env("INVOCANT_MODEL", format!("{provider}/{model}"));
        let ended =
            Process::start(command.env(variable, format!("{}{path}", server.origin))).finish();
        let (alice, bob) = ended.output().split_once("Cancelled bob's call.").expect(&ended.stdout);
        assert!(
            alice.contains("order 7 of alice") && alice.contains("Please be brief."),
            "{alice}"
        );
        assert!(bob.contains("interrupted") && !bob.contains("alice"), "{bob}");
        let (_, carol) = bob.split_once("Suspended carol's call").expect(bob);
        assert!(carol.contains("The tool says order 7 is refunded."), "{carol}");
        assert!(server.take_requests().len() >= 6);
    }
}
