//! What a model has told of one attempt so far. It outlives the model's future, so that an attempt
//! that is cancelled or cut off can still be counted.

use std::time::Duration;

use super::carry_over::CarryOver;
use crate::event::EventKind;
use crate::message::Usage;
use crate::model::{ModelRequest, Output, OutputSink};
use crate::reporter::Reporter;
use crate::sync::Mutex;

/// The sink that a model writes to. It comes before those of the middleware, so that no filter can
/// change the bill.
pub(super) struct Progress<'a> {
    request: &'a ModelRequest<'a>,
    reporter: &'a Reporter,
    carry_over: &'a CarryOver,
    /// When the attempt began, if a span or a meter wants to know.
    began: Option<Duration>,
    seen: Mutex<Seen>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    /// The provider's last figures.
    pub(super) usage: Option<Usage>,
    /// Text, reasoning and tool arguments.
    pub(super) output_bytes: usize,
    pub(super) first_output_after: Option<Duration>,
    pub(super) provider_tool_calls: usize,
    pub(super) web_searches: u64,
}

impl<'a> Progress<'a> {
    pub(super) fn new(
        request: &'a ModelRequest<'a>,
        reporter: &'a Reporter,
        carry_over: &'a CarryOver,
        is_timed: bool,
    ) -> Self {
        let began = is_timed.then(|| reporter.context.now());
        Self { request, reporter, carry_over, began, seen: Mutex::default() }
    }

    pub(super) fn seen(&self) -> Seen {
        *self.seen.lock()
    }

    fn note_output(&self, bytes: usize) {
        let mut seen = self.seen.lock();
        let is_first = seen.output_bytes == 0 && bytes > 0;
        seen.output_bytes = seen.output_bytes.saturating_add(bytes);
        drop(seen);
        if let Some(began) = self.began.filter(|_| is_first) {
            let waited = self.reporter.context.now().saturating_sub(began);
            self.seen.lock().first_output_after = Some(waited);
        }
    }

    fn left_out(&self, what: &str, why: &str) {
        if self.carry_over.note_left_out(what, why) {
            tracing::warn!(what, why, "a part of a model request is left out");
            self.reporter.emit(|| EventKind::LeftOut { what: what.into(), why: why.into() });
        }
    }
}

impl OutputSink for Progress<'_> {
    fn write(&self, output: Output<'_>) {
        match output {
            Output::Usage(usage) => self.seen.lock().usage = Some(usage),
            Output::LeftOut { what, why } => self.left_out(what, why),
            Output::ProviderToolCall(call) => {
                let mut seen = self.seen.lock();
                seen.provider_tool_calls += 1;
                seen.web_searches +=
                    u64::from(call.name() == "web_search" && call.error().is_none());
            }
            _ => self.note_output(output.bytes()),
        }
        self.request.write(output);
    }

    fn wrapped(&self) -> Option<&dyn OutputSink> {
        Some(self.request)
    }
}
