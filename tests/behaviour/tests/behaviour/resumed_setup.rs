//! What a resumed call takes from its log, and what from the invocation that resumes it.

use crate::prelude::*;
use crate::refunds::{Refund, approve, asking, billing, refund, refund_of, resume, waiting};

tests_on!([simulated, bare]:
    a_failed_call_needs_its_hooks_and_its_own_model_or_another_agent,
    a_failed_call_gets_new_turns_and_the_new_budget,
    a_registered_agent_may_retry_for_a_value_only_if_that_had_no_hooks,
    a_call_that_asks_to_stay_is_not_handed_to_the_agent_that_it_names,
    a_waiting_call_keeps_its_agent_whichever_is_named,
    handoffs_are_on_if_either_invocation_enabled_them,
    a_long_text_goes_on_as_one_through_invoke,
    a_text_call_can_be_resumed_for_a_typed_answer,
    a_model_with_no_schema_mode_is_told_each_schema_once,
    hooks_and_a_model_that_came_with_one_resume_are_needed_at_the_next,
    skills_of_both_invocations_are_active,
    accounts_that_a_recovery_brings_to_a_call_with_none_stay_with_it,
    a_recovery_after_a_posted_answer_tells_only_its_own_usage,
);

const EIGHT: &str = r#"{"euros":8}"#;

fn answering(id: &str, text: &'static str) -> AgentBuilder {
    Agent::builder(id, ScriptedModel::from_fn(move |_| Reply::text(text)))
}

async fn a_failed_call_needs_its_hooks_and_its_own_model_or_another_agent(host: Host) {
    for thread in Thread::both(&host) {
        let agent = answering("agent", "The agent's.").build().unwrap();
        let guarded = InvokeContext::builder().hooks([logging_hook(&Log::default(), "")]).build();
        thread
            .call(&[&agent], go().context(guarded.clone()).model(script![refusal()]))
            .await
            .unwrap_err();
        let unguarded = thread.call(&[&agent], resume()).await.unwrap_err();
        assert_eq!(unguarded.kind(), InvokeErrorKind::InvalidInput);
        let unasked = thread.call(&[&agent], resume().context(guarded.clone())).await.unwrap_err();
        assert_eq!(unasked.kind(), InvokeErrorKind::InvalidInput);
        let other = answering("other", "The other's.").build().unwrap();
        let handed_over = Invocation::resume("other").context(guarded);
        assert_eq!(
            thread.call(&[&agent, &other], handed_over).await.unwrap().text(),
            "The other's."
        );
    }
}

async fn a_failed_call_gets_new_turns_and_the_new_budget(host: Host) {
    for thread in Thread::both(&host) {
        let endless = agent(ScriptedModel::from_fn(|_| calls(&["a"])));
        let agent = endless.tool(named("a").polling()).max_turns(3).build().unwrap();
        let limited = |call: Invocation, requests| call.budget(Budget::new().llm_calls(requests));
        for (call, kind, requests) in [
            (limited(go(), 1), InvokeErrorKind::Budget, 1),
            (limited(resume(), 2), InvokeErrorKind::Budget, 2),
            (resume(), InvokeErrorKind::Budget, 2),
            (limited(resume(), 9), InvokeErrorKind::MaxTurns, 3),
        ] {
            let error = thread.call(&[&agent], call).await.unwrap_err();
            assert_eq!((error.kind(), error.metrics().llm_calls()), (kind, requests));
        }
    }
}

async fn a_registered_agent_may_retry_for_a_value_only_if_that_had_no_hooks(host: Host) {
    for (hooks, expected) in [(0, Ok("Registered.")), (1, Err(InvokeErrorKind::UnknownAgent))] {
        for thread in Thread::both(&host) {
            let registered = answering("agent", "Registered.").build().unwrap();
            let own = (0..hooks).fold(agent(script![refusal()]), |it, _| {
                it.hook(logging_hook(&Log::default(), ""))
            });
            let first = Invocation::new(own.build().unwrap(), "Go.");
            thread.call(&[&registered], first).await.unwrap_err();
            let outcome = thread.call(&[&registered], resume()).await;
            assert_eq!(
                outcome.as_ref().map(InvokeOutput::text).map_err(InvokeError::kind),
                expected
            );
        }
    }
}

