//! Following a session's call from any process.

mod follower;
mod story;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};

use self::follower::Follower;
pub use self::story::Update;
use super::session::SessionHandle;
use crate::BoxFuture;
use crate::error::SessionError;

impl SessionHandle {
    /// The last call's turn so far, from the user's message on, and then what it saves and streams.
    ///
    /// It follows the call from process to process, and waits while the call is abandoned. It ends when
    /// the call has ended or suspended, when its caller has dropped it, or when the session is edited or
    /// deleted. Watching never slows the call, and dropping the stream does not stop it.
    ///
    /// ```
    /// # use invocant_core::session::{SessionError, Update};
    /// # use invocant_core::{EventKind, Runtime};
    /// use futures::TryStreamExt;
    ///
    /// async fn print(runtime: &Runtime) -> Result<(), SessionError> {
    ///     let mut updates = runtime.session("ada").watch();
    ///     while let Some(update) = updates.try_next().await? {
    ///         if let Update::Event(EventKind::Text { text, .. }) = update {
    ///             print!("{text}");
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn watch(&self) -> Watch {
        let handle = self.clone();
        Watch(Some(Box::pin(async move { next(Follower::start(handle).await?).await })))
    }
}

type Next = Result<Option<(Update, Box<Follower>)>, SessionError>;

async fn next(follower: Option<Box<Follower>>) -> Next {
    let Some(mut follower) = follower else { return Ok(None) };
    Ok(follower.next().await?.map(|update| (update, follower)))
}

/// The [`Update`]s of one call, from [`SessionHandle::watch`]. It ends after an error.
#[must_use = "nothing is read until this is polled"]
pub struct Watch(Option<BoxFuture<'static, Next>>);

impl Stream for Watch {
    type Item = Result<Update, SessionError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(step) = &mut self.0 else { return Poll::Ready(None) };
        let step = ready!(step.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(step.transpose().map(|step| {
            let (update, follower) = step?;
            self.0 = Some(Box::pin(next(Some(follower))));
            Ok(update)
        }))
    }
}

impl FusedStream for Watch {
    fn is_terminated(&self) -> bool {
        self.0.is_none()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
