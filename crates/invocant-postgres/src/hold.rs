//! Holding a session.
//!
//! Each hold is a task on the store's thread that waits for the session, appends, and frees it, in
//! that order. The caller has only channels to it, so dropping those at any point frees the session.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{Either, select};
use invocant_core::BoxFuture;
use invocant_core::store::{AppendLog, Session, SessionHold, StoreFuture};
use invocant_sql::Step;
use tokio::sync::{MutexGuard, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::append::Appender;
use crate::error::{Result, check_key, conflict, stopped};
use crate::leases::{Lease, Leases, Turn};
use crate::lines::{Line, Lines};
use crate::shared::Shared;

/// A waiter asks again after a tenth of the time that it has waited, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What one store needs to hold sessions.
#[derive(Clone)]
pub(crate) struct Holder {
    appender: Appender,
    leases: Arc<Leases>,
    frees: Shared<Lease>,
    lines: Lines,
}

pub(crate) struct Hold {
    leases: Arc<Leases>,
    commands: mpsc::Sender<Command>,
    /// Only the task keeps the lease, so that it is no longer renewed once the session is freed.
    lease: Weak<Lease>,
}

enum Command {
    /// Stores the step before the deadline.
    Append(Step, Instant, oneshot::Sender<Result>),
    /// Drops the sender when the session is free.
    Release(oneshot::Sender<()>),
}

/// What a hold's task tells its caller, before it takes commands.
enum News {
    Waiting,
    Taken(Result<Weak<Lease>>),
}

/// The channel to the caller. It can be unbounded, because at most two messages are ever sent.
type Caller = mpsc::UnboundedSender<News>;

impl Holder {
    pub(crate) fn new(appender: Appender, leases: Arc<Leases>) -> Self {
        Self { appender, frees: leases.frees(), leases, lines: Lines::default() }
    }

    pub(crate) async fn hold(&self, session: Session<'_>) -> Result<Hold> {
        check_key(session.id())?;
        let ((commands, inbox), (caller, mut news)) = (mpsc::channel(1), mpsc::unbounded_channel());
        self.leases.database.runtime.spawn(self.clone().serve(session.id().into(), caller, inbox));
        let lease = loop {
            match news.recv().await.ok_or_else(|| stopped(()))? {
                News::Waiting => session.report_wait(),
                News::Taken(taken) => break taken?,
            }
        };
        Ok(Hold { leases: self.leases.clone(), commands, lease })
    }

    async fn serve(self, session: String, caller: Caller, mut inbox: mpsc::Receiver<Command>) {
        let (place, lease) = (self.lines.enter(&session), Arc::new(self.leases.lease(&session)));
        let mut has_queued = false;
        let (front, release) = match take(&place.line, &lease, &caller, &mut has_queued).await {
            Ok(None) if has_queued => return lease.leave_queue().await,
            Ok(None) => return,
            Ok(front) => {
                let _held =
                    self.leases.hints.listeners.hold(&session, lease.hold, lease.had_news());
                drop(caller.send(News::Taken(Ok(Arc::downgrade(&lease)))));
                (front, self.take_commands(&lease, &mut inbox).await)
            }
            Err(error) => {
                drop(caller.send(News::Taken(Err(error))));
                (None, None)
            }
        };
        if has_queued {
            lease.leave_queue().await;
        }
        // Free the session even after an error, because the server may have granted it and only its
        // reply was lost.
        lease.free(&self.frees).await;
        drop((front, release));
    }

    /// Appends until the hold is dropped or released, and gives whoever waits for the release.
    async fn take_commands(
        &self,
        lease: &Lease,
        inbox: &mut mpsc::Receiver<Command>,
    ) -> Option<oneshot::Sender<()>> {
        loop {
            match inbox.recv().await? {
                Command::Append(step, deadline, answer) => {
                    drop(answer.send(self.appender.append(lease, step, deadline).await));
                }
                Command::Release(answer) => return Some(answer),
            }
        }
    }
}

/// Takes the session in its turn, unless the caller goes away first.
async fn take<'a>(
    line: &'a Line,
    lease: &Lease,
    caller: &Caller,
    has_queued: &mut bool,
) -> Result<Option<MutexGuard<'a, ()>>> {
    let Some(door) = unless_gone(caller, line.door.lock()).await else { return Ok(None) };
    let front = line.front.try_lock().ok();
    if front.is_some() && lease.take().await? {
        return Ok(front);
    }
    *has_queued = true;
    lease.join_queue().await?;
    drop((caller.send(News::Waiting), door));
    let front = match front {
        None => unless_gone(caller, line.front.lock()).await,
        front => front,
    };
    let since = Instant::now();
    while !caller.is_closed() {
        match lease.take_in_turn().await? {
            Turn::Now => return Ok(front),
            Turn::Deleted => {
                return Err(conflict("the session was deleted while this call waited for it"));
            }
            Turn::NotYet => {}
        }
        unless_gone(caller, sleep((since.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)))
            .await;
    }
    Ok(None)
}

async fn unless_gone<T>(caller: &Caller, wait: impl Future<Output = T>) -> Option<T> {
    match select(pin!(wait), pin!(caller.closed())).await {
        Either::Left((value, _)) => Some(value),
        Either::Right(_) => None,
    }
}

impl Hold {
    async fn write(&self, append: AppendLog<'_>) -> Result {
        let (deadline, step) = (self.leases.database.deadline(), Step::with_files_apart(append));
        let (sender, answer) = oneshot::channel();
        drop(self.commands.send(Command::Append(step, deadline, sender)).await);
        answer.await.unwrap_or_else(|_| Err(conflict("the session was released: hold it again")))
    }
}

impl SessionHold for Hold {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(self.write(append))
    }

    fn note_dropped(&self) {
        if let Some(lease) = self.lease.upgrade() {
            lease.is_call_dropped.store(true, Ordering::Relaxed);
        }
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let (sender, freed) = oneshot::channel();
            drop(self.commands.send(Command::Release(sender)).await);
            drop(freed.await);
        })
    }
}
