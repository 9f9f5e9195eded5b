//! `list_files`: a page of sorted names, in constant memory whatever the directory's size.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;
use invocant_core::ToolError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::PAGE_BYTES;
use crate::Workspace;
use crate::workspace::Caller;

const PAGE_ENTRIES: usize = 1000;
const MAX_DEPTH: u32 = 32;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// The directory's path, relative to the workspace. The workspace itself by default.
    path: Option<String>,
    /// How many levels to list. 1 by default.
    depth: Option<u32>,
    /// List only what comes after this path. Needed only to go on in a long list.
    after: Option<String>,
}

pub(super) async fn run(List { path, depth, after }: List) -> Result<String, ToolError> {
    let workspace = Workspace::current()?;
    let list = workspace.run("list", path.unwrap_or_default().into(), move |root, path, caller| {
        let dir = root.dir().open_dir(root.resolve(path)?)?;
        let after = without_dots(Path::new(&after.unwrap_or_default()));
        let mut page = Page { caller, after, text: String::new(), entries: 0, has_more: false };
        let shown = without_dots(root.relative(path).unwrap_or(Path::new("")));
        page.add(&dir, &shown, depth.unwrap_or(1).min(MAX_DEPTH))?;
        Ok(page.finish())
    });
    list.await
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

struct Page<'a> {
    caller: &'a Caller,
    /// The last path that was listed, on this page or the one before.
    after: PathBuf,
    text: String,
    entries: usize,
    has_more: bool,
}

impl Page<'_> {
    /// Lists depth first, which is the order in which `Path`s compare.
    fn add(&mut self, dir: &Dir, shown: &Path, depth: u32) -> io::Result<()> {
        let mut first = BTreeMap::new();
        for entry in dir.entries()? {
            self.caller.check()?;
            let name = entry?.file_name();
            let path = shown.join(&*name.to_string_lossy());
            if path > self.after || self.after.starts_with(&path) {
                first.insert(path, name);
                // Two more than fit: one that `after` lies in, and one that shows there is more.
                if first.len() > PAGE_ENTRIES + 2 {
                    first.pop_last();
                }
            }
        }
        for (path, name) in first {
            let found = dir.symlink_metadata(&name);
            if path > self.after {
                self.has_more = self.entries == PAGE_ENTRIES || self.text.len() > PAGE_BYTES;
                if self.has_more {
                    break;
                }
                self.push(
                    &path,
                    &match &found {
                        Ok(found) if found.is_dir() => "/".to_owned(),
                        Ok(found) if found.is_file() => format!(" ({} bytes)", found.len()),
                        Ok(found) if found.is_symlink() => " (link)".to_owned(),
                        _ => " (not readable)".to_owned(),
                    },
                );
            }
            if depth > 1 && name != ".git" && found.is_ok_and(|found| found.is_dir()) {
                let inside = dir.open_dir(&name).and_then(|dir| self.add(&dir, &path, depth - 1));
                if let Err(error) = inside {
                    self.caller.check()?;
                    self.text += &format!("[cannot list {path:?}: {}]\n", error.kind());
                }
            }
        }
        Ok(())
    }

    fn push(&mut self, path: &Path, note: &str) {
        let name = path.to_string_lossy();
        // A line break in a name would read as two entries.
        let name = if name.contains(char::is_control) { format!("{name:?}").into() } else { name };
        self.text.extend([&*name, note, "\n"]);
        (self.after, self.entries) = (path.to_owned(), self.entries + 1);
    }

    fn finish(self) -> String {
        if self.has_more {
            format!("{}[there is more: list again with after={:?}]", self.text, self.after)
        } else if self.text.is_empty() {
            "[no entries]".to_owned()
        } else {
            self.text
        }
    }
}
