//! What a client asks for, in no protocol's terms.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use invocant_core::{Answer, Content, Pending};

use crate::error::Error;

const MAX_ID_BYTES: usize = 200;
/// How many of a client's last messages are looked at, and how many answers it may give at once.
pub(crate) const MAX_READ: usize = 1024;
/// How many messages of the user's one request can add.
const MAX_NEW: usize = 16;

/// The protocol that a front end speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// The UI message stream of the AI SDK, from `ai` 7.0.163, as `useChat` reads it.
    AiSdk,
    /// AG-UI 1.0, as `HttpAgent` reads it.
    AgUi,
}

/// What a request would do, from [`Chats::intent`](crate::Chats::intent).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Intent {
    /// It adds a message.
    Send,
    /// It takes back a message and all after it, and puts another in its place.
    Edit,
    /// It has the last reply written anew, or goes on with a turn that has none.
    Regenerate,
    /// It approves or denies a tool, or gives a tool's result.
    Answer,
    /// It changes nothing, and is shown a turn. A repeat of an earlier request is this too.
    Watch,
}

/// A client's request, for [`Chats::send`](crate::Chats::send).
///
/// Of the history that a client posts, only its new messages, its answers and some ids are kept.
pub struct ChatRequest {
    pub(crate) protocol: Protocol,
    pub(crate) chat_id: String,
    /// The messages of the user's that the history ends with, each with its id.
    pub(crate) messages: Vec<(String, Content)>,
    pub(crate) trigger: Trigger,
    /// By the id of the request that waits.
    pub(crate) approvals: BTreeMap<String, Answer>,
    /// By the id that the tool has for the client, or else by the request's.
    pub(crate) results: BTreeMap<String, Answer>,
    pub(crate) answerer: Option<(String, Box<MayAnswer>)>,
    /// What the application has been told of it.
    pub(crate) intent: Option<Intent>,
    pub(crate) client: Client,
}

type MayAnswer = dyn Fn(&Pending) -> bool + Send + Sync;

/// What the client wants done with a message that the session has already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trigger {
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

/// What the client says that it has.
#[derive(Default)]
pub(crate) struct Client {
    pub(crate) run_id: Option<String>,
    /// The ids of the user's messages.
    pub(crate) said: BTreeSet<String>,
    /// In the AI SDK: the id of the reply that it wants to go on with, and how many items that has.
    pub(crate) reply: Option<(String, usize)>,
    /// In AG-UI: its other messages.
    pub(crate) held: Vec<Held>,
}

/// A message that a client of AG-UI has, and that is not the user's.
pub(crate) struct Held {
    pub(crate) id: String,
    pub(crate) text: String,
    /// The tool call that it is the result of.
    pub(crate) result_of: Option<String>,
    /// The id and the arguments of each of its tool calls.
    pub(crate) calls: Vec<(String, String)>,
}

impl ChatRequest {
    pub(crate) fn new(
        protocol: Protocol,
        chat_id: String,
        trigger: Trigger,
    ) -> Result<Self, Error> {
        let (messages, approvals, results, answerer, intent, client) = Default::default();
        let chat_id = checked_id("chat", chat_id)?;
        Ok(Self {
            protocol,
            chat_id,
            messages,
            trigger,
            approvals,
            results,
            answerer,
            intent,
            client,
        })
    }

    /// Takes the user's last messages, newest first. A client keeps one that was refused, and posts it
    /// with the next, so only the newest can fail the request.
    pub(crate) fn set_messages(
        &mut self,
        messages: impl Iterator<Item = (String, Result<Content, Error>)>,
    ) -> Result<(), Error> {
        for (index, (id, content)) in messages.take(MAX_NEW).enumerate() {
            let message = content.and_then(|content| match content.is_blank() {
                true => Err(Error::invalid("The message is blank.")),
                false => Ok((checked_id("message", id)?, content)),
            });
            if index == 0 || message.is_ok() {
                self.messages.insert(0, message?);
            }
        }
        Ok(())
    }

    /// The client's id for the conversation, of 1 to 200 bytes: `id` in the AI SDK and `threadId`
    /// in AG-UI. Any client can send any id, so put the user's before it to make a session's.
    pub fn chat_id(&self) -> &str {
        &self.chat_id
    }

    /// The last message, if that is the user's.
    pub fn message(&self) -> Option<&Content> {
        self.messages.last().map(|(_, content)| content)
    }

    /// Says who has sent this, and which requests they may answer. The log records the name with each answer.
    ///
    /// Without this, or if `may_answer` says no, an approval, a denial or a tool's result gets the
    /// status 403. A new message always denies what waits.
    #[must_use]
    pub fn answered_by(
        self,
        who: impl Into<String>,
        may_answer: impl Fn(&Pending) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { answerer: Some((who.into(), Box::new(may_answer))), ..self }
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

pub(crate) fn checked_id(owner: &str, id: String) -> Result<String, Error> {
    if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "The {owner}'s id must have 1 to {MAX_ID_BYTES} bytes, and no control characters."
        )));
    }
    Ok(id)
}

pub(crate) fn approval(is_approved: bool, reason: Option<String>) -> Answer {
    match is_approved {
        true => Answer::approve(),
        false => Answer::deny(reason.unwrap_or_else(|| "the user said no".to_owned())),
    }
}
