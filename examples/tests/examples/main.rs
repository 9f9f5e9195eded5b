//! Runs the examples as processes. `cargo test` builds them first, but not when `--test` picks a target.
#![cfg(unix)]

mod attachments;
mod chat;
mod checkup;
mod client;
mod coding;
mod interactive;
mod lasting;
mod mock;
mod process;
mod providers;
mod scripted;
mod servers;
mod service;
mod subagents;
