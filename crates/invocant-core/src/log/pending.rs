//! What a suspended call waits for, and the answers that let it go on.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::message::{Content, ToolCall, is_default};

/// A tool call that waits for an [`Answer`]: an approval, the result of a tool that runs
/// elsewhere, or the reply to a tool's question.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub(crate) id: String,
    pub(crate) tool: String,
    pub(crate) arguments: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_external: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) approves_external: bool,
    pub(crate) tool_call_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) preview: Option<Arc<Value>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) question: Option<Arc<Value>>,
}

impl Pending {
    /// What to give to [`Invocation::answer`](crate::Invocation::answer). No other request in the
    /// conversation has it. It is made of letters, digits and `-`, and is not a secret.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name. If a child asks, this is the child's tool.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The arguments as JSON text, after any hook's rewrite. An approval is for exactly these.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }

    /// What the hook gave to [`Decision::ask`](crate::Decision::ask), if a hook asked.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Whether it waits for the result of an [external](crate::Tool::external) tool or the reply to
    /// a [question](Self::question), and not for an approval.
    pub fn is_external(&self) -> bool {
        self.is_external
    }

    /// Whether it waits for the approval of an [external](crate::Tool::external) tool. Whoever runs that
    /// tool must not do so yet: a second request asks for its result.
    pub fn approves_external(&self) -> bool {
        self.approves_external
    }

    /// The id that the tool call has in events and messages. A model may use one twice, so it
    /// serves to show the request in its place, and not to answer it.
    pub fn tool_call_id(&self) -> &str {
        &self.tool_call_id
    }

    /// What the tool [says](crate::Tool::with_preview) that it would do, such as a diff.
    pub fn preview(&self) -> Option<&Value> {
        self.preview.as_deref()
    }

    /// What the tool [asks](crate::ToolError::ask). Reply with [`Answer::result`], or deny it.
    pub fn question(&self) -> Option<&Value> {
        self.question.as_deref()
    }

    /// Why `answer` is not the kind that this request takes, if it is not.
    pub(crate) fn misfit(&self, answer: &Answer) -> Option<&'static str> {
        match &answer.verdict {
            _ if answer.given_by().is_some_and(|by| by.len() > 1024) => {
                Some("the name of who gave it has more than 1,024 bytes")
            }
            _ if answer.is_approval() && self.is_external => Some(
                "it waits for a result and not for an approval: use Answer::result, error or deny",
            ),
            Verdict::ApproveWith(edit) if ToolCall::new("", "", edit).valid_arguments() != edit => {
                Some("the new arguments are not a JSON object")
            }
            _ => None,
        }
    }
}

/// Leaves out the arguments, which do not belong in a log.
impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending")
            .field("id", &self.id)
            .field("tool", &self.tool)
            .finish_non_exhaustive()
    }
}

/// The answer to a [`Pending`] request, for [`Invocation::answer`](crate::Invocation::answer).
///
/// Its serde form is `{"approve":true}` with optional `arguments` and `always`, `{"approve":false}` with an
/// optional `reason`, `{"result":..}` with any JSON, `{"content":..}` with a [`Content`], or
/// `{"error":".."}`. Each may have `by`, so call [`by`](Self::by) yourself on one that a client sent.
#[derive(Clone, PartialEq, Eq)]
pub struct Answer {
    pub(crate) verdict: Verdict,
    pub(crate) by: Option<String>,
    pub(crate) always: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Approve,
    ApproveWith(String),
    Deny(String),
    Result(Content),
    Error(String),
}

impl Answer {
    /// Runs the tool with the arguments that were shown, unless a hook now blocks it.
    pub fn approve() -> Self {
        Self::new(Verdict::Approve)
    }

    /// Runs the tool with other arguments, as JSON text. The hooks see these, and the model and the
    /// listener are [told of them](crate::ToolResult::changed_arguments).
    pub fn approve_with(arguments: impl Into<String>) -> Self {
        Self::new(Verdict::ApproveWith(arguments.into()))
    }

    /// Does not run the tool. The model reads `reason`.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Deny(reason.into()))
    }

    /// Gives the tool's result: that of an external tool, or one in place of running a tool that
    /// waits for approval.
    pub fn result(content: impl Into<Content>) -> Self {
        Self::new(Verdict::Result(content.into()))
    }

    /// Says that the tool failed. The model reads `text`.
    pub fn error(text: impl Into<String>) -> Self {
        Self::new(Verdict::Error(text.into()))
    }

    /// Says who has answered, for the log. The model is not told.
    #[must_use]
    pub fn by(self, who: impl Into<String>) -> Self {
        Self { by: Some(who.into()), ..self }
    }

    /// Says that an approval is also meant for later tool calls like this one. It only tells the
    /// [hooks](crate::InvokeContext::is_approved_always), which decide what "like" means.
    #[must_use]
    pub fn always(self) -> Self {
        Self { always: self.is_approval(), ..self }
    }

    /// What was given to [`by`](Self::by).
    pub fn given_by(&self) -> Option<&str> {
        self.by.as_deref()
    }

    /// Whether it lets the tool run, with the model's arguments or with others.
    pub fn is_approval(&self) -> bool {
        matches!(self.verdict, Verdict::Approve | Verdict::ApproveWith(_))
    }

    pub(crate) fn new(verdict: Verdict) -> Self {
        Self { verdict, by: None, always: false }
    }
}

/// Leaves out the text, which does not belong in a log.
impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.verdict {
            Verdict::Approve => "Answer::approve",
            Verdict::ApproveWith(_) => "Answer::approve_with",
            Verdict::Deny(_) => "Answer::deny",
            Verdict::Result(_) => "Answer::result",
            Verdict::Error(_) => "Answer::error",
        })
    }
}
