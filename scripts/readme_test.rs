//! `scripts/check-packages` copies this test into a project whose program is the README's example.

use std::io::Write;
use std::process::{Command, Stdio};

use invocant_strict_mock::Loopback;

/// Types `line` at the example's question, and gives what the model then says.
fn reply_after(line: &str) -> String {
    let server = Loopback::start().unwrap();
    let mut example = Command::new(env!("CARGO_BIN_EXE_readme"))
        .env_clear()
        .env("OPENAI_BASE_URL", format!("{}/v1", server.origin))
        .env("OPENAI_API_KEY", "not-a-key")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(example.stdin.take().unwrap(), "{line}").unwrap();
    let ended = example.wait_with_output().unwrap();
    let output = String::from_utf8(ended.stdout).unwrap();
    assert!(ended.status.success(), "{output}");
    assert_eq!(server.take_requests().len(), 2, "{output}");
    output.strip_prefix("Allow refund {\"id\":7}? [y/N]\n").expect(&output).to_owned()
}

#[test]
fn a_yes_runs_the_tool() {
    assert_eq!(reply_after("y"), "The tool says order 7 of ada is refunded.\n");
}

#[test]
fn anything_else_is_a_denial() {
    let reply = reply_after("");
    assert!(reply.contains("denied") && !reply.contains("refunded"), "{reply}");
}