async fn a_call_that_asks_to_stay_is_not_handed_to_the_agent_that_it_names(host: Host) {
    for thread in Thread::both(&host) {
        let failing = agent(script![refusal()]).build().unwrap();
        thread.call(&[&failing], go()).await.unwrap_err();
        let [mended, other] = ["agent", "other"].map(|id| answering(id, id).build().unwrap());
        let call = Invocation::resume("other").resume_agent(true);
        assert_eq!(thread.call(&[&mended, &other], call).await.unwrap().text(), "agent");
    }
}

async fn a_waiting_call_keeps_its_agent_whichever_is_named(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let agent = billing(asking([refund_of(80)]), &paid).build().unwrap();
        let other = answering("other", "Other.").build().unwrap();
        let id = &waiting(thread.call(&[&agent], go()).await)[0];
        let call = Invocation::resume("other").answer(id, Answer::approve());
        let output = thread.call(&[&agent, &other], call).await.unwrap();
        assert_eq!((output.agent_id(), paid.take()), ("agent", vec![80]));
    }
}

async fn handoffs_are_on_if_either_invocation_enabled_them(host: Host) {
    for (before, after, ends_with) in
        [(true, false, "b"), (false, true, "b"), (false, false, "agent")]
    {
        for thread in Thread::both(&host) {
            let agent = agent(script![asking([refund_of(80)]), calls(&["transfer_to_b"]), done()])
                .tool(refund(&Log::default()).needs_approval())
                .handoff(answering("b", "B.").build().unwrap())
                .build()
                .unwrap();
            let id = &waiting(thread.call(&[&agent], go().enable_handoff(before)).await)[0];
            let output = thread.call(&[&agent], approve(id).enable_handoff(after)).await.unwrap();
            assert_eq!(output.agent_id(), ends_with);
        }
    }
}

async fn a_long_text_goes_on_as_one_through_invoke(host: Host) {
    let cut = |text| Reply::text(text).with_finish(Finish::Length);
    for thread in Thread::both(&host) {
        let failing = agent(script![cut("Once up"), refusal()]).build().unwrap();
        let first = thread.runtime(&[&failing]).invoke_generate(thread.join(go()));
        thread.keep(first.await).unwrap_err();

        let model = script![cut("Once up"), cut("on a "), Reply::text("time.")];
        let mended = agent(model.clone()).tool(named("a")).build().unwrap();
        assert_eq!(thread.call(&[&mended], resume()).await.unwrap().text(), "Once upon a time.");
        let shown = Vec::from_iter(model.requests().iter().map(|request| request.tools().len()));
        assert_eq!(shown, [0, 0]);
    }
}

async fn a_text_call_can_be_resumed_for_a_typed_answer(host: Host) {
    for thread in Thread::both(&host) {
        let model = script![asking([refund_of(8)]), asking([refund_of(1)]), Reply::text(EIGHT)];
        let agent = agent(model.clone()).tool(refund(&Log::default()).needs_approval());
        let agent = agent.build().unwrap();
        let id = &waiting(thread.call(&[&agent], go()).await)[0];
        let typed = thread.runtime(&[&agent]).invoke_structured::<Refund>(thread.join(approve(id)));
        let id = &waiting(thread.keep(typed.await))[0];

        // The schema is in the log now, so an entry point with no type still asks for it.
        assert_eq!(thread.call(&[&agent], approve(id)).await.unwrap().text(), EIGHT);
        let asked = Vec::from_iter(model.requests().iter().map(|it| it.output_schema().is_some()));
        assert_eq!(asked, [false, true, true]);
    }
}

/// A scripted model that has no schema mode.
struct Plain(ScriptedModel);

