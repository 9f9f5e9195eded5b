//! The workflow's result.

use std::fmt::{self, Display};

use invocant_core::{Content, Finish, InvokeOutput, InvokeStatus, Metrics};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Serialize};

use crate::call::Message;
use crate::schema;

/// Temporal refuses a payload of 2 MB, and one byte of text can take six in JSON.
const MAX_TEXT_BYTES: usize = 256 * 1024;

/// How a call ended: the result of [`CallWorkflow`](crate::CallWorkflow).
///
/// A call that has no answer gives an error instead, and its outcome is [in that error](crate::Error::outcome),
/// so that its usage and its undelivered messages are not lost. The conversation is in the store.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    status: InvokeStatus,
    text: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_cut: bool,
    #[serde(default, skip_serializing_if = "is_stop")]
    finish: Finish,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_kind: Option<String>,
    #[serde(default)]
    pub(crate) usage: Metrics,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) undelivered: Vec<Message>,
}

impl Outcome {
    /// `Completed`, `Failed` or `Cancelled`.
    pub fn status(&self) -> InvokeStatus {
        self.status
    }

    /// The answer. It is empty unless the call completed.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The answer of a call that was made with [`Call::structured::<T>`](crate::Call::structured).
    ///
    /// # Errors
    ///
    /// If the answer is not a `T`, as when the type has checks that its schema lacks, or if it
    /// [is cut](Self::is_cut).
    pub fn value<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, serde_json::Error> {
        if self.is_cut {
            return Err(Error::custom(format_args!(
                "the answer has more than {MAX_TEXT_BYTES} bytes: read it from the store"
            )));
        }
        schema::parse(&self.text)
    }

    /// Whether the text is only the first 256 KiB of the answer. The store has all of it.
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// Why the model stopped writing the answer, such as at its token limit.
    pub fn finish(&self) -> &Finish {
        &self.finish
    }

    /// Why the call did not complete.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// The name of the error's [`InvokeErrorKind`](invocant_core::InvokeErrorKind), such as
    /// `MaxTurns`. It is `Worker` if the last attempt was lost, or its invocation could not be built.
    /// It is `NoAnswer` if the model's last reply has no text, as when it declines.
    pub fn error_kind(&self) -> Option<&str> {
        self.error_kind.as_deref()
    }

    /// What the call used on all workers, as far as its log knows.
    pub fn usage(&self) -> Metrics {
        self.usage
    }

    /// The messages that the workflow accepted and that are not in the conversation: the call's own
    /// if it never began, and then steering messages and follow-ups.
    pub fn undelivered(&self) -> impl ExactSizeIterator<Item = &Content> {
        self.undelivered.iter().map(|message| &message.0)
    }

    pub(crate) fn completed<T>(output: &InvokeOutput<T>) -> Self {
        let answer = output.text();
        let text = answer[..answer.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        Self {
            status: InvokeStatus::Completed,
            is_cut: text.len() < answer.len(),
            text,
            finish: output.finish().clone(),
            error: None,
            error_kind: None,
            usage: output.total_metrics(),
            undelivered: Vec::new(),
        }
    }

    pub(crate) fn failed(kind: &str, error: impl Display) -> Self {
        Self {
            status: InvokeStatus::Failed,
            text: String::new(),
            is_cut: false,
            finish: Finish::Stop,
            error: Some(error.to_string()),
            error_kind: Some(kind.to_owned()),
            usage: Metrics::default(),
            undelivered: Vec::new(),
        }
    }

    /// Counts a call that completed with no text as failed, since text is all that an outcome can
    /// carry of a reply.
    pub(crate) fn requiring_text(self) -> Self {
        if self.status != InvokeStatus::Completed || !self.text.trim().is_empty() {
            return self;
        }
        let Self { finish, usage, undelivered, .. } = self;
        let why = format!(
            "the model's last reply has no text, and its finish is {:?}: the store has the \
             conversation, so read that or send another message",
            finish.as_str()
        );
        Self { finish, usage, undelivered, ..Self::failed("NoAnswer", why) }
    }

    pub(crate) fn cancelled(error: impl Display) -> Self {
        Self { status: InvokeStatus::Cancelled, ..Self::failed("Cancelled", error) }
    }
}

fn is_stop(finish: &Finish) -> bool {
    *finish == Finish::Stop
}

/// Leaves out the messages, which do not belong in a log.
impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("status", &self.status)
            .field("error", &self.error)
            .field("usage", &self.usage)
            .finish_non_exhaustive()
    }
}
