//! Limits on requests: fair to all, and apart for each tenant.

use invocant::middleware::{ConcurrencyLimit, Fallback, RateLimit};

use crate::prelude::*;

in_simulated_time!(
    requests_that_leave_the_line_do_not_hold_up_those_behind_them,
    a_waiter_that_is_no_longer_polled_costs_one_place,
    busy_callers_do_not_overtake_a_quiet_one,
    a_request_that_waits_to_be_retried_holds_no_place,
    a_fallbacks_request_is_under_the_limit_too,
    a_tenants_queue_takes_none_of_the_shared_places,
    the_same_limits_in_any_order_do_not_block_each_other,
    a_minutes_requests_go_at_once_and_the_rest_evenly,
    one_tenants_rate_leaves_anothers_alone,
    tokens_are_charged_as_they_were_used,
    a_request_that_the_server_refused_uses_no_tokens,
    a_request_that_waits_for_its_rate_holds_no_place,
    cancelled_waiters_neither_use_the_rate_nor_let_more_through,
    a_turn_that_would_come_after_the_deadline_fails_at_once,
    a_bucket_in_debt_is_not_forgotten_among_many_keys,
);

/// The second in which each request reached the model, and its session.
type Sent = Log<(u64, String)>;

fn logged(sent: &Sent, step: impl Into<Step>) -> AgentBuilder {
    let (sent, step) = (sent.clone(), step.into());
    agent(ScriptedModel::from_fn(move |_| {
        sent.push((executor::now().as_secs(), session()));
        step.clone()
    }))
}

fn seconds(sent: &Sent) -> Vec<u64> {
    sent.take().into_iter().map(|(second, _)| second).collect()
}

fn taking(seconds: u32) -> Step {
    Step::from(done()).after(SECOND * seconds)
}

fn by_session(context: &InvokeContext) -> String {
    context.session_id().to_owned()
}

async fn all_succeed(runtime: &Runtime, session: &str, calls: usize) {
    let calls = (0..calls).map(|_| runtime.invoke(go().session_id(session).timeout(SECOND * 900)));
    join_all(calls).await.into_iter().for_each(|outcome| drop(outcome.unwrap()));
}

async fn a_waiter_that_is_no_longer_polled_costs_one_place(host: Host) {
    let runtime = host.runtime(agent(script![taking(1)]).middleware(ConcurrencyLimit::new(2)));
    let [mut first, mut second, mut stalled] = [(); 3].map(|()| runtime.invoke_stream(go()));
    for stream in [&mut first, &mut second, &mut stalled] {
        assert!(stream.next().now_or_never().is_none());
    }
    join(join(first.count(), second.count()), all_succeed(&runtime, "others", 20)).await;
    assert_eq!(host.executor().now().as_secs(), 21);
    assert_eq!(stalled.output().await.unwrap().text(), "Done.");
}

async fn busy_callers_do_not_overtake_a_quiet_one(host: Host) {
    let sent = Sent::default();
    let runtime = host.runtime(logged(&sent, taking(1)).middleware(ConcurrencyLimit::new(4)));
    let busy = (0..4).map(|_| async {
        for _ in 0..10 {
            all_succeed(&runtime, "busy", 1).await;
        }
    });
    join(join_all(busy), all_succeed(&runtime, "quiet", 1)).await;
    assert!(sent.take().contains(&(1, "quiet".to_owned())));
}

async fn a_request_that_waits_to_be_retried_holds_no_place(host: Host) {
    let model = ScriptedModel::from_fn(|_| match &*session() {
        "told to wait" => taking(1).after_failure(overloaded().with_retry_after(SECOND * 30)),
        _ => taking(1),
    });
    let runtime = host.runtime(agent(model).middleware(ConcurrencyLimit::new(4)));
    let other = async {
        all_succeed(&runtime, "other", 1).await;
        assert_eq!(host.executor().now().as_secs(), 1);
    };
    join(all_succeed(&runtime, "told to wait", 4), other).await;
}

async fn a_fallbacks_request_is_under_the_limit_too(host: Host) {
    let agent = agent(script![refusal()]).middleware(ConcurrencyLimit::new(1));
    let runtime = host.runtime(agent.middleware(Fallback::new(script![taking(10)])));
    all_succeed(&runtime, "ada", 3).await;
    assert_eq!(host.executor().now().as_secs(), 30);
}

async fn a_tenants_queue_takes_none_of_the_shared_places(host: Host) {
    let sent = Sent::default();
    let agent = logged(&sent, taking(10)).middleware(ConcurrencyLimit::new(3));
    let runtime = host.runtime(agent.middleware(ConcurrencyLimit::new(2).keyed_by(by_session)));
    join(all_succeed(&runtime, "noisy", 6), all_succeed(&runtime, "quiet", 1)).await;
    let (quiet, noisy): (Vec<_>, Vec<_>) =
        sent.take().into_iter().partition(|(_, who)| who == "quiet");
    assert_eq!(quiet[0].0, 0);
    assert_eq!(Vec::from_iter(noisy.iter().map(|(second, _)| *second)), [0, 0, 10, 10, 20, 20]);
}

async fn the_same_limits_in_any_order_do_not_block_each_other(host: Host) {
    let (one, other) = (ConcurrencyLimit::new(1), ConcurrencyLimit::new(1));
    let runtimes = [[&one, &other, &one], [&other, &one, &other]].map(|limits| {
        let limits = limits.into_iter().cloned();
        host.runtime(limits.fold(agent(script![taking(1)]), AgentBuilder::middleware))
    });
    join_all(runtimes.iter().map(|runtime| all_succeed(runtime, "ada", 3))).await;
    assert_eq!(host.executor().now().as_secs(), 6);
}

