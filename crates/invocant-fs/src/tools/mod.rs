//! The file tools. The doc comments on their arguments are what the model reads.

// Imports run down this list and never up it.
mod edit;
mod grep;
mod list;
mod read;
mod write;

mod change;

mod diff;
mod glob;
mod image;
mod matcher;
mod near_miss;
mod shown;

mod page;
mod seen;

use invocant_core::Tool;
use invocant_core::tool::ToolAnnotations;

use edit::Edit;
pub(crate) use read::{Lines, read_lines};
use write::Write;

/// `read_file`, `write_file`, `edit_file` and `list_files`.
///
/// Each finds the [`Workspace`](crate::Workspace) in the context of the call that runs it, and refuses if there is
/// none. The two that write are [sequential](Tool::sequential), so the calls of one turn take
/// effect in the model's order. The other two are [marked](Tool::annotations) as read-only.
///
/// `write_file` replaces a file only if the model has read all of it as it is now, in an earlier
/// reply. An approved change is made only if it is still the one that was shown. A write or an
/// edit keeps the file's encoding. Its change is the [preview](Tool::with_preview) of a request for
/// approval, and is reported as progress once it is made: an object with the `path`, a unified
/// `diff`, and, if they fit in 200 KiB, the `old_text` and `new_text`.
///
/// What the model has read is saved with its conversation, so a child and a fork read for
/// themselves. A write fails if the file's encoding lacks a new character.
pub fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "read_file",
            "Read a text file or an image in the workspace. A long file comes in parts, and each \
             part says how to get the next.",
            read::run,
        )
        .with_annotations(local().with_read_only(true)),
        Tool::new(
            "write_file",
            "Create a file in the workspace, or replace all of one that you have read. Missing \
             directories are created.",
            change::run::<Write>,
        )
        .with_preview(change::preview::<Write>)
        .with_annotations(local().with_idempotent(true))
        .sequential(),
        Tool::new(
            "edit_file",
            "Replace a piece of text in a file in the workspace.",
            change::run::<Edit>,
        )
        .with_preview(change::preview::<Edit>)
        .with_annotations(local())
        .sequential(),
        Tool::new(
            "list_files",
            "List a directory in the workspace. The names of directories end in /.",
            list::run,
        )
        .with_annotations(local().with_read_only(true)),
    ]
}

/// `grep` and `glob`, which search the call's [`Workspace`](crate::Workspace) as ripgrep would.
///
/// Both leave out what `.gitignore` names, follow no link, and give their results in sorted pages.
/// A search stops when its call is cancelled or times out.
///
/// They also heed `.git/info/exclude`, and keep the files that git tracks. Unlike git, they read no
/// configuration and nothing above the workspace.
///
/// ```
/// # fn example(model: impl invocant_core::Model) {
/// let agent = invocant_core::Agent::builder("coder", model)
///     .tools(invocant_fs::tools())
///     .tools(invocant_fs::search_tools());
/// # }
/// ```
pub fn search_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "grep",
            "Search the text of the files in the workspace. Each match shows as path:line:text.",
            grep::run,
        )
        .with_annotations(local().with_read_only(true)),
        Tool::new(
            "glob",
            "Find the files in the workspace whose paths match a pattern.",
            glob::run,
        )
        .with_annotations(local().with_read_only(true)),
    ]
}

fn local() -> ToolAnnotations {
    ToolAnnotations::new().with_open_world(false)
}
