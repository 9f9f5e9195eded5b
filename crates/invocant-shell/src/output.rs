//! What is kept of a command's output, in a fixed amount of memory.

use std::mem;

/// How much is kept at each end. The start says what ran, and the end how it went.
const END_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Output {
    all: Ends,
    /// What the listener has not had yet.
    unreported: Ends,
    /// The start of a character whose other bytes have not come yet.
    split: Vec<u8>,
}

impl Output {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.all.push(bytes);
        let mut bytes = [&self.split, bytes].concat();
        self.split = bytes.split_off(whole_characters(&bytes));
        self.unreported.push(&bytes);
    }

    pub(crate) fn text(&self) -> String {
        self.all.text()
    }

    pub(crate) fn has_unreported(&self) -> bool {
        !self.unreported.start.is_empty()
    }

    pub(crate) fn take_unreported(&mut self) -> String {
        mem::take(&mut self.unreported).text()
    }
}

#[derive(Default)]
struct Ends {
    start: Vec<u8>,
    end: Vec<u8>,
    total: u64,
}

impl Ends {
    fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (first, rest) = bytes.split_at(bytes.len().min(END_BYTES - self.start.len()));
        self.start.extend_from_slice(first);
        self.end.extend_from_slice(rest);
        self.end.drain(..self.end.len().saturating_sub(END_BYTES));
    }

    fn text(&self) -> String {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}");
        if self.total <= 2 * END_BYTES as u64 {
            return text(&[&self.start[..], &self.end].concat());
        }
        let start = &self.start[..whole_characters(&self.start)];
        let end = &self.end[self.end.iter().take(3).take_while(|it| continues(**it)).count()..];
        let left_out = self.total - (start.len() + end.len()) as u64;
        format!("{}\n[{left_out} bytes are left out here]\n{}", text(start), text(end))
    }
}

/// The length of `bytes` without a last character that is cut short.
fn whole_characters(bytes: &[u8]) -> usize {
    let last = (bytes.len().saturating_sub(3)..bytes.len()).rfind(|&at| !continues(bytes[at]));
    let is_cut =
        |&at: &usize| str::from_utf8(&bytes[at..]).is_err_and(|it| it.error_len().is_none());
    last.filter(is_cut).unwrap_or(bytes.len())
}

fn continues(byte: u8) -> bool {
    byte & 0b1100_0000 == 0b1000_0000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_is_split_between_two_reports_or_at_the_cut() {
        let (mut output, mut reported) = (Output::default(), String::new());
        let text = "a€😀é".repeat(9000);
        for byte in text.bytes() {
            output.push(&[byte]);
            reported += &output.take_unreported();
        }
        assert_eq!(reported, text);
        assert!(output.text().contains("left out") && !output.text().contains('\u{fffd}'));
    }
}
