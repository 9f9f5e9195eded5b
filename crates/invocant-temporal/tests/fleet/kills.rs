//! Workers that die, stop or are replaced while calls run.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;

use crate::prelude::*;

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn two_hundred_calls_end_on_workers_that_are_killed_and_no_finished_tool_runs_again() {
    const STEPS: usize = 3;
    let fleet = Fleet::new().await;
    let mut workers = Vec::from_iter((0..3).map(|_| fleet.worker()));
    fleet.notes.wait("workers", 3).await;
    let calls =
        Vec::from_iter((0..200).map(|number| (number.to_string(), ["work", "again"][number % 2])));
    let mut ended = pin!(join_all(calls.iter().map(async |(session, tool)| {
        let call = call(session, json!({"tool": tool, "steps": STEPS, "work_ms": 300}));
        end(&fleet.client.start(call.max_attempts(30)).await.unwrap()).await
    })));

    // Kills go by the work done and not by the clock, so a slow machine has as many.
    let runs = |session: &str| fleet.notes.read(&format!("ran-{session}"));
    let (random, mut kills) = (RandomState::new(), 0);
    let outcomes = loop {
        let due = 30 + kills * 60 + random.hash_one(kills) as usize % 30;
        let is_due = async || {
            (calls.iter().map(|call| runs(&call.0).len()).sum::<usize>() >= due).then_some(())
        };
        tokio::select! {
            outcomes = &mut ended => break outcomes,
            () = eventually("a kill", is_due) => {}
        }
        workers.swap_remove(random.hash_one(due) as usize % 3).kill().await;
        workers.push(fleet.worker());
        kills += 1;
    };

    let mut disturbed = 0;
    for ((session, tool), outcome) in calls.iter().zip(outcomes) {
        assert_eq!(outcome.text(), "Done.", "{outcome:?}");
        let (results, runs) = (fleet.results(session).await, runs(session));
        assert_eq!((fleet.said(session).await.len(), results.len()), (1, STEPS));
        for (step, result) in (1..).zip(results) {
            let runs =
                Vec::from_iter(runs.iter().filter(|run| run.starts_with(&format!("{step} "))));
            assert!(runs.len() <= if *tool == "again" { 3 } else { 1 }, "{tool}: {runs:?}");
            // A result names its run, and no run may follow the one whose result was saved.
            let is_interrupted = result.starts_with("interrupted");
            assert!(
                is_interrupted || result == format!("{} tool-output", runs.last().unwrap()),
                "{result}: {runs:?}"
            );
            disturbed += usize::from(is_interrupted || runs.len() > 1);
        }
    }
    println!("{kills} kills disturbed {disturbed} tool calls");
    assert!(kills >= 5 && disturbed > 0, "the kills proved nothing");
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_turn_that_is_killed_or_stopped_goes_on_elsewhere_after_a_discard() {
    let mut fleet = Fleet::new().await;
    fleet.setup.grace_ms = 0;
    let (killed, call) =
        (fleet.worker(), fleet.start("watched", json!({"steps": 2, "gate": 2})).await);
    let has_streamed = async |words: usize| {
        let is_text = |event: &&String| event.contains(r#""type":"text""#);
        let count = || fleet.notes.read("events-watched").iter().filter(is_text).count();
        eventually("the text", async || (count() >= words).then_some(())).await;
    };
    has_streamed(2).await;
    call.steer("Once.").await.unwrap();
    killed.kill().await;
    let stopped = fleet.worker();
    has_streamed(3).await;
    stopped.stop().await;
    fleet.notes.add("open", "");
    let _last = fleet.worker();

    assert_eq!(end(&call).await.text(), "Done.");
    assert_eq!(fleet.said("watched").await[1..], ["Once."]);
    assert_eq!(fleet.notes.read("asked-watched"), ["1", "2", "2", "2", "3"]);
    assert_eq!(fleet.notes.read("ran-watched").len(), 2);

    // A client that drops its unsaved text at each discard shows each reply once.
    let (mut shown, mut saved, mut ends) = (String::new(), 0, 0);
    for event in fleet.notes.read("events-watched") {
        let event: Value = serde_json::from_str(&event).unwrap();
        match event["type"].as_str().unwrap() {
            "text" => shown += event["text"].as_str().unwrap(),
            "saved" => saved = shown.len(),
            "discard" => shown.truncate(saved),
            "end" => ends += 1,
            _ => {}
        }
    }
    assert_eq!((&*shown, ends), ("streamed-wordsstreamed-wordsDone.", 1));
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_deploy_that_adds_a_hook_a_timeout_and_a_tool_leaves_no_call_stuck() {
    let mut fleet = Fleet::new().await;
    fleet.setup.grace_ms = 0;
    let old = fleet.worker();
    let waiting = fleet.start("waiting", json!({"tool": "pay", "steps": 1})).await;
    let request = first_pending(&waiting).await;
    let sessions = Vec::from_iter((0..10).map(|number| number.to_string()));
    let mut calls =
        join_all(sessions.iter().map(|id| fleet.start(id, json!({"steps": 4, "gate": 2})))).await;
    for session in &sessions {
        fleet.notes.wait(&format!("asked-{session}"), 2).await;
    }

    // Both releases run for a while.
    fleet.setup.is_new = true;
    let new = fleet.worker();
    fleet.notes.wait("workers", 2).await;
    waiting.answer(request.id(), Answer::approve()).await.unwrap();
    old.stop().await;
    fleet.notes.add("open", "");
    calls.extend([waiting, fleet.start("new", json!({"tool": "new", "steps": 1})).await]);
    for call in &calls {
        assert_eq!(end(call).await.text(), "Done.");
    }
    let hooked = fleet.notes.read("hooked");
    for session in &sessions {
        let checks = hooked.iter().filter(|hooked| *hooked == session).count();
        assert_eq!((fleet.notes.read(&format!("ran-{session}")).len(), checks), (4, 3));
    }
    assert_eq!(fleet.notes.read("ran-new").len(), 1);

    // A call that has met the new hook waits out a worker that lacks it.
    let guarded = fleet.start("watched", json!({"tool": "pay", "steps": 1})).await;
    let request = first_pending(&guarded).await;
    new.stop().await;
    let old = Process::start(&Setup { is_new: false, ..fleet.setup.clone() });
    let roll_forward = async {
        let is_retried = || fleet.notes.read("events-watched").concat().contains("discard");
        eventually("a second attempt", async || is_retried().then_some(())).await;
        assert!(fleet.notes.read("ran-watched").is_empty());
        old.stop().await;
        fleet.worker()
    };
    let (answered, _new) =
        join(guarded.answer(request.id(), Answer::approve()), roll_forward).await;
    answered.unwrap();
    assert_eq!((end(&guarded).await.text(), fleet.notes.read("ran-watched").len()), ("Done.", 1));
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_lost_worker_repeats_none_of_a_childs_finished_steps() {
    let fleet = Fleet::new().await;
    let input = json!({"steps": 5, "gate": 4}).to_string();
    let plan = json!({"tool": "child", "steps": 1, "input": input}).to_string();
    let call = Call::new("parent", "tree", plan).heartbeat_timeout(Duration::from_secs(5));
    let (killed, call) = (fleet.worker(), fleet.client.start(call).await.unwrap());
    fleet.notes.wait("asked-tree", 5).await;
    killed.kill().await;
    fleet.notes.add("open", "");
    let _next = fleet.worker();

    assert_eq!(end(&call).await.text(), "Done.");
    assert_eq!(fleet.notes.read("asked-tree"), ["1", "1", "2", "3", "4", "4", "5", "6", "2"]);
    assert_eq!(fleet.notes.read("ran-tree").len(), 5);
}

#[tokio::test]
#[ignore = "needs Temporal and PostgreSQL"]
async fn a_cancel_stops_a_running_turn_with_no_heartbeat() {
    let fleet = Fleet::new().await;
    // No heartbeat is sent before the limit on a stuck call has passed.
    let call =
        call("quiet", json!({"steps": 1, "gate": 1})).heartbeat_timeout(Duration::from_hours(2));
    let (_worker, call) = (fleet.worker(), fleet.client.start(call).await.unwrap());
    fleet.notes.wait("asked-quiet", 1).await;
    call.cancel().await.unwrap();

    assert_eq!(unanswered(&call).await.status(), InvokeStatus::Cancelled);
    fleet.record("interrupted", "quiet").await;
}
