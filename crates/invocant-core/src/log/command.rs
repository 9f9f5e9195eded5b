//! What an invocation asks of a log, and what can come of that.

use std::collections::BTreeSet;

use super::{Answer, CallRecord, CallSetup, Conversation, Entry, State};
use crate::message::{Content, Message};

/// A change to a session, by its name. [`decide`](super::decide) says what each one does.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Command {
    /// Begins a call with a message. With none, it only answers what waits.
    #[default]
    Send,
    /// Begins a call with a message that takes the place of this one.
    Edit { message_id: String },
    /// Begins a call that answers the last message again.
    Regenerate,
    /// Goes on with the last call, if that did not complete.
    Resume,
    /// Goes on with the last call, if that is abandoned.
    Recover,
    /// Takes up the log of a child whose tool runs again.
    Rejoin,
    /// Cuts the conversation.
    Compact,
    /// Runs one turn of a call that an engine owns.
    Turn(EngineTurn),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EngineTurn {
    pub(crate) engine: String,
    pub(crate) key: String,
    /// How many steering messages the engine knows the call to have taken. `None` until it has heard
    /// that the log has the call.
    pub(crate) steered: Option<u64>,
    /// The steering messages that follow those.
    pub(crate) steering: Vec<Content>,
    pub(crate) stops: bool,
}

impl EngineTurn {
    pub(crate) fn is_of(&self, call: &CallRecord) -> bool {
        call.turn.as_ref().is_some_and(|turn| turn.key == self.key)
    }

    /// The call's steering message with this number, if this turn has it.
    pub(crate) fn steer(&self, number: u64) -> Option<&Content> {
        let index = number.checked_sub(self.steered.unwrap_or(0))?;
        self.steering.get(usize::try_from(index).ok()?)
    }
}

/// A command, with all that its invocation brings.
pub(crate) struct Request<'a> {
    pub(crate) command: &'a Command,
    /// As the guardrails have left it.
    pub(crate) message: Option<&'a Content>,
    /// The messages that the caller pushed onto a conversation whose tool calls were open.
    pub(crate) pushed: &'a [Message],
    pub(crate) answers: &'a [(String, Answer)],
    /// The call that the command is meant for, by its id or its message's.
    pub(crate) for_call: Option<&'a str>,
    /// How a call that began now would be set up. Its message id is the key against repeats.
    pub(crate) setup: CallSetup,
    pub(crate) max_turns: u32,
    /// Whether a new call starts with the agent that the last one ended with.
    pub(crate) resumes_agent: bool,
    /// Whether the agents of the last call can be found, so that its tools could run.
    pub(crate) has_last_agents: bool,
    /// Whether the call would wait for answers while it runs.
    pub(crate) waits_for_answers: bool,
}

/// All that is known of a log when a command is decided.
#[derive(Clone, Copy)]
pub(crate) struct Past<'a> {
    pub(crate) log: &'a Conversation,
    pub(crate) state: &'a State,
    /// The [keys](Entry::key) of the entries that were taken back.
    pub(crate) taken_back: &'a BTreeSet<String>,
    /// The index of the user's message that an edit names by its position in the store.
    pub(crate) named_message: Option<usize>,
}

#[derive(Debug)]
pub(crate) enum Decision {
    /// The command was obeyed before. Its result is what the first so many facts add up to.
    Recorded { facts: usize },
    /// Hides the messages from the index `takes_back` on, and adds the entries, all in one append.
    Append { takes_back: Option<usize>, entries: Vec<Entry>, then: Then },
}

/// What the driver does once it has added a decision's entries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Then {
    /// Runs the call that has begun.
    Begin,
    /// Runs the call that goes on.
    GoOn,
    /// The same, for a command that it has had before, and whose notes it therefore has.
    GoOnAgain,
    /// Runs the last call's open tools, and then has the command decided again.
    FinishTools,
    /// Saves, and ends the engine's turn.
    Yield,
    /// Saves, and fails as suspended.
    Wait,
    /// Saves, and fails as cancelled.
    Stop,
    /// Saves, and fails as crashed.
    Crash,
    Compact,
}
