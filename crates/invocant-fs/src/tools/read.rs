//! `read_file`: a range of lines, in bounded memory whatever the file's size, or an image.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;

use invocant_core::{Content, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;

use super::image;
use super::page::{PAGE_BYTES, result_limit};
use super::seen::Seen;
use crate::text::Decoded;
use crate::workspace::{Caller, Fault, MAX_FILE_BYTES, Root, Workspace, open_file};

/// The most bytes of the notes that end a page.
const NOTE_BYTES: usize = 256;
const MAX_CHARACTER_BYTES: usize = 4;

/// The bytes of a file's text that a result shows. It has no end if it reaches the text's.
type Shown = Range<u64>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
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

pub(super) async fn run(arguments: Arguments) -> Result<Content, ToolError> {
    let Arguments { path, start_line: start, max_lines: max, skip_bytes } = arguments;
    let lines = Lines { start, start_name: "start_line", max, skip_bytes };
    let workspace = Workspace::current()?;
    let read = workspace.run("read", path.into(), move |root, path, caller| {
        let file = root.resolve(path)?;
        // A file that is too large to be replaced need not be remembered.
        if root.dir().metadata(&file)?.len() > MAX_FILE_BYTES as u64 {
            return Ok((read_lines(root, path, caller, &lines)?, None));
        }
        // It is read once, so that the version which is remembered is the one that is shown.
        let bytes = root.read(&file)?;
        let (content, shown) = show(&bytes[..], bytes.len() as u64, &lines)?;
        Ok((content, Some((file, Seen::read(&bytes, shown)))))
    });
    let (content, seen) = read.await?;
    seen.map(|(file, seen)| seen.remember(&workspace, &file)).transpose()?;
    Ok(content)
}

pub(crate) fn read_lines(
    root: &Root,
    path: &Path,
    caller: &Caller,
    lines: &Lines,
) -> Result<Content, Fault> {
    let (file, size) = open_file(root.dir(), &root.resolve(path)?)?;
    Ok(show(caller.watch(file), size, lines)?.0)
}

/// An image is shown whole.
fn show(file: impl Read, size: u64, lines: &Lines) -> Result<(Content, Shown), Fault> {
    let mut file = BufReader::new(file);
    match image::media_type(file.fill_buf()?) {
        Some(media_type) => Ok((image::read(file, media_type)?, 0..u64::MAX)),
        None => page(Decoded::new(file)?, size, lines).map(|(text, shown)| (text.into(), shown)),
    }
}

fn page(mut file: Decoded<impl Read>, size: u64, range: &Lines) -> Result<(String, Shown), Fault> {
    let (line, skip) = (range.start.unwrap_or(1).max(1), range.skip_bytes.unwrap_or(0));
    let start_name = range.start_name;
    if file.is_binary {
        return Err(Fault::Refused(format!(
            "it is binary ({size} bytes), or UTF-16 with no byte order mark. Only text, and PNG, \
             JPEG, GIF and WebP images, can be read."
        )));
    }
    if file.fill_buf()?.is_empty() {
        return Ok(("[the file is empty]".to_owned(), 0..u64::MAX));
    }
    let mut line_start = 0;
    for passed in 1..line {
        line_start += file.skip_until(b'\n')? as u64;
        if file.fill_buf()?.is_empty() {
            return Err(Fault::Refused(format!("it ends at line {passed}. Lower {start_name}.")));
        }
    }
    let past_line = Fault::Refused(format!("line {line} is not that long. Lower skip_bytes."));
    if !skip_in_line(&mut file, skip)? {
        return Err(past_line);
    }

    // The agent would cut the middle out of a longer page, which would still count as read.
    let limit = result_limit();
    let room = (limit - NOTE_BYTES.min(limit / 2)).clamp(MAX_CHARACTER_BYTES, PAGE_BYTES);
    let mut bytes = Vec::new();
    (&mut file).take(room as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.is_empty() {
        return Err(past_line);
    }
    let max_lines = range.max.filter(|&lines| lines > 0).unwrap_or(usize::MAX);
    let (mut end, mut lines) = (0, 0);
    for whole in bytes.split_inclusive(|&byte| byte == b'\n').take(max_lines) {
        if end + whole.len() > room {
            break;
        }
        (end, lines) = (end + whole.len(), lines + 1);
    }
    let more = if lines == 0 {
        let starts_character = |&at: &usize| bytes[at] & 0b1100_0000 != 0b1000_0000;
        end = (room - 3..=room).rfind(starts_character).unwrap_or(room);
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
    let text = String::from_utf8_lossy(&bytes[..end]);
    let note = match file.strays > 0 && !text.is_ascii() {
        true => {
            "\n[bytes that are not UTF-8 show as Windows-1252 (Latin-1), and a change keeps them]"
        }
        false => "",
    };
    let start = line_start + skip;
    let end = if more.is_empty() { u64::MAX } else { start + end as u64 };
    let page = format!("{text}{note}{more}");
    if page.len() > limit {
        return Err(Fault::Refused(format!(
            "max_tool_result_bytes is {limit}, too few for a page."
        )));
    }
    Ok((page, start..end))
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
