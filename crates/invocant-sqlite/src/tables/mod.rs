//! The statements. Each function runs inside a transaction that its caller has begun.

pub(crate) mod accounts;
pub(crate) mod append;
pub(crate) mod duties;
pub(crate) mod edit;
pub(crate) mod files;
pub(crate) mod find;
pub(crate) mod inbox;
pub(crate) mod keys;
pub(crate) mod memories;
pub(crate) mod old_files;
pub(crate) mod pulses;
pub(crate) mod read;
mod session;
mod values;
