//! Walks a directory tree in sorted order, for the tools that list and search. It all blocks.
//!
//! A walk goes depth first, which is the order in which `Path`s compare, so a later one can go on
//! from a path. It enters neither links nor `.git`, and opens everything through cap-std.

mod rules;

mod index;

use std::collections::BinaryHeap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, FileType};

use crate::workspace::{Caller, Fault, Root};
pub(crate) use rules::MAX_PATTERN_BYTES;
use rules::{Rules, Verdict};

/// A walk holds a file descriptor for each level.
pub(crate) const MAX_DEPTH: u32 = 32;
/// How many names of one directory are held at a time. A larger one is read more than once.
const BATCH_NAMES: usize = 32_768;

pub(crate) struct Options {
    pub(crate) depth: u32,
    pub(crate) include_ignored: bool,
    /// Entries before this path are passed over.
    pub(crate) from: PathBuf,
}

pub(crate) struct Entry<'a> {
    pub(crate) dir: &'a Dir,
    pub(crate) name: &'a OsStr,
    /// The path that the model is shown, which starts as the model spelled it.
    pub(crate) path: &'a Path,
    pub(crate) is_dir: bool,
    pub(crate) is_file: bool,
}

/// What a walk did not look into.
#[derive(Default)]
pub(crate) struct Skipped {
    pub(crate) ignored: usize,
    /// Whether git may track some of those that were ignored.
    pub(crate) is_index_unread: bool,
    pub(crate) are_rules_incomplete: bool,
    pub(crate) too_deep: usize,
    pub(crate) unreadable: usize,
    pub(crate) first_unreadable: Option<(PathBuf, io::ErrorKind)>,
}

/// An error counts the entry as unreadable, and the walk goes on.
pub(crate) type Visit<'a> = dyn FnMut(&Entry<'_>) -> io::Result<ControlFlow<()>> + 'a;

/// Visits what is below the directory `path`, which is walked even if it is itself ignored.
pub(crate) fn walk(
    root: &Root,
    path: &Path,
    caller: &Caller,
    options: Options,
    visit: &mut Visit<'_>,
) -> Result<Skipped, Fault> {
    let real = without_dots(&root.resolve(path)?);
    let open = |path: &Path| root.dir().open_dir(Path::new(".").join(path));
    let dir = open(&real)?;
    let above = real.ancestors().skip(1).filter(|_| !options.include_ignored);
    let above = above.filter_map(|path| Rules::read(&open(path).ok()?, path, false, caller).ok());
    let mut rules = Vec::from_iter(above);
    rules.reverse();
    let depth = options.depth.min(MAX_DEPTH);
    let mut walk = Walk { caller, options, rules, skipped: Skipped::default(), visit };
    let _ = walk.enter(&dir, &real, &shown(root, path), depth, false)?;
    Ok(walk.skipped)
}

/// `path` as results show it: from the top of the workspace.
pub(crate) fn shown(root: &Root, path: &Path) -> PathBuf {
    without_dots(root.relative(path).unwrap_or(Path::new("")))
}

pub(crate) fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

struct Walk<'a, 'v> {
    caller: &'a Caller,
    options: Options,
    rules: Vec<Rules>,
    skipped: Skipped,
    visit: &'a mut Visit<'v>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Child {
    /// The name as text comes first, since that is what a later walk goes on from.
    text: String,
    name: OsString,
    is_dir: bool,
    is_file: bool,
}

impl Walk<'_, '_> {
    /// `real` is the directory's path with no link in it, which is the one that rules name.
    fn enter(
        &mut self,
        dir: &Dir,
        real: &Path,
        shown: &Path,
        depth: u32,
        is_ignored: bool,
    ) -> io::Result<ControlFlow<()>> {
        let above = self.rules.len();
        if !self.options.include_ignored {
            self.rules.push(Rules::read(dir, real, is_ignored, self.caller)?);
            self.skipped.are_rules_incomplete |= self.rules.iter().any(|it| it.is_incomplete);
        }
        let flow = self.visit_all(dir, real, shown, depth);
        self.rules.truncate(above);
        flow
    }

