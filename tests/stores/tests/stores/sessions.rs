//! The loop's use of a history store.

use std::error::Error;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::mpsc;
use futures::future::{Either, join_all, select};
use futures::{FutureExt, StreamExt};
use invocant_core::store::{FindSessions, ListSessions, Session, StoreError, StoreErrorKind};
use invocant_core::{
    AgentBuilder, Conversation, EventKind, Invocation, InvokeContext, InvokeErrorKind, Message,
    Runtime,
};
use invocant_store_tests::agent;
use invocant_testing::check_conversation;

use crate::support::{Setting, Spy, done, read, say, seed, texts, whole_exchanges};

const INTERRUPTED: &str = "interrupted, may have taken effect";

on_every_store!(
    a_session_id_is_enough_to_go_on,
    calls_on_one_session_run_one_after_the_other,
    each_step_is_saved_before_the_next_begins,
    a_nested_call_does_not_wait_for_its_caller,
    a_store_failure_carries_the_conversation,
    the_wait_for_a_session_ends_on_cancel_and_at_the_deadline,
    a_cancelled_call_saves_its_last_step,
    a_dropped_call_frees_its_session,
    a_call_dropped_at_any_poll_leaves_a_session_that_goes_on,
    deleting_a_session_fails_the_call_that_holds_it,
    deleting_a_session_fails_the_calls_that_wait_for_it,
    a_store_keeps_nothing_of_a_call,
);
on_both_executors!(a_call_with_no_session_of_its_own_touches_nothing);

/// An agent whose tool never returns in its first run, and word of when that has started.
fn hanging_once() -> (AgentBuilder, mpsc::UnboundedReceiver<()>) {
    let (started, has_started) = mpsc::unbounded();
    let started = Mutex::new(Some(started));
    let agent = agent(move || match started.lock().unwrap().take() {
        Some(started) => async move {
            started.unbounded_send(()).unwrap();
            pending().await
        }
        .boxed(),
        None => done().boxed(),
    });
    (agent, has_started)
}

async fn a_session_id_is_enough_to_go_on(setting: Setting) {
    for (session, message) in [("alice", "a1"), ("bob", "b1"), ("alice", "a2")] {
        let output = setting.runtime(agent(done)).invoke(say(session, message)).await.unwrap();
        assert_eq!(output.conversation().messages(), read(&*setting.store, session).await);
    }
    assert_eq!(whole_exchanges(&read(&*setting.store, "alice").await), ["a1", "a2"]);
    assert_eq!(whole_exchanges(&read(&*setting.store, "bob").await), ["b1"]);
    assert_eq!(setting.store.list(ListSessions::new(9)).await.unwrap(), ["alice", "bob"]);
}

async fn calls_on_one_session_run_one_after_the_other(setting: Setting) {
    let runtime = setting.runtime(agent(|| async {
        smol::future::yield_now().await;
        done().await
    }));
    let questions = Vec::from_iter((10..30).map(|number| number.to_string()));
    let calls = questions.iter().map(|question| runtime.invoke_async(say("s", question)));
    let outputs = join_all(calls).await;
    let stored = read(&*setting.store, "s").await;
    for output in outputs {
        assert!(stored.starts_with(output.unwrap().conversation().messages()));
    }
    let mut asked = whole_exchanges(&stored);
    asked.sort_unstable();
    assert_eq!(asked, questions);
}

async fn each_step_is_saved_before_the_next_begins(setting: Setting) {
    seed(&*setting.store, "s", &vec![Message::user("old"); 100]).await;
    let (store, spy) = (setting.store.clone(), Spy::new(setting.store.clone()));
    let count_stored = move || {
        let store = store.clone();
        async move { read(&*store, "s").await.len().to_string() }
    };
    let runtime = setting.runtime_with(agent(count_stored), spy.clone());
    let events: Vec<_> = runtime.invoke_stream(say("s", "new")).collect().await;
    let saved = events.iter().filter_map(|event| match event.kind() {
        EventKind::Saved { messages, .. } => Some(*messages),
        _ => None,
    });
    assert_eq!(Vec::from_iter(saved), [101, 102, 103, 104]);
    assert_eq!(texts(&read(&*setting.store, "s").await[100..]), ["new", "", "102", "new"]);
    // The append with no message says that the tool has started.
    let appends = ["append 1", "append 1", "append 0", "append 1", "append 1"];
    assert_eq!(spy.log(), [&["hold", "read"][..], &appends].concat());
}

