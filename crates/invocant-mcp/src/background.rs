//! The thread that all connections run on.
//!
//! rmcp needs tokio. The application's own runtime may lack an I/O driver, stop before the
//! connection does, or be ticked inside a call's context. A thread of our own has none of that.

use std::future::pending;
use std::io;
use std::sync::{Mutex, PoisonError, mpsc};

use tokio::runtime::{Builder, Handle};
use tokio::task::{JoinError, JoinHandle};

pub(crate) fn handle() -> io::Result<Handle> {
    static HANDLE: Mutex<Option<Handle>> = Mutex::new(None);
    let mut handle = HANDLE.lock().unwrap_or_else(PoisonError::into_inner);
    match &*handle {
        Some(handle) => Ok(handle.clone()),
        None => Ok(handle.insert(start()?).clone()),
    }
}

fn start() -> io::Result<Handle> {
    // Built on its thread: dropping it here, if the thread failed to start, would panic on tokio.
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().name("invocant-mcp".into()).spawn(move || {
        match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(sender.send(Ok(runtime.handle().clone())));
                runtime.block_on(pending())
            }
            Err(error) => drop(sender.send(Err(error))),
        }
    })?;
    receiver.recv().map_err(io::Error::other)?
}

/// Runs `future` on the thread, and drops it there if this future is dropped.
pub(crate) async fn run<F>(handle: &Handle, future: F) -> Result<F::Output, JoinError>
where
    F: Future<Output: Send> + Send + 'static,
{
    (&mut AbortOnDrop(handle.spawn(future)).0).await
}

struct AbortOnDrop<T>(JoinHandle<T>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
