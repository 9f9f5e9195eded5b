use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{ALICE, BOB, Service, command};
use crate::process::Process;
use crate::providers::mock;

fn service() -> Service {
    Service::start(&mut command(&[]))
}

#[test]
fn a_call_streams_its_events_once_and_counts_for_its_tenant_alone() {
    let service = service();
    let call = service.call(ALICE, "s", "What is 17 plus 25?");
    let events = Vec::from_iter(service.events(ALICE, &call));
    assert!(events.iter().any(|event| event["content"]["text"] == "42"), "{events:?}");
    let text = String::from_iter(
        events.iter().filter(|e| e["type"] == "text").flat_map(|e| e["text"].as_str()),
    );
    assert_eq!(text, "add says: 42");

    let (_, status) = service.request(ALICE, &format!("GET {call}"), Value::Null);
    assert_eq!((&status["status"], Some(&status["end"])), (&json!("completed"), events.last()));
    assert_eq!(service.request(ALICE, &format!("GET {call}/events"), Value::Null).0, 409);
    for (token, name, llm_calls) in [(ALICE, "alice", 2), (BOB, "bob", 0)] {
        let (_, tenant) = service.request(token, "GET /tenant", Value::Null);
        assert_eq!(
            (&tenant["name"], &tenant["metrics"]["llm_calls"]),
            (&json!(name), &json!(llm_calls))
        );
    }
}

#[test]
fn a_running_call_can_be_steered_and_an_ended_one_cannot() {
    let service = service();
    let (call, events) = service.waiting(ALICE, "s");
    assert_eq!(service.steer(ALICE, &call, " "), 400);
    assert_eq!(service.steer(ALICE, &call, "/history"), 202);
    assert_eq!(events.last().unwrap()["text"], "You said: /wait | /history");
    assert_eq!(service.steer(ALICE, &call, "more"), 409);
}

#[test]
fn a_cancelled_call_hands_back_its_steering_and_keeps_the_conversation() {
    let service = service();
    let (first, events) = service.waiting(ALICE, "s");
    // This one waits for the session, so it cannot take the message.
    let second = service.call(ALICE, "s", "queued");
    assert_eq!(service.steer(ALICE, &second, "unheard"), 202);
    assert_eq!((service.cancel(ALICE, &second), service.cancel(ALICE, &first)), (200, 200));
    assert_eq!(service.events(ALICE, &second).last().unwrap()["undelivered"], json!(["unheard"]));
    assert_eq!(events.last().unwrap()["status"], "cancelled");
    assert_eq!(service.ask(ALICE, "s", "/history")["text"], "You said: /wait | /history");
}

#[test]
fn steering_has_a_limit_in_bytes() {
    let service = service();
    let (_first, _events) = service.waiting(ALICE, "s");
    let queued = service.call(ALICE, "s", "queued");
    let steer = || service.steer(ALICE, &queued, &"x".repeat(250_000));
    assert_eq!([steer(), steer(), steer()], [202, 202, 429]);
    assert_eq!(service.steer(ALICE, &queued, "short"), 202);
}

#[test]
fn both_front_end_protocols_keep_each_tenant_to_its_own_chats() {
    let service = service();
    let message = json!({ "id": "m", "role": "user", "content": "1 + 2", "parts": [{ "type": "text", "text": "1 + 2" }] });
    for protocol in ["ai-sdk", "ag-ui"] {
        let body = json!({ "id": protocol, "threadId": protocol, "messages": [message] });
        assert_eq!(service.request("", &format!("POST /{protocol}"), body.clone()).0, 401);
        assert!(
            service.text(ALICE, &format!("POST /{protocol}"), body).contains("TEXT_MESSAGE_END")
                == (protocol == "ag-ui")
        );
        for route in ["messages", "stream"] {
            let read = |token| {
                service.text(token, &format!("GET /{protocol}/{protocol}/{route}"), Value::Null)
            };
            assert!(read(ALICE).contains("add says: 3") && !read(BOB).contains("add"));
        }
    }
    let chats = |token| service.request(token, "GET /chats", Value::Null).1;
    assert_eq!(chats(ALICE)[0], json!({ "id": "ag-ui", "title": "1 + 2", "waits": false }));
    assert_eq!(chats(BOB), json!([]));
}

#[test]
fn no_other_token_reaches_a_call() {
    let service = service();
    let (call, _events) = service.waiting(ALICE, "s");
    for (token, refusal) in [(BOB, 404), ("", 401), (&ALICE[1..], 401), ("demo-alice", 401)] {
        assert_eq!(service.request(token, &format!("GET {call}"), Value::Null).0, refusal);
        assert_eq!(service.request(token, &format!("GET {call}/events"), Value::Null).0, refusal);
        assert_eq!(service.steer(token, &call, "hi"), refusal);
        assert_eq!(service.cancel(token, &call), refusal);
    }
    assert_eq!(
        service.request("", "POST /calls", json!({ "session": "s", "message": "m" })).0,
        401
    );
    assert_eq!(service.status(ALICE, &call), "running");
}

#[test]
fn no_session_name_reaches_the_conversation_of_another_tenant() {
    let service = service();
    service.ask(ALICE, "s", "1 + 2");
    for session in ["s", "alice/s", "../alice/s", "unknown"] {
        assert_eq!(service.ask(BOB, session, "/history")["text"], "You said: /history");
    }
    assert_eq!(service.ask(ALICE, "s", "/history")["text"], "You said: 1 + 2 | /history");
}

