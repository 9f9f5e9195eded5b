//! The sandbox, as arguments for bubblewrap.

mod repositories;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use invocant_core::ToolError;
use invocant_fs::Workspace;

use crate::process::Watch;
use repositories::Repositories;

const SYSTEM: [&str; 7] = ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// What programs need of `/etc`. The rest of it is where services keep their keys.
const OF_ETC: &str = "alternatives fonts group hosts ld.so.cache ld.so.conf ld.so.conf.d localtime \
    mime.types nsswitch.conf os-release passwd protocols services timezone ssl/certs ssl/openssl.cnf";
/// Runtimes whose folders in `/etc` have a version in their names.
const OF_ETC_BY_PREFIX: [&str; 4] = ["java", "maven", "perl", "python"];

/// `/tmp` and `/dev/shm` are held in memory, so each has this limit in bytes.
const SCRATCH_BYTES: &str = "1073741824";

/// Confines a [`Shell`](crate::Shell)'s commands with [bubblewrap](https://github.com/containers/bubblewrap)
/// 0.7 or later, which must be on this process's `PATH` as `bwrap`. Only Linux has it.
///
/// A command there has no network and sees no other process. It can read the system's directories,
/// the workspace, and the paths that you [name](Self::readable). It can write only in the workspace,
/// unless that is read-only, and not in any `.git` that is there. Its `/tmp` is its own, and goes
/// when it ends. Its memory, its CPU and the workspace's size are not limited.
///
/// In a workspace with nested repositories, commands run one at a time.
///
/// ```
/// # use invocant_shell::{Sandbox, Shell};
/// let rust = Sandbox::new().readable("/opt/rustup").readable("/opt/cargo");
/// let shell = Shell::sandboxed(rust).into_tool();
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sandbox {
    readable: Vec<PathBuf>,
}

impl Sandbox {
    /// A sandbox that shows only the system's directories and the workspace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets commands read a file or directory outside the workspace, such as a toolchain's. They can
    /// also connect to any socket in it. A path that does not exist is passed over.
    pub fn readable(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.readable.push(std::path::absolute(&path).unwrap_or(path));
        self
    }

    /// Adds all that comes before the command. Keep the result until the command has ended.
    pub(crate) fn enclose(
        &self,
        launcher: &mut Command,
        workspace: &Workspace,
        watch: &Watch,
    ) -> Result<Option<Repositories>, ToolError> {
        let top = workspace.path();
        launcher.current_dir("/").arg(find_bubblewrap(top)?);
        // Root would keep its capabilities, and could undo the mounts.
        launcher.args(["--unshare-all", "--cap-drop", "ALL", "--die-with-parent"]);
        launcher.args(["--size", SCRATCH_BYTES, "--tmpfs", "/tmp"]);
        for (source, place) in self.mounts(top) {
            launcher.arg("--ro-bind").args([source, place]);
        }
        launcher.args(["--proc", "/proc", "--dev", "/dev"]);
        launcher.args(["--size", SCRATCH_BYTES, "--tmpfs", "/dev/shm"]);

        let is_writable = !workspace.is_read_only();
        launcher.arg(if is_writable { "--bind" } else { "--ro-bind" }).args([top, top]);
        let repositories = is_writable.then(|| Repositories::hold(top, watch)).transpose()?;
        for path in repositories.iter().flat_map(Repositories::paths) {
            launcher.arg("--ro-bind").args([path, path]);
        }
        // Even with no capabilities, root can change the kernel's settings through /proc.
        launcher.args(["--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]);
        launcher.arg("--chdir").arg(top).arg("--");
        Ok(repositories)
    }

    /// The real path of each thing to show, and the path to show it at.
    fn mounts(&self, workspace: &Path) -> Vec<(PathBuf, PathBuf)> {
        let mut paths = Vec::from_iter(SYSTEM.map(PathBuf::from));
        // Container images keep the application itself in /usr/src.
        paths.extend(entries("/usr", |name| name != "src"));
        paths.extend(OF_ETC.split(' ').map(|name| Path::new("/etc").join(name)));
        paths
            .extend(entries("/etc", |name| OF_ETC_BY_PREFIX.iter().any(|it| name.starts_with(it))));
        // A command could have put a link there, to have any place that it likes shown to the next.
        let named = Vec::from_iter(self.readable.iter().filter(|it| !goes_through(it, workspace)));
        // Tools find themselves by their real paths, so a link's target is shown as well.
        paths.extend(named.iter().filter_map(|path| path.canonicalize().ok()));
        paths.extend(named.into_iter().cloned());
        paths.sort();

        let mut mounts = Vec::<(PathBuf, PathBuf)>::new();
        for path in paths {
            let is_shown = mounts.last().is_some_and(|(_, above)| path.starts_with(above));
            mounts.extend(path.canonicalize().ok().filter(|_| !is_shown).map(|real| (real, path)));
        }
        mounts
    }
}

fn entries(directory: &str, is_wanted: fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(move |it| is_wanted(&it.file_name().to_string_lossy())).map(|it| it.path())
}

/// One in the workspace is passed over, since a command could have put it there.
fn find_bubblewrap(workspace: &Path) -> Result<PathBuf, ToolError> {
    let is_program = |path: &Path| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|directory| directory.join("bwrap"))
        .find(|path| path.is_absolute() && is_program(path) && !goes_through(path, workspace))
        .ok_or_else(|| {
            ToolError::message(
                "the command was not run: its sandbox needs bubblewrap, and `bwrap` is not on \
                 PATH. Ask the user to install it.",
            )
        })
}

fn goes_through(path: &Path, workspace: &Path) -> bool {
    path.ancestors().any(|part| part.canonicalize().is_ok_and(|real| real.starts_with(workspace)))
}
