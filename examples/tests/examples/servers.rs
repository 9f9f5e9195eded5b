//! What needs a server. `.ci/examples` starts them.

use std::env;

use rustix::process::Signal;

use crate::client::{ALICE, BOB, Service, command};
use crate::process::{Process, chat, example};
use crate::providers::PROVIDERS;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

#[test]
#[ignore = "needs the model server in MODEL_SERVER"]
fn a_real_model_calls_add_on_every_provider_streamed_and_not() {
    let url = variable("MODEL_SERVER") + "/v1";
    for provider in ["openai-chat", "openai-responses", "anthropic"] {
        for streaming in [&[][..], &["--no-stream"]] {
            let flags = ["--provider", provider, "--base-url", &url, "--model", "smollm2-135m"];
            let ended = chat(&[&flags, streaming, &["--json", "What is 17 plus 25?"]].concat());
            let answer = ended.end(0, "completed")["text"].to_string();
            let results = ended.events("tool_result");
            let is_sum = |r: &serde_json::Value| r["name"] == "add" && r["content"]["text"] == "42";
            assert!(results.iter().any(is_sum) && answer.contains("42"), "{ended:?}");
            assert_eq!(ended.events("text").len() > 1, streaming.is_empty(), "{ended:?}");
        }
    }
}

#[test]
#[ignore = "needs the model server in MODEL_SERVER"]
fn quickstart_runs_on_a_real_model_on_three_protocols() {
    for (provider, _, url_variable, path) in &PROVIDERS[..3] {
        let mut command = example("quickstart", &[]);
        command.env(url_variable, variable("MODEL_SERVER") + path);
        let ended =
            Process::start(command.env("INVOCANT_MODEL", format!("{provider}/smollm2-135m")))
                .finish();
        let (alice, bob) = ended.output().split_once("Cancelled bob's call.").expect(&ended.stdout);
        assert!(
            alice.contains("order 7 of alice") && alice.contains("Please be brief."),
            "{alice}"
        );
        assert!(bob.contains("interrupted") && !bob.contains("alice"), "{bob}");
        let (_, carol) = bob.split_once("Suspended carol's call").expect(bob);
        assert!(carol.contains("order 7 is refunded"), "{carol}");
    }
}

#[test]
#[ignore = "needs node, and server-everything in MCP_EVERYTHING_SCRIPT"]
fn chat_calls_the_tools_of_an_mcp_server() {
    let server = shlex::try_join(["node", &variable("MCP_EVERYTHING_SCRIPT"), "stdio"]).unwrap();
    let ended = chat(&[r#"/tool echo {"message":"hello"}"#, "--json", "--mcp", &server]);
    assert_eq!(ended.end(0, "completed")["text"], "echo says: Echo: hello");
}

#[test]
#[ignore = "needs PostgreSQL in POSTGRES_URL"]
fn two_replicas_continue_one_conversation() {
    let replica =
        || Service::start(command(&["--grace", "0"]).env("POSTGRES_URL", variable("POSTGRES_URL")));
    let (first, second) = (replica(), replica());
    let session = &format!("{:?}", std::time::SystemTime::now());
    assert_eq!(first.ask(ALICE, session, "1 + 2")["text"], "add says: 3");
    assert_eq!(second.ask(ALICE, session, "/history")["text"], "You said: 1 + 2 | /history");
    assert_eq!(second.ask(BOB, session, "/history")["text"], "You said: /history");

    // The second replica's call waits for the session until the first replica has gone.
    let (_, events) = first.waiting(ALICE, session);
    let next = second.call(ALICE, session, "/history");
    first.process.signal(Signal::TERM);
    assert_eq!(events.last().unwrap()["status"], "cancelled");
    let answer = second.events(ALICE, &next).last().unwrap();
    assert_eq!(answer["text"], "You said: 1 + 2 | /history | /wait | /history");
}
