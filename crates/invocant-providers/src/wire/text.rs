//! Text that a stream gives in pieces.

use super::read::Field;

/// Text that arrives as JSON strings, piece by piece.
///
/// It undoes the escapes itself. serde would allocate for each piece that has one, and refuses a
/// piece that ends between the two halves of a surrogate pair.
#[derive(Default)]
pub(crate) struct Text {
    text: String,
    first_half: Option<u16>,
}

impl Text {
    /// Adds the value of a string, and gives what was added.
    pub(crate) fn push(&mut self, piece: Field<'_>) -> &str {
        let (start, mut rest) = (self.text.len(), piece.word());
        while !rest.is_empty() {
            let (plain, escaped) =
                rest.split_at(rest.bytes().position(|byte| byte == b'\\').unwrap_or(rest.len()));
            self.push_str(plain);
            rest = self.push_escape(escaped).unwrap_or_default();
        }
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
        if !plain.is_empty() {
            self.give_up_on_pair();
            self.text.push_str(plain);
        }
    }

    /// Adds the escape that `escaped` starts with, and gives what follows it.
    fn push_escape<'a>(&mut self, escaped: &'a str) -> Option<&'a str> {
        self.push_str(match escaped.get(1..2)? {
            "n" => "\n",
            "t" => "\t",
            "r" => "\r",
            "b" => "\u{8}",
            "f" => "\u{c}",
            "u" => {
                self.push_unit(u16::from_str_radix(escaped.get(2..6)?, 16).ok()?);
                return escaped.get(6..);
            }
            itself => itself,
        });
        escaped.get(2..)
    }

    fn push_unit(&mut self, unit: u16) {
        if (0xd800..0xdc00).contains(&unit) {
            self.give_up_on_pair();
            self.first_half = Some(unit);
            return;
        }
        let characters = char::decode_utf16(self.first_half.take().into_iter().chain([unit]));
        self.text.extend(characters.map(|read| read.unwrap_or(char::REPLACEMENT_CHARACTER)));
    }

    fn give_up_on_pair(&mut self) {
        if self.first_half.take().is_some() {
            self.text.push(char::REPLACEMENT_CHARACTER);
        }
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
        self.give_up_on_pair();
        self.text
    }
}
