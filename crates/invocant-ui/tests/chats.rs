//! What needs no client: limits, bad requests and time. `.ci/ui` tests the protocols themselves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use http::Response;
use invocant_core::message::{Citation, Source};
use invocant_core::store::{AppendLog, HistoryStore, InMemoryStore, ReadLog, Session};
use invocant_core::{
    Agent, BoxFuture, Executor, Finish, Message, Model, ModelError, ModelRequest, Reply, Runtime,
    Tool, Usage,
};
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
    runtime_of(model, simulation, store)
}

fn runtime_of(model: impl Model, simulation: &Simulation, store: &Arc<InMemoryStore>) -> Runtime {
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
    messages(&[(id, text)])
}

fn messages(all: &[(&str, &str)]) -> Value {
    let user = |(id, text): &(&str, &str)| json!({ "id": id, "role": "user", "parts": [{ "type": "text", "text": text }] });
    json!({ "id": "chat", "messages": Vec::from_iter(all.iter().map(user)) })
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
fn a_new_message_stops_a_call_that_its_client_has_seen_and_waits_for_any_other() {
    let (simulation, store) = (Simulation::new(1), Arc::default());
    let (here, other) = (chats(&simulation, &store), chats(&simulation, &store));
    simulation.block_on(async {
        drop(post(&here, "s", message("a", "stall")).await);
        text(post(&other, "s", messages(&[("a", "stall"), ("b", "hi")])).await).await;
        drop(post(&here, "s", message("c", "slow")).await);
        text(post(&other, "s", message("d", "hi")).await).await;
        let all = ["a stall", "b hi", "b-0 hi", "c slow", "c-0 At last.", "d hi", "d-0 hi"];
        assert_eq!(history(&here).await, all);
        assert!(!here.cancel("s").await.unwrap());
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
        let before = history(&chats).await;
        let (ids, texts): (Vec<_>, Vec<_>) =
            before.iter().map(|line| line.split_once(' ').unwrap()).unzip();
        assert_eq!(texts, ["a", "A", "b"]);
        text(post(&chats, "s", edit(ids[0], "c")).await).await;
        assert_eq!(history(&chats).await, [format!("{} c", ids[0]), format!("{}-0 c", ids[0])]);
        // Nothing was erased.
        assert_eq!(
            store.read_log(ReadLog::new(Session::new("s"))).await.unwrap().entries()[..3],
            old
        );

        // A tab that still has the old conversation cannot take back a part of a new one.
        store.delete(Session::new("s")).await.unwrap();
        let new = [Message::user("x"), Reply::text("X").into(), Message::user("y")].map(Into::into);
        store
            .hold(Session::new("s"))
            .await
            .unwrap()
            .append_log(AppendLog::new(0, &new))
            .await
            .unwrap();
        text(post(&chats, "s", edit(ids[2], "z")).await).await;
        assert_eq!(history(&chats).await.len(), 5);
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
        (
            json!({ "id": "c", "message": { "id": "m", "role": "user", "parts": vec![json!({ "type": "text" }); 257] } }),
            "at most 256 parts",
        ),
    ] {
        let error = ChatRequest::parse(Protocol::AiSdk, body.to_string().as_bytes()).unwrap_err();
        assert!(error.status() == 400 && error.to_string().contains(why), "{body}: {error}");
    }
    assert!(Chats::new(Runtime::builder().build().unwrap()).is_err());
}

#[test]
fn history_comes_in_pages_of_whole_turns() {
    let simulation = Simulation::new(1);
    let chats = chats(&simulation, &Arc::default());
    simulation.block_on(async {
        for turn in 0..25 {
            let running = post(&chats, "s", message(&format!("m{turn}"), "slow")).await;
            // Some turns are longer than a read of the store.
            for _ in 0..turn % 3 * 20 {
                chats.steer("s", "more").await.unwrap();
            }
            text(running).await;
        }
        for protocol in [Protocol::AiSdk, Protocol::AgUi] {
            let (mut pages, mut before) = (Vec::new(), None);
            while pages.is_empty() || before.is_some() {
                let page = text(chats.history_page(protocol, "s", 4, before).await).await;
                let page: Value = serde_json::from_str(&page).unwrap();
                before = page["before"].as_u64();
                pages.insert(0, page["messages"].as_array().unwrap().clone());
            }
            assert_eq!((pages.len(), &pages[6][0]["id"]), (7, &json!("m21")));
            assert_eq!(
                Value::from(pages.concat()).to_string(),
                text(chats.history(protocol, "s").await).await
            );
        }
    });
}

#[test]
fn no_event_of_ag_ui_grows_with_the_history() {
    let simulation = Simulation::new(1);
    let chats = chats(&simulation, &Arc::default());
    simulation.block_on(async {
        let words = "word ".repeat(20_000);
        for turn in 0..20 {
            text(post(&chats, "s", message(&format!("m{turn}"), &words)).await).await;
        }
        let body = json!({ "threadId": "chat", "runId": "r", "messages": [{ "id": "n", "role": "user", "content": "slow" }] });
        let request = ChatRequest::parse(Protocol::AgUi, body.to_string().as_bytes()).unwrap();
        let running = chats.send(request, "s", "agent", |invocation| invocation).await;
        for _ in 0..100 {
            chats.steer("s", "more").await.unwrap();
        }
        let stream = text(running).await;
        assert!(stream.matches(r#""role":"user""#).count() == 100 && stream.len() < 50_000, "{stream}");
        let watched = text(chats.resume_stream(Protocol::AgUi, "s", "chat").await).await;
        assert!(watched.contains("m19") && watched.len() < 1_100_000);
    });
}

#[test]
fn a_files_bytes_say_what_it_is() {
    for (label, bytes, kind) in [
        ("video/mp2t", &b"const x: number = 1;"[..], "text/plain"),
        ("", b"# Notes", "text/plain"),
        ("image/svg+xml", b"<svg/>", "text/plain"),
        ("text/csv", b"a,b", "text/csv"),
        ("text/plain", b"%PDF-1.4", "application/pdf"),
        ("video/mp4", b"\0\0\0 ftyp", "video/mp4"),
        ("image/png\n\"", b"\0\x01", "application/octet-stream"),
        ("image/png", b"\xff\xd8\xff\xe0", "image/jpeg"),
    ] {
        let url = format!("data:{label};base64,{}", BASE64_STANDARD.encode(bytes));
        let parts = [json!({ "type": "file", "mediaType": label, "url": url })];
        let body = json!({ "id": "c", "message": { "id": "m", "role": "user", "parts": parts } });
        let request = ChatRequest::parse(Protocol::AiSdk, body.to_string().as_bytes()).unwrap();
        let message = request.message().unwrap();
        let image = message.images().first().and_then(|image| Some(image.as_base64()?.0));
        assert_eq!(image.unwrap_or_else(|| message.documents()[0].media_type()), kind);
    }
}

fn with_file(id: &str, file: &Value) -> Value {
    let file = json!({ "type": "file", "url": file["url"], "mediaType": file["mediaType"] });
    json!({ "id": "chat", "message": { "id": id, "role": "user", "parts": [file, { "type": "text", "text": "look" }] } })
}

#[test]
fn a_files_url_works_in_its_own_session_and_a_browser_runs_nothing_from_it() {
    let simulation = Simulation::new(1);
    let chats = chats(&simulation, &Arc::default())
        .file_urls(|session, id| format!("/{session}/{id}?signed"));
    simulation.block_on(async {
        for (label, bytes, served) in [
            ("text/html", &b"<script>alert(1)</script>"[..], "text/plain; charset=utf-8"),
            ("image/svg+xml", b"<svg onload='alert(1)'/>", "text/plain; charset=utf-8"),
            ("image/svg+xml", b"<svg onload='alert(1)'/>\0", "application/octet-stream"),
            ("text/html", b"GIF89a<script>", "image/gif"),
        ] {
            let file: Value =
                serde_json::from_str(&text(chats.upload("s", label, bytes).await).await).unwrap();
            let id = &file["url"].as_str().unwrap()[3..67];
            let response = chats.file("s", id).await.unwrap();
            let headers = ["content-type", "x-content-type-options", "content-security-policy"];
            assert_eq!(
                headers.map(|name| &response.headers()[name]),
                [served, "nosniff", "sandbox; default-src 'none'"]
            );
            assert_eq!(text(Ok(response)).await.as_bytes(), bytes);

            text(post(&chats, "s", with_file(id, &file)).await).await;
            assert!(
                text(chats.history(Protocol::AiSdk, "s").await)
                    .await
                    .contains(&file["url"].to_string())
            );
            assert_eq!(chats.file("other", id).await.unwrap_err().status(), 404);
            assert_eq!(
                post(&chats, "other", with_file(id, &file)).await.unwrap_err().status(),
                400
            );
        }
    });
}

#[test]
fn with_no_route_for_files_the_history_has_their_bytes_and_ag_ui_events_do_not() {
    let simulation = Simulation::new(1);
    let chats = chats(&simulation, &Arc::default());
    simulation.block_on(async {
        let data = BASE64_STANDARD.encode([0; 30_000]);
        let file =
            json!({ "url": format!("data:image/png;base64,{data}"), "mediaType": "image/png" });
        text(post(&chats, "s", with_file("m", &file)).await).await;
        assert!(text(chats.history(Protocol::AgUi, "s").await).await.contains(&data));
        let stream = text(chats.resume_stream(Protocol::AgUi, "s", "chat").await).await;
        assert!(stream.contains("urn:invocant:file:") && stream.len() < 2000, "{stream}");
    });
}

/// A model that takes no attachments, and repeats the text that it is given in their place.
struct TextOnly;

impl Model for TextOnly {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move { Ok(Reply::text(request.messages().last().unwrap().text())) })
    }
}

#[test]
fn a_file_that_the_model_cannot_take_gives_one_notice_and_the_turn_goes_on() {
    let url = format!("data:video/mp4;base64,{}", BASE64_STANDARD.encode(b"\0\0\0 ftyp"));
    let parts = vec![json!({ "type": "file", "mediaType": "video/mp4", "url": url }); 2];
    let ai_sdk = json!({ "id": "c", "message": { "id": "m", "role": "user", "parts": parts } });
    let parts = vec![json!({ "type": "video", "source": { "type": "url", "value": url } }); 2];
    let ag_ui =
        json!({ "threadId": "c", "messages": [{ "id": "m", "role": "user", "content": parts }] });
    for (protocol, body, end) in [
        (Protocol::AiSdk, ai_sdk, r#""finishReason":"stop""#),
        (Protocol::AgUi, ag_ui, r#""type":"success""#),
    ] {
        let simulation = Simulation::new(1);
        let chats = Chats::new(runtime_of(TextOnly, &simulation, &Arc::default())).unwrap();
        let request = ChatRequest::parse(protocol, body.to_string().as_bytes()).unwrap();
        let stream = simulation
            .block_on(async { text(chats.send(request, "s", "agent", |it| it).await).await });
        assert_eq!(stream.matches(r#""kind":"left_out""#).count(), 1, "{stream}");
        assert!(stream.contains("(video/mp4) is left out") && stream.contains(end), "{stream}");
    }
}

#[test]
fn each_source_is_sent_once_and_costs_the_same_however_many_there_are() {
    // Each of these replies cites each of its sources twice.
    let time_for = |replies: usize, sources: usize| {
        let source = |number| Source::new().with_url(format!("https://example.com/{number}"));
        let citations = (0..sources).chain(0..sources).map(source).map(Citation::new);
        let reply = Reply::text("See these.").with_citations(citations);
        let (simulation, model) =
            (Simulation::new(1), ScriptedModel::from_fn(move |_| reply.clone()));
        let chats = Chats::new(runtime_of(model, &simulation, &Arc::default())).unwrap();
        let start = Instant::now();
        simulation.block_on(async {
            for session in (0..replies).map(|number| number.to_string()) {
                let stream = text(post(&chats, &session, message("m", "hi")).await).await;
                let history = text(chats.history(Protocol::AgUi, &session).await).await;
                for sent in [stream, history] {
                    assert_eq!(sent.matches("https://example.com/").count(), sources);
                }
            }
        });
        start.elapsed()
    };
    // Only real time shows this cost. A busy machine can spoil a try, so there are several.
    assert!((0..3).any(|_| time_for(1, 16_000) < time_for(16, 1000) * 3));
}

#[test]
fn a_turn_that_waits_has_its_childs_tokens_in_its_usage() {
    let asks = |tool, arguments, input| {
        ScriptedModel::new([Reply::tool_call(tool, arguments).with_usage(Usage::new(input, 1))])
    };
    let pay = Tool::new("pay", "Pays", |(): ()| async { Ok("paid") }).needs_approval();
    let child = Agent::builder("child", asks("pay", "{}", 200)).tool(pay).build().unwrap();
    let top = Agent::builder("agent", asks("child", r#"{"input":"Pay."}"#, 10));
    let simulation = Simulation::new(0);
    let runtime = Runtime::builder().executor(simulation.executor()).history(InMemoryStore::new());
    let runtime = runtime.agent(top.tool(child.as_tool()).build().unwrap()).build().unwrap();
    let chats = Chats::new(runtime).unwrap();
    let history = simulation.block_on(async {
        text(post(&chats, "s", message("m", "Go.")).await).await;
        text(chats.history(Protocol::AgUi, "s").await).await
    });
    let history: Value = serde_json::from_str(&history).unwrap();
    assert_eq!(history[0]["metadata"]["usage"]["totalTokens"], 212, "{history}");
}
