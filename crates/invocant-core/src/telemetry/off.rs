//! What stands in for `on.rs` without the feature `opentelemetry-0-33`. It takes no room and
//! does nothing.

use std::time::Duration;

use invocant_context::InvokeContext;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Default)]
pub(crate) struct Timing(());

impl Timing {
    pub(crate) fn of_call(_: &InvokeContext, _agent: &str, _model: &str) -> Self {
        Self(())
    }

    pub(crate) fn of_tool(_: &InvokeContext, _agent: &str, _tool: Option<&str>) -> Self {
        Self(())
    }

    pub(crate) fn of_request<'a>(
        _: &InvokeContext,
        _model: impl FnOnce() -> (&'a str, &'a str, Option<(&'a str, u16)>),
    ) -> Self {
        Self(())
    }

    pub(crate) fn is_on(&self) -> bool {
        false
    }

    pub(crate) fn record_reply(
        &mut self,
        _: &InvokeContext,
        _served_by: Option<&str>,
        _tokens: Option<(u64, u64)>,
        _first_chunk: Option<Duration>,
    ) {
    }

    pub(crate) fn finish(&mut self, _: &InvokeContext, _error: impl FnOnce() -> Option<String>) {}
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct TraceParent(());

impl TraceParent {
    pub(crate) fn current() -> Self {
        Self(())
    }

    pub(crate) fn or(&self, _earlier: &Self) -> Self {
        Self(())
    }

    pub(crate) fn link(&self) {}
}

/// A program that has the feature may have written the log.
impl<'de> Deserialize<'de> for TraceParent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self(()))
    }
}
