//! A write gives nobody access that they lacked.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures::executor::block_on;
use invocant_fs::Workspace;
use tempfile::TempDir;

const ACL: &str = "system.posix_acl_access";
/// The user and the group of a writer that has no privileges.
const WRITER: u32 = 60_001;
const STRANGER: u32 = 60_002;

/// `user::rw-, user:STRANGER:rw-, group::---, mask::rw-, other::---`, as Linux stores it.
fn acl() -> Vec<u8> {
    let nobody = u32::MAX;
    let entries =
        [(1, 6, nobody), (2, 6, STRANGER), (4, 0, nobody), (16, 6, nobody), (32, 0, nobody)];
    let words = entries.into_iter().flat_map(|(tag, rights, id)| [rights << 16 | tag, id]);
    [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect()
}

fn old_file(folder: &Path, name: &str, mode: u32) -> PathBuf {
    let file = folder.join(name);
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
    file
}

fn write(folder: &Path, name: &str) -> Result<(), String> {
    block_on(Workspace::open(folder).unwrap().write(name, "new")).map_err(|error| error.to_string())
}

fn state(file: &Path) -> (String, u32) {
    (fs::read_to_string(file).unwrap(), file.metadata().unwrap().mode() & 0o7777)
}

#[test]
fn a_write_keeps_the_acl_and_the_extended_attributes() {
    let folder = TempDir::new().unwrap();
    let file = old_file(folder.path(), "a", 0o600);
    xattr::set(&file, ACL, &acl()).unwrap();
    xattr::set(&file, "user.origin", b"scanner").unwrap();
    write(folder.path(), "a").unwrap();
    assert_eq!(state(&file), ("new".into(), 0o660));
    assert_eq!(xattr::get(&file, ACL).unwrap(), Some(acl()));
    assert_eq!(xattr::get(&file, "user.origin").unwrap().unwrap(), b"scanner");
}

#[test]
fn only_a_new_file_takes_the_default_acl_of_its_folder() {
    let folder = TempDir::new().unwrap();
    let file = old_file(folder.path(), "a", 0o640);
    xattr::set(folder.path(), "system.posix_acl_default", &acl()).unwrap();
    write(folder.path(), "a").unwrap();
    assert_eq!(state(&file), ("new".into(), 0o640));
    assert_eq!(xattr::get(&file, ACL).unwrap(), None);
    write(folder.path(), "b").unwrap();
    assert_eq!(xattr::get(folder.path().join("b"), ACL).unwrap(), Some(acl()));
}

/// Only root can make files for other users, so for anyone else this test checks nothing. It makes
/// the files, and then runs itself again as `WRITER` to write to them.
#[test]
fn a_writer_that_cannot_keep_the_owner_or_the_group_widens_nothing() {
    const FOLDER: &str = "INVOCANT_TEST_FOLDER";
    // The name, owner, group and mode of each file, and its contents and mode after the write.
    let files = [
        ("for the group", WRITER, STRANGER, 0o660, "new", 0o600),
        ("not for the group", WRITER, STRANGER, 0o604, "new", 0o600),
        ("for all", WRITER, STRANGER, 0o664, "new", 0o644),
        ("with an acl", WRITER, STRANGER, 0o660, "old", 0o660),
        ("shared", STRANGER, WRITER, 0o660, "new", 0o660),
        ("only to read", STRANGER, WRITER, 0o640, "old", 0o640),
        ("only to write", STRANGER, WRITER, 0o620, "old", 0o620),
    ];
    if let Some(folder) = std::env::var_os(FOLDER) {
        for (name, .., contents, _) in files {
            let written = write(folder.as_ref(), name);
            assert_eq!(written.is_ok(), contents == "new", "{name}: {written:?}");
        }
        return;
    }
    let folder = TempDir::new().unwrap();
    if chown(folder.path(), Some(WRITER), None).is_err() {
        return;
    }
    for (name, owner, group, mode, ..) in files {
        chown(old_file(folder.path(), name, mode), Some(owner), Some(group)).unwrap();
    }
    xattr::set(folder.path().join("with an acl"), ACL, &acl()).unwrap();
    // This path works even if the writer has no way into the folder that the program is in.
    let mut writer = Command::new("/proc/self/exe");
    writer.arg("widens_nothing").env(FOLDER, folder.path()).uid(WRITER).gid(WRITER);
    let output = writer.output().unwrap();
    for (name, .., contents, mode) in files {
        assert_eq!(state(&folder.path().join(name)), (contents.into(), mode), "{name}");
    }
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), files.len());
}
