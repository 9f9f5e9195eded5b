//! Keeps Invocant's conversations and memories in PostgreSQL, for many replicas, on any executor.
//!
//! Behind a load balancer, a user's next message may reach any replica. With a [`PostgresStore`] each
//! replica can continue any session, and only one call at a time holds it. If a replica dies, its
//! sessions become free when its lease runs out.
//!
//! ```no_run
//! use invocant_core::Runtime;
//! use invocant_postgres::PostgresStore;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let store = PostgresStore::connect("postgres://app@db.internal/app?sslmode=verify-full").await?;
//! let runtime = Runtime::builder().history(store.clone()).build()?;
//! # Ok(()) }
//! ```

mod accounts;
mod append;
mod connector;
mod counts;
mod database;
mod duties;
mod edit;
mod error;
mod files;
mod find;
mod fork;
mod hints;
mod history;
mod hold;
mod hosts;
mod inbox;
mod keys;
mod leases;
mod lines;
mod memory;
mod new_files;
mod old_files;
mod planned;
mod poller;
mod read;
mod rows;
mod schema;
mod schema_name;
mod serials;
mod settings;
mod shared;
mod store;
mod tls;
mod url;

pub use store::{PostgresStore, PostgresStoreBuilder};
