//! What a person was shown of a change, so that their approval covers no other.

use std::path::Path;

use invocant_core::{InvokeContext, ToolError};
use serde::{Deserialize, Serialize};

use super::seen::hash;
use crate::workspace::Fault;

/// The tools that write are sequential, so a conversation waits for only one of them at a time.
const KEY: &str = "invocant-fs/shown";

/// All but the tool call's key are hashes.
#[derive(Serialize, Deserialize)]
pub(super) struct Shown {
    tool_call: Option<String>,
    path: String,
    /// Where the path led, through any links.
    file: String,
    text: Option<String>,
    edited_start: Option<String>,
}

impl Shown {
    pub(super) fn new(path: &str, file: &Path, text: Option<&str>, start: Option<&str>) -> Self {
        let [text, edited_start] = [text, start].map(|it| it.map(|it| hash(it.as_bytes())));
        let (path, file) = (hash(path.as_bytes()), hash(file.as_os_str().as_encoded_bytes()));
        Self { tool_call: this_tool_call(), path, file, text, edited_start }
    }

    /// It is saved with the request, and so outlasts a restart.
    pub(super) fn remember(self) -> Result<(), ToolError> {
        let context = InvokeContext::try_current();
        let Some(values) = context.as_ref().and_then(InvokeContext::conversation_values) else {
            return Ok(());
        };
        values.set(KEY, serde_json::to_value(self)?)
    }

    /// `None` if nobody was asked about the current tool call.
    pub(super) fn recall() -> Option<Self> {
        let value = InvokeContext::try_current()?.conversation_values()?.get(KEY)?;
        serde_json::from_value(value).ok().filter(|it: &Self| it.tool_call == this_tool_call())
    }

    /// Fails unless `now` is the change that was approved. The person may have approved with
    /// arguments of their own, and may have worked below an edit meanwhile. After a change above it,
    /// lines that read the same could be those of another place.
    pub(super) fn check(&self, now: &Self) -> Result<(), Fault> {
        let has_same_start = self.edited_start.is_some() && self.edited_start == now.edited_start;
        let is_same = self.file == now.file && (self.text == now.text || has_same_start);
        if is_same || self.path != now.path {
            return Ok(());
        }
        let why = "it has changed since the user was asked, so this is not the change that they \
                   approved. Read it again, and make the change anew.";
        Err(Fault::Refused(why.to_owned()))
    }
}

fn this_tool_call() -> Option<String> {
    InvokeContext::try_current()?.idempotency_key().map(str::to_owned)
}
