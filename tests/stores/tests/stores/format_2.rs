//! Data of stored format 2, which every release must open. Real calls made the fixtures, and they
//! are never changed or made again.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use invocant_core::store::{
    FindSessions, Memory, MemoryScope, ReadLog, ReadMessages, Recall, Session, SessionStatus,
};
use invocant_core::{Answer, Conversation, Runtime};
use invocant_store_tests::shop;
use serde_json::{Value, json};

use crate::support::{Database, read, say, texts};

const CONVERSATION: &str = include_str!("../../fixtures/conversation-v2.json");

on_both_databases!(a_version_2_database_opens_whole, its_waiting_and_killed_calls_go_on);

#[test]
fn a_version_2_conversation_is_read_and_written_as_it_was() {
    let mut json: Value = serde_json::from_str(CONVERSATION).unwrap();
    let facts = json["facts"].as_array().unwrap().iter().map(|fact| fact["fact"].as_str());
    assert_eq!(BTreeSet::from_iter(facts).len(), 15, "it has each kind of fact");
    let read: Conversation = serde_json::from_str(CONVERSATION).unwrap();
    assert_eq!(Vec::from_iter(read.pending().iter().map(|request| request.tool())), ["refund"]);
    json["version"] = Conversation::VERSION.into();
    assert_eq!(serde_json::to_value(read).unwrap(), json);
}

/// Each fixture was made by calls of its own, whose 16 random digits are in some tool calls' ids.
fn without_call_ids(messages: &Value) -> String {
    let json = messages.to_string();
    let parts = json.split("\"call_").enumerate();
    parts.map(|(index, part)| if index == 0 { part } else { &part[16..] }).collect()
}

async fn a_version_2_database_opens_whole(database: &Database) {
    database.load_fixture(2);
    let store = database.open().await;
    let found = store.find(FindSessions::new(9).newest_first()).await.unwrap();
    let summary =
        found.iter().map(|session| (session.id(), session.message_count(), session.status()));
    assert_eq!(
        Vec::from_iter(summary),
        [
            ("killed", 2, SessionStatus::Running),
            ("waits", 4, SessionStatus::Suspended),
            ("copy", 6, SessionStatus::Idle),
            ("会话\0%", 12, SessionStatus::Idle),
            ("everything", 16, SessionStatus::Suspended),
        ]
    );
    assert!(found[0].is_abandoned() && found[3].created_at() < Some(found[3].updated_at()));
    assert_eq!(found[2].metadata(), &json!({ "title": "Orders\0 订单" }));

    // The second order there took the place of one that was rewound.
    let page = store.read_messages(ReadMessages::last(Session::new("会话\0%"), 6)).await.unwrap();
    assert_eq!((page[0].id() >> 32, page[0].message().text()), (1, "edited"));
    assert_eq!(page[5].time(), Some(found[3].updated_at()));

    let everything = Session::new("everything");
    let stored = serde_json::to_value(store.read(everything).await.unwrap()).unwrap();
    let expected: Value = serde_json::from_str(CONVERSATION).unwrap();
    // The conversation also has a stand-in for the result that it waits for.
    let messages = expected["messages"].as_array().unwrap();
    assert_eq!(without_call_ids(&stored["messages"]), without_call_ids(&json!(messages[..16])));
    assert_eq!(
        stored["facts"].as_array().map(Vec::len),
        expected["facts"].as_array().map(Vec::len)
    );
    let end = store.read_log(ReadLog::new(everything).with_from_last_cut(true)).await.unwrap();
    assert!(end.version() == 16 && end.into_conversation().messages().len() < 16);
    let scope = MemoryScope::session("waits");
    let memories = store.recall(Recall::new(&scope, "cat", 9)).await.unwrap();
    assert_eq!(memories, [Memory::new(1, "Has two cats")]);
}

async fn its_waiting_and_killed_calls_go_on(database: &Database) {
    database.load_fixture(2);
    let (store, effects) = (database.open().await, Arc::new(Mutex::new(Vec::new())));
    let seen = effects.clone();
    let agent = shop(move |effect: String| {
        seen.lock().unwrap().push(effect.rsplit_once(' ').unwrap().0.to_owned());
        async {}
    });
    let runtime = Runtime::builder().agent(agent.build().unwrap()).history(store.clone());
    let runtime = runtime.build().unwrap();
    for session in ["waits", "killed"] {
        let request = store.read(Session::new(session)).await.unwrap().pending().remove(0);
        runtime.invoke(say(session, "").answer(request.id(), Answer::approve())).await.unwrap();
    }
    assert_eq!(*effects.lock().unwrap(), ["refund waits", "refund killed"]);
    assert_eq!(
        texts(&read(&*store, "killed").await[2..]),
        ["interrupted, may have taken effect", "ship killed done", "refund killed done", "killed"]
    );
}
