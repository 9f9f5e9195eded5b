//! Runs the open batch, concurrently and inside the call's own future.
//!
//! A tool call takes three steps: its hooks run, its start is saved, and it runs. The first and the
//! last are futures that know nothing of the log. Between them the dispatcher records what happened.
//!
//! A tool call that has to wait is *parked*. When an answer comes or a child ends, the dispatcher goes
//! through the batch again and takes up whatever can go on.

mod end;
mod start;

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use invocant_context::with_context;
use tracing::Instrument;

use super::agent::ActiveAgent;
use super::child_tools::end_of_wait;
use super::pause::{Arrivals, Lull};
use super::prepare::{self, Clearance};
use super::run::{Run, check};
use crate::call_state::CallState;
use crate::error::{Failure, ToolError};
use crate::future_set::FutureSet;
use crate::log::{Progress, Slot};
use crate::message::Content;
use crate::tool::{Effect, Tool};
use crate::tool_state;

/// Takes the batch as far as it can go. It stays open if some of it has to wait.
pub(super) async fn run_tools(agent: &mut ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    run.journal.deliver_results();
    run.end_step().await?;
    let calls = run.journal.state.batch.slots.len();
    run.tools = (0..calls).map(|_| None).collect();
    let mut dispatch = Dispatch {
        agent,
        run,
        futures: FutureSet::new(calls),
        scan: Scan::default(),
        starting: VecDeque::new(),
        yielded: BTreeSet::new(),
        is_scan_stale: false,
        lull: Lull::default(),
        arrivals: Arrivals::default(),
        failure: None,
    };
    poll_fn(|cx| dispatch.poll(cx)).await?;
    drop(dispatch);
    check(run.context())?;
    let call = run.journal.state.call.as_ref();
    call.map_or(Ok(()), |call| agent.follow_handoff(&call.setup, &run.reporter))
}

