//! Accounts, which cap many calls together, and what a session has used.

use std::sync::OnceLock;

use invocant::cost::{Price, Prices};
use invocant::engine::Turn;
use invocant::guardrail::Guardrail;
use invocant::middleware::{Fallback, RateLimit, Summarize};
use invocant::model::{ModelLimits, ModelSettings};
use invocant::store::{
    Abilities, Account, Accounts, FindSessions, HistoryStore, InMemoryStore, Log as StoredLog,
    ReadLog, Reservation, Session, SessionHold, StoreError, StoreErrorKind, StoreFuture,
};

use crate::durable_children::delegate;
use crate::prelude::*;
use crate::reaching::{gate, replicas};
use crate::refunds::{approve, asking, billing, refund_of, resume, waiting};
use crate::stores::stored;

everywhere!(
    a_large_scan_takes_what_is_left_and_then_counts_as_its_reply_says,
    a_small_file_of_many_tokens_is_reserved_as_its_reply_counted_it,
    a_json_file_is_reserved_as_the_text_that_it_is_sent_as,
    a_guardrail_on_a_posted_message_is_charged_to_the_calls_accounts,
    retries_fallbacks_summaries_and_children_are_all_charged,
    a_reply_gets_a_lower_limit_when_little_is_left_and_none_is_sent_when_nothing_is,
    a_summary_that_an_account_cuts_short_fails_as_budget_and_loses_nothing,
    only_a_cap_on_tokens_or_cost_gives_a_reply_a_limit,
    a_cap_on_cost_reserves_at_the_dearest_price_and_needs_one,
    old_input_is_reserved_as_its_reply_counted_it,
    a_key_that_is_named_twice_is_charged_once_under_its_lower_limit,
    a_call_in_a_context_built_from_anothers_is_under_its_accounts,
    an_answered_call_stays_under_its_accounts_and_the_next_message_under_its_own,
    a_call_that_met_its_cap_goes_on_only_under_another,
    a_recovered_call_keeps_its_accounts_whatever_is_named,
    an_engines_later_turns_stay_under_the_accounts_of_its_first,
    a_request_that_is_stopped_unheard_is_charged_its_input,
    accounts_that_cannot_be_kept_fail_the_call_before_it_does_anything,
    a_store_that_fails_to_reserve_fails_the_call_with_no_request,
    a_session_knows_its_total_which_an_edit_does_not_lower,
);
in_simulated_time!(
    an_attempt_waits_for_reservations_in_any_runtime_and_keeps_its_whole_limit,
    nothing_is_reserved_while_a_rate_limit_is_waited_for,
    a_long_request_keeps_its_reservation_and_a_stalled_one_is_charged_as_an_estimate,
    a_waiter_that_has_stalled_holds_up_no_other,
);

fn runtime(host: &Host, agent: AgentBuilder) -> Runtime {
    replicas(host, agent).0
}

fn capped(tokens: u64) -> Invocation {
    go().account("t", Budget::new().tokens(tokens))
}

fn using(input: u64, output: u64) -> Reply {
    done().with_usage(Usage::new(input, output))
}

fn brief(tokens: u32) -> ModelSettings {
    ModelSettings::new().with_max_output_tokens(tokens)
}

fn tokens(metrics: Metrics) -> u64 {
    metrics.input_tokens() + metrics.output_tokens()
}

async fn spent(runtime: &Runtime, key: &str) -> u64 {
    tokens(runtime.account(key).await.unwrap().spent())
}

async fn kind_of(call: InvokeFuture) -> InvokeErrorKind {
    call.await.unwrap_err().kind()
}

fn limits(model: &ScriptedModel) -> Vec<Option<u32>> {
    model.requests().iter().map(|request| request.settings().max_output_tokens()).collect()
}

