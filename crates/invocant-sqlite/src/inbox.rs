use std::any::Any;

use invocant_core::store::inbox::{
    Inbox, Items, Listener, Post, Posted, Publish, ReadPieces, RemoveItems,
};
use invocant_core::store::{Session, StoreFuture};
use invocant_sql::{Change, integer};

use crate::store::SqliteStore;
use crate::tables::inbox::{self, OwnedPost};
use crate::tables::pulses::Pulses;
use crate::writer::Durability;

impl Inbox for SqliteStore {
    fn post<'a>(&'a self, post: Post<'a>) -> StoreFuture<'a, Posted> {
        Box::pin(async move {
            post.check()?;
            let (change, post) = (Change::inbox(post.session().id()), OwnedPost::new(post));
            self.database.change(change, move |connection| post.run(connection)).await
        })
    }

    fn read_items<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Items> {
        let (id, locks) = (session.id().to_owned(), self.database.lock_files().clone());
        Box::pin(self.database.read(move |connection| {
            Ok(Items::new(Pulses::new(connection, &locks).of(&id)?, inbox::items(connection, &id)?))
        }))
    }

    fn remove_items<'a>(&'a self, remove: RemoveItems<'a>) -> StoreFuture<'a, Vec<u64>> {
        let (id, numbers) = (remove.session().id().to_owned(), remove.numbers().to_vec());
        Box::pin(self.database.change(Change::inbox(&id), move |connection| {
            let mut removed = Vec::new();
            for &number in &numbers {
                let has_waited = inbox::remove_item(connection, &id, integer(number))?;
                removed.extend(has_waited.then_some(number));
            }
            Ok(removed)
        }))
    }

    fn listen(&self, listener: Listener<'_>) -> Box<dyn Any + Send + Sync> {
        self.database.listeners().listen(&listener)
    }

    fn publish<'a>(&'a self, publish: Publish<'a>) -> StoreFuture<'a, ()> {
        let (id, piece) = (publish.session().id().to_owned(), publish.piece().to_owned());
        let (change, replaces) = (Change::log(&id), publish.replaces());
        Box::pin(self.database.submit(
            Durability::Volatile,
            move |connection, _| inbox::publish(connection, &id, &piece, replaces),
            move |(), listeners| listeners.note(change),
        ))
    }

    fn read_pieces<'a>(&'a self, read: ReadPieces<'a>) -> StoreFuture<'a, Vec<(u64, String)>> {
        let (id, after) = (read.session().id().to_owned(), read.after());
        Box::pin(self.database.read(move |connection| inbox::pieces(connection, &id, after)))
    }
}
