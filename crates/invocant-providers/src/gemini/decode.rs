use std::mem;

use invocant_core::message::ProviderToolCall;
use invocant_core::{Finish, ModelError, ModelErrorKind, ToolCall, Usage};
use serde::Deserialize;

use super::grounding::Grounding;
use crate::reply::memo::{CallMemo, Step};
use crate::reply::{Decoder, Draft, Sink, TextPart, finish};
use crate::wire::read::{Field, List, parse};
use crate::wire::text::Text;
use crate::wire::write::{Object, raw};
use crate::wire::{Result, failure};

/// A chunk of a stream, or a whole response.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Chunk<'a> {
    #[serde(borrow)]
    candidates: List<Candidate<'a>>,
    prompt_feedback: Field<'a>,
    usage_metadata: Option<Counts<'a>>,
    response_id: Field<'a>,
    model_version: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate<'a> {
    #[serde(borrow)]
    index: Field<'a>,
    content: Option<Content<'a>>,
    finish_reason: Field<'a>,
    finish_message: Field<'a>,
    continuation_token: Field<'a>,
    grounding_metadata: Field<'a>,
    citation_metadata: Field<'a>,
    url_context_metadata: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content<'a> {
    #[serde(borrow)]
    parts: List<Field<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part<'a> {
    #[serde(borrow)]
    text: Field<'a>,
    thought: Field<'a>,
    thought_signature: Field<'a>,
    function_call: Field<'a>,
    /// A call of one of the server's own tools.
    tool_call: Field<'a>,
    executable_code: Field<'a>,
    code_execution_result: Field<'a>,
    inline_data: Field<'a>,
    file_data: Field<'a>,
}

/// A call, a piece of code, its result, a file, or the feedback on a prompt.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Inner<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    name: Field<'a>,
    args: Field<'a>,
    tool_type: Field<'a>,
    queries: Field<'a>,
    outcome: Field<'a>,
    mime_type: Field<'a>,
    block_reason: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts<'a> {
    #[serde(borrow)]
    prompt_token_count: Field<'a>,
    tool_use_prompt_token_count: Field<'a>,
    cached_content_token_count: Field<'a>,
    candidates_token_count: Field<'a>,
    thoughts_token_count: Field<'a>,
}

#[derive(Default)]
pub(super) struct GeminiDecoder {
    draft: Draft,
    /// The text since the last part of another kind.
    text: Text,
    reasoning: Text,
    /// The code that the server is running, as JSON.
    code: String,
    grounding: Grounding,
    calls: usize,
    blocks: usize,
    finish: Option<Finish>,
    has_candidate: bool,
    /// The token from which the server can go on, unless it has written more since it gave that.
    continuation: Option<String>,
    is_paused: bool,
    bills_searches_once: bool,
}

impl Decoder for GeminiDecoder {
    fn event(&mut self, _: &str, data: &str, sink: &mut Sink) -> Result {
        if data == "[DONE]" { Ok(()) } else { self.chunk(data, sink) }
    }

    fn whole(&mut self, body: &str, sink: &mut Sink) -> Result {
        // A server that ignores `alt=sse` gives the stream's chunks as one array.
        match serde_json::from_str::<Field<'_>>(body) {
            Ok(chunks) if body.starts_with('[') => {
                chunks.elements()?.try_for_each(|chunk| self.chunk(chunk.json(), sink))?;
            }
            _ => self.chunk(body, sink)?,
        }
        if self.has_candidate || self.finish.is_some() {
            Ok(())
        } else {
            Err(failure::unexpected(body))
        }
    }

    fn is_complete(&self) -> bool {
        self.finish.is_some()
    }

    fn finish(mut self: Box<Self>, sink: &mut Sink) -> Result<Draft> {
        self.end_text(None);
        let mut draft = self.draft;
        draft.reasoning(&self.reasoning.into_string());
        draft.finish = self.finish.unwrap_or_default();
        // Calls are run in any case, and their results make a new request.
        if self.is_paused && self.calls > 0 {
            draft.finish = Finish::Stop;
        } else if self.is_paused && self.continuation.is_some() {
            (draft.finish, draft.memo.continuation) = (Finish::Paused, self.continuation);
        }
        if let Finish::Other { reason, .. } = &draft.finish
            && draft.answer().is_empty()
            && self.calls == 0
        {
            let message = format!("the model gave no answer, with the reason {reason}");
            return Err(ModelError::new(ModelErrorKind::InvalidReply, message).with_retryable(true));
        }
        self.grounding.add_to(&mut draft, sink)?;
        let searches = self.grounding.billed_searches(self.bills_searches_once);
        sink.usage =
            sink.usage.map(|usage| searches.into_iter().fold(usage, Usage::with_web_searches));
        Ok(draft)
    }
}