async fn retries_fallbacks_summaries_and_children_are_all_charged(host: Host) {
    let cut = Step::from(overloaded().with_retry_after(Duration::ZERO)).after_text("x".repeat(40));
    let child = Agent::builder("child", script![Step::from(using(1000, 0)).after_failure(cut)]);
    let other = ScriptedModel::from_fn(|request| match request.messages().last().unwrap().text() {
        "Go." => asking([delegate("child")]),
        _ => using(200, 0),
    });
    let top = agent(ScriptedModel::from_fn(|_| overloaded().with_retry_after(Duration::ZERO)))
        .middleware(Summarize::new(ScriptedModel::from_fn(|_| using(30_000, 0)), 1_000_000))
        .middleware(Fallback::new(other))
        .tool(child.build().unwrap().as_tool());
    let runtime = runtime(&host, top);
    let charged =
        |call: Invocation| call.session_id("s").account("t", Budget::new().tokens(99_000));
    let call = runtime.invoke(charged(go()).account("u", Budget::new())).await.unwrap().metrics();
    runtime.compact(charged(Invocation::new("agent", ""))).await.unwrap();

    let account = runtime.account("u").await.unwrap().spent();
    assert_eq!((account.llm_calls(), account.estimated_tokens()), (10, call.estimated_tokens()));
    assert_eq!(tokens(account), 1215 + call.estimated_tokens());
    assert_eq!(spent(&runtime, "t").await, tokens(account) + 30_000);
}

async fn a_reply_gets_a_lower_limit_when_little_is_left_and_none_is_sent_when_nothing_is(
    host: Host,
) {
    let model = ScriptedModel::from_fn(|request| {
        let limit = request.settings().max_output_tokens().unwrap().into();
        let reply = if limit < 100 { Reply::default().with_finish(Finish::Length) } else { done() };
        reply.with_usage(Usage::new(3, limit))
    });
    let model = model.recording();
    let runtime = runtime(&host, agent(model.clone()));
    runtime.invoke(capped(10_000)).await.unwrap();
    runtime.invoke(capped(10_000)).await.unwrap();
    let error = runtime.invoke(capped(10_000)).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Budget);
    assert!(error.to_string().contains(r#""t" has spent 9983 of its 10000 tokens"#), "{error}");
    assert_eq!(error.metrics().llm_calls(), 0);
    // The account is to blame for a reply that had no room to say anything.
    assert_eq!(kind_of(runtime.invoke(capped(10_050))).await, InvokeErrorKind::Budget);
    assert_eq!(limits(&model), [Some(8192), Some(1785), Some(47)]);

    runtime.delete_account("t").await.unwrap();
    runtime.invoke(capped(10_000)).await.unwrap();
}

async fn a_summary_that_an_account_cuts_short_fails_as_budget_and_loses_nothing(host: Host) {
    let summarizer = ScriptedModel::from_fn(|_| done().with_finish(Finish::Length));
    let model = ScriptedModel::from_fn(|_| done());
    let runtime = runtime(&host, agent(model).middleware(Summarize::new(summarizer, 1_000_000)));
    for _ in 0..2 {
        runtime.invoke(go().session_id("s")).await.unwrap();
    }
    let compact =
        Invocation::new("agent", "").session_id("s").account("t", Budget::new().tokens(5000));
    let error = runtime.compact(compact).await.unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::Budget, 1));
    assert_eq!(texts(error.conversation()).len(), 4);
}

/// A model that was given a limit of its own, or that knows how small it is.
struct Limited(ScriptedModel, Option<u32>, ModelLimits);

impl Model for Limited {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        self.0.reply(request)
    }

    fn default_max_output_tokens(&self) -> Option<u32> {
        self.1
    }

    fn limits(&self) -> ModelLimits {
        self.2
    }
}

async fn only_a_cap_on_tokens_or_cost_gives_a_reply_a_limit(host: Host) {
    let model = script![done()];
    let runtime = runtime(&host, agent(model.clone()));
    let counted = || go().account("calls", Budget::new().llm_calls(1));
    runtime.invoke(counted()).await.unwrap();
    assert_eq!(kind_of(runtime.invoke(counted())).await, InvokeErrorKind::Budget);
    runtime.invoke(capped(99_000).settings(brief(20_000))).await.unwrap();
    let small = ModelLimits::new().with_context_window(4096);
    for (own, known) in
        [(Some(30_000), small), (None, small), (None, small.with_max_output_tokens(512))]
    {
        runtime.invoke(capped(99_000).model(Limited(model.clone(), own, known))).await.unwrap();
    }
    assert_eq!(limits(&model), [None, Some(20_000), Some(30_000), Some(4076), Some(512)]);
    // A server that keeps no count does not make an account free.
    assert_eq!(spent(&runtime, "calls").await, 7);
}

