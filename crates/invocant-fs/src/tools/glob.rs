//! `glob`: the files whose paths match a pattern.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use invocant_core::ToolError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::page::{self, PAGE_PATHS, Page};
use crate::walk::{MAX_DEPTH, MAX_PATTERN_BYTES, Options, shown, walk, without_dots};
use crate::workspace::{Fault, Root, Workspace, check_is_plain};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Glob {
    /// Such as `src/**/*.{ts,tsx}`. One with no `/`, such as `*.rs`, matches names at any depth.
    pattern: String,
    /// The directory to search, relative to the workspace. The workspace itself by default.
    path: Option<String>,
    /// Also search what .gitignore names.
    include_ignored: Option<bool>,
    /// Needed only to go on in a long result.
    after: Option<String>,
}

pub(super) async fn run(glob: Glob) -> Result<String, ToolError> {
    let (workspace, path) = (Workspace::current()?, glob.path.unwrap_or_default().into());
    let after = without_dots(Path::new(&glob.after.unwrap_or_default()));
    let include_ignored = glob.include_ignored == Some(true);
    let options = Options { depth: MAX_DEPTH, include_ignored, from: after.clone() };
    let found = workspace.run("search", path, move |root, path, caller| {
        let (pattern, mut page) = (Pattern::new(&glob.pattern, root, path)?, Page::new(PAGE_PATHS));
        let skipped = walk(root, path, caller, options, &mut |entry| {
            Ok(if entry.is_file && entry.path != after && pattern.matches(entry.path) {
                page.push(&page::name(entry.path), &entry.path.to_string_lossy())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        Ok(page.finish_search(skipped))
    });
    found.await
}

pub(super) struct Pattern {
    set: GlobSet,
    /// The directory that is searched.
    base: PathBuf,
    is_negated: bool,
}

impl Pattern {
    /// A `!` before the pattern takes the files that do not match it, as in ripgrep.
    pub(super) fn new(pattern: &str, root: &Root, base: &Path) -> Result<Self, Fault> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(Fault::Refused(format!("the glob is over {MAX_PATTERN_BYTES} bytes.")));
        }
        let (is_negated, pattern) =
            pattern.strip_prefix('!').map_or((false, pattern), |it| (true, it));
        check_is_plain(Path::new(pattern))?;
        let inside = root.relative(Path::new(pattern)).ok_or(Fault::Outside)?.to_string_lossy();
        if inside.split('/').any(|part| part == "..") {
            return Err(Fault::ParentDirectory);
        }
        let anywhere = if pattern.contains('/') { "" } else { "**/" };
        let whole = format!("{anywhere}{}", inside.trim_start_matches("./"));
        let invalid = |error: globset::Error| {
            Fault::Refused(format!("the glob is not valid: {}.", error.kind()))
        };
        let mut set = GlobSet::builder();
        match compile(&whole) {
            Ok(glob) => _ = set.add(glob),
            // `[user-id]` is no valid set of characters, and can still be a directory's name.
            Err(_) if whole.contains(']') => {}
            Err(error) => return Err(invalid(error)),
        }
        for glob in literal_readings(&whole).iter().flat_map(|reading| compile(reading)) {
            set.add(glob);
        }
        let set = set.build().map_err(invalid)?;
        Ok(Self { set, base: shown(root, base), is_negated })
    }

    /// Models write a pattern from the searched directory as often as from the workspace's top.
    pub(super) fn matches(&self, path: &Path) -> bool {
        let below = path.strip_prefix(&self.base).is_ok_and(|below| self.set.is_match(below));
        (below || self.set.is_match(path)) != self.is_negated
    }
}

fn compile(pattern: &str) -> Result<globset::Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build()
}

/// Web frameworks and templates have paths such as `app/[id]/page.tsx` and `{{name}}/setup.py`, and
/// models put those in a pattern as they are. So brackets may also stand for themselves: in the
/// directories, everywhere, or together with the braces.
fn literal_readings(pattern: &str) -> [String; 3] {
    let escape = |text: &str, special: &str| {
        let each = |it: char| if special.contains(it) { format!("[{it}]") } else { it.into() };
        String::from_iter(text.chars().map(each))
    };
    let (directories, name) = pattern.split_at(pattern.rfind('/').unwrap_or(0));
    [escape(directories, "[]") + name, escape(pattern, "[]"), escape(pattern, "[]{}")]
}
