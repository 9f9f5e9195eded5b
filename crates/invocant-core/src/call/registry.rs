//! The calls that are running, for shutdown and for the runtime's totals.
//!
//! Each thread enters its calls in a shard of its own, and a call takes that lock only to start and
//! to end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slab::Slab;

use crate::context::Environment;
use crate::id::CallId;
use crate::metrics::{Metrics, Totals};
use crate::sync::Mutex;
use crate::token::CancellationToken;

const SHARDS: usize = if cfg!(invocant_loom) { 1 } else { 32 };

pub(crate) struct Registry(Vec<Arc<Shard>>);

#[repr(align(128))]
pub(crate) struct Shard {
    pub(crate) environment: Arc<Environment>,
    pub(crate) totals: Arc<Totals>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    admission: Admission,
    calls: Slab<(CallId, CancellationToken)>,
    /// The calls that ended during a shutdown without the store's confirmation.
    unsaved: Vec<CallId>,
    /// Fired when the last call leaves.
    emptied: Option<CancellationToken>,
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
    shard: Arc<Shard>,
    key: usize,
}

impl Registry {
    pub(crate) fn new(environment: impl Fn() -> Environment) -> Self {
        let shard = |_| Shard {
            environment: Arc::new(environment()),
            totals: Arc::default(),
            state: Mutex::default(),
        };
        Self((0..SHARDS).map(shard).map(Arc::new).collect())
    }

    pub(crate) fn local_shard(&self) -> &Arc<Shard> {
        static THREADS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        &self.0[INDEX.with(|index| *index)]
    }

    pub(crate) fn totals(&self) -> Metrics {
        self.0.iter().fold(Metrics::default(), |sum, shard| sum + shard.totals.0.read())
    }

    pub(crate) fn restrict(&self, admission: Admission) {
        for shard in &self.0 {
            let mut state = shard.state.lock();
            state.admission = state.admission.max(admission);
        }
    }

    pub(crate) fn is_restricted(&self) -> bool {
        self.local_shard().state.lock().admission > Admission::All
    }

    pub(crate) fn running(&self) -> Vec<(CallId, CancellationToken)> {
        let of = |shard: &Arc<Shard>| {
            Vec::from_iter(shard.state.lock().calls.iter().map(|(_, call)| call.clone()))
        };
        self.0.iter().flat_map(of).collect()
    }

    pub(crate) fn unsaved(&self) -> Vec<CallId> {
        self.0.iter().flat_map(|shard| shard.state.lock().unsaved.clone()).collect()
    }

    /// Waits until one pass over the shards finds no call.
    pub(crate) async fn emptied(&self) {
        while let Some(emptied) = self.0.iter().find_map(|shard| shard.emptied()) {
            emptied.cancelled().await;
        }
    }
}

impl Shard {
    pub(crate) fn admit(
        self: &Arc<Self>,
        id: CallId,
        token: &CancellationToken,
        is_nested: bool,
    ) -> Option<Registration> {
        let mut state = self.state.lock();
        let is_admitted =
            state.admission <= if is_nested { Admission::Nested } else { Admission::All };
        is_admitted.then(|| Registration {
            shard: self.clone(),
            key: state.calls.insert((id, token.clone())),
        })
    }

    fn emptied(&self) -> Option<CancellationToken> {
        let mut state = self.state.lock();
        (!state.calls.is_empty()).then(|| state.emptied.get_or_insert_default().clone())
    }
}

impl Registration {
    /// Notes for a shutdown's report, if one has begun, that the store may lack this call's end.
    pub(crate) fn note_unsaved(&self) {
        let state = &mut *self.shard.state.lock();
        if state.admission != Admission::All {
            state.unsaved.extend(state.calls.get(self.key).map(|(id, _)| *id));
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = self.shard.state.lock();
        let call = state.calls.try_remove(self.key);
        let is_empty = state.calls.is_empty();
        let emptied = state.emptied.take_if(|_| is_empty);
        if is_empty && state.calls.capacity() > 64 {
            state.calls = Slab::new();
        }
        drop(state);
        drop(call);
        emptied.inspect(CancellationToken::cancel);
    }
}
