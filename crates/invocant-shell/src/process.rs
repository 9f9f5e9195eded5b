//! Runs a command to its end, and leaves none of its processes behind. It all blocks.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_channel::mpsc::Sender;
use invocant_core::CancellationToken;
use process_wrap::std::{CommandWrap, ProcessSession};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::output::Output;

/// How often the output is reported, and the time and the token are looked at.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// Runs its arguments as a command. Its input is a pipe that only we hold open, so the job in the
/// background reads the end of it when we die, however that happens, and then kills the group.
const LAUNCHER: &str = r#"exec 3<&0 </dev/null
(exec >/dev/null 2>&1; read -r _ <&3; kill -s KILL 0) &
"$@" 3<&-
status=$?
exec 2>/dev/null
kill -s KILL $!
wait $!
exit $status"#;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    /// With the status as a shell gives it, which is 128 plus its number for a signal.
    Exited(i32),
    TimedOut,
    Stopped,
}

/// What a command's thread shares with the tool's future.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) output: Output,
    /// Set only until the leader is reaped, after which its number may be another process's.
    group: Option<Pid>,
    is_stopped: bool,
}

impl Shared {
    pub(crate) fn lock(shared: &Mutex<Self>) -> MutexGuard<'_, Self> {
        shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Kills the command now, or keeps it from starting.
    pub(crate) fn stop(&mut self) {
        self.is_stopped = true;
        self.group.into_iter().for_each(kill);
    }
}

/// When a command has to end, and where its output goes.
pub(crate) struct Watch {
    pub(crate) shared: Arc<Mutex<Shared>>,
    /// Wakes the future when there is output to report.
    pub(crate) bell: Sender<()>,
    /// The thread looks at this and at the time itself, since a stream whose reader has paused does
    /// not poll the future.
    pub(crate) token: Option<CancellationToken>,
    pub(crate) deadline: Option<Instant>,
}

impl Watch {
    /// Why the command may not go on, if it may not.
    pub(crate) fn end(&self) -> Option<End> {
        let is_cancelled = self.token.as_ref().is_some_and(CancellationToken::is_cancelled);
        if is_cancelled || self.shared().is_stopped {
            return Some(End::Stopped);
        }
        self.deadline.is_some_and(|it| Instant::now() >= it).then_some(End::TimedOut)
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        Shared::lock(&self.shared)
    }
}

/// Add the program and its arguments to this, and give it to [`run`].
pub(crate) fn launcher() -> Command {
    let mut launcher = Command::new("/bin/sh");
    launcher.args(["-c", LAUNCHER, "sh"]);
    launcher
}

/// With `errors`, the launcher's standard error goes there and not into the output.
pub(crate) fn run(
    mut launcher: Command,
    errors: Option<PipeWriter>,
    watch: &mut Watch,
) -> io::Result<End> {
    if let Some(end) = watch.end() {
        return Ok(end);
    }
    // One pipe for both streams keeps them in the order in which they were written.
    let ((output, writer), (input, _lifeline)) = (io::pipe()?, io::pipe()?);
    launcher.stdin(input).stdout(writer.try_clone()?).stderr(errors.unwrap_or(writer));
    // A new session has no terminal. In a mere group, sudo or ssh could still open /dev/tty.
    let mut child = CommandWrap::from(launcher).wrap(ProcessSession).spawn()?;
    let leader = i32::try_from(child.id()).ok().and_then(Pid::from_raw);
    let leader = leader.ok_or_else(|| io::Error::other("the command has no process id"))?;

    watch.shared().group = Some(leader);
    let cut_short = follow(leader, &output, watch);
    kill(leader);
    kill_other_groups(leader);
    watch.shared().group = None;
    let status = child.wait()?;

    watch.shared().output.push(&read_rest(&output)?);
    Ok(cut_short?.unwrap_or(End::Exited(number(status))))
}

/// A daemon that has left the session may hold the pipe and go on writing, so only what is in it now
/// is read.
pub(crate) fn read_rest(pipe: &PipeReader) -> io::Result<Vec<u8>> {
    let mut rest = Vec::new();
    pipe.take(ioctl_fionread(pipe)?).read_to_end(&mut rest)?;
    Ok(rest)
}

/// Collects output until the leader has exited, or says why it was not waited for.
fn follow(leader: Pid, mut output: &PipeReader, watch: &mut Watch) -> io::Result<Option<End>> {
    let (mut buffer, mut next_report, mut is_open) = (vec![0; 64 << 10], Instant::now(), true);
    loop {
        if let Some(end) = watch.end() {
            return Ok(Some(end));
        }
        // The leader is not reaped yet, so that its number stays ours until the group is killed.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        if retry_on_intr(|| waitid(WaitId::Pid(leader), options))?.is_some() {
            return Ok(None);
        }
        if !is_open {
            // The launcher holds the pipe until it exits, so this is the last moment of its life.
            std::thread::sleep(Duration::from_millis(1));
        } else if is_readable(output)? {
            let length = output.read(&mut buffer)?;
            watch.shared().output.push(&buffer[..length]);
            is_open = length > 0;
        }
        if Instant::now() >= next_report && watch.shared().output.has_unreported() {
            // If it is full, the future has yet to answer the last ring.
            let _ = watch.bell.try_send(());
            next_report = Instant::now() + TICK;
        }
    }
}

fn is_readable(output: &PipeReader) -> io::Result<bool> {
    let tick = Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos() as _ };
    match poll(&mut [PollFd::new(output, PollFlags::IN)], Some(&tick)) {
        Err(Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

fn kill(group: Pid) {
    // It fails if nothing is left to kill.
    let _ = kill_process_group(group, Signal::KILL);
}

/// `timeout`, test runners and job control put their children in groups of their own, which stay in
/// the session. Only Linux can list those.
fn kill_other_groups(session: Pid) {
    let Ok(entries) = std::fs::read_dir("/proc") else { return };
    let is_process = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
    for entry in entries.flatten().filter(|it| it.file_name().to_str().is_some_and(is_process)) {
        let Ok(stat) = std::fs::read(entry.path().join("stat")) else { continue };
        // After the name in parentheses come the state, the parent, the group and the session.
        let stat = String::from_utf8_lossy(&stat);
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(2);
        let mut ids = fields.map(|id| id.parse().ok().filter(|id| *id > 1).and_then(Pid::from_raw));
        if let (Some(Some(group)), Some(Some(its_session))) = (ids.next(), ids.next())
            && its_session == session
        {
            kill(group);
        }
    }
}

fn number(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}
