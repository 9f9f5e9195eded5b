//! Atomic writes: a new file beside the old one, renamed over it.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::Path;

use cap_std::fs::{Dir, Metadata, OpenOptions};

use super::caller::Caller;
use super::fault::{Fault, MAX_FILE_BYTES};
use super::root::check_regular;

/// What a file was like before its new contents were worked out.
pub(super) struct Before(Option<Metadata>);

impl Before {
    /// Fails if the file may not be replaced.
    pub(super) fn look(dir: &Dir, file: &Path) -> Result<Self, Fault> {
        let old = match dir.metadata(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self(None)),
            old => old?,
        };
        check_regular(&old)?;
        // A rename asks only for the directory's permission, and would override the file's.
        if old.permissions().readonly() { Err(Fault::ReadOnlyFile) } else { Ok(Self(Some(old))) }
    }

    /// Flushing the new file takes long enough for a person's editor to save the old one.
    fn check_still_holds(&self, dir: &Dir, file: &Path) -> Result<(), Fault> {
        let state = |it: &Metadata| (it.len(), it.modified().ok());
        if self.0.as_ref().map(state) != Self::look(dir, file)?.0.as_ref().map(state) {
            let why = "another program changed it just now. Read it again, and keep those changes.";
            return Err(Fault::Refused(why.to_owned()));
        }
        Ok(())
    }
}

pub(super) fn check_size(contents: &[u8]) -> Result<(), Fault> {
    if contents.len() > MAX_FILE_BYTES { Err(Fault::TooLarge) } else { Ok(()) }
}

/// With `only_if`, the write fails if the file is no longer as it was.
pub(super) fn replace(
    dir: &Dir,
    file: &Path,
    contents: &[u8],
    only_if: Option<&Before>,
    caller: &Caller,
) -> Result<(), Fault> {
    caller.check()?;
    check_size(contents)?;
    let Before(old) = Before::look(dir, file)?;
    if let (None, Some(parent)) = (&old, file.parent()) {
        dir.create_dir_all(parent)?;
    }

    let name = format!(".invocant-{:016x}.tmp", RandomState::new().hash_one(file));
    let temporary = file.with_file_name(name);
    let mut options = OpenOptions::new();
    // The temporary file is private until it gets the old file's permissions. Otherwise someone
    // could open it in between, and go on to read contents that they may not see.
    #[cfg(unix)]
    if old.is_some() {
        cap_std::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    let new = dir.open_with(&temporary, options.write(true).create_new(true))?;
    let written =
        fill(new.into_std(), contents, old.is_some().then_some((dir, file))).and_then(|()| {
            caller.check()?;
            only_if.map_or(Ok(()), |before| before.check_still_holds(dir, file))?;
            Ok(dir.rename(&temporary, dir, file)?)
        });
    if written.is_err() {
        drop(dir.remove_file(&temporary));
    }
    written
}

#[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has rights to copy"))]
fn fill(mut new: File, contents: &[u8], old: Option<(&Dir, &Path)>) -> Result<(), Fault> {
    new.write_all(contents)?;
    #[cfg(unix)]
    if let Some((dir, file)) = old {
        super::access::keep(dir, file, &new)?;
    }
    // Otherwise a crash could leave the new name on an empty file.
    Ok(new.sync_all()?)
}
