//! How a call that failed or was cancelled goes on, and with which agent.

use crate::prelude::*;
use crate::refunds::{asking, refund, refund_of, resume};

everywhere!(
    the_result_after_a_kill_also_tells_what_the_killed_invocation_used,
    the_results_of_a_suspended_call_and_of_its_resumption_add_up_to_the_bill,
    a_stored_request_cannot_be_approved_in_a_copy_of_its_session,
    an_approved_tool_never_gets_the_runtimes_extension_in_place_of_the_calls_own,
    an_earlier_agents_hook_still_runs_after_a_failure,
    a_call_is_refused_if_an_earlier_agent_with_hooks_is_missing,
    another_agent_can_take_over_a_failed_call,
    a_new_call_starts_with_the_agent_that_it_names_unless_it_asks_to_stay,
    a_handoff_beside_a_cancelled_tool_has_happened,
    an_id_hands_back_to_the_calls_own_agent,
    a_paused_reply_is_resumed,
    an_error_has_the_text_of_a_paused_reply_but_not_that_before_a_tool_call,
    a_question_that_is_pushed_after_a_failure_is_a_new_call,
    a_final_result_is_returned_though_a_sibling_was_stopped,
);

fn fails_once(then: Reply) -> ScriptedModel {
    let failed = Signal::default();
    ScriptedModel::from_fn(move |request| match request.messages().len() {
        _ if !failed.is_set() => {
            failed.set();
            Step::from(refusal())
        }
        ..=3 => then.clone().into(),
        _ => done().into(),
    })
}

fn triage(to: impl Into<AgentRef>) -> AgentBuilder {
    let no_refunds = Hook::new(|call| {
        ready(Ok(if call.name() == "refund" { Decision::block("no") } else { Decision::allow() }))
    });
    agent(script![calls(&["transfer_to_b"])]).hook(no_refunds).handoff(to)
}

fn billing(paid: &Log<u32>) -> Agent {
    Agent::builder("b", fails_once(asking([refund_of(80)]))).tool(refund(paid)).build().unwrap()
}

async fn an_earlier_agents_hook_still_runs_after_a_failure(host: Host) {
    for named in ["agent", "b"] {
        for thread in Thread::both(&host) {
            let paid = Log::default();
            let agents = [&triage("b").build().unwrap(), &billing(&paid)];
            thread.call(&agents, go().enable_handoff(true)).await.unwrap_err();
            let output = thread.call(&agents, Invocation::resume(named)).await.unwrap();
            assert_eq!(
                (output.agent_id(), results(output.conversation())[1]),
                ("b", "blocked: no")
            );
            assert!(paid.take().is_empty());
        }
    }
}

async fn a_call_is_refused_if_an_earlier_agent_with_hooks_is_missing(host: Host) {
    for thread in Thread::both(&host) {
        let b = billing(&Log::default());
        let own = triage(&b).build().unwrap();
        thread.call(&[], Invocation::new(&own, "Go.").enable_handoff(true)).await.unwrap_err();
        // A registered agent that only has the same id is not the one.
        let stranger = agent(script![done()]).build().unwrap();
        let error = thread.call(&[&stranger], Invocation::resume(&b)).await.unwrap_err();
        assert!(
            error.kind() == InvokeErrorKind::UnknownAgent
                && error.to_string().contains("\"agent\"")
        );
        assert_eq!(thread.call(&[], Invocation::resume(&own)).await.unwrap().agent_id(), "b");
    }
}

async fn another_agent_can_take_over_a_failed_call(host: Host) {
    for thread in Thread::both(&host) {
        let log = Log::default();
        let first = agent(script![refusal()]).hook(logging_hook(&log, "first")).build().unwrap();
        let backup = Agent::builder("backup", script![calls(&["a"]), done()])
            .tool(named("a"))
            .build()
            .unwrap();
        thread.call(&[&first], go()).await.unwrap_err();
        let output = thread.call(&[&first, &backup], Invocation::resume("backup")).await.unwrap();
        assert_eq!((output.agent_id(), log.take()), ("backup", vec!["first".to_owned()]));
    }
}

