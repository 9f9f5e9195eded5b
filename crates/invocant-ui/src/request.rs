//! What a client asks for, in no protocol's terms.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use invocant_core::{Answer, Content};

use crate::error::Error;

const MAX_ID_BYTES: usize = 200;

/// The protocol that a front end speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// The UI message stream of the AI SDK, version 7, as `useChat` reads it.
    AiSdk,
    /// AG-UI 1.0, as `HttpAgent` reads it.
    AgUi,
}

/// A client's request, for [`Chats::send`](crate::Chats::send).
///
/// A client posts its whole history. Only its last message, its answers and some ids are kept.
pub struct ChatRequest {
    pub(crate) protocol: Protocol,
    pub(crate) chat_id: String,
    /// The last message and its id, if that is the user's.
    pub(crate) message: Option<(String, Content)>,
    pub(crate) intent: Intent,
    /// By the id of the request that waits.
    pub(crate) approvals: BTreeMap<String, Answer>,
    /// By the id that the tool has for the client.
    pub(crate) results: BTreeMap<String, Answer>,
    pub(crate) client: Client,
}

/// What to do with a message that the session has already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    /// Nothing: the request is a repeat.
    Send,
    Edit,
    Regenerate {
        /// Whether the client says which reply it means, and not just "the last".
        is_named: bool,
    },
    /// The protocol does not say, so it depends on whether the message has changed.
    Unstated,
    /// The request has no message at all, and only wants to be shown the conversation.
    Watch,
}

/// What the client says that it has. This decides only what it is sent.
#[derive(Default)]
pub(crate) struct Client {
    pub(crate) run_id: Option<String>,
    /// The ids of its messages.
    pub(crate) messages: BTreeSet<String>,
    /// How many items the reply has that it wants to go on with.
    pub(crate) items: usize,
}

impl ChatRequest {
    pub(crate) fn new(protocol: Protocol, chat_id: String, intent: Intent) -> Result<Self, Error> {
        let (message, approvals, results, client) = Default::default();
        let chat_id = checked_id("chat", chat_id)?;
        Ok(Self { protocol, chat_id, message, intent, approvals, results, client })
    }

    pub(crate) fn set_message(&mut self, id: String, content: Content) -> Result<(), Error> {
        if content.is_blank() {
            return Err(Error::invalid("The message is blank."));
        }
        self.message = Some((checked_id("message", id)?, content));
        Ok(())
    }

    /// The id of the message whose answer the client says that it no longer wants.
    pub(crate) fn gives_up(&self) -> Option<&str> {
        let (id, _) = self.message.as_ref()?;
        matches!(self.intent, Intent::Edit | Intent::Regenerate { .. }).then_some(id)
    }

    /// The client's id for the conversation, of 1 to 200 bytes: `id` in the AI SDK and `threadId`
    /// in AG-UI. Any client can send any id, so put the user's before it to make a session's.
    pub fn chat_id(&self) -> &str {
        &self.chat_id
    }
}

/// Leaves out the message, which does not belong in a log.
impl fmt::Debug for ChatRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatRequest")
            .field("protocol", &self.protocol)
            .field("chat_id", &self.chat_id)
            .finish_non_exhaustive()
    }
}

fn checked_id(owner: &str, id: String) -> Result<String, Error> {
    if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "The {owner}'s id must have 1 to {MAX_ID_BYTES} bytes, and no control characters."
        )));
    }
    Ok(id)
}

pub(crate) fn from_json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        Error::invalid(format!("The request is not what the protocol says: {error}."))
    })
}

pub(crate) fn approval(is_approved: bool, reason: Option<String>) -> Answer {
    match is_approved {
        true => Answer::approve(),
        false => Answer::deny(reason.unwrap_or_else(|| "the user said no".to_owned())),
    }
}
