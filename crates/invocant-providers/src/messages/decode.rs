use invocant_core::{Finish, ModelError, ModelErrorKind, Reply, ToolCall, Usage};
use serde::de::IgnoredAny;

use crate::wire::layout::Assembly;
use crate::wire::read::{Field, Text, parse};
use crate::wire::scan::record;
use crate::wire::write::{patch, quoted};
use crate::wire::{Decoder, Result, Sink, failure};

record! {
    struct Event<'a> {
        kind: Field<'a>,
        index: Field<'a>,
        delta: Option<Delta<'a>>,
        content_block: Field<'a>,
        message: Field<'a>,
        usage: Field<'a>,
        error: Field<'a>,
    }
}

record! {
    struct Delta<'a> {
        kind: Field<'a>,
        text: Field<'a>,
        partial_json: Field<'a>,
        thinking: Field<'a>,
        signature: Field<'a>,
        stop_reason: Field<'a>,
    }
}

record! {
    struct Whole<'a> {
        content: Field<'a>,
        stop_reason: Field<'a>,
        usage: Field<'a>,
        error: Field<'a>,
    }
}

record! {
    struct Start<'a> {
        kind: Field<'a>,
        text: Field<'a>,
        thinking: Field<'a>,
        signature: Field<'a>,
        id: Field<'a>,
        name: Field<'a>,
        input: Field<'a>,
    }
}

record! {
    /// The usage, or its object of details.
    struct Counts<'a> {
        input_tokens: Field<'a>,
        output_tokens: Field<'a>,
        cache_read_input_tokens: Field<'a>,
        cache_creation_input_tokens: Field<'a>,
        output_tokens_details: Field<'a>,
        thinking_tokens: Field<'a>,
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Text,
    Thinking,
    Call,
    /// Redacted thinking, the work of a tool that the server runs itself, or something newer.
    Other,
}

#[derive(Default)]
struct Block {
    kind: Kind,
    index: Option<u64>,
    /// The JSON that it started as, unless it is text.
    start: String,
    /// The text, the thinking or the input, as deltas have given it.
    text: Text,
    signature: Text,
    /// Whether it had a delta of an unknown kind, so that it cannot be put together.
    is_partial: bool,
}

#[derive(Default)]
pub(super) struct MessagesDecoder {
    blocks: Vec<Block>,
    calls: usize,
    finish: Option<Finish>,
    /// Uncached input, cache reads, cache writes, output, thinking.
    counts: [Option<u64>; 5],
    has_started: bool,
    has_ended: bool,
}

impl Decoder for MessagesDecoder {
    fn event(&mut self, name: &str, data: &str, sink: &mut Sink) -> Result {
        if data == "[DONE]" {
            return Ok(());
        }
        let event: Event<'_> = match parse(data) {
            Err(_) if is_unknown(data) => return Ok(()),
            parsed => parsed?,
        };
        let delta = event.delta.unwrap_or_default();
        match if event.kind.is_empty() { name } else { event.kind.word() } {
            "content_block_delta" => self.delta(event.index.number(), &delta, sink)?,
            "content_block_start" => self.start(event.index.number(), event.content_block, sink)?,
            "message_start" if !self.blocks.is_empty() => {
                let message = "the stream began a second message before it ended the first";
                return Err(ModelError::new(ModelErrorKind::CutOff, message));
            }
            "message_start" => self.message(&event.message.object().unwrap_or_default(), sink)?,
            "message_delta" => {
                self.stop(delta.stop_reason);
                self.count(event.usage);
            }
            "message_stop" => (self.has_ended, sink.has_ended) = (true, true),
            kind if kind == "error" || !event.error.is_empty() => {
                return Err(failure::in_band(data));
            }
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: &str, sink: &mut Sink) -> Result {
        let message: Whole<'_> = parse(body)?;
        if !message.error.is_empty()
            || (message.content.json().is_empty() && message.stop_reason.is_empty())
        {
            return Err(failure::unexpected(body));
        }
        self.stop(message.stop_reason);
        self.message(&message, sink)
    }

    fn is_complete(&self) -> bool {
        self.has_ended || self.finish.is_some()
    }

    fn finish(self, origin: &str) -> Result<Reply> {
        if !self.has_started && self.blocks.is_empty() && self.finish.is_none() {
            let message = "the stream ended with no message in it";
            return Err(ModelError::new(ModelErrorKind::InvalidReply, message));
        }
        let (mut assembly, mut reasoning) = (Assembly::new(), String::new());
        self.blocks.into_iter().for_each(|block| block.add_to(&mut assembly, &mut reasoning));
        let reply = assembly.finish(origin).with_reasoning(reasoning);
        let reply = reply.with_finish(self.finish.unwrap_or_default());
        if self.counts == [None; 5] {
            return Ok(reply);
        }
        let [uncached, read, written, output, thinking] =
            self.counts.map(Option::unwrap_or_default);
        let usage = Usage::new(uncached.saturating_add(read).saturating_add(written), output)
            .with_cached_tokens(read)
            .with_cache_write_tokens(written)
            .with_reasoning_tokens(thinking);
        Ok(reply.with_usage(usage))
    }
}

