//! Ids and prefixes that would mix up users are refused.

use invocant_core::store::{
    DeleteSessions, FindSessions, Fork, ListSessions, MemoryScope, Remember, Session, SetMetadata,
    StoreError, StoreErrorKind,
};
use invocant_core::{Invocation, InvokeContext, InvokeErrorKind, Message, Runtime};
use invocant_store_tests::agent;
use serde_json::json;

use crate::support::{Setting, done, say, seed};

const PLACEHOLDERS: [&str; 2] = ["", "unknown"];

on_every_store!(
    a_call_is_refused_however_it_got_a_placeholder_for_its_session,
    a_store_keeps_nothing_under_a_placeholder,
    a_prefix_never_reaches_a_longer_name,
);
on_both_executors!(a_runtime_with_no_store_takes_any_session_id);

#[track_caller]
fn assert_refused<T>(result: Result<T, StoreError>, words: &str) {
    let error = result.map(drop).unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::InvalidInput, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

async fn a_call_is_refused_however_it_got_a_placeholder_for_its_session(setting: Setting) {
    for id in PLACEHOLDERS {
        let (runtime, hello) = (setting.runtime(agent(done)), || Invocation::new("a", "hello"));
        let context = InvokeContext::builder().session_id(id).build();
        let named = runtime.invoke(say(id, "hello")).await;
        let in_context = runtime.invoke(hello().context(context)).await;
        runtime.set_session_id(id);
        for outcome in [named, in_context, runtime.invoke(hello()).await] {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), InvokeErrorKind::InvalidInput);
            assert!(error.to_string().contains(&format!("session id is {id:?}")), "{error}");
            assert_eq!(error.unsaved(), [Message::user("hello")]);
        }
        assert_eq!(runtime.metrics().llm_calls(), 0);
    }
}

async fn a_runtime_with_no_store_takes_any_session_id(_: Setting) {
    let runtime = Runtime::builder().agent(agent(done).build().unwrap()).build().unwrap();
    for id in PLACEHOLDERS {
        assert_eq!(runtime.invoke(say(id, "hello")).await.unwrap().text(), "hello");
    }
}

async fn a_store_keeps_nothing_under_a_placeholder(setting: Setting) {
    let (store, title) = (&*setting.store, json!("A title"));
    seed(store, "source", &[Message::user("hello")]).await;
    for id in PLACEHOLDERS {
        let (session, cause) = (Session::new(id), &format!("is {id:?}"));
        assert_refused(store.hold(session).await, cause);
        assert_refused(store.fork(Fork::new(Session::new("source"), session)).await, cause);
        assert_refused(
            store.set_metadata(SetMetadata::new(session, &title).or_create()).await,
            cause,
        );
        for scope in [MemoryScope::session(id), MemoryScope::key(id)] {
            assert_refused(store.remember(Remember::new(&scope, "a fact")).await, cause);
        }
        // An earlier release could store under these ids, and its data must stay within reach.
        assert_eq!(store.read(session).await.unwrap().messages(), []);
        store.delete(session).await.unwrap();
    }
    assert_eq!(store.find(FindSessions::new(9)).await.unwrap().len(), 1);
}

async fn a_prefix_never_reaches_a_longer_name(setting: Setting) {
    let store = &*setting.store;
    for id in ["1/a", "12/a", "1:a", "张/a", "张三/a"] {
        seed(store, id, &[Message::user("hello")]).await;
    }
    for (prefix, cause) in [("1", "separator"), ("张", "separator"), ("", "empty")] {
        assert_refused(store.find(FindSessions::new(9).with_prefix(prefix)).await, cause);
        assert_refused(store.delete_many(DeleteSessions::with_prefix(prefix)).await, cause);
    }
    for prefix in ["1/", "1:", "张/"] {
        assert_eq!(store.find(FindSessions::new(9).with_prefix(prefix)).await.unwrap().len(), 1);
        assert_eq!(store.delete_many(DeleteSessions::with_prefix(prefix)).await.unwrap(), 1);
    }
    assert_eq!(store.list(ListSessions::new(9)).await.unwrap(), ["12/a", "张三/a"]);
}
