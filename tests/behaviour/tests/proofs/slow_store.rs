//! A store that gives way before and after each change, as one behind a network does.

use invocant::store::*;
use invocant::{BoxFuture, Conversation};
use invocant_tests::yield_now;

pub struct Slow<S>(pub S);

fn slowly<'a, T: Send + 'a>(
    work: impl FnOnce() -> BoxFuture<'a, T> + Send + 'a,
) -> BoxFuture<'a, T> {
    Box::pin(async move {
        yield_now().await;
        let result = work().await;
        yield_now().await;
        result
    })
}

impl HistoryStore for Slow<InMemoryStore> {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move {
            Ok(Box::new(Slow(slowly(|| self.0.hold(session)).await?)) as Box<dyn SessionHold>)
        })
    }

    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        slowly(move || self.0.read(session))
    }

    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        self.0.list(page)
    }

    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        self.0.delete(session)
    }
}

impl SessionHold for Slow<Box<dyn SessionHold>> {
    fn append<'a>(&'a self, append: Append<'a>) -> StoreFuture<'a, ()> {
        slowly(move || self.0.append(append))
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        slowly(|| self.0.release())
    }
}
