//! Rewrites a reply's text and reasoning on their way to the listener.

use std::mem;

use crate::sync::Mutex;

pub(crate) type Rewrite = dyn Fn(&str) -> String + Send + Sync;
pub(crate) type Holds = dyn Fn(char) -> bool + Send + Sync;

/// One middleware's rewrite of one request.
pub(crate) struct Rewriting<'a> {
    rewrite: &'a Rewrite,
    holds: &'a Holds,
    /// That of a middleware further out, which gets what this one lets through.
    outer: Option<&'a Rewriting<'a>>,
    held: Mutex<Pieces>,
}

/// Some reasoning, and the text that follows it.
#[derive(Default)]
pub(crate) struct Pieces {
    pub(crate) reasoning: String,
    pub(crate) text: String,
}

impl<'a> Rewriting<'a> {
    pub(crate) fn new(rewrite: &'a Rewrite, holds: &'a Holds, outer: Option<&'a Self>) -> Self {
        Self { rewrite, holds, outer, held: Mutex::default() }
    }

    /// Takes what the model has written, and gives what the listener may now see.
    pub(crate) fn pass(&self, reasoning: &str, text: &str) -> Pieces {
        let mut ready = {
            let mut held = self.held.lock();
            let mut reasoning = self.release(&mut held.reasoning, reasoning);
            if !text.is_empty() {
                reasoning += &mem::take(&mut held.reasoning);
            }
            Pieces { reasoning, text: self.release(&mut held.text, text) }
        };
        for piece in [&mut ready.reasoning, &mut ready.text] {
            if !piece.is_empty() {
                *piece = (self.rewrite)(piece);
            }
        }
        match self.outer {
            Some(outer) => outer.pass(&ready.reasoning, &ready.text),
            None => ready,
        }
    }

    /// Rewrites a whole text that does not stream.
    pub(crate) fn whole(&self, text: &str) -> String {
        self.outer.iter().fold((self.rewrite)(text), |text, outer| outer.whole(&text))
    }

    /// What is still held, not yet rewritten.
    pub(crate) fn take_held(&self) -> Pieces {
        mem::take(&mut self.held.lock())
    }

    /// Forgets an attempt that has failed.
    pub(crate) fn reset(&self) {
        self.take_held();
        self.outer.inspect(|outer| outer.reset());
    }

    /// Adds `piece` to `held`, and takes out all up to the last character that is not held.
    fn release(&self, held: &mut String, piece: &str) -> String {
        let (ready, rest) = piece.split_at(piece.trim_end_matches(self.holds).len());
        let ready = if ready.is_empty() { String::new() } else { mem::take(held) + ready };
        held.push_str(rest);
        ready
    }
}
