//! Tells whether every server's JSON parser would read a text.
//!
//! Skipping a value with `IgnoredAny` is not enough: that passes half a surrogate pair, a number
//! that no float holds and any depth, and a server that refuses one refuses the whole request.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Protocol buffers' parsers stop at 100 levels, some of which the request itself takes.
const MAX_DEPTH: u8 = 64;

pub(crate) fn is_object(text: &str) -> bool {
    let mut json = serde_json::Deserializer::from_str(text);
    text.trim_ascii_start().starts_with('{')
        && Check { depth: 0 }.deserialize(&mut json).and_then(|()| json.end()).is_ok()
}

/// Decodes a value and keeps nothing of it.
#[derive(Clone, Copy)]
struct Check {
    depth: u8,
}

impl Check {
    fn inside<E: Error>(self) -> Result<Self, E> {
        match self.depth {
            MAX_DEPTH => Err(E::custom("nested too deeply")),
            depth => Ok(Self { depth: depth + 1 }),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Check {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Check {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.inside()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let inner = self.inside()?;
        while members.next_entry_seed(inner, inner)?.is_some() {}
        Ok(())
    }
}
