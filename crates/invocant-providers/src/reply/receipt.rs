use super::memo::Refused;
use crate::schema::Aliases;

/// What finishing a reply needs to know of its request.
#[derive(Default)]
pub(crate) struct Receipt {
    pub(crate) prefix: Option<u64>,
    pub(crate) refused: Refused,
    /// By the tool's name.
    pub(crate) aliases: Vec<(String, Aliases)>,
    /// For each document that was sent, which of the conversation's documents it is.
    pub(crate) documents: Vec<Option<usize>>,
    /// Whether a reply that stops with nothing in it is a fault.
    pub(crate) needs_answer: bool,
}
