use std::fmt;
use std::ops::Range;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Fact, Kind, Pending, PlacedFact, State};
use crate::message::Message;

/// The messages of a call, oldest first, and the log that lets a later call go on from them.
///
/// The log has the active agent, what waits for an answer, the loaded skills and any summary. To
/// keep those with no store, keep the conversation whole or in its serde form: one that is made
/// from its messages has lost them. Two conversations are equal if their messages are.
///
/// The log says what was approved, so keep a conversation where your users cannot change it.
///
/// The serde form is `{"version":3,"messages":[..],"facts":[..]}`. Every later release reads that.
/// This one also reads versions 1 and 2, and refuses a newer version by name.
#[derive(Clone, Default)]
pub struct Conversation {
    pub(crate) messages: Vec<Message>,
    pub(crate) facts: Vec<PlacedFact>,
    /// The results that stand in for those that an open batch lacks, so that a provider would
    /// accept the messages. They are no part of the log.
    pub(crate) stand_ins: Range<usize>,
    /// Whether its start was left in the store.
    pub(crate) is_partial: bool,
    /// Whether it was read from a store or is a stored call's result, and so is only a copy.
    pub(crate) is_copy_of_session: bool,
}

/// An entry that cannot follow those before it.
#[derive(Debug)]
pub(crate) struct Damage {
    is_message: bool,
    index: usize,
    why: &'static str,
}

/// The results that a batch lacks, and the index where they belong.
type Gap = (usize, Vec<Message>);

impl Conversation {
    /// The newest version of the serde form of a conversation, and of each
    /// [entry](crate::store::Entry) of a stored one.
    pub const VERSION: u32 = super::entry::FORMAT;

    /// An empty conversation.
    pub fn new() -> Self {
        Self::default()
    }

    /// The messages, oldest first.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Whether it goes back to its session's start. A stored call reads only from the last cut, so
    /// its conversation is not whole after one. The store has the rest.
    pub fn is_whole(&self) -> bool {
        !self.is_partial
    }

    /// Takes the messages out, and drops the rest of the log. `Conversation::from` puts them back.
    pub fn into_messages(self) -> Vec<Message> {
        self.messages
    }

    /// Adds a message at the end.
    pub fn push(&mut self, message: impl Into<Message>) {
        self.messages.push(message.into());
    }

    /// Removes the message at `index` and all that came after it, for an undo, an edit or another
    /// try. The rest of the log goes back to that point too.
    ///
    /// A reply and its tool results go together, so at a result this starts from its reply.
    pub fn rewind(&mut self, index: usize) {
        let Some(up_to) = self.messages.get(..=index) else { return };
        let start =
            up_to.iter().rposition(|message| message.as_tool_result().is_none()).unwrap_or(0);
        self.messages.truncate(start);
        self.facts.retain(|placed| placed.at <= start);
        if start < self.stand_ins.end {
            self.stand_ins = 0..0;
        }
    }

    /// The requests that wait for an [answer](crate::Invocation::answer), in the model's order.
    pub fn pending(&self) -> Vec<Pending> {
        self.state().map_or(Vec::new(), |state| state.pending().into_iter().cloned().collect())
    }

    /// One of the [values](crate::Values) that its tools and hooks have set.
    pub fn value(&self, key: &str) -> Option<Value> {
        let state = self.state()?;
        let (_, value) = state.tree().values.iter().find(|(other, _)| **other == *key)?;
        Some(Value::clone(value))
    }

    fn state(&self) -> Option<State> {
        let end =
            if self.stand_ins.is_empty() { self.messages.len() } else { self.stand_ins.start };
        Some(self.fold(&self.messages[..end]).ok()?.0)
    }

    pub(crate) fn of_entries(entries: impl IntoIterator<Item = Kind>) -> Self {
        let mut conversation = Self::new();
        for entry in entries {
            match entry {
                Kind::Message(message) => conversation.push(message),
                Kind::Fact(fact) => conversation.record(fact),
            }
        }
        conversation
    }

    /// Gives the open tool calls of `state`, which is that of this log, results that stand in for theirs.
    pub(crate) fn add_stand_ins(&mut self, state: &State) {
        if state.batch.is_open() {
            let logged = self.messages.len();
            self.messages.extend(state.results_so_far().map(Message::from));
            self.stand_ins = logged..self.messages.len();
        }
    }

    pub(crate) fn record(&mut self, fact: Fact) {
        self.facts.push(PlacedFact { at: self.messages.len(), fact });
    }

