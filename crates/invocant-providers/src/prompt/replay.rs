//! Gives an earlier reply back in its first order, with the blocks that are still valid.

use std::collections::BTreeSet;
use std::{mem, slice};

use invocant_core::{Finish, Reply, ToolCall};

use super::LeftOut;
use super::turn::Piece;
use crate::reply::memo::Step;
use crate::wire::is_blank;

/// A server refuses the call of one of its own tools without the result, and the other way round.
#[derive(Default)]
pub(super) struct ServerCalls {
    /// Over the whole conversation.
    pub(super) answered: BTreeSet<String>,
    sent: BTreeSet<String>,
}

/// Where a reply stands in the request.
pub(super) struct Place {
    /// Whether the server binds signed reasoning to what came before it.
    pub(super) is_bound: bool,
    /// Whether it does, and that is still the same.
    pub(super) is_intact: bool,
    /// Whether no user has spoken since, so that the server can take up its unfinished work.
    pub(super) is_open: bool,
    pub(super) is_last: bool,
    /// Whether the server goes on from a token of its own, and not from the reply's words.
    pub(super) has_token: bool,
}

pub(super) struct Replay<'a, 'r> {
    pub(super) place: Place,
    pub(super) server_calls: &'r mut ServerCalls,
    pub(super) left_out: &'r mut LeftOut,
    pub(super) call: &'r mut dyn FnMut(&'a ToolCall) -> Piece<'a>,
}

impl<'a> Replay<'a, '_> {
    /// Servers refuse blank text, and reasoning that leads to nothing. So those are left out, and an
    /// empty reply gives no piece at all. A paused reply keeps its blocks: it goes on from them.
    pub(super) fn pieces(mut self, reply: &'a Reply, layout: Vec<Step>) -> Vec<Piece<'a>> {
        let (mut text, mut calls) = (reply.content().text(), reply.tool_calls().iter());
        // It does not fit if a middleware has changed the text.
        let fits = layout.iter().try_fold(text, |rest, step| match step {
            Step::Text { bytes, .. } => rest.get(*bytes..),
            _ => Some(rest),
        }) == Some("");
        let mut pieces = Vec::with_capacity(layout.len().max(calls.len() + 1));
        // How many of the pieces end in something other than reasoning.
        let mut settled = 0;
        let mut last_reasoning = 0;
        for step in layout {
            let before = pieces.len();
            match step {
                Step::Reasoning(block) => {
                    if self.place.is_bound && !(self.place.is_intact && (fits || settled == 0)) {
                        self.left_out.add(
                            "signed reasoning",
                            "the prompt, tools or messages before it have changed",
                        );
                    } else {
                        pieces.push(Piece::Block(block));
                        last_reasoning = pieces.len();
                    }
                    continue;
                }
                Step::Text { bytes, phase, signature, citations } => {
                    let piece;
                    (piece, text) = text.split_at(if fits { bytes } else { text.len() });
                    // A citation counts the documents before it, so it holds only while those stay.
                    let citations = citations.filter(|_| fits && self.place.is_intact);
                    if !is_blank(piece) || (signature.is_some() && !pieces.is_empty()) {
                        pieces.push(Piece::Text {
                            text: piece.into(),
                            phase,
                            signature,
                            citations,
                        });
                    }
                }
                Step::Call => {
                    let text = if fits { "" } else { mem::take(&mut text) };
                    self.add_plain(&mut pieces, text, calls.next().map_or(&[], slice::from_ref));
                }
                step => pieces.extend(self.server_block(step)),
            }
            if pieces.len() > before {
                settled = pieces.len();
            }
        }
        let before = pieces.len();
        self.add_plain(&mut pieces, text, calls.as_slice());

        let is_paused = reply.finish() == &Finish::Paused;
        if pieces.len() == before && !(is_paused && self.place.is_open) {
            pieces.truncate(settled);
        }
        if !is_paused && pieces.iter().all(|piece| matches!(piece, Piece::Block(_))) {
            pieces.clear();
        }
        // A reply that the model is to go on from may not end in white space.
        if (is_paused || self.place.is_last) && !self.place.has_token {
            let mut tail = pieces.iter_mut().skip(last_reasoning).rev();
            if let Some(Piece::Text { text, .. }) =
                tail.find(|piece| matches!(piece, Piece::Text { .. }))
            {
                *text = text.trim_end().to_owned().into();
            }
        }
        pieces
    }

    fn add_plain(&mut self, pieces: &mut Vec<Piece<'a>>, text: &'a str, calls: &'a [ToolCall]) {
        if !is_blank(text) {
            pieces.push(Piece::Text {
                text: text.into(),
                phase: String::new(),
                signature: None,
                citations: None,
            });
        }
        pieces.extend(calls.iter().map(&mut *self.call));
    }

    fn server_block(&mut self, step: Step) -> Option<Piece<'a>> {
        let known = &mut *self.server_calls;
        match step {
            Step::ServerCall { id, block }
                if self.place.is_open || known.answered.contains(&id) =>
            {
                known.sent.insert(id);
                Some(Piece::Block(block))
            }
            Step::ServerResult { id, block } if known.sent.contains(&id) => {
                Some(Piece::Block(block))
            }
            Step::Block(block) => Some(Piece::Block(block)),
            _ => {
                self.left_out.add(
                    "a provider's tool call",
                    "the history has only its start or only its result",
                );
                None
            }
        }
    }
}
