//! A file of any size as UTF-8, in constant memory.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, Encoding, UTF_8, WINDOWS_1252};

const CHUNK_BYTES: usize = 32 << 10;
/// A NUL this near the start makes a file binary, as it does for git.
const BINARY_BYTES: usize = 8000;

pub(crate) struct Decoded<R> {
    file: R,
    /// What has been read and not yet decoded.
    bytes: Vec<u8>,
    text: String,
    consumed: usize,
    has_ended: bool,
    utf16: Option<Decoder>,
    pub(crate) is_binary: bool,
    /// How many bytes so far were not UTF-8.
    pub(crate) strays: usize,
}

impl<R: Read> Decoded<R> {
    pub(crate) fn new(mut file: R) -> io::Result<Self> {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        (&mut file).take(3).read_to_end(&mut bytes)?;
        let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
        bytes.drain(..mark);
        let mut decoded = Self {
            file,
            bytes,
            text: String::new(),
            consumed: 0,
            has_ended: false,
            utf16: (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling()),
            is_binary: false,
            strays: 0,
        };
        let start = decoded.fill_buf()?;
        decoded.is_binary = start[..start.len().min(BINARY_BYTES)].contains(&0);
        Ok(decoded)
    }

    fn decode_next_chunk(&mut self) -> io::Result<()> {
        let Self { file, bytes, text, .. } = self;
        self.has_ended = file.take(CHUNK_BYTES as u64).read_to_end(bytes)? < CHUNK_BYTES;
        text.clear();
        self.consumed = 0;
        if let Some(decoder) = &mut self.utf16 {
            text.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
            let (_, read, _) = decoder.decode_to_string(bytes, text, self.has_ended);
            bytes.drain(..read);
            return Ok(());
        }
        // The last character may go on in the next chunk, so it waits for that.
        let last = (bytes.len().saturating_sub(3)..bytes.len()).rfind(|&at| bytes[at] >= 0xc0);
        let whole = last.filter(|_| !self.has_ended).unwrap_or(bytes.len());
        if let Ok(valid) = str::from_utf8(&bytes[..whole]) {
            text.push_str(valid);
        } else {
            for chunk in bytes[..whole].utf8_chunks() {
                text.push_str(chunk.valid());
                text.push_str(&WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0);
                self.strays += chunk.invalid().len();
            }
        }
        bytes.drain(..whole);
        Ok(())
    }
}

impl<R: Read> BufRead for Decoded<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.text.len() && !self.has_ended {
            self.decode_next_chunk()?;
        }
        Ok(&self.text.as_bytes()[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
