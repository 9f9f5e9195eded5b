//! Replicas that recover calls by themselves.

use futures::future::select;
use invocant::guardrail::Guardrail;
use invocant::store::{FindSessions, HistoryStore, InMemoryStore, Session};

use crate::commands::one_by_one;
use crate::durable_children::delegate;
use crate::prelude::*;
use crate::reaching::{gate, replicas};
use crate::refunds::{asking, billing, refund, refund_of, resume, waiting};
use crate::stores::{Late, Stale, stored};

in_simulated_time!(
    a_follow_up_that_a_recovered_call_never_takes_is_read_back,
    one_of_two_replicas_finishes_a_call_that_was_handed_over,
    a_dropped_or_declined_call_is_left_alone,
    a_suspended_call_goes_on_once_it_is_answered,
    compacting_does_not_revive_a_dropped_call,
    a_stop_that_came_too_late_for_the_last_call_does_not_swallow_the_next,
    an_answer_that_loses_to_an_invocations_is_refused,
    so_is_one_for_a_call_that_was_killed_while_it_waited,
    so_is_one_for_a_stopped_call_that_is_tried_again_meanwhile,
    an_answer_wins_over_one_that_is_still_with_the_guardrails,
    no_message_waits_for_a_call_that_an_undo_has_opened,
    a_message_that_waits_through_a_deploy_stays_behind_its_call,
    a_message_goes_ahead_of_a_call_that_every_replica_declines,
    a_message_stays_behind_a_call_that_is_handed_over_twice,
    a_message_that_waits_for_a_recovery_does_not_bring_back_a_deleted_session,
    nor_does_it_enter_a_new_session_of_that_name,
    a_reply_that_waits_for_a_child_still_counts_after_a_kill,
    so_does_one_that_is_paused_or_has_to_be_repaired,
);
everywhere!(
    deaths_with_an_answer_between_them_do_not_add_up,
    a_call_that_its_caller_drops_and_resumes_has_not_died,
    a_call_that_dies_three_times_with_no_progress_is_failed
);

/// Runs `keep_recovering` for ten seconds, and logs the data of each call that it is asked about.
async fn recovering(host: &Host, runtime: &Runtime, asked: &Log<Value>) {
    let recovering = runtime.keep_recovering(|call, invocation| {
        asked.push(call.data().clone());
        ready((call.data() != "decline").then_some(invocation))
    });
    select(Box::pin(recovering), host.executor().sleep(SECOND * 10)).await;
}

async fn one_of_two_replicas_finishes_a_call_that_was_handed_over(host: Host) {
    let (started, open, asked) = (Signal::default(), Signal::default(), Log::default());
    let model = script![calls(&["gate"]), done()];
    let top = || agent(model.clone()).tool(gate(&started, &open));
    let (old, first, store) = replicas(&host, top());
    let second = stored(&host, store.clone(), &top().build().unwrap());
    let call = old.invoke(go().session_id("s").data(json!("ada")));
    let deploy = started.wait().then(|()| old.shutdown(SECOND)).map(|_| open.set());
    let replicas = join(recovering(&host, &first, &asked), recovering(&host, &second, &asked));
    assert_eq!(
        join(join(call, deploy), replicas).await.0.0.unwrap_err().kind(),
        InvokeErrorKind::ShuttingDown
    );

    assert_eq!(texts(&store.read(Session::new("s")).await.unwrap()), ["Go.", "", "open", "Done."]);
    assert_eq!((model.requests().len(), &asked.take()[0]), (2, &json!("ada")));
    assert!(old.keep_recovering(|_, _| ready(None)).await.is_ok());
}

async fn a_dropped_or_declined_call_is_left_alone(host: Host) {
    let (started, asked) = (Signal::default(), Log::default());
    let (old, new, store) = replicas(&host, calling(gate(&started, &Signal::default())));
    started.drive(&mut old.invoke(go().session_id("dropped"))).await;
    drop(join(old.invoke(go().session_id("s").data(json!("decline"))), old.shutdown(SECOND)).await);
    recovering(&host, &new, &asked).await;
    assert_eq!(asked.take(), ["decline"]);
    assert_eq!(store.find(FindSessions::new(9).abandoned()).await.unwrap().len(), 2);
}

