//! The opaque data of a reply and of a call. These types are a stored format.
//!
//! A memo holds what must go back to the model that wrote the reply, and what a later request must
//! know of the one that led to it. Text and calls are not repeated in it, so what a middleware
//! changes is what gets sent.

use invocant_core::{Reply, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::features::Features;
use crate::wire::read::Field;

/// The marks on opaque data, which keep it from every other model.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// The protocol and the server. Version 0.1.0 marked its data with this alone.
    pub(crate) server: String,
    /// The same, and the model's name.
    pub(crate) model: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memo {
    /// The order of the reply's parts, where blocks stand among its text and calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) layout: Vec<Step>,
    /// The hash of all that the request held, where the server binds its signatures to that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prefix: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) refused: Refused,
    /// Whether Chat Completions gave the reasoning under this name, and so wants it back.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reasoning_content: bool,
    /// The same for the name that vLLM and Ollama use.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reasoning: bool,
    /// The same for `<think>` tags at the start of the text.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) think_tags: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reasoning_details: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) extra_content: Option<Box<RawValue>>,
    /// The id of the sandbox in which Anthropic ran this reply's code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) container: Option<String>,
    /// Gemini's token for the rest of a reply that it has paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) continuation: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// So many bytes of the reply's text.
    Text {
        bytes: usize,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        phase: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signature: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        citations: Option<Box<RawValue>>,
    },
    /// The reply's next tool call.
    Call,
    /// Signed or encrypted reasoning.
    Reasoning(Box<RawValue>),
    /// A call of a tool that the server runs, whose result may come in a later reply.
    ServerCall {
        id: String,
        block: Box<RawValue>,
    },
    ServerResult {
        id: String,
        block: Box<RawValue>,
    },
    /// Anything else that goes back unchanged.
    Block(Box<RawValue>),
}

/// What a server refused before it gave a reply. Later requests go without the same, so that they
/// are not refused first and so that they extend the one that worked.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Refused {
    /// The attachments since the reply before.
    pub(crate) new_attachments: bool,
    pub(crate) all_attachments: bool,
    /// The opaque data of all earlier replies.
    pub(crate) opaque_data: bool,
    pub(crate) system_notes: bool,
    /// The messages since the reply before that the user has written past, as after a failed call.
    pub(crate) unanswered: bool,
    /// Only those of them that have at least so many bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unanswered_from_bytes: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) features: Features,
}

/// That a call has one at all says that its id is this server's own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CallMemo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) extra_content: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) signature: Option<String>,
    /// Whether Gemini gave the call an id. One that it did not give is not sent.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_id: bool,
}

impl Memo {
    pub(crate) fn of(reply: &Reply, origin: &Origin) -> Option<Self> {
        let json = reply.opaque(&origin.model).or_else(|| reply.opaque(&origin.server))?;
        if !json.starts_with('[') {
            return serde_json::from_str(json).ok();
        }
        // Version 0.1.0 stored a bare layout, with blocks of every kind as `Block`.
        let steps: Vec<Step> = serde_json::from_str(json).ok()?;
        let sort =
            |step| if let Step::Block(block) = step { Step::from_block(block) } else { step };
        Some(Self { layout: steps.into_iter().map(sort).collect(), ..Self::default() })
    }
}

impl CallMemo {
    pub(crate) fn of(call: &ToolCall, origin: &Origin) -> Option<Self> {
        serde_json::from_str(call.opaque(&origin.model).or_else(|| call.opaque(&origin.server))?)
            .ok()
    }
}

impl Step {
    /// The step for a block of Messages or an item of Responses, by its `type`.
    pub(crate) fn from_block(block: Box<RawValue>) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Head<'a> {
            #[serde(borrow, rename = "type")]
            kind: Field<'a>,
            id: Field<'a>,
            tool_use_id: Field<'a>,
        }
        let head: Head<'_> = Field::from(&*block).members();
        match (head.kind.word(), head.id.some_string(), head.tool_use_id.some_string()) {
            ("thinking" | "redacted_thinking" | "reasoning", ..) => Self::Reasoning(block),
            ("server_tool_use" | "mcp_tool_use", Some(id), _) => Self::ServerCall { id, block },
            (_, _, Some(id)) => Self::ServerResult { id, block },
            _ => Self::Block(block),
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
