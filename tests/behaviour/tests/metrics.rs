//! Metrics and links between traces, as OpenTelemetry's OTLP exporter posts them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use invocant::testing::{ScriptedModel, Step};
use invocant::*;
use invocant_tests::*;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{
    MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use serde_json::{Value, json};
use tracing::instrument::WithSubscriber;
use tracing_subscriber::layer::SubscriberExt;

tests_on!([simulated]:
    requests_tools_and_calls_are_measured_as_the_conventions_say,
    failures_and_stops_are_measured_by_their_kind_and_nothing_private_is,
    a_resumed_call_links_to_the_invocation_before_it,
);

const SECOND: Duration = Duration::from_secs(1);

/// Keeps the body of each request that an exporter makes, and opens no socket.
#[derive(Clone, Debug, Default)]
struct Collector(Arc<Mutex<Vec<Value>>>);

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.0.lock().unwrap().push(serde_json::from_slice(request.body())?);
        Ok(Response::new(Bytes::from_static(b"{}")))
    }
}

impl Collector {
    fn all(&self, pointer: &str) -> Vec<Value> {
        let bodies = self.0.lock().unwrap();
        bodies
            .iter()
            .flat_map(|body| body.pointer(pointer).unwrap().as_array().unwrap().clone())
            .collect()
    }
}

/// The metrics that are exported after one call.
async fn measure(host: &Host, agent: AgentBuilder, invocation: Invocation) -> Vec<Value> {
    let collector = Collector::default();
    let exporter = MetricExporter::builder().with_http().with_protocol(Protocol::HttpJson);
    let exporter = exporter.with_http_client(collector.clone()).build().unwrap();
    let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter).build();
    let runtime = host.builder().meter(&provider.meter("invocant")).agent(agent.build().unwrap());
    let _ = runtime.build().unwrap().invoke(invocation).await;
    provider.shutdown().unwrap();
    collector.all("/resourceMetrics/0/scopeMetrics/0/metrics")
}

fn named_metric<'a>(metrics: &'a [Value], name: &str) -> &'a Value {
    metrics.iter().find(|metric| metric["name"] == format!("gen_ai.{name}")).expect(name)
}

/// The count and the sum of the one series of a metric that has these attributes.
#[track_caller]
fn series(metrics: &[Value], name: &str, attributes: &[(&str, &str)]) -> (u64, f64) {
    let points = named_metric(metrics, name)["histogram"]["dataPoints"].as_array().unwrap();
    let has = |point: &Value, (key, value): &(&str, &str)| {
        let mut pairs = point["attributes"].as_array().unwrap().iter();
        pairs.any(|pair| pair["key"] == *key && pair["value"]["stringValue"] == *value)
    };
    let found =
        Vec::from_iter(points.iter().filter(|it| attributes.iter().all(|pair| has(it, pair))));
    let [point] = found[..] else { panic!("{points:#?}") };
    (point["count"].to_string().trim_matches('"').parse().unwrap(), point["sum"].as_f64().unwrap())
}

/// Streams after a second and ends after three. It calls a tool, and then answers.
struct Hosted;

impl Model for Hosted {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            executor::sleep(SECOND).await;
            request.stream_reasoning("Hm.").await;
            executor::sleep(2 * SECOND).await;
            let reply = if request.messages().len() == 1 { calls(&["slow"]) } else { done() };
            Ok(reply.with_usage(Usage::new(90, 40)).with_model("large-2026"))
        })
    }

    fn name(&self) -> &str {
        "large"
    }

    fn server_address(&self) -> Option<(&str, u16)> {
        Some(("api.example.com", 443))
    }

    fn streams(&self) -> bool {
        true
    }
}

