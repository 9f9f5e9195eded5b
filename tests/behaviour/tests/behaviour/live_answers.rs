//! Answers that come while a call runs.

use invocant::guardrail::{Guardrail, Refusal};

use crate::durable_children::delegate;
use crate::prelude::*;
use crate::refunds::{approve, asking, billing, refund, refund_of, waiting};

everywhere!(
    a_message_that_waited_for_answers_has_its_own_counts_and_budget,
    one_child_is_answered_while_its_sibling_still_runs,
    a_childs_tool_is_answered_while_its_other_tool_still_runs,
    the_first_answer_wins_and_a_bad_one_names_its_fault,
    a_refused_answer_leaves_its_request_open,
    a_cancel_at_a_request_holds_up_no_new_message,
    a_call_that_resumes_shows_its_open_requests_and_waits,
);
on_executors!(an_answer_that_races_the_suspension_is_taken_exactly_once);
in_simulated_time!(a_call_waits_so_long_for_answers_and_then_suspends);

/// The tool `slow`, which ends only after a refund has been paid.
fn slow_and_refund(paid: &Log<u32>) -> [Tool; 2] {
    let (is_paid, inner) = (Signal::default(), refund(paid));
    let slow = tool("slow", &is_paid, |is_paid| async move {
        is_paid.wait().map(|()| Ok("slow".to_owned())).await
    });
    let pay = Tool::new("refund", "", move |arguments: Value| {
        let (inner, is_paid) = (inner.clone(), is_paid.clone());
        async move { inner.call(&arguments.to_string()).await.inspect(|_| is_paid.set()) }
    });
    [slow, pay.needs_approval()]
}

/// Approves each request as it comes, and gives the call's events.
async fn approving(mut stream: InvokeStream) -> (Vec<Event>, InvokeOutput) {
    let mut events = Vec::new();
    while let Some(event) = stream.next().await {
        if let EventKind::Request { request, .. } = event.kind() {
            stream.answer(request.id(), Answer::approve()).unwrap();
        }
        events.push(event);
    }
    (events, stream.output().await.unwrap())
}

pub async fn next_request(stream: &mut InvokeStream) -> String {
    loop {
        if let EventKind::Request { request, .. } = stream.next().await.unwrap().kind() {
            return request.id().to_owned();
        }
    }
}

async fn one_child_is_answered_while_its_sibling_still_runs(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, hooked) = (Log::default(), Log::default());
        let [slow, pay] = slow_and_refund(&paid);
        let clerk = Agent::builder("clerk", script![asking([refund_of(80)]), Reply::text("Paid.")])
            .tool(pay);
        let other =
            Agent::builder("other", script![calls(&["slow"]), Reply::text("Slow.")]).tool(slow);
        let top = agent(script![asking(["clerk", "other"].map(delegate)), done()])
            .hook(logging_hook(&hooked, "hook"));
        let top =
            top.tools([clerk, other].map(|it| it.build().unwrap().as_tool())).build().unwrap();
        let stream = thread.runtime(&[&top]).invoke_stream(thread.join(go().child_events(true)));
        let (events, output) = approving(stream).await;
        assert_eq!(
            (results(output.conversation()), paid.take()),
            (vec!["Paid.", "Slow."], vec![80])
        );
        let count = |kind| events.iter().filter(|event| type_of(event) == kind).count();
        assert_eq!([count("tool_call"), count("request"), count("request_ended")], [4, 1, 1]);
        // Only the tool that was asked about meets the hooks again.
        assert_eq!(hooked.take().len(), 5);
    }
}

async fn a_childs_tool_is_answered_while_its_other_tool_still_runs(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let both = asking([ToolCall::new("", "slow", "{}"), refund_of(80)]);
        let clerk = Agent::builder("clerk", script![both, Reply::text("Paid.")])
            .tools(slow_and_refund(&paid));
        let middle = Agent::builder(
            "middle",
            script![asking([delegate("clerk")]), Reply::text("It is paid.")],
        );
        let middle = middle.tool(clerk.build().unwrap().as_tool()).build().unwrap();
        let top = agent(script![asking([delegate("middle")]), done()])
            .tool(middle.as_tool())
            .build()
            .unwrap();
        let (_, output) = approving(thread.runtime(&[&top]).invoke_stream(thread.join(go()))).await;
        assert_eq!((results(output.conversation()), paid.take()), (vec!["It is paid."], vec![80]));
    }
}

async fn the_first_answer_wins_and_a_bad_one_names_its_fault(host: Host) {
    let paid = Log::default();
    let mut stream = host.runtime(billing(asking([refund_of(80)]), &paid)).invoke_stream(go());
    let id = next_request(&mut stream).await;
    let kind = |id: &str, answer| stream.answer(id, answer).err().map(|error| error.kind());
    assert_eq!(kind("other", Answer::approve()), Some(AnswerErrorKind::Unknown));
    assert_eq!(kind(&id, Answer::approve_with("[")), Some(AnswerErrorKind::Invalid));
    assert_eq!([kind(&id, Answer::approve()), kind(&id, Answer::approve())], [None; 2]);
    assert_eq!(kind(&id, Answer::deny("no")), Some(AnswerErrorKind::Answered));
    let control = stream.control();
    stream.output().await.unwrap();
    assert_eq!(control.answer(&id, Answer::approve()).unwrap_err().kind(), AnswerErrorKind::Closed);
    assert_eq!(paid.take(), [80]);
}

