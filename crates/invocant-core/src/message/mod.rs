//! What is said in a conversation. The serde form of these types is a stored format.

mod attachment;
mod citation;
mod content;
mod conversation;
mod reply;
mod strict_json;
mod tool_call;
mod usage;

use serde::{Deserialize, Serialize};

pub use attachment::{Audio, Document};
pub use citation::{Citation, ProviderToolCall, Source};
pub use content::{Content, Image};
pub use conversation::Conversation;
pub use reply::{Finish, Opaque, Reply};
pub use tool_call::{ToolCall, ToolResult};
pub use usage::Usage;

/// One entry of a [`Conversation`]. The system prompt is never one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Message {
    /// From the user.
    #[non_exhaustive]
    User {
        /// What the user said.
        content: Content,
        /// Whether the loop wrote it, to ask for a repair, a continuation or a last answer. The
        /// model reads it as the user's; leave it out of what you show.
        #[serde(default, skip_serializing_if = "is_default")]
        is_from_loop: bool,
    },
    /// From the model.
    #[non_exhaustive]
    Assistant {
        /// What the model said, and the tools that it called.
        #[serde(flatten)]
        reply: Reply,
    },
    /// The result of one call in the reply before it.
    #[non_exhaustive]
    Tool {
        /// What the model is told.
        #[serde(flatten)]
        result: ToolResult,
    },
}

impl Message {
    /// A message from the user. The other kinds convert from [`Reply`] and [`ToolResult`].
    pub fn user(content: impl Into<Content>) -> Self {
        Self::User { content: content.into(), is_from_loop: false }
    }

    pub(crate) fn from_loop(text: impl Into<Content>) -> Self {
        Self::User { content: text.into(), is_from_loop: true }
    }

    /// The text and images, whoever they are from.
    pub fn content(&self) -> &Content {
        match self {
            Self::User { content, .. } => content,
            Self::Assistant { reply } => reply.content(),
            Self::Tool { result } => result.content(),
        }
    }

    /// The text of [`content`](Self::content).
    pub fn text(&self) -> &str {
        self.content().text()
    }

    /// The reply, if this message is from the model.
    pub fn as_reply(&self) -> Option<&Reply> {
        match self {
            Self::Assistant { reply } => Some(reply),
            _ => None,
        }
    }

    /// The result, if this message is from a tool.
    pub fn as_tool_result(&self) -> Option<&ToolResult> {
        match self {
            Self::Tool { result } => Some(result),
            _ => None,
        }
    }

    /// The tool calls of a reply, and none for any other message.
    pub fn tool_calls(&self) -> &[ToolCall] {
        self.as_reply().map_or(&[], Reply::tool_calls)
    }
}

impl From<Reply> for Message {
    fn from(reply: Reply) -> Self {
        Self::Assistant { reply }
    }
}

impl From<ToolResult> for Message {
    fn from(result: ToolResult) -> Self {
        Self::Tool { result }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