async fn a_suspended_call_goes_on_once_it_is_answered(host: Host) {
    let (paid, asked) = (Log::default(), Log::default());
    let (here, there, _) = replicas(&host, billing(asking([refund_of(80)]), &paid));
    let id = &waiting(here.invoke(go().session_id("s")).await)[0];
    let session = here.session("s");
    let answer = host.executor().sleep(SECOND * 5).then(|()| session.answer(id, Answer::approve()));
    join(recovering(&host, &there, &asked), answer).await.1.unwrap();
    assert_eq!((paid.take(), asked.take().len()), (vec![80], 1));
}

async fn a_call_that_dies_three_times_with_no_progress_is_failed(host: Host) {
    let model = ScriptedModel::from_fn(|_| Step::stall()).recording();
    let (here, _, _) = replicas(&host, agent(model.clone()));
    for (number, call) in
        [go(), Invocation::recover("agent"), Invocation::recover("agent")].into_iter().enumerate()
    {
        let mut call = here.invoke(call.session_id("s"));
        while model.requests().len() == number {
            assert!((&mut call).now_or_never().is_none());
        }
    }
    let error = here.invoke(Invocation::recover("agent").session_id("s")).await.unwrap_err();
    assert_eq!((error.kind(), model.requests().len()), (InvokeErrorKind::Crashed, 3));
    assert!(here.invoke(resume().session_id("s")).now_or_never().is_none());
}

async fn a_follow_up_that_a_recovered_call_never_takes_is_read_back(host: Host) {
    let top = agent(script![asking([refund_of(80)]), refusal()])
        .tool(refund(&Log::default()).needs_approval());
    let (here, there, _) = replicas(&host, top);
    let call = here.invoke(go().session_id("s"));
    call.control().follow_up("Then this.").unwrap();
    here.session("s").answer(&waiting(call.await)[0], Answer::approve()).await.unwrap();
    recovering(&host, &there, &Log::default()).await;
    assert_eq!(here.session("s").take_undelivered().await.unwrap(), ["Then this.".into()]);
}

async fn compacting_does_not_revive_a_dropped_call(host: Host) {
    let (started, asked) = (Signal::default(), Log::default());
    let stalled = started.clone();
    let model = ScriptedModel::from_fn(move |request| match request.messages().last() {
        Some(last) if last.text() == "Stall." => {
            stalled.set();
            Step::stall()
        }
        _ => Reply::text("Done. ".repeat(100)).into(),
    });
    let summarize = middleware::Summarize::new(script![Reply::text("A summary.")], 100_000);
    let (here, there, _) = replicas(&host, agent(model).middleware(summarize));
    for _ in 0..3 {
        here.invoke(go().session_id("s")).await.unwrap();
    }
    started.drive(&mut here.invoke(Invocation::new("agent", "Stall.").session_id("s"))).await;
    here.compact(Invocation::new("agent", "").session_id("s")).await.unwrap();
    recovering(&host, &there, &asked).await;
    assert!(asked.take().is_empty());
}

async fn a_call_that_its_caller_drops_and_resumes_has_not_died(host: Host) {
    let model = one_by_one([Step::stall(), Step::stall(), Step::stall(), done().into()]);
    let (here, _, _) = replicas(&host, agent(model.clone()));
    for (number, call) in [go(), resume(), resume()].into_iter().enumerate() {
        let mut call = here.invoke(call.session_id("s"));
        while model.requests().len() == number {
            assert!((&mut call).now_or_never().is_none());
        }
    }
    let output = here.invoke(Invocation::recover("agent").session_id("s")).await.unwrap();
    assert_eq!(output.text(), "Done.");
}

async fn deaths_with_an_answer_between_them_do_not_add_up(host: Host) {
    let model =
        one_by_one([Step::stall(), Step::stall(), done().into(), Step::stall(), done().into()]);
    let (here, _, _) = replicas(&host, agent(model.clone()));
    let recover = || Invocation::recover("agent").session_id("s");
    for (requests, call) in [(1, go().session_id("s")), (2, recover()), (4, recover())] {
        let mut call = here.invoke(call);
        if requests == 4 {
            call.control().follow_up("And then?").unwrap();
        }
        while model.requests().len() < requests {
            assert!((&mut call).now_or_never().is_none());
        }
    }
    assert_eq!(here.invoke(recover()).await.unwrap().text(), "Done.");
}

