//! The memory tools, as a model uses them.

use invocant::store::{MemoryScope, Recall, Session, memory_tools};
use invocant_core::{Agent, Invocation, Message, Reply, Runtime};
use invocant_testing::ScriptedModel;
use serde_json::{Value, json};

use crate::support::{Database, Setting};

on_every_store!(
    memories_belong_to_the_calls_session,
    an_application_can_widen_the_scope,
    the_tools_refuse_a_call_with_no_session,
    the_tools_say_what_to_fix,
);
on_both_databases!(another_form_of_an_english_word_is_found);

/// Its model calls the tool that the message names, and answers with the result.
fn runtime(setting: &Setting) -> Runtime {
    let model = ScriptedModel::from_fn(|request| match request.messages().last().unwrap() {
        Message::Tool { result, .. } => Reply::text(result.content().text()),
        message => {
            let (tool, arguments) = message.text().split_once(' ').unwrap();
            Reply::tool_call(tool, arguments)
        }
    });
    setting.runtime(Agent::builder("a", model).tools(memory_tools(setting.store.clone())))
}

fn using(tool: &str, arguments: Value) -> Invocation {
    Invocation::new("a", format!("{tool} {arguments}"))
}

async fn answer(runtime: &Runtime, invocation: Invocation) -> String {
    runtime.invoke(invocation).await.unwrap().text().to_owned()
}

async fn memories_belong_to_the_calls_session(setting: Setting) {
    let runtime = runtime(&setting);
    let by = async |session: &str, tool, arguments| {
        answer(&runtime, using(tool, arguments).session_id(session)).await
    };
    let said = by("alice", "remember", json!({"text": "lives in 北京"})).await;
    let id: u64 = said.strip_prefix("remembered with id ").unwrap().parse().unwrap();
    let found = json!([{"id": id, "text": "lives in 北京"}]).to_string();
    let prying = json!({"query": "北京", "scope": "session:alice", "session_id": "alice"});
    assert_eq!(by("bob", "recall", prying).await, "[]");
    assert!(by("bob", "forget", json!({"id": id})).await.starts_with("there is no memory"));
    assert_eq!(by("alice", "recall", json!({"query": "北京"})).await, found);
    assert_eq!(by("alice", "recall", json!({})).await, found);
    assert_eq!(by("alice", "forget", json!({"id": id})).await, "forgotten");
    assert_eq!(by("alice", "recall", json!({})).await, "[]");
}

async fn an_application_can_widen_the_scope(setting: Setting) {
    let runtime = runtime(&setting);
    let remember = using("remember", json!({"text": "likes tea"})).session_id("monday");
    answer(&runtime, remember.extension(MemoryScope::key("ada"))).await;
    let recall = || using("recall", json!({"query": "tea"}));
    assert_eq!(answer(&runtime, recall().session_id("monday")).await, "[]");
    assert_eq!(answer(&runtime, recall().session_id("ada")).await, "[]");
    assert_eq!(answer(&runtime, recall().extension(MemoryScope::key("bob"))).await, "[]");
    setting.store.delete(Session::new("monday")).await.unwrap();
    for recall in [recall(), recall().session_id("tuesday")] {
        let found = answer(&runtime, recall.extension(MemoryScope::key("ada"))).await;
        assert!(found.contains("likes tea"), "{found}");
    }
}

async fn the_tools_refuse_a_call_with_no_session(setting: Setting) {
    let runtime = runtime(&setting);
    for tool in ["remember", "recall", "forget"] {
        let said = answer(&runtime, using(tool, json!({"text": "a fact", "id": 1}))).await;
        assert_eq!(said, "memory is not available: this call has no session");
        for key in ["", "unknown"] {
            let call = using(tool, json!({"text": "a fact", "id": 1})).session_id("s");
            let said = answer(&runtime, call.extension(MemoryScope::key(key))).await;
            assert!(said.contains(&format!("the memory key is {key:?}")), "{said}");
        }
    }
    let anonymous = MemoryScope::session("unknown");
    assert_eq!(setting.store.recall(Recall::new(&anonymous, "", 9)).await.unwrap(), []);
}

async fn the_tools_say_what_to_fix(setting: Setting) {
    let (runtime, long) = (runtime(&setting), "x".repeat(16 * 1024 + 1));
    for (tool, arguments, advice) in [
        ("remember", json!({"text": " "}), "say what to remember"),
        ("remember", json!({"text": long}), "shorten it"),
        ("recall", json!({"query": long}), "shorten it"),
        ("forget", json!({"id": u64::MAX}), "find its id with recall"),
    ] {
        let said = answer(&runtime, using(tool, arguments).session_id("s")).await;
        assert!(said.ends_with(advice), "{said}");
    }
}

async fn another_form_of_an_english_word_is_found(database: &Database) {
    let (store, scope) = (database.open().await, MemoryScope::key("k"));
    let remember =
        invocant_core::store::Remember::new(&scope, "Has two allergies, and enjoys running");
    let memory = [store.remember(remember).await.unwrap()];
    for query in ["allergy", "runs", "enjoyed"] {
        assert_eq!(store.recall(Recall::new(&scope, query, 9)).await.unwrap(), memory, "{query}");
    }
}