async fn a_cap_on_cost_reserves_at_the_dearest_price_and_needs_one(host: Host) {
    let model = script![using(3, 10)];
    let each =
        |input: u64, output: u64| Price::per_million_tokens(input * 1_000_000, output * 1_000_000);
    let prices = Prices::new().model("scripted", each(1, 1).with_tier_above(10, each(5, 10)));
    let builder = host.builder().history(InMemoryStore::new()).prices(prices);
    let runtime = builder.agent(agent(model.clone()).build().unwrap()).build().unwrap();
    let call = || go().account("t", Budget::new().cost(1000));
    runtime.invoke(call()).await.unwrap();
    // The input is 20 tokens at most, which cost 10 each as a long write to the cache in the higher tier.
    assert_eq!(
        (limits(&model), runtime.account("t").await.unwrap().spent().cost()),
        (vec![Some(80)], 13)
    );
    let unpriced = runtime.invoke(call().model(Limited(model.clone(), None, ModelLimits::new())));
    assert_eq!((kind_of(unpriced).await, model.requests().len()), (InvokeErrorKind::Budget, 1));
}

async fn old_input_is_reserved_as_its_reply_counted_it(host: Host) {
    let model = script![done(), done()];
    let runtime = runtime(&host, agent(model.clone()));
    for (number, reply) in
        [using(1500, 0), using(1500, 0).with_model("other"), done()].into_iter().enumerate()
    {
        let earlier = vec![Message::user("x".repeat(4000)), reply.into()];
        let call = go()
            .conversation(earlier.into())
            .account(format!("{number}"), Budget::new().tokens(5000));
        runtime.invoke(call).await.unwrap();
    }
    assert_eq!(limits(&model), [Some(3480), Some(940), Some(940)]);
}

async fn a_key_that_is_named_twice_is_charged_once_under_its_lower_limit(host: Host) {
    let model = script![using(3, 4)];
    let child = Agent::builder("child", model.clone()).build().unwrap();
    let ask = tool("ask", &child, |child| async move {
        let call = Invocation::new(child, "Go.").child_of(&InvokeContext::current());
        let call = call.account("t", Budget::new().tokens(500)).account("own", Budget::new());
        Runtime::try_current().unwrap().invoke(call).await.unwrap();
        Ok(String::new())
    });
    let runtime = runtime(
        &host,
        agent(script![asking([ToolCall::new("", "ask", "{}")]), using(1, 1)]).tool(ask),
    );
    runtime.invoke(capped(99_000).account("t", Budget::new())).await.unwrap();
    assert_eq!((spent(&runtime, "t").await, spent(&runtime, "own").await), (24, 7));
    assert_eq!(limits(&model), [Some(465)]);
}

async fn a_call_in_a_context_built_from_anothers_is_under_its_accounts(host: Host) {
    let elsewhere = runtime(&host, agent(script![using(1000, 0)]));
    let ask = tool("ask", &elsewhere, |elsewhere| async move {
        let context = InvokeContext::current().child().build();
        elsewhere.invoke(go().context(context.clone())).await.unwrap();
        Ok(format!("{:?}", kind_of(elsewhere.invoke(capped(9000).context(context))).await))
    });
    let runtime = runtime(
        &host,
        agent(script![asking([ToolCall::new("", "ask", "{}")]), using(1, 1)]).tool(ask),
    );
    let output = runtime.invoke(capped(99_000)).await.unwrap();
    assert_eq!(
        (results(output.conversation()), spent(&runtime, "t").await),
        (vec!["InvalidInput"], 1017)
    );
}

async fn an_answered_call_stays_under_its_accounts_and_the_next_message_under_its_own(host: Host) {
    let (here, there, _) = replicas(&host, billing(asking([refund_of(80)]), &Log::default()));
    for session in ["resumed", "moved on"] {
        let first = go().session_id(session).account(session, Budget::new());
        let id = &waiting(here.invoke(first).await)[0];
        let next =
            if session == "resumed" { approve(id) } else { go().answer(id, Answer::approve()) };
        there.invoke(next.session_id(session)).await.unwrap();
    }
    there.invoke(go().session_id("resumed")).await.unwrap();
    for (key, requests) in [("resumed", 2), ("moved on", 1)] {
        assert_eq!(here.account(key).await.unwrap().spent().llm_calls(), requests);
    }
}