/// Hands a call over while another replica has a message waiting, and gives the texts that are stored.
async fn message_during_deploy(host: &Host, data: &str) -> Vec<String> {
    let (started, open, asked) = (Signal::default(), Signal::default(), Log::default());
    let model = script![calls(&["gate"]), done(), Reply::text("Again.")];
    let (old, new, store) = replicas(host, agent(model).tool(gate(&started, &open)));
    let call = old.invoke(go().session_id("s").data(json!(data)));
    let message = async {
        started.wait().await;
        let second = new.invoke(Invocation::new("agent", "And?").session_id("s"));
        join(second, old.shutdown(SECOND).map(|_| open.set())).await.0.unwrap();
    };
    drop(join(join(call, message), recovering(host, &new, &asked)).await);
    let stored = store.read(Session::new("s")).await.unwrap();
    texts(&stored).into_iter().map(str::to_owned).collect()
}

async fn a_message_that_waits_through_a_deploy_stays_behind_its_call(host: Host) {
    let texts = message_during_deploy(&host, "ada").await;
    assert_eq!(texts, ["Go.", "", "open", "Done.", "And?", "Again."]);
}

async fn a_message_goes_ahead_of_a_call_that_every_replica_declines(host: Host) {
    assert_eq!(message_during_deploy(&host, "decline").await[3..], ["And?", "Done."]);
}

async fn an_answer_that_loses_to_an_invocations_is_refused(host: Host) {
    let (paid, store) = (Log::default(), Late::new(&host));
    let agent = billing(asking([refund_of(80)]), &paid).build().unwrap();
    let runtime = stored(&host, store.clone(), &agent);
    let id = &waiting(runtime.invoke(go().session_id("s")).await)[0];

    // After one poll the invocation has read the inbox, and has not yet saved its approval.
    let mut approval = runtime.invoke(resume().session_id("s").answer(id, Answer::approve()));
    assert!((&mut approval).now_or_never().is_none());
    assert_eq!(store.read(Session::new("s")).await.unwrap().pending().len(), 1);

    let session = runtime.session("s");
    let (denied, approved) = join(session.answer(id, Answer::deny("No.")), approval).await;
    assert!(denied.unwrap_err().to_string().contains("the first one wins"));
    assert_eq!((approved.is_ok(), paid.take()), (true, vec![80]));
}

async fn so_is_one_for_a_call_that_was_killed_while_it_waited(host: Host) {
    let (paid, store) = (Log::default(), Late::new(&host));
    let agent = billing(asking([refund_of(80)]), &paid).build().unwrap();
    let [here, there] = [(); 2].map(|()| stored(&host, store.clone(), &agent));
    let call = here.invoke(go().session_id("s").wait_for_answers(SECOND * 600));
    drop(select(call, host.executor().sleep(SECOND * 10)).await);
    let request = store.read(Session::new("s")).await.unwrap().pending().remove(0);

    let approve = resume().session_id("s").answer(request.id(), Answer::approve());
    let mut approval = here.invoke(approve);
    assert!((&mut approval).now_or_never().is_none());
    let session = there.session("s");
    let (denied, approved) =
        join(session.answer(request.id(), Answer::deny("No.")), approval).await;
    assert!(denied.unwrap_err().to_string().contains("the first one wins"));
    assert_eq!((approved.is_ok(), paid.take()), (true, vec![80]));
}

