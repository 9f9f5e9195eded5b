//! Reads the members of a JSON object into borrowed fields, in place.
//!
//! A stream is thousands of small objects whose members are mostly of no interest, and serde takes
//! twice as many instructions to step over them. Only strings, whole numbers and literals are
//! read here. Every other value is checked by serde.

use serde::de::IgnoredAny;

use super::read::Field;

/// An element may take a hundred times its JSON's size in memory, so bytes alone are no bound.
pub(crate) const MAX_ELEMENTS: usize = 65_536;

/// What can be filled from JSON. `None` says that the text is not JSON, or not of this shape.
pub(crate) trait Scan<'a>: Default {
    fn scan(&mut self, json: &mut Scanner<'a>) -> Option<()>;

    /// Fills `self` from the whole of `json`.
    #[inline]
    fn fill(&mut self, json: &'a str) -> Option<()> {
        let mut scanner = Scanner { json, at: 0 };
        self.scan(&mut scanner)?;
        scanner.peek().is_none().then_some(())
    }
}

/// Defines a struct that takes the members of its fields' names, and ignores others. A field named
/// `kind` takes the member `type`.
macro_rules! record {
    ($(#[$meta:meta])* $vis:vis struct $name:ident<$a:lifetime> {
        $($(#[$doc:meta])* $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(Default)]
        $vis struct $name<$a> {
            $($(#[$doc])* $field: $type,)*
        }

        impl<$a> $crate::wire::scan::Scan<$a> for $name<$a> {
            fn scan(&mut self, json: &mut $crate::wire::scan::Scanner<$a>) -> Option<()> {
                json.members(|name, json| match name {
                    $(_ if name == record!(@name $field).as_bytes() => self.$field.scan(json),)*
                    _ => json.skip().map(drop),
                })
            }
        }
    };
    (@name kind) => { "type" };
    (@name $field:ident) => { stringify!($field) };
}
pub(crate) use record;

pub(crate) struct Scanner<'a> {
    json: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.as_bytes().get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        if self.json.as_bytes().get(self.at) != Some(&byte) && self.peek() != Some(byte) {
            return false;
        }
        self.at += 1;
        true
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        self.json.as_bytes().get(self.at..).unwrap_or_default()
    }

    #[inline(always)]
    fn first_of_value(&mut self) -> Option<u8> {
        self.json
            .as_bytes()
            .get(self.at)
            .copied()
            .filter(|&byte| byte > b' ')
            .or_else(|| self.peek())
    }

    #[inline(always)]
    fn eat_null(&mut self) -> bool {
        let is_there = self.first_of_value() == Some(b'n') && self.rest().starts_with(b"null");
        self.at += 4 * usize::from(is_there);
        is_there
    }

    /// Moves past any value, and gives where it starts. That is also its end if it is null.
    #[inline(always)]
    pub(crate) fn skip(&mut self) -> Option<usize> {
        let (first, start) = (self.first_of_value()?, self.at);
        match first {
            b'"' => {
                self.at += 1;
                self.end_string()?;
            }
            b'n' => return self.eat_null().then_some(self.at),
            _ => self.other_value()?,
        }
        Some(start)
    }

    fn other_value(&mut self) -> Option<()> {
        let rest = self.rest();
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += match (rest, rest.get(digits)) {
            ([b'1'..=b'9', ..] | [b'0', b',' | b'}', ..], Some(b',' | b'}')) => digits,
            ([b'[', b']', ..] | [b'{', b'}', ..], _) => 2,
            _ => {
                let values = serde_json::Deserializer::from_str(self.json.get(self.at..)?);
                let mut values = values.into_iter::<IgnoredAny>();
                values.next()?.ok()?;
                values.byte_offset()
            }
        };
        Some(())
    }

    /// Moves past a string's closing quote, and says whether the string had an escape.
    #[inline(always)]
    fn end_string(&mut self) -> Option<bool> {
        let rest = self.rest();
        let len = plain_len(rest);
        if rest.get(len) == Some(&b'"') {
            self.at += len + 1;
            return Some(false);
        }
        self.at += len;
        self.end_escaped_string().map(|()| true)
    }

    fn end_escaped_string(&mut self) -> Option<()> {
        loop {
            self.at += match self.rest() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', unit @ ..] if unit.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
            self.at += plain_len(self.rest());
        }
        self.at += 1;
        Some(())
    }

    /// Reads an object. `each` is given a member's name, and must read its value.
    #[inline(always)]
    pub(crate) fn members(
        &mut self,
        mut each: impl FnMut(&[u8], &mut Self) -> Option<()>,
    ) -> Option<()> {
        self.eat(b'{').then_some(())?;
        if self.eat(b'}') {
            return Some(());
        }
        let mut unescaped = String::new();
        loop {
            self.eat(b'"').then_some(())?;
            let start = self.at;
            let name = match self.end_string()? {
                false => self.json.as_bytes().get(start..self.at - 1)?,
                true => plain_name(self.json.get(start - 1..self.at)?, &mut unescaped),
            };
            self.eat(b':').then_some(())?;
            each(name, self)?;
            if !self.eat(b',') {
                return self.eat(b'}').then_some(());
            }
        }
    }
}

#[cold]
fn plain_name<'a>(string: &str, buffer: &'a mut String) -> &'a [u8] {
    *buffer = Field::new(string).string().into_owned();
    buffer.as_bytes()
}

/// How many bytes at the start are neither a quote, a backslash nor a control character.
#[inline(always)]
pub(crate) fn plain_len(bytes: &[u8]) -> usize {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    let mut len = 0;
    for block in bytes.as_chunks::<16>().0 {
        // In this form the compiler checks a block with vector instructions. With `map` it does not.
        let mut marks = [0; 16];
        for index in 0..16 {
            marks[index] = if is_special(block[index]) { u8::MAX } else { 0 };
        }
        match u128::from_le_bytes(marks) {
            0 => len += 16,
            marks => return len + marks.trailing_zeros() as usize / 8,
        }
    }
    len + bytes[len..].iter().take_while(|&&byte| !is_special(byte)).count()
}

impl<'a> Scan<'a> for Field<'a> {
    fn scan(&mut self, json: &mut Scanner<'a>) -> Option<()> {
        let start = json.skip()?;
        *self = Self::new(json.json.get(start..json.at)?);
        Some(())
    }
}

