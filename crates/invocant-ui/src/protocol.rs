//! The choice between the protocols.

use serde_json::Value;

use crate::cursor::Encoder;
use crate::error::Error;
use crate::request::{ChatRequest, Client, Protocol};
use crate::turn::Turn;
use crate::{ag_ui, ai_sdk};

/// Where a response comes into its turn.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Entry {
    /// The turn starts with it.
    Start,
    /// It adds to a reply that the client has.
    Continue,
    /// It shows a turn that an earlier request started.
    Join,
}

impl ChatRequest {
    /// Reads the body of a POST. Limit its size first: a client posts its whole history, with files.
    ///
    /// # Errors
    ///
    /// With the status 400, if it is not a request of that protocol, or its message is blank or has
    /// a file that cannot be used.
    pub fn parse(protocol: Protocol, body: &[u8]) -> Result<Self, Error> {
        match protocol {
            Protocol::AiSdk => ai_sdk::parse(body),
            Protocol::AgUi => ag_ui::parse(body),
        }
    }
}

impl Protocol {
    pub(crate) fn encoder(self, chat_id: String, client: Client, entry: Entry) -> Box<dyn Encoder> {
        match self {
            Self::AiSdk => {
                Box::new(ai_sdk::Stream::new((entry == Entry::Continue).then_some(client.items)))
            }
            Self::AgUi => Box::new(ag_ui::Stream::new(chat_id, client, entry == Entry::Start)),
        }
    }

    pub(crate) fn history(self, turns: &[Turn]) -> Value {
        match self {
            Self::AiSdk => ai_sdk::history(turns).into(),
            Self::AgUi => ag_ui::history(turns).into(),
        }
    }
}
