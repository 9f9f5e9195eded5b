//! Keeps a panic in one call's code from reaching the calls beside it.
//!
//! A loop runs the application's tools and callbacks, and drops them too. With these it can turn a
//! panic in any of those into an error of that one call.

use std::future::poll_fn;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

/// Runs `f`, and gives the panic's message if it panics.
///
/// # Errors
///
/// With that message.
pub fn catch<T>(f: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(f)).map_err(|payload| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload.downcast_ref::<&str>().unwrap_or(&"no message").to_string(),
    })
}

/// [`catch`] around every poll of `future`.
pub fn catch_future<F: Future>(
    mut future: Pin<&mut F>,
) -> impl Future<Output = Result<F::Output, String>> {
    poll_fn(move |cx| match catch(|| future.as_mut().poll(cx)) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
}

/// A value of the application's, whose destructor's panic goes no further.
///
/// A second panic while the first unwinds aborts the process, and smol aborts on any panic in the
/// destructor of a task. So each such value is dropped by itself, under its own [`catch`].
#[derive(Debug)]
pub struct Contained<T>(Option<T>);

impl<T> Contained<T> {
    /// Wraps `value`, which stays reachable by `Deref`, or as a future if it is one.
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for Contained<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is there until it is dropped")
    }
}

impl<F: Future + Unpin> Future for Contained<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.0.as_mut().map_or(Poll::Pending, |future| Pin::new(future).poll(cx))
    }
}

impl<T> Drop for Contained<T> {
    fn drop(&mut self) {
        drop(catch(|| self.0 = None));
    }
}
