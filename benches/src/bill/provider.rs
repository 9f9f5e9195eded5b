//! A provider with a perfect prefix cache, which keeps the bill.

use std::sync::Mutex;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Bill;
use super::talk::{SUMMARY_BYTES, TURN_BYTES, Turn, prose};
use crate::script::{ARGUMENTS, TOOLS};

const BYTES_PER_TOKEN: usize = 4;

/// Answers streamed Chat Completions with the texts of the current turn. A request with no tools
/// is a summarizer's.
#[derive(Default)]
pub struct Provider(Mutex<State>);

#[derive(Default)]
struct State {
    turn: Turn,
    /// Every earlier prompt that no later one starts with. Nothing expires.
    cache: Vec<Vec<u8>>,
    turns: usize,
    requests: usize,
    sent_bytes: usize,
    afresh_bytes: usize,
    largest_bytes: usize,
    summarized_bytes: usize,
}

/// A request's parts, in the bytes that the client wrote.
#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
}

impl Request<'_> {
    /// Providers put the tools before the messages, wherever they stand in the JSON.
    fn prompt(&self) -> Vec<u8> {
        let parts = self.tools.iter().chain(&self.messages).map(|part| part.get().as_bytes());
        Vec::from_iter(parts).concat()
    }

    /// Whether one of the last four messages has `text`. A note, a call and its result may
    /// follow the question.
    fn ends_with(&self, text: &str) -> bool {
        self.messages.iter().rev().take(4).any(|message| message.get().contains(text))
    }
}

impl Provider {
    pub(super) fn begin(&self, turn: &Turn) {
        let mut state = self.0.lock().unwrap();
        state.turn = turn.clone();
        state.turns += 1;
    }

    /// The events that answer a request.
    pub fn answer(&self, body: &[u8]) -> Bytes {
        let request: Request<'_> = serde_json::from_slice(body).unwrap();
        let (prompt, state) = (request.prompt(), &mut *self.0.lock().unwrap());
        let tokens = prompt.len() / BYTES_PER_TOKEN;
        let turn = &state.turn;
        if request.tools.is_none() {
            state.summarized_bytes += prompt.len();
            return events(
                json!({"content": prose("Summary", turn.number, SUMMARY_BYTES)}),
                tokens,
            );
        }

        assert!(request.ends_with(&turn.question), "turn {} has lost its question", turn.number);
        let delta = if turn.result.as_ref().is_some_and(|result| !request.ends_with(result)) {
            let function = json!({"name": TOOLS[0], "arguments": ARGUMENTS});
            let id = format!("call_{:04}", turn.number);
            json!({"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]})
        } else {
            json!({"content": turn.answer})
        };
        state.charge(prompt);
        events(delta, tokens)
    }

    pub(super) fn bill(&self) -> Bill {
        let state = self.0.lock().unwrap();
        let requests_per_turn = if state.turn.result.is_some() { 2 } else { 1 };
        assert_eq!(state.requests, state.turns * requests_per_turn, "a side left the script");
        let over_new = |bytes: usize| bytes as f64 / (state.turns * TURN_BYTES) as f64;
        Bill {
            afresh: over_new(state.afresh_bytes),
            summarized: over_new(state.summarized_bytes),
            mean_tokens: state.sent_bytes / state.requests / BYTES_PER_TOKEN,
            most_tokens: state.largest_bytes / BYTES_PER_TOKEN,
        }
    }
}

impl State {
    fn charge(&mut self, prompt: Vec<u8>) {
        let cached = self.cache.iter().map(|earlier| shared_start(earlier, &prompt)).max();
        self.requests += 1;
        self.sent_bytes += prompt.len();
        self.afresh_bytes += prompt.len() - cached.unwrap_or(0);
        self.largest_bytes = self.largest_bytes.max(prompt.len());
        self.cache.retain(|earlier| !prompt.starts_with(earlier));
        self.cache.push(prompt);
    }
}

/// How many bytes at the start are the same. Whole blocks are compared first, which is much faster
/// in a debug build.
fn shared_start(left: &[u8], right: &[u8]) -> usize {
    let blocks = left.chunks_exact(256).zip(right.chunks_exact(256));
    let start = 256 * blocks.take_while(|(left, right)| left == right).count();
    let bytes = left[start..].iter().zip(&right[start..]);
    start + bytes.take_while(|(left, right)| left == right).count()
}

fn events(delta: Value, input_tokens: usize) -> Bytes {
    let finish = if delta["tool_calls"].is_null() { "stop" } else { "tool_calls" };
    let output_tokens = delta.to_string().len() / BYTES_PER_TOKEN;
    crate::wire::events([delta], finish, (input_tokens as u64, output_tokens as u64))
        .concat()
        .into()
}
