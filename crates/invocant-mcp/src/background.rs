//! The threads that connections run on.
//!
//! rmcp needs tokio. The application's own runtime may lack an I/O driver, stop before the
//! connection does, or be ticked inside a call's context. A thread of our own has none of that.
//! Each server has its own, so one that floods its output delays no other.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// A thread that ends once this value is dropped and every task that it was given has ended.
pub(crate) struct Thread {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl Thread {
    pub(crate) fn start() -> io::Result<Arc<Self>> {
        let runtime = Owned(Some(Builder::new_current_thread().enable_all().build()?));
        let handle = runtime.0.as_ref().map(Runtime::handle).cloned();
        let handle = handle.ok_or(io::ErrorKind::Other)?;
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new().name("invocant-mcp".into()).spawn(move || {
            let runtime = runtime;
            runtime.0.as_ref().map(|runtime| runtime.block_on(stopped));
        })?;
        Ok(Arc::new(Self { handle, _stop: stop }))
    }

    /// The thread that all connections to `origin` share, however many tenants open one.
    pub(crate) fn of_origin(origin: &str) -> io::Result<Arc<Self>> {
        static THREADS: Mutex<BTreeMap<String, Weak<Thread>>> = Mutex::new(BTreeMap::new());
        let mut threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(thread) = threads.get(origin).and_then(Weak::upgrade) {
            return Ok(thread);
        }
        let thread = Self::start()?;
        threads.retain(|_, thread| thread.strong_count() > 0);
        threads.insert(origin.to_owned(), Arc::downgrade(&thread));
        Ok(thread)
    }

    pub(crate) fn spawn<F>(self: &Arc<Self>, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let thread = self.clone();
        self.handle.spawn(async move {
            let _alive = thread;
            future.await
        })
    }

    /// Runs `future` on the thread, and drops it there if this future is dropped. It goes on while
    /// this future is not polled, so a caller that stalls holds nothing that others wait for.
    /// The result is `None` if `future` panicked.
    pub(crate) async fn run<F>(self: &Arc<Self>, future: F) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        (&mut AbortOnDrop(self.spawn(future)).0).await.ok()
    }
}

/// A plain drop of a runtime would panic inside the application's, if the thread failed to start.
struct Owned(Option<Runtime>);

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

struct AbortOnDrop<T>(JoinHandle<T>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
