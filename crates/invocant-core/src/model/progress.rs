//! What a model has told of one attempt so far. It outlives the model's future, so that an attempt
//! that is cancelled or cut off can still be counted.

use std::time::Duration;

use super::Attempts;
use crate::event::EventKind;
use crate::message::{ProviderToolCall, Usage};
use crate::reporter::Reporter;
use crate::sync::{Mutex, MutexGuard};

pub(crate) struct Progress<'a> {
    /// The call's reporter, also where a middleware keeps the text from streaming.
    reporter: &'a Reporter,
    pub(crate) attempts: &'a Attempts,
    /// When the attempt began, if a span wants to know.
    began: Option<Duration>,
    seen: Mutex<Seen>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Seen {
    /// The provider's last figures.
    pub(crate) usage: Option<Usage>,
    /// Text, reasoning and tool arguments.
    pub(crate) output_bytes: usize,
    pub(crate) first_output_after: Option<Duration>,
    pub(crate) provider_tool_calls: usize,
    pub(crate) web_searches: u64,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(reporter: &'a Reporter, attempts: &'a Attempts, is_timed: bool) -> Self {
        let began = is_timed.then(|| reporter.context.now());
        Self { reporter, attempts, began, seen: Mutex::default() }
    }

    pub(crate) fn note_output(&self, bytes: usize) {
        let mut seen = self.seen();
        let is_first = seen.output_bytes == 0 && bytes > 0;
        seen.output_bytes = seen.output_bytes.saturating_add(bytes);
        drop(seen);
        if let Some(began) = self.began.filter(|_| is_first) {
            let waited = self.reporter.context.now().saturating_sub(began);
            self.seen().first_output_after = Some(waited);
        }
    }

    pub(crate) fn note_provider_tool_call(&self, call: &ProviderToolCall) {
        let mut seen = self.seen();
        seen.provider_tool_calls += 1;
        seen.web_searches += u64::from(call.name() == "web_search" && call.error().is_none());
    }

    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }

    /// What was seen, once the request is over. Nothing else can add to it then, so it takes no lock.
    pub(crate) fn seen_at_end(&mut self) -> Seen {
        *self.seen.get_mut()
    }

    pub(crate) fn left_out(&self, what: &str, why: &str) {
        if !self.attempts.note_left_out(what, why) {
            return;
        }
        tracing::warn!(what, why, "a part of a model request is left out");
        self.reporter.emit(|| EventKind::LeftOut { what: what.into(), why: why.into() });
    }
}
