//! When to list a server's tools again, although it has reported no change.
//!
//! A call reads its tools without waiting, so the list has to be fresh beforehand. It is therefore
//! polled, with the backoff and the jitter that the protocol demands of that.

use std::future::pending;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::link::{Link, lock};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// For a server that can neither report a change nor say how long its list holds.
const GUESSED_LIFETIME: Duration = Duration::from_secs(10);
/// For an HTTP server with a session. It may have no stream to report on, or the stream may break.
const GUESSED_LIFETIME_IN_SESSION: Duration = Duration::from_secs(300);

/// Notes that the tools have just been listed, with this `ttlMs`.
pub(crate) fn note_listing(link: &Link, ttl_ms: Option<u64>) {
    let lifetime = match ttl_ms {
        // Zero is what servers send when their author has set nothing.
        None | Some(0) if link.is_subscribed.load(Relaxed) => None,
        Some(ttl) => Some(Duration::from_millis(ttl).clamp(SHORTEST_PAUSE, LONGEST_LIFETIME)),
        None if link.is_sessionless.load(Relaxed) => Some(GUESSED_LIFETIME),
        None => link.is_http.load(Relaxed).then_some(GUESSED_LIFETIME_IN_SESSION),
    };
    *lock(&link.stale_at) = lifetime.map(|lifetime| Instant::now() + lifetime);
}

pub(crate) fn note_failed_listing(link: &Link) {
    *lock(&link.stale_at) = Some(Instant::now() + GUESSED_LIFETIME);
}

pub(crate) fn is_stale(link: &Link) -> bool {
    lock(&link.stale_at).is_some_and(|at| at <= Instant::now())
}

/// Waits until the list is stale, and for longer the more `idle_polls` there have been in a row.
pub(crate) async fn next_poll(link: &Link, idle_polls: u32) {
    let Some(stale_at) = *lock(&link.stale_at) else { return pending().await };
    let pause = SHORTEST_PAUSE.saturating_mul(2_u32.saturating_pow(idle_polls)).min(LONGEST_PAUSE);
    let wait = pause.max(stale_at.saturating_duration_since(Instant::now()));
    let jitter = (RandomState::new().hash_one(()) % 100) as u32;
    sleep(wait + wait / 1000 * jitter).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_whose_changes_are_sure_to_be_reported_never_goes_stale() {
        for (is_http, is_subscribed, ttl_ms, goes_stale) in [
            (false, false, None, false),
            (true, false, None, true),
            (true, true, Some(0), false),
            (true, true, Some(5000), true),
        ] {
            let link = Link::new(String::new(), Vec::new(), false);
            link.is_http.store(is_http, Relaxed);
            link.is_subscribed.store(is_subscribed, Relaxed);
            note_listing(&link, ttl_ms);
            assert_eq!(lock(&link.stale_at).is_some(), goes_stale, "{is_http} {ttl_ms:?}");
        }
    }
}
