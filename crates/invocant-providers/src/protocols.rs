//! The names of the protocols, for the parameter of [`ProtocolModel`](crate::ProtocolModel).

/// OpenAI's Chat Completions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chat;

/// OpenAI's Responses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Responses;

/// Anthropic's Messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Messages;

/// Google's own protocol for Gemini.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gemini;

/// Amazon Bedrock's Converse.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Converse;

/// Whichever of them was chosen at run time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Any;