    /// Takes away the stand-ins, and gives the messages that were pushed after them.
    pub(crate) fn remove_stand_ins(&mut self) -> Vec<Message> {
        let stand_ins = std::mem::take(&mut self.stand_ins);
        if stand_ins.is_empty() {
            return Vec::new();
        }
        self.messages.drain(stand_ins.start..).skip(stand_ins.len()).collect()
    }

    /// The state at the end of the log. Each batch but the last is first given the results that it
    /// lacks, since no provider accepts a gap.
    pub(crate) fn repair(&mut self) -> Result<State, Damage> {
        let (state, gaps) = self.fold(&self.messages)?;
        if gaps.is_empty() {
            return Ok(state);
        }
        for (at, results) in gaps.into_iter().rev() {
            for placed in self.facts.iter_mut().rev().take_while(|placed| placed.at > at) {
                placed.at += results.len();
            }
            self.messages.splice(at..at, results);
        }
        Ok(self.fold(&self.messages)?.0)
    }

    fn fold(&self, messages: &[Message]) -> Result<(State, Vec<Gap>), Damage> {
        let (mut state, mut gaps) = (State::default(), Vec::new());
        let mut facts = self.facts.iter().enumerate().peekable();
        for at in 0..=messages.len() {
            while let Some((index, placed)) = facts.next_if(|(_, placed)| placed.at == at) {
                let damage = |why| Damage { is_message: false, index, why };
                state.take_fact(&placed.fact).map_err(damage)?;
            }
            let Some(message) = messages.get(at) else { break };
            if state.batch.is_open() && message.as_tool_result().is_none() {
                gaps.push((at, state.results_so_far().map(Message::from).collect()));
            }
            state.take_message(message).map_err(|why| Damage {
                is_message: true,
                index: at,
                why,
            })?;
        }
        match facts.next() {
            Some((index, _)) => Err(Damage { is_message: false, index, why: "is out of order" }),
            None => Ok((state, gaps)),
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { is_message, index, why } = self;
        let entry = if *is_message { "message" } else { "fact" };
        write!(f, "{entry} {index} of the conversation {why}")
    }
}

impl PartialEq for Conversation {
    fn eq(&self, other: &Self) -> bool {
        self.messages == other.messages
    }
}

impl Eq for Conversation {}

impl fmt::Debug for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conversation").field("messages", &self.messages).finish_non_exhaustive()
    }
}

impl From<Vec<Message>> for Conversation {
    fn from(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }
}

impl FromIterator<Message> for Conversation {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        Vec::from_iter(messages).into()
    }
}

impl Serialize for Conversation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_stand_ins = !self.stand_ins.is_empty();
        let fields = 3 + usize::from(has_stand_ins) + usize::from(self.is_partial);
        let mut form = serializer.serialize_struct("Conversation", fields)?;
        form.serialize_field("version", &Self::VERSION)?;
        form.serialize_field("messages", &self.messages)?;
        form.serialize_field("facts", &self.facts)?;
        if has_stand_ins {
            form.serialize_field("stand_ins", &self.stand_ins)?;
        }
        if self.is_partial {
            form.serialize_field("is_partial", &true)?;
        }
        form.end()
    }
}

impl<'de> Deserialize<'de> for Conversation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "Conversation")]
        struct Form {
            #[serde(deserialize_with = "known_version")]
            version: u32,
            messages: Vec<Message>,
            #[serde(default)]
            facts: Option<Vec<PlacedFact>>,
            #[serde(default)]
            stand_ins: Range<usize>,
            #[serde(default)]
            is_partial: bool,
        }

        let Form { version, messages, facts, stand_ins, is_partial } =
            Form::deserialize(deserializer)?;
        // Without its facts a suspended conversation would read as one that has moved on.
        if version > 1 && facts.is_none() {
            return Err(de::Error::custom(format_args!(
                "the conversation has format version {version} but no `facts`"
            )));
        }
        if messages.get(stand_ins.clone()).is_none() {
            return Err(de::Error::custom(
                "the conversation's `stand_ins` are not among its messages",
            ));
        }
        Ok(Self {
            messages,
            facts: facts.unwrap_or_default(),
            stand_ins,
            is_partial,
            ..Self::default()
        })
    }
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        version @ 1..=Conversation::VERSION => Ok(version),
        other => Err(de::Error::custom(format_args!(
            "the conversation has format version {other}, and this release of Invocant reads \
             versions up to {}: upgrade Invocant",
            Conversation::VERSION
        ))),
    }
}
