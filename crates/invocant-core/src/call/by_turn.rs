//! A call that runs one turn at a time, for an engine that gives each turn to any of its workers.
//!
//! The engine may run a turn twice, since it cannot tell a dead worker from a lost result. So the
//! log has the call's key, by which a turn knows that its message is there already, and the number
//! of steering messages that the call has taken.

use std::fmt;
use std::sync::Arc;

use super::run::{Run, check};
use crate::error::{Failure, InvokeErrorKind};
use crate::log::{CallRecord, Fact, Status, TurnRecord};
use crate::message::{Content, ToolResult};

/// One turn of a call that is spread over many invocations, for
/// [`Invocation::turn`](crate::Invocation::turn). It is for those who connect a workflow engine or
/// a job queue, as `invocant-temporal` does.
///
/// A turn is one request to the model and the tools that it calls. If the call has more to do, the
/// invocation then fails as [`Yielded`](InvokeErrorKind::Yielded). Turn limits, usage and budget go
/// on in the next one, also after a failure. A timeout is for one turn, and the result's
/// conversation starts at the last cut.
///
/// Any turn may be run again. The message, the notes and each steering message enter the log once,
/// and a call that has completed gives its answer again. A turn with answers only saves them.
///
/// ```
/// # use invocant_core::engine::Turn;
/// # use invocant_core::{Agent, Invocation, InvokeErrorKind, Reply, Runtime, Tool, ToolError};
/// # futures::executor::block_on(async {
/// # let model = invocant_testing::ScriptedModel::new([Reply::tool_call("find", "{}"), Reply::text("Here.")]);
/// # let find = Tool::new("find", "Find it", |(): ()| async { Ok::<_, ToolError>("found") });
/// # let agent = Agent::builder("support", model).tool(find).build()?;
/// # let runtime = Runtime::builder().agent(agent).history(invocant_core::store::InMemoryStore::new()).build()?;
/// let mut steered = None;
/// let output = loop {
///     let turn = Turn::new("job-7").after(steered);
///     let invocation = Invocation::new("support", "Where is order 7?").session_id("ada").turn(turn);
///     match runtime.invoke(invocation).await {
///         Err(error) if error.kind() == InvokeErrorKind::Yielded => steered = error.steering_taken(),
///         result => break result?,
///     }
/// };
/// assert_eq!(output.total_metrics().llm_calls(), 2);
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
#[must_use = "a turn does nothing until it is given to an invocation"]
pub struct Turn {
    key: String,
    steered: Option<u64>,
    steering: Vec<Content>,
    stops: bool,
    /// Whether the log had this call when the turn started.
    is_continuing: bool,
    /// Whether the turn has asked the model or run tools.
    has_worked: bool,
}

impl Turn {
    /// A turn of the call that `key` names. No other call in the session may have that key.
    pub fn new(key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            steered: None,
            steering: Vec::new(),
            stops: false,
            is_continuing: false,
            has_worked: false,
        }
    }

    /// Goes on after an earlier turn, given its [`steering_taken`](crate::InvokeError::steering_taken).
    ///
    /// `Some` says that the log has the call. The invocation then no longer needs its message, and
    /// it fails as [`Superseded`](InvokeErrorKind::Superseded) if the session's last call is another.
    pub fn after(self, steering_taken: Option<u64>) -> Self {
        Self { steered: steering_taken, ..self }
    }

    /// Gives the steering messages that follow those which [`after`](Self::after) counts. They enter
    /// the conversation before the next request, and reopen a call that has completed if it has
    /// turns left. One that a guardrail refuses counts as taken, and comes back in `undelivered()`.
    pub fn steering(self, messages: impl IntoIterator<Item: Into<Content>>) -> Self {
        Self { steering: messages.into_iter().map(Into::into).collect(), ..self }
    }

    /// Makes this the call's last turn, which runs nothing. It gives up what waits, so that the
    /// session can take a new message, and ends as [`Cancelled`](InvokeErrorKind::Cancelled).
    pub fn stop(self) -> Self {
        Self { stops: true, ..self }
    }

    /// The call's steering message with this number, if this turn was given it.
    fn steer(&self, number: u64) -> Option<Content> {
        let index = number.checked_sub(self.steered.unwrap_or(0))?;
        self.steering.get(usize::try_from(index).ok()?).cloned()
    }

    fn is_of(&self, call: &CallRecord) -> bool {
        call.turn.as_ref().is_some_and(|turn| turn.key == self.key)
    }
}

/// Leaves out the messages, which do not belong in a log.
impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("key", &self.key)
            .field("steered", &self.steered)
            .finish_non_exhaustive()
    }
}

