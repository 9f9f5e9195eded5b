//! The files that come with a skill, which a model reads through `read_skill_file`.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use invocant_core::{Content, Skill, Tool, ToolError, spawn_blocking};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tools::{Lines, read_lines};
use crate::walk::{MAX_DEPTH, Options, walk};
use crate::workspace::{Caller, Fault, Root, Workspace};

/// How many of its files are named to a model that asks for one which the skill lacks.
const MAX_NAMED: usize = 50;

#[derive(Deserialize, JsonSchema)]
struct Read {
    path: PathBuf,
    offset: Option<u64>,
    skip_bytes: Option<u64>,
}

/// `directory` is canonical, so a later change of the current directory does not move it.
pub(super) fn attach(skill: Skill, directory: PathBuf) -> Skill {
    let skill = skill.with_directory(directory.to_string_lossy());
    skill.with_file_reader(Tool::new("read", "", move |asked| read(directory.clone(), asked)))
}

async fn read(directory: PathBuf, asked: Read) -> Result<Content, ToolError> {
    // It is opened for each read, since a thousand skills must not hold a thousand descriptors.
    let folder = spawn_blocking(|| Workspace::open(directory)).await?;
    let folder = folder.map_err(|error| {
        ToolError::message("the skill's directory can no longer be opened").with_source(error)
    })?;
    let Read { path, offset: start, skip_bytes } = asked;
    let lines = Lines { start, start_name: "offset", max: None, skip_bytes };
    let read = folder.run("read", path, move |root, path, caller| {
        match read_lines(root, path, caller, &lines) {
            Err(Fault::Outside | Fault::ParentDirectory) => Err(Fault::Refused(
                "only what is inside the skill's directory can be read, and `..` is not allowed."
                    .to_owned(),
            )),
            Err(Fault::Directory) => Err(no_such_file(root, caller)?),
            Err(Fault::Io(error)) if error.kind() == ErrorKind::NotFound => {
                Err(no_such_file(root, caller)?)
            }
            read => read,
        }
    });
    read.await
}

/// The model has no tool to list a skill, so the error does that.
fn no_such_file(root: &Root, caller: &Caller) -> Result<Fault, Fault> {
    let options = Options { depth: MAX_DEPTH, include_ignored: false, from: PathBuf::new() };
    let mut names = Vec::new();
    walk(root, Path::new(""), caller, options, &mut |entry| {
        if entry.is_file && names.len() == MAX_NAMED {
            names.push("and more".to_owned());
            return Ok(ControlFlow::Break(()));
        }
        names.extend(entry.is_file.then(|| format!("{:?}", entry.path)));
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(Fault::Refused(format!("the skill has no such file. It has {}.", names.join(", "))))
}
