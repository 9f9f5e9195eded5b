//! Writes long text as a JSON string. Nearly all of a request is such text, and serde_json takes
//! ten instructions for each byte of it. The crates that do better read past the end of their input.

use std::io::Write;

const BLOCK: usize = 16;

pub(super) fn quoted(text: &str) -> Vec<u8> {
    let mut json = Vec::with_capacity(text.len() + text.len() / 8 + 8);
    json.push(b'"');
    let mut rest = text.as_bytes();
    loop {
        let (plain, special) = rest.split_at(plain_len(rest));
        json.extend_from_slice(plain);
        let Some((&byte, after)) = special.split_first() else { break };
        match byte {
            b'"' | b'\\' => json.extend_from_slice(&[b'\\', byte]),
            b'\n' => json.extend_from_slice(b"\\n"),
            b'\t' => json.extend_from_slice(b"\\t"),
            b'\r' => json.extend_from_slice(b"\\r"),
            // A `Vec` takes every write.
            _ => _ = write!(json, "\\u{byte:04x}"),
        }
        rest = after;
    }
    json.push(b'"');
    json
}

/// How many bytes at the start are neither a quote, a backslash nor a control character.
fn plain_len(bytes: &[u8]) -> usize {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    let mut len = 0;
    for block in bytes.as_chunks::<BLOCK>().0 {
        // In this form the compiler checks a block with vector instructions. With `map` it does not.
        let mut marks = [0; BLOCK];
        for index in 0..BLOCK {
            marks[index] = if is_special(block[index]) { u8::MAX } else { 0 };
        }
        match u128::from_le_bytes(marks) {
            0 => len += BLOCK,
            marks => return len + marks.trailing_zeros() as usize / 8,
        }
    }
    len + bytes[len..].iter().take_while(|&&byte| !is_special(byte)).count()
}
