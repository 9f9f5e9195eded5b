//! The messages of a request, with nothing in them that its server refuses.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::attachment::{Attachment, Kind};
use crate::dialect::Following;
use crate::reply::memo::{CallMemo, Memo};

pub(crate) enum Turn<'a> {
    /// Never blank.
    User(Said<'a>),
    /// A system message. There is none where the server does not take one among the others.
    Note(&'a str),
    /// Empty only if its memo has a continuation.
    Reply(Replayed<'a>),
    Result(Returned<'a>),
}

impl Turn<'_> {
    /// The bytes of its text, attachments, arguments and blocks.
    pub(super) fn size(&self) -> usize {
        let of_piece = |piece: &Piece<'_>| match piece {
            Piece::Text { text, .. } => text.len(),
            Piece::Call(call) => call.arguments.len(),
            Piece::Block(block) => block.get().len(),
        };
        match self {
            Self::User(said) | Self::Result(Returned { said, .. }) => {
                said.text.len() + said.attachments.iter().map(Attachment::size).sum::<usize>()
            }
            Self::Note(text) => text.len(),
            Self::Reply(reply) => reply.pieces.iter().map(of_piece).sum(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Said<'a> {
    pub(crate) text: Cow<'a, str>,
    pub(crate) attachments: Vec<Attachment<'a>>,
}

impl<'a> Said<'a> {
    pub(super) fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), attachments: Vec::new() }
    }

    /// Whether a server with this rule needs a reply between a tool's result and this.
    pub(crate) fn cannot_follow_results(&self, refused: Following) -> bool {
        let is_document = |each: &Attachment<'_>| matches!(each.kind, Kind::Pdf | Kind::Text);
        refused == Following::Anything
            || (refused == Following::Documents && self.attachments.iter().any(is_document))
    }

    pub(super) fn add_line(&mut self, line: &str) {
        let text = self.text.to_mut();
        text.extend([if text.is_empty() { "" } else { "\n" }, line]);
    }
}

pub(crate) struct Replayed<'a> {
    pub(crate) pieces: Vec<Piece<'a>>,
    pub(crate) reasoning: &'a str,
    /// The rest of the reply's memo, if it is this model's own.
    pub(crate) memo: Option<Box<Memo>>,
}

pub(crate) enum Piece<'a> {
    /// Blank only if it has a signature.
    Text {
        text: Cow<'a, str>,
        phase: String,
        signature: Option<String>,
        citations: Option<Box<RawValue>>,
    },
    Call(Call<'a>),
    /// What the server wrote, and gets back unchanged.
    Block(Box<RawValue>),
}

pub(crate) struct Call<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    /// Always a JSON object.
    pub(crate) arguments: Cow<'a, str>,
    pub(crate) memo: CallMemo,
}

/// A tool's result.
pub(crate) struct Returned<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    pub(crate) said: Said<'a>,
    pub(crate) is_error: bool,
}
