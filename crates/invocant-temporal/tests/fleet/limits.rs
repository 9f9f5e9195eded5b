//! Calls at the limits that Temporal sets, and what a worker asks of Temporal.

use std::pin::pin;

use invocant::store::{HistoryStore, Session};
use invocant_temporal::{CallWorkflow, Client, Worker};
use temporalio_client::{
    ClientOptions, Connection, ConnectionOptions, RetryOptions, UntypedWorkflow, Url,
    WorkflowStartOptions,
};
use temporalio_sdk::WorkerOptions;

use crate::prelude::*;

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn registering_changes_nothing_for_the_applications_own_activities() {
    let fleet = Fleet::new().await;
    let settings = |options: &WorkerOptions| {
        (options.max_heartbeat_throttle_interval, options.graceful_shutdown_period)
    };
    for grace in [None, Some(SECOND)] {
        let mut options = WorkerOptions::new(QUEUE).maybe_graceful_shutdown_period(grace).build();
        let before = settings(&options);
        Worker::new(runtime(&fleet.setup).await).unwrap().register(&mut options).unwrap();
        assert_eq!(settings(&options), before);
    }
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_long_turn_has_few_heartbeats_and_the_next_one_brings_a_cancel() {
    let mut fleet = Fleet::new().await;
    fleet.setup.has_defaults = true;
    let _worker = fleet.worker();
    let plan = json!({"steps": 1, "work_ms": 3_600_000}).to_string();
    let call = fleet.client.start(Call::new("agent", "ada", plan)).await.unwrap();
    let workflow =
        connect(&fleet.server.address).await.get_workflow_handle::<UntypedWorkflow>("ada");
    let heartbeat_after = async |earlier: i64| {
        eventually("a heartbeat", async || {
            let described = workflow.describe(Default::default()).await.unwrap().raw_description;
            let time = described.pending_activities.first()?.last_heartbeat_time?;
            Some(time.seconds).filter(|seconds| *seconds > earlier)
        })
        .await
    };
    let first = heartbeat_after(0).await;
    let second = heartbeat_after(first).await;
    assert!(second - first >= 15, "{} s between heartbeats", second - first);

    // This is the worst moment for a cancel. The bound has some seconds for a busy machine.
    let start = std::time::Instant::now();
    call.cancel().await.unwrap();
    assert_eq!(unanswered(&call).await.status(), InvokeStatus::Cancelled);
    println!("the cancel took {:?}", start.elapsed());
    assert!(start.elapsed() < 25 * SECOND);
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_message_is_refused_at_the_start_unless_it_fits_a_turn_beside_steering() {
    let fleet = Fleet::new().await;
    let padded = |bytes: usize| format!("{{}}{}", " ".repeat(bytes));
    let large = Call::new("agent", "large", padded(1_700_000));
    let error = fleet.client.start(large.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rejected);
    assert!(error.to_string().contains("shorten the message"), "{error}");

    // A parent workflow, or a client in another language, does not pass through that check.
    let (_worker, temporal) = (fleet.worker(), connect(&fleet.server.address).await);
    let options = WorkflowStartOptions::new(QUEUE, "large").build();
    temporal.start_workflow(CallWorkflow::run, large.into(), options).await.unwrap();
    let outcome = unanswered(&fleet.client.handle("large")).await;
    assert_eq!((outcome.error_kind(), outcome.undelivered().len()), (Some("InvalidInput"), 1));
    assert!(fleet.said("large").await.is_empty());
    crate::histories::replay(fleet.runs("large").await[0].0.to_string().as_bytes()).await.unwrap();

    // Behind the request of a terminated call, the largest message has to travel with all the rest.
    first_pending(&fleet.start("fits", json!({"tool": "pay", "steps": 1})).await).await;
    let workflow = temporal.get_workflow_handle::<UntypedWorkflow>("fits");
    workflow.terminate(Default::default()).await.unwrap();
    let fits = fleet.client.start(Call::new("agent", "fits", padded(1_507_000))).await.unwrap();
    let (request, steering) = (first_pending(&fits).await, padded(524_000));
    fits.steer(&*steering).await.unwrap();
    let long = fits.answer(request.id(), Answer::deny("y".repeat(100_000))).await;
    assert_eq!(long.unwrap_err().kind(), ErrorKind::Rejected);
    fits.answer(request.id(), Answer::deny("No.")).await.unwrap();
    assert_eq!(end(&fits).await.undelivered().len(), 0);
    assert!(fleet.said("fits").await[1..] == [padded(1_507_000), steering]);
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn more_answers_at_once_than_temporal_holds_are_all_taken() {
    let mut fleet = Fleet::new().await;
    fleet.setup.has_defaults = true;
    let _worker = fleet.worker();
    let call = fleet.start("ada", json!({"tool": "pay", "steps": 1, "more_calls": 11})).await;
    first_pending(&call).await;
    let requests = call.pending().await.unwrap();
    // Temporal's client tries again for some seconds before it gives up. This one gives up at once.
    let url = Url::parse(&format!("http://{}", fleet.server.address)).unwrap();
    let options = ConnectionOptions::new(url).retry_options(RetryOptions::no_retries());
    let connection = Connection::connect(options.build()).await.unwrap();
    let hasty = temporalio_client::Client::new(connection, ClientOptions::new("default").build());
    let hasty = Client::new(hasty.unwrap(), QUEUE).handle("ada");

    // While the session is held no turn can save an answer, so ten updates stay unfinished.
    let hold = fleet.store.hold(Session::new("ada")).await.unwrap();
    let answers = requests[1..].iter().map(|request| call.answer(request.id(), Answer::approve()));
    let one_more = async {
        let is_full = async || {
            let history = fleet.runs("ada").await[0].0.to_string();
            (history.matches("UpdateAcceptedEventAttributes").count() == 10).then_some(())
        };
        eventually("ten answers", is_full).await;
        let mut answer = pin!(hasty.answer(requests[0].id(), Answer::approve()));
        let early = tokio::time::timeout(SECOND, &mut answer).await;
        assert!(early.is_err(), "it did not wait: {early:?}");
        hold.release().await;
        answer.await.unwrap();
    };
    let (answered, ()) = join(join_all(answers), one_more).await;
    assert!(answered.iter().all(Result::is_ok), "{answered:?}");
    assert_eq!((end(&call).await.text(), fleet.notes.read("ran-ada").len()), ("Done.", 12));
}
