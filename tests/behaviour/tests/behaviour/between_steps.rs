//! Calls that are stopped after a step has been recorded, and before it has been taken.

use invocant::store::{FindSessions, HistoryStore, InMemoryStore, SessionStatus};

use crate::prelude::*;
use crate::refunds::{approve, asking, refund, refund_of, resume, waiting};
use crate::stores::{Wrapper, stored};

tests_on!([simulated]:
    a_tool_that_is_cancelled_while_its_start_is_saved_has_not_run,
    a_child_that_is_cancelled_before_it_acts_on_an_approval_keeps_it,
    a_new_message_does_not_let_that_child_go_on,
    a_killed_tool_that_a_hook_then_blocks_may_still_have_run,
    a_call_that_is_cancelled_beside_a_request_still_waits_and_can_finish_its_other_tool,
);

/// A call with this extension hangs in the hook of [`hanging_hook`].
struct Hangs;

fn hanging_hook(in_hook: &Signal) -> Hook {
    let in_hook = in_hook.clone();
    Hook::new(move |_| {
        let hangs = InvokeContext::current().extension::<Hangs>().is_some();
        hangs.then(|| in_hook.set());
        async move { if hangs { pending().await } else { Ok(Decision::allow()) } }
    })
}

async fn a_tool_that_is_cancelled_while_its_start_is_saved_has_not_run(host: Host) {
    let (paid, cleared) = (Log::default(), Signal::default());
    let signal = cleared.clone();
    let hook = Hook::new(move |_| {
        signal.set();
        ready(Ok(Decision::allow()))
    });
    let agent = agent(script![asking([refund_of(80)]), done()]).tool(refund(&paid)).hook(hook);
    // Each write of this store waits for a task, which the simulation runs only after this poll.
    let store = Wrapper(InMemoryStore::new(), Log::default());
    let mut call = stored(&host, store, &agent.build().unwrap()).invoke(go().session_id("s"));
    cleared.drive(&mut call).await;
    call.control().cancel();
    let conversation = call.await.unwrap_err().into_conversation();
    assert!(json!(conversation).to_string().contains("tool_started"));
    assert_eq!((results(&conversation), paid.take()), (vec![NOT_RUN], vec![]));
}

/// Approves the refund of a child, and cancels before the child pays it. Gives the parent.
async fn cancel_an_approved_child(thread: &Thread, model: ScriptedModel, paid: &Log<u32>) -> Agent {
    let (in_hook, token) = (Signal::default(), CancellationToken::new());
    let child = Agent::builder("clerk", model).hook(hanging_hook(&in_hook));
    let child = child.tool(refund(paid).needs_approval()).build().unwrap();
    let delegate = ToolCall::new("", "clerk", r#"{"input":"Go."}"#);
    let top = agent(script![asking([delegate]), done()]).tool(child.as_tool()).build().unwrap();
    let id = &waiting(thread.call(&[&top], go()).await)[0];

    let approved = approve(id).extension(Hangs).cancellation_token(token.clone());
    let (outcome, ()) =
        join(thread.call(&[&top], approved), in_hook.wait().map(|()| token.cancel())).await;
    assert_eq!((outcome.unwrap_err().pending().len(), paid.take()), (0, vec![]));
    top
}

async fn a_child_that_is_cancelled_before_it_acts_on_an_approval_keeps_it(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, model) =
            (Log::default(), script![asking([refund_of(80)]), Reply::text("Paid.")]);
        let top = cancel_an_approved_child(&thread, model.clone(), &paid).await;
        let output = thread.call(&[&top], resume()).await.unwrap();
        assert_eq!((results(output.conversation()), paid.take()), (vec!["Paid."], vec![80]));
        assert_eq!(model.requests().len(), 2);
    }
}

async fn a_new_message_does_not_let_that_child_go_on(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, model) =
            (Log::default(), script![asking([refund_of(80)]), Reply::text("Paid.")]);
        let top = cancel_an_approved_child(&thread, model, &paid).await;
        let output = thread.call(&[&top], Invocation::new("agent", "Leave it.")).await.unwrap();
        assert_eq!((results(output.conversation()), paid.take()), (vec![INTERRUPTED], vec![]));
    }
}

async fn a_killed_tool_that_a_hook_then_blocks_may_still_have_run(host: Host) {
    let started = Signal::default();
    let agent = calling(stuck(&started).idempotent()).build().unwrap();
    let runtime = stored(&host, InMemoryStore::new(), &agent);
    started.drive(&mut runtime.invoke(go().session_id("s"))).await;
    runtime.set_hooks([Hook::new(|_| ready(Ok(Decision::block("not now"))))]);
    let output = runtime.invoke(resume().session_id("s")).await.unwrap();
    assert_eq!(results(output.conversation()), [INTERRUPTED]);
}

async fn a_call_that_is_cancelled_beside_a_request_still_waits_and_can_finish_its_other_tool(
    host: Host,
) {
    let (started, store) = (Signal::default(), InMemoryStore::new());
    let look = tool("look", &started, |started| {
        let hangs = !started.is_set();
        started.set();
        async move { if hangs { pending().await } else { Ok("looked".to_owned()) } }
    });
    let agent = agent(script![asking([refund_of(80), ToolCall::new("", "look", "{}")])])
        .tools([refund(&Log::default()).needs_approval(), look.idempotent()]);
    let runtime = stored(&host, store.clone(), &agent.build().unwrap());
    let mut call = runtime.invoke(go().session_id("s"));
    started.drive(&mut call).await;
    call.control().cancel();
    let cancelled = call.await.unwrap_err();
    let inbox = FindSessions::new(1).with_status(SessionStatus::Suspended);
    assert_eq!(store.find(inbox).await.unwrap()[0].id(), "s");

    let error = runtime.invoke(resume().session_id("s")).await.unwrap_err();
    assert_eq!(results(error.conversation()), ["waiting for an answer", "looked"]);
    assert_eq!(error.pending(), cancelled.pending());
}
