//! What an application does to sessions, with real calls.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use futures::channel::mpsc;
use futures::future::{join, join_all, join3, select};
use futures::{FutureExt, StreamExt};
use invocant::middleware::Window;
use invocant_core::store::{
    FindSessions, Fork, ReadMessages, Rewind, Session, StoreError, StoreErrorKind,
};
use invocant_core::{Agent, Invocation, InvokeErrorKind, Reply, Runtime};
use invocant_store_tests::agent;
use invocant_testing::{ScriptedModel, check_conversation};

use crate::support::{Setting, done, read, say, texts, whole_exchanges};

on_every_store!(
    a_rewind_edits_a_message_or_regenerates_a_reply,
    rewinds_and_forks_beside_calls_leave_whole_logs,
    replicas_that_recover_at_once_finish_a_call_once,
    a_call_that_reads_from_the_last_cut_sends_the_same,
);

async fn a_rewind_edits_a_message_or_regenerates_a_reply(setting: Setting) {
    let (store, session, runs) = (&setting.store, Session::new("s"), Arc::new(AtomicUsize::new(0)));
    let count = runs.clone();
    let runtime = setting.runtime(agent(move || {
        count.fetch_add(1, Relaxed);
        done()
    }));
    for message in ["one", "two"] {
        runtime.invoke(say("s", message)).await.unwrap();
    }
    // To the answer, to the reply that called the tool, and to the question.
    for (back, message, last, total_runs) in
        [(1, "", "two", 2), (3, "", "two", 3), (4, "2", "2", 4)]
    {
        let page = store.read_messages(ReadMessages::last(session, back)).await.unwrap();
        store.rewind(Rewind::new(session, page[0].id())).await.unwrap();
        let call = match message {
            "" => Invocation::resume("a").session_id("s"),
            _ => say("s", message),
        };
        assert_eq!(runtime.invoke(call).await.unwrap().text(), last);
        assert_eq!(whole_exchanges(&read(&**store, "s").await), ["one", last]);
        assert_eq!(runs.load(Relaxed), total_runs);
    }
}

async fn rewinds_and_forks_beside_calls_leave_whole_logs(setting: Setting) {
    let (store, session) = (&setting.store, Session::new("s"));
    let (runtime, is_over) = (setting.runtime(agent(done)), AtomicBool::new(false));
    runtime.invoke(say("s", "first")).await.unwrap();
    let calls = async {
        for _ in 0..30 {
            if let Err(error) = runtime.invoke_async(say("s", "next")).await {
                let cause =
                    std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
                assert_eq!(cause.map(StoreError::kind), Some(StoreErrorKind::Conflict), "{error}");
            }
        }
        is_over.store(true, Relaxed);
    };
    let rewinds = async {
        while !is_over.load(Relaxed) {
            let page = store.read_messages(ReadMessages::first(session, 9)).await.unwrap();
            if let Some(third_question) = page.get(8) {
                store.rewind(Rewind::new(session, third_question.id())).await.unwrap();
            }
            smol::future::yield_now().await;
        }
    };
    let forks = async {
        while !is_over.load(Relaxed) {
            store.fork(Fork::new(session, Session::new("copy"))).await.unwrap();
            assert_eq!(whole_exchanges(&read(&**store, "copy").await)[0], "first");
            store.delete(Session::new("copy")).await.unwrap();
            smol::future::yield_now().await;
        }
    };
    join3(calls, rewinds, forks).await;
    let output = runtime.invoke(say("s", "last")).await.unwrap();
    check_conversation(output.conversation()).unwrap();
    assert_eq!(whole_exchanges(&read(&**store, "s").await).last(), Some(&"last"));
}

async fn replicas_that_recover_at_once_finish_a_call_once(setting: Setting) {
    let (started, mut starts) = mpsc::unbounded();
    let hangs = setting.runtime(agent(move || {
        started.unbounded_send(()).unwrap();
        pending()
    }));
    let abandoned = async || setting.store.find(FindSessions::new(9).abandoned()).await.unwrap();
    let look = async {
        starts.next().await;
        assert_eq!(abandoned().await, []);
    };
    drop(select(hangs.invoke(say("s", "q")).boxed(), look.boxed_local()).await);
    setting.store.hold(Session::new("s")).await.unwrap().release().await;
    assert_eq!(abandoned().await[0].id(), "s");

    let runtime = setting.runtime(agent(done));
    let outcomes =
        join_all((0..4).map(|_| runtime.invoke_async(Invocation::recover("a").session_id("s"))))
            .await;
    let late = outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.kind()));
    assert_eq!(Vec::from_iter(late), [InvokeErrorKind::Conflict; 3]);
    let stored = read(&*setting.store, "s").await;
    assert_eq!(texts(&stored), ["q", "", "interrupted, may have taken effect", "q"]);
    assert_eq!(abandoned().await, []);
}

async fn a_call_that_reads_from_the_last_cut_sends_the_same(setting: Setting) {
    let talk = async |is_stored: bool| {
        // The answer is the start of each message that was sent.
        let model = ScriptedModel::from_fn(|request| {
            let starts = request.messages().iter().map(|message| format!("{:.3}", message.text()));
            Reply::text(String::from_iter(starts))
        });
        let agent = Agent::builder("a", model).middleware(Window::new(1000).trim_to(500));
        let runtime =
            Runtime::builder().agent(agent.build().unwrap()).history(setting.store.clone());
        let runtime = runtime.build().unwrap();
        let mut conversation = invocant::Conversation::new();
        for number in 0..30 {
            let call = say("s", &format!("{number:<400}"));
            let call = if is_stored { call } else { call.conversation(conversation) };
            conversation = runtime.invoke(call).await.unwrap().into_conversation();
        }
        conversation
    };
    let (whole, part) = join(talk(false), talk(true)).await;
    assert_eq!(texts(whole.messages()), texts(&read(&*setting.store, "s").await));
    let (whole, part) = (whole.messages().len(), part.messages().len());
    assert!(whole == 60 && part < 25, "{whole} and {part}");
}
