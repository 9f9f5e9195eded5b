use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{ALICE, BOB, Service, answer, command, is_cancelled, is_handed_over, posted};
use crate::mock::mock;
use crate::process::Process;

fn service() -> Service {
    Service::start(&mut command(&[]))
}

#[test]
fn a_call_streams_its_answer_and_counts_for_its_tenant_alone() {
    let service = service();
    assert_eq!(service.ask(ALICE, "s", "What is 17 plus 25?"), "add says: 42");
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
    let chunks = service.begun(ALICE, "s", "/wait");
    assert_eq!(service.steer(ALICE, "s", " "), 400);
    assert_eq!(service.steer(ALICE, "s", "/history"), 202);
    assert_eq!(answer(chunks), "You said: /wait | /history");
    assert_eq!((service.steer(ALICE, "s", "more"), service.cancel(ALICE, "s")), (409, 409));
}

#[test]
fn a_cancelled_call_hands_back_its_steering_and_keeps_the_conversation() {
    let service = service();
    let chunks = service.begun(ALICE, "s", "/stall");
    assert_eq!((service.steer(ALICE, "s", "unheard"), service.cancel(ALICE, "s")), (202, 202));
    let chunks = Vec::from_iter(chunks);
    let notice = json!({ "kind": "undelivered", "message": "unheard" });
    assert!(chunks.iter().any(|chunk| chunk["data"] == notice), "{chunks:?}");
    assert!(is_cancelled(chunks));
    assert_eq!(service.ask(ALICE, "s", "/history"), "You said: /stall | /history");
}

#[test]
fn steering_has_a_limit_in_bytes() {
    let service = service();
    let _chunks = service.begun(ALICE, "s", "/stall");
    let statuses = [250_000; 5].map(|bytes| service.steer(ALICE, "s", &"x".repeat(bytes)));
    assert_eq!(statuses, [202, 202, 202, 202, 429]);
    assert_eq!(service.steer(ALICE, "s", "short"), 202);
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
        for route in ["messages", "turns"] {
            let read = |token| {
                service.text(token, &format!("GET /{protocol}/{protocol}/{route}"), Value::Null)
            };
            assert!(read(ALICE).contains("add says: 3") && !read(BOB).contains("add"));
        }
    }
    let chats = |token| service.request(token, "GET /chats", Value::Null).1;
    let mut newest = chats(ALICE)[0].take();
    let older = format!(
        "GET /older-chats/{}",
        newest["cursor"].take().as_str().unwrap().replace('/', "%2F")
    );
    let listed =
        json!({ "id": "ag-ui", "title": "1 + 2", "runs": false, "waits": false, "cursor": null });
    assert_eq!(newest, listed);
    assert_eq!(service.request(ALICE, &older, Value::Null).1[0]["id"], "ai-sdk");
    assert_eq!(service.request(BOB, &older, Value::Null).1, json!([]));
    assert_eq!(service.request(ALICE, "GET /older-chats/x", Value::Null).0, 400);
    assert_eq!(chats(BOB), json!([]));
}

#[test]
fn no_other_token_reaches_a_call() {
    let service = service();
    let chunks = service.begun(ALICE, "s", "/wait");
    for (token, refusal) in [(BOB, 409), ("", 401), (&ALICE[1..], 401), ("demo-alice", 401)] {
        for chat in ["s", "alice%2Fs"] {
            assert_eq!(service.steer(token, chat, "hi"), refusal);
            assert_eq!(service.cancel(token, chat), refusal);
            let seen = service.text(token, &format!("GET /ai-sdk/{chat}/stream"), Value::Null);
            assert!(!seen.contains("Waiting"), "{seen}");
        }
    }
    assert_eq!(service.steer(ALICE, "s", "/history"), 202);
    assert_eq!(answer(chunks), "You said: /wait | /history");
}

