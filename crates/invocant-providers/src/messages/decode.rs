use invocant_core::{Finish, ModelError, ModelErrorKind};
use serde::Deserialize;

use super::block::{Block, Kind, Start};
use super::built_in;
use super::usage::Tally;
use crate::reply::{Decoder, Draft, Sink, finish};
use crate::wire::read::{Field, parse};
use crate::wire::{Result, failure};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    index: Field<'a>,
    delta: Option<Delta<'a>>,
    content_block: Field<'a>,
    message: Field<'a>,
    usage: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    text: Field<'a>,
    partial_json: Field<'a>,
    thinking: Field<'a>,
    signature: Field<'a>,
    citation: Field<'a>,
    content: Field<'a>,
    encrypted_content: Field<'a>,
    container: Field<'a>,
    stop_reason: Field<'a>,
    stop_details: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Whole<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    model: Field<'a>,
    container: Field<'a>,
    content: Field<'a>,
    stop_reason: Field<'a>,
    stop_details: Field<'a>,
    usage: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StopDetails<'a> {
    #[serde(borrow)]
    explanation: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container<'a> {
    #[serde(borrow)]
    id: Field<'a>,
}

#[derive(Default)]
pub(super) struct MessagesDecoder {
    blocks: Vec<Block>,
    calls: usize,
    citations: usize,
    provider_calls: built_in::Calls,
    finish: Option<Finish>,
    stop_details: Option<String>,
    tally: Tally,
    container: Option<String>,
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
            "message_start" => self.message(&event.message.members(), sink)?,
            "message_delta" => {
                self.count(event.usage, sink);
                self.keep_container(delta.container, sink)?;
                self.stop(delta.stop_reason, delta.stop_details)?;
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
        self.message(&message, sink)?;
        self.stop(message.stop_reason, message.stop_details)
    }

    fn is_complete(&self) -> bool {
        self.has_ended || self.finish.is_some()
    }

    fn finish(self: Box<Self>, _: &mut Sink) -> Result<Draft> {
        if !self.has_started && self.blocks.is_empty() && self.finish.is_none() {
            let message = "the stream ended with no message in it";
            return Err(ModelError::new(ModelErrorKind::InvalidReply, message));
        }
        let mut draft = Draft::default();
        self.blocks.into_iter().for_each(|block| block.add_to(&mut draft));
        draft.memo.container = self.container;
        draft.provider_calls = self.provider_calls.finished;
        draft.finish = self.finish.unwrap_or_default();
        // As on the other protocols, a refusal's words are the reply's text.
        if let Some(details) = &self.stop_details
            && draft.finish == Finish::Refused
            && draft.answer().is_empty()
        {
            let details: StopDetails<'_> = parse(details).unwrap_or_default();
            draft.plain_text(details.explanation.string().into_owned());
        }
        draft.finish_details = self.stop_details;
        Ok(draft)
    }
}

/// Whether an event is of a newer kind, whose members need not have the types known here.
fn is_unknown(event: &str) -> bool {
    let known = ["", "error", "content_block_start", "content_block_delta", "message_delta"];
    parse(event).is_ok_and(|typed: Start<'_>| !known.contains(&typed.kind.word()))
}

impl MessagesDecoder {
    fn message(&mut self, message: &Whole<'_>, sink: &mut Sink) -> Result {
        self.has_started = true;
        sink.identify(message.id, message.model);
        self.count(message.usage, sink);
        self.keep_container(message.container, sink)?;
        (0..)
            .zip(message.content.elements()?)
            .try_for_each(|(index, block)| self.start(Some(index), block, sink))
    }

    fn start(&mut self, index: Option<u64>, json: Field<'_>, sink: &mut Sink) -> Result {
        let mut block = Block::start(index, json, sink)?;
        if block.kind == Kind::Call {
            block.call_index = Some(self.calls);
            let start = block.members();
            sink.arguments.announce(self.calls, &start.id.string(), &start.name.string());
        }
        self.citations += block.citations.len();
        sink.provider_calls.extend(self.provider_calls.read(&block, json, &self.blocks));
        self.add(block, sink)
    }

    fn add(&mut self, block: Block, sink: &mut Sink) -> Result {
        self.calls += usize::from(block.kind == Kind::Call);
        self.blocks.push(block);
        sink.count(self.calls, self.blocks.len() - self.calls + self.citations)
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
            (Kind::Other, Some(block))
                if block.kind == Kind::Text && !delta.citation.is_empty() =>
            {
                self.citations += 1;
                sink.count(0, self.citations)?;
                block.citations.push(delta.citation.to_raw());
                return sink.keep(delta.citation.json().len());
            }
            (_, Some(block))
                if block.kind == Kind::Other && delta.kind.word() == "compaction_delta" =>
            {
                let members =
                    [("content", delta.content), ("encrypted_content", delta.encrypted_content)];
                return block.set(members, sink);
            }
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
                self.add(Block::new(wanted, index), sink)?;
                return self.delta(index, delta, sink);
            }
        };
        match wanted {
            Kind::Text => sink.say(&mut block.text, delta.text),
            Kind::Call => sink.add_arguments(block.call_index, &mut block.text, delta.partial_json),
            _ => {
                sink.keep(block.signature.push(delta.signature).len())?;
                sink.think(&mut block.text, delta.thinking)
            }
        }
    }

    fn stop(&mut self, reason: Field<'_>, details: Field<'_>) -> Result {
        if !reason.word().is_empty() {
            self.finish = Some(finish::read(reason.word())?);
        }
        if !details.is_empty() {
            self.stop_details = Some(details.json().to_owned());
        }
        Ok(())
    }

    fn count(&mut self, usage: Field<'_>, sink: &mut Sink) {
        sink.usage = self.tally.note(usage, !self.provider_calls.finished.is_empty());
    }

    fn keep_container(&mut self, container: Field<'_>, sink: &mut Sink) -> Result {
        let Some(id) = container.members::<Container<'_>>().id.some_string() else { return Ok(()) };
        sink.release(self.container.as_ref().map_or(0, String::len));
        sink.keep(self.container.insert(id).len())
    }
}
