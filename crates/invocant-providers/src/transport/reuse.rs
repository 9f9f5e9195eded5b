//! Sends a request again if it met a pooled connection that had died unseen, as one does when a
//! NAT forgets it. The pool may hold many more of those, so the second try opens a new connection.

use std::collections::HashSet;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem};

use bytes::Bytes;
use http::{Extensions, Request, Response};
use invocant_core::executor::now;

use super::network::causes;

/// A dead connection is refused within a round trip. One that breaks later had probably carried the
/// request to the server, so another try is a retry, which the loop must count.
const REFUSED_WITHIN: Duration = Duration::from_secs(5);
/// At least this many of the connections that answered last are remembered, and at most twice that.
const REMEMBERED: usize = 4096;

/// The two ends of a connection, which tell it from every other that is open.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Ends {
    pub(super) local: SocketAddr,
    pub(super) remote: SocketAddr,
}

impl Ends {
    fn of(extensions: &Extensions) -> Option<Self> {
        #[cfg(feature = "tokio")]
        if let Some(info) = extensions.get::<hyper_util::client::legacy::connect::HttpInfo>() {
            return Some(Self { local: info.local_addr(), remote: info.remote_addr() });
        }
        extensions.get().copied()
    }
}

/// Which connection a request is to use.
#[derive(Clone, Copy)]
pub(super) enum Connection {
    Pooled,
    New,
}

/// The connections that have answered before. hyper knows that too, and does not tell.
#[derive(Default)]
pub(super) struct Reuse(Mutex<Answered>);

#[derive(Default)]
struct Answered {
    newer: HashSet<Ends>,
    older: HashSet<Ends>,
}

impl Reuse {
    pub(super) async fn send<B, E: Error + 'static, F: Future<Output = Result<Response<B>, E>>>(
        &self,
        request: Request<Bytes>,
        send: impl Fn(Connection, Request<Bytes>) -> F,
    ) -> Result<Response<B>, E> {
        let began = now();
        match send(Connection::Pooled, request.clone()).await {
            Ok(response) => {
                Ends::of(response.extensions()).inspect(|&ends| self.remember(ends));
                return Ok(response);
            }
            Err(error) if self.was_dead(&error, now().saturating_sub(began)) => {}
            Err(error) => return Err(error),
        }
        // In a box, so that the common case does not carry room for it.
        Box::pin(send(Connection::New, request)).await
    }

    fn remember(&self, ends: Ends) {
        let mut answered = self.answered();
        if answered.newer.len() == REMEMBERED {
            answered.older = mem::take(&mut answered.newer);
        }
        answered.newer.insert(ends);
    }

    fn was_dead(&self, error: &(dyn Error + 'static), waited: Duration) -> bool {
        let mut extensions = Extensions::new();
        let mut went_unanswered = false;
        for cause in causes(error) {
            if let Some(error) = cause.downcast_ref::<hyper_util::client::legacy::Error>() {
                error.connect_info().inspect(|connection| connection.get_extras(&mut extensions));
            }
            // The system gives up on packets that nothing acknowledges or refuses.
            let kind = cause.downcast_ref().map(io::Error::kind);
            went_unanswered |= kind == Some(io::ErrorKind::TimedOut);
        }
        let answered = self.answered();
        let is_known = |ends| answered.newer.contains(&ends) || answered.older.contains(&ends);
        (waited < REFUSED_WITHIN || went_unanswered) && Ends::of(&extensions).is_some_and(is_known)
    }

    fn answered(&self) -> MutexGuard<'_, Answered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
