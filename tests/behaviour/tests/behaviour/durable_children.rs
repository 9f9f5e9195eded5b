//! Children whose steps are saved as their parent's are.

use invocant::engine::{Turn, TurnOutcome};
use invocant::store::{HistoryStore, InMemoryStore, ReadLog, Session};

use crate::prelude::*;
use crate::refunds::{approve, asking, refund, refund_of, resume, waiting};
use crate::stores::stored;

everywhere!(
    a_child_that_makes_progress_outlives_any_number_of_kills,
    a_child_that_makes_no_progress_is_given_up,
    a_cancelled_child_goes_on_at_a_resume_and_is_told_of_at_a_new_message,
    a_denial_with_a_message_ends_the_child,
    a_childs_results_are_stored_once_however_often_it_waits,
    a_later_call_does_not_read_the_children_that_have_ended,
    a_childs_progress_shows_in_its_parents_tool_call,
    an_engines_turn_takes_one_step_of_a_child,
    an_edit_tells_of_the_tools_that_a_child_ran,
);
in_simulated_time!(a_shutdown_hands_a_child_over_with_its_parent);

pub fn delegate(to: &str) -> ToolCall {
    ToolCall::new("", to, r#"{"input":"Go."}"#)
}

/// The agent `agent`, over `middle`, over `child`.
fn three_deep(child: AgentBuilder) -> Agent {
    let middle =
        Agent::builder("middle", script![asking([delegate("clerk")]), Reply::text("It is paid.")]);
    let middle = middle.tool(child.build().unwrap().as_tool()).build().unwrap();
    agent(script![asking([delegate("middle")]), done(), Reply::text("Again.")])
        .tool(middle.as_tool())
        .build()
        .unwrap()
}

/// Pays 1 to `steps` euros, one a turn. Once for each of `stalls`, it sets that signal and never answers.
fn paying(steps: u32, stalls: Vec<(u32, Signal)>) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| {
        let paid =
            request.messages().iter().filter(|it| it.as_tool_result().is_some()).count() as u32;
        match stalls.iter().find(|(at, signal)| *at == paid && !signal.is_set()) {
            Some((_, signal)) => {
                signal.set();
                Step::stall()
            }
            None if paid < steps => asking([refund_of(paid + 1)]).into(),
            None => Reply::text("Paid.").with_usage(Usage::new(10, 5)).into(),
        }
    })
}

/// Drops the call once it has saved all that came before `signal`, which is what a kill leaves.
async fn kill_at(signal: &Signal, runtime: &Runtime, invocation: Invocation) {
    signal.drive(&mut runtime.invoke(invocation.session_id("s"))).await;
}

async fn a_child_that_makes_progress_outlives_any_number_of_kills(host: Host) {
    let (paid, stalls) = (Log::default(), Vec::from_iter((2..7).map(|at| (at, Signal::default()))));
    let top = three_deep(Agent::builder("clerk", paying(7, stalls.clone())).tool(refund(&paid)));
    let runtime = stored(&host, InMemoryStore::new(), &top);
    for (at, signal) in &stalls {
        kill_at(signal, &runtime, if *at == 2 { go() } else { Invocation::recover("agent") }).await;
    }
    let output = runtime.invoke(Invocation::recover("agent").session_id("s")).await.unwrap();
    assert_eq!(
        (results(output.conversation()), paid.take()),
        (vec!["It is paid."], Vec::from_iter(1..=7))
    );
    // Eight replies of the clerk's, and one of each call above it, report their usage.
    assert!(output.total_metrics().output_tokens() >= 10 * 5);
    let clerk = output.conversation().children()[0].conversation().children().remove(0);
    assert_eq!((clerk.agent_id(), results(clerk.conversation()).len()), ("clerk", 7));
}

