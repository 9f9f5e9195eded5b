//! A shutdown's report says what the store has. `benches/stores` times one of 10,000 calls.

use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::join_all;
use invocant_core::store::FindSessions;
use invocant_core::{AgentBuilder, CallId};
use invocant_store_tests::agent;

use crate::support::{Setting, Spy, say};

on_every_store!(every_call_that_the_report_does_not_name_is_saved);
on_both_executors!(the_report_names_a_call_whose_last_save_fails);

/// An agent whose tool never returns, and word of each start.
fn hanging() -> (AgentBuilder, mpsc::UnboundedReceiver<()>) {
    let (started, starts) = mpsc::unbounded();
    let work = move || {
        started.unbounded_send(()).unwrap();
        pending()
    };
    (agent(work), starts)
}

async fn every_call_that_the_report_does_not_name_is_saved(setting: Setting) {
    let (agent, starts) = hanging();
    let runtime = setting.runtime(agent);
    let ids = Vec::from_iter((100..400).map(|number| number.to_string()));
    let calls = Vec::from_iter(ids.iter().map(|id| runtime.invoke_async(say(id, "q"))));
    assert_eq!(starts.take(ids.len()).count().await, ids.len());
    let report = runtime.shutdown(Duration::ZERO).await;
    let sessions = setting.store.find(FindSessions::new(999)).await.unwrap();
    let named = BTreeSet::<&CallId>::from_iter(report.unsaved().iter().chain(report.left()));
    assert_eq!((report.handed_over().len(), sessions.len()), (ids.len(), ids.len()));
    for (session, call) in sessions.iter().zip(join_all(calls).await) {
        let error = call.unwrap_err();
        let is_saved =
            session.message_count() == 3 && session.is_abandoned() && !session.was_dropped();
        assert!(
            named.contains(&error.call_id()) || is_saved && error.unsaved().is_empty(),
            "{session:?}"
        );
    }
}

async fn the_report_names_a_call_whose_last_save_fails(setting: Setting) {
    let (agent, mut starts) = hanging();
    // Each call holds, reads and appends three times before its tool runs. Then one last append fails.
    let runtime = setting.runtime_with(agent, Spy::new(setting.store.clone()).failing_at(10));
    let calls = ["a", "b"].map(|session| runtime.invoke_async(say(session, "q")));
    assert_eq!(starts.by_ref().take(2).count().await, 2);
    let report = runtime.shutdown(Duration::ZERO).await;
    let errors = join_all(calls).await.into_iter().map(Result::unwrap_err);
    let failed = Vec::from_iter(errors.filter(|error| !error.unsaved().is_empty()));
    assert_eq!((failed.len(), report.left().len()), (1, 0));
    assert_eq!(report.unsaved(), [failed[0].call_id()]);
}
