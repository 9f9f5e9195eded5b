//! The part of a long conversation that the model still sees.

use serde::{Deserialize, Serialize};

use crate::message::{Content, Message};

const DROPPED: &str = "[this output was dropped to save room]";
const GAP: &str = "\n[... the middle of this output was cut to save room ...]\n";

/// What stands in for the start of a conversation. Each cut replaces the one before it.
///
/// It counts back from its own place in the log, so it reads the same whether or not the start of
/// the log was loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cut {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) summary: Option<String>,
    /// The instructions of the skills whose results were dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) skills: Vec<String>,
    /// The user's messages that were dropped, and that the kept steps answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) request: Vec<Message>,
    /// How many of the messages before the cut stay.
    pub(crate) keeps: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) shortened: Vec<Shortened>,
}

/// A kept tool result that the model sees less of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shortened {
    /// How many tool results lie between it and the cut.
    pub(crate) back: usize,
    /// How much of its text stays. Zero drops it.
    pub(crate) bytes: usize,
}

impl Cut {
    /// The messages that go before the kept ones.
    pub(crate) fn head(&self) -> impl Iterator<Item = Message> {
        let summary =
            self.summary.iter().map(|text| format!("Summary of the conversation so far:\n{text}"));
        let skills = self.skills.iter().map(|text| format!("A skill that you loaded:\n{text}"));
        summary.chain(skills).map(Message::from_loop).chain(self.request.iter().cloned())
    }

    pub(crate) fn head_len(&self) -> usize {
        usize::from(self.summary.is_some()) + self.skills.len() + self.request.len()
    }

    /// Keeps a little more, if that is needed for a request that providers accept. The middleware
    /// that made the cut counted messages that another one may have added to.
    pub(crate) fn aligned_with(mut self, before: &[Message]) -> Self {
        let can_start = |message: &Message| match message {
            Message::User { .. } => true,
            Message::Assistant { .. } => self.head_len() > 0,
            Message::Tool { .. } => false,
        };
        let first = before.len().saturating_sub(self.keeps.max(1));
        self.keeps = before.len() - before.iter().take(first + 1).rposition(can_start).unwrap_or(0);
        self
    }

    /// What the model sees of the messages that came `before` this cut.
    pub(crate) fn project(&self, before: &[Message]) -> Vec<Message> {
        let kept = &before[before.len().saturating_sub(self.keeps)..];
        let mut kept = Vec::from_iter(kept.iter().map(Message::for_model));
        let mut results =
            Vec::from_iter(kept.iter_mut().rev().filter_map(|message| match message {
                Message::Tool { result } => Some(result),
                _ => None,
            }));
        for shortened in &self.shortened {
            if let Some(result) = results.get_mut(shortened.back) {
                result.content = shorten(&result.content, shortened.bytes);
            }
        }
        self.head().chain(kept).collect()
    }
}

/// The two ends of the text, `bytes` long together, and nothing else of the content.
///
/// The marker gives no length, so that shortening twice gives what shortening once would have.
fn shorten(content: &Content, bytes: usize) -> Content {
    let text = content.text();
    if bytes == 0 {
        DROPPED.into()
    } else if text.len() <= bytes.saturating_add(GAP.len()) {
        text.into()
    } else {
        let start = &text[..text.floor_char_boundary(bytes / 2)];
        let end = &text[text.ceil_char_boundary(text.len() - bytes / 2)..];
        [start, GAP, end].concat().into()
    }
}
