use invocant_core::message::{Citation, Source};
use invocant_core::{Finish, ModelError, ModelErrorKind};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::calls::{Calls, Fragment};
use super::content::{Content, Split};
use super::details::Details;
use super::usage;
use crate::reply::annotations::Annotations;
use crate::reply::memo::Memo;
use crate::reply::{Decoder, Draft, Sink, finish};
use crate::wire::read::{Field, List, parse};
use crate::wire::text::Text;
use crate::wire::{Result, failure};

/// A chunk of a stream, or a whole completion.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: List<Choice<'a>>,
    id: Field<'a>,
    model: Field<'a>,
    /// Perplexity's and xAI's list of URLs.
    citations: Field<'a>,
    usage: Field<'a>,
    x_groq: Field<'a>,
    error: Field<'a>,
    message: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice<'a> {
    #[serde(borrow)]
    index: Field<'a>,
    delta: Option<Delta<'a>>,
    message: Option<Box<Delta<'a>>>,
    finish_reason: Field<'a>,
    native_finish_reason: Field<'a>,
    usage: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Field<'a>,
    refusal: Field<'a>,
    reasoning: Field<'a>,
    reasoning_content: Field<'a>,
    reasoning_details: Field<'a>,
    extra_content: Field<'a>,
    annotations: Field<'a>,
    /// OpenRouter's list of the images that a model has made.
    images: Field<'a>,
    audio: Field<'a>,
    tool_calls: List<Fragment<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Part<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    text: Field<'a>,
    refusal: Field<'a>,
    thinking: Field<'a>,
}

#[derive(Default)]
pub(super) struct ChatDecoder {
    content: Content,
    reasoning: Text,
    calls: Calls,
    details: Details,
    annotations: Annotations,
    cited_urls: Option<Box<RawValue>>,
    /// Under which names the reasoning came, and what else is to go back.
    memo: Memo,
    finish: Option<Finish>,
    has_choice: bool,
    is_refusal: bool,
    /// Whether a gateway says that the provider behind it met the token limit.
    was_cut_upstream: bool,
    has_ended: bool,
    caches_for_long: bool,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, _: &str, data: &str, sink: &mut Sink) -> Result {
        if data == "[DONE]" {
            (self.has_ended, sink.has_ended) = (true, true);
            self.content.pass_on(true, sink);
            return Ok(());
        }
        self.chunk(data, sink)
    }

    fn whole(&mut self, body: &str, sink: &mut Sink) -> Result {
        self.chunk(body, sink)?;
        // A filter or the token limit may leave a choice with no message.
        let is_explained = matches!(self.finish, Some(Finish::Length | Finish::Refused));
        if self.has_choice || is_explained { Ok(()) } else { Err(failure::unexpected(body)) }
    }

    fn is_complete(&self) -> bool {
        self.has_ended || self.finish.is_some()
    }

    fn finish(mut self: Box<Self>, sink: &mut Sink) -> Result<Draft> {
        sink.usage = sink.usage.map(|usage| finish::with_lifetime(usage, self.caches_for_long));
        if !self.has_choice && self.finish.is_none() {
            return Err(ModelError::new(
                ModelErrorKind::InvalidReply,
                "the stream ended with no choice in it: check the base URL and the protocol",
            ));
        }
        let mut draft = Draft::default();
        let Split { thought, answer, skipped } = self.content.finish();
        let range = draft.plain_text(answer);
        self.memo.think_tags = self.reasoning.is_empty() && !thought.is_empty();
        draft.reasoning(&self.reasoning.into_string());
        draft.reasoning(&thought);
        self.annotations.skip(skipped);
        self.annotations.add_to(&mut draft, range);
        for url in self.cited_urls.as_deref().map(Field::from).unwrap_or_default().elements()? {
            if let Some(url) = url.some_string() {
                draft.cite(Citation::new(Source::new().with_url(url)), None);
            }
        }
        self.calls.add_to(&mut draft);
        // A gateway may report `tool_calls` for a reply that was cut. Arguments that stop half-way
        // cannot run in any case, but empty ones, or ones that it closed, would.
        let would_run = |arguments: &str| {
            arguments.trim().is_empty() || serde_json::from_str::<IgnoredAny>(arguments).is_ok()
        };
        draft.finish = match (self.finish.unwrap_or_default(), draft.last_call()) {
            _ if self.is_refusal => Finish::Refused,
            (Finish::Stop, Some(last)) if self.was_cut_upstream && would_run(last.arguments()) => {
                Finish::Length
            }
            (finish, _) => finish,
        };
        draft.memo = Memo { reasoning_details: self.details.finish(), ..self.memo };
        // Servers want their reasoning back under one name, and this one only if it led to tool calls.
        draft.memo.reasoning &= draft.last_call().is_some()
            && !draft.memo.reasoning_content
            && draft.memo.reasoning_details.is_none();
        draft.memo.think_tags &= draft.last_call().is_some();
        draft.memo.reasoning_content &= !draft.memo.think_tags;
        Ok(draft)
    }
}