/// Whether an event is of a newer kind, whose members need not have the types known here.
#[cold]
fn is_unknown(event: &str) -> bool {
    let known = ["", "error", "content_block_start", "content_block_delta", "message_delta"];
    parse(event).is_ok_and(|typed: Start<'_>| !known.contains(&typed.kind.word()))
}

impl MessagesDecoder {
    fn message(&mut self, message: &Whole<'_>, sink: &mut Sink) -> Result {
        self.has_started = true;
        self.count(message.usage);
        (0..)
            .zip(message.content.elements()?)
            .try_for_each(|(index, block)| self.start(Some(index), block, sink))
    }

    fn start(&mut self, index: Option<u64>, json: Field<'_>, sink: &mut Sink) -> Result {
        let start = match json.is_string() {
            true => Start { text: json, ..Start::default() },
            false => parse(json.json())?,
        };
        let mut block = Block { index, ..Block::default() };
        match start.kind.word() {
            "text" | "" => sink.say(&mut block.text, start.text)?,
            "thinking" => {
                block.kind = Kind::Thinking;
                block.signature.push(start.signature);
                sink.think(&mut block.text, start.thinking)?;
                sink.release(block.text.as_str().len());
            }
            "tool_use" => block.kind = Kind::Call,
            _ => block.kind = Kind::Other,
        }
        if block.kind != Kind::Text {
            sink.keep(json.json().len())?;
            block.start = json.json().to_owned();
        }
        self.add(block, sink)
    }

    fn add(&mut self, block: Block, sink: &mut Sink) -> Result {
        self.calls += usize::from(block.kind == Kind::Call);
        self.blocks.push(block);
        sink.count(self.calls, self.blocks.len() - self.calls)
    }

    fn delta(&mut self, index: Option<u64>, delta: &Delta<'_>, sink: &mut Sink) -> Result {
        let wanted = match delta.kind.word() {
            "text_delta" => Kind::Text,
            "input_json_delta" => Kind::Call,
            "thinking_delta" | "signature_delta" => Kind::Thinking,
            _ => Kind::Other,
        };
        let found = self.blocks.iter_mut().rfind(|block| index.is_none() || block.index == index);
        let block = match (wanted, found) {
            (_, Some(block)) if block.kind == wanted && wanted != Kind::Other => block,
            (Kind::Call, Some(block)) if block.kind == Kind::Other => block,
            (Kind::Other, None) => return Ok(()),
            (_, Some(block)) if wanted == Kind::Other || block.kind == Kind::Other => {
                block.is_partial = true;
                return Ok(());
            }
            // Dropping these would run some call without its arguments.
            (Kind::Call, _) if !delta.partial_json.is_empty() => {
                let message = "the stream has arguments for a tool call that it never began";
                return Err(ModelError::new(ModelErrorKind::InvalidReply, message));
            }
            (Kind::Call, _) => return Ok(()),
            _ => {
                self.add(Block { kind: wanted, index, ..Block::default() }, sink)?;
                return self.delta(index, delta, sink);
            }
        };
        match wanted {
            Kind::Text => sink.say(&mut block.text, delta.text),
            Kind::Call => sink.keep(block.text.push_arguments(delta.partial_json)),
            _ => {
                sink.keep(block.signature.push(delta.signature).len())?;
                sink.think(&mut block.text, delta.thinking)
            }
        }
    }

    fn stop(&mut self, reason: Field<'_>) {
        self.finish = Some(match reason.word() {
            "" => return,
            "end_turn" | "stop_sequence" | "tool_use" => Finish::Stop,
            "max_tokens" | "model_context_window_exceeded" => Finish::Length,
            "refusal" => Finish::Refused,
            word => word.into(),
        });
    }

    /// Each count is a running total, and a later event may leave some out.
    fn count(&mut self, usage: Field<'_>) {
        let usage: Counts<'_> = usage.object().unwrap_or_default();
        let of_output: Counts<'_> = usage.output_tokens_details.object().unwrap_or_default();
        let given = [
            usage.input_tokens,
            usage.cache_read_input_tokens,
            usage.cache_creation_input_tokens,
            usage.output_tokens,
            of_output.thinking_tokens,
        ];
        for (count, given) in self.counts.iter_mut().zip(given) {
            *count = given.number().or(*count);
        }
    }
}

impl Block {
    fn add_to(mut self, assembly: &mut Assembly, reasoning: &mut String) {
        match self.kind {
            Kind::Text => assembly.text(self.text.into_string(), ""),
            Kind::Call => {
                let start: Start<'_> = parse(&self.start).unwrap_or_default();
                if self.text.as_str().is_empty() {
                    self.text.push_arguments(start.input);
                }
                assembly.call(ToolCall::new(
                    &start.id.string(),
                    &start.name.string(),
                    self.text.as_arguments(),
                ));
            }
            Kind::Thinking => {
                let (thinking, signature) = (self.text.into_string(), self.signature.into_string());
                if !reasoning.is_empty() && !thinking.is_empty() {
                    reasoning.push_str("\n\n");
                }
                reasoning.push_str(&thinking);
                // The server refuses thinking that has no signature.
                if !signature.is_empty() {
                    let members =
                        [("type", "thinking"), ("thinking", &thinking), ("signature", &signature)];
                    assembly.block(&patch(
                        &self.start,
                        members.map(|(name, text)| (name, quoted(text))),
                    ));
                }
            }
            Kind::Other if self.is_partial => {}
            Kind::Other if self.text.as_str().is_empty() => assembly.block(&self.start),
            Kind::Other => {
                if serde_json::from_str::<IgnoredAny>(self.text.as_str()).is_ok() {
                    assembly.block(&patch(&self.start, [("input", self.text.into_string())]));
                }
            }
        }
    }
}
