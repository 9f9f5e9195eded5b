//! What waits in a session's inbox. Its serde form is a stored format.

use invocant_context::CallId;
use serde::{Deserialize, Serialize};

use super::{Answer, State, key};
use crate::message::{Content, is_default};

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "item", rename_all = "snake_case")]
pub(crate) enum Item {
    Cancel {
        call: Attempt,
    },
    Message {
        call: Attempt,
        message: Content,
        #[serde(default, skip_serializing_if = "is_default")]
        is_follow_up: bool,
        /// How many handoffs the call had made when its agents' guardrails passed the message.
        #[serde(default, skip_serializing_if = "is_default")]
        handoffs: u32,
    },
    Answer {
        call: Attempt,
        id: String,
        answer: Answer,
    },
    Note {
        text: String,
    },
    /// A follow-up that waited in the log of a call whose result nobody has read.
    Undelivered {
        message: Content,
    },
}

/// The call that an item is for. One that is stopped and then tried again counts as another.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub(crate) id: CallId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retries: u32,
}

impl Attempt {
    pub(crate) fn last(state: &State) -> Option<Self> {
        state
            .call
            .as_ref()
            .map(|call| Self { id: call.setup.lasting_id(), retries: call.setup.retries })
    }
}

impl Item {
    /// An item that cannot be read stays where it is, since a later release may know it.
    pub(crate) fn decode_all(items: &[(u64, String)]) -> impl Iterator<Item = (u64, Self)> {
        items.iter().filter_map(|(number, json)| Some((*number, serde_json::from_str(json).ok()?)))
    }

    /// Whether it is for the log's last call.
    pub(crate) fn is_for(&self, state: &State) -> bool {
        match self {
            Self::Cancel { call } | Self::Message { call, .. } | Self::Answer { call, .. } => {
                Attempt::last(state) == Some(*call)
            }
            Self::Note { .. } => true,
            Self::Undelivered { .. } => false,
        }
    }

    /// The key by which a request takes one answer. One that a stopped call never took is void, and
    /// must not keep out an answer for the next try.
    pub(crate) fn key(&self) -> Option<String> {
        let Self::Answer { call, id, .. } = self else { return None };
        Some(format!("{}:{}", key::of_answer(id), call.retries))
    }

    /// Whether a suspended call has something to do about it. Such an item is no use once its call is over.
    pub(crate) fn wakes(&self) -> bool {
        matches!(self, Self::Cancel { .. } | Self::Answer { .. })
    }
}
