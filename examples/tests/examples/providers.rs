//! What the examples send to a server, seen by a mock on loopback.

use invocant_strict_mock::Loopback;
use serde_json::json;

use crate::mock::{PROVIDERS, mock};
use crate::process::{Process, example};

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
