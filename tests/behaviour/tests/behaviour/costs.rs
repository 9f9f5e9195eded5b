//! What requests use and cost, also those that never finish.

use invocant::cost::{Price, Prices};
use invocant::message::ProviderToolCall;
use invocant::middleware::{Fallback, Summarize};

use crate::prelude::*;

everywhere!(
    a_cancelled_stream_counts_what_is_known_and_estimates_the_rest,
    a_cut_stream_with_no_count_is_estimated_and_spends_the_budget,
    a_request_that_the_server_never_took_up_counts_no_tokens,
    each_kind_of_token_has_its_own_price,
    a_long_input_and_a_web_search_have_their_own_prices,
    the_model_that_served_a_reply_decides_its_price,
    retries_fallbacks_summaries_and_children_are_all_in_the_cost,
    a_budget_of_cost_stops_the_call_and_cannot_wrap_around,
    a_contexts_budget_caps_its_calls_together_from_where_its_metrics_start,
    a_model_with_no_price_is_refused_under_a_budget_of_cost_and_else_counted,
    a_priced_reply_with_no_usage_is_estimated,
);

/// A script under another name, which gives `usage` as the count so far before each step.
struct Named {
    name: &'static str,
    usage: Option<Usage>,
    script: ScriptedModel,
}

fn model(name: &'static str, script: ScriptedModel) -> Named {
    Named { name, usage: None, script }
}

impl Model for Named {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        self.usage.inspect(|&usage| request.report_usage(usage));
        self.script.reply(request)
    }

    fn name(&self) -> &str {
        self.name
    }

    fn provider(&self) -> &str {
        "acme"
    }
}

/// `each` units for a token of any kind.
fn flat(each: u64) -> Price {
    Price::per_million_tokens(each * 1_000_000, each * 1_000_000)
}

fn priced(host: &Host, prices: Prices, agent: AgentBuilder) -> Runtime {
    host.builder().prices(prices).agent(agent.build().unwrap()).build().unwrap()
}

async fn cost_of(host: &Host, prices: Prices, reply: Reply) -> u64 {
    let runtime = priced(host, prices, agent(model("m", script![reply])));
    runtime.invoke(go()).await.unwrap().metrics().cost()
}

fn tokens(metrics: Metrics) -> (u64, u64, u64) {
    (metrics.input_tokens(), metrics.output_tokens(), metrics.estimated_tokens())
}

async fn a_cancelled_stream_counts_what_is_known_and_estimates_the_rest(host: Host) {
    let script = script![Step::stall().after_text("x".repeat(400))];
    let usage = Some(Usage::new(900, 1).with_cached_tokens(800));
    let prices = Prices::new().model("m", flat(10).with_cache_read(1_000_000));
    let runtime = priced(&host, prices, agent(Named { name: "m", usage, script }));
    let stop = || go().on_chunk(|_| InvokeContext::current().token().unwrap().cancel());
    let error = runtime.invoke(stop()).await.unwrap_err();
    assert_eq!((tokens(error.metrics()), error.metrics().cost()), ((900, 100, 99), 2800));

    // Dropping the call is no way around the count either.
    assert!(runtime.invoke(go()).now_or_never().is_none());
    assert_eq!(tokens(runtime.metrics()), (1800, 200, 198));
}

async fn a_cut_stream_with_no_count_is_estimated_and_spends_the_budget(host: Host) {
    let cut = Step::from(overloaded().with_retry_after(Duration::ZERO)).after_text("x".repeat(400));
    let runtime = host.runtime(agent(script![cut]).max_retries(9));
    let call = Invocation::new("agent", "y".repeat(184)).budget(Budget::new().tokens(200));
    let error = runtime.invoke(call).await.unwrap_err();
    assert_eq!((error.kind(), tokens(error.metrics())), (InvokeErrorKind::Budget, (100, 200, 300)));
}

async fn a_request_that_the_server_never_took_up_counts_no_tokens(host: Host) {
    let error = host.runtime(agent(script![refusal()])).invoke(go()).await.unwrap_err();
    assert_eq!(tokens(error.metrics()), (0, 0, 0));
}

async fn each_kind_of_token_has_its_own_price(host: Host) {
    let price = Price::per_million_tokens(3_000_000, 15_000_000);
    let usage = Usage::new(1000, 100).with_cached_tokens(701).with_cache_write_tokens(200);
    let reply = done().with_usage(usage.with_reasoning_tokens(60));
    let with_cache = price.clone().with_cache_read(300_000).with_cache_write(3_750_000);
    // 99 * 3 + 701 * 0.3 + 200 * 3.75 + 100 * 15 is 2,757.3.
    assert_eq!(cost_of(&host, Prices::new().model("m", with_cache), reply.clone()).await, 2758);
    assert_eq!(cost_of(&host, Prices::new().model("m", price), reply).await, 4650);
}

async fn a_long_input_and_a_web_search_have_their_own_prices(host: Host) {
    let price = flat(1).with_tier_above(100, flat(2)).with_web_search(5000);
    let search = ProviderToolCall::new("", "web_search", "{}");
    let uses =
        [search.clone(), search.with_error("busy"), ProviderToolCall::new("", "web_fetch", "{}")];
    let reply = uses.into_iter().fold(done(), Reply::with_provider_tool_call);
    for (input, cost) in [(100, 5110), (101, 5222)] {
        let reply = reply.clone().with_usage(Usage::new(input, 10));
        assert_eq!(cost_of(&host, Prices::new().model("m", price.clone()), reply).await, cost);
    }
}

