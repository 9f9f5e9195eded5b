//! A new message that arrives while the last call still has tools open.

use crate::durable_children::delegate;
use crate::live_answers::next_request;
use crate::prelude::*;
use crate::reaching::gate;
use crate::refunds::{approve, asking, billing, refund, refund_of, resume, waiting};

tests_on!([simulated, bare]:
    a_tool_that_stood_behind_an_answered_one_is_given_up,
    that_tool_stays_while_another_request_waits,
    only_a_denial_is_taken_without_the_calls_hooks,
    a_child_that_is_answered_with_the_message_finishes_first,
    that_child_keeps_to_the_budget_of_its_own_call,
    the_messages_budget_is_not_spent_by_what_the_last_call_had_used,
    a_call_whose_agent_is_gone_can_be_denied_and_never_approved,
    a_killed_tool_whose_agent_is_gone_holds_up_no_message,
    a_message_that_is_turned_away_leaves_the_call_its_data_and_accounts,
    while_a_request_waits_a_stopped_child_goes_on_and_a_stopped_tool_does_not,
    an_approval_that_a_killed_call_never_used_lapses_with_the_next_message,
    the_request_of_a_cancelled_call_can_still_be_answered_or_raised_again,
    a_result_is_used_and_a_refused_question_only_while_another_request_waits,
);

fn next_message() -> Invocation {
    Invocation::new("agent", "Next.")
}

/// Asks for these refunds, and then calls `last`, which must wait for them.
fn refunds_and_then_last(sums: &[u32], paid: &Log<u32>) -> Agent {
    let calls = sums.iter().copied().map(refund_of).chain([ToolCall::new("", "last", "{}")]);
    billing(asking(calls), paid).tool(named("last").sequential()).build().unwrap()
}

fn with_own_hooks(invocation: Invocation) -> Invocation {
    invocation.context(InvokeContext::builder().hooks([logging_hook(&Log::default(), "")]).build())
}

async fn a_tool_that_stood_behind_an_answered_one_is_given_up(host: Host) {
    for thread in Thread::both(&host) {
        let agent = refunds_and_then_last(&[80], &Log::default());
        let id = &waiting(thread.call(&[&agent], go()).await)[0];
        let call = next_message().answer(id, Answer::approve());
        let output = thread.call(&[&agent], call).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "paid 80", NOT_RUN, "Next.", "Done."]);
    }
}

async fn that_tool_stays_while_another_request_waits(host: Host) {
    for thread in Thread::both(&host) {
        let agent = refunds_and_then_last(&[1, 2], &Log::default());
        let ids = waiting(thread.call(&[&agent], go()).await);
        let call = next_message().answer(&ids[0], Answer::approve());
        assert_eq!(waiting(thread.call(&[&agent], call).await), ids[1..]);
        let call = resume().answer(&ids[1], Answer::approve());
        let output = thread.call(&[&agent], call).await.unwrap();
        assert_eq!(results(output.conversation()), ["paid 1", "paid 2", "last"]);
    }
}

async fn only_a_denial_is_taken_without_the_calls_hooks(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let agent = billing(asking([1, 2].map(refund_of)), &paid).build().unwrap();
        let ids = waiting(thread.call(&[&agent], with_own_hooks(go())).await);

        let before = thread.kept().await;
        let call = next_message().answer(&ids[0], Answer::approve());
        let error = thread.call(&[&agent], call).await.unwrap_err();
        assert!(error.to_string().contains("hooks that this one lacks"), "{error}");
        assert_eq!(thread.kept().await, before);

        let deny = |id| next_message().answer(id, Answer::deny("no"));
        assert_eq!(waiting(thread.call(&[&agent], deny(&ids[0])).await), ids[1..]);
        let output = thread.call(&[&agent], deny(&ids[1])).await.unwrap();
        assert_eq!(
            texts(output.conversation())[2..],
            ["denied: no", "denied: no", "Next.", "Done."]
        );
        assert!(paid.take().is_empty());
    }
}

async fn a_child_that_is_answered_with_the_message_finishes_first(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let child = Agent::builder("clerk", script![asking([refund_of(80)]), Reply::text("Paid.")]);
        let child = child.tool(refund(&paid).needs_approval()).build().unwrap();
        let delegate = ToolCall::new("", "clerk", r#"{"input":"Go."}"#);
        let top = agent(script![asking([delegate]), done()]).tool(child.as_tool()).build().unwrap();
        let id = &waiting(thread.call(&[&top], go()).await)[0];
        let call = next_message().answer(id, Answer::approve());
        let output = thread.call(&[&top], call).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "Paid.", "Next.", "Done."]);
        assert_eq!(paid.take(), [80]);
    }
}

