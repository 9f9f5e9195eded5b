//! What went wrong with a path, in words for the model.

use std::io::{self, ErrorKind};
use std::path::Path;

use invocant_core::ToolError;

/// The most that is held in memory of one file.
pub(crate) const MAX_FILE_BYTES: usize = 32 << 20;

pub(crate) enum Fault {
    Outside,
    ParentDirectory,
    LinkLoop,
    PathTooLong,
    Directory,
    Special,
    TooLarge,
    ReadOnlyWorkspace,
    ReadOnlyFile,
    /// A reason that one tool has put in words.
    Refused(String),
    /// The error of a user's own closure, which is passed on as it is.
    Tool(ToolError),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Fault {
    /// `path` is relative to the workspace, or `None` if it is not inside.
    pub(crate) fn explain(self, verb: &str, path: Option<&Path>) -> ToolError {
        let subject = match path {
            Some(path) if !matches!(self, Self::PathTooLong) => format!("{path:?}"),
            _ => "that path".to_owned(),
        };
        let because = |why: &str| ToolError::message(format!("cannot {verb} {subject}: {why}"));
        match self {
            Self::Outside => because(
                "it leads outside the workspace. Use a path that is relative to the workspace \
                 and stays in it.",
            ),
            Self::ParentDirectory => {
                because("`..` is not allowed. Give the path from the workspace's top directory.")
            }
            Self::LinkLoop => because("its symbolic links go round in a loop."),
            Self::PathTooLong => because("it is too long. Use a shorter one."),
            Self::Directory => because("it is a directory. Name a file in it."),
            Self::Special => because("it is a pipe, socket or device, and not a regular file."),
            Self::TooLarge => {
                because(&format!("the limit for a whole file is {} MiB.", MAX_FILE_BYTES >> 20))
            }
            Self::ReadOnlyWorkspace => because("the workspace is read-only."),
            Self::ReadOnlyFile => because("the file is read-only."),
            Self::Refused(why) => because(&why),
            Self::Tool(error) => error,
            // The kind alone is shown, since an error's own text may hold a path of the host.
            Self::Io(error) => match error.kind() {
                ErrorKind::NotFound => {
                    because("it does not exist. List its directory to see what does.")
                }
                ErrorKind::NotADirectory => {
                    because("a file stands where the path needs a directory.")
                }
                kind => because(&format!("{kind}.")),
            }
            .with_source(error),
        }
    }
}
