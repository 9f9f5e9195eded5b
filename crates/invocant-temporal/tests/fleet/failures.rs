//! Calls that fail or are cancelled.

use crate::prelude::*;

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn limits_hold_across_turns_and_only_what_can_pass_is_tried_again() {
    let fleet = Fleet::new().await;
    let _worker = fleet.worker();
    let endless = json!({"steps": 99});
    // Each call, its kind of error, and how many requests it makes.
    let cases = [
        (Call::new("brief", "turns", endless.to_string()), Some("MaxTurns"), 3),
        (call("budget", endless).with_data(2), Some("Budget"), 2),
        (call("refused", json!({"is_refused": true})), Some("Model"), 1),
        (call("declines", json!({"declines": true})), Some("NoAnswer"), 1),
        (call("watched", json!({"overloads": 99})).max_attempts(3), Some("Model"), 3),
        (call("recovers", json!({"overloads": 2})), None, 3),
        (call("quits", json!({"tool": "quit", "steps": 2})), Some("Cancelled"), 1),
        (call("data", json!({})).with_data("no number"), Some("Worker"), 0),
        (Call::new("nobody", "agent", "Hello."), Some("UnknownAgent"), 0),
        (call("unknown", json!({})), Some("InvalidInput"), 0),
    ];
    join_all(cases.map(async |(call, kind, requests)| {
        let session = call.session().to_owned();
        let call = fleet.client.start(call).await.unwrap();
        let outcome = if kind.is_some() { unanswered(&call).await } else { end(&call).await };
        let asked = fleet.notes.read(&format!("asked-{session}")).len();
        assert_eq!((outcome.error_kind(), asked), (kind, requests), "{session}: {outcome:?}");
        assert_eq!(outcome.usage().llm_calls(), requests as u64, "{session}");
        // The message is in the store once, or comes back.
        let found = (fleet.said(&session).await.len(), outcome.undelivered().len());
        assert_eq!(found, if requests > 0 { (1, 0) } else { (0, 1) }, "{session}");
    }))
    .await;

    let events = fleet.notes.read("events-watched");
    let ends = Vec::from_iter(events.iter().filter(|event| event.contains(r#""type":"end""#)));
    assert!(
        ends.len() == 1 && ends[0].contains("failed") && ends[0].contains("overloaded"),
        "{ends:?}"
    );
    fleet.record("failed-with-an-error", "watched").await;
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn an_account_caps_what_the_calls_of_two_workers_spend_together() {
    let fleet = Fleet::new().await;
    let _workers = [fleet.worker(), fleet.worker()];
    let asked = join_all(["capped-1", "capped-2", "capped-3"].map(async |session| {
        let outcome = unanswered(&fleet.start(session, json!({"steps": 99})).await).await;
        assert_eq!(outcome.error_kind(), Some("Budget"), "{outcome:?}");
        fleet.notes.read(&format!("asked-{session}")).len()
    }));
    assert_eq!(asked.await.iter().sum::<usize>(), 7);
    let account = runtime(&fleet.setup).await.account("team").await.unwrap();
    assert_eq!((account.spent().llm_calls(), account.reserved().llm_calls()), (7, 0));
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn cancelling_stops_a_running_tool_and_frees_the_session() {
    let fleet = Fleet::new().await;
    let _worker = fleet.worker();
    let call = fleet.start("ada", json!({"tool": "again", "steps": 2, "work_ms": 3_600_000})).await;
    fleet.notes.wait("ran-ada", 1).await;
    call.steer("Too late.").await.unwrap();
    call.cancel().await.unwrap();
    let outcome = unanswered(&call).await;
    assert_eq!((outcome.status(), outcome.undelivered().len()), (InvokeStatus::Cancelled, 1));
    assert_eq!(fleet.results("ada").await, ["interrupted, may have taken effect"]);
    fleet.record("cancelled-in-a-turn-with-an-error", "ada").await;
    assert_eq!(end(&fleet.start("ada", json!({})).await).await.text(), "Done.");
}
