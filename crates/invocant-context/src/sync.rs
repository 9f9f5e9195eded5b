//! Locks and atomics, which become loom's when the models in `tests/loom.rs` run.

#[cfg(invocant_loom)]
use loom::sync as primitives;
#[cfg(not(invocant_loom))]
use std::sync as primitives;

pub(crate) use primitives::MutexGuard;
pub(crate) use primitives::atomic::AtomicU8;

/// A mutex that ignores poison. No user code runs under one, so its data is always whole.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(primitives::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
