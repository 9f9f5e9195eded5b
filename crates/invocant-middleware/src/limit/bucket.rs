//! A token bucket for each key, which holds a minute's allowance and refills evenly.
//!
//! An amount is kept as the time that the bucket takes to refill it. A request that must wait works
//! out its own time from those ahead of it and sleeps, so one that is no longer polled holds up
//! nobody. Whenever a request leaves the line or gives back what it drew, the first in line is woken
//! to work its time out again.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::select;
use invocant_core::middleware::{Attempt, Gate, Pass};
use invocant_core::{
    BoxFuture, CancellationToken, InvokeContext, ModelError, ModelErrorKind, Usage,
};

use super::key::KeyOf;
use super::rank::{Stage, next_number};

const MINUTE: Duration = Duration::from_secs(60);
/// With fewer buckets than this, it is not worth searching for full ones to remove.
const FEW_KEYS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Unit {
    Requests,
    Tokens,
}

pub(super) struct Buckets {
    pub(super) unit: Unit,
    pub(super) per_minute: u64,
    pub(super) key_of: KeyOf,
    rank: u64,
    keys: Mutex<Keys>,
}

#[derive(Default)]
struct Keys {
    buckets: HashMap<String, Bucket>,
    /// How many buckets remained after the full ones were last removed.
    kept: usize,
}

#[derive(Default)]
struct Bucket {
    /// When it is full again, if nothing more is drawn.
    full_at: Duration,
    /// What the sleeping requests mean to draw.
    awaited: Duration,
    /// Those requests in their order, each with the token that cuts its sleep short.
    line: BTreeMap<u64, CancellationToken>,
}

impl Bucket {
    fn wait_for(&self, amount: Duration, now: Duration) -> Duration {
        self.full_at.saturating_sub(now).saturating_add(amount).saturating_sub(MINUTE)
    }

    fn leave_line(&mut self, ticket: u64, amount: Duration) {
        self.line.remove(&ticket);
        self.awaited -= amount;
    }

    fn draw(&mut self, amount: Duration, now: Duration) {
        self.full_at = self.full_at.max(now).saturating_add(amount);
    }
}

impl Buckets {
    pub(super) fn new(unit: Unit, per_minute: u64, key_of: KeyOf) -> Self {
        let stage = if key_of.is_keyed() { Stage::KeyedRate } else { Stage::SharedRate };
        Self { unit, per_minute, key_of, rank: stage.new_rank(), keys: Mutex::default() }
    }

    /// Waits until the call's bucket holds `amount`, or is full, and takes it out.
    async fn draw<'a>(
        &'a self,
        amount: u64,
        context: &'a InvokeContext,
    ) -> Result<Draw<'a>, ModelError> {
        let (key, amount) = (self.key_of.key(context), self.refill_time(amount).min(MINUTE));
        let ticket = next_number();
        let mut draw = Draw { buckets: self, context, key, ticket, amount, state: State::Waiting };
        let mut alarm = CancellationToken::new();
        let mut wait = draw.update(|bucket, now| {
            bucket.awaited += amount;
            bucket.line.insert(ticket, alarm.clone());
            bucket.wait_for(bucket.awaited, now)
        });
        loop {
            if !wait.is_zero() {
                if context.deadline().is_some_and(|deadline| deadline.remaining() <= wait) {
                    return Err(self.too_late(wait));
                }
                select(alarm.cancelled(), context.sleep(wait)).await;
                alarm = CancellationToken::new();
            }
            // Those ahead may have used more than they said, so the bucket has the last word.
            wait = draw.update(|bucket, now| {
                let wait = bucket.wait_for(amount, now);
                if wait.is_zero() {
                    bucket.leave_line(ticket, amount);
                    bucket.draw(amount, now);
                } else {
                    bucket.line.insert(ticket, alarm.clone());
                }
                wait
            });
            if wait.is_zero() {
                draw.state = State::Drawn { used: Duration::ZERO };
                draw.wake_first();
                return Ok(draw);
            }
        }
    }

    fn refill_time(&self, amount: u64) -> Duration {
        let nanos = MINUTE.as_nanos() * u128::from(amount) / u128::from(self.per_minute);
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    fn too_late(&self, wait: Duration) -> ModelError {
        let unit = match self.unit {
            Unit::Requests => "requests",
            Unit::Tokens => "tokens",
        };
        let limit = self.per_minute;
        let message =
            format!("the limit of {limit} {unit} a minute has no room before the call's deadline");
        ModelError::new(ModelErrorKind::RateLimit, message).with_retry_after(wait)
    }
}

impl Gate for Buckets {
    fn enter<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<Pass<'a>, ModelError>> {
        Box::pin(async move {
            let amount = match self.unit {
                Unit::Requests => 1,
                Unit::Tokens => attempt.request().estimated_tokens(),
            };
            let mut draw = self.draw(amount, attempt.context()).await?;
            // An attempt that is never sent gives back all that it drew.
            Ok(Pass::new(move |used| used.into_iter().for_each(|usage| draw.note_sent(usage))))
        })
    }

    fn rank(&self) -> Option<u64> {
        Some(self.rank)
    }
}

/// One request's share of a bucket. Dropping it settles the difference from what was used.
struct Draw<'a> {
    buckets: &'a Buckets,
    context: &'a InvokeContext,
    key: String,
    ticket: u64,
    amount: Duration,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Waiting,
    Drawn { used: Duration },
}

impl Draw<'_> {
    fn note_sent(&mut self, usage: Usage) {
        let used = match self.buckets.unit {
            Unit::Requests => self.amount,
            Unit::Tokens => self.buckets.refill_time(usage.input_tokens() + usage.output_tokens()),
        };
        self.state = State::Drawn { used };
    }

    fn wake_first(&self) {
        let first = self.update(|bucket, _| bucket.line.values().next().cloned());
        first.inspect(CancellationToken::cancel);
    }

    fn update<T>(&self, change: impl FnOnce(&mut Bucket, Duration) -> T) -> T {
        let now = self.context.now();
        let mut keys = self.buckets.keys.lock().unwrap_or_else(PoisonError::into_inner);
        // A full bucket behaves like a new one, so it can be removed. Searching only when the
        // number of buckets has doubled keeps the average cost of an update constant.
        if keys.buckets.len() >= FEW_KEYS.max(2 * keys.kept) {
            keys.buckets.retain(|_, bucket| bucket.full_at > now || !bucket.line.is_empty());
            keys.kept = keys.buckets.len();
        }
        change(keys.buckets.entry(self.key.clone()).or_default(), now)
    }
}

impl Drop for Draw<'_> {
    fn drop(&mut self) {
        let drawn = self.amount;
        self.update(|bucket, now| match self.state {
            State::Waiting => bucket.leave_line(self.ticket, drawn),
            State::Drawn { used } if used > drawn => bucket.draw(used - drawn, now),
            State::Drawn { used } => bucket.full_at = bucket.full_at.saturating_sub(drawn - used),
        });
        self.wake_first();
    }
}