#[test]
fn no_chat_id_reaches_the_conversation_of_another_tenant() {
    let service = service();
    service.ask(ALICE, "s", "1 + 2");
    for chat in ["s", "alice/s", "../alice/s", "unknown"] {
        assert_eq!(service.ask(BOB, chat, "/history"), "You said: /history");
    }
    assert_eq!(service.ask(ALICE, "s", "/history"), "You said: 1 + 2 | /history");
}

#[test]
fn a_client_that_leaves_can_come_back_for_the_answer() {
    let service = service();
    drop(service.begun(ALICE, "s", "/wait"));
    let chunks = service.watch(ALICE, "s");
    assert_eq!(service.steer(ALICE, "s", "1 + 2"), 202);
    assert_eq!(answer(chunks), "add says: 3");
}

#[test]
fn a_tenant_has_at_most_8_running_calls() {
    let service = service();
    let mut running =
        Vec::from_iter((0..8).map(|n| service.begun(ALICE, &n.to_string(), "/stall")));
    assert_eq!(service.request(ALICE, "POST /ai-sdk", posted("s", "1 + 2")).0, 429);
    assert_eq!(service.ask(BOB, "s", "1 + 2"), "add says: 3");

    assert_eq!(service.cancel(ALICE, "7"), 202);
    assert!(is_cancelled(running.remove(7)));
    assert_eq!(service.ask(ALICE, "s", "1 + 2"), "add says: 3");
}

#[test]
fn bad_requests_are_refused() {
    let service = service();
    let too_long = "s".repeat(201);
    for body in
        [posted("", "hi"), posted(&too_long, "hi"), posted("s", " "), json!({}), Value::Null]
    {
        assert_eq!(service.request(ALICE, "POST /ai-sdk", body).0, 400);
    }
    for (body, status) in [(json!({}), 422), (json!("x".repeat((256 << 10) - 1)), 413)] {
        assert_eq!(service.request(ALICE, "POST /chats/s/steer", body).0, status);
    }
}

#[test]
fn the_cause_of_a_failure_goes_to_the_log_and_not_to_the_tenant() {
    let (url, _requests) = mock(503, json!({ "error": { "message": "rack 12 is down" } }));
    let flags = ["--provider", "openai-chat", "--base-url", &url, "--model", "tiny"];
    let mut service = Service::start(&mut command(&flags));
    let chunks = Vec::from_iter(service.send(ALICE, "s", "hi"));
    assert!(chunks.iter().any(|chunk| chunk["data"]["kind"] == "retry"), "{chunks:?}");
    assert_eq!(chunks.last().unwrap()["type"], "error");
    assert!(!json!(chunks).to_string().contains("rack 12"), "{chunks:?}");
    service.process.stderr.wait_for("rack 12");
}

#[test]
fn sigterm_refuses_new_calls_and_lets_running_ones_finish() {
    let mut service = Service::start(&mut command(&["--grace", "600"]));
    let chunks = service.begun(ALICE, "s", "/wait");
    service.process.signal(Signal::TERM);
    service.process.stderr.wait_for("draining");
    assert_eq!(service.request(BOB, "POST /ai-sdk", posted("s", "hi")).0, 503);
    assert_eq!(service.steer(ALICE, "s", "1 + 2"), 202);
    assert_eq!(answer(chunks), "add says: 3");
    let ended = service.process.finish();
    assert!(ended.code == 0 && ended.stderr.ends_with("0 cancelled, 0 left\n"), "{ended:?}");
    assert!(!format!("{ended:?}").contains("token-of"), "{ended:?}");
}

/// Gives a function that starts one more replica on the same database.
fn replicas(flags: &[&str]) -> impl FnMut() -> Service + use<> {
    let (directory, mut command) = (tempfile::tempdir().unwrap(), command(flags));
    command.arg("--db").arg(directory.path().join("shared.db"));
    move || {
        let _kept = &directory;
        Service::start(&mut command)
    }
}

