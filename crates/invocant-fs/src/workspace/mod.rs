//! The one directory that a call's tools may touch.

// Imports run down this list and never up it.
mod queue;
mod write;

#[cfg(unix)]
mod access;

mod root;

mod names;

mod caller;
mod fault;
mod memory;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_channel::oneshot;
use invocant_core::{
    Invocation, InvokeContext, InvokeContextBuilder, RuntimeBuilder, ToolError, spawn_blocking,
};
use tracing::Span;

pub(crate) use caller::Caller;
pub(crate) use fault::{Fault, MAX_FILE_BYTES};
use memory::Memory;
pub(crate) use names::check_is_plain;
pub(crate) use root::{Root, open_file};
use write::Before;

/// A directory that file tools cannot leave. Cloning it is cheap.
///
/// Paths are relative to it, or absolute and inside it. `..`, `~`, a symbolic link that leads out and
/// a write in `.git` are refused. Its async methods work off the executor's threads, and fail with a [`ToolError`] that
/// tells the model what to fix and shows it no path of the host.
///
/// ```
/// # use invocant_core::{Tool, ToolError};
/// # use invocant_fs::Workspace;
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct File { path: String }
///
/// let size = Tool::new("size", "Count a file's bytes", |file: File| async move {
///     Ok::<_, ToolError>(Workspace::current()?.read(file.path).await?.len().to_string())
/// });
/// ```
#[derive(Clone, Debug)]
pub struct Workspace {
    root: Arc<Root>,
    memory: Arc<Memory>,
    read_only: bool,
}

impl Workspace {
    /// Opens a directory, on this thread, and holds it open until the last clone is dropped.
    ///
    /// # Errors
    ///
    /// If it does not exist, is not a directory or may not be opened. The error names it.
    pub fn open(directory: impl AsRef<Path>) -> io::Result<Self> {
        let directory = directory.as_ref();
        let root = Root::open(directory).map_err(|error| {
            let message = format!("cannot open the workspace {}: {error}", directory.display());
            io::Error::new(error.kind(), message)
        })?;
        Ok(Self { root: Arc::new(root), memory: Arc::default(), read_only: false })
    }

    /// Refuses every write through this value and its later clones.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// The workspace of the call that this code runs in.
    ///
    /// # Errors
    ///
    /// If the call has none, or there is no call. The current directory is never used in its place.
    pub fn current() -> Result<Self, ToolError> {
        InvokeContext::try_current().and_then(|context| context.extension().cloned()).ok_or_else(
            || {
                ToolError::message("this call has no workspace, so no file can be read or written")
                    .with_source("set one with .workspace(..) on the Invocation or the runtime")
            },
        )
    }

    /// The directory's canonical path, such as for a command to run in. What is opened through it
    /// is not confined.
    pub fn path(&self) -> &Path {
        self.root.path()
    }

    /// Whether writes are refused.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Reads a whole file.
    ///
    /// # Errors
    ///
    /// If it is missing, outside the workspace, not a regular file or over 32 MiB.
    pub async fn read(&self, path: impl Into<PathBuf>) -> Result<Vec<u8>, ToolError> {
        self.run("read", path.into(), |root, path, _| root.read(&root.resolve(path)?)).await
    }

    /// Creates or replaces a file, and creates the directories above it. A reader sees all of the
    /// old contents or all of the new, even if the future is dropped. Permissions and extended
    /// attributes are kept. If the process cannot keep them, access is narrowed or the write fails.
    ///
    /// | It cannot keep | Then |
    /// |---|---|
    /// | the owner | The process's user becomes the owner if it may write to the file. Otherwise the write fails. |
    /// | the group | The group and the others get only the rights that both had. With an ACL, the write fails. |
    /// | an ACL or a security label | The write fails. |
    /// | another attribute | The write goes on without it. |
    ///
    /// Set-id bits and file capabilities are cleared, and a file that the process cannot read is
    /// refused. Outside Linux, the new file has the ACL that its directory gives to new files.
    ///
    /// # Errors
    ///
    /// If the workspace or the file is read-only, the path is outside it or not a regular file's,
    /// or the contents are over 32 MiB. The file is then unchanged.
    pub async fn write(
        &self,
        path: impl Into<PathBuf>,
        contents: impl Into<Vec<u8>>,
    ) -> Result<(), ToolError> {
        let contents = contents.into();
        self.write_in_turn("write", path.into(), move |root, file, caller| {
            write::replace(root.dir(), file, &contents, None, caller)
        })
        .await
    }

