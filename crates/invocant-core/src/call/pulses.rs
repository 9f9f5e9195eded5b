//! Hearing a store's pulses in a future.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use invocant_context::unwind::Contained;

use crate::store::Session;
use crate::store::inbox::{Inbox, Listener, Pulse, Role};
use crate::sync::Mutex;

pub(crate) struct Pulses {
    heard: Arc<Mutex<Heard>>,
    _listening: Contained<Box<dyn Any + Send + Sync>>,
}

/// Pulses may come out of order, so this keeps the highest of their numbers.
#[derive(Clone, Default)]
pub(crate) struct Heard {
    pub(crate) last: Pulse,
    pub(crate) count: u64,
    pub(crate) entries: u64,
    pub(crate) last_item: u64,
    pub(crate) last_piece: u64,
    pub(crate) is_gone: bool,
    waker: Option<Waker>,
}

impl Pulses {
    /// `on_gone` runs on the store's thread, even while nobody polls.
    pub(crate) fn listen(
        inbox: &dyn Inbox,
        session: Session<'_>,
        role: Role,
        on_gone: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let heard = Arc::<Mutex<Heard>>::default();
        let own = heard.clone();
        let on_pulse = move |pulse: Pulse| {
            let mut heard = own.lock();
            (heard.last, heard.count) = (pulse, heard.count + 1);
            heard.entries = heard.entries.max(pulse.entries());
            heard.last_item = heard.last_item.max(pulse.last_item());
            heard.last_piece = heard.last_piece.max(pulse.last_piece());
            heard.is_gone |= pulse.is_gone();
            let waker = heard.waker.take();
            drop(heard);
            if pulse.is_gone() {
                on_gone();
            }
            waker.into_iter().for_each(Waker::wake);
        };
        Self {
            heard,
            _listening: Contained::new(inbox.listen(Listener::new(
                session,
                role,
                Arc::new(on_pulse),
            ))),
        }
    }

    /// What has been heard. `waker` is woken by the next pulse.
    pub(crate) fn heard(&self, waker: Option<&Waker>) -> Heard {
        let mut heard = self.heard.lock();
        let earlier = heard.waker.take();
        let copy = heard.clone();
        heard.waker = waker.or(earlier.as_ref()).cloned();
        drop((heard, earlier));
        copy
    }
}
