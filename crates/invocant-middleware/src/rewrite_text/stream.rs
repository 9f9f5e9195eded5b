//! Rewrites a reply on its way to the listener.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use invocant_core::ModelRequest;
use invocant_core::model::{Output, OutputSink};

use super::functions::{Holds, Rewrite};
use super::json;

/// The sink of one request.
pub(super) struct Rewriting<'a> {
    rewrite: &'a Rewrite,
    holds: &'a Holds,
    request: ModelRequest<'a>,
    held: Mutex<Held>,
}

/// What cannot be judged yet.
#[derive(Default)]
struct Held {
    reasoning: String,
    text: String,
}

impl<'a> Rewriting<'a> {
    pub(super) fn new(rewrite: &'a Rewrite, holds: &'a Holds, request: ModelRequest<'a>) -> Self {
        Self { rewrite, holds, request, held: Mutex::default() }
    }

    /// Passes on the reasoning that is still held. The loop sends the rest of the text with the
    /// reply, but not that of the reasoning.
    pub(super) fn end_reasoning(&self) {
        let held = mem::take(&mut self.held().reasoning);
        self.pass_on(&held, |text| Output::Reasoning(text));
    }

    fn pass_on(&self, ready: &str, kind: fn(&str) -> Output<'_>) {
        if !ready.is_empty() {
            self.request.write(kind(&(self.rewrite)(ready)));
        }
    }

    /// Adds `piece` to `held`, and takes out all up to the last character that is not held.
    fn release(&self, held: &mut String, piece: &str) -> String {
        let (ready, rest) = piece.split_at(piece.trim_end_matches(self.holds).len());
        let ready = if ready.is_empty() { String::new() } else { mem::take(held) + ready };
        held.push_str(rest);
        ready
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OutputSink for Rewriting<'_> {
    fn write(&self, output: Output<'_>) {
        match output {
            Output::Restart => {
                *self.held() = Held::default();
                self.request.write(output);
            }
            Output::Reasoning(piece) => {
                let ready = self.release(&mut self.held().reasoning, piece);
                self.pass_on(&ready, |text| Output::Reasoning(text));
            }
            // An empty piece does not mean that the reasoning is over.
            Output::Text("") => {}
            Output::Text(piece) => {
                self.end_reasoning();
                let ready = self.release(&mut self.held().text, piece);
                self.pass_on(&ready, |text| Output::Text(text));
            }
            // Arguments can be rewritten only when they are whole.
            Output::ToolArguments { .. } => {}
            Output::ProviderToolCall(call) => {
                let arguments = json::rewrite(call.arguments(), self.rewrite);
                self.request
                    .write(Output::ProviderToolCall(&call.clone().with_arguments(&arguments)));
            }
            _ => self.request.write(output),
        }
    }

    fn wrapped(&self) -> Option<&dyn OutputSink> {
        Some(&self.request)
    }

    fn rewrite_summary(&self, summary: String) -> String {
        self.request.rewrite_summary((self.rewrite)(&summary))
    }
}
