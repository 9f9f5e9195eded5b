//! Holding a session: a lease in the `holds` table, which the store's thread renews.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_timer::Delay;
use invocant_core::BoxFuture;
use invocant_core::store::{
    Append, HistoryStore, Session, SessionHold, StoreError, StoreErrorKind, StoreFuture,
};
use rusqlite::{Connection, params};

use crate::error::{Error, Result};
use crate::worker::{Database, Worker};
use crate::{SqliteStore, history};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The sessions that one store holds.
pub(crate) struct Leases {
    holder: i64,
    lease_ms: i64,
    held: BTreeSet<Arc<str>>,
}

/// First in this store's queue for a session, and its holder once `take` has succeeded.
///
/// Its drop queues the release before it opens the gate. So the thread sees one hold's jobs end
/// before the next one's begin, and can know a hold by its session.
pub(crate) struct Hold {
    worker: Worker,
    session: Arc<str>,
    _gate: Box<dyn SessionHold>,
}

impl Hold {
    pub(crate) async fn wait(
        store: &SqliteStore,
        session: Session<'_>,
    ) -> std::result::Result<Self, StoreError> {
        let _gate = store.gates.hold(session).await?;
        let hold = Self { worker: store.worker.clone(), session: session.id().into(), _gate };
        let mut pause = FIRST_PAUSE;
        loop {
            let session = hold.session.clone();
            if hold.worker.run(move |database| database.take(session)).await? {
                return Ok(hold);
            }
            Delay::new(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn free(&self) -> impl Future + use<> {
        let session = self.session.clone();
        self.worker.send(Instant::now(), move |database| database.free(&session))
    }
}

impl SessionHold for Hold {
    fn append<'a>(&'a self, append: Append<'a>) -> StoreFuture<'a, ()> {
        let (session, version) = (self.session.clone(), append.expected_version());
        let messages = append.messages().to_vec();
        Box::pin(self.worker.run(move |database| {
            database.write(|transaction, leases| {
                if !leases.renew(transaction, &session)? {
                    let cause = "the session was deleted, or its lease ran out and another call \
                                 took it: call again";
                    return Err(Error::new(StoreErrorKind::Conflict, cause));
                }
                history::append(transaction, &session, version, &messages)
            })
        }))
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.free().await) })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        drop(self.free());
    }
}

impl Leases {
    pub(crate) fn new(connection: &Connection, lease: Duration) -> Result<Self> {
        let holder = connection.query_row("SELECT random()", [], |row| row.get(0))?;
        Ok(Self { holder, lease_ms: lease.as_millis() as i64, held: BTreeSet::new() })
    }

    /// Whether another store has a lease that runs. One of this store's own is left from a release
    /// that failed. `abs` keeps a clock that was set back from lengthening a dead holder's lease.
    fn is_taken(&self, connection: &Connection, session: &str) -> Result<bool> {
        let mut taken = connection.prepare_cached(
            "SELECT 1 FROM holds WHERE session = ? AND holder != ?
             AND abs(unixepoch('subsec') * 1000 - renewed_ms) < lease_ms",
        )?;
        Ok(taken.exists(params![session, self.holder])?)
    }

    /// Renews a lease, even one that has run out, and says whether it is still this store's.
    fn renew(&self, connection: &Connection, session: &str) -> Result<bool> {
        let mut renew = connection.prepare_cached(
            "UPDATE holds SET renewed_ms = CAST(unixepoch('subsec') * 1000 AS INTEGER)
             WHERE session = ? AND holder = ?",
        )?;
        Ok(self.held.contains(session) && renew.execute(params![session, self.holder])? == 1)
    }
}

impl Database {
    fn take(&mut self, session: Arc<str>) -> Result<bool> {
        // Waiters only read, so that they do not stand in the holder's way.
        if self.leases.is_taken(&self.connection, &session)? {
            return Ok(false);
        }
        let is_ours = self.write_leases(|transaction, leases| {
            let mut take = transaction.prepare_cached(
                "REPLACE INTO holds (session, holder, renewed_ms, lease_ms)
                 VALUES (?, ?, CAST(unixepoch('subsec') * 1000 AS INTEGER), ?)",
            )?;
            Ok(!leases.is_taken(transaction, &session)?
                && take.execute(params![&*session, leases.holder, leases.lease_ms])? == 1)
        })?;
        if is_ours {
            self.leases.held.insert(session);
        }
        Ok(is_ours)
    }

    fn free(&mut self, session: &str) -> Result {
        if !self.leases.held.remove(session) {
            return Ok(());
        }
        self.write_leases(|transaction, leases| {
            let free = "DELETE FROM holds WHERE session = ? AND holder = ?";
            transaction.prepare_cached(free)?.execute(params![session, leases.holder])?;
            Ok(())
        })
    }

    pub(crate) fn renew(&mut self, wait: Duration) -> Result {
        if self.leases.held.is_empty() {
            return Ok(());
        }
        self.connection.busy_timeout(wait)?;
        self.write_leases(|transaction, leases| {
            leases.held.iter().try_for_each(|session| leases.renew(transaction, session).map(drop))
        })
    }
}
