//! Holding a session: having the first ticket in its queue.

use std::future::{poll_fn, ready};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use super::record::Record;
use super::store::InMemoryStore;
use crate::error::{StoreError, StoreErrorKind};
use crate::store::{AppendLog, Session, SessionHold, StoreFuture};

/// A ticket, which is a hold once it is the first. Deleting a session takes its tickets away.
pub(super) struct Hold {
    store: InMemoryStore,
    session: String,
    ticket: u64,
    is_call_dropped: AtomicBool,
}

impl Hold {
    pub(super) async fn wait(
        store: &InMemoryStore,
        session: Session<'_>,
    ) -> Result<Self, StoreError> {
        session.check_id()?;
        let (ticket, is_first) = {
            let mut data = store.0.lock();
            let ticket = data.next_number();
            let queue = data.queues.entry(session.id().to_owned()).or_default();
            queue.insert(ticket, None);
            let is_first = queue.len() == 1;
            store.tell(data, session.id());
            (ticket, is_first)
        };
        let hold = Self {
            store: store.clone(),
            session: session.id().to_owned(),
            ticket,
            is_call_dropped: false.into(),
        };
        if !is_first {
            session.report_wait();
            poll_fn(|context| hold.poll_turn(context)).await?;
        }
        Ok(hold)
    }

    fn poll_turn(&self, context: &Context<'_>) -> Poll<Result<(), StoreError>> {
        let mut data = self.store.0.lock();
        let queue = data.queues.get_mut(&self.session);
        let Some(queue) = queue.filter(|queue| queue.contains_key(&self.ticket)) else {
            return Poll::Ready(conflict("the session was deleted while this call waited for it"));
        };
        if queue.keys().next() == Some(&self.ticket) {
            return Poll::Ready(Ok(()));
        }
        let old = queue.insert(self.ticket, Some(context.waker().clone()));
        // Release the lock before dropping the old waker. That can drop its task and so another
        // hold, whose destructor takes the same lock.
        drop((data, old));
        Poll::Pending
    }

    fn add(&self, append: AppendLog<'_>) -> Result<(), StoreError> {
        let (entries, expected) = (append.entries().to_vec(), append.position());
        let mut locked = self.store.0.lock();
        let data = &mut *locked;
        if data.revoked.contains(&self.ticket) {
            return conflict("the session was rewound or forked to while it was held: call again");
        }
        if !data.queues.get(&self.session).is_some_and(|queue| queue.contains_key(&self.ticket)) {
            return conflict("the session was deleted while it was held");
        }
        let actual =
            data.sessions.get(&self.session).map_or(0, |record| record.entries.len()) as u64;
        if actual != expected {
            return conflict(format!("the session is at position {actual}, not {expected}"));
        }
        if !entries.is_empty() {
            let now = data.now();
            let record = data.sessions.entry(self.session.clone());
            let record = record.or_insert_with(|| Record::new(now));
            record.append(entries, now, &mut data.last_message);
            record.used = record.used + append.used();
        }
        self.store.tell(locked, &self.session);
        Ok(())
    }
}

impl SessionHold for Hold {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(ready(self.add(append)))
    }

    fn note_dropped(&self) {
        self.is_call_dropped.store(true, Ordering::Relaxed);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut data = self.store.0.lock();
        let is_revoked = data.revoked.remove(&self.ticket);
        let Some(queue) = data.queues.get_mut(&self.session) else { return };
        let was_first = queue.keys().next() == Some(&self.ticket);
        let own = queue.remove(&self.ticket);
        let next = queue.values_mut().next().and_then(Option::take);
        if queue.is_empty() {
            data.queues.remove(&self.session);
        }
        if was_first && let Some(record) = data.sessions.get_mut(&self.session) {
            record.was_dropped |= *self.is_call_dropped.get_mut() && !is_revoked;
            record.mail.pieces = Vec::new();
        }
        self.store.tell(data, &self.session);
        drop(own);
        if let Some(next) = next {
            next.wake();
        }
    }
}

fn conflict(message: impl Into<String>) -> Result<(), StoreError> {
    Err(StoreError::new(StoreErrorKind::Conflict, message))
}
