//! Calls that suspend for an approval or for an external tool's result.

use crate::prelude::*;

everywhere!(
    a_call_suspends_after_its_other_tools_and_resumes_in_another_runtime,
    the_first_answer_wins_and_the_same_again_runs_nothing,
    a_forged_stale_or_unfit_answer_changes_nothing,
    answers_can_come_one_at_a_time,
    a_new_message_waits_its_turn_unless_it_comes_with_a_denial,
    an_approval_is_for_the_arguments_that_were_shown,
    an_approver_can_change_the_arguments,
    arguments_that_do_not_parse_are_never_shown,
    hooks_run_again_and_a_block_wins,
    a_tool_that_is_gone_gives_an_error_result,
    a_call_never_resumes_with_fewer_hooks,
    turns_usage_and_budget_go_on_across_the_wait,
    an_external_tool_gets_its_result_through_the_middleware,
    a_sequential_tool_keeps_its_place_across_the_wait,
    a_structured_call_resumes_through_any_entry_point,
    a_stream_ends_with_what_is_pending,
    an_approval_outlasts_a_cancel_that_comes_before_its_tool,
    a_pending_id_differs_where_the_models_call_id_does_not,
    an_answer_can_come_through_invoke_generate,
    a_registered_agent_is_not_taken_for_a_value_with_its_id,
    a_message_with_its_answers_starts_a_budget_of_its_own,
);
on_executors!(a_handle_suspends_and_hands_back_its_steering);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    euros: u32,
}

/// Logs the euros of each run.
pub fn refund(paid: &Log<u32>) -> Tool {
    let paid = paid.clone();
    Tool::new("refund", "", move |Refund { euros }| {
        paid.push(euros);
        ready(Ok(format!("paid {euros}")))
    })
}

pub fn refund_of(euros: u32) -> ToolCall {
    ToolCall::new("", "refund", &json!({ "euros": euros }).to_string())
}

pub fn asking(calls: impl IntoIterator<Item = ToolCall>) -> Reply {
    Reply::default().with_tool_calls(calls).with_usage(Usage::new(10, 5))
}

fn billing(first: Reply, paid: &Log<u32>) -> AgentBuilder {
    agent(script![first, done(), Reply::text("Again.")])
        .tools([refund(paid).needs_approval(), named("a")])
}

pub fn resume() -> Invocation {
    Invocation::new("agent", "")
}

pub fn approve(id: &str) -> Invocation {
    resume().answer(id, Answer::approve())
}

/// The ids that a suspended call waits under.
#[track_caller]
pub fn waiting<T>(outcome: Outcome<T>) -> Vec<String> {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Suspended, "{error}");
    assert_eq!(error.conversation().pending(), error.pending());
    error.pending().iter().map(|pending| pending.id().to_owned()).collect()
}

async fn a_call_suspends_after_its_other_tools_and_resumes_in_another_runtime(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, ran) = (Log::default(), Log::<String>::default());
        let other = tool("other", &ran, |ran| async move {
            yield_now().await;
            ran.push("other");
            Ok("looked".into())
        });
        let first = asking([refund_of(80), ToolCall::new("", "other", "{}")]);
        let agent = billing(first, &paid).tool(other).build().unwrap();
        let error = thread.call(&[&agent], go()).await.unwrap_err();
        let [pending] = error.pending() else { panic!("{error}") };
        assert_eq!((pending.tool(), pending.arguments()), ("refund", r#"{"euros":80}"#));
        assert_eq!((pending.reason(), pending.is_external()), (None, false));
        assert_eq!(results(error.conversation()), ["waiting for an answer", "looked"]);
        let kept = thread.kept().await;
        assert!(kept.contains("looked") && !kept.contains(NOT_RUN) && !kept.contains(INTERRUPTED));
        assert!(paid.take().is_empty() && error.unsaved().is_empty());

        let output = thread.call(&[&agent], approve(pending.id())).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "paid 80", "looked", "Done."]);
        assert_eq!((paid.take(), ran.take().len()), (vec![80], 1));
    }
}

async fn the_first_answer_wins_and_the_same_again_runs_nothing(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let agent = billing(asking([refund_of(80)]), &paid).build().unwrap();
        let id = &waiting(thread.call(&[&agent], go()).await)[0];
        for _ in 0..3 {
            let output = thread.call(&[&agent], approve(id)).await.unwrap();
            assert_eq!((output.text(), output.conversation().messages().len()), ("Done.", 4));
        }
        let other =
            thread.call(&[&agent], resume().answer(id, Answer::deny("no"))).await.unwrap_err();
        assert_eq!((other.kind(), paid.take()), (InvokeErrorKind::InvalidAnswer, vec![80]));
    }
}

