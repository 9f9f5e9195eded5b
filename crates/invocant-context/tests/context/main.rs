//! The context's promises, with no agent loop.

mod calls;
mod hooks;
mod scope;
mod token;

mod prelude {
    pub(crate) use std::future::{pending, ready};
    pub(crate) use std::sync::Arc;
    use std::sync::Mutex;
    pub(crate) use std::time::Duration;

    pub(crate) use futures::future::{join, join_all};
    pub(crate) use futures::{FutureExt, StreamExt};
    pub(crate) use invocant_context::*;
    pub(crate) use serde_json::json;

    pub(crate) fn session() -> String {
        InvokeContext::try_current().map_or("none".into(), |context| context.session_id().into())
    }

    pub(crate) fn context_of(session: &str) -> InvokeContext {
        InvokeContext::builder().session_id(session).build()
    }

    pub(crate) async fn yield_now() {
        let mut has_yielded = false;
        futures::future::poll_fn(|cx| {
            cx.waker().wake_by_ref();
            if std::mem::replace(&mut has_yielded, true) {
                ().into()
            } else {
                std::task::Poll::Pending
            }
        })
        .await;
    }

    #[derive(Clone, Default)]
    pub(crate) struct Signal(CancellationToken);

    impl Signal {
        pub(crate) fn set(&self) {
            self.0.cancel();
        }

        pub(crate) fn is_set(&self) -> bool {
            self.0.is_cancelled()
        }

        pub(crate) async fn wait(&self) {
            self.0.cancelled().await;
        }
    }

    #[derive(Clone, Default)]
    pub(crate) struct Log<T = String>(Arc<Mutex<Vec<T>>>);

    impl<T> Log<T> {
        pub(crate) fn push(&self, entry: impl Into<T>) {
            self.0.lock().unwrap().push(entry.into());
        }

        pub(crate) fn take(&self) -> Vec<T> {
            std::mem::take(&mut self.0.lock().unwrap())
        }
    }

    /// Notes the session in which it is dropped.
    pub(crate) struct Witness(Log);

    pub(crate) fn witness(log: &Log) -> Witness {
        Witness(log.clone())
    }

    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.push(session());
        }
    }
}
