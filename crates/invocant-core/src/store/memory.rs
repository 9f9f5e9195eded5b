use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::StoreFuture;
use super::names::check_name;
use super::terms::{distinct_terms, terms};
use crate::error::{StoreError, StoreErrorKind};

/// Keeps short texts by scope and finds them again. `invocant::store::memory_tools` gives a
/// model the use of one. No method reaches outside the scope that it is given.
pub trait MemoryStore: Send + Sync + 'static {
    /// Stores a text. Its id is never used again in its scope.
    fn remember<'a>(&'a self, remember: Remember<'a>) -> StoreFuture<'a, Memory>;

    /// The memories that share a word with the query, best first. The query is only text, with no
    /// operators. A blank one gives the newest memories.
    fn recall<'a>(&'a self, recall: Recall<'a>) -> StoreFuture<'a, Vec<Memory>>;

    /// Deletes one memory or all of a scope, and says how many there were.
    fn forget<'a>(&'a self, forget: Forget<'a>) -> StoreFuture<'a, u64>;

    /// The [names](MemoryScope::as_str) of up to `limit` scopes that have memories, in byte order from
    /// `first` on. Only an [`Export`](super::Export) needs this.
    fn list_scopes<'a>(&'a self, first: &'a str, limit: usize) -> StoreFuture<'a, Vec<String>> {
        let _ = (first, limit);
        let message =
            "this store cannot list its memories: implement MemoryStore::list_scopes for it";
        Box::pin(async move { Err(StoreError::new(StoreErrorKind::Unsupported, message)) })
    }
}

impl<S: MemoryStore + ?Sized> MemoryStore for Arc<S> {
    fn remember<'a>(&'a self, remember: Remember<'a>) -> StoreFuture<'a, Memory> {
        (**self).remember(remember)
    }

    fn recall<'a>(&'a self, recall: Recall<'a>) -> StoreFuture<'a, Vec<Memory>> {
        (**self).recall(recall)
    }

    fn forget<'a>(&'a self, forget: Forget<'a>) -> StoreFuture<'a, u64> {
        (**self).forget(forget)
    }

    fn list_scopes<'a>(&'a self, first: &'a str, limit: usize) -> StoreFuture<'a, Vec<String>> {
        (**self).list_scopes(first, limit)
    }
}

/// Whose memories are meant. Set one as a call's extension to widen the memory tools from the
/// session to your own key: `.extension(MemoryScope::key(user_id))`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemoryScope(pub(super) String);

impl MemoryScope {
    /// The memories of one session, which are deleted with it.
    pub fn session(id: &str) -> Self {
        Self(format!("session:{id}"))
    }

    /// The memories under a key of the application's. It never meets a session of the same name.
    pub fn key(key: &str) -> Self {
        Self(format!("key:{key}"))
    }

    /// The text that a store keys the scope by: `session:` or `key:`, then the name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// For stores: checks that a memory may be stored in this scope.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if its session or key is `""` or `"unknown"`, which all callers that have
    /// none would share.
    pub fn check_name(&self) -> Result<(), StoreError> {
        match self.0.split_once(':') {
            Some(("key", key)) => check_name("memory key", key),
            scope => check_name("session id", scope.map_or("", |(_, id)| id)),
        }
    }
}

/// A stored text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    id: u64,
    text: String,
}

impl Memory {
    /// A memory as a store returns it.
    pub fn new(id: u64, text: impl Into<String>) -> Self {
        Self { id, text: text.into() }
    }

    /// The id to forget it by.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The text, as it was stored.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// The argument of [`MemoryStore::remember`].
#[derive(Clone, Copy, Debug)]
pub struct Remember<'a> {
    scope: &'a MemoryScope,
    text: &'a str,
}

impl<'a> Remember<'a> {
    /// Stores `text` in `scope`.
    pub fn new(scope: &'a MemoryScope, text: &'a str) -> Self {
        Self { scope, text }
    }

    /// Whose memory it is.
    pub fn scope(&self) -> &'a MemoryScope {
        self.scope
    }

    /// The text to store.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// What a full-text index should find the text by: its words in lower case, cut to 40 letters
    /// or digits. A script that is written without spaces gives each character and each pair.
    pub fn terms(&self) -> Vec<String> {
        terms(self.text)
    }
}

/// The argument of [`MemoryStore::recall`].
#[derive(Clone, Copy, Debug)]
pub struct Recall<'a> {
    scope: &'a MemoryScope,
    query: &'a str,
    limit: usize,
}

impl<'a> Recall<'a> {
    /// Finds up to `limit` memories for `query` in `scope`.
    pub fn new(scope: &'a MemoryScope, query: &'a str, limit: usize) -> Self {
        Self { scope, query, limit }
    }

    /// Whose memories to search.
    pub fn scope(&self) -> &'a MemoryScope {
        self.scope
    }

    /// The words to look for.
    pub fn query(&self) -> &'a str {
        self.query
    }

    /// The query's first 1,024 different terms, made as in [`Remember::terms`].
    pub fn terms(&self) -> Vec<String> {
        distinct_terms(self.query)
    }

    /// The most memories to return.
    pub fn limit(&self) -> usize {
        self.limit
    }
}

/// The argument of [`MemoryStore::forget`].
#[derive(Clone, Copy, Debug)]
pub struct Forget<'a> {
    scope: &'a MemoryScope,
    id: Option<u64>,
}

impl<'a> Forget<'a> {
    /// Deletes the memory with this id, if it is in `scope`.
    pub fn one(scope: &'a MemoryScope, id: u64) -> Self {
        Self { scope, id: Some(id) }
    }

    /// Deletes every memory in `scope`.
    pub fn all(scope: &'a MemoryScope) -> Self {
        Self { scope, id: None }
    }

    /// Whose memories to delete from.
    pub fn scope(&self) -> &'a MemoryScope {
        self.scope
    }

    /// The memory to delete, or `None` for all.
    pub fn id(&self) -> Option<u64> {
        self.id
    }
}
