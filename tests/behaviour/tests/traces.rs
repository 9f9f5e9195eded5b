//! Spans as OpenTelemetry receives them. A test binary of its own, since the subscriber is global.

use std::sync::LazyLock;

use futures::future::join_all;
use invocant::*;
use invocant_tests::*;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, TraceId, TracerProvider};
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData};
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

on_executors!(a_hundred_concurrent_calls_give_a_hundred_rightly_nested_traces);
everywhere!(
    spans_have_the_conventions_attributes,
    a_requests_span_has_its_server_its_settings_and_its_response,
    contents_are_traced_only_on_request
);

/// Keeps each span as it ends. The SDK's own simple processor cannot run inside `block_on`.
#[derive(Clone, Debug, Default)]
struct Collected(std::sync::Arc<(std::sync::Mutex<Vec<SpanData>>, std::sync::Condvar)>);

impl opentelemetry_sdk::trace::SpanProcessor for Collected {
    fn on_start(&self, _: &mut opentelemetry_sdk::trace::Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.0.lock().unwrap().push(span);
        self.0.1.notify_all();
    }

    fn force_flush(&self) -> opentelemetry_sdk::error::OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(
        &self,
        _: std::time::Duration,
    ) -> opentelemetry_sdk::error::OTelSdkResult {
        Ok(())
    }
}

static SPANS: LazyLock<Collected> = LazyLock::new(|| {
    let spans = Collected::default();
    let tracer =
        SdkTracerProvider::builder().with_span_processor(spans.clone()).build().tracer("test");
    let subscriber =
        tracing_subscriber::registry().with(tracing_opentelemetry::layer().with_tracer(tracer));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    spans
});

fn new_trace() -> (Span, TraceId) {
    LazyLock::force(&SPANS);
    let span = info_span!(parent: None, "request");
    let trace = span.context().span().span_context().trace_id();
    (span, trace)
}

/// Takes the spans of a trace, once its root has ended: a task's thread may still be leaving it.
fn spans_of(trace: TraceId) -> Vec<SpanData> {
    let is_in = |span: &SpanData| span.span_context.trace_id() == trace;
    let is_open =
        |spans: &mut Vec<SpanData>| !spans.iter().any(|span| is_in(span) && span.name == "request");
    let (spans, changed) = &*SPANS.0;
    let waited = changed.wait_timeout_while(
        spans.lock().unwrap(),
        std::time::Duration::from_secs(60),
        is_open,
    );
    waited.unwrap().0.extract_if(.., |span| is_in(span)).collect()
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    span.attributes.iter().rfind(|pair| pair.key.as_str() == key).map(|pair| pair.value.to_string())
}

/// A span and all below it, as `name(child, child)`.
fn tree(spans: &[SpanData], span: &SpanData) -> String {
    let below = spans.iter().filter(|other| other.parent_span_id == span.span_context.span_id());
    let mut below = Vec::from_iter(below.map(|child| tree(spans, child)));
    below.sort();
    if below.is_empty() {
        span.name.to_string()
    } else {
        format!("{}({})", span.name, below.join(", "))
    }
}

fn find<'a>(spans: &'a [SpanData], name: &str) -> &'a SpanData {
    spans.iter().find(|span| span.name == name).unwrap()
}

