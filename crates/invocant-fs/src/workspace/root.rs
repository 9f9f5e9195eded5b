//! From a model's path to a file under the workspace's directory. Everything here blocks.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use super::fault::{Fault, MAX_FILE_BYTES};
use super::names::{check_is_not_in_repository, check_is_plain};

const MAX_PATH_BYTES: usize = 4096;
const MAX_LINKS: u32 = 40;

#[derive(Debug)]
pub(crate) struct Root {
    dir: Dir,
    canonical: PathBuf,
    /// The path as the application spelled it, which is the one that a prompt would hold.
    given: PathBuf,
}

impl Root {
    pub(crate) fn open(directory: &Path) -> io::Result<Self> {
        let (canonical, given) = (directory.canonicalize()?, std::path::absolute(directory)?);
        Ok(Self { dir: Dir::open_ambient_dir(&canonical, ambient_authority())?, canonical, given })
    }

    pub(crate) fn dir(&self) -> &Dir {
        &self.dir
    }

    pub(super) fn path(&self) -> &Path {
        &self.canonical
    }

    /// `path` from the top of the workspace, or `None` if it is absolute and elsewhere.
    pub(crate) fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        if !path.has_root() {
            return Some(path);
        }
        path.strip_prefix(&self.given).or_else(|_| path.strip_prefix(&self.canonical)).ok()
    }

    /// The relative path with no link in it that `path` stands for. It need not exist.
    ///
    /// cap-std is what confines every access, even if a link appears after this. Links are followed
    /// here as well so that a write replaces the target and not the link, two names of one file
    /// take turns, and an absolute link to a place inside works.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf, Fault> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Fault::PathTooLong);
        }
        check_is_plain(path)?;
        let relative = self.relative(path).ok_or(Fault::Outside)?;
        if relative.components().any(|component| component == Component::ParentDir) {
            return Err(Fault::ParentDirectory);
        }
        let mut resolved = PathBuf::new();
        self.follow(relative, &mut resolved, &mut 0)?;
        Ok(if resolved.as_os_str().is_empty() { ".".into() } else { resolved })
    }

    /// As [`resolve`](Self::resolve), for a file that is to be written.
    pub(super) fn resolve_to_write(&self, path: &Path) -> Result<PathBuf, Fault> {
        // Resolving drops a last separator, and `notes/` must not become a file.
        if path.to_string_lossy().ends_with(std::path::is_separator) {
            return Err(Fault::Directory);
        }
        let file = self.resolve(path)?;
        if file.ancestors().any(|it| it.ends_with("~") && !self.dir.exists(it)) {
            let why = "`~` is not the home directory here, and nothing may be given that name.";
            return Err(Fault::Refused(why.to_owned()));
        }
        // A link may lead into a `.git`, and a `.git` may be a link.
        for name in self.relative(path).into_iter().chain([&*file]) {
            check_is_not_in_repository(&self.dir, name)?;
        }
        Ok(file)
    }

    fn follow(&self, path: &Path, resolved: &mut PathBuf, links: &mut u32) -> Result<(), Fault> {
        if path.has_root() {
            resolved.clear();
        }
        for component in self.relative(path).ok_or(Fault::Outside)?.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir if resolved.pop() => {}
                Component::Normal(name) => {
                    resolved.push(name);
                    if self.dir.symlink_metadata(&resolved).is_ok_and(|found| found.is_symlink()) {
                        *links += 1;
                        if *links > MAX_LINKS {
                            return Err(Fault::LinkLoop);
                        }
                        let target = self.dir.read_link_contents(&resolved)?;
                        resolved.pop();
                        self.follow(&target, resolved, links)?;
                    }
                }
                _ => return Err(Fault::Outside),
            }
        }
        Ok(())
    }

    pub(crate) fn read(&self, file: &Path) -> Result<Vec<u8>, Fault> {
        let mut contents = Vec::new();
        open_file(&self.dir, file)?.0.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut contents)?;
        if contents.len() > MAX_FILE_BYTES { Err(Fault::TooLarge) } else { Ok(contents) }
    }
}

/// Opens a regular file for reading, and gives its size.
pub(crate) fn open_file(dir: &Dir, file: &Path) -> Result<(File, u64), Fault> {
    // Opening a device can have an effect of its own, so look first.
    check_regular(&dir.metadata(file)?)?;
    let mut options = OpenOptions::new();
    // A pipe that takes the file's place meanwhile would block the open for ever.
    #[cfg(unix)]
    cap_std::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = dir.open_with(file, options.read(true))?;
    let metadata = file.metadata()?;
    check_regular(&metadata)?;
    Ok((file, metadata.len()))
}

pub(super) fn check_regular(metadata: &Metadata) -> Result<(), Fault> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(Fault::Directory),
        _ => Err(Fault::Special),
    }
}
