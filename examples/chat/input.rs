//! The lines of standard input.

use std::io::{self, BufRead, Read};
use std::sync::LazyLock;
use std::thread;

use smol::channel::{Receiver, bounded};

const MAX_LINE_BYTES: u64 = 16 << 20;

/// The lines that are not blank. Nothing follows an error. From the first use on they are read on a
/// thread of their own, since a read of standard input cannot be cancelled.
pub static LINES: LazyLock<Receiver<io::Result<String>>> = LazyLock::new(|| {
    let (sender, lines) = bounded(1);
    thread::spawn(move || {
        while let Some(line) = read_line().transpose() {
            if line.as_ref().is_ok_and(|line| line.trim().is_empty()) {
                continue;
            }
            let is_last = line.is_err();
            if sender.send_blocking(line).is_err() || is_last {
                break;
            }
        }
    });
    lines
});

fn read_line() -> io::Result<Option<String>> {
    let mut line = Vec::new();
    match io::stdin().lock().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? as u64 {
        0 => Ok(None),
        1..=MAX_LINE_BYTES => {
            Ok(Some(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned()))
        }
        _ => Err(io::Error::other("a line of the input is over 16 MiB")),
    }
}