async fn requests_tools_and_calls_are_measured_as_the_conventions_say(host: Host) {
    let slow = tool("slow", &(), |()| async {
        executor::sleep(5 * SECOND).await;
        Ok(String::new())
    });
    let metrics = measure(&host, agent(Hosted).tool(slow), go()).await;
    let request = [
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "unknown"),
        ("gen_ai.request.model", "large"),
        ("gen_ai.response.model", "large-2026"),
        ("server.address", "api.example.com"),
    ];
    let tokens = |kind| [&request[..], &[("gen_ai.token.type", kind)]].concat();
    let agent = ("gen_ai.agent.name", "agent");
    for (name, attributes, expected, unit, last_bound) in [
        ("client.token.usage", tokens("input"), (2, 180.0), "{token}", 67_108_864.0),
        ("client.token.usage", tokens("output"), (2, 80.0), "{token}", 67_108_864.0),
        ("client.operation.duration", request.to_vec(), (2, 6.0), "s", 81.92),
        ("client.operation.time_to_first_chunk", request.to_vec(), (2, 2.0), "s", 81.92),
        ("execute_tool.duration", vec![agent, ("gen_ai.tool.name", "slow")], (1, 5.0), "s", 81.92),
        ("invoke_agent.duration", vec![agent], (1, 11.0), "s", 409.6),
    ] {
        assert_eq!(series(&metrics, name, &attributes), expected, "{name}");
        let metric = named_metric(&metrics, name);
        let bounds = metric["histogram"]["dataPoints"][0]["explicitBounds"].as_array().unwrap();
        assert_eq!((&metric["unit"], bounds.last()), (&json!(unit), Some(&json!(last_bound))));
    }
    assert!(!json!(metrics).to_string().contains("error.type"));
}

async fn failures_and_stops_are_measured_by_their_kind_and_nothing_private_is(host: Host) {
    let model =
        ScriptedModel::from_fn(|request| match (request.messages().len(), request.retries()) {
            (1, 0) => ModelError::new(ModelErrorKind::Overloaded, "secret").into(),
            (1, _) => calls(&["secret_a", "secret_b"]).into(),
            _ => Step::stall(),
        });
    let invocation = Invocation::new("agent", "secret").session_id("secret").timeout(60 * SECOND);
    let metrics = measure(&host, agent(model).max_retries(1), invocation).await;
    for (name, kind, count) in [
        ("client.operation.duration", "Overloaded", 1),
        ("client.operation.duration", "Cancelled", 1),
        ("execute_tool.duration", "ToolError", 2),
        ("invoke_agent.duration", "Timeout", 1),
    ] {
        assert_eq!(series(&metrics, name, &[("error.type", kind)]).0, count, "{name}");
    }
    let exported = json!(metrics).to_string();
    // The model gave no count, and a guess is not recorded.
    assert!(!exported.contains("secret") && !exported.contains("token.usage"));
}

async fn a_resumed_call_links_to_the_invocation_before_it(host: Host) {
    let collector = Collector::default();
    let exporter = SpanExporter::builder().with_http().with_protocol(Protocol::HttpJson);
    let exporter = exporter.with_http_client(collector.clone()).build().unwrap();
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let calls = async {
        for thread in Thread::both(&host) {
            let fails = agent(ScriptedModel::from_fn(|_| refusal())).build().unwrap();
            let answers = agent(ScriptedModel::from_fn(|_| done())).build().unwrap();
            thread.call(&[&fails], go()).await.unwrap_err();
            thread.call(&[&fails], Invocation::resume("agent")).await.unwrap_err();
            thread.call(&[&answers], Invocation::resume("agent")).await.unwrap();
            thread.call(&[&answers], go()).await.unwrap();
        }
    };
    // With one subscriber alone, tracing lets another test's thread switch a span off for all threads.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    calls.with_subscriber(tracing_subscriber::registry().with(layer)).await;
    provider.shutdown().unwrap();

    let mut spans = collector.all("/resourceSpans/0/scopeSpans/0/spans");
    spans.retain(|span| span["name"] == "invoke_agent agent");
    assert_eq!(spans.len(), 8);
    let ids = |span: &Value| (span["traceId"].clone(), span["spanId"].clone());
    for spans in spans.chunks(4) {
        let links = |at: usize| {
            Vec::from_iter(spans[at]["links"].as_array().into_iter().flatten().map(ids))
        };
        assert_eq!(
            [0, 1, 2, 3].map(links),
            [vec![], vec![ids(&spans[0])], vec![ids(&spans[1])], vec![]]
        );
        assert_ne!(spans[0]["traceId"], spans[1]["traceId"]);
    }
}
