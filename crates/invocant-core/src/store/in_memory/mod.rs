//! The store that keeps everything in the process. It is the plainest statement of what a store does.

mod accounts;
mod files;
mod history;
mod hold;
mod inbox;
mod memory;
mod pulses;
mod record;
mod store;

pub use store::InMemoryStore;
