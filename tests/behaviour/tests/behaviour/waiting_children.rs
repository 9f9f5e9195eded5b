//! Children that suspend their parents.

use crate::prelude::*;
use crate::refunds::{approve, asking, refund, refund_of, resume, waiting};

everywhere!(
    a_childs_request_suspends_its_parents_and_resumes_inside_it,
    two_children_with_one_input_are_answered_apart,
    only_an_idempotent_tool_runs_again_for_its_own_children,
    in_a_plain_nested_call_asking_blocks,
    a_cancel_keeps_what_a_child_has_done_and_what_it_waits_for,
    an_edit_that_does_not_fit_a_childs_tool_is_that_tools_error,
    a_resumed_child_is_never_started_afresh,
    resuming_a_waiting_child_with_no_answer_writes_nothing,
    a_child_that_failed_is_not_tried_again_when_its_sibling_is_answered,
);
in_simulated_time!(a_child_that_a_timeout_drops_still_has_an_end);

fn delegate(to: &str) -> ToolCall {
    ToolCall::new("", to, r#"{"input":"Go."}"#)
}

/// A child that looks something up, and then pays these sums.
fn clerk(sums: &[u32], paid: &Log<u32>) -> (AgentBuilder, ScriptedModel) {
    let model = script![
        calls(&["look"]),
        asking(sums.iter().copied().map(refund_of)),
        Reply::text("Paid.")
    ];
    let tools = [named("look"), refund(paid).needs_approval()];
    (Agent::builder("clerk", model.clone()).tools(tools), model)
}

async fn a_childs_request_suspends_its_parents_and_resumes_inside_it(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let (clerk, model) = clerk(&[80], &paid);
        let middle = Agent::builder(
            "middle",
            script![asking([delegate("clerk")]), Reply::text("It is paid.")],
        );
        let middle = middle.tool(clerk.build().unwrap().as_tool()).build().unwrap();
        let top = agent(script![asking([delegate("middle")]), done()])
            .tool(middle.as_tool())
            .build()
            .unwrap();

        let error = thread.call(&[&top], go()).await.unwrap_err();
        assert_eq!(
            (error.pending()[0].tool(), error.pending()[0].arguments()),
            ("refund", r#"{"euros":80}"#)
        );
        let output = thread.call(&[&top], approve(error.pending()[0].id())).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "It is paid.", "Done."]);
        assert_eq!((paid.take(), model.requests().len()), (vec![80], 3));
        assert_eq!(
            (output.total_metrics().llm_calls(), output.total_metrics().tool_calls()),
            (7, 4)
        );
    }
}

async fn two_children_with_one_input_are_answered_apart(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let child = clerk(&[1, 2], &paid).0.build().unwrap();
        let top = agent(script![asking(["clerk"; 2].map(delegate)), done()])
            .tool(child.as_tool())
            .build()
            .unwrap();
        let ids = waiting(thread.call(&[&top], go()).await);
        assert_eq!(std::collections::BTreeSet::from_iter(&ids).len(), 4);
        assert_eq!(waiting(thread.call(&[&top], approve(&ids[3])).await), ids[..3]);
        assert_eq!(paid.take(), [2]);
        let rest =
            ids[..3].iter().fold(resume(), |resume, id| resume.answer(id, Answer::deny("no")));
        assert_eq!(results(thread.call(&[&top], rest).await.unwrap().conversation()), ["Paid."; 2]);
        assert!(paid.take().is_empty());
    }
}

async fn only_an_idempotent_tool_runs_again_for_its_own_children(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let first = script![Reply::text("Checked.")];
        let children = [Agent::builder("checker", first.clone()), clerk(&[80], &paid).0]
            .map(|it| it.build().unwrap());
        let both = tool("both", &children, |children| async move {
            let (runtime, mut text) = (Runtime::try_current().unwrap(), String::new());
            for child in children {
                let output = runtime
                    .invoke(Invocation::new(child, "Go.").child_of(&InvokeContext::current()))
                    .await?;
                text += &output.conversation().messages().iter().rev().nth(1).unwrap().text()[..3];
            }
            Ok(text)
        });
        let output = host.runtime(calling(both.clone())).invoke(go()).await.unwrap();
        assert_eq!((results(output.conversation()), first.requests().len()), (vec!["Go.blo"], 1));

        let top = calling(both.idempotent()).build().unwrap();
        let id = &waiting(thread.call(&[&top], go()).await)[0];
        let output = thread.call(&[&top], approve(id)).await.unwrap();
        assert_eq!(results(output.conversation()), ["Go.pai"]);
        assert_eq!((paid.take(), first.requests().len()), (vec![80], 2));
    }
}

async fn in_a_plain_nested_call_asking_blocks(host: Host) {
    let paid = Log::default();
    let nested = tool("nested", &clerk(&[80], &paid).0.build().unwrap(), |clerk| async move {
        let output = Runtime::try_current().unwrap().invoke(Invocation::new(clerk, "Go.")).await?;
        Ok(results(output.conversation())[1].to_owned())
    });
    let output = host.runtime(calling(nested.idempotent())).invoke(go()).await.unwrap();
    assert!(results(output.conversation())[0].starts_with("blocked: ") && paid.take().is_empty());
}