async fn a_child_that_makes_no_progress_is_given_up(host: Host) {
    let (paid, stalls) = (Log::default(), Vec::from_iter((0..4).map(|_| (1, Signal::default()))));
    let child =
        Agent::builder("clerk", paying(2, stalls.clone())).tool(refund(&paid)).build().unwrap();
    let top =
        agent(script![asking([delegate("clerk")]), done()]).tool(child.as_tool()).build().unwrap();
    let runtime = stored(&host, InMemoryStore::new(), &top);
    for (number, (_, signal)) in stalls.iter().enumerate() {
        kill_at(signal, &runtime, if number == 0 { go() } else { resume() }).await;
    }
    let output = runtime.invoke(resume().session_id("s")).await.unwrap();
    let told = format!("{INTERRUPTED}\nThe agent clerk had called: refund (1 done).");
    assert_eq!((results(output.conversation()), paid.take()), (vec![&*told], vec![1]));
}

async fn a_cancelled_child_goes_on_at_a_resume_and_is_told_of_at_a_new_message(host: Host) {
    for goes_on in [true, false] {
        for thread in Thread::both(&host) {
            let (paid, stalled, token) =
                (Log::default(), Signal::default(), CancellationToken::new());
            let top = three_deep(
                Agent::builder("clerk", paying(3, vec![(2, stalled.clone())])).tool(refund(&paid)),
            );
            let agents = [&top];
            let call = thread.call(&agents, go().cancellation_token(token.clone()));
            let error = join(call, stalled.wait().map(|()| token.cancel())).await.0.unwrap_err();
            let transcript = error.conversation().children()[0].conversation().children().remove(0);
            assert_eq!(results(transcript.conversation()), ["paid 1", "paid 2"]);

            let next = if goes_on { resume() } else { Invocation::new("agent", "And?") };
            let output = thread.call(&[&top], next).await.unwrap();
            let told = format!(
                "{INTERRUPTED}\nThe agent middle had called: clerk (1 interrupted), refund (2 done)."
            );
            let expected = if goes_on {
                (vec!["It is paid."], vec![1, 2, 3])
            } else {
                (vec![&*told], vec![1, 2])
            };
            assert_eq!((results(output.conversation()), paid.take()), expected);
        }
    }
}

async fn a_denial_with_a_message_ends_the_child(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, model) = (Log::default(), paying(9, Vec::new()).recording());
        let top =
            three_deep(Agent::builder("clerk", model.clone()).tool(refund(&paid).needs_approval()));
        let id = &waiting(thread.call(&[&top], go()).await)[0];
        let never_mind = Invocation::new("agent", "Never mind.").answer(id, Answer::deny("no"));
        let output = thread.call(&[&top], never_mind).await.unwrap();
        assert_eq!((output.text(), paid.take(), model.requests().len()), ("Done.", vec![], 1));
        assert!(results(output.conversation())[0].ends_with("refund (1 denied)."));
    }
}

async fn a_childs_results_are_stored_once_however_often_it_waits(host: Host) {
    let read = Tool::new("refund", "", |_: Value| ready(Ok("x".repeat(20_000)))).needs_approval();
    let worker =
        |id| Agent::builder(id, paying(12, Vec::new())).tool(read.clone()).build().unwrap();
    let parent =
        agent(script![asking([delegate("clerk")]), done()]).tool(worker("clerk").as_tool());
    let bytes = async |thread: Thread, top: &Agent| {
        let mut outcome = thread.call(&[top], go()).await;
        while outcome.is_err() {
            outcome = thread.call(&[top], approve(&waiting(outcome)[0])).await;
        }
        thread.kept().await.len()
    };
    let parent = parent.build().unwrap();
    for (first, second) in Thread::both(&host).into_iter().zip(Thread::both(&host)) {
        let (alone, in_child) =
            (bytes(first, &worker("agent")).await, bytes(second, &parent).await);
        assert!(alone < in_child && in_child * 10 < alone * 11, "{alone} and {in_child}");
    }
}

