//! Atomic writes: a new file beside the old one, renamed over it.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::Path;

use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use super::caller::Caller;
use super::fault::{Fault, MAX_FILE_BYTES};
use super::root::check_regular;

pub(super) fn replace(
    dir: &Dir,
    file: &Path,
    contents: &[u8],
    caller: &Caller,
) -> Result<(), Fault> {
    caller.check()?;
    if contents.len() > MAX_FILE_BYTES {
        return Err(Fault::TooLarge);
    }
    let old = match dir.metadata(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        old => Some(old?),
    };
    if let Some(old) = &old {
        check_regular(old)?;
        // A rename asks only for the directory's permission, and would override the file's.
        if old.permissions().readonly() {
            return Err(Fault::ReadOnlyFile);
        }
    } else if let Some(parent) = file.parent() {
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
    let written = fill(new, contents, old.as_ref())
        .and_then(|()| caller.check())
        .and_then(|()| dir.rename(&temporary, dir, file));
    if written.is_err() {
        drop(dir.remove_file(&temporary));
    }
    Ok(written?)
}

fn fill(mut new: File, contents: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    new.write_all(contents)?;
    if let Some(old) = old {
        keep_access(&new, old)?;
    }
    // Otherwise a crash could leave the new name on an empty file.
    new.sync_all()
}

#[cfg(unix)]
fn keep_access(new: &File, old: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::fchown;

    use cap_std::fs::{MetadataExt, Permissions, PermissionsExt};

    // Only root may change a file's owner, and only a member of a group may give a file to that
    // group. Either change can therefore fail, and the write goes on without it.
    drop(fchown(new, None, Some(old.gid())));
    // The setuid and setgid bits are cleared, as they would be by writing to the file itself.
    new.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    drop(fchown(new, Some(old.uid()), None));
    Ok(())
}

#[cfg(not(unix))]
fn keep_access(new: &File, old: &Metadata) -> io::Result<()> {
    new.set_permissions(old.permissions())
}
