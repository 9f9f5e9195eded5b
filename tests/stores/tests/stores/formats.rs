//! Stored data that every release must open. The fixtures are never changed or made again.

use invocant_core::store::{
    ListSessions, Memory, MemoryScope, Recall, Remember, Session, StoreErrorKind,
};
use invocant_core::{
    Content, Conversation, Finish, Image, Message, Opaque, Reply, Runtime, ToolCall, ToolResult,
    Usage,
};
use invocant_store_tests::{PATIENT, agent, open};

use crate::support::{Database, done, read, say, seed, texts};

const CONVERSATION: &str = include_str!("../../fixtures/conversation-v1.json");

on_both_databases!(
    a_version_1_database_opens_and_goes_on,
    a_newer_schema_is_refused_by_name,
    a_message_that_cannot_be_read_is_named_and_not_quoted,
);

/// Every field of every kind of message.
fn conversation() -> Vec<Message> {
    let picture = Image::from_bytes("image/png", b"\x89PNG");
    let question = Content::from("What is this? 这是什么？\0").with_image(picture.clone());
    let look =
        ToolCall::new("c1", "look", r#"{"zoom": 2}"#).with_opaque(Opaque::new("one", "sig-1"));
    let cut_off = ToolCall::new("c2", "search", r#"{"query": "ca"#);
    let usage = Usage::new(90, 40).with_cached_tokens(50).with_cache_write_tokens(20);
    let reply = Reply::text("Let me look.")
        .with_reasoning("It is small.")
        .with_tool_calls([look.clone(), cut_off.clone()])
        .with_usage(usage.with_reasoning_tokens(10))
        .with_opaque(Opaque::new("two", r#"[{"signature":"sig-2"}]"#));
    let mut messages = vec![
        Message::user(question.with_image(Image::from_url("https://example.com/a.png"))),
        reply.into(),
        ToolResult::new(&look, Content::from("A closer view.").with_image(picture)).into(),
        ToolResult::error(&cut_off, "not run").into(),
    ];
    for finish in [Finish::Paused, Finish::Length, Finish::Refused, "other".into(), Finish::Stop] {
        messages.push(Reply::text("A cat.").with_finish(finish).into());
    }
    messages
}

#[test]
fn a_version_1_conversation_is_read_whole_and_written_as_version_3() {
    let read: Conversation = serde_json::from_str(CONVERSATION).unwrap();
    assert_eq!(read.messages(), conversation());
    let mut json: serde_json::Value = serde_json::from_str(CONVERSATION).unwrap();
    (json["version"], json["facts"]) = (3.into(), serde_json::json!([]));
    assert_eq!(serde_json::to_value(read).unwrap(), json);
}

#[test]
fn a_newer_conversation_is_refused_by_name() {
    let newer = CONVERSATION.replace(r#""version": 1"#, r#""version": 4"#);
    let error = serde_json::from_str::<Conversation>(&newer).unwrap_err().to_string();
    assert!(error.contains("version 4") && error.contains("upgrade Invocant"), "{error}");
}

async fn a_version_1_database_opens_and_goes_on(database: &Database) {
    database.load_fixture(1);
    let store = database.open().await;
    assert_eq!(store.list(ListSessions::new(9)).await.unwrap(), ["alice", "会话\0%"]);
    assert_eq!(read(&*store, "alice").await, conversation());
    assert_eq!(texts(&read(&*store, "会话\0%").await), ["Hello."]);
    let (session, key) = (MemoryScope::session("alice"), MemoryScope::key("ada"));
    for (scope, query, memory) in [
        (&session, "cat", Memory::new(1, "Has two cats")),
        (&key, "北京", Memory::new(2, "住在北京\0")),
        (&key, "ZÜRICH", Memory::new(3, "Works in Zürich")),
    ] {
        assert_eq!(store.recall(Recall::new(scope, query, 9)).await.unwrap(), [memory]);
    }
    assert_eq!(store.remember(Remember::new(&key, "new")).await.unwrap().id(), 4);

    // The process that made the fixture still held this session when it ended.
    let runtime = Runtime::builder().agent(agent(done).build().unwrap()).history(store.clone());
    runtime.build().unwrap().invoke(say("alice", "next")).await.unwrap();
    assert_eq!(read(&*store, "alice").await.len(), conversation().len() + 4);
    seed(&*store, "new", &[Message::user("Hello.")]).await;
    store.delete(Session::new("alice")).await.unwrap();
    assert_eq!(store.recall(Recall::new(&session, "cat", 9)).await.unwrap(), []);
    assert_eq!(
        database.number("SELECT count(*) FROM entries", "SELECT count(*) FROM invocant_entries"),
        2
    );
}

async fn a_newer_schema_is_refused_by_name(database: &Database) {
    drop(database.open().await);
    database.either("PRAGMA user_version = 4", "UPDATE invocant_schema SET invocant_version = 4");
    let error = open(&database.location, PATIENT).await.err().unwrap();
    assert_eq!(error.kind(), StoreErrorKind::Incompatible);
    let error = error.to_string();
    assert!(error.contains("schema version 4") && error.ends_with("upgrade Invocant"), "{error}");
    assert_eq!(database.number("PRAGMA user_version", "TABLE invocant_schema"), 4);
}

async fn a_message_that_cannot_be_read_is_named_and_not_quoted(database: &Database) {
    let store = database.open().await;
    let table = if database.is_sqlite() { "entries" } else { "invocant_entries" };
    for (change, kind, words) in [
        (
            "UPDATE t SET format = 4",
            StoreErrorKind::Incompatible,
            "entry 1 of the session has format version 4",
        ),
        (
            r#"UPDATE t SET entry = '{"role":"secret"}'"#,
            StoreErrorKind::Damaged,
            "entry 1 of the session",
        ),
        ("DELETE FROM t", StoreErrorKind::Damaged, "entry 1 of the session is missing"),
    ] {
        seed(&*store, "s", &[Message::user("one"), Message::user("two")]).await;
        database.sql(&(change.replace(" t", &format!(" {table}")) + " WHERE position = 1"));
        let error = store.read(Session::new("s")).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(
            error.to_string().contains(words) && !format!("{error:?}").contains("secret"),
            "{error}"
        );
        store.delete(Session::new("s")).await.unwrap();
    }
}
