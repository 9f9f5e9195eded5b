use std::error::Error;
use std::fmt;

/// An answer that a running call did not take.
#[derive(Clone, Debug)]
pub struct AnswerError {
    pub(crate) kind: AnswerErrorKind,
    pub(crate) why: &'static str,
}

/// The kinds of [`AnswerError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AnswerErrorKind {
    /// The call has ended or suspended. Send the answer with [`Invocation::answer`](crate::Invocation::answer).
    Closed,
    /// No request is open under that id.
    Unknown,
    /// The request has had another answer, and the first one wins.
    Answered,
    /// It is not the kind of answer that the request takes.
    Invalid,
}

impl AnswerError {
    /// Why the answer was not taken.
    pub fn kind(&self) -> AnswerErrorKind {
        self.kind
    }
}

impl fmt::Display for AnswerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the answer was not taken: {}", self.why)
    }
}

impl Error for AnswerError {}
