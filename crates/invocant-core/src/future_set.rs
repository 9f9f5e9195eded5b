//! Futures that run together inside one task.
//!
//! `FuturesUnordered` would not do. A future here is polled the moment it is added, which starts a
//! reply's tools in the model's order, and a panic in one's destructor is contained.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Poll, Wake, Waker};

use slab::Slab;

use crate::BoxFuture;
use crate::sync::Mutex;
use crate::unwind::catch;

pub(crate) struct FutureSet<'a, T> {
    futures: Slab<(BoxFuture<'a, T>, Arc<Alarm>)>,
    woken: Arc<Mutex<Woken>>,
}

#[derive(Default)]
struct Woken {
    keys: Vec<usize>,
    task: Option<Waker>,
}

/// One future's waker, so that a wake costs one poll however many futures there are.
struct Alarm {
    key: usize,
    is_listed: AtomicBool,
    woken: Arc<Mutex<Woken>>,
}

impl<'a, T> FutureSet<'a, T> {
    pub(crate) fn len(&self) -> usize {
        self.futures.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.futures.is_empty()
    }

    /// The keys of the futures that want a poll. The task is woken when there are more.
    pub(crate) fn take_woken(&self, cx: &Context<'_>) -> Vec<usize> {
        let mut woken = self.woken.lock();
        let (keys, earlier) = (mem::take(&mut woken.keys), woken.task.replace(cx.waker().clone()));
        drop(woken);
        drop(earlier);
        keys
    }

    /// Adds `future` and polls it. If it is ready, it leaves at once.
    pub(crate) fn start(&mut self, future: impl Future<Output = T> + Send + 'a) -> Option<T> {
        let (key, woken) = (self.futures.vacant_key(), self.woken.clone());
        let alarm = Arc::new(Alarm { key, is_listed: AtomicBool::new(false), woken });
        self.futures.insert((Box::pin(future), alarm));
        self.poll(key)
    }

    pub(crate) fn poll(&mut self, key: usize) -> Option<T> {
        let (future, alarm) = self.futures.get_mut(key)?;
        alarm.is_listed.swap(false, AcqRel);
        let waker = Waker::from(alarm.clone());
        let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) else {
            return None;
        };
        let finished = self.futures.remove(key);
        drop(catch(|| drop(finished)));
        Some(output)
    }
}

impl<T> Default for FutureSet<'_, T> {
    fn default() -> Self {
        Self { futures: Slab::new(), woken: Arc::default() }
    }
}

impl<T> Drop for FutureSet<'_, T> {
    fn drop(&mut self) {
        // One at a time, since a second panic while the first unwinds would abort the process.
        self.futures.drain().for_each(|future| drop(catch(|| drop(future))));
        // A waker that outlives its future must not keep the task alive.
        let task = self.woken.lock().task.take();
        drop(task);
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.is_listed.swap(true, AcqRel) {
            return;
        }
        let mut woken = self.woken.lock();
        woken.keys.push(self.key);
        let task = woken.task.take();
        drop(woken);
        task.into_iter().for_each(Waker::wake);
    }
}