    /// Replaces an existing file with what `change` makes of it, as [`write`](Self::write) does. No
    /// other write of this process comes in between, through any `Workspace`. `change` may block,
    /// but must not wait for another write to the same file.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read) and [`write`](Self::write), or that of `change`. It also fails if
    /// another program changes the file meanwhile.
    pub async fn update(
        &self,
        path: impl Into<PathBuf>,
        change: impl FnOnce(Vec<u8>) -> Result<Vec<u8>, ToolError> + Send + 'static,
    ) -> Result<(), ToolError> {
        self.replace("change", path.into(), |root, file| {
            Ok((change(root.read(file)?).map_err(Fault::Tool)?, ()))
        })
        .await
    }

    /// No other write comes between the start of `change` and its contents being in place.
    pub(crate) async fn replace<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: PathBuf,
        change: impl FnOnce(&Root, &Path) -> Result<(Vec<u8>, T), Fault> + Send + 'static,
    ) -> Result<T, ToolError> {
        self.write_in_turn(verb, path, |root, file, caller| {
            let before = Before::look(root.dir(), file)?;
            let (contents, report) = change(root, file)?;
            write::replace(root.dir(), file, &contents, Some(&before), caller).map(|()| report)
        })
        .await
    }

    /// Does all that [`replace`](Self::replace) does before it writes, and fails where that would.
    pub(crate) async fn rehearse<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: PathBuf,
        change: impl FnOnce(&Root, &Path) -> Result<(Vec<u8>, T), Fault> + Send + 'static,
    ) -> Result<T, ToolError> {
        self.check_is_writable(verb, &path)?;
        self.run(verb, path, |root, path, _| {
            let file = root.resolve_to_write(path)?;
            Before::look(root.dir(), &file)?;
            let (contents, report) = change(root, &file)?;
            write::check_size(&contents).map(|()| report)
        })
        .await
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    fn check_is_writable(&self, verb: &str, path: &Path) -> Result<(), ToolError> {
        if self.read_only {
            return Err(Fault::ReadOnlyWorkspace.explain(verb, self.root.relative(path)));
        }
        Ok(())
    }

    async fn write_in_turn<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: PathBuf,
        write: impl FnOnce(&Root, &Path, &Caller) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, ToolError> {
        self.check_is_writable(verb, &path)?;
        let (root, (caller, _waiting)) = (self.root.clone(), Caller::new());
        let (sender, outcome) = oneshot::channel();
        let submitted = self.run(verb, path.clone(), move |_, path, _| {
            let file = root.resolve_to_write(path)?;
            let key = root.path().join(&file);
            let write = move || {
                caller.check()?;
                write(&root, &file, &caller)
            };
            queue::submit(&key, in_this_call(move || drop(sender.send(write()))))
        });
        submitted.await?;
        let outcome = outcome.await.map_err(|_| ToolError::from("a file's change panicked"))?;
        outcome.map_err(|fault| fault.explain(verb, self.root.relative(&path)))
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: PathBuf,
        work: impl FnOnce(&Root, &Path, &Caller) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, ToolError> {
        let (root, (caller, _waiting)) = (self.root.clone(), Caller::new());
        spawn_blocking(move || {
            work(&root, &path, &caller).map_err(|fault| fault.explain(verb, root.relative(&path)))
        })
        .await?
    }
}

/// A job that has the current call's context and span on any thread, and lets no panic out.
fn in_this_call(work: impl FnOnce() + Send + 'static) -> queue::Job {
    let (context, span) = (InvokeContext::try_current(), Span::current());
    let work = move || match context {
        Some(context) => context.in_scope(|| span.in_scope(work)),
        None => span.in_scope(work),
    };
    Box::new(move || drop(catch_unwind(AssertUnwindSafe(work))))
}

/// Adds `.workspace(..)` to [`Invocation`], [`InvokeContextBuilder`] and [`RuntimeBuilder`].
pub trait WorkspaceExt: sealed::Sealed {
    /// Sets the workspace. An invocation's wins over its context's, and that over the runtime's.
    /// A child has its parent's.
    #[must_use]
    fn workspace(self, workspace: Workspace) -> Self;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! as_extension {
    ($($target:ty),*) => {$(
        impl sealed::Sealed for $target {}

        impl WorkspaceExt for $target {
            fn workspace(self, workspace: Workspace) -> Self {
                self.extension(workspace)
            }
        }
    )*};
}

as_extension!(Invocation, InvokeContextBuilder, RuntimeBuilder);
