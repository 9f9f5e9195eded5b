//! A server that is a child process.

use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::timeout;

/// How long each step of an orderly stop may take.
pub(crate) const GRACE: Duration = Duration::from_secs(2);

/// What a program needs in order to run. The rest may be this process's keys.
#[rustfmt::skip]
const INHERITED: &[&str] = if cfg!(windows) {
    &["APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT",
      "PROCESSOR_ARCHITECTURE", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP",
      "USERNAME", "USERPROFILE"]
} else {
    &["HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ",
      "USER"]
};

pub(crate) fn prepare(mut command: Command) -> tokio::process::Command {
    let own = command.get_envs().map(|(name, value)| (name.to_owned(), value.map(Into::into)));
    let inherited = INHERITED.iter().map(|name| (name.into(), std::env::var_os(name)));
    let variables = Vec::from_iter(inherited.chain(own));
    command.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    // A launcher such as npx starts the real server, which a signal must reach too. It also keeps
    // the terminal's Ctrl-C, which is meant for a call, from the server.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let mut command = tokio::process::Command::from(command);
    command.kill_on_drop(true);
    command
}

/// What to look at if a command did not start. The system gives one error for all of these.
pub(crate) fn advice(command: &tokio::process::Command) -> &'static str {
    let program = command.as_std().get_program().to_string_lossy();
    if command.as_std().get_current_dir().is_some_and(|directory| !directory.is_dir()) {
        "Its working directory does not exist"
    } else if program.starts_with(['~', '$']) {
        "No shell runs, so write the program's path out"
    } else if program.contains(' ') {
        "Give the program and each argument apart"
    } else {
        "Check that the program is installed, and on PATH"
    }
}

/// The child's process group, which any thread can kill.
#[derive(Clone, Default)]
pub(crate) struct Group(Arc<Mutex<GroupState>>);

#[derive(Default)]
struct GroupState {
    /// It is forgotten once the group has been killed, since the system may then give it to another.
    id: Option<u32>,
    is_ended: bool,
}

impl Group {
    /// Kills the child, also one that is just starting, and keeps any later one from starting.
    pub(crate) fn end(&self) {
        self.lock().is_ended = true;
        self.kill();
    }

    fn kill(&self) {
        self.signal(true);
    }

    fn signal(&self, kill: bool) {
        let id = &mut self.lock().id;
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, kill_process_group};
            if let Some(group) = id.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                // It fails only if the group is gone already.
                let _ = kill_process_group(group, if kill { Signal::KILL } else { Signal::TERM });
            }
        }
        id.take_if(|_| kill);
    }

    fn lock(&self) -> MutexGuard<'_, GroupState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Dropping it kills the child and its group.
pub(crate) struct Process {
    child: Child,
    group: Group,
    /// Keeps the child's stdout open after we stop reading it. Otherwise a last write would hit a
    /// closed pipe, and could kill the child before it has shut down.
    #[cfg(unix)]
    _output: Option<std::os::fd::OwnedFd>,
}

impl Process {
    pub(crate) fn start(
        command: &mut tokio::process::Command,
        group: &Group,
    ) -> io::Result<(Self, (ChildStdout, ChildStdin))> {
        // The child starts under the lock, or a program that exits at that moment would leave it running.
        let mut state = group.lock();
        if state.is_ended {
            return Err(io::Error::other("its connection is closed"));
        }
        let mut child = command.spawn()?;
        state.id = child.id();
        drop(state);
        let pipes = child.stdout.take().zip(child.stdin.take());
        let process = Self {
            child,
            group: group.clone(),
            #[cfg(unix)]
            _output: pipes
                .as_ref()
                .and_then(|(output, _)| std::os::fd::AsFd::as_fd(output).try_clone_to_owned().ok()),
        };
        Ok((process, pipes.ok_or(io::ErrorKind::BrokenPipe)?))
    }

    /// Waits for the child to exit, and kills what it left behind.
    pub(crate) async fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.wait().await;
        self.group.kill();
        status.ok()
    }

    /// The protocol's order: time to see its input close, then SIGTERM, then SIGKILL.
    pub(crate) async fn stop(&mut self) -> Option<ExitStatus> {
        for kill in [false, true] {
            match timeout(GRACE, self.exited()).await {
                Ok(status) => return status,
                Err(_) => self.group.signal(kill),
            }
        }
        drop(self.child.start_kill());
        timeout(GRACE, self.exited()).await.ok()?
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.group.kill();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_child_starts_once_its_group_has_ended() {
        let (group, mut command) = (Group::default(), prepare(Command::new("true")));
        group.end();
        let error = Process::start(&mut command, &group).err().unwrap();
        assert_eq!(error.to_string(), "its connection is closed");
    }
}
