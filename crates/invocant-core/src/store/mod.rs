//! History and memory, kept by session.
//!
//! A conversation has to outlast the call, and often the process, that added to it. Give the
//! runtime a [`HistoryStore`], and each call with a session id does this:
//!
//! 1. It [holds](HistoryStore::hold) the session, so that no other call, in any process, adds to it.
//! 2. It [reads](HistoryStore::read_log) the session's [`Log`]: the messages, and facts such as
//!    "this tool has started".
//! 3. It [appends](SessionHold::append_log) each step before it takes the next.
//!
//! An application uses the same store to [find](HistoryStore::find) sessions, to
//! [show](HistoryStore::read_messages) them, and to [rewind](HistoryStore::rewind),
//! [fork](HistoryStore::fork) or [delete](HistoryStore::delete) them. That is one of the further
//! [`Abilities`] that a store may have, and that the shipped ones do. A [`MemoryStore`] is
//! separate: it keeps short texts that a model saves and finds with `invocant`'s memory tools.
//!
//! ```
//! use invocant_core::store::{FindSessions, HistoryStore, InMemoryStore};
//! use invocant_core::{Agent, Invocation, Reply, Runtime};
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! let store = InMemoryStore::new();
//! let agent = Agent::builder("support", ScriptedModel::new([Reply::text("Hello.")])).build()?;
//! let runtime = Runtime::builder().agent(agent).history(store.clone()).build()?;
//! runtime.invoke(Invocation::new("support", "Hi.").session_id("ada/1")).await?;
//!
//! let chats = store.find(FindSessions::new(20).with_prefix("ada/").newest_first()).await?;
//! assert_eq!((chats[0].id(), chats[0].message_count()), ("ada/1", 2));
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

mod abilities;
mod accounts;
mod chats;
mod duties;
mod edit;
pub(crate) mod files;
mod find;
mod history;
mod in_memory;
pub mod inbox;
mod memory;
mod names;
mod page;
mod session;
mod terms;
mod transfer;

pub use abilities::{Abilities, KeyIndex};
pub use accounts::{Account, Accounts, Reservation};
pub use chats::ChatStore;
pub use duties::{DeleteIdle, Restore};
pub use edit::{DeleteSessions, Fork, Rewind, SetMetadata};
pub use files::{FileStore, PutFile, StoredFile};
pub use find::{FindSessions, SessionCursor, SessionInfo};
pub use history::{HistoryStore, SessionHold};
pub use in_memory::InMemoryStore;
pub use memory::{Forget, Memory, MemoryScope, MemoryStore, Recall, Remember};
pub use page::{ReadEntries, ReadMessages, StoredMessage};
pub use session::{AppendLog, ListSessions, ReadLog, Session};
pub use transfer::{Export, ExportLines, import};

pub use crate::error::{StoreError, StoreErrorKind};
pub use crate::log::{CallInfo, Ending, Entry, EntryView, Log, SessionStatus};

/// What the methods of the store traits return.
pub type StoreFuture<'a, T> = crate::BoxFuture<'a, Result<T, StoreError>>;
