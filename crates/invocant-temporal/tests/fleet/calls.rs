//! Calls on a fleet in which nothing goes wrong.

use invocant::store::InMemoryStore;
use invocant::{Content, Runtime};
use invocant_temporal::{CallWorkflow, Outcome, Worker};
use temporalio_client::WorkflowStartOptions;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ChildWorkflowOptions, WorkflowContext, WorkflowResult};

use crate::prelude::*;

/// An application's own workflow, which makes calls one after another and joins their answers.
#[workflow]
#[derive(Default)]
pub struct Parent;

#[workflow_methods]
impl Parent {
    #[run]
    pub async fn run(
        context: &mut WorkflowContext<Self>,
        calls: Vec<Call>,
    ) -> WorkflowResult<String> {
        let mut texts = String::new();
        for (number, call) in calls.into_iter().enumerate() {
            let id = format!("{}-{number}", call.session());
            let child = context.start_child_workflow(
                CallWorkflow::run,
                call,
                ChildWorkflowOptions::workflow_id(id),
            );
            texts += child.await?.result().await?.text();
        }
        Ok(texts)
    }
}

#[test]
fn a_worker_with_no_shared_store_refuses_to_start_and_says_why() {
    for runtime in [Runtime::builder(), Runtime::builder().history(InMemoryStore::new())] {
        let error = Worker::new(runtime.build().unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotDurable);
        assert!(error.to_string().contains("no shared history store"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_call_gives_its_answer_and_usage_and_its_events_go_to_the_sink_alone() {
    let mut fleet = Fleet::new().await;
    fleet.setup.has_defaults = true;
    let call = fleet.start("watched", json!({"steps": 2})).await;
    let second = fleet.client.start(crate::support::call("watched", json!({}))).await;
    assert_eq!(second.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(
        fleet.client.handle("nobody").result().await.unwrap_err().kind(),
        ErrorKind::NotFound
    );

    let worker = fleet.worker();
    let outcome = end(&call).await;
    assert_eq!((outcome.status(), outcome.text()), (InvokeStatus::Completed, "Done."));
    let usage = outcome.usage();
    assert_eq!((usage.llm_calls(), usage.tool_calls(), usage.output_tokens()), (3, 2, 30));
    assert_eq!(call.steer("Late.").await.unwrap_err().kind(), ErrorKind::NotFound);

    let events = fleet.notes.read("events-watched");
    let count = |what: &str| events.iter().filter(|event| event.contains(what)).count();
    assert_eq!(
        [r#""type":"text""#, r#""type":"tool_result""#, r#""type":"end""#].map(count),
        [3, 2, 1]
    );
    let history = crate::histories::bytes(&fleet, "watched").await;
    assert!(history.contains("Done."));
    assert!(!history.contains("streamed-words") && !history.contains("tool-output"));
    fleet.record("completed", "watched").await;
    worker.stop().await;
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_workflow_of_the_applications_runs_calls_as_its_children() {
    let fleet = Fleet::new().await;
    let (_worker, client) = (fleet.worker(), connect(&fleet.server.address).await);
    let options = WorkflowStartOptions::new(QUEUE, "parent").build();
    let calls = Vec::from_iter((1..=2).map(|steps| call("ada", json!({"steps": steps}))));
    let parent = client.start_workflow(Parent::run, calls, options).await.unwrap();
    assert_eq!(parent.get_result(Default::default()).await.unwrap(), "Done.Done.");
    assert_eq!((fleet.said("ada").await.len(), fleet.results("ada").await.len()), (2, 3));
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_child_with_no_answer_gives_its_parent_an_error() {
    let fleet = Fleet::new().await;
    let (_worker, client) = (fleet.worker(), connect(&fleet.server.address).await);
    let cases = [
        ("fails", json!({"is_refused": true}), "Model"),
        ("declines", json!({"declines": true}), "NoAnswer"),
        ("quits", json!({"tool": "quit", "steps": 2}), "Cancelled"),
        ("stopped", json!({"tool": "pay", "steps": 1}), "Cancelled"),
    ];
    for (session, plan, kind) in cases {
        let options = WorkflowStartOptions::new(QUEUE, session).build();
        let parent = client.start_workflow(Parent::run, vec![call(session, plan)], options);
        let (parent, child) = (parent.await.unwrap(), fleet.client.handle(format!("{session}-0")));
        if session == "stopped" {
            first_pending(&child).await;
            child.cancel().await.unwrap();
        }
        let result = parent.get_result(Default::default()).await;
        assert!(result.is_err(), "{session}: {result:?}");
        assert_eq!(unanswered(&child).await.error_kind(), Some(kind));
    }
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_steer_is_delivered_once_or_comes_back() {
    let fleet = Fleet::with(|server| server.max_events = Some(25)).await;
    let _worker = fleet.worker();

    // Each of these is steered during a request: its last answer, or its last turn.
    let last_answer = fleet.start("answer", json!({"gate": 1})).await;
    let brief = Call::new("brief", "turn", json!({"steps": 2, "gate": 3}).to_string());
    let last_turn = fleet.client.start(brief).await.unwrap();
    join(fleet.notes.wait("asked-answer", 1), fleet.notes.wait("asked-turn", 3)).await;
    assert_eq!(last_answer.steer(" ").await.unwrap_err().kind(), ErrorKind::Rejected);
    assert_eq!(
        last_answer.steer("x".repeat(600_000)).await.unwrap_err().kind(),
        ErrorKind::Rejected
    );
    for call in [&last_answer, &last_turn] {
        call.steer("More.").await.unwrap();
    }
    fleet.notes.add("open", "");
    assert_eq!(end(&last_answer).await.undelivered().len(), 0);
    assert_eq!(fleet.said("answer").await[1..], ["More."]);
    assert_eq!(Vec::from_iter(end(&last_turn).await.undelivered()), [&Content::from("More.")]);
    assert_eq!(fleet.said("turn").await.len(), 1);

    // This one is steered without a pause while it continues as new, and is then cancelled.
    let endless = fleet.start("endless", json!({"steps": 1900})).await;
    let (mut accepted, mut is_cancelled) = (Vec::new(), false);
    for number in 0.. {
        if !is_cancelled && fleet.notes.read("asked-endless").len() >= 12 {
            endless.cancel().await.unwrap();
            is_cancelled = true;
        }
        match endless.steer(format!("Steer {number}.")).await {
            Ok(()) => accepted.push(format!("Steer {number}.")),
            Err(error) if !is_cancelled => panic!("{error}"),
            Err(_) => break,
        }
    }
    let outcome = unanswered(&endless).await;
    let mut found = fleet.said("endless").await.split_off(1);
    found.extend(outcome.undelivered().map(|message| message.text().to_owned()));
    assert_eq!((outcome.status(), found), (InvokeStatus::Cancelled, accepted));
    assert!(fleet.runs("endless").await.len() > 2);
    fleet.record("steered-and-continued", "endless").await;
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn each_follow_up_gets_an_answer_of_its_own_or_comes_back() {
    let fleet = Fleet::new().await;
    let _worker = fleet.worker();
    let start = async |agent, session, plan: Value| {
        let call = fleet.client.start(Call::new(agent, session, plan.to_string())).await.unwrap();
        let request = first_pending(&call).await;
        for message in ["First.", "A secret.", "Last."] {
            call.follow_up(message).await.unwrap();
        }
        (call, request)
    };
    let texts = |outcome: &Outcome| {
        Vec::from_iter(outcome.undelivered().map(|message| message.text().to_owned()))
    };
    let plan = json!({"tool": "pay", "steps": 1, "answers": ["One.", "Two.", "Three."]});

    let (call, request) = start("guarded", "ada", plan.clone()).await;
    assert_eq!(call.follow_up(" ").await.unwrap_err().kind(), ErrorKind::Rejected);
    call.steer("Now.").await.unwrap();
    call.answer(request.id(), Answer::approve()).await.unwrap();
    let outcome = end(&call).await;
    assert_eq!((outcome.text(), outcome.usage().llm_calls()), ("Three.", 4));
    assert_eq!(texts(&outcome), ["A secret."]);
    let messages = fleet.messages("ada").await;
    assert_eq!(
        Vec::from_iter(messages[3..].iter().map(|message| message.text())),
        ["Now.", "One.", "First.", "Two.", "Last.", "Three."]
    );
    fleet.record("followed-up", "ada").await;

    let (call, request) = start("brief", "out-of-turns", plan.clone()).await;
    call.answer(request.id(), Answer::approve()).await.unwrap();
    let outcome = end(&call).await;
    assert_eq!(outcome.text(), "Two.");
    assert_eq!(texts(&outcome), ["A secret.", "Last."]);

    let (call, _) = start("agent", "cancelled", plan).await;
    call.cancel().await.unwrap();
    assert_eq!(texts(&unanswered(&call).await), ["First.", "A secret.", "Last."]);
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_structured_answer_is_repaired_across_turns_and_read_as_its_type() {
    #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
    struct Ticket {
        priority: u8,
    }

    let fleet = Fleet::new().await;
    let _worker = fleet.worker();
    let answers = ["Urgent!", r#"{"priority":"high"}"#, "```json\n{\"priority\":1}\n```"];
    let ticket = call("ticket", json!({"steps": 1, "answers": answers})).structured::<Ticket>();
    let outcome = end(&fleet.client.start(ticket).await.unwrap()).await;
    assert_eq!(
        (outcome.value().ok(), outcome.usage().llm_calls()),
        (Some(Ticket { priority: 1 }), 4)
    );
    assert!(outcome.value::<Vec<u8>>().is_err());
    fleet.record("structured", "ticket").await;

    let list = call("list", json!({"answers": [r#"{"value":[1,2]}"#]})).structured::<Vec<u8>>();
    let outcome = end(&fleet.client.start(list).await.unwrap()).await;
    assert_eq!(outcome.value::<Vec<u8>>().unwrap(), [1, 2]);

    let prose = fleet.client.start(call("prose", json!({})).structured::<Ticket>()).await.unwrap();
    assert_eq!(unanswered(&prose).await.error_kind(), Some("InvalidOutput"));
}

#[cfg(feature = "opentelemetry-0-33")]
#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn one_trace_covers_a_call_across_workers() {
    use std::collections::{BTreeMap, BTreeSet};

    use tracing::Instrument;

    let mut fleet = Fleet::new().await;
    fleet.setup.traces = true;
    let plan = json!({"steps": 2, "gate": 2});
    let _subscriber = tracing::subscriber::set_default(otel(&fleet.notes));
    let request = tracing::info_span!(target: "invocant", "request");
    let calls = [
        fleet.start("traced", plan.clone()).instrument(request).await,
        fleet.start("plain", plan).await,
    ];
    let first = fleet.worker();
    join(fleet.notes.wait("asked-traced", 2), fleet.notes.wait("asked-plain", 2)).await;
    first.kill().await;
    fleet.notes.add("open", "");
    let second = fleet.worker();
    join_all(calls.iter().map(end)).await;
    second.stop().await;

    let mut traces = BTreeMap::<String, BTreeSet<(String, u64)>>::new();
    for span in fleet.notes.read("spans") {
        let span: Value = serde_json::from_str(&span).unwrap();
        let name = span["name"].as_str().unwrap().to_owned();
        if name == "request" || name.starts_with("execute_tool") {
            let spans = traces.entry(span["trace"].to_string()).or_default();
            spans.insert((name, span["process"].as_u64().unwrap()));
        }
    }
    // Each has a tool's span from both workers, and one has the span that it was started in.
    assert_eq!(
        BTreeSet::from_iter(traces.values().map(BTreeSet::len)),
        [2, 3].into(),
        "{traces:?}"
    );
    assert_eq!(traces.len(), 2);
}
