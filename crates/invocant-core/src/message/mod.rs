//! What is said in a conversation.
//!
//! Each provider has its own format for messages. These types belong to none of them, so you can
//! store a conversation and continue it with another model. A [`Message`] is one of three things:
//!
//! - The user's [`Content`], which is text with any [`Image`], [`Document`] or [`Audio`].
//! - The model's [`Reply`], which may have a [`ToolCall`] or several.
//! - A [`ToolResult`], which answers one of those calls.
//!
//! ```
//! use invocant_core::message::{Content, Image, Message, Reply, ToolCall, ToolResult};
//!
//! let photo = Image::from_url("https://example.com/parcel.jpg");
//! let call = ToolCall::new("call_1", "lookup", r#"{"id":7}"#);
//! let messages = [
//!     Message::user(Content::from("Is this order 7?").with_image(photo)),
//!     Message::from(Reply::text("Let me look.").with_tool_call(call.clone())),
//!     Message::from(ToolResult::new(&call, "order 7 has shipped")),
//! ];
//! assert_eq!(messages[1].tool_calls()[0].name(), "lookup");
//! assert_eq!(messages[2].text(), "order 7 has shipped");
//! ```
//!
//! Stores keep these types in their serde form, so every later release can read that form.

mod citation;
mod is_default;
pub(crate) mod partial_json;
mod reply;
mod tool_result;
mod usage;

use serde::{Deserialize, Serialize};

pub use citation::{Citation, ProviderToolCall, Source};
pub use invocant_context::{Audio, Content, Document, File, Image, Opaque, ToolCall};
pub(crate) use is_default::is_default;
pub use reply::{Finish, Reply};
pub use tool_result::ToolResult;
pub use usage::Usage;

/// One message of a [`Conversation`](crate::Conversation). The system prompt is never one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Message {
    /// From the user.
    #[non_exhaustive]
    User {
        /// What the user said.
        content: Content,
        /// Whether the user did not write it: it is a note, a summary, or the loop's request for a
        /// repair, a continuation or a last answer. Leave it out of what you show.
        #[serde(default, skip_serializing_if = "is_default")]
        is_from_loop: bool,
        /// Whether it is the application's [note](crate::Invocation::note).
        #[serde(default, skip_serializing_if = "is_default")]
        is_note: bool,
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
        Self::User { content: content.into(), is_from_loop: false, is_note: false }
    }

    pub(crate) fn from_loop(text: impl Into<Content>) -> Self {
        Self::User { content: text.into(), is_from_loop: true, is_note: false }
    }

    /// A message from the application, as [`Invocation::note`](crate::Invocation::note) adds one.
    pub fn note(text: impl Into<String>) -> Self {
        Self::User { content: text.into().into(), is_from_loop: true, is_note: true }
    }

    /// Whether it is a [note](Self::note). A model sends that as a system message where its
    /// protocol has one in that place, and otherwise as the user's.
    pub fn is_note(&self) -> bool {
        matches!(self, Self::User { is_note: true, .. })
    }

    /// The text and images, whoever they are from.
    pub fn content(&self) -> &Content {
        match self {
            Self::User { content, .. } => content,
            Self::Assistant { reply } => reply.content(),
            Self::Tool { result } => result.content(),
        }
    }

    pub(crate) fn content_mut(&mut self) -> &mut Content {
        match self {
            Self::User { content, .. } => content,
            Self::Assistant { reply } => &mut reply.content,
            Self::Tool { result } => &mut result.content,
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

    /// Whether the user wrote it, and not the loop or the application.
    pub fn is_from_user(&self) -> bool {
        matches!(self, Self::User { is_from_loop: false, .. })
    }

    /// Whether a model is sent anything else than this very message.
    pub(crate) fn differs_for_model(&self) -> bool {
        self.as_tool_result().is_some_and(|result| result.changed_arguments.is_some())
    }

    /// The message as a model is sent it.
    pub(crate) fn for_model(&self) -> Self {
        let mut message = self.clone();
        if let Self::Tool { result } = &mut message {
            result.tell_of_changes();
        }
        message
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
