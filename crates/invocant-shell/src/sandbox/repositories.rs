//! Finds each `.git` of a workspace, for the sandbox to mount read-only.
//!
//! Git runs what its hooks and its configuration name. A command that could change those would get
//! out of the sandbox the next time that the user runs git.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use invocant_core::ToolError;

use crate::process::{TICK, Watch};

const MAX_DIRECTORIES: usize = 500_000;
/// Each is a mount, and takes three of bubblewrap's 9,000 arguments.
const MAX_PATHS: usize = 1000;

/// The paths to keep from one command, and a lock on the workspace that keeps them true.
pub(crate) struct Repositories {
    paths: Vec<PathBuf>,
    /// The workspace's own `.git`.
    top: PathBuf,
    lock: File,
}

impl Repositories {
    pub(super) fn hold(workspace: &Path, watch: &Watch) -> Result<Self, ToolError> {
        Self::lock_and_find(workspace, watch).map_err(|error| {
            let why = match error.kind() {
                ErrorKind::Other => error.to_string(),
                kind => format!("the workspace's .git could not be protected: {kind}."),
            };
            ToolError::message(format!("the command was not run: {why}")).with_source(error)
        })
    }

    fn lock_and_find(workspace: &Path, watch: &Watch) -> io::Result<Self> {
        let (top, lock) = (workspace.join(".git"), File::open(workspace)?);
        let mut held = Self { paths: Vec::new(), top, lock };
        wait_for(|| held.lock.try_lock_shared(), watch)?;
        held.paths = find(workspace, watch)?;
        // A command that runs meanwhile could swap a directory on the way to a deeper one for a link,
        // and bubblewrap would mount what that leads to. So such a workspace runs one at a time.
        if held.paths.iter().any(|path| *path != held.top) {
            wait_for(|| held.lock.try_lock(), watch)?;
            held.paths = find(workspace, watch)?;
        }
        Ok(held)
    }

    pub(super) fn paths(&self) -> &[PathBuf] {
        &self.paths
    }
}

impl Drop for Repositories {
    fn drop(&mut self) {
        // The last command to end removes the stand-in. A real repository is never empty.
        let _ = self.lock.unlock();
        if self.lock.try_lock().is_ok() {
            let _ = std::fs::remove_dir(&self.top);
            // A process that is being forked has a copy of the file, and would keep the lock.
            let _ = self.lock.unlock();
        }
    }
}

fn wait_for(try_lock: impl Fn() -> Result<(), TryLockError>, watch: &Watch) -> io::Result<()> {
    loop {
        match try_lock() {
            Err(TryLockError::WouldBlock) if watch.end().is_none() => std::thread::sleep(TICK),
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another command still runs in this workspace."));
            }
            locked => return Ok(locked?),
        }
    }
}

fn find(workspace: &Path, watch: &Watch) -> io::Result<Vec<PathBuf>> {
    // Only what exists can be mounted over. Git takes no notice of an empty directory. If that
    // cannot be made, the whole workspace is kept from the command.
    let stand_in = std::fs::create_dir(workspace.join(".git")).map_err(|error| error.kind());
    if !matches!(stand_in, Ok(()) | Err(ErrorKind::AlreadyExists)) {
        return Ok(vec![workspace.to_owned()]);
    }
    let (mut paths, mut waiting, mut seen) = (Vec::new(), vec![workspace.to_owned()], 0);
    while let Some(directory) = waiting.pop() {
        if watch.end().is_some() {
            return Err(io::Error::other("it was stopped while its sandbox was being made."));
        }
        let entries = match directory.read_dir() {
            Ok(entries) => entries,
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            // It may hide a repository, and a command could change its permissions.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                paths.push(directory);
                continue;
            }
            Err(error) => return Err(error),
        };
        for entry in entries {
            let entry = entry?;
            if entry.file_name() == ".git" {
                paths.extend(parts_of(&entry.path(), workspace));
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                waiting.push(entry.path());
                seen += 1;
            }
            if seen > MAX_DIRECTORIES || paths.len() > MAX_PATHS {
                return Err(io::Error::other(format!(
                    "the sandbox takes a workspace of up to {MAX_DIRECTORIES} directories and \
                     {MAX_PATHS} repositories. Tell the user."
                )));
            }
        }
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// A `.git`, and the directory that it stands for if it is a link or a file. What lies outside the
/// workspace is left out, since mounting it would show it.
fn parts_of(git: &Path, workspace: &Path) -> impl Iterator<Item = PathBuf> {
    let mut text = String::new();
    if git.is_file() {
        let _ = File::open(git).and_then(|file| file.take(4096).read_to_string(&mut text));
    }
    let named = text.strip_prefix("gitdir: ").map(|path| git.with_file_name(path.trim_end()));
    let real = [Some(git.to_owned()), named].into_iter().flatten().flat_map(|it| it.canonicalize());
    real.filter(move |path| path.starts_with(workspace) && path != workspace)
}
