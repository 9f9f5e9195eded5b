//! Calls that wait for an answer.

use crate::prelude::*;

fn payment() -> Value {
    json!({"tool": "pay", "steps": 1})
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn an_approval_outlives_all_workers_and_a_restart_of_the_server() {
    let mut fleet = Fleet::with(|server| server.is_durable = true).await;
    let workers = [fleet.worker(), fleet.worker()];
    let request = first_pending(&fleet.start("ada", payment()).await).await;
    join_all(workers.map(Process::kill)).await;
    fleet.server.kill().await;

    fleet.server.start().await;
    let _worker = fleet.worker();
    let call = invocant_temporal::Client::connect(&fleet.server.address, QUEUE)
        .await
        .unwrap()
        .handle("ada");
    assert_eq!(
        (first_pending(&call).await, fleet.notes.read("ran-ada").len()),
        (request.clone(), 0)
    );
    call.answer(request.id(), Answer::approve()).await.unwrap();
    assert_eq!((end(&call).await.text(), fleet.notes.read("ran-ada").len()), ("Done.", 1));
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_request_waits_until_it_has_a_valid_answer_expires_or_is_cancelled() {
    let fleet = Fleet::new().await;
    let _worker = fleet.worker();
    let start = async |session, wait| {
        fleet.client.start(call(session, payment()).expire_after(wait)).await.unwrap()
    };

    let answered = start("answered", Duration::MAX).await;
    let id = first_pending(&answered).await.id().to_owned();
    let unknown = answered.answer("unknown-id", Answer::approve()).await.unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::Rejected);
    let misfit = answered.answer(&id, Answer::approve_with(r#"{"step":"x"}"#)).await.unwrap_err();
    assert!(misfit.to_string().contains("do not fit the tool"), "{misfit}");
    answered.steer("Quickly.").await.unwrap();
    answered.answer(&id, Answer::approve_with(r#"{"step":7}"#)).await.unwrap();
    assert!(answered.answer(&id, Answer::deny("No.")).await.is_err());
    assert_eq!(end(&answered).await.status(), InvokeStatus::Completed);
    let runs = fleet.notes.read("ran-answered");
    assert!(runs.len() == 1 && runs[0].starts_with("7 "), "{runs:?}");
    assert_eq!(fleet.said("answered").await[1..], ["Quickly."]);
    let history = crate::histories::bytes(&fleet, "answered").await;
    assert!(history.contains(&id) && !history.contains("unknown-id"));
    fleet.record("answered", "answered").await;

    assert_eq!(end(&start("expired", SECOND).await).await.text(), "Done.");
    assert_eq!(
        fleet.results("expired").await,
        ["denied: the request expired before anybody answered it"]
    );
    fleet.record("expired", "expired").await;

    let cancelled = start("cancelled", Duration::MAX).await;
    first_pending(&cancelled).await;
    cancelled.cancel().await.unwrap();
    let outcome = unanswered(&cancelled).await;
    assert_eq!((outcome.status(), outcome.usage().llm_calls()), (InvokeStatus::Cancelled, 1));
    fleet.record("cancelled-while-waiting", "cancelled").await;
    assert_eq!(end(&fleet.start("cancelled", json!({})).await).await.text(), "Done.");
    assert_eq!(fleet.results("cancelled").await, ["not run"]);

    // A workflow that is terminated cannot close its log, so the next call inherits its request.
    first_pending(&start("terminated", Duration::MAX).await).await;
    let temporal = connect(&fleet.server.address).await;
    let workflow = temporal.get_workflow_handle::<temporalio_client::UntypedWorkflow>("terminated");
    workflow.terminate(Default::default()).await.unwrap();
    let next = fleet.start("terminated", json!({})).await;
    next.answer(first_pending(&next).await.id(), Answer::deny("No.")).await.unwrap();
    assert_eq!(end(&next).await.text(), "Done.");
    assert_eq!(fleet.results("terminated").await, ["denied: No."]);
    assert_eq!(fleet.said("terminated").await.len(), 2);
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn an_answer_that_a_guardrail_refuses_leaves_its_request_waiting() {
    let fleet = Fleet::new().await;
    let _worker = fleet.worker();
    let call =
        fleet.client.start(Call::new("guarded", "ada", payment().to_string())).await.unwrap();
    let request = first_pending(&call).await;
    let error = call.answer(request.id(), Answer::result("It is a secret.")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rejected);
    assert!(error.to_string().contains("not that word"), "{error}");
    assert_eq!(first_pending(&call).await, request);
    call.answer(request.id(), Answer::result("Paid.")).await.unwrap();
    assert_eq!(end(&call).await.text(), "Done.");
    assert_eq!(fleet.results("ada").await, ["Paid."]);
    fleet.record("answer-refused-by-a-guardrail", "ada").await;
}
