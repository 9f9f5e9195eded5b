//! A project's `AGENTS.md` files, as text for a system prompt.

use std::io::{self, ErrorKind, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use invocant_core::spawn_blocking;

use crate::text::Decoded;
use crate::walk::{MAX_DEPTH, Options, shown, walk};
use crate::workspace::{Caller, Fault, Root, open_file};

/// A directory's instructions are in the first of these that has any.
const NAMES: [&str; 2] = ["AGENTS.override.md", "AGENTS.md"];
const MAX_BYTES: usize = 64 << 10;
/// The limits on the search for files further down.
const MAX_ENTRIES: usize = 20_000;
const MAX_NAMED: usize = 50;

/// The instructions that a project gives to agents who work in `directory`, as text for a system
/// prompt. It is empty if there are none.
///
/// It has each `AGENTS.md` from the top of the git repository down to `directory`, or that
/// directory's alone if it is in no repository. An `AGENTS.override.md` takes the place of the one
/// beside it. Files further down are only named, for the model to read when it works there.
///
/// The files get 64 KiB in all, the nearest first. The text says if one was cut or could not be
/// read. No link is followed out of the repository.
///
/// ```no_run
/// # async fn example() -> std::io::Result<()> {
/// let instructions = invocant_fs::load_instructions(".").await?;
/// let call = invocant_core::Invocation::new("coder", "Fix it").system_prompt_appendix(instructions);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Only if `directory` or the repository cannot be opened. The error names it.
pub async fn load_instructions(directory: impl Into<PathBuf>) -> io::Result<String> {
    let (directory, (caller, _waiting)) = (directory.into(), Caller::new());
    let loaded = spawn_blocking(move || {
        load(&directory, &caller).map_err(|error| {
            let message = format!("cannot load AGENTS.md in {}: {error}", directory.display());
            io::Error::new(error.kind(), message)
        })
    });
    loaded.await.map_err(io::Error::other)?
}

fn load(directory: &Path, caller: &Caller) -> io::Result<String> {
    let directory = directory.canonicalize()?;
    directory.read_dir()?;
    // A worktree's `.git` is a file. An empty directory is no repository.
    let is_top = |it: &&Path| it.join(".git/HEAD").exists() || it.join(".git").is_file();
    let top = directory.ancestors().find(is_top).unwrap_or(&directory);
    let (root, mut parts, mut room) = (Root::open(top)?, Vec::new(), MAX_BYTES);
    for (up, folder) in directory.ancestors().take_while(|it| it.starts_with(top)).enumerate() {
        let found = NAMES.iter().find_map(|name| {
            let label = format!("{}{name}", "../".repeat(up));
            let text = read(&root, &folder.join(name), &mut room).unwrap_or_else(|fault| {
                let error = fault.explain("read", Some(Path::new(&label)));
                tracing::warn!(%error, "a project's instructions were left out");
                format!("[{}]", error.model_text())
            });
            (!text.is_empty()).then(|| format!("<file path={label:?}>\n{text}\n</file>"))
        });
        parts.extend(found);
    }
    parts.reverse();
    let below = further_down(&root, &directory, caller);
    if !below.is_empty() {
        let below = below.join(", ");
        parts.push(format!("Before you work in the directory of one of these, read it: {below}"));
    }
    if !parts.is_empty() {
        let about = "The project gives you instructions in these files. Each holds for its own \
                     directory and those below. Where they differ the nearer one wins, and what \
                     the user asks wins over all.";
        parts.insert(0, about.to_owned());
    }
    Ok(parts.join("\n\n"))
}

/// It is empty if there is no such file.
fn read(root: &Root, file: &Path, room: &mut usize) -> Result<String, Fault> {
    let file = match open_file(root.dir(), &root.resolve(file)?) {
        Err(Fault::Io(error)) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
        opened => Decoded::new(opened?.0)?,
    };
    if file.is_binary {
        return Err(Fault::Refused("it is not text.".to_owned()));
    }
    // Four more bytes hold the whole of a character that crosses the limit.
    let mut bytes = Vec::new();
    file.take(*room as u64 + 4).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let kept = &text[..text.floor_char_boundary(*room)];
    *room -= kept.len();
    let cut = if kept.len() < text.len() { "\n[the rest of this file is left out]" } else { "" };
    Ok((kept.replace("\r\n", "\n") + cut).trim().to_owned())
}

fn further_down(root: &Root, directory: &Path, caller: &Caller) -> Vec<String> {
    let options = Options { depth: MAX_DEPTH, include_ignored: false, from: PathBuf::new() };
    let (start, mut paths, mut entries) = (shown(root, directory), Vec::new(), 0);
    let walked = walk(root, directory, caller, options, &mut |entry| {
        entries += 1;
        if entries > MAX_ENTRIES || paths.len() == MAX_NAMED {
            paths.extend((!paths.is_empty()).then(|| "and any other AGENTS.md".to_owned()));
            return Ok(ControlFlow::Break(()));
        }
        // Each directory is looked into, since the walk would pass over an override that git ignores.
        let has =
            |name: &&&str| entry.dir.symlink_metadata(Path::new(entry.name).join(name)).is_ok();
        let name = entry.is_dir.then(|| NAMES.iter().find(has)).flatten();
        let below = entry.path.strip_prefix(&start).unwrap_or(entry.path);
        paths.extend(name.map(|name| format!("{:?}", below.join(name))));
        Ok(ControlFlow::Continue(()))
    });
    // What was found is still of use if the rest cannot be searched.
    drop(walked);
    paths
}
