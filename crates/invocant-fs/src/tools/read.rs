//! `read_file`: a range of lines, in constant memory whatever the file's size, or an image.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use invocant_core::{Content, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;

use super::image;
use super::page::PAGE_BYTES;
use crate::workspace::{Caller, Fault, Root, Workspace, open_file};

const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Range {
    /// The file's path, relative to the workspace.
    path: String,
    /// The first line to read, counted from 1.
    start_line: Option<u64>,
    /// The most lines to read.
    max_lines: Option<usize>,
    /// How many bytes of the first line to skip. Needed only to go on in a very long line.
    skip_bytes: Option<u64>,
}

/// Which part of a text to show.
pub(crate) struct Lines {
    pub(crate) start: Option<u64>,
    /// The name that the model's tool has for `start`.
    pub(crate) start_name: &'static str,
    pub(crate) max: Option<usize>,
    pub(crate) skip_bytes: Option<u64>,
}

pub(super) async fn run(range: Range) -> Result<Content, ToolError> {
    let Range { path, start_line: start, max_lines: max, skip_bytes } = range;
    let lines = Lines { start, start_name: "start_line", max, skip_bytes };
    let read = move |root: &_, path: &_, caller: &_| read_lines(root, path, caller, &lines);
    Workspace::current()?.run("read", path.into(), read).await
}

/// An image is shown whole.
pub(crate) fn read_lines(
    root: &Root,
    path: &Path,
    caller: &Caller,
    lines: &Lines,
) -> Result<Content, Fault> {
    let (file, size) = open_file(root.dir(), &root.resolve(path)?)?;
    let mut file = BufReader::new(caller.watch(file));
    match image::media_type(file.fill_buf()?) {
        Some(media_type) => image::read(file, media_type),
        None => page(file, size, lines).map(Content::from),
    }
}

fn page(mut file: impl BufRead, size: u64, range: &Lines) -> Result<String, Fault> {
    let (line, skip) = (range.start.unwrap_or(1).max(1), range.skip_bytes.unwrap_or(0));
    let start_name = range.start_name;
    let start = file.fill_buf()?;
    if start.contains(&0) {
        let why = format!(
            "it is binary or UTF-16 ({size} bytes). Only UTF-8 text, and PNG, JPEG, GIF and WebP \
             images, can be read."
        );
        return Err(Fault::Refused(why));
    }
    if start.starts_with(BOM) {
        file.consume(BOM.len());
    }
    if file.fill_buf()?.is_empty() {
        return Ok("[the file is empty]".to_owned());
    }
    for passed in 1..line {
        file.skip_until(b'\n')?;
        if file.fill_buf()?.is_empty() {
            return Err(Fault::Refused(format!("it ends at line {passed}. Lower {start_name}.")));
        }
    }
    let past_line = Fault::Refused(format!("line {line} is not that long. Lower skip_bytes."));
    if !skip_in_line(&mut file, skip)? {
        return Err(past_line);
    }

    let mut bytes = Vec::new();
    file.take(PAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.is_empty() {
        return Err(past_line);
    }
    let max_lines = range.max.filter(|&lines| lines > 0).unwrap_or(usize::MAX);
    let (mut end, mut lines) = (0, 0);
    for whole in bytes.split_inclusive(|&byte| byte == b'\n').take(max_lines) {
        if end + whole.len() > PAGE_BYTES {
            break;
        }
        (end, lines) = (end + whole.len(), lines + 1);
    }
    let more = if lines == 0 {
        let starts_character = |&at: &usize| bytes[at] & 0b1100_0000 != 0b1000_0000;
        end = (PAGE_BYTES - 3..=PAGE_BYTES).rfind(starts_character).unwrap_or(PAGE_BYTES);
        let skip = skip + end as u64;
        format!("\n[line {line} goes on: read on with {start_name}={line}, skip_bytes={skip}]")
    } else if end < bytes.len() {
        let (last, next) = (line + lines - 1, line + lines);
        format!(
            "\n[lines {line}-{last} of a file of {size} bytes: read on with {start_name}={next}]"
        )
    } else {
        String::new()
    };
    Ok(match String::from_utf8_lossy(&bytes[..end]) {
        Cow::Borrowed(text) => format!("{text}{more}"),
        Cow::Owned(text) => format!("{text}\n[bytes that are not UTF-8 show as \u{fffd}]{more}"),
    })
}

/// Skips `bytes`, or says `false` if the line ends among them.
fn skip_in_line(file: &mut impl BufRead, bytes: u64) -> io::Result<bool> {
    let mut skipped = file.take(bytes);
    loop {
        let chunk = skipped.fill_buf()?;
        if chunk.is_empty() || chunk.contains(&b'\n') {
            return Ok(skipped.limit() == 0);
        }
        let length = chunk.len();
        skipped.consume(length);
    }
}
