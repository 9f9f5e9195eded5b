//! What a suspended call waits for, and the answers that let it go on.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::message::{Content, is_default};

/// A tool call that waits for an [`Answer`]: an approval, or the result of a tool that runs
/// elsewhere.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub(crate) id: String,
    pub(crate) tool: String,
    pub(crate) arguments: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_external: bool,
    pub(crate) tool_call_id: String,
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

    /// Whether it waits for the result of an [external](crate::Tool::external) tool, and not for
    /// an approval.
    pub fn is_external(&self) -> bool {
        self.is_external
    }

    /// The id that the tool call has in events and messages. A model may use one twice, so it
    /// serves to show the request in its place, and not to answer it.
    pub fn tool_call_id(&self) -> &str {
        &self.tool_call_id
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
/// Its serde form is `{"approve":true}` with optional `arguments`, `{"approve":false}` with an
/// optional `reason`, `{"result":..}` with any JSON, `{"content":..}` with a [`Content`], or
/// `{"error":".."}`. Each may have `by`, so call [`by`](Self::by) yourself on one that a client sent.
#[derive(Clone, PartialEq, Eq)]
pub struct Answer {
    pub(crate) verdict: Verdict,
    pub(crate) by: Option<String>,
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

    /// What was given to [`by`](Self::by).
    pub fn given_by(&self) -> Option<&str> {
        self.by.as_deref()
    }

    /// Whether it lets the tool run, with the model's arguments or with others.
    pub fn is_approval(&self) -> bool {
        matches!(self.verdict, Verdict::Approve | Verdict::ApproveWith(_))
    }

    pub(crate) fn new(verdict: Verdict) -> Self {
        Self { verdict, by: None }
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