impl ChatDecoder {
    pub(super) fn new(caches_for_long: bool) -> Self {
        Self { caches_for_long, ..Self::default() }
    }

    fn chunk(&mut self, json: &str, sink: &mut Sink) -> Result {
        let chunk: Chunk<'_> = parse(json)?;
        if !chunk.error.is_empty() || (chunk.choices.is_empty() && chunk.message.is_string()) {
            return Err(failure::in_band(json));
        }
        sink.identify(chunk.id, chunk.model);
        // The count is noted first, since a choice may end the reply with an error.
        usage::note_groqs(chunk.x_groq, sink);
        usage::note(chunk.usage, sink);
        if !chunk.citations.is_empty() {
            replace(&mut self.cited_urls, chunk.citations, sink)?;
        }
        // Further choices come only if a user asks for them, and are not part of this reply.
        for choice in chunk.choices.iter().filter(|choice| choice.index.number().unwrap_or(0) == 0)
        {
            self.choice(choice, sink)?;
        }
        Ok(())
    }

    fn choice(&mut self, choice: &Choice<'_>, sink: &mut Sink) -> Result {
        if !choice.error.is_empty() {
            return Err(failure::in_band(choice.error.json()));
        }
        // In a stream a `message` repeats the deltas, if there have been any.
        let is_first = || self.content.is_empty() && self.calls.is_empty();
        match (&choice.delta, &choice.message) {
            (Some(delta), Some(message))
                if is_first() && delta.content.is_empty() && delta.tool_calls.is_empty() =>
            {
                self.delta(message, true, sink)?;
            }
            (Some(delta), _) => self.delta(delta, false, sink)?,
            (None, Some(message)) if is_first() => self.delta(message, true, sink)?,
            (None, _) => {}
        }
        usage::note(choice.usage, sink);
        if !choice.finish_reason.word().is_empty() {
            let finish = finish::read(choice.finish_reason.word())?;
            // A later chunk may say `stop` again, which must not clear a `length`.
            if !matches!(self.finish, Some(Finish::Length | Finish::Refused)) {
                self.finish = Some(finish);
            }
            self.was_cut_upstream |=
                finish::read(choice.native_finish_reason.word())? == Finish::Length;
        }
        Ok(())
    }

    fn delta(&mut self, delta: &Delta<'_>, is_whole: bool, sink: &mut Sink) -> Result {
        self.has_choice = true;
        self.memo.reasoning_content |= delta.reasoning_content.is_string();
        self.memo.reasoning |= self.calls.is_empty() && !delta.reasoning.word().is_empty();
        // Servers that give both give the same text twice.
        let reasoning = delta.reasoning_content.or(delta.reasoning);
        if !reasoning.is_empty() {
            sink.think(&mut self.reasoning, reasoning)?;
        }
        if !delta.reasoning_details.is_empty() {
            for detail in delta.reasoning_details.elements()? {
                let shown = self.details.push(detail, is_whole, sink)?;
                if reasoning.is_empty() {
                    sink.think(&mut self.reasoning, shown)?;
                }
            }
        }
        if delta.content.is_string() {
            self.content.push(delta.content, sink)?;
        } else if !delta.content.is_empty() {
            delta.content.elements()?.try_for_each(|part| self.part(part, sink))?;
        }
        self.refusal(delta.refusal, sink)?;
        for (medium, given) in [("image", delta.images), ("audio", delta.audio)] {
            if !given.is_empty() {
                sink.note_media(medium);
            }
        }
        if !delta.extra_content.is_empty() {
            replace(&mut self.memo.extra_content, delta.extra_content, sink)?;
        }
        if !delta.annotations.is_empty() {
            self.annotations.add_all(delta.annotations, sink)?;
        }
        delta.tool_calls.iter().try_for_each(|fragment| self.calls.push(fragment, is_whole, sink))
    }

    fn part(&mut self, part: Field<'_>, sink: &mut Sink) -> Result {
        let Some(part) = part.object::<Part<'_>>() else { return self.content.push(part, sink) };
        match part.kind.word() {
            "text" | "output_text" | "" => self.content.push(part.text, sink),
            "refusal" => self.refusal(part.refusal, sink),
            "thinking" | "reasoning" => {
                part.thinking.or(part.text).elements()?.try_for_each(|piece| {
                    sink.think(
                        &mut self.reasoning,
                        piece.object().map_or(piece, |of: Part<'_>| of.text),
                    )
                })
            }
            kind => {
                sink.note_media(kind);
                Ok(())
            }
        }
    }

    fn refusal(&mut self, piece: Field<'_>, sink: &mut Sink) -> Result {
        if piece.word().is_empty() {
            return Ok(());
        }
        self.is_refusal = true;
        self.content.push(piece, sink)
    }
}

/// Keeps the latest of a value that a stream may repeat.
fn replace(kept: &mut Option<Box<RawValue>>, new: Field<'_>, sink: &mut Sink) -> Result {
    let old = kept.as_ref().map_or("", |old| old.get());
    if old != new.json() {
        sink.release(old.len());
        sink.keep(new.json().len())?;
        *kept = Some(new.to_raw());
    }
    Ok(())
}
