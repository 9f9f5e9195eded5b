//! The `.gitignore` files that apply in the directory that a walk has reached.

use std::cell::OnceCell;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::index::Index;
use crate::workspace::{Caller, open_file};

const MAX_FILE_BYTES: usize = 1 << 20;
/// The pattern parser is recursive, so this limit keeps a pattern from overflowing the stack.
pub(crate) const MAX_PATTERN_BYTES: usize = 1024;
/// Making a matcher cannot be interrupted, and fails if it grows too large.
const RULES_IN_MATCHER: usize = 1000;

/// Git's names for sets of characters, as in `[[:digit:]]`.
const CLASSES: [(&str, &str); 8] = [
    ("[:alnum:]", "0-9A-Za-z"),
    ("[:alpha:]", "A-Za-z"),
    ("[:blank:]", " \t"),
    ("[:digit:]", "0-9"),
    ("[:lower:]", "a-z"),
    ("[:space:]", " \t-\r"),
    ("[:upper:]", "A-Z"),
    ("[:xdigit:]", "0-9A-Fa-f"),
];

/// One directory's rules.
pub(super) struct Rules {
    /// The directory, from the top of the workspace.
    path: PathBuf,
    /// In the order of the lines, so the last that matches decides.
    matchers: Vec<Gitignore>,
    /// Git applies no rule from above a repository to what is in it.
    repository: Option<Repository>,
    /// The directory is itself ignored, and was entered only for what is tracked in it.
    only_tracked: bool,
    /// Some of its rules were over a limit.
    pub(super) is_incomplete: bool,
}

struct Repository {
    dir: Dir,
    /// It is read once a rule has matched.
    index: OnceCell<Option<Index>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Shown,
    /// A rule matches it, but it is tracked or holds something that is.
    Tracked,
    Ignored,
    /// A rule matches it, and what is tracked could not be read.
    PerhapsTracked,
}

impl Rules {
    /// Like git, it passes over a file that it cannot read and a line that is no pattern.
    pub(super) fn read(
        dir: &Dir,
        path: &Path,
        is_ignored: bool,
        caller: &Caller,
    ) -> io::Result<Self> {
        let is_repository = dir.symlink_metadata(".git").is_ok();
        let repository = is_repository.then(|| dir.try_clone()).transpose()?;
        let mut rules = Self {
            path: path.to_owned(),
            matchers: Vec::new(),
            repository: repository.map(|dir| Repository { dir, index: OnceCell::new() }),
            only_tracked: is_ignored && !is_repository,
            is_incomplete: false,
        };
        for name in &[".git/info/exclude", ".gitignore"][usize::from(!is_repository)..] {
            let Ok((file, _)) = open_file(dir, Path::new(name)) else { continue };
            let mut bytes = Vec::new();
            drop(file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
            if bytes.len() > MAX_FILE_BYTES {
                // Half a line would be another rule.
                bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
                rules.is_incomplete = true;
            }
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.trim_start_matches('\u{feff}').lines();
            let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            let (lines, long): (Vec<_>, Vec<_>) =
                lines.partition(|it| it.len() <= MAX_PATTERN_BYTES);
            rules.is_incomplete |= !long.is_empty();
            rules.add(&lines, caller)?;
        }
        Ok(rules)
    }

    /// One matcher for many rules is much the faster, so they are split only if they do not fit.
    fn add(&mut self, lines: &[&str], caller: &Caller) -> io::Result<()> {
        caller.check()?;
        let matcher = (lines.len() <= RULES_IN_MATCHER).then(|| {
            let mut builder = GitignoreBuilder::new(".");
            builder.allow_unclosed_class(false);
            lines.iter().for_each(|line| drop(builder.add_line(None, &translate(line))));
            builder.build().ok()
        });
        match matcher.flatten() {
            Some(matcher) => self.matchers.push(matcher),
            None if lines.len() <= 1 => self.is_incomplete = true,
            None => {
                let (first, second) = lines.split_at(lines.len() / 2);
                self.add(first, caller)?;
                self.add(second, caller)?;
            }
        }
        Ok(())
    }

    fn below<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.path).unwrap_or(path)
    }
}

/// The matcher has `{a,b}`, which is plain text to git, and lacks git's named classes.
fn translate(line: &str) -> String {
    let line = CLASSES.iter().fold(line.to_owned(), |line, (name, set)| line.replace(name, set));
    let (mut translated, mut is_escaped, mut in_class) = (String::new(), false, false);
    for character in line.chars() {
        match character {
            '{' | '}' if !is_escaped && !in_class => translated.push('\\'),
            '[' | ']' if !is_escaped => in_class = character == '[',
            _ => {}
        }
        is_escaped = character == '\\' && !is_escaped;
        translated.push(character);
    }
    translated
}

/// `rules` run from the top of the workspace down to the entry's directory. The nearest decides.
pub(super) fn judge(rules: &[Rules], path: &Path, is_dir: bool) -> Verdict {
    let rules = &rules[rules.iter().rposition(|it| it.repository.is_some()).unwrap_or(0)..];
    let mut matches = rules.iter().rev().flat_map(|rules| {
        rules.matchers.iter().rev().map(|matcher| matcher.matched(rules.below(path), is_dir))
    });
    let is_ignored = rules.last().is_some_and(|rules| rules.only_tracked)
        || matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore());
    let Some(top) = rules.first().filter(|_| is_ignored) else { return Verdict::Shown };
    let Some(Repository { dir, index }) = &top.repository else { return Verdict::Ignored };
    match index.get_or_init(|| Index::read(dir)) {
        Some(index) if index.has(top.below(path)) => Verdict::Tracked,
        Some(_) => Verdict::Ignored,
        None => Verdict::PerhapsTracked,
    }
}