async fn a_new_call_starts_with_the_agent_that_it_names_unless_it_asks_to_stay(host: Host) {
    for thread in Thread::both(&host) {
        let by_last = |request: ModelRequest<'_>| match request.messages().last().unwrap().text() {
            "Go." => calls(&["transfer_to_b"]),
            "Pay." => asking([refund_of(80)]),
            _ => done(),
        };
        let b = Agent::builder("b", ScriptedModel::from_fn(by_last))
            .tool(refund(&Log::default()))
            .build()
            .unwrap();
        let no = Hook::new(|call| {
            ready(Ok(if call.name() == "refund" {
                Decision::block("no")
            } else {
                Decision::allow()
            }))
        });
        let a = agent(ScriptedModel::from_fn(by_last)).handoff("b").hook(no).build().unwrap();
        let say = |text| Invocation::new("agent", text).enable_handoff(true);
        assert_eq!(
            thread.call(&[&a, &b], say("Go.").resume_agent(true)).await.unwrap().agent_id(),
            "b"
        );
        let stayed = thread.call(&[&a, &b], say("Pay.").resume_agent(true)).await.unwrap();
        assert_eq!((stayed.agent_id(), results(stayed.conversation())[1]), ("b", "blocked: no"));
        assert_eq!(thread.call(&[&a, &b], say("Hello.")).await.unwrap().agent_id(), "agent");
    }
}

async fn a_handoff_beside_a_cancelled_tool_has_happened(host: Host) {
    let started = Signal::default();
    let b = Agent::builder("b", ScriptedModel::from_fn(|_| done())).build().unwrap();
    let runtime = host.runtime(
        agent(script![calls(&["transfer_to_b", "stuck"])]).tool(stuck(&started)).handoff(b),
    );
    let mut call = runtime.invoke(go().enable_handoff(true));
    started.drive(&mut call).await;
    call.control().cancel();
    let error = call.await.unwrap_err();
    assert_eq!(
        results(error.conversation()),
        ["The agent b now has the conversation.", INTERRUPTED]
    );
    assert_eq!(error.agent_id(), Some("b"));
    assert_eq!(
        runtime.invoke(resume().conversation(error.into_conversation())).await.unwrap().agent_id(),
        "b"
    );
}

async fn an_id_hands_back_to_the_calls_own_agent(host: Host) {
    let b = Agent::builder("b", ScriptedModel::from_fn(|_| calls(&["transfer_to_agent"])))
        .handoff("agent");
    let own = agent(script![calls(&["transfer_to_b"]), done(), Reply::text("Mine.")]);
    let own = own.handoff(b.build().unwrap()).build().unwrap();
    let stranger = agent(ScriptedModel::from_fn(|_| Reply::text("Another tenant's.")));
    for runtime in [host.builder().build().unwrap(), host.runtime(stranger)] {
        assert_eq!(
            runtime.invoke(Invocation::new(&own, "Go.").enable_handoff(true)).await.unwrap().text(),
            "Mine."
        );
    }
}

async fn a_paused_reply_is_resumed(host: Host) {
    for thread in Thread::both(&host) {
        let paused = || Reply::text("Searching. ").with_finish(Finish::Paused);
        thread
            .call(&[&agent(script![paused(), refusal()]).build().unwrap()], go())
            .await
            .unwrap_err();
        let output =
            thread.call(&[&agent(script![paused(), done()]).build().unwrap()], resume()).await;
        assert_eq!(output.unwrap().text(), "Searching. Done.");
    }
}

async fn an_error_has_the_text_of_a_paused_reply_but_not_that_before_a_tool_call(host: Host) {
    let searching = || Reply::text("Searching. ");
    for (first, text) in [
        (searching().with_finish(Finish::Paused), "Searching. Found"),
        (searching().with_tool_call(ToolCall::new("", "a", "{}")), "Found"),
    ] {
        let model = script![first, Step::from(refusal()).after_text("Found")];
        let error = host.runtime(agent(model).tool(named("a"))).invoke(go()).await.unwrap_err();
        assert_eq!(error.text(), text);
    }
}

async fn a_question_that_is_pushed_after_a_failure_is_a_new_call(host: Host) {
    let runtime = host.runtime(agent(fails_once(done())));
    let mut conversation =
        runtime.invoke_structured::<u8>(go()).await.unwrap_err().into_conversation();
    conversation.push(Message::user("Something else."));
    assert_eq!(runtime.invoke(resume().conversation(conversation)).await.unwrap().text(), "Done.");
}