struct Dispatch<'a, 'r> {
    agent: &'a ActiveAgent,
    run: &'r mut Run,
    futures: FutureSet<'a, Result<Step<'a>, ToolError>>,
    scan: Scan,
    /// The calls whose start is recorded and not yet saved.
    starting: VecDeque<(usize, &'a Tool)>,
    /// The calls whose child has had its step of an engine's turn.
    yielded: BTreeSet<usize>,
    /// Whether a call that the scan has passed can go on.
    is_scan_stale: bool,
    lull: Lull,
    arrivals: Arrivals,
    /// After a failure nothing more starts, and what is running may finish.
    failure: Option<Failure>,
}

/// One pass through the batch, in the model's order.
#[derive(Default)]
struct Scan {
    /// The index of the next call to take up.
    next: usize,
    last_runs_alone: bool,
    has_parked: bool,
    /// Whether a call waits for background children, which steering cuts short.
    awaits_children: bool,
}

/// What one of a tool call's futures ends with, unless it fails.
enum Step<'a> {
    Cleared(&'a Tool, Clearance),
    Finished(Content),
}

impl<'a> Dispatch<'a, '_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        for index in self.futures.take_woken(cx) {
            self.advance(index);
        }
        loop {
            self.start_saved();
            while self.take_up_next() {
                self.start_saved();
            }
            let is_idle = self.futures.is_empty() && self.starting.is_empty();
            if is_idle && (self.is_stopping() || !self.run.journal.state.batch.is_open()) {
                return Poll::Ready(self.failure.take().map_or(Ok(()), Err));
            }
            if self.poll_news(cx) {
                (self.scan, self.lull) = Default::default();
                continue;
            }
            if is_idle && self.lull.poll(self.run, cx).is_ready() {
                return Poll::Ready(Ok(()));
            }
            if self.failure.is_some() {
                return Poll::Pending;
            }
            self.failure = ready!(self.run.poll_save(cx)).err();
            if self.failure.is_none() && self.starting.is_empty() {
                return Poll::Pending;
            }
        }
    }

    /// Whether something has happened that may let a parked call go on.
    fn poll_news(&mut self, cx: &mut Context<'_>) -> bool {
        let has_news = self.run.poll_news(self.agent, cx);
        let is_steered = self.scan.awaits_children && self.arrivals.poll(self.run, cx);
        std::mem::take(&mut self.is_scan_stale) || has_news || is_steered
    }

    fn is_stopping(&self) -> bool {
        self.failure.is_some() || self.run.context().is_cancelled()
    }

    fn slot(&self, index: usize) -> &Slot {
        &self.run.journal.state.batch.slots[index]
    }

    /// Takes up the next call, unless there is none or it has to let others finish first.
    fn take_up_next(&mut self) -> bool {
        let (index, limits) = (self.scan.next, &self.agent.agent.0.limits);
        let state = &self.run.journal.state;
        let Some(slot) = state.batch.slots.get(index) else { return false };
        if slot.is_finished() {
            self.scan.next += 1;
            return true;
        }
        let call = prepare::real_call(self.agent, &slot.call);
        let tool = self.agent.tool(call.name());
        let runs_alone = limits.tool_concurrency == 1 || tool.is_some_and(|tool| tool.0.sequential);
        let is_under_way = self.run.tools[index].is_some();
        // The order that such a tool is promised also holds across a wait for an answer.
        let busy = self.futures.len() + self.starting.len();
        let is_held_up = if runs_alone || self.scan.last_runs_alone {
            busy > 0 || self.scan.has_parked
        } else {
            busy >= limits.tool_concurrency
        };
        if is_held_up && !is_under_way || self.is_stopping() {
            return false;
        }
        (self.scan.next, self.scan.last_runs_alone) = (index + 1, runs_alone);
        let is_wait = slot.progress == Progress::ChildrenWait
            && tool.is_some_and(|tool| tool.0.effect == Some(Effect::WaitForChildren));
        let waits = match is_wait {
            true => end_of_wait(self.run, slot.changed_arguments().unwrap_or(call.arguments()))
                .is_none(),
            false => slot.is_waiting() || self.yielded.contains(&index),
        };
        if is_under_way {
            return true;
        }
        if waits {
            self.scan.awaits_children |= is_wait;
            self.park(index);
        } else {
            self.take_up(index, call, tool);
        }
        true
    }

    fn give_up(&mut self, index: usize) {
        let result = self.run.journal.state.result_if_given_up(self.slot(index));
        self.run.finish_tool(index, result, None);
    }

    /// Sets a call aside until it can go on.
    fn park(&mut self, index: usize) {
        self.scan.has_parked = true;
        let Some(live) = self.run.tools[index].take() else { return };
        tool_state::end_progress(&live.context);
        let (top, batch) =
            (CallState::topmost(self.run.context()), self.run.journal.state.batch.id);
        if let Some((top, batch)) = top.zip(batch) {
            top.parked.lock().get_or_insert_default().0.insert((batch, index));
        }
    }

    /// Whether this invocation has taken the call up before. Its listener then knows of the call.
    fn was_parked(&self, index: usize) -> bool {
        let (slot, batch) = (self.slot(index), self.run.journal.state.batch.id);
        let top =
            CallState::topmost(self.run.context()).filter(|_| slot.starts > 0 || slot.waits > 0);
        top.zip(batch).is_some_and(|(top, batch)| {
            top.parked.lock().as_ref().is_some_and(|parked| parked.0.contains(&(batch, index)))
        })
    }

    /// Polls one of a tool call's futures for the first time, inside its context and span.
    fn launch(
        &mut self,
        index: usize,
        step: impl Future<Output = Result<Step<'a>, ToolError>> + Send + 'a,
    ) {
        let Some(live) = &self.run.tools[index] else { return };
        let (context, span) = (live.context.clone(), live.span.clone());
        self.futures.insert(index, Box::pin(with_context(context, step.instrument(span))));
        self.advance(index);
    }

    /// Polls a tool call's future, and acts on what it ends with.
    fn advance(&mut self, index: usize) {
        let Some(step) = self.futures.poll(index) else { return };
        match step.map_err(|panic| ToolError::from(format!("panicked: {panic}"))).flatten() {
            Ok(Step::Cleared(..)) if self.is_stopping() => {}
            Ok(Step::Cleared(tool, clearance)) => self.act_on(index, tool, clearance),
            Ok(Step::Finished(content)) => self.finish(index, Ok(content)),
            Err(error) => self.finish(index, Err(error)),
        }
    }
}
