//! Writes long text as a JSON string. Nearly all of a request is such text, and serde_json takes
//! ten instructions for each byte of it. The crates that do better read past the end of their input.

use std::io::{self, Write};

const BLOCK: usize = 16;

pub(super) fn write_quoted(out: &mut (impl Write + ?Sized), mut text: &[u8]) -> io::Result<()> {
    out.write_all(b"\"")?;
    loop {
        let (plain, special) = text.split_at(plain_len(text));
        out.write_all(plain)?;
        let Some((&byte, after)) = special.split_first() else { return out.write_all(b"\"") };
        match byte {
            b'"' | b'\\' => out.write_all(&[b'\\', byte])?,
            b'\n' => out.write_all(b"\\n")?,
            b'\t' => out.write_all(b"\\t")?,
            b'\r' => out.write_all(b"\\r")?,
            _ => write!(out, "\\u{byte:04x}")?,
        }
        text = after;
    }
}

/// How many bytes at the start are neither a quote, a backslash nor a control character.
#[inline]
fn plain_len(bytes: &[u8]) -> usize {
    let Some(last) = bytes.last_chunk() else {
        return bytes.iter().take_while(|&&byte| !is_special(byte)).count();
    };
    let mut len = 0;
    for block in bytes.as_chunks().0 {
        match marks(block) {
            0 => len += BLOCK,
            marks => return len + marks.trailing_zeros() as usize / 8,
        }
    }
    // The last block overlaps bytes that are known to be plain.
    bytes.len() - BLOCK + marks(last).trailing_zeros() as usize / 8
}

/// Sets the bits of each special byte, with the first byte lowest.
#[inline]
fn marks(block: &[u8; BLOCK]) -> u128 {
    // In this form the compiler checks a block with vector instructions. With `map` it does not.
    let mut marks = [0; BLOCK];
    for index in 0..BLOCK {
        marks[index] = if is_special(block[index]) { u8::MAX } else { 0 };
    }
    u128::from_le_bytes(marks)
}

fn is_special(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}
