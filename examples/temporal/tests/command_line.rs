//! The example, driven by Temporal's own command line as the manual shows. `.ci/temporal` runs this.

use std::env;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const WORKER: &str = env!("CARGO_BIN_EXE_invocant-temporal-example");

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn eventually<T>(what: &str, check: impl Fn() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(180), "{what} never happened");
        sleep(Duration::from_millis(200));
    }
}

#[test]
fn without_a_database_it_refuses_to_start_and_says_why() {
    let output = Command::new(WORKER).args(["--temporal", "127.0.0.1:0"]).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("no shared history store"));
}

#[test]
#[ignore = "needs Temporal"]
fn the_command_line_starts_steers_and_answers_a_call() {
    let (program, folder) = (env::var("TEMPORAL").unwrap(), tempfile::tempdir().unwrap());
    let port = (9000..10_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    let address = format!("127.0.0.1:{port}");
    let mut server = Command::new(&program);
    server.args(["server", "start-dev", "--headless", "--ip=127.0.0.1", &format!("--port={port}")]);
    server.args([
        "--log-level=never",
        "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    ]);
    let _server = Running(server.stdout(Stdio::null()).spawn().unwrap());

    let workflow = |words: &str, input: Option<Value>| {
        let mut command = Command::new(&program);
        command.arg("workflow").args(words.split(' '));
        command.args(["--address", &address, "--output=json", "--command-timeout=120s"]);
        let output = command.args(input.map(|input| format!("--input={input}"))).output().unwrap();
        let json = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default();
        if output.status.success() {
            Ok(json)
        } else {
            Err(format!("{json} {}", String::from_utf8_lossy(&output.stderr)))
        }
    };
    eventually("the server's start", || workflow("count", None).ok());
    let mut worker = Command::new(WORKER);
    worker
        .args(["--temporal", &address, "--ask", "add", "--db"])
        .arg(folder.path().join("chat.db"));
    let _worker = Running(worker.stdout(Stdio::null()).spawn().unwrap());

    let call = "--task-queue invocant --type invocant.call.v1 --workflow-id";
    let input = json!({"agent": "chat", "session": "ada", "message": "Add 2 and 3."});
    workflow(&format!("start {call} ada"), Some(input)).unwrap();
    let request = eventually("a request", || {
        workflow("query --workflow-id ada --name pending", None).ok()?["queryResult"][0]
            .get(0)
            .cloned()
    });
    assert_eq!(request["tool"], "add");
    let update = |name, input| {
        workflow(&format!("update execute --workflow-id ada --name {name}"), Some(input))
    };
    assert!(
        update("answer", json!({"id": "other", "approve": true}))
            .unwrap_err()
            .contains("nothing waits")
    );
    for unclear in [
        json!({"id": request["id"]}),
        json!({"id": request["id"], "approve": true, "argumnts": {}}),
    ] {
        assert!(update("answer", unclear).is_err());
    }
    update("steer", json!("/retry")).unwrap();
    update("answer", json!({"id": request["id"], "approve": true})).unwrap();
    let result = &workflow("result --workflow-id ada", None).unwrap()["result"];
    assert_eq!([&result["status"], &result["text"]], ["completed", "This reply is whole."]);
    assert_eq!(result["usage"]["tool_calls"], 1);

    // An input with a mistake fails its workflow, which would otherwise be retried for ever.
    let error =
        workflow(&format!("execute {call} bob"), Some(json!({"agent": "chat", "sesion": "bob"})));
    assert!(error.as_ref().unwrap_err().contains("sesion"), "{error:?}");
}