async fn a_later_call_does_not_read_the_children_that_have_ended(host: Host) {
    let (store, paid) = (InMemoryStore::new(), Log::default());
    let top = three_deep(Agent::builder("clerk", paying(3, Vec::new())).tool(refund(&paid)));
    let runtime = stored(&host, store.clone(), &top);
    runtime.invoke(go().session_id("s")).await.unwrap();
    let later = runtime.invoke(go().session_id("s")).await.unwrap();
    assert!(later.conversation().children().is_empty());
    assert_eq!(store.read(Session::new("s")).await.unwrap().children()[0].agent_id(), "middle");
    let log = store.read_log(ReadLog::new(Session::new("s"))).await.unwrap();
    assert_eq!(log.version(), 6);
}

async fn a_childs_progress_shows_in_its_parents_tool_call(host: Host) {
    let top =
        three_deep(Agent::builder("clerk", paying(1, Vec::new())).tool(refund(&Log::default())));
    let events: Vec<Event> =
        host.builder().build().unwrap().invoke_stream(Invocation::new(top, "Go.")).collect().await;
    let progress = events.iter().filter_map(|event| match event.kind() {
        EventKind::ToolProgress { name, progress, .. } if name == "middle" => {
            Some(json!([progress["child"]["agent"], progress["child"]["tools"]]))
        }
        _ => None,
    });
    let expected =
        json!([["middle", ["clerk"]], ["clerk", ["refund"]], ["clerk", []], ["middle", []]]);
    assert_eq!(Value::from_iter(progress), expected);
}

async fn an_engines_turn_takes_one_step_of_a_child(host: Host) {
    let (paid, hooked) = (Log::default(), Log::default());
    let top = three_deep(Agent::builder("clerk", paying(4, Vec::new())).tool(refund(&paid)));
    let runtime = stored(&host, InMemoryStore::new(), &top);
    runtime.set_hooks([logging_hook(&hooked, "hook")]);
    let (mut steered, mut turns) = (None, Vec::new());
    loop {
        let turn = Turn::new("a queue", "job").after(steered);
        let output = runtime.invoke_turn(go().session_id("s"), turn).await.unwrap();
        turns.push(paid.take());
        steered = output.steering_taken();
        if *output.value() == TurnOutcome::Completed {
            break;
        }
    }
    assert_eq!(turns[..4], [[1], [2], [3], [4]]);
    assert_eq!((turns.concat().len(), hooked.take().len()), (4, 6));
}

async fn an_edit_tells_of_the_tools_that_a_child_ran(host: Host) {
    for thread in Thread::both(&host) {
        let top = three_deep(
            Agent::builder("clerk", paying(1, Vec::new())).tool(refund(&Log::default())),
        );
        thread.call(&[&top], go().client_message_id("m1")).await.unwrap();
        let output =
            thread.call(&[&top], Invocation::new("agent", "No.").replacing("m1")).await.unwrap();
        assert!(texts(output.conversation())[1].ends_with("clerk, middle, refund."));
    }
}

async fn a_shutdown_hands_a_child_over_with_its_parent(host: Host) {
    let (store, paid, stalled) = (InMemoryStore::new(), Log::default(), Signal::default());
    let clerk = Agent::builder("clerk", paying(3, vec![(2, stalled.clone())])).tool(refund(&paid));
    let top = three_deep(clerk.max_turns(4));
    let runtime = stored(&host, store.clone(), &top);
    let shutdown = stalled.wait().then(|()| runtime.shutdown(SECOND));
    let (outcome, report) = join(runtime.invoke(go().session_id("s")), shutdown).await;
    assert_eq!(
        (outcome.unwrap_err().kind(), report.handed_over().len()),
        (InvokeErrorKind::ShuttingDown, 1)
    );

    assert!(report.cancelled().is_empty());
    let output = stored(&host, store, &top)
        .invoke(Invocation::recover("agent").session_id("s"))
        .await
        .unwrap();
    assert_eq!((results(output.conversation()), paid.take()), (vec!["It is paid."], vec![1, 2, 3]));
}
