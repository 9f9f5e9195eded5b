//! Server-sent events, in linear time and with no allocation for each event.

use super::{Event, Framing, Result, too_large};

/// Room for a field's name beside data that is just within the limit.
const FIELD_NAME_BYTES: usize = 16;

#[derive(Default)]
struct Parser {
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    fields: Fields,
    is_after_return: bool,
    limit: usize,
}

#[derive(Default)]
struct Fields {
    name: Vec<u8>,
    data: Vec<u8>,
    is_given_out: bool,
}

/// A reader of events of at most `limit` bytes.
pub(crate) fn framing(limit: usize) -> Box<dyn Framing> {
    Box::new(Parser { limit, ..Parser::default() })
}

impl Framing for Parser {
    fn could_start_with(&self, start: &[u8]) -> bool {
        let fields: [&[u8]; 6] = [b":", b"data:", b"event:", b"id:", b"retry:", b"error:"];
        fields.iter().any(|field| start.starts_with(field) || field.starts_with(start))
    }

    fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event<'_>>> {
        self.fields.forget_given();
        while let Some((&first, rest)) = input.split_first() {
            if std::mem::take(&mut self.is_after_return) && first == b'\n' {
                *input = rest;
                continue;
            }
            let end = if first == b'\n' { Some(0) } else { memchr::memchr2(b'\n', b'\r', input) };
            let (line, rest) = input.split_at(end.unwrap_or(input.len()));
            let size = self.fields.data.len() + self.line.len() + line.len();
            if size > self.limit.saturating_add(FIELD_NAME_BYTES) {
                return Err(too_large("an event of the stream", self.limit, "max_event_bytes"));
            }
            let Some((&terminator, rest)) = rest.split_first() else {
                self.line.extend_from_slice(line);
                *input = rest;
                break;
            };
            (*input, self.is_after_return) = (rest, terminator == b'\r');
            if !self.line.is_empty() {
                self.line.extend_from_slice(line);
                self.fields.read(&self.line);
                self.line.clear();
            } else if !line.is_empty() {
                self.fields.read(line);
            } else if self.fields.data.is_empty() {
                self.fields.name.clear();
            } else {
                return Ok(Some(self.fields.give()));
            }
        }
        Ok(None)
    }

    fn last(&mut self) -> Option<Event<'_>> {
        self.fields.forget_given();
        self.fields.read(&self.line);
        self.line.clear();
        (!self.fields.data.is_empty()).then(|| self.fields.give())
    }
}

impl Fields {
    fn read(&mut self, line: &[u8]) {
        if let Some(data) = line.strip_prefix(b"data:") {
            self.push(data);
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.rename(name.trim_ascii());
        } else if let Some(error) = line.strip_prefix(b"error:") {
            // llama.cpp has reported errors in a field of their own.
            self.rename(b"error");
            self.push(error);
        } else if line.starts_with(b"{") {
            // A gateway that fails in mid-stream may write its JSON error with no field name.
            self.push(line);
        }
    }

    fn rename(&mut self, name: &[u8]) {
        self.name.clear();
        self.name.extend_from_slice(name);
    }

    fn push(&mut self, data: &[u8]) {
        if !self.data.is_empty() {
            self.data.push(b'\n');
        }
        self.data.extend_from_slice(data.trim_ascii());
    }

    fn give(&mut self) -> Event<'_> {
        self.is_given_out = true;
        Event { name: &self.name, data: &self.data }
    }

    fn forget_given(&mut self) {
        if std::mem::take(&mut self.is_given_out) {
            self.name.clear();
            self.data.clear();
        }
    }
}