impl<'a, T: Scan<'a>> Scan<'a> for Option<T> {
    #[inline]
    fn scan(&mut self, json: &mut Scanner<'a>) -> Option<()> {
        if json.eat_null() { Some(()) } else { self.get_or_insert_default().scan(json) }
    }
}

impl<'a, T: Scan<'a>> Scan<'a> for Box<T> {
    fn scan(&mut self, json: &mut Scanner<'a>) -> Option<()> {
        (**self).scan(json)
    }
}

/// An array, or null. It allocates only for a second element.
#[derive(Default)]
pub(crate) struct List<T> {
    first: Option<T>,
    rest: Vec<T>,
}

impl<T> List<T> {
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }

    pub(crate) fn of(only: T) -> Self {
        Self { first: Some(only), rest: Vec::new() }
    }

    pub(crate) fn into_elements(self) -> impl Iterator<Item = T> {
        self.first.into_iter().chain(self.rest)
    }
}

impl<'a, T: Scan<'a>> Scan<'a> for List<T> {
    fn scan(&mut self, json: &mut Scanner<'a>) -> Option<()> {
        if json.eat_null() {
            return Some(());
        }
        json.eat(b'[').then_some(())?;
        if json.eat(b']') {
            return Some(());
        }
        self.first.get_or_insert_default().scan(json)?;
        while self.rest.len() + 1 < MAX_ELEMENTS && json.eat(b',') {
            self.rest.push(T::default());
            self.rest.last_mut()?.scan(json)?;
        }
        json.eat(b']').then_some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    record! {
        struct Sample<'a> {
            kind: Field<'a>,
            list: List<Field<'a>>,
        }
    }

    const SAMPLE: &str = r#" { "skipped": [1, {"a": -0.5e3}], "n":0,"m":120,"e":[],"o":{},"t":true, "z":null,
        "\u0074ype":"some longer text, é \"\\\/\n\u00e9 !#[]", "list":[0,10,null,"",{"b":[]}]}"#;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn it_accepts_what_serde_does_and_finds_the_same_values(
            edits in prop::collection::vec((0..SAMPLE.len(), 0..3usize, "[]\\[{}\",:\\\\ \n\0\u{c}0-2e.nu-]?"), 0..3),
        ) {
            let mut json = SAMPLE.to_owned();
            for (at, removed, added) in edits {
                json.replace_range(json.floor_char_boundary(at)..json.floor_char_boundary(at + removed), &added);
            }
            let mut sample = Sample::default();
            let is_read = sample.fill(&json).is_some();
            prop_assert!(!is_read || serde_json::from_str::<IgnoredAny>(&json).is_ok(), "{json}");
            if let Ok(Value::Object(mut expected)) = serde_json::from_str(&json) {
                let list = expected.remove("list").unwrap_or_default();
                prop_assert_eq!(is_read, list.is_array() || list.is_null(), "{}", json);
                prop_assume!(is_read);
                let value = |field: &Field<'_>| serde_json::from_str::<Value>(field.json()).unwrap_or_default();
                prop_assert_eq!(Vec::from_iter(sample.list.iter().map(value)), list.as_array().cloned().unwrap_or_default());
                if let Some(Value::String(kind)) = expected.remove("type") {
                    prop_assert_eq!(sample.kind.string(), kind);
                }
            }
        }
    }
}
