//! The commands beside a plain message, and the options that make a command safe to repeat.

use serde_json::Value;

use super::Invocation;
use crate::agent::AgentRef;
use crate::call::InvokeError;
use crate::log::Command;

impl Invocation {
    /// Goes on with the conversation's last call, if that did not complete. This is "try again":
    /// finished work stays. [`InvokeError::resume`] makes one for the call that gave the error.
    ///
    /// The call has the agents, skills and kind of answer that it had. One that was cancelled or failed
    /// counts its turns and its budget from zero, and keeps that budget unless this has another.
    /// A conversation that ends with a message which no call
    /// has taken up gets a new call. If there is nothing to do, it fails as
    /// [`InvalidInput`](crate::InvokeErrorKind::InvalidInput).
    ///
    /// If it [names](Self::for_call) a call that has completed, it gives that call's answer instead.
    /// Through another entry point than `invoke_structured`, a structured call gives its JSON as text.
    pub fn resume(agent: impl Into<AgentRef>) -> Self {
        Self::of(agent, Command::Resume)
    }

    /// Goes on with the session's last call only if that is still abandoned, as after a kill or a
    /// shutdown. It keeps the turns and the budget that it had left, whatever budget this one has.
    ///
    /// Any number of processes can try at once. If another has finished the call, or it has been stopped,
    /// this fails as a [`Conflict`](crate::InvokeErrorKind::Conflict) and changes nothing. A call that
    /// has died three times in a row with nothing done is ended as [`Crashed`](crate::InvokeErrorKind::Crashed).
    pub fn recover(agent: impl Into<AgentRef>) -> Self {
        Self::of(agent, Command::Recover)
    }

    /// Takes back the last reply, and has this invocation's agent and model write another in a new call.
    /// The results of the turn's tools stay, so none has to run again.
    ///
    /// [`client_message_id`](Self::client_message_id) gives it a key against repeats.
    pub fn regenerate(agent: impl Into<AgentRef>) -> Self {
        Self::of(agent, Command::Regenerate)
    }

    /// Makes the message an edit. It takes back the message with this
    /// [id](Self::client_message_id) and all that followed, once nothing can refuse the new one.
    ///
    /// A store keeps that part, hidden. The model is told which tools ran in it, unless they only read.
    /// An unknown id is a [`Conflict`](crate::InvokeErrorKind::Conflict).
    ///
    /// The new message may keep the id of the one that it replaces.
    pub fn replacing(mut self, message_id: impl Into<String>) -> Self {
        self.0.input.command = Command::Edit { message_id: message_id.into() };
        self
    }

    /// Like [`replacing`](Self::replacing), for the user's message at this position in a stored session's
    /// [log](crate::store::HistoryStore::read_entries). That reaches a message which has no id, such as
    /// a steering message. Add [`for_call`](Self::for_call), since a rewind frees positions for others.
    pub fn replacing_entry(mut self, position: u64) -> Self {
        self.0.input.replaced_entry = Some(position);
        self.replacing(format!("entry {position}"))
    }

    /// Gives the message an id, which makes the invocation safe to repeat, from any process and at any
    /// later time.
    ///
    /// A repeat adds nothing and gives that call's result, or its kind of error. It waits if the call
    /// runs, and goes on with it if it was abandoned. The same id with other content, as the guardrails
    /// leave it, is a [`Conflict`](crate::InvokeErrorKind::Conflict), and so is an id that an edit has
    /// taken back. The model does not see the id.
    ///
    /// A repeated error has no model error or refusal. An abandoned call counts as cancelled once a later
    /// message has come. The repeat of a call that an engine runs is a `Conflict`, unless that call is
    /// suspended.
    pub fn client_message_id(mut self, id: impl AsRef<str>) -> Self {
        self.0.input.message_id = Some(id.as_ref().into());
        self
    }

    /// Says which call the invocation takes to be the last, by the call's id or its message's.
    /// If another call has begun since, as in another tab, it is a
    /// [`Conflict`](crate::InvokeErrorKind::Conflict).
    pub fn for_call(mut self, id: impl ToString) -> Self {
        self.0.input.for_call = Some(id.to_string());
        self
    }

    /// Stores up to 64 KiB with the call. Whoever goes on with the call can
    /// [read it](crate::store::CallInfo::data), to find its user, workspace and hooks again.
    pub fn data(mut self, data: Value) -> Self {
        self.0.input.data = Some(data.to_string().into());
        self
    }

    /// Names the client's request that this command comes from, in up to 1,024 bytes. To make a message
    /// safe to repeat, use [`client_message_id`](Self::client_message_id) instead.
    ///
    /// The log [keeps](crate::store::CallInfo::request_id) the id, and the call sends
    /// [`Accepted`](crate::EventKind::Accepted) once the command is stored, which is when a server can
    /// answer its client. A `resume` with the id of the last one is a repeat, and an edit with a new id is not.
    pub fn request_id(mut self, id: impl AsRef<str>) -> Self {
        self.0.input.request_id = Some(id.as_ref().into());
        self
    }

    /// Gives the invocation to an entry point that is a command itself.
    pub(super) fn under(mut self, command: Command) -> Self {
        let own = std::mem::replace(&mut self.0.input.command, command);
        self.0.has_two_commands = !matches!(own, Command::Send | Command::Resume);
        self
    }

    fn of(agent: impl Into<AgentRef>, command: Command) -> Self {
        let mut invocation = Self::new(agent, "");
        invocation.0.input.command = command;
        invocation
    }
}

impl InvokeError {
    /// An invocation that [resumes](Invocation::resume) this call, with its agent and its session or
    /// conversation. Add any answers, and again what is never stored, such as extensions or a model.
    /// For this the error keeps an agent that was given as a value.
    ///
    /// It is a [`Conflict`](crate::InvokeErrorKind::Conflict) if the session has had another call since,
    /// or if this call never began. Then send the message again. If the message was turned away because
    /// the last call waits, this resumes that call, and the message is in [`unsaved`](Self::unsaved).
    pub fn resume(&self) -> Invocation {
        let origin = self.origin();
        let mut invocation = Invocation::resume(origin.agent.clone());
        invocation.0.input.for_call.clone_from(&origin.call);
        invocation.0.session_id.clone_from(&origin.session);
        invocation.0.conversation = (!origin.is_stored).then(|| self.conversation().clone());
        invocation
    }
}
