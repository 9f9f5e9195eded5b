use std::time::Duration;

use invocant_core::Metrics;
use invocant_core::store::{Account, Accounts, Reservation, StoreFuture};
use rusqlite::Connection;

use crate::error::Result;
use crate::store::SqliteStore;
use crate::tables::accounts;
use crate::writer::Durability;

impl Accounts for SqliteStore {
    fn reserve<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, bool> {
        let (reservation, lease) = (reservation.clone(), self.lease);
        Box::pin(
            self.database
                .write(move |connection| accounts::reserve(connection, &reservation, lease)),
        )
    }

    fn renew<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, ()> {
        let (reservation, lease) = (reservation.clone(), self.lease);
        self.write_unsynced(move |connection| accounts::renew(connection, &reservation, lease))
    }

    fn settle<'a>(&'a self, reservation: &'a Reservation, used: Metrics) -> StoreFuture<'a, ()> {
        let reservation = reservation.clone();
        self.write_unsynced(move |connection| accounts::settle(connection, &reservation, used))
    }

    fn read_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Account> {
        let key = key.to_owned();
        Box::pin(self.database.read(move |connection| accounts::read(connection, &key)))
    }

    fn delete_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, ()> {
        let key = key.to_owned();
        Box::pin(self.database.write(move |connection| accounts::delete(connection, &key)))
    }

    fn lease(&self) -> Duration {
        self.lease
    }
}

impl SqliteStore {
    /// The change reaches the disk with the next step that any session saves.
    fn write_unsynced(
        &self,
        write: impl Fn(&Connection) -> Result + Send + 'static,
    ) -> StoreFuture<'_, ()> {
        let write = move |connection: &_, _: &mut _| write(connection);
        Box::pin(self.database.submit(Durability::Volatile, write, |_, _| {}))
    }
}