async fn a_hundred_concurrent_calls_give_a_hundred_rightly_nested_traces(host: Host) {
    let spawns = tool("spawns", &(), |()| async {
        spawn(async {
            yield_now().instrument(info_span!("task", gen_ai.conversation.id = session())).await
        })
        .await?;
        Ok(spawn_blocking(|| {
            info_span!("closure", gen_ai.conversation.id = session()).in_scope(String::new)
        })
        .await?)
    });
    let child = Agent::builder("child", script![calls(&["whoami"]), done()])
        .tool(whoami())
        .build()
        .unwrap();
    let first = calls(&["spawns"]).with_tool_call(ToolCall::new("", "child", r#"{"input":"Go."}"#));
    let runtime = host.runtime(agent(script![first, done()]).tools([spawns, child.as_tool()]));
    let traced = |n: usize| {
        let ((span, trace), options, runtime) =
            (new_trace(), go().session_id(n.to_string()), &runtime);
        async move {
            match n % 4 {
                0 => runtime.invoke(options).instrument(span).await,
                1 => { span }.in_scope(|| runtime.invoke_async(options)).await,
                2 => { span }.in_scope(|| runtime.invoke_stream(options)).output().await,
                _ => async { runtime.invoke(options).await }.instrument(span).await,
            }
            .map(|_| trace)
        }
    };
    let expected = "request(invoke_agent agent(chat scripted, chat scripted, \
        execute_tool child(invoke_agent child(chat scripted, chat scripted, execute_tool whoami)), \
        execute_tool spawns(closure, task)))";
    for (n, trace) in join_all((0..100).map(traced)).await.into_iter().enumerate() {
        let spans = spans_of(trace.unwrap());
        assert_eq!(tree(&spans, find(&spans, "request")), expected);
        let sessions = Vec::from_iter(
            spans.iter().filter_map(|span| attribute(span, "gen_ai.conversation.id")),
        );
        assert_eq!(sessions, vec![n.to_string(); 11]);
    }
}

async fn failing_call(builder: RuntimeBuilder) -> Vec<SpanData> {
    let asks =
        Reply::default().with_tool_call(ToolCall::new("c1", "look", r#"{"secret":"arguments"}"#));
    let model = script![
        asks.with_usage(Usage::new(9, 4)),
        ModelError::new(ModelErrorKind::Quota, "secret error")
    ];
    let look = tool("look", &(), |()| async { Ok("secret result".into()) });
    let agent = agent(model).system_prompt("secret prompt").tool(look).build().unwrap();
    let (span, trace) = new_trace();
    builder
        .build()
        .unwrap()
        .invoke(Invocation::new(agent, "secret message"))
        .instrument(span)
        .await
        .unwrap_err();
    spans_of(trace)
}

async fn spans_have_the_conventions_attributes(host: Host) {
    let spans = failing_call(host.builder()).await;
    let [call, chat, tool] =
        ["invoke_agent agent", "chat scripted", "execute_tool look"].map(|name| find(&spans, name));
    for (span, key, value) in [
        (call, "gen_ai.operation.name", "invoke_agent"),
        (call, "gen_ai.agent.name", "agent"),
        (call, "gen_ai.provider.name", "invocant"),
        (call, "gen_ai.usage.output_tokens", "4"),
        (call, "error.type", "Model"),
        (chat, "gen_ai.operation.name", "chat"),
        (chat, "gen_ai.provider.name", "invocant"),
        (chat, "gen_ai.request.model", "scripted"),
        (chat, "gen_ai.usage.input_tokens", "9"),
        (tool, "gen_ai.operation.name", "execute_tool"),
        (chat, "gen_ai.response.finish_reasons", r#"["tool_call"]"#),
        (tool, "gen_ai.agent.name", "agent"),
        (tool, "gen_ai.tool.name", "look"),
        (tool, "gen_ai.tool.call.id", "c1"),
    ] {
        assert_eq!(attribute(span, key).as_deref(), Some(value), "{key}");
    }
    assert!(chat.span_kind == SpanKind::Client && matches!(call.status, Status::Error { .. }));
}

/// Answers as a hosted model does.
struct Hosted;

impl Model for Hosted {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let usage = Usage::new(90, 40).with_cached_tokens(50).with_cache_write_tokens(30);
        let reply = done().with_usage(usage.with_reasoning_tokens(20));
        Box::pin(async move {
            request.stream_text("Done.").await;
            Ok(reply.with_response_id("resp_1").with_model("large-2026"))
        })
    }

    fn server_address(&self) -> Option<(&str, u16)> {
        Some(("api.example.com", 443))
    }

    fn streams(&self) -> bool {
        true
    }
}

async fn a_requests_span_has_its_server_its_settings_and_its_response(host: Host) {
    use opentelemetry::Value;

    let (span, trace) = new_trace();
    host.runtime(agent(Hosted)).invoke(go()).instrument(span).await.unwrap();
    let spans = spans_of(trace);
    let value = |name, key: &str| {
        let pair = find(&spans, name).attributes.iter().rfind(|pair| pair.key.as_str() == key);
        pair.map(|pair| pair.value.clone())
    };
    for (key, expected) in [
        ("server.address", Value::from("api.example.com")),
        ("server.port", 443.into()),
        ("gen_ai.request.stream", true.into()),
        ("gen_ai.response.id", "resp_1".into()),
        ("gen_ai.response.model", "large-2026".into()),
        ("gen_ai.response.finish_reasons", r#"["stop"]"#.into()),
        ("gen_ai.usage.cache_read.input_tokens", 50.into()),
        ("gen_ai.usage.cache_write.input_tokens", 30.into()),
        ("gen_ai.usage.reasoning.output_tokens", 20.into()),
    ] {
        assert_eq!(value("chat unknown", key), Some(expected), "{key}");
    }
    let first_chunk = value("chat unknown", "gen_ai.response.time_to_first_chunk");
    assert!(matches!(first_chunk, Some(Value::F64(_))), "{first_chunk:?}");
}

async fn contents_are_traced_only_on_request(host: Host) {
    assert!(!format!("{:?}", failing_call(host.builder()).await).contains("secret"));
    let traced = format!("{:?}", failing_call(host.builder().trace_contents(true)).await);
    for content in
        ["secret prompt", "secret message", "secret result", "gen_ai.tool.call.arguments"]
    {
        assert!(traced.contains(content), "{content}");
    }
}
