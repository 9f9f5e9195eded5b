//! `edit_file`: replaces text, and leaves every other byte as it was.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::change::{Change, Request, is_mostly_crlf};
use super::seen::Seen;
use super::{diff, near_miss};
use crate::text::Text;
use crate::workspace::{Fault, MAX_FILE_BYTES, Root};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    /// The file's path, relative to the workspace.
    path: String,
    /// The exact text to replace, with enough around it to occur only once.
    old_text: String,
    /// The text to put in its place.
    new_text: String,
    /// Replace every occurrence.
    replace_all: Option<bool>,
}

impl Request for Edit {
    const VERB: &'static str = "edit";

    fn path(&self) -> &str {
        &self.path
    }

    /// The model need not have read the file, since only text that it names is replaced.
    fn plan(&self, root: &Root, file: &Path, seen: Option<&Seen>) -> Result<Change, Fault> {
        let old_bytes = root.read(file)?;
        let old = Text::decode(&old_bytes)?;
        if old.is_binary {
            return Err(refused("it is binary, so an edit could damage it."));
        }
        let (new_text, count) = apply(&old.text, self)?;
        let (bytes, diff) = (old.encode(&new_text)?, diff::for_model(&old.text, &new_text));
        let plural = if count == 1 { "" } else { "s" };
        Ok(Change {
            seen: Seen::edited(seen, &old_bytes, &bytes),
            edited_start: Some(up_to_last(&old.text, &self.old_text)),
            old_text: Some(old.text),
            new_text,
            bytes,
            report: format!("Replaced {count} occurrence{plural}.\n{diff}"),
        })
    }
}

/// Models write LF whatever the file has, so the search is made with every CRLF read as LF.
fn apply(text: &str, edit: &Edit) -> Result<(String, usize), Fault> {
    let [plain, old, new] = [text, &edit.old_text, &edit.new_text].map(|t| t.replace("\r\n", "\n"));
    let count = count_matches(&plain, &old, edit.replace_all == Some(true))?;
    let (new_crlf, file_has_crlf) = (new.replace('\n', "\r\n"), is_mostly_crlf(text));
    let (mut edited, mut rest, mut done) = (String::new(), text, 0);
    for (start, _) in plain.match_indices(&old) {
        edited.push_str(split_off(&mut rest, start - done));
        let replaced = split_off(&mut rest, old.len());
        let crlf = if old.contains('\n') { is_mostly_crlf(replaced) } else { file_has_crlf };
        edited.push_str(if crlf { &new_crlf } else { &new });
        done = start + old.len();
        if edited.len() > MAX_FILE_BYTES {
            return Err(Fault::TooLarge);
        }
    }
    Ok((edited + rest, count))
}

/// The text up to the end of the last line that an occurrence of `old` touches.
fn up_to_last(text: &str, old: &str) -> String {
    let [mut text, old] = [text, old].map(|it| it.replace("\r\n", "\n"));
    let end = text.rfind(&old).map_or(text.len(), |start| start + old.len());
    let rest = if old.ends_with('\n') { Some(0) } else { text[end..].find('\n') };
    text.truncate(rest.map_or(text.len(), |at| end + at));
    text
}

fn count_matches(text: &str, old: &str, all: bool) -> Result<usize, Fault> {
    if old.is_empty() {
        return Err(refused("old_text is empty. Give the text to replace, or use write_file."));
    }
    let (Some(first), Some(last)) = (text.find(old), text.rfind(old)) else {
        let advice = near_miss::describe(text, old);
        let advice = advice.as_deref().unwrap_or("Read the file, and copy the text from it.");
        return Err(Fault::Refused(format!("old_text is not in it. {advice}")));
    };
    if first != last && !all {
        let [first, last] = [first, last].map(|at| text[..at].matches('\n').count() + 1);
        return Err(Fault::Refused(format!(
            "old_text occurs more than once, first at line {first} and last at line {last}. Add \
             the text around the one you mean, or set replace_all."
        )));
    }
    Ok(text.matches(old).count())
}

/// Takes from the start of `text` what is `length` bytes long once each CRLF counts as one.
fn split_off<'a>(text: &mut &'a str, length: usize) -> &'a str {
    let width = |at: usize| if text.as_bytes()[at..].starts_with(b"\r\n") { 2 } else { 1 };
    let end = (0..length).fold(0, |at, _| at + width(at));
    let (start, rest) = text.split_at(end);
    *text = rest;
    start
}

fn refused(why: &str) -> Fault {
    Fault::Refused(why.to_owned())
}
