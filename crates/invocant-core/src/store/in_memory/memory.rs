use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::store::{InMemoryStore, done};
use crate::store::terms::terms;
use crate::store::{Forget, Memory, MemoryScope, MemoryStore, Recall, Remember, StoreFuture};

impl MemoryStore for InMemoryStore {
    fn remember<'a>(&'a self, remember: Remember<'a>) -> StoreFuture<'a, Memory> {
        Box::pin(async move {
            remember.scope().check_name()?;
            let mut data = self.0.lock();
            data.last_memory += 1;
            let memory = Memory::new(data.last_memory, remember.text());
            data.memories.entry(remember.scope().clone()).or_default().push(memory.clone());
            Ok(memory)
        })
    }

    fn recall<'a>(&'a self, recall: Recall<'a>) -> StoreFuture<'a, Vec<Memory>> {
        let (query, is_blank) = (recall.terms(), recall.query().trim().is_empty());
        let memories = self.0.lock().memories.get(recall.scope()).cloned().unwrap_or_default();
        let scored = memories.into_iter().map(|memory| {
            let own = BTreeSet::from_iter(terms(memory.text()));
            (query.iter().filter(|term| own.contains(*term)).count(), memory)
        });
        let mut found = Vec::from_iter(scored.filter(|(score, _)| is_blank || *score > 0));
        found.sort_by_key(|(score, memory)| Reverse((*score, memory.id())));
        done(found.into_iter().take(recall.limit()).map(|(_, memory)| memory).collect())
    }

    fn list_scopes<'a>(&'a self, first: &'a str, limit: usize) -> StoreFuture<'a, Vec<String>> {
        let data = self.0.lock();
        let scopes = data.memories.range(MemoryScope(first.into())..).take(limit);
        done(scopes.map(|(scope, _)| scope.as_str().to_owned()).collect())
    }

    fn forget<'a>(&'a self, forget: Forget<'a>) -> StoreFuture<'a, u64> {
        let mut data = self.0.lock();
        let mut memories = data.memories.remove(forget.scope()).unwrap_or_default();
        let before = memories.len();
        memories.retain(|memory| forget.id().is_some_and(|id| id != memory.id()));
        let forgotten = before - memories.len();
        if !memories.is_empty() {
            data.memories.insert(forget.scope().clone(), memories);
        }
        done(forgotten as u64)
    }
}