#[test]
fn calls_that_outlast_the_grace_are_handed_over_and_a_restart_finishes_them() {
    let mut start = replicas(&["--grace", "0"]);
    let service = start();
    let chunks = service.begun(ALICE, "s", "/wait");
    service.process.signal(Signal::TERM);
    assert!(is_handed_over(chunks));
    let ended = service.process.finish();
    assert!(ended.code == 0 && ended.stderr.contains("1 handed over, 0 cancelled"), "{ended:?}");
    let service = start();
    let chunks = service.watch(ALICE, "s");
    assert_eq!(service.steer(ALICE, "s", "/history"), 202);
    assert_eq!(answer(chunks), "You said: /wait | /history");
}

#[test]
fn another_replica_finishes_the_sub_agent_of_one_that_was_killed() {
    let mut start = replicas(&[]);
    let (first, second) = (start(), start());
    let steps = |chunk: &Value| chunk["output"]["progress"]["child"]["requests"].as_u64();
    first.send(ALICE, "s", "Research owls").find(|chunk| steps(chunk) == Some(2)).unwrap();
    let chunks = second.watch(ALICE, "s");
    drop(first);
    let chunks = Vec::from_iter(chunks);
    assert!(!chunks.iter().any(|chunk| steps(chunk) == Some(1)), "it began again: {chunks:?}");
    assert_eq!(answer(chunks), "research says: I have read 4 pages.");
}

#[test]
fn any_replica_steers_once_and_stops_only_the_answer_that_is_meant() {
    let mut start = replicas(&[]);
    let (first, second) = (start(), start());
    let post = |route: &str, body| second.request(ALICE, &format!("POST /chats/s/{route}"), body).0;
    let steer = || post("steer", json!({ "message": "/history", "id": "once" }));
    let chunks = first.begun(ALICE, "s", "/wait");
    assert_eq!((steer(), steer()), (202, 202));
    assert_eq!(answer(chunks), "You said: /wait | /history");
    assert_eq!(steer(), 202);

    let chunks = first.begun(ALICE, "s", "/stall");
    assert_eq!(second.request(ALICE, "GET /chats", Value::Null).1[0]["runs"], true);
    let (_, history) = second.request(ALICE, "GET /ai-sdk/s/messages", Value::Null);
    let cancel =
        |at: usize| post(&format!("cancel/{}", history[at]["id"].as_str().unwrap()), Value::Null);
    assert_eq!((cancel(0), cancel(2)), (409, 202));
    assert!(is_cancelled(chunks));
}

#[test]
fn a_cap_holds_for_each_tenant_and_its_totals_outlive_a_restart() {
    let mut start = replicas(&["--cap", "4000", "--no-stream"]);
    let totals = |service: &Service| service.request(ALICE, "GET /tenant", Value::Null).1;
    let spend =
        |service: &Service, chat: usize| service.ask(ALICE, &chat.to_string(), &"a ".repeat(300));
    let service = start();
    let answered = (0..20).take_while(|chat| !spend(&service, *chat).is_empty()).count();
    let before = totals(&service);
    let tokens =
        ["input_tokens", "output_tokens"].map(|kind| before["metrics"][kind].as_u64().unwrap());
    assert!((1..20).contains(&answered) && tokens[0] + tokens[1] <= 4000, "{before}");
    assert_eq!((&before["cap"], &before["metrics"]["llm_calls"]), (&json!(4000), &json!(answered)));

    drop(service);
    let service = start();
    assert_eq!(totals(&service), before);
    assert!(service.text(ALICE, "POST /ai-sdk", posted("s", &"a ".repeat(300))).contains("limit"));
    assert_eq!(service.ask(BOB, "s", "1 + 2"), "add says: 3");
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
    assert_eq!(service.ask("demo-bob", "s", "1 + 2"), "add says: 3");

    let (url, _requests) = mock(200, Value::Null);
    let mut real = command(&["--provider", "openai-chat", "--base-url", &url, "--model", "tiny"]);
    let ended = Process::start(real.env_remove("TENANTS")).finish();
    assert!(ended.code == 1 && ended.stderr.contains("needs TENANTS"), "{ended:?}");
}