async fn a_call_whose_agent_is_gone_can_be_denied_and_never_approved(host: Host) {
    for thread in Thread::both(&host) {
        let other = Agent::builder("other", script![done(), done()]).build().unwrap();
        let first = asking([refund_of(1), refund_of(2), ToolCall::new("", "a", "{}")]);
        let gone = billing(first, &Log::default()).build().unwrap();
        let ids = waiting(thread.call(&[&gone], go()).await);
        let agents = [&other];
        let send =
            |id, answer| thread.call(&agents, Invocation::new("other", "Next.").answer(id, answer));
        let error = send(&ids[0], Answer::approve()).await.unwrap_err();
        assert_eq!(error.kind(), InvokeErrorKind::UnknownAgent);
        assert_eq!(waiting(send(&ids[0], Answer::deny("no")).await), ids[1..]);
        let error = thread.call(&[&gone], Invocation::recover("agent")).await.unwrap_err();
        assert_eq!(error.kind(), InvokeErrorKind::Conflict);
        let output = send(&ids[1], Answer::deny("no")).await.unwrap();
        assert_eq!(results(output.conversation()), ["denied: no", "denied: no", "a"]);
    }
}

async fn a_killed_tool_whose_agent_is_gone_holds_up_no_message(host: Host) {
    let ([_, thread], started) = (Thread::both(&host), Signal::default());
    let gone = calling(stuck(&started).idempotent()).build().unwrap();
    started.drive(&mut thread.runtime(&[&gone]).invoke(thread.join(go()))).await;
    let other = Agent::builder("other", script![done(), done()]).build().unwrap();
    let output = thread.call(&[&other], Invocation::new("other", "Next.")).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", INTERRUPTED, "Next.", "Done."]);
}

async fn a_message_that_is_turned_away_leaves_the_call_its_data_and_accounts(host: Host) {
    let [_, thread] = Thread::both(&host);
    let agent = billing(asking([1, 2].map(refund_of)), &Log::default()).build().unwrap();
    let of = |user: &str, call: Invocation| call.data(json!(user)).account(user, Budget::new());
    let ids = waiting(thread.call(&[&agent], of("ada", go())).await);
    let message = of("bob", next_message()).answer(&ids[0], Answer::approve());
    waiting(thread.call(&[&agent], message).await);
    let output = thread.call(&[&agent], approve(&ids[1])).await.unwrap();
    assert_eq!(output.conversation().last_call().unwrap().data(), Some(json!("ada")));
    assert_eq!(thread.runtime(&[&agent]).account("ada").await.unwrap().spent().llm_calls(), 2);
}

async fn while_a_request_waits_a_stopped_child_goes_on_and_a_stopped_tool_does_not(host: Host) {
    for is_child in [false, true] {
        let ([_, thread], started, open) =
            (Thread::both(&host), Signal::default(), Signal::default());
        let mut work = gate(&started, &open);
        if is_child {
            work = calling(work).build().unwrap().as_tool();
        }
        let call = if is_child { delegate("agent") } else { ToolCall::new("", "gate", "{}") };
        let model = script![asking([refund_of(1), refund_of(2), call]), done()];
        let tools = [refund(&Log::default()).needs_approval(), work];
        let top = Agent::builder("top", model).tools(tools).build().unwrap();
        let say = |text| Invocation::new("top", text);
        let mut call = thread.runtime(&[&top]).invoke(thread.join(say("Go.")));
        started.drive(&mut call).await;
        call.control().cancel();
        let error = call.await.unwrap_err();
        open.set();
        let [one, two] = [0, 1].map(|index| error.pending()[index].id());
        waiting(thread.call(&[&top], say("Next.").answer(one, Answer::approve())).await);
        let output =
            thread.call(&[&top], say("Next.").answer(two, Answer::approve())).await.unwrap();
        assert_eq!(results(output.conversation())[2], if is_child { "Done." } else { INTERRUPTED });
    }
}

async fn an_approval_that_a_killed_call_never_used_lapses_with_the_next_message(host: Host) {
    for is_in_background in [false, true] {
        let ([_, thread], paid, held) = (Thread::both(&host), Log::default(), Signal::default());
        let (asked, holds) = (Signal::default(), held.clone());
        // The second check is the one between the approval and the tool's start.
        let hook = Hook::new(move |_| {
            let stalls = asked.is_set() && !holds.is_set();
            if stalls { &holds } else { &asked }.set();
            async move { if stalls { pending().await } else { Ok(Decision::allow()) } }
        });
        let mut top = billing(asking([refund_of(80)]), &paid).hook(hook).build().unwrap();
        if is_in_background {
            let model = script![asking([delegate("agent")]), done(), done()];
            top = Agent::builder("top", model).tool(top.as_background_tool()).build().unwrap();
        }
        let id = &waiting(thread.call(&[&top], Invocation::new(top.id(), "Go.")).await)[0];
        let approval = Invocation::resume(top.id()).answer(id, Answer::approve());
        held.drive(&mut thread.runtime(&[&top]).invoke(thread.join(approval))).await;
        thread.call(&[&top], Invocation::new(top.id(), "Next.")).await.unwrap();
        assert!(paid.take().is_empty());
    }
}

