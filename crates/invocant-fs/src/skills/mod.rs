//! Loads folders of `SKILL.md`, in the format of the Agent Skills specification.

mod files;
mod find;
mod parse;
mod problem;

use std::io;
use std::path::PathBuf;

use invocant_core::spawn_blocking;

pub use self::find::LoadedSkills;
pub use self::problem::SkillProblem;

/// Loads the skill in `folder` or, if it has no `SKILL.md`, those up to four levels below it.
///
/// A skill's id is its `name`, and its overlay is the text after the front matter. With
/// `disable-model-invocation: true` it is [not offered](invocant_core::Skill::not_offered) to the
/// model. Other keys, `allowed-tools` among them, have no effect. A file that cannot be loaded becomes a
/// [problem](LoadedSkills::problems), and the others still load.
///
/// The search follows links, and skips `.git` and `node_modules`. A file may be UTF-8, or UTF-16
/// with a byte order mark. One with no `name` gets its folder's, and the specification's rules on
/// length and spelling are not enforced. A colon inside a description is taken as text. It is a
/// problem if a file has no front matter, no description or other invalid YAML, is over 1 MiB, or
/// has the name of a skill whose path sorts earlier.
///
/// A skill that has more in its folder than `SKILL.md` knows its [directory](invocant_core::Skill::directory).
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
