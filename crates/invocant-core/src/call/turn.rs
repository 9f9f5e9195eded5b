//! One turn of a call, for an engine that gives each turn to any of its workers.

use std::fmt;

use serde_json::Value;

use crate::log::{EngineTurn, Pending};
use crate::message::Content;

/// One turn of a call that is spread over many invocations, for
/// [`Runtime::invoke_turn`](crate::Runtime::invoke_turn). It is for those who connect a workflow engine
/// or a job queue, as `invocant-temporal` does.
///
/// A turn is one request to the model and the tools that it calls. Turn limits, usage and budget go
/// on in the next one, also after a failure. A timeout is for one turn.
///
/// Any turn may be run again, since an engine cannot tell a dead worker from a lost result. The
/// message, the notes and each steering message enter the log once, and a call that has completed
/// gives its answer again. A turn with answers only saves them.
///
/// ```
/// # use invocant_core::engine::{Turn, TurnOutcome};
/// # use invocant_core::{Agent, Invocation, Reply, Runtime, Tool, ToolError};
/// # futures::executor::block_on(async {
/// # let model = invocant_testing::ScriptedModel::new([Reply::tool_call("find", "{}"), Reply::text("Here.")]);
/// # let find = Tool::new("find", "Find it", |(): ()| async { Ok::<_, ToolError>("found") });
/// # let agent = Agent::builder("support", model).tool(find).build()?;
/// # let runtime = Runtime::builder().agent(agent).history(invocant_core::store::InMemoryStore::new()).build()?;
/// let mut steered = None;
/// let output = loop {
///     let invocation = Invocation::new("support", "Where is order 7?").session_id("ada");
///     let output = runtime.invoke_turn(invocation, Turn::new("our queue", "job-7").after(steered)).await?;
///     match output.value() {
///         TurnOutcome::GoesOn => steered = output.steering_taken(),
///         _ => break output,
///     }
/// };
/// assert_eq!(output.total_metrics().llm_calls(), 2);
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
#[must_use = "a turn does nothing until it is given to a runtime"]
pub struct Turn {
    pub(crate) command: EngineTurn,
    pub(crate) output_schema: Option<Value>,
}

/// How a [`Turn`] has left its call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TurnOutcome {
    /// It has more to do, in the next turn.
    GoesOn,
    /// It can do nothing until a turn brings an answer.
    #[non_exhaustive]
    Waits {
        /// What it waits for.
        pending: Vec<Pending>,
    },
    /// It has its answer.
    Completed,
}

impl Turn {
    /// A turn of the call that `key` names. No other call in the session may have that key.
    ///
    /// The log says that `engine` owns the call. Until the call ends it is never abandoned, and only
    /// its turns can answer it or go on with it.
    pub fn new(engine: impl Into<String>, key: impl Into<String>) -> Self {
        let (engine, key) = (engine.into(), key.into());
        let command = EngineTurn { engine, key, steered: None, steering: Vec::new(), stops: false };
        Self { command, output_schema: None }
    }

    /// Goes on after an earlier turn, given its [`steering_taken`](crate::InvokeOutput::steering_taken).
    ///
    /// `Some` says that the log has the call. The invocation then no longer needs its message, and it
    /// fails as a [`Conflict`](crate::InvokeErrorKind::Conflict) if the session's last call is another.
    pub fn after(mut self, steering_taken: Option<u64>) -> Self {
        self.command.steered = steering_taken;
        self
    }

    /// Gives the steering messages that follow those which [`after`](Self::after) counts. They enter
    /// the conversation before the next request, and reopen a call that has completed if it has
    /// turns left. One that a guardrail refuses counts as taken, and comes back in `undelivered()`.
    pub fn steering(mut self, messages: impl IntoIterator<Item: Into<Content>>) -> Self {
        self.command.steering = messages.into_iter().map(Into::into).collect();
        self
    }

    /// Asks for an answer that is a JSON object of this schema, as
    /// [`invoke_structured`](crate::Runtime::invoke_structured) does. The output's text is that JSON.
    pub fn output_schema(self, schema: Value) -> Self {
        Self { output_schema: Some(schema), ..self }
    }

    /// Makes this the call's last turn, which runs nothing. It gives up what waits, so that the
    /// session can take a new message, and ends as [`Cancelled`](crate::InvokeErrorKind::Cancelled).
    pub fn stop(mut self) -> Self {
        self.command.stops = true;
        self
    }
}

/// Leaves out the messages, which do not belong in a log.
impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EngineTurn { key, steered, .. } = &self.command;
        f.debug_struct("Turn").field("key", key).field("steered", steered).finish_non_exhaustive()
    }
}
