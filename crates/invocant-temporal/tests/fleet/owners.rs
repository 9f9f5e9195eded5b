//! Other processes that share the store with the fleet.

use invocant::store::{FindSessions, HistoryStore, Session, SessionStatus};
use invocant::{Invocation, InvokeErrorKind};

use crate::prelude::*;

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_call_is_never_abandoned_between_turns_and_only_its_workflow_goes_on_with_it() {
    let mut fleet = Fleet::new().await;
    fleet.setup.grace_ms = 60_000;
    let worker = fleet.worker();
    let waiting = fleet.start("waits", json!({"tool": "pay", "steps": 1})).await;
    let request = first_pending(&waiting).await;
    let running = fleet.start("runs", json!({"steps": 1900})).await;
    fleet.notes.wait("ran-runs", 1).await;
    // The worker finishes its turn, and no other takes the next one.
    worker.stop().await;

    let sessions = fleet.store.find(FindSessions::new(9)).await.unwrap();
    let found = sessions.iter().map(|it| (it.id(), it.status(), it.is_abandoned()));
    assert_eq!(
        Vec::from_iter(found),
        [("runs", SessionStatus::Running, false), ("waits", SessionStatus::Suspended, false)]
    );
    assert!(fleet.store.find(FindSessions::new(9).abandoned()).await.unwrap().is_empty());

    let elsewhere = runtime(&fleet.setup).await;
    for (session, invocation) in [
        ("runs", Invocation::resume("agent")),
        ("runs", Invocation::recover("agent")),
        ("waits", Invocation::resume("agent")),
        ("waits", Invocation::new("agent", "").answer(request.id(), Answer::approve())),
    ] {
        let before = fleet.store.read(Session::new(session)).await.unwrap();
        let error = elsewhere.invoke(invocation.session_id(session)).await.unwrap_err();
        assert_eq!(error.kind(), InvokeErrorKind::Conflict, "{error}");
        assert!(error.to_string().contains("runs on Temporal"), "{error}");
        assert_eq!(fleet.store.read(Session::new(session)).await.unwrap(), before);
    }

    running.cancel().await.unwrap();
    let _worker = fleet.worker();
    assert_eq!(unanswered(&running).await.status(), InvokeStatus::Cancelled);
    waiting.answer(request.id(), Answer::approve()).await.unwrap();
    assert_eq!((end(&waiting).await.text(), fleet.notes.read("ran-waits").len()), ("Done.", 1));
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn the_next_workflow_can_approve_what_a_terminated_one_left_waiting() {
    let fleet = Fleet::new().await;
    let (_worker, temporal) = (fleet.worker(), connect(&fleet.server.address).await);
    for (session, message) in [("takes-over", ""), ("moves-on", "{}")] {
        let plan = json!({"tool": "pay", "steps": 1, "more_calls": 1});
        first_pending(&fleet.start(session, plan).await).await;
        let workflow = temporal.get_workflow_handle::<temporalio_client::UntypedWorkflow>(session);
        workflow.terminate(Default::default()).await.unwrap();

        let next = fleet.client.start(Call::new("agent", session, message)).await.unwrap();
        for _ in 0..2 {
            next.answer(first_pending(&next).await.id(), Answer::approve()).await.unwrap();
        }
        assert_eq!(end(&next).await.text(), "Done.");
        assert_eq!(fleet.notes.read(&format!("ran-{session}")).len(), 2);
    }
}
