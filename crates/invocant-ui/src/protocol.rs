//! The choice between the protocols.

use serde_json::Value;

use crate::error::Error;
use crate::request::{ChatRequest, Protocol};
use crate::turn::Turn;
use crate::{ag_ui, ai_sdk};

impl ChatRequest {
    /// Reads the body of a POST. Limit its size first: by default a client posts its whole history.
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
    pub(crate) fn history(self, turns: &[Turn]) -> Value {
        match self {
            Self::AiSdk => ai_sdk::history(turns).into(),
            Self::AgUi => ag_ui::history(turns).into(),
        }
    }
}
