use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Message, ToolResult};

/// The messages of a call, oldest first.
///
/// Its serde form is `{"version":1,"messages":[..]}`. Every later release reads that, and this
/// one refuses a newer version by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversation {
    version: Version,
    pub(crate) messages: Vec<Message>,
}

impl Conversation {
    /// The version of the serde form of a conversation and of each [`Message`] in it.
    pub const VERSION: u32 = 1;

    /// An empty conversation.
    pub fn new() -> Self {
        Self::default()
    }

    /// The messages, oldest first.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Takes the messages out. `Conversation::from` puts them back.
    pub fn into_messages(self) -> Vec<Message> {
        self.messages
    }

    /// Adds a message at the end.
    #[inline]
    pub fn push(&mut self, message: impl Into<Message>) {
        self.messages.push(message.into());
    }

    /// Answers each tool call that has no result, and returns how many answers went at the very
    /// end. A result that has no call cannot be mended: the error is its index.
    pub(crate) fn repair(&mut self) -> Result<usize, usize> {
        let (mut index, mut added) = (0, 0);
        while let Some((message, rest)) = self.messages[index..].split_first() {
            if message.as_tool_result().is_some() {
                return Err(index);
            }
            let mut open = Vec::from_iter(message.tool_calls());
            index += 1;
            for result in rest.iter().map_while(Message::as_tool_result) {
                let answered = open.iter().position(|call| call.id() == result.id());
                open.remove(answered.ok_or(index)?);
                index += 1;
            }
            let missing = open.into_iter().map(ToolResult::interrupted).map(Message::from);
            let missing = Vec::from_iter(missing);
            added = missing.len();
            self.messages.splice(index..index, missing);
            index += added;
        }
        Ok(added)
    }
}

impl From<Vec<Message>> for Conversation {
    fn from(messages: Vec<Message>) -> Self {
        Self { version: Version, messages }
    }
}

impl FromIterator<Message> for Conversation {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        Vec::from_iter(messages).into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Version;

impl Serialize for Version {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Conversation::VERSION.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            Conversation::VERSION => Ok(Self),
            other => Err(de::Error::custom(format_args!(
                "the conversation has format version {other}, and this release of Invocant reads \
                 version {}: upgrade Invocant",
                Conversation::VERSION
            ))),
        }
    }
}
