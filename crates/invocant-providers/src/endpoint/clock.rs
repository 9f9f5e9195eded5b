//! The two timeouts of an exchange, on one timer.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_core::Stream;
use invocant_core::executor::{now, sleep};
use invocant_core::{BoxFuture, ModelError, ModelErrorKind};

use super::Endpoint;
use crate::ResponseBody;
use crate::wire::Result;

/// A body that is always ready gives way this often, so that a cancel or a timeout is seen.
const READS_PER_YIELD: u32 = 128;

/// The time is read only when the exchange has to wait, so time spent on a slow listener does not
/// count against the server. The timer is set again only when it fires.
pub(super) struct Clock {
    idle: Watch,
    content: Watch,
    timer: Option<BoxFuture<'static, ()>>,
    reads_without_wait: u32,
}

struct Watch {
    limit: Duration,
    /// When the wait began. `None` if something has come since.
    since: Option<Duration>,
}

impl Watch {
    fn remaining(&self, now: Duration) -> Duration {
        self.limit.saturating_sub(now.saturating_sub(self.since.unwrap_or(now)))
    }
}

impl Clock {
    pub(super) fn new(endpoint: &Endpoint, streams: bool) -> Self {
        let idle = if streams { endpoint.idle_timeout } else { Duration::MAX };
        Self {
            idle: Watch { limit: idle, since: None },
            content: Watch { limit: endpoint.content_timeout, since: None },
            timer: None,
            reads_without_wait: 0,
        }
    }

    pub(super) fn saw_content(&mut self) {
        self.content.since = None;
    }

    /// From now on, waits at most `limit` in all.
    pub(super) fn shorten(&mut self, limit: Duration) {
        self.content = Watch { limit: limit.min(self.content.limit), since: None };
        self.timer = None;
    }

    /// Waits for `future`, or for a timeout.
    pub(super) async fn wait<T>(&mut self, mut future: BoxFuture<'_, T>) -> Result<T> {
        poll_fn(|cx| {
            let polled = future.as_mut().poll(cx);
            self.watch(cx, polled)
        })
        .await
    }

    /// Passes on what the server's side gave, or else waits on the timer.
    fn watch<T>(&mut self, cx: &mut Context<'_>, polled: Poll<T>) -> Poll<Result<T>> {
        match polled {
            Poll::Ready(value) => {
                self.idle.since = None;
                Poll::Ready(Ok(value))
            }
            Poll::Pending => self.poll_timeout(cx).map(Err),
        }
    }

    pub(super) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut ResponseBody,
    ) -> Poll<Result<Option<Bytes>>> {
        self.reads_without_wait += 1;
        if self.reads_without_wait == READS_PER_YIELD {
            cx.waker().wake_by_ref();
            return self.poll_timeout(cx).map(Err);
        }
        let polled = Pin::new(body).poll_next(cx);
        self.watch(cx, polled).map(|piece| piece?.transpose())
    }

    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<ModelError> {
        self.reads_without_wait = 0;
        let mut time = now();
        self.idle.since.get_or_insert(time);
        self.content.since.get_or_insert(time);
        loop {
            let (idle, content) = (self.idle.remaining(time), self.content.remaining(time));
            if idle.is_zero() {
                return Poll::Ready(timed_out("nothing", self.idle.limit, "idle_timeout"));
            } else if content.is_zero() {
                return Poll::Ready(timed_out("no content", self.content.limit, "content_timeout"));
            }
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(idle.min(content))));
            ready!(timer.as_mut().poll(cx));
            self.timer = None;
            time = now();
        }
    }
}

fn timed_out(what: &str, limit: Duration, setting: &str) -> ModelError {
    let message =
        format!("the server sent {what} for {limit:?}: if it is only slow, raise {setting}");
    ModelError::new(ModelErrorKind::Timeout, message)
}
