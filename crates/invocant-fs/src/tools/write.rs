//! `write_file`: makes a file, or replaces one that the model knows.

use std::io::ErrorKind;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use similar::DiffTag;

use super::change::{Change, Request, is_mostly_crlf};
use super::seen::Seen;
use crate::text::{MAX_COMPARED_BYTES, Text, compare, lines};
use crate::workspace::{Fault, Root};

// Unknown arguments are refused: ignoring a guessed `append` would destroy the file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    /// The file's path, relative to the workspace.
    path: String,
    /// The whole text of the file.
    content: String,
    /// Needed only to convert a file: write UTF-8 with these line endings, whatever it had.
    as_given: Option<bool>,
}

impl Request for Write {
    const VERB: &'static str = "write";

    fn path(&self) -> &str {
        &self.path
    }

    fn plan(&self, root: &Root, file: &Path, seen: Option<&Seen>) -> Result<Change, Fault> {
        let old_bytes = match root.read(file) {
            Err(Fault::Io(error)) if error.kind() == ErrorKind::NotFound => None,
            read => Some(read?),
        };
        let old = old_bytes.as_deref().map(Text::decode).transpose()?;
        let keeps_form = |old: &&Text<'_>| !old.is_binary && self.as_given != Some(true);
        let encoded = match old.as_ref().filter(keeps_form) {
            Some(old) => {
                let text = self.in_the_form_of(old);
                old.encode(&text).map(|bytes| (text, bytes))
            }
            None => Ok((self.content.clone(), self.content.clone().into_bytes())),
        };
        // A write that changes nothing destroys nothing, so it can be repeated after a kill.
        let changes = |old: &&Vec<u8>| !encoded.as_ref().is_ok_and(|(_, new)| new == *old);
        if let Some(old_bytes) = old_bytes.as_ref().filter(changes) {
            let checked = Seen::check(seen, old_bytes);
            if checked.is_err() && old.as_ref().is_some_and(|old| old.is_binary) {
                let why = "it exists and is binary, so all of it would be lost. Use another path.";
                return Err(Fault::Refused(why.to_owned()));
            }
            checked?;
        }
        let (new_text, bytes) = encoded?;
        let report = format!("Wrote {} bytes.", bytes.len());
        let (old_text, seen) = (old.map(|old| old.text), Some(Seen::written(&bytes)));
        Ok(Change { old_text, new_text, bytes, seen, edited_start: None, report })
    }
}

impl Write {
    /// Models write LF whatever the file has, which would change every line of it.
    fn in_the_form_of(&self, old: &Text<'_>) -> String {
        let text = self.content.strip_prefix('\u{feff}').filter(|_| old.has_mark());
        let text = text.unwrap_or(&self.content);
        if !old.text.contains("\r\n") || text.contains("\r\n") {
            return text.to_owned();
        }
        let ending = if is_mostly_crlf(&old.text) { "\r\n" } else { "\n" };
        if old.text.len().max(text.len()) > MAX_COMPARED_BYTES {
            return text.replace('\n', ending);
        }
        // A file may have both endings, so each line that stays keeps its own.
        let plain = old.text.replace("\r\n", "\n");
        let (old, plain, new) = (lines(&old.text), lines(&plain), lines(text));
        let diff = compare(&plain, &new);
        String::from_iter(diff.ops().iter().map(|step| match step.tag() {
            DiffTag::Equal => old[step.old_range()].concat(),
            _ => new[step.new_range()].concat().replace('\n', ending),
        }))
    }
}
