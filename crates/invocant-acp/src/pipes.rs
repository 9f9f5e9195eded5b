//! Lines from and to the editor. Each direction blocks a thread of its own, so no executor has to
//! know how to wait for a pipe.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use async_channel::{Receiver, Sender, bounded};
use invocant_core::context::time::{sleep, within};

const MAX_LINE_BYTES: usize = 64 << 20;
/// Beyond this many unwritten messages, calls wait for the editor.
const MAX_UNWRITTEN: usize = 64;
/// How long a write may wait for an editor that has closed the input.
const PATIENCE: Duration = Duration::from_secs(2);
/// A long message is written in pieces, so that an editor which reads it slowly is seen to read.
const PIECE_BYTES: usize = 4096;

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
    /// It goes up before and after each piece, so it is odd while one is being written.
    steps: Arc<AtomicU64>,
    is_given_up: AtomicBool,
}

pub(crate) fn start(
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> io::Result<Pipes> {
    let (read, lines) = bounded(1);
    let (messages, unwritten) = bounded(MAX_UNWRITTEN);
    let (done, written) = bounded(1);
    let (reading, steps) = (read.downgrade(), Arc::new(AtomicU64::new(0)));
    let counted = steps.clone();
    thread::Builder::new().name("invocant-acp-out".into()).spawn(move || {
        drop(done.try_send(write_all(output, &unwritten, &counted)));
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
    Ok(Pipes {
        input: lines,
        output: messages,
        written,
        steps,
        is_given_up: AtomicBool::new(false),
    })
}

impl Pipes {
    /// Waits until the editor has stopped reading, and then closes the output, which frees all that
    /// wait to send. It is for after the input has ended: until then, the editor may take its time.
    pub(crate) async fn give_up_when_stalled(&self) {
        while !self.is_given_up.load(Relaxed) {
            let before = self.steps.load(Relaxed);
            sleep(PATIENCE).await;
            self.is_given_up.store(before % 2 == 1 && self.steps.load(Relaxed) == before, Relaxed);
        }
        self.output.close();
    }

    /// Waits until all that was sent is written, or the editor has stopped reading.
    pub(crate) async fn finish(self) -> io::Result<()> {
        self.output.close();
        match within(self.give_up_when_stalled(), self.written.recv()).await {
            None => Ok(()),
            Some(Ok(Err(error))) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Some(Ok(written)) => written,
            Some(Err(_)) => Err(io::Error::other("writing to the editor panicked")),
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

fn write_all(
    mut output: impl Write,
    messages: &Receiver<String>,
    steps: &AtomicU64,
) -> io::Result<()> {
    while let Ok(message) = messages.recv_blocking() {
        for piece in message.as_bytes().chunks(PIECE_BYTES) {
            steps.fetch_add(1, Relaxed);
            output.write_all(piece)?;
            output.flush()?;
            steps.fetch_add(1, Relaxed);
        }
    }
    Ok(())
}
