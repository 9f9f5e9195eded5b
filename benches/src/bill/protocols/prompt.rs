//! What a model reads of a request, as blocks in the order in which it reads them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::slice;

use invocant_strict_mock::{Protocol, Request};
use serde_json::Value;

use super::cache::{Keeps, Rules};

/// A tool, a text, a tool call or a result.
pub(super) struct Block {
    /// Of this block and all before it.
    pub(super) hash: u64,
    /// The bytes of this block and all before it.
    pub(super) end: usize,
    pub(super) is_marked: bool,
}

pub(super) struct Prompt {
    pub(super) blocks: Vec<Block>,
    /// The bytes that come after the blocks, where no cache reaches.
    trailing_bytes: usize,
    /// The name under which this vendor takes a mark in a block.
    mark: &'static str,
}

impl Prompt {
    pub(super) fn of(request: &Request, rules: Rules) -> Self {
        let mark =
            if rules.keeps == Keeps::Marks { "cache_control" } else { "prompt_cache_breakpoint" };
        let (mut prompt, body) =
            (Self { blocks: Vec::new(), trailing_bytes: 0, mark }, &request.body);
        let (tools, mut system, messages) = match request.protocol {
            Protocol::Chat | Protocol::Messages => (&body["tools"], &body["system"], "messages"),
            Protocol::Responses => (&body["tools"], &body["instructions"], "input"),
            Protocol::Gemini => (&body["tools"], &body["systemInstruction"]["parts"], "contents"),
            Protocol::Converse => (&body["toolConfig"]["tools"], &body["system"], "messages"),
        };
        if rules.instructions_come_last {
            prompt.trailing_bytes = system.as_str().map_or(0, str::len);
            system = &Value::Null;
        }
        prompt.add("tools", tools);
        prompt.add("system", system);
        let mut messages = Vec::from_iter(each(&body[messages]));
        messages.sort_by_key(|message| rules.hoists_system_messages && message["role"] != "system");
        messages.into_iter().for_each(|message| prompt.add_message(message));
        // At the top level, it stands for a mark on the last block.
        prompt.mark_last(body.get("cache_control").is_some());
        prompt
    }

    pub(super) fn bytes(&self) -> usize {
        self.blocks.last().map_or(0, |last| last.end) + self.trailing_bytes
    }

    fn add_message(&mut self, message: &Value) {
        let places = ["content", "parts", "output", "tool_calls"];
        let role = message["role"].as_str().unwrap_or_default();
        if places.iter().all(|place| message[place].is_null()) {
            return self.add(role, message);
        }
        places.iter().for_each(|place| self.add(role, &message[place]));
    }

    /// Adds one block or a list of them. A text is the same whether it is bare or in a block.
    fn add(&mut self, role: &str, blocks: &Value) {
        for block in each(blocks) {
            if block.get("cachePoint").is_some() {
                self.mark_last(true);
                continue;
            }
            let mut unmarked = block.clone();
            let mark = unmarked.as_object_mut().and_then(|members| members.remove(self.mark));
            let text = block.as_str().or(block["text"].as_str());
            let text = text.map_or_else(|| unmarked.to_string(), str::to_owned);
            let (before, mut hasher) = (self.blocks.last(), DefaultHasher::new());
            (before.map(|before| before.hash), role, &text).hash(&mut hasher);
            let end = before.map_or(0, |before| before.end) + role.len() + text.len();
            self.blocks.push(Block { hash: hasher.finish(), end, is_marked: mark.is_some() });
        }
    }

    fn mark_last(&mut self, is_marked: bool) {
        if let Some(last) = self.blocks.last_mut() {
            last.is_marked |= is_marked;
        }
    }
}

fn each(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(all) => all,
        one => slice::from_ref(one),
    }
}
