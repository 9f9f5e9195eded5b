//! Charges each attempt at a request to its call's accounts.
//!
//! | File | Does |
//! |---|---|
//! | `tab` | says which accounts a context is under |
//! | `bound` | says how much an attempt can use at most |
//! | `reserved` | reserves that, keeps the reservation alive, and settles it |
//! | `bank`, `lines` | a runtime's way to the store, and its attempts that wait for room |

mod bank;
mod bound;
mod lines;
mod reserved;
mod tab;

pub(crate) use bank::{Bank, check_key, lacks_accounts};
pub(crate) use bound::Bound;
pub(crate) use reserved::Reserved;
pub(crate) use tab::Tab;
