//! Runs the quickstart as a process.

#[path = "../../tests/examples/mock.rs"]
mod mock;

use std::env;
use std::process::Command;

use invocant_strict_mock::Loopback;
use mock::{PROVIDERS, mock};
use serde_json::json;

/// What it prints with these variables, and with none of this process's keys, servers or proxies.
fn run(variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quickstart"));
    // Sockets do not work on Windows without this variable.
    command.env_clear().envs(env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
    let output = command.envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Checks alice's and bob's calls on a model that calls the tools, and gives what follows for carol.
#[track_caller]
fn run_on(model: &str, url_variable: &str, url: &str) -> String {
    let output = run(&[("INVOCANT_MODEL", model), (url_variable, url)]);
    let (alice, bob) = output.split_once("Cancelled bob's call.").expect(&output);
    assert!(alice.contains("order 7 of alice") && alice.contains("Please be brief."), "{alice}");
    assert!(bob.contains("interrupted") && !bob.contains("alice"), "{bob}");
    bob.split_once("Suspended carol's call").expect(bob).1.to_owned()
}

#[test]
fn quickstart_steers_one_user_and_resumes_the_other_alike_each_time() {
    let output = run(&[]);
    assert!(output.starts_with("Using a scripted model."), "{output}");
    let (alice, bob) = output.split_once("Cancelled bob's call.").unwrap();
    assert!(alice.contains("order 7 of alice") && alice.contains("Please be brief."), "{alice}");
    assert!(bob.contains("interrupted") && bob.contains("order 7 of bob"), "{bob}");
    assert!(!alice.contains("bob") && !bob.contains("alice") && !bob.contains("brief"), "{output}");
    for _ in 0..10 {
        assert_eq!(run(&[]), output);
    }
}

#[test]
fn quickstart_suspends_a_refund_and_pays_it_once_it_is_approved() {
    let output = run(&[]);
    let suspension = r#"Suspended carol's call before refund {"id":7}."#;
    let (before, after) = output.split_once(suspension).expect(&output);
    assert!(!before.contains("refunded") && !after.contains("Suspended"), "{output}");
    assert!(after.ends_with("\"Good news: order 7 is refunded.\"\n"), "{output}");
}

#[test]
fn quickstart_ends_well_with_a_model_that_calls_no_tool() {
    let message = json!({ "role": "assistant", "content": "No idea." });
    let choice = json!({ "message": message, "finish_reason": "stop" });
    let (url, _requests) = mock(200, json!({ "choices": [choice] }));
    let output = run(&[("OPENAI_BASE_URL", &url), ("OPENAI_MODEL", "tiny")]);
    assert!(output.starts_with("Using the model tiny.\nCould not steer"), "{output}");
    assert_eq!(output.matches("No idea.").count(), 2, "{output}");
    assert!(output.ends_with("carol's call did not suspend.\n"), "{output}");
}

#[test]
fn quickstart_runs_on_every_protocol_against_the_strict_mock() {
    let server = Loopback::start().unwrap();
    for (provider, model, variable, path) in PROVIDERS {
        let url = format!("{}{path}", server.origin);
        let carol = run_on(&format!("{provider}/{model}"), variable, &url);
        assert!(carol.contains("The tool says order 7 is refunded."), "{carol}");
        assert!(server.take_requests().len() >= 6);
    }
}

#[test]
#[ignore = "needs the model server in MODEL_SERVER"]
fn quickstart_runs_on_a_real_model_on_three_protocols() {
    for (provider, _, variable, path) in &PROVIDERS[..3] {
        let url = env::var("MODEL_SERVER").expect("MODEL_SERVER is not set") + path;
        let carol = run_on(&format!("{provider}/smollm2-135m"), variable, &url);
        assert!(carol.contains("order 7 is refunded"), "{carol}");
    }
}
