//! What needs a server. `.ci/examples` starts them.

use std::env;

use rustix::process::Signal;

use crate::client::{ALICE, BOB, Service, answer, command, is_handed_over};
use crate::process::chat;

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
    let session = &std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos().to_string();
    assert_eq!(first.ask(ALICE, session, "1 + 2"), "add says: 3");
    assert_eq!(second.ask(ALICE, session, "/history"), "You said: 1 + 2 | /history");
    assert_eq!(second.ask(BOB, session, "/history"), "You said: /history");

    // The second replica goes on with the call once the first has gone.
    let running = first.begun(ALICE, session, "/wait");
    let watched = second.watch(ALICE, session);
    first.process.signal(Signal::TERM);
    assert!(is_handed_over(running));
    assert_eq!(second.steer(ALICE, session, "/history"), 202);
    assert_eq!(answer(watched), "You said: 1 + 2 | /history | /wait | /history");
}
