//! What is reported of a skill that did not load.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};

/// Why a skill did not load. It displays as `path:line: cause`.
#[derive(Clone, Debug)]
pub struct SkillProblem {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl SkillProblem {
    pub(super) fn new(path: &Path, line: Option<usize>, cause: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), line, cause: cause.to_string() }
    }

    /// The file, or the folder that could not be searched.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The line, counted from 1, unless the problem is with the whole file.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for SkillProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.path.display(), self.cause)
    }
}

impl Error for SkillProblem {}
