//! A tool's timeout, which counts only the time that was the tool's own.
//!
//! A tool runs inside its call's future. While that is not polled, as when a stream's reader pauses,
//! the tool cannot go on, and one timer over the whole limit would blame it for the pause. So the
//! limit is measured in slices. A slice whose end is seen late counts for no more than its length,
//! if the tool was ready to go on meanwhile. A pause then costs a tool one slice at most, and a tool
//! that hangs still times out on time.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use invocant_context::InvokeContext;
use invocant_context::time::{now, sleep};

use crate::sync::Mutex;
use crate::tool_state::time_waited_for_reader;

/// A longer limit counts as this, which is the longest sleep that an executor is asked for.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const SLICES: u32 = 16;

/// The output of `tool`, or `None` once it has had `limit` of its own time. It is dropped first.
pub(crate) async fn within_own_time<F: Future + Unpin>(
    limit: Duration,
    mut tool: F,
) -> Option<F::Output> {
    let context = InvokeContext::try_current();
    let waited = || context.as_ref().map_or(Duration::ZERO, time_waited_for_reader);
    let alarm = Arc::new(Alarm::default());
    let waker = Waker::from(alarm.clone());
    let mut left = limit.min(LONGEST_SLEEP);
    // Whole milliseconds, since timers round up to those and the errors would add up.
    let longest = Duration::from_millis((left / SLICES).as_millis() as u64 + 1);
    loop {
        let (slice, start, waited_before) = (left.min(longest), now(), waited());
        let (mut timer, mut busy, mut was_ready) = (sleep(slice), Duration::ZERO, false);
        let output = poll_fn(|cx| {
            let earlier = alarm.task.lock().replace(cx.waker().clone());
            drop(earlier);
            was_ready = alarm.has_rung.swap(false, AcqRel);
            let polled = now();
            if let Poll::Ready(output) = Pin::new(&mut tool).poll(&mut Context::from_waker(&waker))
            {
                return Poll::Ready(Some(output));
            }
            busy += now().saturating_sub(polled);
            Pin::new(&mut timer).poll(cx).map(|()| None)
        });
        if let Some(output) = output.await {
            return Some(output);
        }
        let passed = now().saturating_sub(start).max(slice);
        let own = passed.saturating_sub(waited().saturating_sub(waited_before));
        // A tool that blocks its thread has made the slice late by itself.
        left = left.saturating_sub(if was_ready { own.min(slice).max(busy) } else { own });
        if left.is_zero() {
            return None;
        }
    }
}

/// The tool's own waker, which tells its wakes from the timer's.
#[derive(Default)]
struct Alarm {
    has_rung: AtomicBool,
    task: Mutex<Option<Waker>>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.swap(true, AcqRel);
        let task = self.task.lock().take();
        task.into_iter().for_each(Waker::wake);
    }
}