impl GeminiDecoder {
    pub(super) fn new(bills_searches_once: bool) -> Self {
        Self { bills_searches_once, ..Self::default() }
    }

    fn chunk(&mut self, json: &str, sink: &mut Sink) -> Result {
        let chunk: Chunk<'_> = parse(json)?;
        if !chunk.error.is_empty() {
            return Err(failure::in_band(json));
        }
        sink.identify(chunk.response_id, chunk.model_version);
        sink.usage = chunk.usage_metadata.as_ref().and_then(usage).or(sink.usage);
        if !chunk.prompt_feedback.members::<Inner<'_>>().block_reason.is_empty() {
            self.finish = Some(Finish::Refused);
            self.draft.finish_details = Some(chunk.prompt_feedback.json().to_owned());
        }
        // Further candidates come only if a user asks for them, and are not part of this reply.
        let mut ours =
            chunk.candidates.iter().filter(|candidate| candidate.index.number().unwrap_or(0) == 0);
        ours.try_for_each(|candidate| self.candidate(candidate, sink))
    }

    fn candidate(&mut self, candidate: &Candidate<'_>, sink: &mut Sink) -> Result {
        self.has_candidate = true;
        for part in candidate.content.iter().flat_map(|content| content.parts.iter()) {
            self.part(*part, sink)?;
        }
        if let Some(token) = candidate.continuation_token.some_string() {
            self.drop_continuation(sink);
            sink.keep(self.continuation.insert(token).len())?;
        }
        let Candidate { grounding_metadata, citation_metadata, url_context_metadata, .. } =
            *candidate;
        self.grounding.keep([grounding_metadata, citation_metadata, url_context_metadata], sink)?;
        let reason = candidate.finish_reason.word();
        if !reason.is_empty() && !matches!(self.finish, Some(Finish::Length | Finish::Refused)) {
            self.finish = Some(finish::read(reason)?);
            self.is_paused = reason == "CONTINUATION";
            if self.finish == Some(Finish::Refused) {
                let details = Object::new()
                    .with("finishReason", reason)
                    .with("finishMessage", candidate.finish_message.some_string());
                self.draft.finish_details = Some(raw(details).get().to_owned());
            }
        }
        Ok(())
    }

    fn drop_continuation(&mut self, sink: &mut Sink) {
        sink.release(self.continuation.take().map_or(0, |token| token.len()));
    }

    fn part(&mut self, json: Field<'_>, sink: &mut Sink) -> Result {
        let part: Part<'_> = json.members();
        let (signature, is_thought) =
            (part.thought_signature.some_string(), !part.thought.is_empty());
        sink.note_media(
            part.inline_data.or(part.file_data).members::<Inner<'_>>().mime_type.word(),
        );
        // The server says `STOP` before it runs code, and then goes on. So that was not the end.
        if !part.text.is_empty() || !part.code_execution_result.is_empty() {
            self.finish.take_if(|finish| *finish == Finish::Stop);
        }
        if !part.text.is_empty() {
            self.drop_continuation(sink);
            // A gateway may have asked for the rest itself.
            self.finish.take_if(|_| mem::take(&mut self.is_paused));
        }
        if !part.function_call.is_empty() {
            return self.call(&part.function_call.members(), signature, sink);
        } else if is_thought {
            sink.think(&mut self.reasoning, part.text)?;
        } else if part.text.is_string() {
            sink.say(&mut self.text, part.text)?;
        } else if !json.is_empty() && json.json().starts_with('{') {
            self.note_code(&part, sink);
            let call: Inner<'_> = part.tool_call.members();
            if call.tool_type.word().starts_with("GOOGLE_SEARCH") {
                self.grounding.note_queries(call.args.members::<Inner<'_>>().queries, sink)?;
            }
            return self.block(Step::Block(json.to_raw()), json, sink);
        }
        match signature {
            Some(_) if is_thought => self.block(Step::Reasoning(json.to_raw()), json, sink),
            Some(signature) => {
                self.blocks += 1;
                sink.keep(signature.len())?;
                self.end_text(Some(signature));
                sink.count(0, self.blocks)
            }
            None => Ok(()),
        }
    }

    fn call(&mut self, call: &Inner<'_>, signature: Option<String>, sink: &mut Sink) -> Result {
        self.calls += 1;
        sink.count(self.calls, 0)?;
        self.end_text(None);
        let (id, name, mut arguments) = (call.id.string(), call.name.string(), Text::default());
        sink.arguments.announce(self.calls - 1, &id, &name);
        sink.add_arguments(Some(self.calls - 1), &mut arguments, call.args)?;
        sink.keep(id.len() + name.len() + signature.as_ref().map_or(0, String::len))?;
        let memo = CallMemo { signature, has_id: !call.id.is_empty(), ..CallMemo::default() };
        self.draft.call(ToolCall::new(&id, &name, arguments.as_arguments()), memo);
        Ok(())
    }

    fn block(&mut self, step: Step, json: Field<'_>, sink: &mut Sink) -> Result {
        self.blocks += 1;
        sink.count(0, self.blocks)?;
        self.end_text(None);
        self.draft.block(step);
        sink.keep(json.json().len())
    }

    /// Reports a run of code once its result has come.
    fn note_code(&mut self, part: &Part<'_>, sink: &mut Sink) {
        if !part.executable_code.is_empty() {
            part.executable_code.json().clone_into(&mut self.code);
        }
        let Some(result) = part.code_execution_result.object::<Inner<'_>>() else { return };
        let code = mem::take(&mut self.code);
        let call = ProviderToolCall::new(
            &result.id.string(),
            "code_execution",
            if code.is_empty() { "{}" } else { &code },
        );
        let error = result.outcome.some_string().filter(|outcome| outcome != "OUTCOME_OK");
        let call = error.into_iter().fold(call, ProviderToolCall::with_error);
        sink.provider_calls.push(call.clone());
        self.draft.provider_calls.push(call);
    }

    fn end_text(&mut self, signature: Option<String>) {
        let text = mem::take(&mut self.text).into_string();
        self.draft.text(TextPart { text, signature, ..TextPart::default() });
    }
}

/// What the server's own tools read counts as input, and thoughts count as output.
fn usage(counts: &Counts<'_>) -> Option<Usage> {
    counts.prompt_token_count.number().or(counts.candidates_token_count.number())?;
    let sum = |fields: &[Field<'_>]| {
        fields.iter().filter_map(|field| field.number()).fold(0, u64::saturating_add)
    };
    let input = sum(&[counts.prompt_token_count, counts.tool_use_prompt_token_count]);
    let usage =
        Usage::new(input, sum(&[counts.candidates_token_count, counts.thoughts_token_count]));
    let usage = usage.with_cached_tokens(sum(&[counts.cached_content_token_count]));
    let usage = usage.with_context_tokens(sum(&[counts.prompt_token_count]));
    Some(usage.with_reasoning_tokens(sum(&[counts.thoughts_token_count])))
}
