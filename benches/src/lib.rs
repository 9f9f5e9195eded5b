//! The work that is measured, Invocant's and the floor's ways of doing it, and the instruments.
//!
//! `benches/peers` adds other libraries to the same [`Case`]s. `docs/performance.md` has the method.

pub mod cli;
pub mod files;
pub mod report;

mod floor;
pub mod ours;
mod poll;

pub mod bill;
pub mod calls;
pub mod chats;
pub mod children;
pub mod script;
pub mod stored;
pub mod wire;

/// One library's way of doing one piece of work, already set up.
pub trait Workload {
    /// Does the work so many times. This and [`settle`](Self::settle) are all that is measured.
    fn run(&mut self, times: usize);

    /// Ends whatever [`run`](Self::run) left waiting.
    fn settle(&mut self) {}

    /// Does the work once, and panics unless all that was sent and received is as prescribed.
    fn check(&mut self);
}

/// A [`Workload`] that is not set up yet.
pub struct Case {
    /// `side/work`, such as `invocant/text`.
    pub name: String,
    prepare: Box<dyn Fn() -> Box<dyn Workload> + Sync>,
}

impl Case {
    /// Names a workload.
    pub fn new<W: Workload + 'static>(
        side: &str,
        work: &str,
        prepare: impl Fn() -> W + Sync + 'static,
    ) -> Self {
        Self { name: format!("{side}/{work}"), prepare: Box::new(move || Box::new(prepare())) }
    }

    /// Sets it up.
    pub fn prepare(&self) -> Box<dyn Workload> {
        (self.prepare)()
    }
}

/// Every workload of Invocant and of the floor that needs no store.
pub fn cases() -> Vec<Case> {
    let mut cases = calls::cases::<ours::Invocant>("invocant");
    cases.extend(wire::cases::<ours::Chat>("invocant"));
    cases.extend(calls::cases::<floor::Floor>("floor"));
    cases.extend(poll::cases());
    cases
}

/// A tokio runtime on the calling thread.
pub fn current_thread() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
