//! The `.gitignore` files that apply in the directory that a walk has reached.

use std::io::Read;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::workspace::open_file;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The pattern parser is recursive, so this limit keeps a pattern from overflowing the stack.
pub(crate) const MAX_PATTERN_BYTES: usize = 1024;

/// One directory's rules.
pub(super) struct Rules {
    /// The directory, from the top of the workspace.
    path: PathBuf,
    matcher: Gitignore,
    /// Git applies no rule from above a repository to what is in it.
    is_repository: bool,
}

impl Rules {
    /// Like git, it passes over a file that it cannot read and a line that is no pattern.
    pub(super) fn read(dir: &Dir, path: &Path) -> Self {
        let is_repository = dir.symlink_metadata(".git").is_ok();
        let files = [".git/info/exclude", ".gitignore"];
        let mut builder = GitignoreBuilder::new(".");
        for name in &files[usize::from(!is_repository)..] {
            let Ok((file, _)) = open_file(dir, Path::new(name)) else { continue };
            let mut bytes = Vec::new();
            drop(file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.trim_start_matches('\u{feff}').lines();
            for line in lines.filter(|line| line.len() <= MAX_PATTERN_BYTES) {
                drop(builder.add_line(None, line));
            }
        }
        let matcher = builder.build().unwrap_or_else(|_| Gitignore::empty());
        Self { path: path.to_owned(), matcher, is_repository }
    }
}

/// `rules` run from the top of the workspace down to the entry's directory. The nearest decides.
pub(super) fn ignore(rules: &[Rules], path: &Path, is_dir: bool) -> bool {
    for rules in rules.iter().rev() {
        match rules.matcher.matched(path.strip_prefix(&rules.path).unwrap_or(path), is_dir) {
            Match::None if !rules.is_repository => {}
            decided => return decided.is_ignore(),
        }
    }
    false
}
