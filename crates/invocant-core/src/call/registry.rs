//! The calls that are running, for a shutdown to wait on.

use std::collections::BTreeSet;
use std::sync::Arc;

use invocant_context::{CallId, CancellationToken, OpenCall};
use slab::Slab;

use crate::sync::Mutex;

/// Clones are the same registry. A call takes its lock only to start and to end.
#[derive(Clone, Default)]
pub(crate) struct Registry(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    admission: Admission,
    calls: Slab<RunningCall>,
    /// The calls that ended during a shutdown without the store's confirmation.
    unsaved: BTreeSet<CallId>,
    /// Fired when the last call leaves.
    emptied: Option<CancellationToken>,
}

#[derive(Clone)]
pub(crate) struct RunningCall {
    pub(crate) call: Arc<OpenCall>,
    pub(crate) is_stored: bool,
}

/// Which calls may start. It only ever moves down this list.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Admission {
    #[default]
    All,
    /// Those started inside a running call, which could not finish without them.
    Nested,
    None,
}

/// A call's place in the registry, which it leaves when this is dropped.
pub(crate) struct Registration {
    registry: Registry,
    key: usize,
}

impl Registry {
    pub(crate) fn admit(&self, call: RunningCall, is_nested: bool) -> Option<Registration> {
        let mut state = self.0.lock();
        let is_admitted =
            state.admission <= if is_nested { Admission::Nested } else { Admission::All };
        is_admitted.then(|| Registration { registry: self.clone(), key: state.calls.insert(call) })
    }

    pub(crate) fn restrict(&self, admission: Admission) {
        let mut state = self.0.lock();
        state.admission = state.admission.max(admission);
    }

    pub(crate) fn is_restricted(&self) -> bool {
        self.0.lock().admission > Admission::All
    }

    pub(crate) fn running(&self) -> Vec<RunningCall> {
        self.0.lock().calls.iter().map(|(_, call)| call.clone()).collect()
    }

    pub(super) fn has(&self, id: CallId) -> bool {
        self.0.lock().calls.iter().any(|(_, running)| running.call.id() == id)
    }

    pub(crate) fn unsaved(&self) -> Vec<CallId> {
        self.0.lock().unsaved.iter().copied().collect()
    }

    /// Waits until no call runs.
    pub(crate) async fn emptied(&self) {
        let signal = || {
            let mut state = self.0.lock();
            (!state.calls.is_empty()).then(|| state.emptied.get_or_insert_default().clone())
        };
        while let Some(emptied) = signal() {
            emptied.cancelled().await;
        }
    }
}

impl Registration {
    /// Notes for a shutdown's report, if one has begun, that the store may lack this call's end.
    pub(crate) fn note_unsaved(&self) {
        let state = &mut *self.registry.0.lock();
        let id = state.calls.get(self.key).map(|running| running.call.id());
        state.unsaved.extend(id.filter(|_| state.admission != Admission::All));
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = self.registry.0.lock();
        let call = state.calls.try_remove(self.key);
        let is_empty = state.calls.is_empty();
        let emptied = state.emptied.take_if(|_| is_empty);
        // A burst of calls must not leave its memory behind.
        if is_empty && state.calls.capacity() > 64 {
            state.calls = Slab::new();
        }
        drop(state);
        drop(call);
        emptied.inspect(CancellationToken::cancel);
    }
}
