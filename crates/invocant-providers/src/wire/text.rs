//! Text that a stream gives in pieces.

use super::read::Field;
use super::unescaper::Unescaper;

/// Text that arrives as JSON strings, piece by piece.
#[derive(Default)]
pub(crate) struct Text {
    text: String,
    unescaper: Unescaper,
}

impl Text {
    /// Adds the value of a string, and gives what was added.
    pub(crate) fn push(&mut self, piece: Field<'_>) -> &str {
        let start = self.text.len();
        self.unescaper.push(&mut self.text, piece.word());
        &self.text[start..]
    }

    /// Adds tool arguments, which some servers give as an object and not as a string.
    pub(crate) fn push_arguments(&mut self, piece: Field<'_>) -> usize {
        if piece.is_string() {
            return self.push(piece).len();
        }
        self.push_str(piece.json());
        piece.json().len()
    }

    pub(crate) fn push_str(&mut self, plain: &str) {
        self.unescaper.push_plain(&mut self.text, plain);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// The text as a tool's arguments. Some servers write `null` for none.
    pub(crate) fn as_arguments(&self) -> &str {
        if self.text == "null" { "" } else { &self.text }
    }

    pub(crate) fn into_string(mut self) -> String {
        self.unescaper.give_up_on_pair(&mut self.text);
        self.text
    }
}