async fn so_is_one_for_a_stopped_call_that_is_tried_again_meanwhile(host: Host) {
    let agent = billing(asking([refund_of(80)]), &Log::default()).build().unwrap();
    let store = InMemoryStore::new();
    let here = stored(&host, store.clone(), &agent);
    let there = stored(&host, Stale(store.clone(), host.executor()), &agent);
    let mut call = here.invoke(go().session_id("s").wait_for_answers(SECOND * 600));
    drop(select(&mut call, host.executor().sleep(SECOND)).await);
    call.control().cancel();
    assert_eq!(call.await.unwrap_err().kind(), InvokeErrorKind::Cancelled);
    let request = store.read(Session::new("s")).await.unwrap().pending().remove(0);

    let session = there.session("s");
    let again = host.executor().sleep(SECOND / 2).then(|()| here.invoke(resume().session_id("s")));
    let (denied, again) = join(session.answer(request.id(), Answer::deny("No.")), again).await;
    assert_eq!(denied.unwrap_err().kind(), invocant::session::SessionErrorKind::NoCall);
    assert_eq!(waiting(again), [request.id()]);
}

async fn an_answer_wins_over_one_that_is_still_with_the_guardrails(host: Host) {
    let (paid, executor) = (Log::default(), host.executor());
    let slow = Guardrail::new(move |message| executor.sleep(SECOND * 3).map(|()| Ok(message)));
    let (here, there, _) = replicas(&host, billing(asking([refund_of(80)]), &paid).guardrail(slow));
    let id = &waiting(here.invoke(go().session_id("s")).await)[0];

    // The denial's reason is with the guardrail for three seconds, and the approval arrives just before their end.
    let session = there.session("s");
    let approve = Invocation::new("agent", "Yes.").session_id("s").answer(id, Answer::approve());
    let approval = host.executor().sleep(SECOND * 29 / 10).then(|()| here.invoke(approve));
    let (denied, approved) = join(session.answer(id, Answer::deny("No.")), approval).await;
    assert_eq!(approved.unwrap_err().kind(), InvokeErrorKind::InvalidAnswer);
    assert_eq!((denied.is_ok(), paid.take()), (true, vec![]));
}

async fn no_message_waits_for_a_call_that_an_undo_has_opened(host: Host) {
    let (started, open) = (Signal::default(), Signal::default());
    let top = agent(script![calls(&["gate"]), done()]).tool(gate(&started, &open));
    let (here, _, store) = replicas(&host, top);
    let mut call = here.invoke(go().session_id("s"));
    started.drive(&mut call).await;
    call.control().steer("Now.").unwrap();
    open.set();
    call.await.unwrap();
    store.undo(Session::new("s")).await.unwrap();

    let next = here.invoke(go().session_id("s").timeout(SECOND));
    assert_eq!(
        join(recovering(&host, &here, &Log::default()), next).await.1.unwrap().text(),
        "Done."
    );
}

async fn a_message_stays_behind_a_call_that_is_handed_over_twice(host: Host) {
    let (started, open) = (Signal::default(), Signal::default());
    let model = script![calls(&["gate"]), done(), Reply::text("Again.")];
    let top = agent(model).tool(gate(&started, &open)).build().unwrap();
    let store = InMemoryStore::new();
    let [first, second, new] = [(); 3].map(|()| stored(&host, store.clone(), &top));
    let deploy = async {
        started.wait().then(|()| first.shutdown(SECOND)).await;
        host.executor().sleep(SECOND * 2).then(|()| second.shutdown(SECOND)).await;
        open.set();
    };
    let message =
        started.wait().then(|()| new.invoke(Invocation::new("agent", "And?").session_id("s")));
    // The new replica is slower to prepare a call, so the other old one gets it first.
    let slow = new.keep_recovering(|_, call| host.executor().sleep(SECOND).map(|()| Some(call)));
    let slow = select(Box::pin(slow), host.executor().sleep(SECOND * 10));
    let calls = join(first.invoke(go().session_id("s")), message);
    drop(join(join(calls, deploy), join(slow, recovering(&host, &second, &Log::default()))).await);
    let stored = store.read(Session::new("s")).await.unwrap();
    assert_eq!(texts(&stored), ["Go.", "", "open", "Done.", "And?", "Again."]);
}

