//! Keeps Invocant's conversations and memories in a SQLite file, on any executor.
//!
//! Conversations should survive a restart, but a program on one machine should not need a database
//! server for that. A [`SqliteStore`] keeps them in a file, which the processes of that machine can
//! share. For several machines, use `invocant-postgres`.
//!
//! ```no_run
//! use invocant_core::Runtime;
//! use invocant_sqlite::SqliteStore;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let store = SqliteStore::open("sessions.db").await?;
//! let runtime = Runtime::builder().history(store.clone()).build()?;
//! # Ok(()) }
//! ```

mod accounts;
mod database;
mod error;
mod files;
mod history;
mod hold;
mod inbox;
mod lock_file;
mod memory;
mod open;
mod poller;
mod queues;
mod store;
mod tables;
mod writer;

pub use store::{SqliteStore, SqliteStoreBuilder};
