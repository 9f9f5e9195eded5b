//! Reads what a client posts a piece at a time, so that no body takes much more memory than its size.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::Error;

pub(crate) fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(not_the_protocol)
}

/// Gives each element of an array to `each`, and keeps none.
pub(crate) fn for_each<'a, T: Deserialize<'a>>(
    array: &'a RawValue,
    mut each: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut refusal = None;
    let each = |element| each(element).map_err(|error| refusal = Some(error)).is_ok();
    let read = array.deserialize_seq(Each(each, PhantomData));
    read.map_err(|error| refusal.unwrap_or_else(|| not_the_protocol(error)))
}

/// The last `count` elements of an array.
pub(crate) fn last<'a, T: Deserialize<'a>>(
    array: &'a RawValue,
    count: usize,
) -> Result<Vec<T>, Error> {
    let mut kept = VecDeque::new();
    for_each(array, |element| {
        kept.push_back(element);
        kept.drain(..kept.len().saturating_sub(count));
        Ok(())
    })?;
    Ok(kept.into())
}

/// A string's text, and any other value as JSON.
pub(crate) fn text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

fn not_the_protocol(error: serde_json::Error) -> Error {
    // The error may quote a string of any length.
    let error = String::from_iter(error.to_string().chars().take(200));
    Error::invalid(format!("The request is not what the protocol says: {error}."))
}

struct Each<F, T>(F, PhantomData<T>);

impl<'a, T: Deserialize<'a>, F: FnMut(T) -> bool> Visitor<'a> for Each<F, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut array: A) -> Result<(), A::Error> {
        while let Some(element) = array.next_element()? {
            if !self.0(element) {
                return Err(de::Error::custom("an element was refused"));
            }
        }
        Ok(())
    }
}
