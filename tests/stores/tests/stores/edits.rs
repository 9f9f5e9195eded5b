//! What real calls leave in each store when they edit, regenerate or are dropped.

use std::future::pending;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::select;
use invocant_core::store::{FindSessions, Fork, ReadLog, ReadMessages, Session};
use invocant_core::{Agent, Invocation, Reply};
use invocant_store_tests::agent;
use invocant_testing::ScriptedModel;

use crate::support::{Setting, read, say, texts};

on_every_store!(an_undo_erases_an_edit_and_all_that_it_hid, a_dropped_call_marks_its_session);

async fn an_undo_erases_an_edit_and_all_that_it_hid(setting: Setting) {
    let next = AtomicU8::new(b'a');
    let model = ScriptedModel::from_fn(move |_| {
        Reply::text(char::from(next.fetch_add(1, Relaxed)).to_string())
    });
    let (runtime, store) = (setting.runtime(Agent::builder("a", model)), &*setting.store);
    let session = Session::new("s");
    runtime.invoke(say("s", "first")).await.unwrap();
    let first = store.read_log(ReadLog::new(session)).await.unwrap();
    for call in [
        say("s", "second").client_message_id("2"),
        Invocation::regenerate("a").session_id("s"),
        say("s", "edit").client_message_id("3").replacing("2"),
        say("s", "last edit").replacing("3"),
    ] {
        runtime.invoke(call).await.unwrap();
    }
    store.fork(Fork::new(session, Session::new("copy"))).await.unwrap();
    runtime.invoke(say("copy", "more")).await.unwrap();
    assert_eq!(texts(&read(store, "copy").await), ["first", "a", "last edit", "e", "more", "f"]);
    let all = store.read_messages(ReadMessages::first(session, 99).with_hidden()).await.unwrap();
    let hidden = all.iter().filter(|stored| stored.is_hidden()).map(|it| it.message().text());
    assert_eq!(Vec::from_iter(hidden), ["second", "b", "c", "edit", "d"]);

    assert_eq!(store.undo(session).await.unwrap().unwrap().text(), "last edit");
    assert_eq!(store.read_log(ReadLog::new(session)).await.unwrap().entries(), first.entries());
}

async fn a_dropped_call_marks_its_session(setting: Setting) {
    let (started, mut has_started) = mpsc::unbounded();
    let runtime = setting.runtime(agent(move || {
        started.unbounded_send(()).unwrap();
        pending()
    }));
    drop(select(Box::pin(runtime.invoke(say("s", "go"))), has_started.next()).await);
    // A drop does not wait for the session to be free, but the next hold does.
    setting.store.hold(Session::new("s")).await.unwrap().release().await;
    let found = setting.store.find(FindSessions::new(9).abandoned()).await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| (it.id(), it.was_dropped()))), [("s", true)]);
}
