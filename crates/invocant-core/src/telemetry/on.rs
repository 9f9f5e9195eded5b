//! The metrics and links of the feature `opentelemetry-0-33`.

use std::sync::Arc;
use std::time::Duration;

use invocant_context::InvokeContext;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use serde::{Deserialize, Serialize};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The histograms of the conventions for generative AI. A runtime keeps them as an extension.
pub(crate) struct Instruments {
    tokens: Histogram<u64>,
    request: Histogram<f64>,
    first_chunk: Histogram<f64>,
    tool: Histogram<f64>,
    call: Histogram<f64>,
}

impl Instruments {
    pub(crate) fn new(meter: &Meter) -> Self {
        // Each of the conventions' lists of bounds grows by one factor.
        let bounds = |first: f64, factor: f64, count: i32| {
            Vec::from_iter((0..count).map(|step| first * factor.powi(step)))
        };
        let seconds = |name, description, bounds| {
            let histogram = meter.f64_histogram(name).with_unit("s");
            histogram.with_description(description).with_boundaries(bounds).build()
        };
        let short = || bounds(0.01, 2.0, 14);
        let tokens = meter.u64_histogram("gen_ai.client.token.usage").with_unit("{token}");
        let tokens = tokens.with_description("The tokens of one request to a model");
        Self {
            tokens: tokens.with_boundaries(bounds(1.0, 4.0, 14)).build(),
            request: seconds(
                "gen_ai.client.operation.duration",
                "How long a request to a model took",
                short(),
            ),
            first_chunk: seconds(
                "gen_ai.client.operation.time_to_first_chunk",
                "How long a model took to begin its stream",
                short(),
            ),
            tool: seconds("gen_ai.execute_tool.duration", "How long a tool call took", short()),
            call: seconds(
                "gen_ai.invoke_agent.duration",
                "How long a call to an agent took",
                bounds(0.1, 2.0, 13),
            ),
        }
    }
}

/// A request, a tool call or a call that is being timed, if its runtime has a meter.
#[derive(Default)]
pub(crate) struct Timing(Option<Box<Running>>);

struct Running {
    histogram: Histogram<f64>,
    began: Duration,
    attributes: Vec<KeyValue>,
}

fn text(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, Arc::<str>::from(value))
}

impl Timing {
    fn start(
        context: &InvokeContext,
        what: impl FnOnce(&Instruments) -> (&Histogram<f64>, Vec<KeyValue>),
    ) -> Self {
        Self(context.extension().map(what).map(|(histogram, attributes)| {
            Box::new(Running { histogram: histogram.clone(), began: context.now(), attributes })
        }))
    }

    pub(crate) fn of_call(context: &InvokeContext, agent: &str, model: &str) -> Self {
        Self::start(context, |instruments| {
            (
                &instruments.call,
                vec![text("gen_ai.agent.name", agent), text("gen_ai.request.model", model)],
            )
        })
    }

    /// `tool` is `None` for a name that the model made up, since each name would start a series.
    pub(crate) fn of_tool(context: &InvokeContext, agent: &str, tool: Option<&str>) -> Self {
        Self::start(context, |instruments| {
            let name = text("gen_ai.tool.name", tool.unwrap_or("_OTHER"));
            (
                &instruments.tool,
                vec![name, text("gen_ai.tool.type", "function"), text("gen_ai.agent.name", agent)],
            )
        })
    }

    pub(crate) fn of_request<'a>(
        context: &InvokeContext,
        model: impl FnOnce() -> (&'a str, &'a str, Option<(&'a str, u16)>),
    ) -> Self {
        Self::start(context, |instruments| {
            let (provider, name, server) = model();
            let mut attributes = vec![
                text("gen_ai.operation.name", "chat"),
                text("gen_ai.provider.name", provider),
                text("gen_ai.request.model", name),
            ];
            if let Some((host, port)) = server {
                attributes.extend([
                    text("server.address", host),
                    KeyValue::new("server.port", i64::from(port)),
                ]);
            }
            (&instruments.request, attributes)
        })
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Records a request's tokens, in and out, and its wait for the first chunk.
    pub(crate) fn record_reply(
        &mut self,
        context: &InvokeContext,
        served_by: Option<&str>,
        tokens: Option<(u64, u64)>,
        first_chunk: Option<Duration>,
    ) {
        let Some((running, instruments)) = self.0.as_mut().zip(context.extension::<Instruments>())
        else {
            return;
        };
        running.attributes.extend(served_by.map(|model| text("gen_ai.response.model", model)));
        if let Some(waited) = first_chunk {
            instruments.first_chunk.record(waited.as_secs_f64(), &running.attributes);
        }
        for (kind, count) in tokens.iter().flat_map(|it| [("input", it.0), ("output", it.1)]) {
            let kind = [KeyValue::new("gen_ai.token.type", kind)];
            instruments.tokens.record(count, &[&running.attributes[..], &kind].concat());
        }
    }

    /// Records the duration, the first time that it is called.
    pub(crate) fn finish(
        &mut self,
        context: &InvokeContext,
        error: impl FnOnce() -> Option<String>,
    ) {
        let Some(mut running) = self.0.take() else { return };
        running.attributes.extend(error().map(|kind| KeyValue::new("error.type", kind)));
        let took = context.now().saturating_sub(running.began);
        running.histogram.record(took.as_secs_f64(), &running.attributes);
    }
}

/// The span of the invocation that ran a call last, as a W3C `traceparent`. The log keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TraceParent(Option<Arc<str>>);

impl TraceParent {
    pub(crate) fn current() -> Self {
        let span = Span::current();
        if span.is_disabled() {
            return Self(None);
        }
        let ids = span.context().span().span_context().clone();
        let (trace, span, flags) = (ids.trace_id(), ids.span_id(), ids.trace_flags());
        Self(ids.is_valid().then(|| format!("00-{trace}-{span}-{flags:02x}").into()))
    }

    /// This one, unless the invocation is not traced.
    pub(crate) fn or(&self, earlier: &Self) -> Self {
        Self(self.0.clone().or_else(|| earlier.0.clone()))
    }

    /// Links the current span to this one. Text that is not valid is ignored, as the standard asks.
    pub(crate) fn link(&self) {
        let read = |text: &str| {
            let mut fields = text.split('-').skip(1);
            let trace = TraceId::from_hex(fields.next()?).ok()?;
            let span = SpanId::from_hex(fields.next()?).ok()?;
            let flags = TraceFlags::new(u8::from_str_radix(fields.next()?, 16).ok()?);
            Some(SpanContext::new(trace, span, flags, true, TraceState::NONE))
        };
        if let Some(ids) = self.0.as_deref().filter(|_| *self != Self::current()).and_then(read) {
            Span::current().add_link(ids);
        }
    }
}
