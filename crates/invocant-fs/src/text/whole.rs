//! A whole file as text, and a new text in that file's encoding.

use std::io::{self, Read};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, WINDOWS_1252};
use similar::TextDiff;

use super::stream::Decoded;
use crate::workspace::Fault;

/// Comparing takes tens of bytes of memory for each line.
pub(crate) const MAX_COMPARED_BYTES: usize = 4 << 20;
/// After this long the result is a coarser diff, and still a right one.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Text<'a> {
    pub(crate) text: String,
    pub(crate) is_binary: bool,
    mark: &'a [u8],
    body: &'a [u8],
    /// The one that the mark names, or UTF-8.
    encoding: &'static Encoding,
    strays: usize,
}

impl<'a> Text<'a> {
    pub(crate) fn decode(bytes: &'a [u8]) -> io::Result<Self> {
        let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (mut decoded, mut text) = (Decoded::new(bytes)?, String::new());
        decoded.read_to_string(&mut text)?;
        let ((mark, body), Decoded { is_binary, strays, .. }) = (bytes.split_at(mark), decoded);
        Ok(Self { text, is_binary, mark, body, encoding, strays })
    }

    pub(crate) fn has_mark(&self) -> bool {
        !self.mark.is_empty()
    }

    /// The file's bytes once its text is `new`. What is the same in both texts keeps its bytes.
    pub(crate) fn encode(&self, new: &str) -> Result<Vec<u8>, Fault> {
        let mut bytes = self.mark.to_vec();
        if self.encoding != UTF_8 {
            let order = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
            if !self.text.encode_utf16().flat_map(order).eq(self.body.iter().copied()) {
                let why =
                    "it is damaged UTF-16, and a change would lose some of it. Tell the user.";
                return Err(Fault::Refused(why.to_owned()));
            }
            bytes.extend(new.encode_utf16().flat_map(order));
        } else if self.strays == 0 {
            bytes.extend(new.as_bytes());
        } else {
            self.splice(new, &mut bytes)?;
        }
        Ok(bytes)
    }

    /// A file may have one character both as UTF-8 and as a single byte, so the text alone does not
    /// say what its bytes were.
    fn splice(&self, new: &str, bytes: &mut Vec<u8>) -> Result<(), Fault> {
        let accented = self.text.chars().filter(|it| !it.is_ascii()).count();
        let is_latin = !self.has_mark() && self.strays * 2 > accented;
        let mut body = self.body;
        let mut replace = |old: &str, new: &str| {
            let start = same_length(old.chars(), new.chars());
            let end = same_length(old[start..].chars().rev(), new[start..].chars().rev());
            let added = &new[start..new.len() - end];
            bytes.extend(take_bytes_of(&old[..start], &mut body));
            take_bytes_of(&old[start..old.len() - end], &mut body);
            bytes.extend(if is_latin { to_latin(added)? } else { added.into() });
            bytes.extend(take_bytes_of(&old[old.len() - end..], &mut body));
            Ok(())
        };
        if self.text.len().max(new.len()) > MAX_COMPARED_BYTES {
            return replace(&self.text, new);
        }
        let (old, new) = (lines(&self.text), lines(new));
        for step in compare(&old, &new).ops() {
            let (old, new) = (&old[step.old_range()], &new[step.new_range()]);
            if old.len() == new.len() {
                old.iter().zip(new).try_for_each(|(old, new)| replace(old, new))?;
            } else {
                replace(&old.concat(), &new.concat())?;
            }
        }
        Ok(())
    }
}

/// Each with its ending.
pub(crate) fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

pub(crate) fn compare<'a>(old: &'a [&'a str], new: &'a [&'a str]) -> TextDiff<'a, 'a, str> {
    TextDiff::configure().timeout(PATIENCE).diff_slices(old, new)
}

fn same_length(old: impl Iterator<Item = char>, new: impl Iterator<Item = char>) -> usize {
    old.zip(new).take_while(|(old, new)| old == new).map(|(same, _)| same.len_utf8()).sum()
}

/// Takes from the start of `body` the bytes that were decoded as `text`.
fn take_bytes_of<'a>(text: &str, body: &mut &'a [u8]) -> &'a [u8] {
    let length = text.chars().fold(0, |at, character| {
        let is_utf8 = body[at..].starts_with(character.encode_utf8(&mut [0; 4]).as_bytes());
        at + if is_utf8 { character.len_utf8() } else { 1 }
    });
    body.split_off(..length).unwrap_or_default()
}

fn to_latin(text: &str) -> Result<Vec<u8>, Fault> {
    let (bytes, _, has_foreign) = WINDOWS_1252.encode(text);
    let is_foreign = |it: &char| WINDOWS_1252.encode(it.encode_utf8(&mut [0; 4])).2;
    match has_foreign.then(|| text.chars().find(is_foreign)).flatten() {
        None => Ok(bytes.into_owned()),
        Some(foreign) => Err(Fault::Refused(format!(
            "it is not UTF-8, so new text goes in as Windows-1252, which has no {foreign:?}. Write \
             that another way, or ask the user whether the file may become UTF-8."
        ))),
    }
}