async fn a_refused_answer_leaves_its_request_open(host: Host) {
    let (paid, no_keys) = (
        Log::default(),
        Guardrail::new(|it: Content| {
            ready(if it.text().contains("sk-") { Err(Refusal::new("No keys.")) } else { Ok(it) })
        }),
    );
    let runtime = host.runtime(billing(asking([refund_of(80)]), &paid).guardrail(no_keys));
    let mut stream = runtime.invoke_stream(go());
    for answer in
        [Answer::result("sk-1"), Answer::approve_with(r#"{"euros":"many"}"#), Answer::approve()]
    {
        let id = next_request(&mut stream).await;
        stream.answer(&id, answer).unwrap();
    }
    assert_eq!(
        (results(stream.output().await.unwrap().conversation()), paid.take()),
        (vec!["paid 80"], vec![80])
    );
}

async fn a_cancel_at_a_request_holds_up_no_new_message(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let top = billing(asking([refund_of(80)]), &paid).build().unwrap();
        let mut stream =
            thread.runtime(&[&top]).invoke_stream(thread.join(go().wait_for_answers(SECOND * 600)));
        next_request(&mut stream).await;
        stream.cancel();
        assert_eq!(
            thread.keep(stream.output().await).unwrap_err().kind(),
            InvokeErrorKind::Cancelled
        );
        let output = thread.call(&[&top], Invocation::new("agent", "Never mind.")).await.unwrap();
        assert_eq!((results(output.conversation()), paid.take()), (vec![NOT_RUN], vec![]));
    }
}

async fn a_call_that_resumes_shows_its_open_requests_and_waits(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let top = billing(asking([refund_of(1), refund_of(2)]), &paid).build().unwrap();
        waiting(thread.call(&[&top], go()).await);
        let resume = thread.join(Invocation::resume("agent").wait_for_answers(SECOND * 600));
        let (_, output) = approving(thread.runtime(&[&top]).invoke_stream(resume)).await;
        assert_eq!((output.text(), paid.take()), ("Done.", vec![1, 2]));
    }
}

async fn an_answer_that_races_the_suspension_is_taken_exactly_once(host: Host) {
    for delay in 0..40 {
        let [_, thread] = Thread::both(&host);
        let (paid, ids, asked) = (Log::default(), Log::<String>::default(), Signal::default());
        let clerk = Agent::builder("clerk", script![asking([refund_of(80)]), Reply::text("Paid.")]);
        let clerk = clerk.tool(refund(&paid).needs_approval()).build().unwrap();
        let top = agent(script![asking([delegate("clerk")]), done()])
            .tool(clerk.as_tool())
            .build()
            .unwrap();
        let (tells, is_asked) = (ids.clone(), asked.clone());
        let call = thread.join(go()).on_event(move |event| {
            if let EventKind::Request { request, .. } = event.kind() {
                tells.push(request.id());
                is_asked.set();
                // Giving the core away instead would take minutes on a busy machine.
                (0..delay * 200).for_each(|_| std::hint::spin_loop());
            }
        });
        let handle = thread.runtime(&[&top]).invoke_async(call);
        asked.wait().await;
        let id = ids.take().remove(0);
        match (handle.answer(&id, Answer::approve()), handle.await) {
            (Ok(()), outcome) => drop(outcome.unwrap()),
            (Err(late), outcome) => {
                assert_eq!(
                    (late.kind(), waiting(outcome)),
                    (AnswerErrorKind::Closed, vec![id.clone()])
                );
                thread.call(&[&top], approve(&id)).await.unwrap();
            }
        }
        assert_eq!(paid.take(), [80]);
    }
}

async fn a_call_waits_so_long_for_answers_and_then_suspends(host: Host) {
    let (paid, clock) = (Log::default(), host.executor());
    let runtime = host.runtime(billing(asking([refund_of(1), refund_of(2)]), &paid));
    let mut stream = runtime.invoke_stream(go().wait_for_answers(SECOND * 60));
    let (id, start, control) = (next_request(&mut stream).await, clock.now(), stream.control());
    let answer = clock.sleep(SECOND * 50).map(|()| control.answer(&id, Answer::approve()).unwrap());
    let (outcome, ()) = join(stream.output(), answer).await;
    assert_eq!(
        (waiting(outcome).len(), paid.take(), (clock.now() - start).as_secs()),
        (1, vec![1], 110)
    );
}

async fn a_message_that_waited_for_answers_has_its_own_counts_and_budget(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let top = billing(asking([refund_of(1), refund_of(2)]), &paid).build().unwrap();
        let ids = waiting(thread.call(&[&top], go().budget(Budget::new().llm_calls(1))).await);
        let next = Invocation::new("agent", "Next.").answer(&ids[0], Answer::approve());
        let next = thread.join(next.wait_for_answers(SECOND * 600));
        let (_, output) = approving(thread.runtime(&[&top]).invoke_stream(next)).await;
        assert_eq!((output.text(), paid.take()), ("Done.", vec![1, 2]));
        assert_eq!((output.metrics().llm_calls(), output.total_metrics().llm_calls()), (1, 1));
    }
}