async fn the_request_of_a_cancelled_call_can_still_be_answered_or_raised_again(host: Host) {
    let ([thread, _], paid) = (Thread::both(&host), Log::default());
    let agent = billing(asking([refund_of(80)]), &paid).build().unwrap();
    let other = Agent::builder("other", script![done(), done()]).build().unwrap();
    let runtime = thread.runtime(&[&agent, &other]);
    let mut stream = runtime.invoke_stream(go().wait_for_answers(SECOND * 600));
    let id = &next_request(&mut stream).await;
    stream.cancel();
    let cancelled = stream.output().await.unwrap_err().into_conversation();
    let on = |call: Invocation| call.conversation(cancelled.clone());

    for call in [next_message(), Invocation::resume("other")] {
        let output = runtime.invoke(on(call).answer(id, Answer::approve())).await.unwrap();
        assert_eq!((output.agent_id(), paid.take()), ("agent", vec![80]));
    }
    let error = runtime.compact(on(Invocation::new("agent", ""))).await.unwrap_err();
    assert!(error.to_string().contains("resume it first"), "{error}");
    let raised = runtime.invoke(on(resume())).await.unwrap_err().into_conversation();
    assert_eq!(waiting(runtime.invoke(next_message().conversation(raised)).await), [id.as_str()]);
}

async fn a_result_is_used_and_a_refused_question_only_while_another_request_waits(host: Host) {
    for (is_refusal_last, told) in [(false, "heard"), (true, INTERRUPTED)] {
        for thread in Thread::both(&host) {
            let asks = tool("asks", &(), |()| async {
                match InvokeContext::current().tool_answer() {
                    None => Err(ToolError::ask(json!("Which?"), Value::Null)),
                    Some(_) => Ok("heard".to_owned()),
                }
            });
            let tools = [asks, Tool::external::<()>("locate", "")];
            let agent = agent(script![calls(&["asks", "locate"]), done()]).tools(tools);
            let agent = agent.build().unwrap();
            let ids = waiting(thread.call(&[&agent], go()).await);
            let refusal = next_message().answer(&ids[0], Answer::deny("no"));
            let result = next_message().answer(&ids[1], Answer::result("Oslo"));
            let (first, last) = if is_refusal_last { (result, refusal) } else { (refusal, result) };
            waiting(thread.call(&[&agent], first).await);
            let output = thread.call(&[&agent], last).await.unwrap();
            assert_eq!(results(output.conversation()), [told, "Oslo"]);
        }
    }
}

async fn that_child_keeps_to_the_budget_of_its_own_call(host: Host) {
    let budgets = [Budget::new(), Budget::new().llm_calls(9), Budget::new().llm_calls(1)];
    for (own, thread) in budgets.iter().flat_map(|own| Thread::both(&host).map(|it| (*own, it))) {
        let (paid, model) = (Log::default(), script![asking([refund_of(1)]), done()]);
        let child = Agent::builder("child", model.clone()).tool(refund(&paid).needs_approval());
        let top = agent(script![asking([delegate("child")]), done()]);
        let top = top.tool(child.build().unwrap().as_tool()).build().unwrap();
        let ids = waiting(thread.call(&[&top], go().budget(Budget::new().llm_calls(2))).await);
        let next = next_message().answer(&ids[0], Answer::approve()).budget(own);
        assert_eq!(thread.call(&[&top], next).await.unwrap().text(), "Done.");
        assert_eq!((paid.take(), model.requests().len()), (vec![1], 1));
    }
}

async fn the_messages_budget_is_not_spent_by_what_the_last_call_had_used(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, model) = (Log::default(), script![asking([refund_of(1)]), done()]);
        let child = Agent::builder("child", model.clone()).tool(refund(&paid).needs_approval());
        let top = agent(script![asking([delegate("child")]), done()]);
        let top = top.tool(child.build().unwrap().as_tool()).build().unwrap();
        let ids = waiting(thread.call(&[&top], go().budget(Budget::new().llm_calls(9))).await);
        let next = next_message().answer(&ids[0], Answer::approve());
        let output = thread.call(&[&top], next.budget(Budget::new().llm_calls(2))).await.unwrap();
        assert_eq!((output.metrics().llm_calls(), model.requests().len()), (2, 2));
    }
}