async fn a_message_that_waits_for_a_recovery_does_not_bring_back_a_deleted_session(host: Host) {
    let (old, new, store) = replicas(&host, calling(gate(&Signal::default(), &Signal::default())));
    drop(join(old.invoke(go().session_id("s").data(json!("decline"))), old.shutdown(SECOND)).await);
    let delete = host.executor().sleep(SECOND).then(|()| store.delete(Session::new("s")));
    let message = join(new.invoke(go().session_id("s")), delete);
    let (result, deleted) = join(recovering(&host, &new, &Log::default()), message).await.1;
    deleted.unwrap();
    assert_eq!(result.unwrap_err().kind(), InvokeErrorKind::Store);
    assert!(store.find(FindSessions::new(9)).await.unwrap().is_empty());
}

async fn nor_does_it_enter_a_new_session_of_that_name(host: Host) {
    let (old, new, store) = replicas(&host, calling(gate(&Signal::default(), &Signal::default())));
    drop(join(old.invoke(go().session_id("s").data(json!("decline"))), old.shutdown(SECOND)).await);
    let other = stored(&host, store.clone(), &agent(script![done()]).build().unwrap());
    // Both happen between two of the waiting message's looks.
    let remake = async {
        host.executor().sleep(SECOND * 21 / 20).await;
        store.delete(Session::new("s")).await.unwrap();
        other.invoke(Invocation::new("agent", "Anew.").session_id("s")).await.unwrap();
    };
    let message = join(new.invoke(go().session_id("s")), remake);
    let (result, ()) = join(recovering(&host, &new, &Log::default()), message).await.1;
    assert_eq!(result.unwrap_err().kind(), InvokeErrorKind::Store);
    assert_eq!(texts(&store.read(Session::new("s")).await.unwrap()), ["Anew.", "Done."]);
}

async fn a_stop_that_came_too_late_for_the_last_call_does_not_swallow_the_next(host: Host) {
    let (paid, store) = (Log::default(), Late::new(&host));
    let model = script![asking([refund_of(80)]), asking([refund_of(90)])];
    let top = agent(model).tool(refund(&paid).needs_approval()).build().unwrap();
    let runtime = stored(&host, store.clone(), &top);
    let id = &waiting(runtime.invoke(go().session_id("s")).await)[0];

    // The first stop is posted while the append that ends the last call and begins the next is under way.
    let next = runtime.invoke(go().session_id("s").answer(id, Answer::approve()));
    let session = runtime.session("s");
    let stop = host.executor().sleep(SECOND * 5 / 2).then(|()| session.cancel());
    let (next, stopped) = join(next, stop).await;
    assert_eq!((waiting(next).len(), stopped.unwrap(), paid.take()), (1, true, vec![80]));

    assert!(session.cancel().await.unwrap());
    assert!(store.read(Session::new("s")).await.unwrap().pending().is_empty());
}

async fn a_reply_that_waits_for_a_child_still_counts_after_a_kill(host: Host) {
    let open = Signal::default();
    let child = Agent::builder("child", script![calls(&["gate"]), done()]);
    let child = child.tool(gate(&Signal::default(), &open)).build().unwrap();
    let waits = Step::from(Reply::text("Waiting.").with_usage(Usage::new(100, 1))).after(SECOND);
    let top = agent(script![asking([delegate("child")]), waits, done()]);
    let top = top.tool(child.as_background_tool()).build().unwrap();
    let runtime = stored(&host, InMemoryStore::new(), &top);
    drop(select(runtime.invoke(go().session_id("s")), host.executor().sleep(SECOND * 2)).await);
    open.set();
    let output = runtime.invoke(Invocation::recover("agent").session_id("s")).await.unwrap();
    assert_eq!(output.total_metrics().input_tokens(), 10 + 100);
}

async fn so_does_one_that_is_paused_or_has_to_be_repaired(host: Host) {
    for first in [Reply::text("").with_finish(Finish::Paused), Reply::text("No JSON.")] {
        let model = one_by_one([first.into(), Step::stall(), Reply::text("{}").into()]);
        let runtime = stored(&host, InMemoryStore::new(), &agent(model).build().unwrap());
        let call = |call: Invocation| {
            runtime.invoke_structured::<serde_json::Map<String, Value>>(call.session_id("s"))
        };
        drop(select(call(go()), host.executor().sleep(SECOND)).await);
        let output = call(Invocation::recover("agent")).await.unwrap();
        assert_eq!(output.total_metrics().llm_calls(), 2);
    }
}
