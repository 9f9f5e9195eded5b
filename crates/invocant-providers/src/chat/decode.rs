use invocant_core::{Finish, ModelError, ModelErrorKind, Opaque, Reply, Usage};
use serde::de::IgnoredAny;

use super::calls::{Calls, Fragment};
use super::details::Details;
use crate::wire::read::{Field, Text, unreadable};
use crate::wire::scan::{List, Scan, record};
use crate::wire::write::Json;
use crate::wire::{Decoder, Result, Sink, failure};

record! {
    /// A chunk of a stream, or a whole completion.
    struct Chunk<'a> {
        choices: List<Choice<'a>>,
        usage: Field<'a>,
        x_groq: Field<'a>,
        error: Field<'a>,
        message: Field<'a>,
    }
}

record! {
    struct Choice<'a> {
        index: Field<'a>,
        delta: Option<Delta<'a>>,
        message: Option<Box<Delta<'a>>>,
        finish_reason: Field<'a>,
        native_finish_reason: Field<'a>,
        usage: Field<'a>,
        error: Field<'a>,
    }
}

record! {
    struct Delta<'a> {
        content: Field<'a>,
        refusal: Field<'a>,
        reasoning: Field<'a>,
        reasoning_content: Field<'a>,
        reasoning_details: Field<'a>,
        extra_content: Field<'a>,
        tool_calls: List<Fragment<'a>>,
    }
}

record! {
    struct Part<'a> {
        kind: Field<'a>,
        text: Field<'a>,
        refusal: Field<'a>,
        thinking: Field<'a>,
    }
}

record! {
    /// The usage, or an object in or around it.
    struct Counts<'a> {
        prompt_tokens: Field<'a>,
        completion_tokens: Field<'a>,
        prompt_tokens_details: Field<'a>,
        completion_tokens_details: Field<'a>,
        prompt_cache_hit_tokens: Field<'a>,
        cached_tokens: Field<'a>,
        cache_write_tokens: Field<'a>,
        reasoning_tokens: Field<'a>,
        usage: Field<'a>,
    }
}