#[test]
fn a_client_that_leaves_cancels_its_call() {
    let service = service();
    let (call, events) = service.waiting(ALICE, "s");
    drop(events);
    // The session is free only once the first call has ended.
    assert_eq!(service.ask(ALICE, "s", "/history")["text"], "You said: /wait | /history");
    assert_eq!(service.status(ALICE, &call), "cancelled");
}

#[test]
fn a_tenant_has_at_most_8_running_calls_and_100_records() {
    let service = Service::start(&mut command(&["--no-stream"]));
    let running = Vec::from_iter((0..8).map(|n| service.call(ALICE, &n.to_string(), "/wait")));
    let start = json!({ "session": "s", "message": "hi" });
    assert_eq!(service.request(ALICE, "POST /calls", start).0, 429);
    assert_eq!(service.ask(BOB, "s", "hi")["status"], "completed");

    service.cancel(ALICE, &running[7]);
    for _ in 0..92 {
        service.cancel(ALICE, &service.call(ALICE, "0", "hi"));
    }
    assert_eq!(service.status(ALICE, &running[7]), "cancelled");
    service.call(ALICE, "s", "hi");
    assert_eq!(service.status(ALICE, &running[7]), Value::Null);
    assert_eq!(service.status(ALICE, &running[0]), "running");
}

#[test]
fn bad_requests_are_refused() {
    let service = service();
    for (body, status) in [
        (json!({ "session": "", "message": "hi" }), 400),
        (json!({ "session": "s".repeat(201), "message": "hi" }), 400),
        (json!({ "session": "s", "message": " " }), 400),
        (json!({ "session": "s" }), 422),
        (Value::Null, 400),
        (json!("x".repeat((256 << 10) - 1)), 413),
    ] {
        assert_eq!(service.request(ALICE, "POST /calls", body).0, status);
    }
    assert_eq!(service.request(ALICE, "GET /calls/not-an-id", Value::Null).0, 404);
}

#[test]
fn the_cause_of_a_failure_goes_to_the_log_and_only_its_kind_to_the_tenant() {
    let (url, _requests) = mock(503, json!({ "error": { "message": "rack 12 is down" } }));
    let flags = ["--provider", "openai-chat", "--base-url", &url, "--model", "tiny"];
    let mut service = Service::start(&mut command(&flags));
    let events = Vec::from_iter(service.events(ALICE, &service.call(ALICE, "s", "hi")));
    assert!(events.iter().any(|event| event["type"] == "retry"));
    assert_eq!(events.last().unwrap()["error"], "Model");
    assert!(!json!(events).to_string().contains("rack 12"), "{events:?}");
    service.process.stderr.wait_for("rack 12");
}

#[test]
fn sigterm_refuses_new_calls_and_lets_running_ones_finish() {
    let mut service = Service::start(&mut command(&["--grace", "600"]));
    let (call, events) = service.waiting(ALICE, "s");
    service.process.signal(Signal::TERM);
    service.process.stderr.wait_for("draining");
    let start = json!({ "session": "s", "message": "hi" });
    assert_eq!(service.request(BOB, "POST /calls", start).0, 503);
    assert_eq!(service.steer(ALICE, &call, "1 + 2"), 202);
    assert_eq!(events.last().unwrap()["text"], "add says: 3");
    let ended = service.process.finish();
    assert!(ended.code == 0 && ended.stderr.ends_with("0 cancelled, 0 left\n"), "{ended:?}");
    assert!(!format!("{ended:?}").contains("token-of"), "{ended:?}");
}

#[test]
fn calls_that_outlast_the_grace_are_cancelled_and_a_restart_continues_them() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = command(&["--grace", "0", "--db"]);
    let service = Service::start(command.arg(directory.path().join("kept.db")));
    let (_, events) = service.waiting(ALICE, "s");
    service.process.signal(Signal::TERM);
    assert_eq!(events.last().unwrap()["status"], "cancelled");
    assert_eq!(service.process.finish().code, 0);
    let service = Service::start(&mut command);
    assert_eq!(service.ask(ALICE, "s", "/history")["text"], "You said: /wait | /history");
}

#[test]
fn a_bad_list_of_tenants_is_refused_without_showing_it() {
    for list in [
        "",
        "secret-0123456789",
        "a:secret",
        "a/b:secret-0123456789",
        "a:secret-0123456789,b:secret-0123456789",
        "a:secret-0123456789,a:secret-9876543210",
    ] {
        let ended = Process::start(command(&[]).env("TENANTS", list)).finish();
        assert!(ended.code == 1 && ended.stderr.contains("of TENANTS"), "{ended:?}");
        assert!(!ended.stderr.contains("secret"), "{ended:?}");
    }
}

#[test]
fn the_demo_tenants_serve_only_the_scripted_model() {
    let service = Service::start(command(&[]).env_remove("TENANTS"));
    assert_eq!(service.ask("demo-bob", "s", "1 + 2")["text"], "add says: 3");

    let (url, _requests) = mock(200, Value::Null);
    let mut real = command(&["--provider", "openai-chat", "--base-url", &url, "--model", "tiny"]);
    let ended = Process::start(real.env_remove("TENANTS")).finish();
    assert!(ended.code == 1 && ended.stderr.contains("needs TENANTS"), "{ended:?}");
}
