//! History and memory, kept by session.

mod history;
mod in_memory;
mod memory;
mod terms;
mod tools;

pub use history::{Append, AppendLog, HistoryStore, ListSessions, ReadLog, Session, SessionHold};
pub use in_memory::InMemoryStore;
pub use memory::{Forget, Memory, MemoryScope, MemoryStore, Recall, Remember};
pub use tools::memory_tools;

pub use crate::error::{StoreError, StoreErrorKind};
pub use crate::log::{Entry, Log, SessionStatus};

/// What the methods of the store traits return.
pub type StoreFuture<'a, T> = crate::BoxFuture<'a, Result<T, StoreError>>;
