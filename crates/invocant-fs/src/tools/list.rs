//! `list_files`: a page of sorted names.

use std::ops::ControlFlow;
use std::path::Path;

use invocant_core::ToolError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::page::{self, PAGE_PATHS, Page};
use crate::walk::{Options, walk, without_dots};
use crate::workspace::Workspace;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// The directory's path, relative to the workspace. The workspace itself by default.
    path: Option<String>,
    /// How many levels to list. 1 by default.
    depth: Option<u32>,
    /// List only what comes after this path. Needed only to go on in a long list.
    after: Option<String>,
    /// Also list what .gitignore names.
    include_ignored: Option<bool>,
}

pub(super) async fn run(list: List) -> Result<String, ToolError> {
    let (workspace, path) = (Workspace::current()?, list.path.unwrap_or_default().into());
    let after = without_dots(Path::new(&list.after.unwrap_or_default()));
    let (depth, include_ignored) = (list.depth.unwrap_or(1), list.include_ignored == Some(true));
    let options = Options { depth, include_ignored, from: after.clone() };
    let listed = workspace.run("list", path, move |root, path, caller| {
        let mut page = Page::new(PAGE_PATHS);
        let skipped = walk(root, path, caller, options, &mut |entry| {
            if entry.path == after {
                return Ok(ControlFlow::Continue(()));
            }
            let note = match entry.dir.symlink_metadata(entry.name) {
                Ok(found) if found.is_dir() => "/".to_owned(),
                Ok(found) if found.is_file() => format!(" ({} bytes)", found.len()),
                Ok(found) if found.is_symlink() => " (link)".to_owned(),
                _ => " (not readable)".to_owned(),
            };
            let line = format!("{}{note}", page::name(entry.path));
            Ok(page.push(&line, &entry.path.to_string_lossy()))
        })?;
        Ok(page.finish_list(skipped))
    });
    listed.await
}
