//! The errors of each part. A call's own error, which carries its conversation, is in `call`.

mod answer;
mod failure;
mod model;
mod refusal;
mod session;
mod store;

use std::error::Error;
use std::fmt;

pub use answer::{AnswerError, AnswerErrorKind};
pub(crate) use failure::Failure;
pub use failure::InvokeErrorKind;
pub use invocant_context::ToolError;
pub use model::{ModelError, ModelErrorKind};
pub use refusal::Refusal;
pub use session::{SessionError, SessionErrorKind};
pub use store::{StoreError, StoreErrorKind};

type BoxError = Box<dyn Error + Send + Sync>;

/// Why an agent or a runtime could not be built.
#[derive(Clone, Debug)]
pub struct BuildError {
    kind: BuildErrorKind,
    message: String,
}

/// The kinds of [`BuildError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BuildErrorKind {
    /// A tool has a name or a schema that providers refuse.
    InvalidTool,
    /// Two tools or two agents have the same name.
    Duplicate,
    /// A handoff names an agent that the runtime does not have.
    UnknownAgent,
    /// A prompt template has a syntax error.
    Template,
    /// A setting has a value that cannot work.
    InvalidSetting,
}

impl BuildError {
    pub(crate) fn new(kind: BuildErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    /// What is wrong.
    pub fn kind(&self) -> BuildErrorKind {
        self.kind
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for BuildError {}
