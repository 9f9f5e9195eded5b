//! Keeps Invocant's conversations and memories in a SQLite file, on any executor.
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

mod database;
mod error;
mod history;
mod hold;
mod lock_file;
mod memory;
mod open;
mod queues;
mod store;
mod tables;
mod writer;

pub use store::{SqliteStore, SqliteStoreBuilder};
