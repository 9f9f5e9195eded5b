use std::error::Error;
use std::fmt;
use std::iter::successors;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

type BoxError = Box<dyn Error + Send + Sync>;

/// An error can give itself as its own source, so following the sources needs a limit.
const MAX_CAUSES: usize = 32;

/// Why a tool or a hook failed. Any error converts to it by `?`, so it is not an `Error` itself.
///
/// The model reads a [`message`](Self::message) word for word. Of a converted error it reads only
/// "the tool failed", since such errors hold paths, queries and addresses. The application gets
/// all of it, in the tool's result event, and an agent can show it to its model.
///
/// It converts by `?` to `Box<dyn Error>`, and with the feature `anyhow` to `anyhow::Error`.
///
/// ```
/// # use invocant_context::ToolError;
/// assert_eq!(ToolError::message("no such order").model_text(), "no such order");
/// let hidden = ToolError::from(std::io::Error::other("db-7.internal refused"));
/// assert_eq!(hidden.model_text(), "the tool failed");
/// assert_eq!(hidden.to_string(), "db-7.internal refused");
/// ```
#[derive(Clone, Debug)]
pub struct ToolError {
    message: Option<Arc<str>>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl ToolError {
    /// An error that the model reads word for word. Say what to do differently.
    pub fn message(message: impl Into<String>) -> Self {
        Self { message: Some(message.into().into()), source: None }
    }

    /// Ends this run of a tool with a question for the user, which becomes a request.
    ///
    /// After the answer the tool runs again from its start, in any process, and finds the answer and
    /// `state` in [`tool_answer`](crate::InvokeContext::tool_answer). So ask before anything that must
    /// not happen twice.
    pub fn ask(question: Value, state: Value) -> Self {
        Self::message("blocked: the tool has a question, and nobody can answer it here")
            .with_source(Question { question, state })
    }

    /// The question and the state, if this is from [`ask`](Self::ask).
    pub fn question(&self) -> Option<(&Value, &Value)> {
        let Question { question, state } = self.source()?.downcast_ref()?;
        Some((question, state))
    }

    /// Adds a cause that the application sees and the model does not.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.source = Some(source.into().into());
        self
    }

    /// What the model reads.
    pub fn model_text(&self) -> &str {
        self.message.as_deref().unwrap_or("the tool failed")
    }

    /// The converted error, which can be downcast.
    pub fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }

    /// The message and every cause, for the application.
    pub fn whole_text(&self) -> String {
        let mut text = self.to_string();
        let causes = successors(self.source(), |error| (*error).source()).skip(1);
        for cause in causes.take(MAX_CAUSES).map(ToString::to_string) {
            // Many errors already end in the text of their cause.
            if !text.ends_with(&cause) {
                text.extend([": ", &cause]);
            }
        }
        text
    }

    /// Converts an error as `From` does, but a `ToolError` that went through anyhow keeps its message.
    pub fn convert<E: Into<Self> + 'static>(error: E) -> Self {
        #[cfg(feature = "anyhow")]
        if let Some(outer) = (&error as &dyn std::any::Any).downcast_ref::<anyhow::Error>()
            && let Some(inner) = outer.downcast_ref::<Self>()
        {
            let (inner, has_context) = (inner.clone(), outer.chain().len() > 1);
            return if has_context {
                Self { message: inner.message, ..error.into() }
            } else {
                inner
            };
        }
        error.into()
    }

    /// A hook's own error, as the reason that the call was not run.
    pub(crate) fn blocking(self) -> Self {
        let why = self.message.as_deref().unwrap_or("a check on this call failed");
        Self { message: Some(format!("blocked: {why}").into()), source: self.source }
    }
}

struct Question {
    question: Value,
    state: Value,
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a question for the user")
    }
}

/// Leaves out the question, which does not belong in a log.
impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for Question {}

impl<E: Into<BoxError>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self { message: None, source: Some(error.into().into()) }
    }
}

/// The error can be downcast to a `ToolError` again.
#[cfg(feature = "anyhow")]
impl From<ToolError> for anyhow::Error {
    fn from(error: ToolError) -> Self {
        Self::msg(error)
    }
}

// With `Send + Sync` this would overlap with the conversion from every error.
impl From<ToolError> for Box<dyn Error> {
    fn from(error: ToolError) -> Self {
        error.whole_text().into()
    }
}

/// The message and the source, for the application.
impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.message, &self.source) {
            (Some(message), Some(source)) => write!(f, "{message}: {source}"),
            (None, Some(source)) => source.fmt(f),
            (_, None) => f.write_str(self.model_text()),
        }
    }
}

/// As its `Display` text.
impl Serialize for ToolError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// As a converted error, so that the text stays hidden from a model.
impl<'de> Deserialize<'de> for ToolError {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}