async fn a_forged_stale_or_unfit_answer_changes_nothing(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let agent = billing(asking([refund_of(80)]), &paid).build().unwrap();
        let error = thread.call(&[&agent], go()).await.unwrap_err();
        let (id, call_id) = (error.pending()[0].id(), error.pending()[0].tool_call_id());
        let refused = async |invocation, words: &str| {
            let before = thread.kept().await;
            let error = thread.call(&[&agent], invocation).await.unwrap_err();
            assert_eq!(error.kind(), InvokeErrorKind::InvalidAnswer);
            assert!(error.to_string().contains(words), "{error}");
            assert_eq!(thread.kept().await, before);
        };
        refused(approve("made-up"), "nothing in this conversation waits").await;
        refused(approve(call_id), "nothing in this conversation waits").await;
        refused(approve(id).answer("made-up", Answer::approve()), "made-up").await;
        refused(approve(id).answer(id, Answer::deny("no")), "the first one wins").await;
        refused(resume().answer(id, Answer::approve_with("[]")), "not a JSON object").await;
        refused(resume().answer(id, Answer::approve_with(r#"{"euros":-1}"#)), "euros").await;
        assert!(paid.take().is_empty());

        thread.call(&[&agent], approve(id)).await.unwrap();
        thread.call(&[&agent], go()).await.unwrap();
        refused(approve(id), "moved on").await;
        assert_eq!(paid.take(), [80]);
    }
}

async fn answers_can_come_one_at_a_time(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let agent = billing(asking([1, 2, 3].map(refund_of)), &paid).build().unwrap();
        let ids = waiting(thread.call(&[&agent], go()).await);
        assert_eq!(waiting(thread.call(&[&agent], approve(&ids[2])).await), ids[..2]);
        assert_eq!(paid.take(), [3]);
        assert_eq!(waiting(thread.call(&[&agent], resume()).await), ids[..2]);
        let last = approve(&ids[1]).answer(&ids[0], Answer::deny("too little"));
        let output = thread.call(&[&agent], last).await.unwrap();
        assert_eq!(results(output.conversation()), ["denied: too little", "paid 2", "paid 3"]);
        assert_eq!((paid.take(), output.metrics().tool_calls()), (vec![2], 3));
    }
}

async fn a_new_message_waits_its_turn_unless_it_comes_with_a_denial(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let agent = billing(asking([refund_of(80)]), &paid).build().unwrap();
        let ids = waiting(thread.call(&[&agent], go()).await);
        let before = thread.kept().await;
        let early = thread.call(&[&agent], Invocation::new("agent", "Well?")).await;
        assert_eq!(early.as_ref().unwrap_err().unsaved(), [Message::user("Well?")]);
        assert_eq!((waiting(early), thread.kept().await), (ids.clone(), before));

        // Moving on needs nothing of the old call, not even its agent.
        let other = Agent::builder("other", ScriptedModel::from_fn(|_| done())).build().unwrap();
        let on = Invocation::new("other", "Forget it.").answer(&ids[0], Answer::deny("no"));
        let output = thread.call(&[&other], on).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "denied: no", "Forget it.", "Done."]);
        assert!(paid.take().is_empty());
    }
}

fn capped_at(euros: u32) -> Hook {
    Hook::new(move |_| ready(Ok(Decision::rewrite(format!("{{ \"euros\": {euros} }}")))))
}

async fn an_approval_is_for_the_arguments_that_were_shown(host: Host) {
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let ask = Hook::new(|_| ready(Ok(Decision::ask("it is a lot"))));
        let with_cap = |euros| {
            let agent = agent(script![asking([refund_of(80)]), done()]).tool(refund(&paid));
            agent.hook(ask.clone()).hook(capped_at(euros)).build().unwrap()
        };
        let first = thread.call(&[&with_cap(50)], go()).await.unwrap_err();
        let first = &first.pending()[0];
        assert_eq!(
            (first.arguments(), first.reason()),
            (r#"{ "euros": 50 }"#, Some("it is a lot"))
        );

        let second = thread.call(&[&with_cap(70)], approve(first.id())).await.unwrap_err();
        let second = &second.pending()[0];
        assert!(
            second.id() != first.id()
                && second.arguments().contains("70")
                && paid.take().is_empty()
        );
        thread.call(&[&with_cap(70)], approve(second.id())).await.unwrap();
        assert_eq!(paid.take(), [70]);
    }
}

