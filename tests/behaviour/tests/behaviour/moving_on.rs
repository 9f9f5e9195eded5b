//! A new message that arrives while the last call still has tools open.

use crate::prelude::*;
use crate::refunds::{asking, billing, refund, refund_of, resume, waiting};

tests_on!([simulated, bare]:
    a_tool_that_stood_behind_an_answered_one_is_given_up,
    that_tool_stays_while_another_request_waits,
    only_a_denial_is_taken_without_the_calls_hooks,
    a_child_that_is_answered_with_the_message_finishes_first,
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
