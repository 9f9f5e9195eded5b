//! Keeps a call's spans in one trace, by a W3C `traceparent` that travels with the call.

use tracing::Span;

/// The span of one attempt at a turn. The spans of the call are below it.
pub(crate) fn turn_span(workflow: Option<&str>, attempt: u32, traceparent: Option<&str>) -> Span {
    let span = tracing::info_span!(
        target: "invocant",
        parent: None,
        "turn",
        temporal.workflow.id = workflow,
        temporal.activity.attempt = attempt,
    );
    if let Some(traceparent) = traceparent {
        set_parent(&span, traceparent);
    }
    span
}

#[cfg(feature = "opentelemetry-0-33")]
pub(crate) fn traceparent(span: &Span) -> Option<String> {
    use opentelemetry::trace::TraceContextExt;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    let ids = span.context().span().span_context().clone();
    let (trace, span, flags) = (ids.trace_id(), ids.span_id(), ids.trace_flags());
    ids.is_valid().then(|| format!("00-{trace}-{span}-{flags:02x}"))
}

/// A `traceparent` that is not valid is ignored, as the standard asks.
#[cfg(feature = "opentelemetry-0-33")]
fn set_parent(span: &Span, traceparent: &str) -> Option<()> {
    use opentelemetry::trace::{
        SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState,
    };
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    let mut fields = traceparent.split('-').skip(1);
    let trace = TraceId::from_hex(fields.next()?).ok()?;
    let parent = SpanId::from_hex(fields.next()?).ok()?;
    let flags = TraceFlags::new(u8::from_str_radix(fields.next()?, 16).ok()?);
    let ids = SpanContext::new(trace, parent, flags, true, TraceState::NONE);
    span.set_parent(opentelemetry::Context::new().with_remote_span_context(ids)).ok()
}

#[cfg(not(feature = "opentelemetry-0-33"))]
pub(crate) fn traceparent(_: &Span) -> Option<String> {
    None
}

#[cfg(not(feature = "opentelemetry-0-33"))]
fn set_parent(_: &Span, _: &str) -> Option<()> {
    None
}
