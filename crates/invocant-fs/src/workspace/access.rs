//! Gives a new file the rights and attributes of the one that it replaces, and never wider rights.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use xattr::FileExt;

use super::fault::Fault;
use super::root::open_file;

/// These grant privileges to the old contents or vouch for them, so new contents must not get them.
const OF_OLD_CONTENTS: [&str; 3] = ["security.capability", "security.evm", "security.ima"];

/// `new` must be private to this process's user. The steps are in an order that leaves it no more
/// open than `file` at any moment, since whoever opens it in between could go on reading it.
pub(super) fn keep(dir: &Dir, file: &Path, new: &File) -> Result<(), Fault> {
    let old = open_file(dir, file)?.0.into_std();
    let (metadata, names) = (old.metadata()?, attribute_names(&old)?);
    // The setuid and setgid bits are cleared, as they would be by writing to the file itself.
    let mut mode = metadata.mode() & 0o777;

    // Only root or a member of a group may give a file to that group.
    if new.metadata()?.gid() != metadata.gid() && fchown(new, None, Some(metadata.gid())).is_err() {
        if names.iter().any(|name| is_acl(name)) {
            return Err(cannot_keep("group, which its ACL refers to"));
        }
        // Users move between the group and the others, so each gets only what both had.
        let common = mode >> 3 & mode & 0o7;
        mode = mode & 0o700 | common << 3 | common;
    }
    copy_attributes(&old, &names, new)?;
    // An ACL has set the mode already, and setting it again would rewrite one of NFS.
    if new.metadata()?.mode() & 0o777 != mode {
        new.set_permissions(Permissions::from_mode(mode))?;
    }

    // Only root may give a file away. Otherwise this process's user becomes the owner, which it may
    // only if it could write to the old file as well as read it.
    if new.metadata()?.uid() != metadata.uid() && fchown(new, Some(metadata.uid()), None).is_err() {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        dir.open_with(file, OpenOptions::new().write(true).custom_flags(flags))?;
    }
    Ok(())
}

fn copy_attributes(old: &File, names: &[OsString], new: &File) -> Result<(), Fault> {
    // A new file takes its directory's default ACL, which may name users that the old file did not.
    for name in attribute_names(new)?.iter().filter(|name| is_acl(name) && !names.contains(name)) {
        new.remove_xattr(name)?;
    }
    // An ACL goes last, because it opens the file to others and may close it to this process.
    let (acls, others): (Vec<_>, Vec<_>) = names.iter().partition(|name| is_acl(name));
    for name in others.into_iter().chain(acls) {
        let decides_access = is_acl(name) || name.as_encoded_bytes().starts_with(b"security.");
        if copy_attribute(old, name, new).is_err() && decides_access {
            return Err(cannot_keep(&format!("attribute {name:?}")));
        }
    }
    Ok(())
}

fn copy_attribute(old: &File, name: &OsStr, new: &File) -> io::Result<()> {
    match old.get_xattr(name)? {
        // Setting a security label can be forbidden even if the file has that label already.
        Some(value) if new.get_xattr(name)?.as_ref() != Some(&value) => new.set_xattr(name, &value),
        _ => Ok(()),
    }
}

fn attribute_names(file: &File) -> io::Result<Vec<OsString>> {
    match file.list_xattr() {
        Ok(names) => {
            Ok(names.filter(|name| !OF_OLD_CONTENTS.iter().any(|it| name == *it)).collect())
        }
        Err(error) if is_unsupported(&error) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn is_unsupported(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported || error.raw_os_error() == Some(libc::ENOTSUP)
}

/// Linux shows ACLs as attributes such as `system.posix_acl_access` and `system.nfs4_acl`.
fn is_acl(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"system.")
}

fn cannot_keep(what: &str) -> Fault {
    Fault::Refused(format!(
        "this process cannot keep the file's {what}, so others could gain access to it. Ask the \
         user to make the change."
    ))
}