async fn a_minutes_requests_go_at_once_and_the_rest_evenly(host: Host) {
    let sent = Sent::default();
    let runtime = host.runtime(logged(&sent, done()).middleware(RateLimit::requests_per_minute(3)));
    join_all(["a", "b", "c", "d", "e", "f"].map(|name| all_succeed(&runtime, name, 1))).await;
    let expected = [(0, "a"), (0, "b"), (0, "c"), (20, "d"), (40, "e"), (60, "f")];
    assert_eq!(sent.take(), expected.map(|(second, name)| (second, name.to_owned())));

    host.executor().sleep(SECOND * 600).await;
    all_succeed(&runtime, "after a rest", 4).await;
    assert_eq!(seconds(&sent), [660, 660, 660, 680]);
}

async fn one_tenants_rate_leaves_anothers_alone(host: Host) {
    let (sent, limit) = (Sent::default(), RateLimit::requests_per_minute(1).keyed_by(by_session));
    let runtime = host.runtime(logged(&sent, done()).middleware(limit));
    join(all_succeed(&runtime, "noisy", 3), all_succeed(&runtime, "quiet", 1)).await;
    assert_eq!(seconds(&sent), [0, 0, 60, 120]);
}

async fn tokens_are_charged_as_they_were_used(host: Host) {
    let (sent, reply) = (Sent::default(), done().with_usage(Usage::new(10, 1490)));
    let runtime = host.runtime(logged(&sent, reply).middleware(RateLimit::tokens_per_minute(1000)));
    for _ in 0..3 {
        all_succeed(&runtime, "ada", 1).await;
    }
    assert_eq!(seconds(&sent), [0, 30, 120]);
}

async fn a_request_that_the_server_refused_uses_no_tokens(host: Host) {
    let sent = Sent::default();
    let runtime =
        host.runtime(logged(&sent, refusal()).middleware(RateLimit::tokens_per_minute(10)));
    for _ in 0..3 {
        // It is far larger than the allowance, which must not keep it waiting for ever either.
        runtime.invoke(Invocation::new("agent", "long ".repeat(1000))).await.unwrap_err();
    }
    assert_eq!(seconds(&sent), [0, 0, 0]);
}

async fn a_request_that_waits_for_its_rate_holds_no_place(host: Host) {
    let (sent, rate) = (Sent::default(), RateLimit::requests_per_minute(1).keyed_by(by_session));
    let runtime =
        host.runtime(logged(&sent, done()).middleware(ConcurrencyLimit::new(1)).middleware(rate));
    join(all_succeed(&runtime, "noisy", 2), all_succeed(&runtime, "quiet", 1)).await;
    assert_eq!(seconds(&sent), [0, 0, 60]);
}

async fn cancelled_waiters_neither_use_the_rate_nor_let_more_through(host: Host) {
    let sent = Sent::default();
    let runtime = host.runtime(logged(&sent, done()).middleware(RateLimit::requests_per_minute(1)));
    all_succeed(&runtime, "first", 1).await;
    let mut waiting = Vec::from_iter((0..4).map(|_| runtime.invoke(go())));
    waiting.iter_mut().for_each(|call| assert!(call.now_or_never().is_none()));
    let kept = waiting.split_off(2);
    drop(waiting);
    join(join_all(kept), all_succeed(&runtime, "later", 2)).await;
    let seconds = seconds(&sent);
    assert!(seconds.windows(2).all(|pair| pair[1] - pair[0] >= 60), "{seconds:?}");
    assert!(seconds.len() == 5 && seconds[4] <= 360, "{seconds:?}");
}

async fn a_turn_that_would_come_after_the_deadline_fails_at_once(host: Host) {
    let runtime =
        host.runtime(agent(script![done()]).middleware(RateLimit::requests_per_minute(1)));
    all_succeed(&runtime, "ada", 1).await;
    let error = runtime.invoke(go().timeout(SECOND * 30)).await.unwrap_err();
    let cause = error.model_error().unwrap();
    assert_eq!((cause.kind(), cause.retry_after()), (ModelErrorKind::RateLimit, Some(SECOND * 60)));
    assert_eq!((error.metrics().llm_calls(), host.executor().now().as_secs()), (0, 0));
}

async fn a_bucket_in_debt_is_not_forgotten_among_many_keys(host: Host) {
    let limit = RateLimit::requests_per_minute(1).keyed_by(by_session);
    let runtime = host.runtime(agent(script![done()]).middleware(limit));
    for tenant in (0..300).chain([0]) {
        all_succeed(&runtime, &tenant.to_string(), 1).await;
    }
    assert_eq!(host.executor().now().as_secs(), 60);
}

async fn requests_that_leave_the_line_do_not_hold_up_those_behind_them(host: Host) {
    let model = ScriptedModel::from_fn(|_| done());
    let runtime = host.runtime(agent(model).middleware(RateLimit::requests_per_minute(60)));
    let start = host.executor().now();
    join_all((0..60).map(|_| runtime.invoke(go()))).await;
    let mut calls = Vec::from_iter((0..102).map(|_| runtime.invoke(go())));
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    calls.drain(..100);
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert_eq!((host.executor().now() - start).as_secs(), 2);
}