async fn a_call_that_met_its_cap_goes_on_only_under_another(host: Host) {
    let runtime = runtime(&host, agent(script![using(1, 1)]));
    let error = runtime.invoke(capped(5)).await.unwrap_err();
    assert_eq!(kind_of(runtime.invoke(error.resume())).await, InvokeErrorKind::Budget);
    runtime.invoke(error.resume().account("next month", Budget::new().tokens(500))).await.unwrap();
    assert_eq!((spent(&runtime, "t").await, spent(&runtime, "next month").await), (0, 2));
}

async fn a_recovered_call_keeps_its_accounts_whatever_is_named(host: Host) {
    let (started, open) = (Signal::default(), Signal::default());
    let child = Agent::builder(
        "child",
        script![calls(&["gate"]).with_usage(Usage::new(100, 0)), using(1000, 0)],
    );
    let child = child.tool(gate(&started, &open)).build().unwrap().as_tool();
    let (old, new, _) =
        replicas(&host, agent(script![asking([delegate("child")]), using(1, 1)]).tool(child));
    started.drive(&mut old.invoke(capped(99_000).session_id("s"))).await;
    open.set();
    new.invoke(Invocation::recover("agent").session_id("s").account("u", Budget::new()))
        .await
        .unwrap();
    assert_eq!((spent(&new, "t").await, spent(&new, "u").await), (1117, 0));
}

async fn an_engines_later_turns_stay_under_the_accounts_of_its_first(host: Host) {
    let runtime = runtime(&host, calling(named("a")));
    let turn = || Turn::new("a queue", "key");
    let first = go().session_id("s").account("t", Budget::new().llm_calls(1));
    runtime.invoke_turn(first, turn()).await.unwrap();
    let second = runtime.invoke_turn(go().session_id("s"), turn().after(Some(0)));
    assert_eq!(second.await.unwrap_err().kind(), InvokeErrorKind::Budget);
}

/// A model that asks its server for a stream.
struct Streaming<M>(M);

impl<M: Model> Model for Streaming<M> {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        self.0.reply(request)
    }

    fn streams(&self) -> bool {
        true
    }
}

async fn a_request_that_is_stopped_unheard_is_charged_its_input(host: Host) {
    let asked = Signal::default();
    let runtime = runtime(&host, agent(Streaming(stalling(&asked))));
    asked.drive(&mut runtime.invoke(capped(500))).await;
    let account = runtime.account("t").await.unwrap();
    assert_eq!(
        (tokens(account.spent()), account.spent().estimated_tokens(), tokens(account.reserved())),
        (5, 5, 0)
    );
    // The server bills nothing for what it refuses.
    runtime.invoke(capped(500).model(script![refusal()])).await.unwrap_err();
    assert_eq!(spent(&runtime, "t").await, 5);

    // With no stream, the server may have written the whole reply.
    let asked = Signal::default();
    asked
        .drive(&mut runtime.invoke(capped(500).model(stalling(&asked)).settings(brief(100))))
        .await;
    assert_eq!(spent(&runtime, "t").await, 110);
}

/// A store with no further ability, or with accounts that are out of reach.
struct Lesser {
    store: InMemoryStore,
    has_accounts: bool,
}

impl HistoryStore for Lesser {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        self.store.hold(session)
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, StoredLog> {
        self.store.read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        if self.has_accounts { Abilities::none().with_accounts(self) } else { Abilities::none() }
    }
}

impl Accounts for Lesser {
    fn reserve<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, bool> {
        let lost = || Err(StoreError::new(StoreErrorKind::Unavailable, "the answer was lost"));
        Box::pin(self.store.reserve(reservation).map(move |_| lost()))
    }

    fn renew<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, ()> {
        self.store.renew(reservation)
    }

    fn settle<'a>(&'a self, reservation: &'a Reservation, used: Metrics) -> StoreFuture<'a, ()> {
        Box::pin(yield_now().then(move |()| self.store.settle(reservation, used)))
    }

    fn read_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Account> {
        self.store.read_account(key)
    }

    fn delete_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, ()> {
        self.store.delete_account(key)
    }

    fn lease(&self) -> Duration {
        self.store.lease()
    }
}