    fn visit_all(
        &mut self,
        dir: &Dir,
        real: &Path,
        shown: &Path,
        depth: u32,
    ) -> io::Result<ControlFlow<()>> {
        let rest = self.options.from.strip_prefix(shown).ok();
        let first = rest.and_then(|rest| rest.iter().next()).unwrap_or_default();
        let (first, mut last) = (first.to_string_lossy().into_owned(), None);
        loop {
            let mut batch = self.batch(dir, &first, last.as_ref())?;
            for child in &batch {
                self.caller.check()?;
                let (real, shown) = (real.join(&child.name), shown.join(&child.text));
                match self.visit_child(dir, child, &real, &shown, depth) {
                    Ok(ControlFlow::Continue(())) => {}
                    Ok(stop) => return Ok(stop),
                    Err(error) => {
                        self.caller.check()?;
                        self.skipped.unreadable += 1;
                        self.skipped.first_unreadable.get_or_insert((shown, error.kind()));
                    }
                }
            }
            if batch.len() < BATCH_NAMES {
                return Ok(ControlFlow::Continue(()));
            }
            last = batch.pop();
        }
    }

    fn visit_child(
        &mut self,
        dir: &Dir,
        child: &Child,
        real: &Path,
        path: &Path,
        depth: u32,
    ) -> io::Result<ControlFlow<()>> {
        let verdict = rules::judge(&self.rules, real, child.is_dir);
        if matches!(verdict, Verdict::Ignored | Verdict::PerhapsTracked) {
            self.skipped.is_index_unread |= verdict == Verdict::PerhapsTracked;
            self.skipped.ignored += 1;
            return Ok(ControlFlow::Continue(()));
        }
        let entry =
            Entry { dir, name: &child.name, path, is_dir: child.is_dir, is_file: child.is_file };
        if path >= self.options.from && (self.visit)(&entry)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        if child.is_dir && child.name != ".git" {
            if depth > 1 {
                let (dir, is_ignored) = (dir.open_dir(&child.name)?, verdict == Verdict::Tracked);
                return self.enter(&dir, real, path, depth - 1, is_ignored);
            }
            self.skipped.too_deep += 1;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The smallest names from `first` on that come after `last`, in order.
    fn batch(&self, dir: &Dir, first: &str, last: Option<&Child>) -> io::Result<Vec<Child>> {
        let mut smallest = BinaryHeap::new();
        for entry in dir.entries()? {
            self.caller.check()?;
            let entry = entry?;
            // Some file systems do not give the type with the name.
            let kind = entry.file_type().ok().filter(|kind| *kind != FileType::unknown());
            let kind = kind.or_else(|| Some(entry.metadata().ok()?.file_type()));
            let (is_dir, is_file) = kind.map_or((false, false), |it| (it.is_dir(), it.is_file()));
            let name = entry.file_name();
            let child = Child { text: name.to_string_lossy().into_owned(), name, is_dir, is_file };
            if child.text.as_str() >= first && last.is_none_or(|last| child > *last) {
                smallest.push(child);
                if smallest.len() > BATCH_NAMES {
                    smallest.pop();
                }
            }
        }
        Ok(smallest.into_sorted_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_ends_at_the_next_entry_once_its_caller_has_left() {
        let top = tempfile::tempdir().unwrap();
        for path in ["a/1", "a/2", "b"] {
            std::fs::create_dir_all(top.path().join(path)).unwrap();
        }
        let (root, (caller, waiting)) = (Root::open(top.path()).unwrap(), Caller::new());
        let (mut waiting, mut visited) = (Some(waiting), Vec::new());
        let options = Options { depth: 9, include_ignored: false, from: PathBuf::new() };
        let walked = walk(&root, Path::new(""), &caller, options, &mut |entry| {
            visited.push(entry.name.to_owned());
            waiting.take_if(|_| entry.name == "1");
            Ok(ControlFlow::Continue(()))
        });
        assert!(walked.is_err() && visited == ["a", "1"], "{visited:?}");
        assert!(io::Read::read(&mut caller.watch(io::repeat(0)), &mut [0]).is_err());
    }
}
