//! The paths that a repository tracks, from `.git/index`. No ignore rule applies to those.
//!
//! The format is described in git's `gitformat-index`.

use std::io::{self, Read};
use std::path::Path;

use cap_std::fs::Dir;

use crate::workspace::{Fault, open_file};

/// The limit on the file, and on its paths once they are written out.
const MAX_BYTES: usize = 64 << 20;

/// The paths, sorted by their bytes.
#[derive(Default)]
pub(super) struct Index(Vec<Vec<u8>>);

impl Index {
    /// `None` if it cannot be read, such as for a worktree, whose index is elsewhere.
    pub(super) fn read(repository: &Dir) -> Option<Self> {
        let file = match open_file(repository, Path::new(".git/index")) {
            Err(Fault::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                return Some(Self::default());
            }
            opened => opened.ok()?.0,
        };
        let mut bytes = Vec::new();
        file.take(MAX_BYTES as u64).read_to_end(&mut bytes).ok()?;
        // The file does not say whether its hashes are SHA-1 or SHA-256. Only one of them parses.
        [20, 32].into_iter().find_map(|hash_bytes| parse(&bytes, hash_bytes)).map(Self)
    }

    /// Whether `path` is tracked, or is a directory with something in it that is.
    pub(super) fn has(&self, path: &Path) -> bool {
        let parts = Vec::from_iter(path.iter().map(|part| part.as_encoded_bytes()));
        let mut name = parts.join(&b'/');
        if self.0.binary_search(&name).is_ok() {
            return true;
        }
        name.push(b'/');
        self.0.get(self.0.partition_point(|it| *it < name)).is_some_and(|it| it.starts_with(&name))
    }
}

fn parse(bytes: &[u8], hash_bytes: usize) -> Option<Vec<Vec<u8>>> {
    let mut rest = bytes.strip_prefix(b"DIRC")?;
    let version = number(&mut rest, 4).filter(|version| (2..=4).contains(version))?;
    let (count, mut paths, mut total) = (number(&mut rest, 4)?, Vec::<Vec<u8>>::new(), 0);
    for _ in 0..count {
        let before = rest.len();
        // Ten numbers of four bytes describe the file, and its hash follows.
        rest.split_off(..40 + hash_bytes)?;
        let flags = number(&mut rest, 2)?;
        let has_more_flags = flags & 0x4000 != 0;
        rest.split_off(..if has_more_flags { 2 } else { 0 })?;

        let mut path = Vec::new();
        if version == 4 {
            // A path starts as the one before it does, less so many bytes.
            let last = paths.last().map_or(&[][..], Vec::as_slice);
            path.extend(&last[..last.len().checked_sub(variable_number(&mut rest)?)?]);
        }
        path.extend(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
        // Before version 4, NULs fill an entry up to a multiple of eight bytes.
        rest.split_off(..if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 })?;
        total += path.len();
        if path.is_empty() || path.len().min(0xfff) != flags & 0xfff || total > MAX_BYTES {
            return None;
        }
        paths.push(path);
    }
    // In a split index, most paths are in another file.
    (!rest.starts_with(b"link")).then_some(paths)
}

fn number(rest: &mut &[u8], length: usize) -> Option<usize> {
    Some(rest.split_off(..length)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// Seven bits to a byte. Each byte that has its top bit set also adds one before the next follows.
fn variable_number(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = number(rest, 1)?;
        value += byte & 0x7f;
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
