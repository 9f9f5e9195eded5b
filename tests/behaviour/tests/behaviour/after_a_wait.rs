//! The hooks, agents, tools and counts with which a suspended call goes on.

use crate::prelude::*;
use crate::refunds::*;

everywhere!(
    hooks_run_again_and_a_block_wins,
    a_tool_that_is_gone_gives_an_error_result,
    a_call_never_resumes_with_fewer_hooks,
    turns_usage_and_budget_go_on_across_the_wait,
    a_registered_agent_is_not_taken_for_a_value_with_its_id,
    a_message_with_its_answers_starts_a_budget_of_its_own,
);

async fn hooks_run_again_and_a_block_wins(host: Host) {
    struct Manager;
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let hook = Hook::new(|_| {
            let is_manager = InvokeContext::current().extension::<Manager>().is_some();
            ready(Ok(if is_manager { Decision::allow() } else { Decision::block("not you") }))
        });
        let agent = billing(asking([refund_of(80)]), &paid).hook(hook).build().unwrap();
        let id = &waiting(thread.call(&[&agent], go().extension(Manager)).await)[0];
        let output = thread.call(&[&agent], approve(id)).await.unwrap();
        assert_eq!(
            (results(output.conversation()), paid.take()),
            (vec!["blocked: not you"], vec![])
        );
    }
}

async fn a_tool_that_is_gone_gives_an_error_result(host: Host) {
    for thread in Thread::both(&host) {
        let before = billing(asking([refund_of(80)]), &Log::default()).build().unwrap();
        let id = &waiting(thread.call(&[&before], go()).await)[0];
        let after = agent(script![done(), done()]).build().unwrap();
        let output = thread.call(&[&after], approve(id)).await.unwrap();
        assert!(results(output.conversation())[0].starts_with("there is no tool \"refund\""));
    }
}

async fn a_call_never_resumes_with_fewer_hooks(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let agent = billing(asking([refund_of(80)]), &paid).build().unwrap();
        let guarded =
            || InvokeContext::builder().hooks([logging_hook(&Log::default(), "")]).build();
        let id = &waiting(thread.call(&[&agent], go().context(guarded())).await)[0];
        let before = thread.kept().await;
        let runtime = thread.runtime(&[&agent]);
        for hooks in [vec![], vec![logging_hook(&Log::default(), "the runtime's")]] {
            runtime.set_hooks(hooks);
            let error = thread.keep(runtime.invoke(thread.join(approve(id))).await).unwrap_err();
            assert!(error.to_string().contains("hooks that this one lacks"), "{error}");
            assert_eq!((thread.kept().await, error.pending().len()), (before.clone(), 1));
        }
        thread.call(&[&agent], approve(id).context(guarded())).await.unwrap();
        assert_eq!(paid.take(), [80]);
    }
}

async fn turns_usage_and_budget_go_on_across_the_wait(host: Host) {
    use InvokeErrorKind::{Budget as Spent, MaxTurns};
    for (turns, budget, kind) in
        [(3, Budget::new(), MaxTurns), (9, Budget::new().tokens(45), Spent)]
    {
        for thread in Thread::both(&host) {
            let agent = agent(ScriptedModel::from_fn(|_| asking([refund_of(1)])));
            let agent = agent
                .tool(refund(&Log::default()).needs_approval())
                .max_turns(turns)
                .build()
                .unwrap();
            let mut outcome = thread.call(&[&agent], go().budget(budget)).await;
            for _ in 0..3 {
                let runtime = thread.runtime(&[&agent]);
                outcome =
                    thread.keep(runtime.invoke(thread.join(approve(&waiting(outcome)[0]))).await);
                assert!(runtime.metrics().llm_calls() <= 1, "the runtime counts only what it did");
            }
            let error = outcome.unwrap_err();
            let used = error.total_metrics();
            assert_eq!(
                (error.kind(), used.llm_calls(), used.input_tokens(), used.tool_calls()),
                (kind, 3, 30, 3)
            );
        }
    }
}

async fn a_registered_agent_is_not_taken_for_a_value_with_its_id(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let [own, registered] =
            [(); 2].map(|()| billing(asking([refund_of(80)]), &paid).build().unwrap());
        let id = &waiting(thread.call(&[&registered], Invocation::new(&own, "Go.")).await)[0];
        let error = thread.call(&[&registered], approve(id)).await.unwrap_err();
        assert_eq!((error.kind(), paid.take()), (InvokeErrorKind::UnknownAgent, vec![]));
        thread
            .call(&[&registered], Invocation::resume(&own).answer(id, Answer::approve()))
            .await
            .unwrap();
        assert_eq!(paid.take(), [80]);
    }
}

async fn a_message_with_its_answers_starts_a_budget_of_its_own(host: Host) {
    for thread in Thread::both(&host) {
        let agent = billing(asking([refund_of(80)]), &Log::default()).build().unwrap();
        let id = &waiting(thread.call(&[&agent], go().budget(Budget::new().llm_calls(1))).await)[0];
        let output = thread.call(&[&agent], go().answer(id, Answer::deny("no"))).await.unwrap();
        assert_eq!(output.metrics().llm_calls(), 1);
    }
}
