//! `grep`: the lines that match a regular expression.

use std::io::{self, ErrorKind, Read, Seek};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use cap_std::fs::File;
use grep_matcher::Matcher;
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch, sinks,
};
use invocant_core::ToolError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::glob::Pattern;
use super::matcher::Stoppable;
use super::page::{self, PAGE_PATHS, Page, excerpt};
use crate::text::Decoded;
use crate::walk::{MAX_DEPTH, Options, Skipped, shown, walk, without_dots};
use crate::workspace::{Caller, Fault, MAX_FILE_BYTES, Root, Workspace, open_file};

const PAGE_LINES: usize = 200;
/// How much of a long line is shown, of which a third comes before the match.
const LINE_BYTES: usize = 300;
const MAX_CONTEXT: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grep {
    /// A regular expression, as in ripgrep. It matches within one line.
    pattern: String,
    /// The file or directory to search, relative to the workspace. The workspace by default.
    path: Option<String>,
    /// Search only the files that match this, such as `*.rs` or `src/**/*.ts`.
    glob: Option<String>,
    ignore_case: Option<bool>,
    /// How many lines to show before and after each match.
    context: Option<usize>,
    /// Show only the paths of the files that match.
    files_only: Option<bool>,
    /// Also search what .gitignore names.
    include_ignored: Option<bool>,
    /// Needed only to go on in a long result.
    after: Option<String>,
}

pub(super) async fn run(grep: Grep) -> Result<String, ToolError> {
    let (workspace, path) = (Workspace::current()?, grep.path.clone().unwrap_or_default().into());
    workspace.run("search", path, move |root, path, caller| search(&grep, root, path, caller)).await
}

fn search(grep: &Grep, root: &Root, path: &Path, caller: &Caller) -> Result<String, Fault> {
    let (mut search, real) = (Search::new(grep, caller)?, root.resolve(path)?);
    if !root.dir().metadata(&real)?.is_dir() {
        let (file, _) = open_file(root.dir(), &real)?;
        let _ = search.text(Decoded::new(caller.watch(file))?, &shown(root, path))?;
        return Ok(search.page.finish_search(Skipped::default()));
    }
    let glob = grep.glob.as_deref().filter(|glob| !glob.is_empty());
    let glob = glob.map(|glob| Pattern::new(glob, root, path)).transpose()?;
    let include_ignored = grep.include_ignored == Some(true);
    let options = Options { depth: MAX_DEPTH, include_ignored, from: search.after.0.clone() };
    let skipped = walk(root, path, caller, options, &mut |entry| {
        if !entry.is_file || glob.as_ref().is_some_and(|glob| !glob.matches(entry.path)) {
            return Ok(ControlFlow::Continue(()));
        }
        match open_file(entry.dir, Path::new(entry.name)) {
            Ok((file, size)) => search.file(file, size, entry.path, caller),
            Err(Fault::Io(error)) => Err(error),
            // The entry is no longer a regular file, so there is nothing to search.
            Err(_) => Ok(ControlFlow::Continue(())),
        }
    })?;
    Ok(search.page.finish_search(skipped))
}

struct Search<'a> {
    matcher: Stoppable<'a>,
    searcher: Searcher,
    files_only: bool,
    /// The file and the line with which the page before this one ended.
    after: (PathBuf, u64),
    page: Page,
}

impl<'a> Search<'a> {
    fn new(grep: &Grep, caller: &'a Caller) -> Result<Self, Fault> {
        let matcher = Stoppable::new(&grep.pattern, grep.ignore_case == Some(true), caller)?;
        let files_only = grep.files_only == Some(true);
        let context = grep.context.filter(|_| !files_only).unwrap_or(0).min(MAX_CONTEXT);
        let searcher = SearcherBuilder::new()
            .heap_limit(Some(MAX_FILE_BYTES))
            .before_context(context)
            .after_context(context)
            .build();
        let after = grep.after.as_deref().unwrap_or_default();
        let place =
            after.rsplit_once(':').and_then(|(path, line)| Some((path, line.parse().ok()?)));
        let (path, line) = place.filter(|_| !files_only).unwrap_or((after, u64::MAX));
        let page = Page::new(if files_only { PAGE_PATHS } else { PAGE_LINES });
        Ok(Self {
            matcher,
            searcher,
            files_only,
            after: (without_dots(Path::new(path)), line),
            page,
        })
    }

    /// A binary file's lines would fill the page with noise, so it is only named if it matches.
    fn file(
        &mut self,
        mut file: File,
        size: u64,
        path: &Path,
        caller: &Caller,
    ) -> io::Result<ControlFlow<()>> {
        let decoded = Decoded::new(caller.watch(&file))?;
        if !decoded.is_binary {
            return self.text(decoded, path);
        }
        drop(decoded);
        // Otherwise one large file of data would slow every search.
        if size > MAX_FILE_BYTES as u64 {
            return Err(ErrorKind::FileTooLarge.into());
        }
        file.rewind()?;
        let mut matches = false;
        let first = sinks::Bytes(|_, _| {
            matches = true;
            Ok(false)
        });
        // It may have no line break at all, so each NUL ends a line too.
        self.searcher.set_binary_detection(BinaryDetection::convert(0));
        let searched = self.searcher.search_reader(&self.matcher, file, first);
        self.searcher.set_binary_detection(BinaryDetection::none());
        if matches {
            self.page.note_binary(path);
        }
        searched.map(ControlFlow::Continue).map_err(name_too_long)
    }

    fn text(&mut self, file: impl Read, path: &Path) -> io::Result<ControlFlow<()>> {
        let mut lines = Lines {
            matcher: &self.matcher,
            page: &mut self.page,
            files_only: self.files_only,
            path,
            shown_up_to: if path == self.after.0 { self.after.1 } else { 0 },
            flow: ControlFlow::Continue(()),
        };
        if lines.shown_up_to < u64::MAX {
            self.searcher.search_reader(&self.matcher, file, &mut lines).map_err(name_too_long)?;
        }
        Ok(lines.flow)
    }
}

/// The searcher reports a line that is too long for its buffer as `Other`.
fn name_too_long(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::Other { ErrorKind::FileTooLarge.into() } else { error }
}

/// Puts one file's lines on the page: `path:12:match`, and `path-13-context`.
struct Lines<'a> {
    matcher: &'a Stoppable<'a>,
    page: &'a mut Page,
    files_only: bool,
    path: &'a Path,
    shown_up_to: u64,
    flow: ControlFlow<()>,
}

impl Lines<'_> {
    /// Says whether to go on in this file.
    fn show(&mut self, number: Option<u64>, mark: char, line: &[u8]) -> bool {
        let (name, number) = (page::name(self.path), number.unwrap_or_default());
        if self.files_only {
            self.flow = self.page.push(&name, &self.path.to_string_lossy());
        } else if number > self.shown_up_to {
            let found = self.matcher.find(line).ok().flatten().map_or(0, |found| found.start());
            let start = found.saturating_sub(LINE_BYTES / 3);
            let text = excerpt(&String::from_utf8_lossy(line), start, LINE_BYTES);
            let text = text.replace('\0', "\u{fffd}");
            let place = format!("{}:{number}", self.path.display());
            self.flow = self.page.push(&format!("{name}{mark}{number}{mark}{text}"), &place);
        }
        !self.files_only && self.flow.is_continue()
    }
}

impl Sink for Lines<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        Ok(self.show(line.line_number(), ':', line.bytes()))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.show(line.line_number(), '-', line.bytes()))
    }
}