async fn a_cancel_keeps_what_a_child_has_done_and_what_it_waits_for(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, started, token) = (Log::default(), Signal::default(), CancellationToken::new());
        let first = asking([refund_of(1), ToolCall::new("", "stuck", "{}"), refund_of(2)]);
        let tools = [refund(&paid).needs_approval(), stuck(&started).needs_approval()];
        let child = Agent::builder("clerk", script![first, Reply::text("Paid.")])
            .tools(tools)
            .build()
            .unwrap();
        let top = agent(script![asking([delegate("clerk")]), done()])
            .tool(child.as_tool())
            .build()
            .unwrap();
        let ids = waiting(thread.call(&[&top], go()).await);

        let two =
            approve(&ids[0]).answer(&ids[1], Answer::approve()).cancellation_token(token.clone());
        let (outcome, ()) =
            join(thread.call(&[&top], two), started.wait().map(|()| token.cancel())).await;
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.pending().len()), (InvokeErrorKind::Cancelled, 1));
        let output = thread.call(&[&top], approve(&ids[2])).await.unwrap();
        assert_eq!((results(output.conversation()), paid.take()), (vec!["Paid."], vec![1, 2]));
    }
}

async fn a_child_that_a_timeout_drops_still_has_an_end(host: Host) {
    let child = Agent::builder("slow", stalling(&Signal::default())).build().unwrap();
    let top =
        agent(script![asking([delegate("slow")]), done()]).tool(child.as_tool().timeout(SECOND));
    let events: Vec<Event> =
        host.runtime(top).invoke_stream(go().child_events(true)).collect().await;
    let ends = events.iter().filter_map(|event| match event.kind() {
        EventKind::End { status, .. } => Some((event.parent_id().is_some(), *status)),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(ends),
        [(true, InvokeStatus::Cancelled), (false, InvokeStatus::Completed)]
    );
}

async fn an_edit_that_does_not_fit_a_childs_tool_is_that_tools_error(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let child = clerk(&[80], &paid).0.build().unwrap();
        let top = agent(script![asking([delegate("clerk")]), done()])
            .tool(child.as_tool())
            .build()
            .unwrap();
        let id = &waiting(thread.call(&[&top], go()).await)[0];
        let output = thread
            .call(&[&top], resume().answer(id, Answer::approve_with(r#"{"euros":"x"}"#)))
            .await
            .unwrap();
        assert_eq!((results(output.conversation()), paid.take()), (vec!["Paid."], vec![]));
    }
}

async fn a_resumed_child_is_never_started_afresh(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, started, token) = (Log::default(), Signal::default(), CancellationToken::new());
        let child = Agent::builder(
            "clerk",
            script![asking([refund_of(1)]), calls(&["stuck"]), Reply::text("Paid.")],
        );
        let child = child.tools([refund(&paid), stuck(&started).needs_approval()]).build().unwrap();
        let top = agent(script![asking([delegate("clerk")]), done()])
            .tool(child.as_tool().idempotent())
            .build()
            .unwrap();
        let id = &waiting(thread.call(&[&top], go()).await)[0];
        let agents = [&top];
        let approved = thread.call(&agents, approve(id).cancellation_token(token.clone()));
        join(approved, started.wait().map(|()| token.cancel())).await.0.unwrap_err();
        let output = thread.call(&[&top], resume()).await.unwrap();
        assert_eq!((results(output.conversation()), paid.take()), (vec!["Paid."], vec![1]));
    }
}

async fn resuming_a_waiting_child_with_no_answer_writes_nothing(host: Host) {
    for thread in Thread::both(&host) {
        let child = Agent::builder("clerk", script![asking([refund_of(80)])]);
        let child = child.tool(refund(&Log::default()).needs_approval()).build().unwrap();
        let top =
            agent(script![asking([delegate("clerk")])]).tool(child.as_tool()).build().unwrap();
        let ids = waiting(thread.call(&[&top], go()).await);
        let before = thread.kept().await;
        assert_eq!(waiting(thread.call(&[&top], resume()).await), ids);
        assert_eq!(thread.kept().await, before);
    }
}

async fn a_child_that_failed_is_not_tried_again_when_its_sibling_is_answered(host: Host) {
    for thread in Thread::both(&host) {
        let failing = script![refusal()];
        let children =
            [Agent::builder("checker", failing.clone()), clerk(&[80], &Log::default()).0];
        let both = tool("both", &children.map(|it| it.build().unwrap()), |[first, second]| async {
            let runtime = Runtime::try_current().unwrap();
            let run = |child| {
                runtime.invoke(Invocation::new(child, "Go.").child_of(&InvokeContext::current()))
            };
            let kind = run(first).await.unwrap_err().kind();
            Ok(format!("{kind:?}, {}", run(second).await?.text()))
        });
        let top = calling(both.idempotent()).build().unwrap();
        let id = &waiting(thread.call(&[&top], go()).await)[0];
        let output = thread.call(&[&top], approve(id)).await.unwrap();
        assert_eq!(
            (results(output.conversation()), failing.requests().len()),
            (vec!["Model, Paid."], 1)
        );
    }
}