async fn a_call_with_no_session_of_its_own_touches_nothing(setting: Setting) {
    let spy = Spy::new(setting.store.clone());
    let runtime = setting.runtime_with(agent(done), spy.clone());
    for invocation in
        [Invocation::new("a", "hello"), say("s", "hello").conversation(Conversation::new())]
    {
        let output = runtime.invoke(invocation).await.unwrap();
        assert_eq!(whole_exchanges(output.conversation().messages()), ["hello"]);
    }
    assert_eq!(spy.log(), [""; 0]);
}

async fn a_nested_call_does_not_wait_for_its_caller(setting: Setting) {
    let runtime = setting.runtime(agent(|| async {
        let (runtime, context) = (Runtime::try_current().unwrap(), InvokeContext::current());
        let inner = || Invocation::new(agent(done).build().unwrap(), "inner");
        for output in [
            runtime.invoke(inner().session_id("s")).await,
            runtime.invoke_async(inner().session_id("s")).await,
            runtime.invoke(inner().context(context.clone())).await,
            runtime.invoke(inner().child_of(&context)).await,
            runtime.invoke(inner().session_id("other")).await,
        ] {
            assert_eq!(whole_exchanges(output.unwrap().conversation().messages()), ["inner"]);
        }
        done().await
    }));
    runtime.invoke(say("s", "outer")).await.unwrap();
    assert_eq!(whole_exchanges(&read(&*setting.store, "s").await), ["outer"]);
    assert_eq!(whole_exchanges(&read(&*setting.store, "other").await), ["inner"]);
}

async fn a_store_failure_carries_the_conversation(setting: Setting) {
    // The hold, the read and the five appends fail in turn.
    // Each case has what the error carries, and how many of those messages are stored.
    let cases: [(&[&str], usize); 7] = [
        (&["q"], 0),
        (&["q"], 0),
        (&["q"], 0),
        (&["q", "", "not run"], 1),
        (&["q", "", "not run"], 2),
        (&["q", "", "done"], 2),
        (&["q", "", "done", "q"], 3),
    ];
    for (operation, (carried, stored)) in cases.into_iter().enumerate() {
        let session = operation.to_string();
        let spy = Spy::new(setting.store.clone()).failing_at(operation);
        let call = setting.runtime_with(agent(done), spy).invoke(say(&session, "q"));
        let error = call.await.unwrap_err();
        assert_eq!(error.kind(), InvokeErrorKind::Store);
        let cause = error.source().unwrap().downcast_ref::<StoreError>().unwrap();
        assert_eq!((cause.kind(), &*cause.to_string()), (StoreErrorKind::Unavailable, "disk full"));
        assert_eq!(texts(error.conversation().messages()), carried);
        assert_eq!(read(&*setting.store, &session).await.len(), stored);
        let output = setting.runtime(agent(done)).invoke(say(&session, "again")).await.unwrap();
        assert_eq!(output.conversation().messages(), read(&*setting.store, &session).await);
    }
}

async fn the_wait_for_a_session_ends_on_cancel_and_at_the_deadline(setting: Setting) {
    let hold = setting.store.hold(Session::new("s")).await.unwrap();
    let spy = Spy::new(setting.store.clone());
    let runtime = setting.runtime_with(agent(done), spy.clone());
    let waiting = runtime.invoke_async(say("s", "cancelled"));
    crate::support::until(|| spy.log() == ["hold"]);
    let late = runtime.invoke(say("s", "late").timeout(Duration::from_millis(50))).await;
    assert_eq!(late.unwrap_err().kind(), InvokeErrorKind::Timeout);
    waiting.cancel();
    let error = waiting.await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Cancelled);
    assert_eq!(texts(error.conversation().messages()), ["cancelled"]);
    drop(hold);
    runtime.invoke(say("s", "next")).await.unwrap();
    assert_eq!(whole_exchanges(&read(&*setting.store, "s").await), ["next"]);
}

