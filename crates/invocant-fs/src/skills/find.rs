//! Finds and reads the files. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use invocant_core::Skill;

use super::files::attach;
use super::parse::parse;
use super::problem::SkillProblem;

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: u32 = 4;
const MAX_FOLDERS: usize = 10_000;

/// What [`load_skills`](crate::load_skills) found, in the order of the files' paths.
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

pub(super) fn load(folder: &Path) -> io::Result<LoadedSkills> {
    let loaded = LoadedSkills { skills: Vec::new(), problems: Vec::new() };
    let mut search = Search { loaded, files: BTreeMap::new(), visited: BTreeSet::new() };
    search.visit(folder, 0).map_err(|error| {
        let message = format!("cannot load skills from {}: {error}", folder.display());
        io::Error::new(error.kind(), message)
    })?;
    if search.visited.len() > MAX_FOLDERS {
        let cause = format!("the search stopped after {MAX_FOLDERS} folders: name one further in");
        search.loaded.problems.push(SkillProblem::new(folder, None, cause));
    }
    Ok(search.loaded)
}

struct Search {
    loaded: LoadedSkills,
    /// The file that each id came from.
    files: BTreeMap<String, PathBuf>,
    /// Links are followed, since installers link skills into place, so a folder can come up twice.
    visited: BTreeSet<PathBuf>,
}

impl Search {
    fn visit(&mut self, folder: &Path, depth: u32) -> io::Result<()> {
        let canonical = folder.canonicalize()?;
        if (depth > 0 && !canonical.is_dir())
            || self.visited.len() > MAX_FOLDERS
            || !self.visited.insert(canonical.clone())
        {
            return Ok(());
        }
        let (mut files, mut folders) = (BTreeSet::new(), BTreeSet::new());
        let mut entries = 0;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            entries += 1;
            let name = entry.file_name();
            if name.eq_ignore_ascii_case("SKILL.md") {
                files.insert(entry.path());
            } else if name != ".git" && name != "node_modules" && !entry.file_type()?.is_file() {
                folders.insert(entry.path());
            }
        }
        if let Some(file) = files.first() {
            let name = folder.file_name().or(canonical.file_name()).unwrap_or_default();
            let added =
                self.add(file, &name.to_string_lossy(), (entries > 1).then_some(&canonical));
            self.loaded.problems.extend(added.err());
        } else if depth < MAX_DEPTH {
            for folder in folders {
                if let Err(error) = self.visit(&folder, depth + 1) {
                    self.loaded.problems.push(SkillProblem::new(&folder, None, error));
                }
            }
        }
        Ok(())
    }

    /// `directory` is given if there is more in it than this file.
    fn add(
        &mut self,
        file: &Path,
        folder_name: &str,
        directory: Option<&PathBuf>,
    ) -> Result<(), SkillProblem> {
        let bytes = read(file).map_err(|error| SkillProblem::new(file, None, error))?;
        let skill = parse(file, &bytes, folder_name)?;
        if let Some(first) = self.files.get(skill.id()) {
            let (id, first) = (skill.id(), first.display());
            let cause = format!("{first} already has the name {id:?}: rename one of them");
            return Err(SkillProblem::new(file, None, cause));
        }
        self.files.insert(skill.id().to_owned(), file.to_owned());
        self.loaded.skills.push(directory.cloned().into_iter().fold(skill, attach));
        Ok(())
    }
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    if !fs::metadata(file)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over 1 MiB: move reference material to other files"));
    }
    Ok(bytes)
}
