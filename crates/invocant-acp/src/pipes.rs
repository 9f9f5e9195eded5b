//! Lines from and to the editor. Each direction blocks a thread of its own, so no executor has to
//! know how to wait for a pipe.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::thread;

use async_channel::{Receiver, Sender, bounded};

const MAX_LINE_BYTES: usize = 64 << 20;
/// Beyond this many unwritten messages, calls wait for the editor.
const MAX_UNWRITTEN: usize = 64;

pub(crate) enum Line {
    Whole(Vec<u8>),
    /// The start of a line that is over the limit.
    TooLong(Vec<u8>),
}

pub(crate) struct Pipes {
    /// It ends with the input, and also once nothing can be written.
    pub(crate) input: Receiver<io::Result<Line>>,
    pub(crate) output: Sender<String>,
    written: Receiver<io::Result<()>>,
}

pub(crate) fn start(
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> io::Result<Pipes> {
    let (read, lines) = bounded(1);
    let (messages, unwritten) = bounded(MAX_UNWRITTEN);
    let (done, written) = bounded(1);
    let reading = read.downgrade();
    thread::Builder::new().name("invocant-acp-out".into()).spawn(move || {
        drop(done.try_send(write_all(output, &unwritten)));
        reading.upgrade().map(|read| read.close())
    })?;
    thread::Builder::new().name("invocant-acp-in".into()).spawn(move || {
        let mut input = BufReader::new(input);
        while let Some(line) = read_line(&mut input).transpose() {
            let has_failed = line.is_err();
            if read.send_blocking(line).is_err() || has_failed {
                return;
            }
        }
    })?;
    Ok(Pipes { input: lines, output: messages, written })
}

impl Pipes {
    /// Waits until all that was sent is written.
    pub(crate) async fn finish(self) -> io::Result<()> {
        self.output.close();
        match self.written.recv().await {
            Ok(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Ok(written) => written,
            Err(_) => Err(io::Error::other("writing to the editor panicked")),
        }
    }
}

fn read_line(input: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    match input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? {
        0 => Ok(None),
        read if read <= MAX_LINE_BYTES || line.ends_with(b"\n") => Ok(Some(Line::Whole(line))),
        _ => input.skip_until(b'\n').map(|_| Some(Line::TooLong(line))),
    }
}

fn write_all(mut output: impl Write, messages: &Receiver<String>) -> io::Result<()> {
    while let Ok(message) = messages.recv_blocking() {
        output.write_all(message.as_bytes())?;
        output.flush()?;
    }
    Ok(())
}