async fn a_final_result_is_returned_though_a_sibling_was_stopped(host: Host) {
    let started = Signal::default();
    let runtime = host.runtime(
        agent(script![calls(&["final", "stuck"])])
            .tools([named("final").ends_call(), stuck(&started)]),
    );
    let mut call = runtime.invoke(go());
    started.drive(&mut call).await;
    call.control().cancel();
    let resumed = resume().conversation(call.await.unwrap_err().into_conversation());
    assert_eq!(runtime.invoke(resumed).await.unwrap().text(), "final");
}

async fn the_results_of_a_suspended_call_and_of_its_resumption_add_up_to_the_bill(host: Host) {
    let model = script![
        calls(&["a"]).with_usage(Usage::new(100, 10)),
        done().with_usage(Usage::new(200, 20))
    ];
    let runtime = host.runtime(agent(model).tool(named("a").needs_approval()));
    let first = runtime.invoke(go()).await.unwrap_err();
    let resume = Invocation::resume("agent").conversation(first.conversation().clone());
    let second =
        runtime.invoke(resume.answer(first.pending()[0].id(), Answer::approve())).await.unwrap();
    assert_eq!((first.metrics().input_tokens(), second.metrics().input_tokens()), (100, 200));
    assert_eq!(first.metrics() + second.metrics(), runtime.metrics());
    assert_eq!(second.total_metrics(), runtime.metrics());
}

async fn a_stored_request_cannot_be_approved_in_a_copy_of_its_session(host: Host) {
    let agent = calling(named("a").needs_approval()).build().unwrap();
    let runtime = host.builder().agent(agent).history(store::InMemoryStore::new()).build().unwrap();
    let first = runtime.invoke(go().session_id("s")).await.unwrap_err();
    let approve = || {
        Invocation::resume("agent")
            .session_id("s")
            .answer(first.pending()[0].id(), Answer::approve())
    };
    let read = runtime.history().unwrap().read(store::Session::new("s")).await.unwrap();
    assert!(runtime.invoke(approve().conversation(read)).await.is_err());
    let on_copy =
        runtime.invoke(approve().conversation(first.conversation().clone())).await.unwrap_err();
    assert_eq!(on_copy.kind(), InvokeErrorKind::InvalidInput);
    assert!(on_copy.to_string().contains("could run twice"));
    assert_eq!(results(runtime.invoke(approve()).await.unwrap().conversation()), ["a"]);
}

async fn an_approved_tool_never_gets_the_runtimes_extension_in_place_of_the_calls_own(host: Host) {
    struct Folder(&'static str);
    let folder = tool("folder", &(), |()| {
        ready(Ok(InvokeContext::current().extension::<Folder>().unwrap().0.into()))
    });
    let agent = calling(folder.needs_approval()).build().unwrap();
    let runtime = host.builder().agent(agent).extension(Folder("shared")).build().unwrap();
    let first = runtime.invoke(go().extension(Folder("own"))).await.unwrap_err();
    let approve = || {
        let resume = Invocation::resume("agent").conversation(first.conversation().clone());
        resume.answer(first.pending()[0].id(), Answer::approve())
    };
    assert_eq!(runtime.invoke(approve()).await.unwrap_err().kind(), InvokeErrorKind::InvalidInput);
    let output = runtime.invoke(approve().extension(Folder("own"))).await.unwrap();
    assert_eq!(results(output.conversation()), ["own"]);
}

async fn the_result_after_a_kill_also_tells_what_the_killed_invocation_used(host: Host) {
    let (started, used) = (Signal::default(), |tokens| Usage::new(tokens, 0));
    let model = script![
        calls(&["a"]).with_usage(used(1)),
        calls(&["stuck"]).with_usage(used(10)),
        done().with_usage(used(100))
    ];
    let agent = agent(model).tools([named("a").needs_approval(), stuck(&started)]).build().unwrap();
    let runtime = host.builder().agent(agent).history(store::InMemoryStore::new()).build().unwrap();
    let resume = || Invocation::resume("agent").session_id("s");
    let first = runtime.invoke(go().session_id("s")).await.unwrap_err();
    started
        .drive(&mut runtime.invoke(resume().answer(first.pending()[0].id(), Answer::approve())))
        .await;
    let last = runtime.invoke(resume()).await.unwrap();
    assert_eq!((first.metrics().input_tokens(), last.metrics().input_tokens()), (1, 110));
}
