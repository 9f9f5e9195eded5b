//! One result's worth of a list, with the notes that end it.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::path::Path;

use invocant_core::InvokeContext;

use crate::walk::{MAX_DEPTH, Skipped};

/// The most that one result shows, however much its agent allows.
pub(super) const PAGE_BYTES: usize = 64 * 1024;
pub(super) const PAGE_PATHS: usize = 1000;
const MAX_NAMED_BINARIES: usize = 5;

/// The most bytes of a result that the current agent's model reads uncut.
pub(super) fn result_limit() -> usize {
    InvokeContext::try_current().and_then(|it| it.max_tool_result_bytes()).unwrap_or(usize::MAX)
}

pub(super) struct Page {
    text: String,
    room: usize,
    /// The page is full once it has more bytes than this.
    bytes: usize,
    /// The value of `after` with which the model can ask for the next page.
    last: String,
    has_more: bool,
    /// How many binary files match, and the first few of them.
    binaries: (usize, Vec<String>),
}

impl Page {
    pub(super) fn new(lines: usize) -> Self {
        let (text, last, binaries) = Default::default();
        // The agent would cut lines out of a longer page, and the next page would not have them. The
        // other half is for the last line and the notes.
        let bytes = PAGE_BYTES.min(result_limit() / 2);
        Self { text, room: lines, bytes, last, has_more: false, binaries }
    }

    pub(super) fn note_binary(&mut self, path: &Path) {
        let (count, names) = &mut self.binaries;
        *count += 1;
        names.extend((*count <= MAX_NAMED_BINARIES).then(|| format!("{path:?}")));
    }

    /// Adds a line, or says to stop if the page is full. `place` is the value of `after` that would
    /// continue the listing after this line.
    pub(super) fn push(&mut self, line: &str, place: &str) -> ControlFlow<()> {
        self.has_more = self.room == 0 || self.text.len() > self.bytes;
        if self.has_more {
            return ControlFlow::Break(());
        }
        self.text.extend([line, "\n"]);
        place.clone_into(&mut self.last);
        self.room -= 1;
        ControlFlow::Continue(())
    }

    pub(super) fn finish_list(self, skipped: Skipped) -> String {
        // The model chose the depth, and sees the directories that were not entered.
        self.finish("[no entries]", "list", Skipped { too_deep: 0, ..skipped })
    }

    pub(super) fn finish_search(self, skipped: Skipped) -> String {
        // Nearly every repository ignores something, so that is news only when nothing was found.
        let ignored =
            if self.text.is_empty() || skipped.is_index_unread { skipped.ignored } else { 0 };
        self.finish("[no matches]", "search", Skipped { ignored, ..skipped })
    }

    fn finish(self, nothing: &str, verb: &str, skipped: Skipped) -> String {
        let Skipped { ignored, too_deep, unreadable, first_unreadable, .. } = skipped;
        let (binaries, names) = (self.binaries.0, self.binaries.1.join(", "));
        let tracked = if skipped.is_index_unread { ", though git may track some" } else { "" };
        let notes = [
            (self.text.is_empty() && binaries == 0).then(|| nothing.to_owned()),
            (binaries > 0).then(|| {
                format!("[binary files that match: {binaries}, such as {names}. Give one as path to see where]")
            }),
            skipped.are_rules_incomplete.then(|| {
                "[a .gitignore is too long, so some of what it names is not left out]".to_owned()
            }),
            (ignored > 0)
                .then(|| format!("[{ignored} left out by .gitignore{tracked}: include_ignored shows them]")),
            (too_deep > 0).then(|| {
                format!("[{too_deep} left out below {MAX_DEPTH} levels: give a path further in]")
            }),
            first_unreadable.map(|(path, why)| {
                format!("[{unreadable} could not be read through, such as {path:?}: {why}]")
            }),
            self.has_more
                .then(|| format!("[there is more: {verb} again with after={:?}]", self.last)),
        ];
        self.text + &Vec::from_iter(notes.into_iter().flatten()).join("\n")
    }
}

/// A path for one line. A line break in a name would read as two entries.
pub(super) fn name(path: &Path) -> Cow<'_, str> {
    let name = path.to_string_lossy();
    if name.contains(char::is_control) { format!("{name:?}").into() } else { name }
}

/// At most `limit` bytes of `line` from `start` on, with `…` for what is cut at either end.
pub(super) fn excerpt(line: &str, start: usize, limit: usize) -> String {
    let line = line.trim_end_matches(['\r', '\n']);
    let start = line.floor_char_boundary(start.min(line.len().saturating_sub(limit)));
    let end = line.floor_char_boundary(start + limit);
    let mark = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}
