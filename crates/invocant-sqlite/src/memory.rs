use invocant_core::store::{Forget, Memory, MemoryStore, Recall, Remember, StoreFuture};

use crate::store::SqliteStore;
use crate::tables::memories;

impl MemoryStore for SqliteStore {
    fn remember<'a>(&'a self, remember: Remember<'a>) -> StoreFuture<'a, Memory> {
        let (scope, text) = (remember.scope().clone(), remember.text().to_owned());
        Box::pin(async move {
            scope.check_name()?;
            let insert =
                move |connection: &_| memories::insert(connection, Remember::new(&scope, &text));
            self.database.write(insert).await
        })
    }

    fn recall<'a>(&'a self, recall: Recall<'a>) -> StoreFuture<'a, Vec<Memory>> {
        let (scope, query, limit) =
            (recall.scope().clone(), recall.query().to_owned(), recall.limit());
        Box::pin(self.database.read(move |connection| {
            memories::recall(connection, Recall::new(&scope, &query, limit))
        }))
    }

    fn list_scopes<'a>(&'a self, first: &'a str, limit: usize) -> StoreFuture<'a, Vec<String>> {
        let first = first.to_owned();
        Box::pin(self.database.read(move |connection| memories::scopes(connection, &first, limit)))
    }

    fn forget<'a>(&'a self, forget: Forget<'a>) -> StoreFuture<'a, u64> {
        let (scope, id) = (forget.scope().clone(), forget.id());
        Box::pin(self.database.write(move |connection| memories::forget(connection, &scope, id)))
    }
}
