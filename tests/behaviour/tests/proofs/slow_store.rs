//! A store that gives way before and after each change, as one behind a network does.

use invocant::BoxFuture;
use invocant::store::*;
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

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        slowly(move || self.0.read_log(read))
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0.abilities()
    }
}

impl SessionHold for Slow<Box<dyn SessionHold>> {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        slowly(move || self.0.append_log(append))
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        slowly(|| self.0.release())
    }
}
