//! Which answers a suspended call takes, and what each of them lets run.

use crate::prelude::*;
use crate::refunds::*;

everywhere!(
    the_first_answer_wins_and_the_same_again_runs_nothing,
    a_forged_stale_or_unfit_answer_changes_nothing,
    answers_can_come_one_at_a_time,
    a_new_message_waits_its_turn_unless_it_comes_with_a_denial,
    an_approval_is_for_the_arguments_that_were_shown,
    an_approver_can_change_the_arguments,
    an_approval_outlasts_a_cancel_that_comes_before_its_tool,
    an_unknown_id_is_not_taken_for_a_repeat_of_another_answer,
    resuming_with_no_answer_writes_nothing,
    an_approval_holds_when_a_hook_spells_the_same_arguments_differently,
);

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
        assert_eq!((paid.take(), output.total_metrics().tool_calls()), (vec![2], 3));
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

async fn an_unknown_id_is_not_taken_for_a_repeat_of_another_answer(host: Host) {
    for thread in Thread::both(&host) {
        let agent = billing(asking([refund_of(80)]), &Log::default()).build().unwrap();
        let id = &waiting(thread.call(&[&agent], go()).await)[0];
        thread.call(&[&agent], approve(id)).await.unwrap();
        let error = thread.call(&[&agent], approve("other")).await.unwrap_err();
        assert!(error.to_string().contains("nothing in this conversation waits"), "{error}");
    }
}

async fn resuming_with_no_answer_writes_nothing(host: Host) {
    for thread in Thread::both(&host) {
        let first = asking([refund_of(80), ToolCall::new("", "a", "{}")]);
        let agent = billing(first, &Log::default()).build().unwrap();
        let ids = waiting(thread.call(&[&agent], go()).await);
        let before = thread.kept().await;
        assert_eq!(waiting(thread.call(&[&agent], resume()).await), ids);
        assert_eq!(thread.kept().await, before);
    }
}

async fn an_approval_holds_when_a_hook_spells_the_same_arguments_differently(host: Host) {
    let paid = Log::default();
    let runtime = host.runtime(billing(asking([refund_of(80)]), &paid));
    let error = runtime.invoke(go()).await.unwrap_err();
    let spaced = Hook::new(|_| ready(Ok(Decision::rewrite(r#"{ "euros": 80 }"#))));
    runtime.set_hooks([spaced]);
    let call = approve(error.pending()[0].id()).conversation(error.into_conversation());
    runtime.invoke(call).await.unwrap();
    assert_eq!(paid.take(), [80]);
}
