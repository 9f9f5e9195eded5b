//! Lock files, by which the stores on one machine can tell at once that one of them has died.
//!
//! Each open store locks one of `FILE-lock0`, `FILE-lock1` and so on, whose number is its slot. The
//! system frees the lock when the process ends, however it ends. The files are empty, and are used
//! again rather than deleted, since two stores could otherwise lock two files of the same name.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The lock files of one database.
#[derive(Clone)]
pub(crate) struct LockFiles {
    database: PathBuf,
}

/// A locked file. Dropping it frees the slot.
pub(crate) struct Slot {
    pub(crate) number: i64,
    _file: File,
}

impl LockFiles {
    /// Follows symbolic links, as SQLite does for the files that it keeps beside a database.
    pub(crate) fn beside(database: &Path) -> io::Result<Self> {
        Ok(Self { database: fs::canonicalize(database)? })
    }

    /// The database's real path.
    pub(crate) fn database(&self) -> &Path {
        &self.database
    }

    /// Takes the first slot that no running store has.
    pub(crate) fn take_slot(&self) -> io::Result<Slot> {
        let mut number = 0;
        loop {
            let path = self.path(number);
            match File::options().write(true).create(true).truncate(false).open(&path) {
                Ok(file) => match file.try_lock() {
                    Ok(()) => return Ok(Slot { number, _file: file }),
                    Err(TryLockError::WouldBlock) => {}
                    Err(TryLockError::Error(error)) => return Err(error),
                },
                // The file is another user's.
                Err(error) if error.kind() == ErrorKind::PermissionDenied && path.exists() => {}
                Err(error) => return Err(error),
            }
            number += 1;
        }
    }

    /// Whether it is certain that no running store has the slot.
    pub(crate) fn is_vacant(&self, slot: i64) -> bool {
        match File::open(self.path(slot)) {
            Ok(file) => file.try_lock_shared().is_ok(),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    fn path(&self, slot: i64) -> PathBuf {
        let mut name = self.database.clone().into_os_string();
        name.push(format!("-lock{slot}"));
        name.into()
    }
}
