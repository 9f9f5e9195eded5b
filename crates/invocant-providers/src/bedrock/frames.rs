//! AWS's binary event stream. Each frame starts with its length, and has headers and checksums.

use aws_smithy_eventstream::frame::read_message_from;
use invocant_core::{ModelError, ModelErrorKind};
use serde_json::{Value, json};

use crate::wire::{Event, Framing, Result, failure, too_large};

const LENGTH_BYTES: usize = 4;
/// The format allows no frame of 32 MiB or more, so text never passes for one.
const MAX_FIRST_BYTE: u8 = 1;

#[derive(Default)]
struct Frames {
    limit: usize,
    /// The start of a frame whose end has not come.
    frame: Vec<u8>,
    name: String,
    data: Vec<u8>,
}

/// A reader of frames of at most `limit` bytes.
pub(super) fn framing(limit: usize) -> Box<dyn Framing> {
    Box::new(Frames { limit, ..Frames::default() })
}

impl Framing for Frames {
    fn could_start_with(&self, start: &[u8]) -> bool {
        start.first().is_none_or(|first| *first <= MAX_FIRST_BYTE)
    }

    fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event<'_>>> {
        if self.frame.is_empty() && !self.could_start_with(input) {
            return Err(failure::unexpected(&String::from_utf8_lossy(input)));
        }
        self.fill(input, LENGTH_BYTES);
        let Some(length) =
            self.frame.first_chunk().map(|bytes| u32::from_be_bytes(*bytes) as usize)
        else {
            return Ok(None);
        };
        if length > self.limit {
            return Err(too_large("an event of the stream", self.limit, "max_event_bytes"));
        }
        self.fill(input, length);
        if self.frame.len() < length {
            return Ok(None);
        }
        self.read()?;
        self.frame.clear();
        Ok(Some(Event { name: self.name.as_bytes(), data: &self.data }))
    }

    fn last(&mut self) -> Option<Event<'_>> {
        None
    }
}

impl Frames {
    /// Moves bytes from `input` until the frame has `length` of them.
    fn fill(&mut self, input: &mut &[u8], length: usize) {
        let (taken, rest) =
            input.split_at(length.saturating_sub(self.frame.len()).min(input.len()));
        self.frame.extend_from_slice(taken);
        *input = rest;
    }

    fn read(&mut self) -> Result {
        let message = read_message_from(&self.frame[..]).map_err(|why| {
            ModelError::new(
                ModelErrorKind::CutOff,
                format!("a frame of the stream is damaged: {why}"),
            )
        })?;
        let header = |name: &str| {
            let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
            Some(header.value().as_string().ok()?.as_str())
        };
        if let Some(kind) = header(":exception-type").or(header(":error-code")) {
            let payload: Value = serde_json::from_slice(message.payload()).unwrap_or_default();
            let said = header(":error-message")
                .or(payload["message"].as_str())
                .or(payload["Message"].as_str());
            let error = json!({"error": {"type": kind, "message": said.unwrap_or(kind)}});
            return Err(failure::in_band(&error.to_string()));
        }
        header(":event-type").unwrap_or_default().clone_into(&mut self.name);
        message.payload()[..].clone_into(&mut self.data);
        Ok(())
    }
}