async fn a_cancelled_call_saves_its_last_step(setting: Setting) {
    let (agent, mut has_started) = hanging_once();
    let call = setting.runtime(agent).invoke_async(say("s", "q"));
    has_started.next().await.unwrap();
    call.cancel();
    let error = call.await.unwrap_err();
    assert_eq!(texts(error.conversation().messages()), ["q", "", INTERRUPTED]);
    assert_eq!(error.conversation().messages(), read(&*setting.store, "s").await);
}

async fn a_dropped_call_frees_its_session(setting: Setting) {
    let (agent, mut has_started) = hanging_once();
    let runtime = setting.runtime(agent);
    let first = Box::pin(runtime.invoke(say("s", "q")));
    let Either::Right((_, first)) = select(first, has_started.next()).await else { panic!() };
    let second = runtime.invoke_async(say("s", "r"));
    drop(first);
    second.await.unwrap();
    let stored = read(&*setting.store, "s").await;
    assert_eq!(texts(&stored), ["q", "", INTERRUPTED, "r", "", "done", "r"]);
}

async fn a_call_dropped_at_any_poll_leaves_a_session_that_goes_on(setting: Setting) {
    let runtime = setting.runtime(agent(done));
    for polls in 0..12 {
        let (mut call, mut left) = (Box::pin(runtime.invoke(say("s", "dropped"))), polls);
        std::future::poll_fn(|cx| {
            let poll = call.poll_unpin(cx).map(|output| drop(output.unwrap()));
            left -= 1;
            if left < 0 { std::task::Poll::Ready(()) } else { poll }
        })
        .await;
        drop(call);
        let output = runtime.invoke(say("s", "next")).await.unwrap();
        check_conversation(output.conversation()).unwrap();
        assert_eq!(output.conversation().messages(), read(&*setting.store, "s").await);
    }
}

async fn deleting_a_session_fails_the_call_that_holds_it(setting: Setting) {
    let store = setting.store.clone();
    let runtime = setting.runtime(agent(move || {
        let store = store.clone();
        async move {
            store.delete(Session::new("s")).await.unwrap();
            std::future::pending().await
        }
    }));
    let error = runtime.invoke(say("s", "q")).await.unwrap_err();
    let cause = error.source().unwrap().downcast_ref::<StoreError>().unwrap();
    assert_eq!(cause.kind(), StoreErrorKind::Conflict);
    let interrupted = "interrupted, may have taken effect";
    assert_eq!(texts(error.conversation().messages()), ["q", "", interrupted]);
    assert_eq!(read(&*setting.store, "s").await, []);
}

async fn deleting_a_session_fails_the_calls_that_wait_for_it(setting: Setting) {
    let (agent, mut has_started) = hanging_once();
    let runtime = setting.runtime(agent);
    let first = runtime.invoke_async(say("s", "first"));
    has_started.next().await.unwrap();
    let mut second = runtime.invoke_stream(say("s", "second"));
    while !matches!(second.next().await.unwrap().kind(), EventKind::WaitingForSession { .. }) {}
    setting.store.delete(Session::new("s")).await.unwrap();
    first.cancel();
    let events: Vec<_> = second.collect().await;
    let Some(EventKind::End { error: Some(error), .. }) = events.last().map(|event| event.kind())
    else {
        panic!("the call went on");
    };
    assert!(error.contains("deleted while this call waited"), "{error}");
    first.await.unwrap_err();
    assert_eq!(setting.store.find(FindSessions::new(9)).await.unwrap(), []);
}

async fn a_store_keeps_nothing_of_a_call(setting: Setting) {
    let (store, kept, secret) = (setting.store.clone(), Arc::new(Mutex::new(None)), Arc::new(()));
    let keep = kept.clone();
    let runtime = setting.runtime(agent(move || {
        let (store, keep) = (store.clone(), keep.clone());
        async move {
            let hold = store.hold(Session::new("taken in a call")).await.unwrap();
            *keep.lock().unwrap() = Some(hold);
            done().await
        }
    }));
    runtime.invoke(say("s", "q").extension(secret.clone())).await.unwrap();
    assert!(kept.lock().unwrap().is_some());
    assert_eq!(Arc::strong_count(&secret), 1);
}
