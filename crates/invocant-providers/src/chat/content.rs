//! A reply's `content`, in which a local server may leave the model's reasoning between tags.

use std::ops::Range;

use crate::reply::Sink;
use crate::wire::Result;
use crate::wire::read::Field;
use crate::wire::text::Text;

pub(super) const OPEN: &str = "<think>";
pub(super) const CLOSE: &str = "</think>";

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// There has been only white space, and perhaps the start of the opening tag.
    #[default]
    Undecided,
    /// In the white space after the opening tag.
    Opened,
    Thinking,
    /// In the white space after the closing tag.
    Closed,
    Answering,
}

/// Tells a leading `<think>` block from the answer, piece by piece. A tag anywhere else is text.
#[derive(Default)]
pub(super) struct Content {
    text: Text,
    stage: Stage,
    /// How much of the text has been passed on or skipped. The rest may be the start of a tag.
    done: usize,
    thought: Range<usize>,
    answer_start: usize,
}

/// A whole content.
pub(super) struct Split {
    pub(super) thought: String,
    pub(super) answer: String,
    /// How many characters came before the answer.
    pub(super) skipped: usize,
}

impl Content {
    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub(super) fn push(&mut self, piece: Field<'_>, sink: &mut Sink) -> Result {
        sink.keep(self.text.push(piece).len())?;
        self.pass_on(false, sink);
        Ok(())
    }

    /// Gives `sink` what is known to be reasoning or answer. At the end, half a tag is no tag.
    pub(super) fn pass_on(&mut self, is_end: bool, sink: &mut Sink) {
        let text = self.text.as_str();
        loop {
            if !matches!(self.stage, Stage::Thinking | Stage::Answering) {
                self.done = text.len() - text[self.done..].trim_start().len();
            }
            let rest = &text[self.done..];
            self.stage = match self.stage {
                Stage::Undecided if rest.starts_with(OPEN) => {
                    self.done += OPEN.len();
                    Stage::Opened
                }
                Stage::Undecided if OPEN.starts_with(rest) && !is_end => return,
                Stage::Undecided => {
                    self.done = 0;
                    Stage::Answering
                }
                Stage::Opened | Stage::Closed if rest.is_empty() => return,
                Stage::Opened => {
                    self.thought = self.done..self.done;
                    Stage::Thinking
                }
                Stage::Thinking => {
                    let close = rest.find(CLOSE);
                    let half = || rest.rfind('<').filter(|&at| CLOSE.starts_with(&rest[at..]));
                    let end = close.or_else(|| half().filter(|_| !is_end)).unwrap_or(rest.len());
                    sink.reasoning.push_str(&rest[..end]);
                    self.done += end;
                    self.thought.end = self.done;
                    if close.is_none() {
                        return;
                    }
                    self.done += CLOSE.len();
                    Stage::Closed
                }
                Stage::Closed => {
                    self.answer_start = self.done;
                    Stage::Answering
                }
                Stage::Answering => {
                    sink.text.push_str(rest);
                    self.done = text.len();
                    return;
                }
            };
        }
    }

    pub(super) fn finish(self) -> Split {
        let mut answer = self.text.into_string();
        let (thought, answer_start) = match self.stage {
            Stage::Undecided | Stage::Answering => (self.thought, self.answer_start),
            Stage::Thinking => (self.thought.start..answer.len(), answer.len()),
            Stage::Opened | Stage::Closed => (self.thought, answer.len()),
        };
        let thought = answer[thought].to_owned();
        let skipped = answer.drain(..answer_start).count();
        Split { thought, answer, skipped }
    }
}
