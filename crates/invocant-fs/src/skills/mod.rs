//! Loads folders of `SKILL.md`, in the format of the Agent Skills specification.

mod files;
mod find;
mod parse;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use invocant_core::{Skill, spawn_blocking};

/// Loads the skill in `folder` or, if it has no `SKILL.md`, those up to four levels below it.
///
/// A skill's id is its `name`, and its overlay is the text after the front matter. Other keys,
/// `allowed-tools` among them, have no effect. A file that cannot be loaded becomes a
/// [problem](LoadedSkills::problems), and the others still load.
///
/// A skill that has more in its folder than `SKILL.md` knows its [directory](Skill::directory).
/// While it is active the model can read what is in there, and nothing else, with `read_skill_file`.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let loaded = invocant_fs::load_skills(".agents/skills").await?;
/// for problem in loaded.problems() {
///     eprintln!("skipped {problem}");
/// }
/// let runtime = invocant_core::Runtime::builder().skills(loaded.into_skills()).build()?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Only if `folder` itself cannot be listed. The error names it.
pub async fn load_skills(folder: impl Into<PathBuf>) -> io::Result<LoadedSkills> {
    let folder = folder.into();
    spawn_blocking(move || find::load(&folder)).await.map_err(io::Error::other)?
}

/// What [`load_skills`] found, in the order of the files' paths.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadedSkills {
    skills: Vec<Skill>,
    problems: Vec<SkillProblem>,
}

impl LoadedSkills {
    /// The skills that loaded. No two have the same id.
    pub fn skills(&self) -> &[Skill] {
        &self.skills
    }

    /// The skills, to give to a runtime or an agent.
    pub fn into_skills(self) -> Vec<Skill> {
        self.skills
    }

    /// The files and folders that did not load.
    pub fn problems(&self) -> &[SkillProblem] {
        &self.problems
    }
}

/// Why a skill did not load. It displays as `path:line: cause`.
#[derive(Clone, Debug)]
pub struct SkillProblem {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl SkillProblem {
    fn new(path: &Path, line: Option<usize>, cause: impl fmt::Display) -> Self {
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
