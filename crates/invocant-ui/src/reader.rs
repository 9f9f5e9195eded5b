//! One response that streams.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::{Either, select};
use futures_util::stream;
use http::{HeaderValue, Response};
use invocant_core::store::{SessionInfo, SessionStatus};

use crate::body::{Body, Frames};
use crate::cursor::{Cursor, Encoder};
use crate::error::Error;
use crate::request::Protocol;
use crate::run::{Backend, Feed};
use crate::turn::{End, Stored};

/// Proxies close a connection that is silent for long, and only a write finds one that is dead.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How often the store is asked about a call that runs elsewhere.
const POLL: Duration = Duration::from_millis(500);
const COMMENT: &str = ":\n\n";

pub(crate) struct Reader {
    backend: Backend,
    feed: Arc<Feed>,
    encoder: Box<dyn Encoder>,
    cursor: Cursor,
    /// The start of the response, until that has been read.
    opening: Frames,
    has_ended: bool,
    /// Set if no task of this process keeps the feed up to date.
    follower: Option<Follower>,
}

struct Follower {
    session: String,
    /// Enough of the session's state to tell that it has not changed.
    seen: Option<(u64, SystemTime, SessionStatus, bool)>,
}

impl Reader {
    /// The reader gets every notice from now on, however late its response is first polled.
    pub(crate) fn new(backend: Backend, feed: Arc<Feed>, mut encoder: Box<dyn Encoder>) -> Self {
        feed.readers.fetch_add(1, Ordering::Relaxed);
        // Some servers send the headers only with the first bytes.
        let mut opening = Frames(COMMENT.to_owned());
        let cursor = encoder.begin(&feed.view(), &mut opening);
        Self { backend, feed, encoder, cursor, opening, has_ended: false, follower: None }
    }

    pub(crate) fn following(mut self, session: &str) -> Self {
        self.follower = Some(Follower { session: session.to_owned(), seen: None });
        self
    }

    pub(crate) fn into_response(self, protocol: Protocol) -> Response<Body> {
        let pieces = stream::unfold(self, async |mut reader| Some((reader.next().await?, reader)));
        let mut response = Body::new(pieces).into_response("text/event-stream");
        let headers = response.headers_mut();
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        if protocol == Protocol::AiSdk {
            headers.insert("x-vercel-ai-ui-message-stream", HeaderValue::from_static("v1"));
        }
        response
    }

    async fn next(&mut self) -> Option<Bytes> {
        let mut quiet = Duration::ZERO;
        while !self.has_ended {
            let changed = self.feed.changed.listen();
            let frames = self.catch_up();
            if !frames.is_empty() {
                return Some(frames.into());
            }
            let wait = if self.follower.is_some() { POLL } else { KEEP_ALIVE };
            if let Either::Right(_) = select(changed, self.backend.executor().sleep(wait)).await {
                quiet += wait;
            }
            if let Some(follower) = &mut self.follower
                && let Err(error) = follower.poll(&self.backend, &self.feed).await
            {
                self.feed.update(|view| view.end = Some(End::Failed(error)));
            }
            if quiet >= KEEP_ALIVE {
                return Some(COMMENT.into());
            }
        }
        None
    }

    fn catch_up(&mut self) -> String {
        let (view, mut out) = (self.feed.view(), mem::take(&mut self.opening));
        self.cursor.advance(&view, &mut *self.encoder, &mut out);
        self.has_ended = view.end.is_some();
        out.0
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.feed.readers.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Follower {
    async fn poll(&mut self, backend: &Backend, feed: &Feed) -> Result<(), Error> {
        let info = Stored::info(backend.store(), &self.session).await;
        let state =
            |it: SessionInfo| (it.message_count(), it.updated_at(), it.status(), it.is_abandoned());
        let now = info.map_err(|error| backend.hide(&error))?.map(state);
        if now.is_none() || now != self.seen {
            let stored = backend.read(&self.session).await?;
            feed.update(|view| view.follow(stored));
            self.seen = now;
        }
        Ok(())
    }
}
