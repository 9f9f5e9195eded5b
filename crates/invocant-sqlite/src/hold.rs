//! Holding a session: having the first ticket in its [queue](crate::queues).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use invocant_core::BoxFuture;
use invocant_core::store::{
    AppendLog, Session, SessionHold, StoreError, StoreErrorKind, StoreFuture,
};
use invocant_sql::{Change, Held, Step};

use crate::database::Database;
use crate::error::Error;
use crate::queues::Ticket;
use crate::tables::append::append;
use crate::tables::inbox::last_item;
use crate::writer::Durability;

pub(crate) struct Hold {
    database: Arc<Database>,
    ticket: Ticket,
    held: Option<Held>,
    is_released: AtomicBool,
    is_call_dropped: AtomicBool,
}

impl Hold {
    pub(crate) async fn wait(
        database: &Arc<Database>,
        session: Session<'_>,
    ) -> Result<Self, StoreError> {
        session.check_id()?;
        // The hold is made first, so that its drop also ends a wait that is given up.
        let ticket = database.new_ticket(session.id());
        let mut hold = Self {
            database: database.clone(),
            ticket,
            held: None,
            is_released: false.into(),
            is_call_dropped: false.into(),
        };
        database.wait_for_turn(hold.ticket.clone(), || session.report_wait()).await?;
        hold.held = Some(database.listeners().hold(session.id(), hold.ticket.number, true));
        Ok(hold)
    }
}

impl SessionHold for Hold {
    fn append_log<'a>(&'a self, entries: AppendLog<'a>) -> StoreFuture<'a, ()> {
        // The entries are encoded here, since the one thread that writes is everybody's.
        let step = Step::with_files_apart(entries);
        let ticket = self.ticket.clone();
        let write = move |connection: &_, _: &mut _| {
            if !ticket.may_append(connection)? {
                let cause = "the session was deleted, rewound or forked to, or this process was \
                             stopped for longer than its lease and another call took it: call again";
                return Err(Error::new(StoreErrorKind::Conflict, cause));
            }
            append(connection, &ticket.session, &step)?;
            last_item(connection, &ticket.session)
        };
        let ticket = self.ticket.clone();
        let appended =
            self.database.submit(Durability::Synced, write, move |last_item, listeners| {
                listeners.tell_item(&ticket.session, ticket.number, *last_item);
                listeners.note(Change::log(&ticket.session));
            });
        Box::pin(async { appended.await.map(drop) })
    }

    fn note_dropped(&self) {
        self.is_call_dropped.store(true, Ordering::Relaxed);
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.is_released.store(true, Ordering::Relaxed);
            self.database.leave(self.ticket.clone()).await;
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if !*self.is_released.get_mut() {
            self.ticket.is_call_dropped = *self.is_call_dropped.get_mut();
            drop(self.database.leave(self.ticket.clone()));
        }
    }
}
