/// Undoes the escapes of JSON strings that are the pieces of one text.
///
/// serde_json refuses a piece that ends between the two halves of a surrogate pair, which servers
/// do send. Here the halves are joined, and one that stays alone becomes U+FFFD.
#[derive(Default)]
pub(super) struct Unescaper {
    first_half: Option<u16>,
}

impl Unescaper {
    /// Adds to `text` the value of what is between a string's quotes.
    pub(super) fn push(&mut self, text: &mut String, mut rest: &str) {
        while !rest.is_empty() {
            let (plain, escaped) =
                rest.split_at(rest.bytes().position(|byte| byte == b'\\').unwrap_or(rest.len()));
            self.push_plain(text, plain);
            rest = self.push_escape(text, escaped).unwrap_or_default();
        }
    }

    pub(super) fn push_plain(&mut self, text: &mut String, plain: &str) {
        if !plain.is_empty() {
            self.give_up_on_pair(text);
            text.push_str(plain);
        }
    }

    /// Adds the escape that `escaped` starts with, and gives what follows it.
    fn push_escape<'a>(&mut self, text: &mut String, escaped: &'a str) -> Option<&'a str> {
        self.push_plain(
            text,
            match escaped.get(1..2)? {
                "n" => "\n",
                "t" => "\t",
                "r" => "\r",
                "b" => "\u{8}",
                "f" => "\u{c}",
                "u" => {
                    self.push_unit(text, u16::from_str_radix(escaped.get(2..6)?, 16).ok()?);
                    return escaped.get(6..);
                }
                itself => itself,
            },
        );
        escaped.get(2..)
    }

    fn push_unit(&mut self, text: &mut String, unit: u16) {
        if (0xd800..0xdc00).contains(&unit) {
            self.give_up_on_pair(text);
            self.first_half = Some(unit);
            return;
        }
        let characters = char::decode_utf16(self.first_half.take().into_iter().chain([unit]));
        text.extend(characters.map(|read| read.unwrap_or(char::REPLACEMENT_CHARACTER)));
    }

    pub(super) fn give_up_on_pair(&mut self, text: &mut String) {
        if self.first_half.take().is_some() {
            text.push(char::REPLACEMENT_CHARACTER);
        }
    }
}