/// Looks for the turn's call in the log, and drops the input that is there already.
pub(super) async fn find_call(run: &mut Run) -> Result<(), Failure> {
    let (input, ledger) = (&mut run.input, &run.journal.ledger);
    let Some(turn) = &mut input.turn else { return Ok(()) };
    if ledger.session.is_none() {
        return Err(InvokeErrorKind::InvalidInput
            .because("a call that runs turn by turn needs a session id, and a history store"));
    }
    turn.is_continuing = ledger.state.call.as_ref().is_some_and(|call| turn.is_of(call));
    let was_here =
        |fact: &Fact| matches!(fact, Fact::Began(call) | Fact::Resumed(call) if turn.is_of(call));
    if turn.is_continuing {
        // Answers that came with the message were for the call before this one.
        if input.message.take().is_some() && turn.steered.is_none() {
            input.answers.clear();
        }
        input.notes.clear();
    } else if turn.steered.is_some() || ledger.facts.iter().any(|placed| was_here(&placed.fact)) {
        input.message = None;
        return Err(InvokeErrorKind::Superseded.because(
            "the call is no longer its session's last: another has begun there, the session was \
             rewound or deleted, or this runtime has another store than the turn before",
        ));
    }
    if turn.stops { stop(run).await } else { Ok(()) }
}

async fn stop(run: &mut Run) -> Result<(), Failure> {
    let state = run.journal.state();
    let is_unfinished =
        state.batch.is_open() || matches!(state.status, Status::Running | Status::Suspended);
    if let Some(mut call) = state.call.clone().filter(|_| is_continuing(run)) {
        run.count_on_from(&mut call);
        if is_unfinished {
            give_up_tools(run);
            run.journal.record(Fact::Ended {
                is_completed: false,
                error: None,
                text: String::new(),
                used: None,
            });
            run.end_step().await?;
        }
    }
    run.context().token().inspect(|token| token.cancel_with("it was told to stop"));
    check(run.context())
}

fn give_up_tools(run: &mut Run) {
    run.journal.deliver_results();
    for (index, slot) in run.journal.state().batch.slots.clone().into_iter().enumerate() {
        let result = match slot.pending().next() {
            _ if slot.is_finished() => continue,
            Some(_) if slot.starts > 0 => ToolResult::interrupted(&slot.call),
            Some(_) => ToolResult::not_run(&slot.call),
            None => slot.result_so_far(),
        };
        run.finish_tool(index, result, None);
    }
}

/// Whether this invocation is a further turn of the log's last call.
pub(super) fn is_continuing(run: &Run) -> bool {
    run.input.turn.as_ref().is_some_and(|turn| turn.is_continuing)
}

/// What the log keeps of a turn whose call it does not have yet.
pub(super) fn new_record(run: &Run) -> Option<Box<TurnRecord>> {
    let turn = run.input.turn.as_ref().filter(|turn| !turn.is_continuing)?;
    Some(Box::new(TurnRecord {
        engine: "an engine".into(),
        key: turn.key.clone(),
        steered: 0,
        refused: Vec::new(),
    }))
}

/// How many steering messages the turn's call has taken, if it is the log's last.
pub(super) fn steered(run: &Run) -> Option<u64> {
    logged(run).map(|(_, record)| record.steered)
}

fn logged(run: &Run) -> Option<(&Turn, &TurnRecord)> {
    let (turn, call) = run.input.turn.as_deref().zip(run.journal.state().call.as_ref())?;
    Some((turn, call.turn.as_deref().filter(|_| turn.is_of(call))?))
}

/// The first of the turn's steering messages that the log has not counted.
pub(super) fn next_steer(run: &Run) -> Option<Content> {
    let (turn, record) = logged(run)?;
    turn.steer(record.steered)
}

/// The turn's steering messages that a guardrail has refused, in this attempt or an earlier one.
pub(super) fn refused(run: &Run) -> Vec<Content> {
    let Some((turn, record)) = logged(run) else { return Vec::new() };
    record.refused.iter().filter_map(|number| turn.steer(*number)).collect()
}

pub(super) fn count_steer(run: &mut Run, is_refused: bool) {
    let known = run.input.turn.as_ref().and_then(|turn| turn.steered).unwrap_or(0);
    let stays_ended = is_refused && run.journal.state().status == Status::Completed;
    record(run, |turn| {
        turn.refused.retain(|number| *number >= known);
        turn.refused.extend(is_refused.then_some(turn.steered));
        turn.steered = turn.steered.saturating_add(1);
    });
    if stays_ended {
        run.journal.record(Fact::Ended {
            is_completed: true,
            error: None,
            text: String::new(),
            used: None,
        });
    }
}

/// Records what the call has used, since the next turn has only the log to count on from.
pub(super) fn record_usage(run: &mut Run) {
    if logged(run).is_some() {
        record(run, |_| {});
    }
}

fn record(run: &mut Run, change: impl FnOnce(&mut TurnRecord)) {
    let Some(mut call) = run.journal.state().call.clone() else { return };
    call.used = Some(Arc::new(run.context().meter().total()));
    if let Some(turn) = &mut call.turn {
        change(turn);
    }
    run.journal.record(Fact::Resumed(call));
}

pub(super) fn note_work(run: &mut Run) {
    if let Some(turn) = &mut run.input.turn {
        turn.has_worked = true;
    }
}

/// Whether the next request belongs to the next turn. A follow-up that a tool has queued exists
/// only in this process, so the call stays here until that is delivered.
pub(super) fn is_over(run: &Run) -> bool {
    run.input.turn.as_ref().is_some_and(|turn| turn.has_worked)
        && run.context().followup().is_empty()
}

pub(super) fn yielded() -> Failure {
    InvokeErrorKind::Yielded.because("the turn is over, and the call goes on in the next one")
}
