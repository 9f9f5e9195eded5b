//! Limits and prices from a models.dev file.

use invocant::cost::{Price, Prices};
use invocant::middleware::Window;
use invocant::model::{ModelCatalog, ModelLimits};

use crate::long_sessions::answering;
use crate::prelude::*;

tests_on!([simulated]:
    a_request_is_charged_by_its_provider_and_its_tier,
    a_price_of_ones_own_comes_before_the_files_also_for_a_dated_name,
    a_window_takes_its_size_from_the_file,
);

fn catalog() -> ModelCatalog {
    let tier = |size: u32, input: u32| json!({ "tier": { "type": "context", "size": size }, "input": input, "output": 0 });
    let file = json!({
        "openai": { "name": "OpenAI", "models": {
            "a": { "cost": { "input": 0.07, "output": 1.1, "cache_read": 0.01 } },
            "a-2026-01-31": { "cost": { "input": 5, "output": 5 } },
            "tiered": { "cost": {
                "input": 1, "output": 0,
                "tiers": [tier(500_000, 3), tier(272_000, 2)],
                "context_over_200k": { "input": 2, "output": 0 },
            } },
            "old": { "cost": { "input": 1, "output": 0, "context_over_200k": { "input": 2, "output": 0 } } },
            "routed": { "cost": { "input": -1, "output": -1 }, "limit": { "context": 0, "output": 0 } },
            "bare": {},
        } },
        "google-vertex-anthropic": { "models": {
            "a@default": { "cost": { "input": 9, "output": 0 }, "limit": { "context": 400, "input": 300, "output": 100 } },
        } },
        "invocant": { "models": { "scripted": { "limit": { "context": 8000, "output": 1000 } } } },
    });
    ModelCatalog::from_models_dev(&format!("\u{feff}{file:#}\r\n")).unwrap()
}

struct Served(&'static str, &'static str, Reply);

impl Model for Served {
    fn reply<'a>(&'a self, _: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(ready(Ok(self.2.clone())))
    }

    fn provider(&self) -> &str {
        self.0
    }

    fn name(&self) -> &str {
        self.1
    }
}

async fn cost(host: &Host, prices: Prices, model: Served) -> Option<u64> {
    let runtime = host.builder().prices(prices).agent(agent(model).build().unwrap());
    let output = runtime.build().unwrap().invoke(go()).await.unwrap();
    (output.metrics().unpriced_calls() == 0).then(|| output.metrics().cost())
}

async fn a_request_is_charged_by_its_provider_and_its_tier(host: Host) {
    let input = |tokens| Usage::new(tokens, 0);
    for (provider, name, usage, expected) in [
        (
            "openai",
            "a",
            Usage::new(2_000_000, 1_000_000).with_cached_tokens(1_000_000),
            Some(1_180_000),
        ),
        ("gcp.vertex_ai", "a", input(10), Some(90)),
        ("ollama", "a", input(10), None),
        ("openai", "tiered", input(250_000), Some(250_000)),
        ("openai", "tiered", input(300_000), Some(600_000)),
        ("openai", "tiered", input(600_000), Some(1_800_000)),
        ("openai", "old", input(250_000), Some(500_000)),
        ("openai", "routed", input(10), None),
        ("openai", "bare", input(10), None),
    ] {
        let model = Served(provider, name, done().with_usage(usage));
        assert_eq!(cost(&host, catalog().prices(1_000_000), model).await, expected, "{name}");
    }
}

async fn a_price_of_ones_own_comes_before_the_files_also_for_a_dated_name(host: Host) {
    for served in ["a", "a-2026-01-31"] {
        let prices =
            catalog().prices(1_000_000).model("a", Price::per_million_tokens(2_000_000, 0));
        let reply = done().with_usage(Usage::new(100, 0)).with_model(served);
        assert_eq!(cost(&host, prices, Served("openai", "a", reply)).await, Some(200));
    }
}

async fn a_window_takes_its_size_from_the_file(host: Host) {
    let model = answering("ok");
    let agent = agent(model.clone()).middleware(Window::for_model()).build().unwrap();
    let runtime = host.builder().models(catalog()).agent(agent).build().unwrap();
    let history = (0..10).flat_map(|_| [Message::user("word ".repeat(800)), done().into()]);
    runtime.invoke(go().conversation(history.collect())).await.unwrap();
    assert!((5..=9).contains(&model.requests()[0].messages().len()));
}

#[test]
fn the_file_gives_only_the_limits_that_a_model_does_not_know() {
    let listed = catalog().limits(&Served("gcp.vertex_ai", "a", done()));
    assert_eq!((listed.context_window(), listed.max_input_tokens()), (Some(400), Some(300)));
    assert_eq!(catalog().limits(&Served("openai", "routed", done())), ModelLimits::new());
    let own = ModelLimits::new().with_context_window(99_000);
    assert_eq!(
        catalog().limits(&answering("ok").with_limits(own)),
        own.with_max_output_tokens(1000)
    );
}

#[test]
fn a_file_of_another_kind_is_refused_with_the_place_of_the_fault() {
    for (json, says) in [
        (r#"{"openai":{"models":{"a":{"cost":{"input":"1,5"}}}}}"#, "openai.models.a.cost.input"),
        (r#"{"gpt-5":{"max_tokens":5}}"#, "missing field `models`"),
        (r#"{"openai":{"models":{"a":{}}}} {}"#, "trailing"),
        ("<html>", "line 1"),
        ("{}", "no model"),
    ] {
        let error = ModelCatalog::from_models_dev(json).unwrap_err().to_string();
        assert!(error.contains(says) && error.contains("api.json"), "{error}");
    }
}
