//! What only OpenTelemetry's own API can record: metrics, and links between traces.

#[cfg(not(feature = "opentelemetry-0-33"))]
mod off;
#[cfg(feature = "opentelemetry-0-33")]
mod on;

#[cfg(not(feature = "opentelemetry-0-33"))]
pub(crate) use off::{Timing, TraceParent};
#[cfg(feature = "opentelemetry-0-33")]
pub(crate) use on::{Instruments, Timing, TraceParent};
