//! The stores, and the loop's use of them. `.ci/postgres` runs the tests that need a server.

#[macro_use]
mod support;

mod accounts;
mod chat;
mod conformance;
mod cost;
mod damage;
mod edits;
mod files;
mod format_2;
mod format_3;
mod formats;
mod histories;
mod index;
mod kills;
mod leases;
mod memory;
mod names;
mod postgres;
mod processes;
mod pulses;
mod released_calls;
mod sessions;
mod shutdown;
mod small_store;
mod sqlite;
mod summarize;
mod suspended;
mod tree_kills;
mod upgrade;
mod window;
