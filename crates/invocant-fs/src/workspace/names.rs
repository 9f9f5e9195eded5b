//! Paths that are inside the workspace, and must be refused all the same.

use std::ffi::OsStr;
use std::path::Path;

use cap_std::fs::Dir;

use super::fault::Fault;

/// These hold history, and name programs that run at the user's next commit. `git~1` is `.git` on
/// Windows.
const REPOSITORIES: [&str; 5] = [".git", "git~1", ".hg", ".jj", ".svn"];

/// Refuses a path that only a shell, a browser or another system would understand. Taken as it is,
/// `~/x` would make a directory named `~`, which is dangerous even to remove.
pub(crate) fn check_is_plain(path: &Path) -> Result<(), Fault> {
    let text = path.to_string_lossy();
    let is_foreign = match text.split_once(['/', '\\']).map(|(first, _)| first.as_bytes()) {
        Some([b'~' | b'$', ..] | [b'%', .., b'%']) => true,
        Some([.., b':']) => !path.is_absolute(),
        Some(_) => false,
        None => text == "~",
    };
    if is_foreign {
        return Err(Fault::Refused(
            "`~`, variables, drives and URLs are not understood. Give the path from the \
             workspace's top directory, with ./ before it if that really is a name there."
                .to_owned(),
        ));
    }
    Ok(())
}

/// `path` is relative to `top`.
pub(super) fn check_is_not_in_repository(top: &Dir, path: &Path) -> Result<(), Fault> {
    // A bare repository, or the one that a `.git` file or link stands for, can have any name.
    let is_git_directory = |path: &Path| {
        !path.as_os_str().is_empty()
            && top.is_file(path.join("HEAD"))
            && top.is_dir(path.join("objects"))
            && top.is_dir(path.join("refs"))
    };
    if path.iter().any(names_repository) || path.ancestors().skip(1).any(is_git_directory) {
        let why = "it is part of a repository's own data, which only the user may change.";
        return Err(Fault::Refused(why.to_owned()));
    }
    Ok(())
}

/// macOS ignores case and invisible characters in a name. Windows ignores case, dots and spaces at its
/// end, and what follows a colon.
fn names_repository(name: &OsStr) -> bool {
    let is_invisible = |it| matches!(it, '\u{200c}'..='\u{206f}' | '\u{feff}');
    let name = name.to_string_lossy().replace(is_invisible, "");
    let name = name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']);
    REPOSITORIES.iter().any(|it| name.eq_ignore_ascii_case(it))
}
