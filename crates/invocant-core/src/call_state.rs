//! What the loop keeps in the slot of a call's context.

use std::any::Any;
use std::collections::BTreeSet;
use std::iter::successors;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};

use invocant_context::{Hook, InvokeContext, InvokeStatus, Values};

use crate::listener::Listener;
use crate::log::BatchId;
use crate::mail::Mail;
use crate::price::Prices;
use crate::sync::Mutex;

/// WebAssembly with no operating system has no clock, unless an executor brings one.
const HAS_SYSTEM_CLOCK: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));

pub(crate) struct CallState {
    /// In a child, the context that it was started from.
    pub(crate) parent: Option<InvokeContext>,
    /// Weak, since a context can outlive its call and a callback can hold a context.
    pub(crate) listener: Weak<Listener>,
    pub(crate) hears_children: bool,
    /// How many calls stand above it.
    pub(crate) depth: u8,
    /// See [`count_step`](Self::count_step).
    pub(crate) steps: AtomicU32,
    /// The sessions that this call and its callers hold.
    pub(crate) held: Vec<String>,
    pub(crate) checks: Mutex<Checks>,
    pub(crate) mail: Mail,
    pub(crate) values: Values,
    /// In a topmost call, the tool calls at any depth that have been taken up and then had to wait.
    pub(crate) parked: Mutex<Option<Box<Parked>>>,
    /// Whether an executor polls it, and not its caller.
    pub(crate) is_task: AtomicBool,
    /// Its runtime, whose type this module does not know.
    pub(crate) runtime: Weak<dyn Any + Send + Sync>,
    pub(crate) prices: Option<Arc<Prices>>,
    pub(crate) traces_contents: bool,
}

/// Tool calls, each by its batch and its index there.
#[derive(Default)]
pub(crate) struct Parked(pub(crate) BTreeSet<(BatchId, usize)>);

/// What limits a call's tools beside its context's hooks, and so also limits its children's.
#[derive(Clone, Default)]
pub(crate) struct Checks {
    /// The hooks of the call's agents, and of the agents above it.
    pub(crate) hooks: Vec<Hook>,
    pub(crate) hidden_tools: Vec<String>,
}

impl CallState {
    /// `None` for a context that belongs to no agent's call.
    pub(crate) fn of(context: &InvokeContext) -> Option<&Self> {
        context.slot()
    }

    /// Counts a request to a model, and gives the count. Children share their topmost parent's, and
    /// a nested call starts from its caller's, so that no shape of calls keeps it low.
    pub(crate) fn count_step(context: &InvokeContext) -> u32 {
        Self::topmost(context).map_or(0, |top| top.steps.fetch_add(1, Relaxed).wrapping_add(1))
    }

    /// The call itself, or the one at the top of its tree if it is a child.
    pub(crate) fn topmost(context: &InvokeContext) -> Option<&Self> {
        successors(Self::of(context), |call| Self::of(call.parent.as_ref()?)).last()
    }
}

/// The contexts that a child and the calls above it were started from, nearest first.
pub(crate) fn parents(context: &InvokeContext) -> impl Iterator<Item = &InvokeContext> {
    fn parent(context: &InvokeContext) -> Option<&InvokeContext> {
        CallState::of(context)?.parent.as_ref()
    }
    successors(parent(context), |context| parent(context))
}

pub(crate) fn is_below_handed_over(context: &InvokeContext) -> bool {
    let mut tokens = parents(context).filter_map(InvokeContext::token);
    tokens.any(|token| token.status() == InvokeStatus::HandedOver)
}

/// Whether the call has been cancelled, or its time is up.
pub(crate) fn is_over(context: &InvokeContext) -> bool {
    context.is_cancelled()
        || context.deadline().is_some_and(|deadline| deadline.remaining().is_zero())
}

pub(crate) fn prices(context: &InvokeContext) -> Option<&Prices> {
    CallState::of(context)?.prices.as_deref()
}

pub(crate) fn traces_contents(context: &InvokeContext) -> bool {
    CallState::of(context).is_some_and(|call| call.traces_contents)
}

/// Whether a sleep in this context would ever end.
pub(crate) fn has_clock(context: &InvokeContext) -> bool {
    HAS_SYSTEM_CLOCK || context.executor().is_some()
}
