//! What a model has told of one attempt so far. It outlives the model's future, so that an attempt
//! that is cancelled or cut off can still be counted.

use crate::context::Reporter;
use crate::event::EventKind;
use crate::message::Usage;
use crate::sync::{Mutex, MutexGuard};

pub(crate) struct Progress<'a> {
    /// The call's reporter, also where a middleware keeps the text from streaming.
    reporter: &'a Reporter,
    seen: Mutex<Seen>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Seen {
    /// The provider's last figures.
    pub(crate) usage: Option<Usage>,
    /// Text, reasoning and tool arguments.
    pub(crate) output_bytes: usize,
    pub(crate) provider_tool_calls: usize,
    /// A model that never looked at the settings cannot have acted on them.
    pub(crate) has_read_settings: bool,
    pub(crate) has_read_provider_tools: bool,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(reporter: &'a Reporter) -> Self {
        Self { reporter, seen: Mutex::default() }
    }

    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }

    pub(crate) fn left_out(&self, what: &str, why: &str) {
        tracing::warn!(what, why, "a part of a model request is left out");
        self.reporter.emit(|| EventKind::LeftOut { what: what.into(), why: why.into() });
    }
}
