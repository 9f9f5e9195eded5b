//! The file tools. The doc comments on their arguments are what the model reads.

mod edit;
mod list;
mod read;

use invocant_core::{Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Workspace;

/// The most that one result shows. It stays under the agent's default cut even if every byte has
/// to be replaced by U+FFFD, so the line that says how to go on is never lost.
const PAGE_BYTES: usize = 64 * 1024;

/// `read_file`, `write_file`, `edit_file` and `list_files`.
///
/// Each finds the [`Workspace`] in the context of the call that runs it, and refuses if there is
/// none. The two that write are [sequential](Tool::sequential), so the calls of one turn take
/// effect in the model's order.
pub fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "read_file",
            "Read a text file in the workspace. A long file comes in parts, and each part says how \
             to get the next.",
            read::run,
        ),
        Tool::new(
            "write_file",
            "Create a file in the workspace or replace all of it. Missing directories are created.",
            write,
        )
        .sequential(),
        Tool::new("edit_file", "Replace a piece of text in a file in the workspace.", edit::run)
            .sequential(),
        Tool::new(
            "list_files",
            "List a directory in the workspace. The names of directories end in /.",
            list::run,
        ),
    ]
}

// Unknown arguments are refused: ignoring a guessed `append` would destroy the file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    /// The file's path, relative to the workspace.
    path: String,
    /// The whole text of the file.
    content: String,
}

async fn write(Write { path, content }: Write) -> Result<String, ToolError> {
    let bytes = content.len();
    Workspace::current()?.write(path, content).await?;
    Ok(format!("Wrote {bytes} bytes."))
}