#[derive(Default)]
pub(super) struct ChatDecoder {
    text: Text,
    reasoning: Text,
    calls: Calls,
    details: Details,
    extra_content: String,
    finish: Option<Finish>,
    usage: Option<Usage>,
    has_choice: bool,
    has_reasoning_content: bool,
    is_refusal: bool,
    /// Whether a gateway says that the provider behind it met the token limit.
    was_cut_upstream: bool,
    has_ended: bool,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, _: &str, data: &str, sink: &mut Sink) -> Result {
        if data == "[DONE]" {
            (self.has_ended, sink.has_ended) = (true, true);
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

    fn finish(self, origin: &str) -> Result<Reply> {
        if !self.has_choice && self.finish.is_none() {
            return Err(ModelError::new(
                ModelErrorKind::InvalidReply,
                "the stream ended with no choice in it: check the base URL and the protocol",
            ));
        }
        let calls = self.calls.finish(origin);
        // A gateway may report `tool_calls` for a reply that was cut. Arguments that stop half-way
        // cannot run in any case, but empty ones, or ones that it closed, would.
        let would_run = |arguments: &str| {
            arguments.trim().is_empty() || serde_json::from_str::<IgnoredAny>(arguments).is_ok()
        };
        let finish = match (self.finish.unwrap_or_default(), calls.last()) {
            _ if self.is_refusal => Finish::Refused,
            (Finish::Stop, Some(last)) if self.was_cut_upstream && would_run(last.arguments()) => {
                Finish::Length
            }
            (finish, _) => finish,
        };
        let mut reply = Reply::text(self.text.into_string())
            .with_reasoning(self.reasoning.into_string())
            .with_tool_calls(calls)
            .with_finish(finish);
        if let Some(usage) = self.usage {
            reply = reply.with_usage(usage);
        }
        if self.has_reasoning_content || !self.details.is_empty() || !self.extra_content.is_empty()
        {
            let mut echo = Json::default();
            echo.raw("{\"reasoning_content\":").display(self.has_reasoning_content);
            if !self.details.is_empty() {
                self.details.write(echo.raw(",\"reasoning_details\":"));
            }
            if !self.extra_content.is_empty() {
                echo.raw(",\"extra_content\":").raw(&self.extra_content);
            }
            echo.raw("}");
            reply = reply.with_opaque(Opaque::new(origin, echo.into_string()));
        }
        Ok(reply)
    }
}

impl ChatDecoder {
    fn chunk(&mut self, json: &str, sink: &mut Sink) -> Result {
        // Filled in place: it is large, and this runs for every event.
        let mut chunk = Chunk::default();
        chunk.fill(json).ok_or_else(|| unreadable(json))?;
        let has_choices = chunk.choices.iter().next().is_some();
        if !chunk.error.is_empty() || (!has_choices && chunk.message.is_string()) {
            return Err(failure::in_band(json));
        }
        // Further choices come only if a user asks for them, and are not part of this reply.
        for choice in chunk.choices.iter().filter(|choice| choice.index.number().unwrap_or(0) == 0)
        {
            self.choice(choice, sink)?;
        }
        if !chunk.x_groq.is_empty() {
            self.count(chunk.x_groq.object::<Counts<'_>>().unwrap_or_default().usage);
        }
        self.count(chunk.usage);
        Ok(())
    }

    fn choice(&mut self, choice: &Choice<'_>, sink: &mut Sink) -> Result {
        if !choice.error.is_empty() {
            return Err(failure::in_band(choice.error.json()));
        }
        // In a stream a `message` repeats the deltas, if there have been any.
        let is_first = || self.text.as_str().is_empty() && self.calls.is_empty();
        match (&choice.delta, &choice.message) {
            (Some(delta), Some(message))
                if is_first()
                    && delta.content.is_empty()
                    && delta.tool_calls.iter().next().is_none() =>
            {
                self.delta(message, true, sink)?;
            }
            (Some(delta), _) => self.delta(delta, false, sink)?,
            (None, Some(message)) if is_first() => self.delta(message, true, sink)?,
            (None, _) => {}
        }
        self.count(choice.usage);
        if !choice.finish_reason.word().is_empty() {
            let finish = finish(choice.finish_reason.word())?;
            // A later chunk may say `stop` again, which must not clear a `length`.
            if !matches!(self.finish, Some(Finish::Length | Finish::Refused)) {
                self.finish = Some(finish);
            }
            self.was_cut_upstream |= is_length(&choice.native_finish_reason.word().to_lowercase());
        }
        Ok(())
    }

    fn delta(&mut self, delta: &Delta<'_>, is_whole: bool, sink: &mut Sink) -> Result {
        self.has_choice = true;
        self.has_reasoning_content |= delta.reasoning_content.is_string();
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
            sink.say(&mut self.text, delta.content)?;
        } else if !delta.content.is_empty() {
            delta.content.elements()?.try_for_each(|part| self.part(part, sink))?;
        }
        self.refusal(delta.refusal, sink)?;
        if !delta.extra_content.is_empty() {
            sink.release(self.extra_content.len());
            sink.keep(delta.extra_content.json().len())?;
            delta.extra_content.json().clone_into(&mut self.extra_content);
        }
        delta.tool_calls.iter().try_for_each(|fragment| self.calls.push(fragment, is_whole, sink))
    }

    fn part(&mut self, part: Field<'_>, sink: &mut Sink) -> Result {
        let Some(part) = part.object::<Part<'_>>() else { return sink.say(&mut self.text, part) };
        match part.kind.word() {
            "text" | "output_text" | "" => sink.say(&mut self.text, part.text),
            "refusal" => self.refusal(part.refusal, sink),
            "thinking" | "reasoning" => {
                part.thinking.or(part.text).elements()?.try_for_each(|piece| {
                    sink.think(
                        &mut self.reasoning,
                        piece.object().map_or(piece, |of: Part<'_>| of.text),
                    )
                })
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn refusal(&mut self, piece: Field<'_>, sink: &mut Sink) -> Result {
        if piece.word().is_empty() {
            return Ok(());
        }
        self.is_refusal = true;
        sink.say(&mut self.text, piece)
    }

    #[inline]
    fn count(&mut self, usage: Field<'_>) {
        if !usage.is_empty() {
            self.usage = read_usage(usage).or(self.usage);
        }
    }
}

fn read_usage(usage: Field<'_>) -> Option<Usage> {
    let usage: Counts<'_> = usage.object()?;
    let (input, output) = (usage.prompt_tokens.number(), usage.completion_tokens.number());
    input.or(output)?;
    let of_input: Counts<'_> = usage.prompt_tokens_details.object().unwrap_or_default();
    let of_output: Counts<'_> = usage.completion_tokens_details.object().unwrap_or_default();
    let cached = of_input.cached_tokens.or(usage.prompt_cache_hit_tokens).or(usage.cached_tokens);
    let reasoning = of_output.reasoning_tokens.or(usage.reasoning_tokens);
    Some(
        Usage::new(input.unwrap_or(0), output.unwrap_or(0))
            .with_cached_tokens(cached.number().unwrap_or(0))
            .with_cache_write_tokens(of_input.cache_write_tokens.number().unwrap_or(0))
            .with_reasoning_tokens(reasoning.number().unwrap_or(0)),
    )
}

fn is_length(word: &str) -> bool {
    matches!(word, "length" | "model_length" | "max_tokens" | "max_output_tokens")
}

fn finish(word: &str) -> Result<Finish> {
    let failed = |kind| {
        Err(ModelError::new(
            kind,
            format!("the server gave up in mid-reply, with the reason {word}"),
        ))
    };
    Ok(match word.to_lowercase().as_str() {
        "stop" | "tool_calls" | "function_call" | "end_turn" | "tool_use" | "eos" => Finish::Stop,
        "content_filter" | "refusal" | "safety" => Finish::Refused,
        "error" | "insufficient_system_resource" => return failed(ModelErrorKind::Overloaded),
        "abort" | "network_error" => return failed(ModelErrorKind::CutOff),
        known if is_length(known) => Finish::Length,
        _ => word.into(),
    })
}