async fn an_approver_can_change_the_arguments(host: Host) {
    for thread in Thread::both(&host) {
        let (paid, seen) = (Log::default(), Log::<String>::default());
        let log = seen.clone();
        let watch = Hook::new(move |call| {
            log.push(call.arguments());
            ready(Ok(Decision::allow()))
        });
        let agent = billing(asking([refund_of(80)]), &paid).hook(watch).build().unwrap();
        let id = &waiting(thread.call(&[&agent], go()).await)[0];
        thread
            .call(&[&agent], resume().answer(id, Answer::approve_with(r#"{"euros":8}"#)))
            .await
            .unwrap();
        assert_eq!(
            (paid.take(), seen.take().concat()),
            (vec![8], r#"{"euros":80}{"euros":8}"#.into())
        );
    }
}

async fn arguments_that_do_not_parse_are_never_shown(host: Host) {
    let bad = [r#"{"euros":"all"}"#, r#"{"euros":1,"euros":900}"#, "{"];
    let first = asking(bad.map(|arguments| ToolCall::new("", "refund", arguments)));
    let output = host.runtime(billing(first, &Log::default())).invoke(go()).await.unwrap();
    assert!(
        results(output.conversation()).iter().all(|text| text.starts_with("invalid arguments"))
    );
}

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
            let used = error.metrics();
            assert_eq!(
                (error.kind(), used.llm_calls(), used.input_tokens(), used.tool_calls()),
                (kind, 3, 30, 3)
            );
        }
    }
}

struct Shout;

impl middleware::Middleware for Shout {
    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: middleware::NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        Box::pin(async move { Ok(next.run(call).await?.text().to_uppercase().into()) })
    }
}

async fn an_external_tool_gets_its_result_through_the_middleware(host: Host) {
    for thread in Thread::both(&host) {
        let locate = Tool::external::<()>("locate", "");
        let agent =
            agent(script![calls(&["locate", "locate", "guarded"]), done()]).middleware(Shout);
        let guarded = Tool::external::<()>("guarded", "").needs_approval();
        let agent = agent.tools([locate, guarded]).build().unwrap();
        let error = thread.call(&[&agent], go()).await.unwrap_err();
        assert_eq!(
            Vec::from_iter(error.pending().iter().map(Pending::is_external)),
            [true, true, false]
        );
        let ids = waiting::<()>(Err(error));
        let refused = thread.call(&[&agent], approve(&ids[0])).await.unwrap_err();
        assert!(refused.to_string().contains("waits for a result"), "{refused}");

        let given = approve(&ids[2])
            .answer(&ids[0], Answer::result("Oslo"))
            .answer(&ids[1], Answer::error("no GPS"));
        let error = thread.call(&[&agent], given).await.unwrap_err();
        assert!(error.pending()[0].is_external());
        let last = resume().answer(error.pending()[0].id(), Answer::result("ok"));
        assert_eq!(
            results(thread.call(&[&agent], last).await.unwrap().conversation()),
            ["OSLO", "no GPS", "OK"]
        );
    }
}

async fn a_sequential_tool_keeps_its_place_across_the_wait(host: Host) {
    for thread in Thread::both(&host) {
        let order = Log::default();
        let audit = tool("audit", &order, |order: Log<u32>| async move {
            order.push(0_u32);
            Ok(String::new())
        });
        let first = asking([refund_of(80), ToolCall::new("", "audit", "{}")]);
        let agent = billing(first, &order).tool(audit.sequential()).build().unwrap();
        let id = &waiting(thread.call(&[&agent], go()).await)[0];
        thread.call(&[&agent], approve(id)).await.unwrap();
        assert_eq!(order.take(), [80, 0]);
    }
}

async fn a_structured_call_resumes_through_any_entry_point(host: Host) {
    for is_typed in [true, false] {
        for thread in Thread::both(&host) {
            let model = script![
                asking([refund_of(8)]),
                Reply::text("Eight."),
                Reply::text(r#"{"euros":8}"#)
            ];
            let agent = agent(model.clone())
                .tool(refund(&Log::default()).needs_approval())
                .build()
                .unwrap();
            let runtime = thread.runtime(&[&agent]);
            let id =
                &waiting(thread.keep(runtime.invoke_structured::<Refund>(thread.join(go())).await))
                    [0];
            if is_typed {
                let output = runtime.invoke_structured::<Refund>(thread.join(approve(id))).await;
                assert_eq!(output.unwrap().value().euros, 8);
            } else {
                assert_eq!(
                    thread.call(&[&agent], approve(id)).await.unwrap().text(),
                    r#"{"euros":8}"#
                );
            }
            let requests = model.requests();
            assert!(
                requests[2]
                    .output_schema()
                    .is_some_and(|it| Some(it) == requests[0].output_schema())
            );
        }
    }
}

async fn a_stream_ends_with_what_is_pending(host: Host) {
    let runtime = host.runtime(billing(asking([refund_of(80)]), &Log::default()));
    let mut stream = runtime.invoke_stream(go());
    let events: Vec<Value> = stream.by_ref().map(|event| json!(event)).collect().await;
    let [_, call, end] = &events[..] else { panic!("{events:?}") };
    assert_eq!((&end["status"], stream.status()), (&json!("suspended"), InvokeStatus::Suspended));
    assert_eq!(
        (&end["pending"][0]["tool"], &end["pending"][0]["tool_call_id"]),
        (&json!("refund"), &call["id"])
    );

    let id = end["pending"][0]["id"].as_str().unwrap();
    let resumed = approve(id).conversation(stream.output().await.unwrap_err().into_conversation());
    let types: Vec<String> =
        runtime.invoke_stream(resumed).map(|event| type_of(&event)).collect().await;
    assert_eq!(types, ["tool_call", "tool_result", "text", "model_reply", "end"]);
}

async fn a_handle_suspends_and_hands_back_its_steering(host: Host) {
    let steer = Hook::new(|_| {
        InvokeContext::current().steering().push("Hurry.").unwrap();
        ready(Ok(Decision::allow()))
    });
    let runtime = host.runtime(billing(asking([refund_of(80)]), &Log::default()).hook(steer));
    let handle = runtime.invoke_async(go());
    let control = handle.control();
    let error = handle.await.unwrap_err();
    assert_eq!(
        (control.status(), error.undelivered()),
        (InvokeStatus::Suspended, &["Hurry.".into()][..])
    );
    assert!(runtime.shutdown(Duration::ZERO).await.cancelled().is_empty());
}

async fn an_approval_outlasts_a_cancel_that_comes_before_its_tool(host: Host) {
    struct Stop;
    for thread in Thread::both(&host) {
        let paid = Log::default();
        let stop = Hook::new(|_| {
            let context = InvokeContext::current();
            context.extension::<Stop>().inspect(|_| context.token().unwrap().cancel());
            ready(Ok(Decision::allow()))
        });
        let agent = billing(asking([1, 2].map(refund_of)), &paid).hook(stop).build().unwrap();
        let ids = waiting(thread.call(&[&agent], go()).await);
        let error = thread.call(&[&agent], approve(&ids[0]).extension(Stop)).await.unwrap_err();
        assert_eq!((error.kind(), error.pending()[0].id()), (InvokeErrorKind::Cancelled, &*ids[1]));
        assert!(paid.take().is_empty());
        thread.call(&[&agent], approve(&ids[1])).await.unwrap();
        assert_eq!(paid.take(), [1, 2]);
    }
}

async fn a_pending_id_differs_where_the_models_call_id_does_not(host: Host) {
    let same =
        ScriptedModel::from_fn(|_| asking([ToolCall::new("c1", "refund", r#"{"euros":1}"#)]));
    let paid = Log::default();
    let runtime = host.runtime(agent(same).tool(refund(&paid).needs_approval()));
    let first = runtime.invoke(go()).await.unwrap_err();
    let again = || approve(first.pending()[0].id());
    let second =
        runtime.invoke(again().conversation(first.conversation().clone())).await.unwrap_err();
    let third =
        runtime.invoke(again().conversation(second.conversation().clone())).await.unwrap_err();
    assert!(second.pending() != first.pending() && third.pending() == second.pending());
    assert_eq!(paid.take(), [1]);
}

async fn an_answer_can_come_through_invoke_generate(host: Host) {
    let paid = Log::default();
    let runtime = host.runtime(billing(asking([refund_of(80)]), &paid));
    let error = runtime.invoke(go()).await.unwrap_err();
    runtime
        .invoke_generate(
            approve(error.pending()[0].id()).conversation(error.conversation().clone()),
        )
        .await
        .unwrap();
    assert_eq!(paid.take(), [80]);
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
            .call(&[&registered], Invocation::new(&own, "").answer(id, Answer::approve()))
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