async fn accounts_that_cannot_be_kept_fail_the_call_before_it_does_anything(host: Host) {
    let (model, store) = (script![done()], InMemoryStore::new());
    let agent = || agent(model.clone());
    let lesser = Lesser { store: store.clone(), has_accounts: false };
    for runtime in [host.runtime(agent()), stored(&host, lesser, &agent().build().unwrap())] {
        let error = runtime.invoke(capped(500).session_id("s")).await.unwrap_err();
        assert!(
            error.kind() == InvokeErrorKind::Store && error.to_string().contains("keeps accounts")
        );
        assert_eq!(runtime.account("t").await.unwrap_err().kind(), StoreErrorKind::Unsupported);
    }
    let runtime = stored(&host, store.clone(), &agent().build().unwrap());
    let named = |key: &str| go().account(key, Budget::new());
    let many = (0..17).fold(go(), |call, number| call.account(format!("{number}"), Budget::new()));
    for call in [named(""), named("unknown"), named(&"k".repeat(1001)), many] {
        assert_eq!(
            kind_of(runtime.invoke(call.session_id("s"))).await,
            InvokeErrorKind::InvalidInput
        );
    }
    assert!(
        model.requests().is_empty() && store.find(FindSessions::new(1)).await.unwrap().is_empty()
    );
}

async fn a_store_that_fails_to_reserve_fails_the_call_with_no_request(host: Host) {
    let model = script![done()];
    let agent = agent(model.clone()).middleware(Fallback::new(model.clone())).build().unwrap();
    let runtime = stored(&host, Lesser { store: InMemoryStore::new(), has_accounts: true }, &agent);
    assert_eq!(kind_of(runtime.invoke(capped(99_000))).await, InvokeErrorKind::Store);
    assert_eq!(
        (model.requests().len(), runtime.account("t").await.unwrap()),
        (0, Account::default())
    );
}

async fn a_session_knows_its_total_which_an_edit_does_not_lower(host: Host) {
    let child = Agent::builder("child", script![using(100, 0)]).build().unwrap().as_tool();
    let first = asking([delegate("child"), refund_of(80)]);
    let (runtime, _, store) = replicas(&host, billing(first, &Log::default()).tool(child));
    let total =
        async || store.find(FindSessions::one(Session::new("s"))).await.unwrap()[0].metrics();
    let id = &waiting(runtime.invoke(go().session_id("s").client_message_id("m")).await)[0];
    assert_eq!(tokens(total().await), 115);
    let call = runtime.invoke(approve(id).session_id("s")).await.unwrap().total_metrics();
    runtime.invoke(go().session_id("s").client_message_id("m")).await.unwrap();
    assert_eq!(total().await, call);

    let cut = Step::from(refusal()).after_text("x".repeat(400));
    runtime.invoke(go().session_id("s").replacing("m").model(script![cut])).await.unwrap_err();
    runtime.invoke(resume().session_id("s").model(script![using(7, 0)])).await.unwrap();
    assert_eq!((total().await, total().await.output_tokens()), (runtime.metrics(), 105));
}

async fn an_attempt_waits_for_reservations_in_any_runtime_and_keeps_its_whole_limit(host: Host) {
    let model = script![Step::from(using(3, 7)).after(SECOND * 10)];
    let (here, there, _) = replicas(&host, agent(model.clone()).settings(brief(400)));
    let start = host.executor().now();
    let calls =
        [&here, &here, &there, &here, &there, &here].map(|runtime| runtime.invoke(capped(1000)));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert_eq!(
        (limits(&model), (host.executor().now() - start).as_secs()),
        (vec![Some(400); 6], 30)
    );
}

async fn nothing_is_reserved_while_a_rate_limit_is_waited_for(host: Host) {
    let runtime =
        runtime(&host, agent(script![using(3, 7)]).middleware(RateLimit::requests_per_minute(1)));
    runtime.invoke(capped(99_000)).await.unwrap();
    let meanwhile = host.executor().sleep(SECOND * 5).then(|()| runtime.account("t"));
    let (_, account) = join(runtime.invoke(capped(99_000)), meanwhile).await;
    assert_eq!((account.unwrap().reserved(), spent(&runtime, "t").await), (Metrics::default(), 20));
}

