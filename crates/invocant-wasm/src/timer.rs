//! The host's clock and timers, by the globals that pages, workers and Node all have.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use wasm_bindgen::prelude::{Closure, JsValue, wasm_bindgen};

/// `setTimeout` fires at once for anything longer, which is about 25 days.
const LONGEST_MILLISECONDS: u128 = i32::MAX as u128;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &Closure<dyn FnMut()>, milliseconds: f64) -> JsValue;

    #[wasm_bindgen(js_name = clearTimeout)]
    fn clear_timeout(id: &JsValue);

    #[wasm_bindgen(js_namespace = performance, js_name = now)]
    fn performance_now() -> f64;
}

pub(crate) fn now() -> Duration {
    thread_local!(static LATEST: Cell<Duration> = const { Cell::new(Duration::ZERO) });
    // In workerd this is the wall clock, which can be set back.
    let now = Duration::from_micros((performance_now() * 1000.0) as u64).max(LATEST.get());
    LATEST.set(now);
    now
}

/// Is ready once the host's timer has fired and [`now`] has reached the end. Dropping it clears the
/// host's timer, which would keep Node or a worker's request alive.
pub(crate) struct Timer {
    end: Duration,
    id: JsValue,
    callback: Closure<dyn FnMut()>,
    alarm: Rc<Alarm>,
}

#[derive(Default)]
struct Alarm {
    has_fired: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Timer {
    pub(crate) fn after(duration: Duration) -> Self {
        let alarm = Rc::new(Alarm::default());
        let shared = alarm.clone();
        let callback = Closure::new(move || {
            shared.has_fired.set(true);
            shared.waker.take().into_iter().for_each(Waker::wake);
        });
        let end = now().saturating_add(duration);
        Self { end, id: set(&callback, duration), callback, alarm }
    }
}

fn set(callback: &Closure<dyn FnMut()>, duration: Duration) -> JsValue {
    set_timeout(callback, duration.as_micros().div_ceil(1000).min(LONGEST_MILLISECONDS) as f64)
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.alarm.has_fired.get() {
            let remaining = self.end.saturating_sub(now());
            if remaining.is_zero() {
                return Poll::Ready(());
            }
            // Hosts round their timers and their clock differently, and a long wait is in parts.
            self.alarm.has_fired.set(false);
            self.id = set(&self.callback, remaining);
        }
        self.alarm.waker.set(Some(cx.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        clear_timeout(&self.id);
    }
}