async fn the_model_that_served_a_reply_decides_its_price(host: Host) {
    let prices = Prices::new().model("m", flat(1)).model("acme/m", flat(2)).model("large", flat(7));
    for (served, cost) in [("m-2026-12-01", 20), ("large", 70)] {
        let reply = done().with_usage(Usage::new(9, 1)).with_model(served);
        assert_eq!(cost_of(&host, prices.clone(), reply).await, cost);
    }
}

async fn retries_fallbacks_summaries_and_children_are_all_in_the_cost(host: Host) {
    let one = Usage::new(1, 0);
    let answering = |name| model(name, ScriptedModel::from_fn(move |_| done().with_usage(one)));
    let busy = ScriptedModel::from_fn(|_| overloaded().with_retry_after(Duration::ZERO));
    let spare = ScriptedModel::from_fn(move |request| match request.messages().last() {
        Some(Message::Tool { .. }) => done().with_usage(one),
        _ => Reply::tool_call("child", r#"{"input":"Go."}"#).with_usage(one),
    });
    let agent = agent(Named { name: "busy", usage: Some(one), script: busy })
        .tool(Agent::builder("child", answering("child")).build().unwrap().as_tool())
        .middleware(Summarize::new(answering("summarizer"), 1000))
        .middleware(Fallback::new(model("spare", spare)));
    let prices = [("busy", 1), ("spare", 10), ("child", 100), ("summarizer", 1000)];
    let prices =
        prices.iter().fold(Prices::new(), |all, &(name, each)| all.model(name, flat(each)));
    let earlier = [Message::user("x".repeat(4000)), done().into()];
    let runtime = priced(&host, prices, agent);
    let output = runtime.invoke(go().conversation(Conversation::from_iter(earlier))).await.unwrap();
    assert_eq!((output.metrics().cost(), runtime.metrics().cost()), (1126, 1126));
}

fn endless(usage: Usage) -> AgentBuilder {
    let script = ScriptedModel::from_fn(move |_| calls(&["whoami"]).with_usage(usage));
    agent(model("m", script)).tool(whoami())
}

async fn a_budget_of_cost_stops_the_call_and_cannot_wrap_around(host: Host) {
    let runtime = priced(&host, Prices::new().model("m", flat(10)), endless(Usage::new(7, 3)));
    let error = runtime.invoke(go().budget(Budget::new().cost(250))).await.unwrap_err();
    assert_eq!((error.kind(), error.metrics().cost()), (InvokeErrorKind::Budget, 300));

    let dear = Prices::new().model("m", Price::per_million_tokens(u64::MAX / 2 + 1, 0));
    let runtime = priced(&host, dear, endless(Usage::new(1_000_000, 0)));
    let error = runtime.invoke(go().budget(Budget::new().cost(u64::MAX - 1))).await.unwrap_err();
    assert_eq!((error.metrics().llm_calls(), error.metrics().cost()), (2, u64::MAX));
}

async fn a_contexts_budget_caps_its_calls_together_from_where_its_metrics_start(host: Host) {
    let script = ScriptedModel::from_fn(|_| Reply::text("Hi.").with_usage(Usage::new(7, 3)));
    let runtime = priced(&host, Prices::new().model("m", flat(10)), agent(model("m", script)));
    let tenant = |so_far| runtime.context().metrics(so_far).budget(Budget::new().cost(250)).build();
    let before_restart = tenant(Metrics::default());
    for _ in 0..2 {
        runtime.invoke(go().context(before_restart.clone())).await.unwrap();
    }
    let after_restart = tenant(before_restart.metrics());
    runtime.invoke(go().context(after_restart.clone())).await.unwrap();
    let error = runtime.invoke(go().context(after_restart.clone())).await.unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::Budget, 0));
    assert_eq!(after_restart.metrics().cost(), 300);
    runtime.invoke(go().context(tenant(Metrics::default()))).await.unwrap();
}

async fn a_model_with_no_price_is_refused_under_a_budget_of_cost_and_else_counted(host: Host) {
    let spare = Fallback::new(model("spare", script![done().with_usage(Usage::new(5, 5))]));
    let agent = agent(model("m", script![refusal()])).middleware(spare);
    let runtime = priced(&host, Prices::new().model("m", flat(1)), agent);
    let error = runtime.invoke(go().budget(Budget::new().cost(1000))).await.unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::Budget, 1));
    assert!(error.to_string().contains(r#""spare" has no price"#), "{error}");

    let metrics = runtime.invoke(go()).await.unwrap().metrics();
    assert_eq!((metrics.cost(), metrics.unpriced_calls()), (0, 1));
}

async fn a_priced_reply_with_no_usage_is_estimated(host: Host) {
    let agent = agent(model("m", script![Reply::text("x".repeat(400))]));
    let runtime = priced(&host, Prices::new().model("m", flat(1)), agent);
    let metrics = runtime.invoke(go()).await.unwrap().metrics();
    assert_eq!((tokens(metrics), metrics.cost()), ((5, 100, 105), 105));
}