impl Model for Plain {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        self.0.reply(request)
    }
}

async fn a_model_with_no_schema_mode_is_told_each_schema_once(host: Host) {
    for was_typed in [true, false] {
        for thread in Thread::both(&host) {
            let agent = agent(Plain(script![asking([refund_of(8)]), Reply::text(EIGHT)]));
            let agent = agent.tool(refund(&Log::default()).needs_approval()).build().unwrap();
            let runtime = thread.runtime(&[&agent]);
            let ids = if was_typed {
                waiting(thread.keep(runtime.invoke_structured::<Refund>(thread.join(go())).await))
            } else {
                waiting(thread.call(&[&agent], go()).await)
            };
            let output = runtime.invoke_structured::<Refund>(thread.join(approve(&ids[0]))).await;
            let conversation = output.unwrap().into_conversation();
            let told = texts(&conversation).into_iter().filter(|text| text.contains("this schema"));
            assert_eq!(told.count(), 1, "{was_typed}");
        }
    }
}

async fn hooks_and_a_model_that_came_with_one_resume_are_needed_at_the_next(host: Host) {
    let endless = || ScriptedModel::from_fn(|_| asking([refund_of(1)]));
    let guarded = || InvokeContext::builder().hooks([logging_hook(&Log::default(), "")]).build();
    for (with_hooks, cause) in [(true, "hooks that this one lacks"), (false, "Invocation::model")] {
        for thread in Thread::both(&host) {
            let paid = Log::default();
            let agent = agent(endless()).tool(refund(&paid).needs_approval()).build().unwrap();
            let call = approve(&waiting(thread.call(&[&agent], go()).await)[0]);
            let call = if with_hooks { call.context(guarded()) } else { call.model(endless()) };
            let id = &waiting(thread.call(&[&agent], call).await)[0];
            let error = thread.call(&[&agent], approve(id)).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(paid.take(), [1]);
        }
    }
}

async fn skills_of_both_invocations_are_active(host: Host) {
    for thread in Thread::both(&host) {
        let model = script![asking([refund_of(80)]), done()];
        let agent = agent(model.clone())
            .tool(refund(&Log::default()).needs_approval())
            .skills([Skill::new("x", "", "X."), Skill::new("y", "", "Y.")])
            .list_tools(false)
            .build()
            .unwrap();
        let id = &waiting(thread.call(&[&agent], go().skills(["x"])).await)[0];
        thread.call(&[&agent], approve(id).skills(["y"])).await.unwrap();
        assert_eq!(model.requests()[1].system_prompt(), "X.\n\nY.");
    }
}

async fn accounts_that_a_recovery_brings_to_a_call_with_none_stay_with_it(host: Host) {
    let ([_, thread], started) = (Thread::both(&host), Signal::default());
    let agent = agent(script![calls(&["stuck"]), calls(&["a"]), done()]);
    let agent = agent.tools([stuck(&started), named("a").needs_approval()]).build().unwrap();
    let runtime = thread.runtime(&[&agent]);
    started.drive(&mut runtime.invoke(thread.join(go()))).await;
    let recovery = Invocation::recover("agent").account("t", Budget::new());
    let id = &waiting(thread.call(&[&agent], recovery).await)[0];
    thread.call(&[&agent], approve(id)).await.unwrap();
    assert_eq!(runtime.account("t").await.unwrap().spent().llm_calls(), 2);
}

async fn a_recovery_after_a_posted_answer_tells_only_its_own_usage(host: Host) {
    let [_, thread] = Thread::both(&host);
    let agent = billing(asking([refund_of(80)]), &Log::default()).build().unwrap();
    let id = &waiting(thread.call(&[&agent], go()).await)[0];
    thread.runtime(&[&agent]).session("s").answer(id, Answer::approve()).await.unwrap();
    let output = thread.call(&[&agent], Invocation::recover("agent")).await.unwrap();
    assert_eq!((output.metrics().llm_calls(), output.total_metrics().llm_calls()), (1, 2));
}