async fn a_long_request_keeps_its_reservation_and_a_stalled_one_is_charged_as_an_estimate(
    host: Host,
) {
    let model = script![Step::from(using(3, 7)).after(SECOND * 100)];
    let runtime = runtime(&host, agent(model.clone()).settings(brief(600)));
    let meanwhile = host.executor().sleep(SECOND * 90).then(|()| runtime.account("t"));
    let account = join(runtime.invoke(capped(1000)), meanwhile).await.1.unwrap();
    assert_eq!((tokens(account.spent()), tokens(account.reserved())), (0, 620));

    let mut stalled = runtime.invoke(capped(1000));
    assert!((&mut stalled).now_or_never().is_none());
    runtime.invoke(capped(1000)).await.unwrap();
    assert_eq!(limits(&model), [Some(600), Some(600), Some(350)]);
    assert_eq!(runtime.account("t").await.unwrap().spent().estimated_tokens(), 620);
    // If it comes back after all, its count takes the place of the estimate.
    stalled.await.unwrap();
    assert_eq!(spent(&runtime, "t").await, 30);
}

async fn a_waiter_that_has_stalled_holds_up_no_other(host: Host) {
    let runtime =
        runtime(&host, agent(script![Step::from(using(3, 7)).after(SECOND)]).settings(brief(600)));
    let (mut first, mut stalled) = (runtime.invoke(capped(1000)), runtime.invoke(capped(1000)));
    assert!((&mut first).now_or_never().is_none() && (&mut stalled).now_or_never().is_none());
    let (first, third) = join(first, runtime.invoke(capped(1000).timeout(SECOND * 5))).await;
    assert!(first.is_ok() && third.is_ok() && stalled.await.is_ok());
}

fn pdf(bytes: usize) -> Content {
    invocant::message::Document::from_bytes("application/pdf", vec![0; bytes]).into()
}

async fn a_large_scan_takes_what_is_left_and_then_counts_as_its_reply_says(host: Host) {
    let model = script![using(3000, 10), using(3020, 10)];
    let runtime = runtime(&host, agent(model.clone()));
    for message in [pdf(500_000), "Thanks.".into()] {
        let call = Invocation::new("agent", message).session_id("s");
        runtime.invoke(call.account("t", Budget::new().tokens(20_000))).await.unwrap();
    }
    assert_eq!((limits(&model), spent(&runtime, "t").await), (vec![Some(8192); 2], 6040));
}

async fn a_small_file_of_many_tokens_is_reserved_as_its_reply_counted_it(host: Host) {
    let runtime = runtime(&host, agent(script![done()]));
    let earlier = vec![Message::user(pdf(100)), using(150_000, 0).into()];
    let call = runtime.invoke(capped(20_000).conversation(earlier.into()));
    assert_eq!(kind_of(call).await, InvokeErrorKind::Budget);
}

async fn a_json_file_is_reserved_as_the_text_that_it_is_sent_as(host: Host) {
    let json = invocant::message::Document::from_bytes("application/json", [b'1'; 30_000]);
    let call = Invocation::new("agent", json).account("t", Budget::new().tokens(20_000));
    let runtime = runtime(&host, agent(script![done()]));
    assert_eq!(kind_of(runtime.invoke(call)).await, InvokeErrorKind::Budget);
}

async fn a_guardrail_on_a_posted_message_is_charged_to_the_calls_accounts(host: Host) {
    let judge = Agent::builder("judge", ScriptedModel::from_fn(|_| using(100, 0)));
    let judges = Arc::new(OnceLock::<Runtime>::new());
    let (asks, judge) = (Arc::downgrade(&judges), judge.build().unwrap());
    let judged = Guardrail::new(move |message: Content| {
        let call = Invocation::new(&judge, message.clone()).child_of(&InvokeContext::current());
        asks.upgrade().unwrap().get().unwrap().invoke(call).map(|_| Ok(message))
    });
    let top = billing(asking([refund_of(80)]), &Log::default()).guardrail(judged);
    let runtime = judges.get_or_init(|| runtime(&host, top));
    waiting(runtime.invoke(capped(50_000).session_id("s")).await);
    let before = spent(runtime, "t").await;
    runtime.session("s").steer("Now.").await.unwrap();
    assert_eq!(spent(runtime, "t").await - before, 100);
}
