//! Futures that run together inside one task.
//!
//! `FuturesUnordered` would not do. A future here can be polled the moment it is added, which starts a
//! reply's tools in the model's order, and a panic in one or in its destructor is contained.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Poll, Wake, Waker};

use invocant_context::unwind::catch;

use crate::BoxFuture;
use crate::sync::Mutex;

/// A fixed number of places, each of which runs one future at a time.
pub(crate) struct FutureSet<'a, T> {
    places: Vec<Place<'a, T>>,
    running: usize,
    woken: Arc<Mutex<Woken>>,
}

struct Place<'a, T> {
    future: Option<BoxFuture<'a, T>>,
    alarm: Arc<Alarm>,
}

#[derive(Default)]
struct Woken {
    keys: Vec<usize>,
    task: Option<Waker>,
}

/// One place's waker, so that a wake costs one poll however many futures there are.
struct Alarm {
    key: usize,
    is_listed: AtomicBool,
    woken: Arc<Mutex<Woken>>,
}

impl<'a, T> FutureSet<'a, T> {
    pub(crate) fn new(places: usize) -> Self {
        let woken = Arc::<Mutex<Woken>>::default();
        let alarm = |key| Alarm { key, is_listed: AtomicBool::new(false), woken: woken.clone() };
        let places = (0..places).map(|key| Place { future: None, alarm: Arc::new(alarm(key)) });
        Self { places: places.collect(), running: 0, woken }
    }

    pub(crate) fn len(&self) -> usize {
        self.running
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.running == 0
    }

    /// The keys of the futures that want a poll. The task is woken when there are more.
    pub(crate) fn take_woken(&self, cx: &Context<'_>) -> Vec<usize> {
        let mut woken = self.woken.lock();
        let (keys, earlier) = (mem::take(&mut woken.keys), woken.task.replace(cx.waker().clone()));
        drop(woken);
        drop(earlier);
        keys
    }

    /// Puts `future` in the place `key`, which must be free. It has yet to be polled.
    pub(crate) fn insert(&mut self, key: usize, future: BoxFuture<'a, T>) {
        debug_assert!(self.places[key].future.is_none());
        self.places[key].future = Some(future);
        self.running += 1;
    }

    /// Drops the future in the place `key`, if there is one.
    pub(crate) fn remove(&mut self, key: usize) {
        let future = self.places[key].future.take();
        self.running -= usize::from(future.is_some());
        drop(catch(|| drop(future)));
    }

    /// Gives the future's output or the message of its panic. With either, its place is free again.
    pub(crate) fn poll(&mut self, key: usize) -> Option<Result<T, String>> {
        let Place { future, alarm } = &mut self.places[key];
        alarm.is_listed.swap(false, AcqRel);
        let (running, waker) = (future.as_mut()?, Waker::from(alarm.clone()));
        let output = match catch(|| running.as_mut().poll(&mut Context::from_waker(&waker))) {
            Ok(Poll::Pending) => return None,
            Ok(Poll::Ready(output)) => Ok(output),
            Err(panic) => Err(panic),
        };
        self.remove(key);
        Some(output)
    }
}

impl<T> Drop for FutureSet<'_, T> {
    fn drop(&mut self) {
        // One at a time, since a second panic while the first unwinds would abort the process.
        for future in self.places.iter_mut().filter_map(|place| place.future.take()) {
            drop(catch(|| drop(future)));
        }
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
