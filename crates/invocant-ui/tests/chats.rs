//! What needs no client: limits, bad requests and time. `.ci/ui` tests the protocols themselves.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use http::Response;
use invocant_core::store::{AppendLog, HistoryStore, InMemoryStore, Session};
use invocant_core::{Agent, Executor, Finish, Message, Reply, Runtime};
use invocant_testing::{ScriptedModel, Simulation, Step};
use invocant_ui::{Body, ChatRequest, Chats, Error, Protocol};
use serde_json::{Value, json};

const MINUTE: Duration = Duration::from_secs(60);

/// Its model stalls for "stall", takes a minute for "slow", and otherwise repeats the message, which
/// meets its token limit if that is long.
fn runtime(simulation: &Simulation, store: &Arc<InMemoryStore>) -> Runtime {
    let model = ScriptedModel::from_fn(|request| match request.messages().last().unwrap().text() {
        "stall" => Step::stall(),
        "slow" => Step::from(Reply::text("At last.")).after(MINUTE),
        text if text.len() > 1000 => Reply::text(text).with_finish(Finish::Length).into(),
        text => Reply::text(text).into(),
    });
    let agent = Agent::builder("agent", model).build().unwrap();
    Runtime::builder()
        .executor(simulation.executor())
        .history(store.clone())
        .agent(agent)
        .build()
        .unwrap()
}

fn chats(simulation: &Simulation, store: &Arc<InMemoryStore>) -> Chats {
    Chats::new(runtime(simulation, store)).unwrap()
}

fn message(id: &str, text: &str) -> Value {
    json!({ "id": "chat", "messages": [{ "id": id, "role": "user", "parts": [{ "type": "text", "text": text }] }] })
}

fn edit(id: &str, text: &str) -> Value {
    let mut body = message(id, text);
    body["messageId"] = id.into();
    body
}

async fn post(chats: &Chats, session: &str, body: Value) -> Result<Response<Body>, Error> {
    let request = ChatRequest::parse(Protocol::AiSdk, body.to_string().as_bytes())?;
    chats.send(request, session, "agent", |invocation| invocation).await
}

async fn text(response: Result<Response<Body>, Error>) -> String {
    let pieces = response.unwrap().into_body().map(|piece| piece.unwrap().to_vec());
    String::from_utf8(pieces.concat().await).unwrap()
}

async fn history(chats: &Chats) -> Vec<String> {
    let messages: Vec<Value> =
        serde_json::from_str(&text(chats.history(Protocol::AgUi, "s").await).await).unwrap();
    messages
        .iter()
        .map(|it| format!("{} {}", it["id"].as_str().unwrap(), it["content"].as_str().unwrap()))
        .collect()
}

#[test]
fn a_reader_that_reads_nothing_does_not_slow_the_call_and_misses_nothing() {
    let simulation = Simulation::new(1);
    let chats = chats(&simulation, &Arc::default());
    simulation.block_on(async {
        let words = "word ".repeat(20_000);
        let unread = post(&chats, "s", message("m", &words)).await;
        simulation.executor().sleep(MINUTE).await;
        assert_eq!(history(&chats).await[1], format!("m-0 {words}"));
        let stream = text(unread).await;
        assert!(stream.contains(&words) && stream.contains("met the length limit"));
    });
}

#[test]
fn a_silent_stream_is_kept_alive_here_and_on_another_replica() {
    let (simulation, store) = (Simulation::new(1), Arc::default());
    let (here, other) = (chats(&simulation, &store), chats(&simulation, &store));
    simulation.block_on(async {
        let live = post(&here, "s", message("m", "slow")).await;
        simulation.executor().sleep(Duration::from_secs(1)).await;
        let followed = other.resume_stream(Protocol::AiSdk, "s", "chat").await;
        let (live, followed) = futures_util::future::join(text(live), text(followed)).await;
        for stream in [live, followed] {
            assert!(
                stream.starts_with(&":\n\n".repeat(4)) && stream.contains("At last."),
                "{stream}"
            );
        }
    });
}

#[test]
fn a_request_that_is_refused_takes_no_history_back() {
    let (simulation, store) = (Simulation::new(1), Arc::default());
    let runtime = runtime(&simulation, &store);
    let chats = Chats::new(runtime.clone()).unwrap().max_running(1);
    simulation.block_on(async {
        text(post(&chats, "s", message("m", "hi")).await).await;
        let stalled = post(&chats, "other", message("m", "stall")).await;
        assert_eq!(post(&chats, "s", edit("m", "new")).await.unwrap_err().status(), 429);
        runtime.shutdown(MINUTE).await;
        assert!(text(stalled).await.contains("shutting down"));
        assert_eq!(post(&chats, "s", edit("m", "new")).await.unwrap_err().status(), 503);
        assert_eq!(history(&chats).await, ["m hi", "m-0 hi"]);
    });
}

#[test]
fn a_new_message_stops_a_call_that_nobody_reads() {
    let simulation = Simulation::new(1);
    let chats = chats(&simulation, &Arc::default());
    simulation.block_on(async {
        drop(post(&chats, "s", message("a", "stall")).await);
        simulation.executor().sleep(MINUTE).await;
        text(post(&chats, "s", message("b", "hi")).await).await;
        assert_eq!(history(&chats).await, ["a stall", "b hi", "b-0 hi"]);
        assert!(!chats.cancel("s"));
    });
}

#[test]
fn messages_that_no_call_has_logged_can_be_shown_and_edited() {
    let (simulation, store) = (Simulation::new(1), Arc::<InMemoryStore>::default());
    let chats = chats(&simulation, &store);
    simulation.block_on(async {
        let old = [Message::user("a"), Reply::text("A").into(), Message::user("b")].map(Into::into);
        store
            .hold(Session::new("s"))
            .await
            .unwrap()
            .append_log(AppendLog::new(0, &old))
            .await
            .unwrap();
        assert_eq!(history(&chats).await, ["message0 a", "message0-0 A", "message2 b"]);
        text(post(&chats, "s", edit("message0", "c")).await).await;
        assert_eq!(history(&chats).await, ["message0 c", "message0-0 c"]);
    });
}

#[test]
fn a_bad_request_gets_400_and_says_why() {
    let part = |part: Value| json!({ "id": "c", "messages": [{ "id": "m", "role": "user", "parts": [part] }] });
    let file =
        |kind: &str, url: &str| part(json!({ "type": "file", "mediaType": kind, "url": url }));
    for (body, why) in [
        (json!([]), "not what the protocol says"),
        (json!({ "id": "c", "messages": [] }), "last message"),
        (
            json!({ "id": "c", "messages": [{ "id": "m", "role": "system", "parts": [] }] }),
            "last message",
        ),
        (json!({ "id": "", "messages": [] }), "chat's id"),
        (message(&"m".repeat(201), "hi"), "message's id"),
        (message("m\0", "hi"), "message's id"),
        (message("m", " "), "blank"),
        (part(json!({ "type": "tool-refund" })), "only text and files"),
        (file("image/png", "data:image/png;base64,!"), "base64"),
        (file("image/png\n\"", "data:;base64,AAAA"), "media type"),
        (file("video/mp4", "data:;base64,AAAA"), "Videos"),
    ] {
        let error = ChatRequest::parse(Protocol::AiSdk, body.to_string().as_bytes()).unwrap_err();
        assert!(error.status() == 400 && error.to_string().contains(why), "{body}: {error}");
    }
    assert!(Chats::new(Runtime::builder().build().unwrap()).is_err());
}
