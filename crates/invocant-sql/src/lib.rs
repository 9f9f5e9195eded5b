//! The parts of an Invocant [history store](invocant_core::store::HistoryStore) that are the same
//! in every SQL database. `invocant-sqlite` and `invocant-postgres` are built on it.
//!
//! You bring the driver, the statements, a way to hold a session, and three tables:
//!
//! - A **session's** row counts its visible messages and its other entries.
//! - An **entry's** row has its `position` from 0, the columns of an [`EntryRow`], the
//!   [format](invocant_core::Conversation::VERSION) of its JSON, and the number that is its
//!   [id](invocant_core::store::StoredMessage::id) if it is a message.
//! - A **key's** row has its [hash](key_hash), and the session and position of its entry.
//!
//! Insert a [`Step`] to append, and read with [`checked_log`]. For an
//! [inbox](invocant_core::store::inbox), [`Listeners`] says what to poll for and tells those who
//! listen. Numbers are `i64`, as SQL's integers are signed.
//!
//! ```
//! use invocant_core::Message;
//! use invocant_core::store::{AppendLog, Entry, StoreErrorKind};
//! use invocant_sql::{Step, checked_log};
//!
//! let entries = vec![Entry::from(Message::user("Hello."))];
//! let step = Step::new(AppendLog::new(0, &entries));
//! assert_eq!((step.expected(), step.messages(), step.others()), (0, 1, 0));
//!
//! // The session's row says that it has three entries, all messages. Only the last was read.
//! assert_eq!(checked_log(entries.clone(), 3, 3)?.next_position(), 3);
//! // A session cannot have more messages than entries.
//! assert_eq!(checked_log(entries, 3, 4).unwrap_err().kind(), StoreErrorKind::Damaged);
//! # Ok::<_, invocant_core::store::StoreError>(())
//! ```

pub mod errors;
mod listeners;
mod read;
mod step;

pub use listeners::{Change, Held, Listeners, Round};
pub use read::{checked_log, described, integer, with_gaps};
pub use step::{EntryRow, Step, key_hash};
