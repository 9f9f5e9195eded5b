//! One item of a response's output.

use invocant_core::ToolCall;
use invocant_core::message::ProviderToolCall;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::built_in;
use crate::reply::annotations::Annotations;
use crate::reply::memo::{CallMemo, Step};
use crate::reply::{Draft, Sink, TextPart};
use crate::wire::Result;
use crate::wire::read::{Field, parse};
use crate::wire::text::Text;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    id: Field<'a>,
    status: Field<'a>,
    phase: Field<'a>,
    content: Field<'a>,
    summary: Field<'a>,
    encrypted_content: Field<'a>,
    call_id: Field<'a>,
    name: Field<'a>,
    arguments: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Part<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    text: Field<'a>,
    refusal: Field<'a>,
    annotations: Field<'a>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    Message,
    Call,
    Reasoning,
    /// The work of a tool that the server runs itself, or something newer.
    #[default]
    Other,
}

#[derive(Default)]
pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) index: Option<u64>,
    /// A streaming call's place among the reply's calls.
    pub(super) call_index: Option<usize>,
    pub(super) id: String,
    pub(super) call_id: String,
    pub(super) name: String,
    /// The answer, the arguments or the reasoning.
    pub(super) text: Text,
    phase: String,
    /// Its JSON, if it is to go back unchanged.
    json: Option<Box<RawValue>>,
    pub(super) annotations: Annotations,
    pub(super) is_refusal: bool,
    pub(super) is_incomplete: bool,
    pub(super) is_done: bool,
}

impl Item {
    pub(super) fn new(kind: Kind, index: Option<u64>) -> Self {
        Self { kind, index, ..Self::default() }
    }

    pub(super) fn read(
        json: Field<'_>,
        index: Option<u64>,
        is_done: bool,
        sink: &mut Sink,
    ) -> Result<Self> {
        let fields: Fields<'_> = parse(json.json())?;
        let kind = match fields.kind.word() {
            "message" | "" => Kind::Message,
            "function_call" => Kind::Call,
            "reasoning" => Kind::Reasoning,
            _ => Kind::Other,
        };
        let mut item = Self {
            id: fields.id.string().into_owned(),
            call_id: fields.call_id.string().into_owned(),
            name: fields.name.string().into_owned(),
            phase: fields.phase.string().into_owned(),
            is_incomplete: fields.status.word() == "incomplete",
            is_done,
            ..Self::new(kind, index)
        };
        let mut characters = 0;
        match kind {
            Kind::Message => fields
                .content
                .elements()?
                .try_for_each(|part| item.push_part(part, &mut characters, sink))?,
            Kind::Call => _ = item.text.push_arguments(fields.arguments),
            Kind::Reasoning => {
                for part in fields.content.or(fields.summary).elements()? {
                    item.text.push_str(if item.text.as_str().is_empty() { "" } else { "\n\n" });
                    item.text.push(part.object().map_or(part, |part: Part<'_>| part.text));
                }
            }
            Kind::Other => sink.note_media(fields.kind.word()),
        }
        // Reasoning with only an id and a summary refers to stored state, and there is none.
        let holds_reasoning =
            !(fields.encrypted_content.word().is_empty() && fields.content.is_empty());
        if is_done && (kind == Kind::Other || (kind == Kind::Reasoning && holds_reasoning)) {
            item.json = Some(json.to_raw());
        }
        Ok(item)
    }

    /// `characters` counts those of the parts before, since a part's annotations count from its start.
    fn push_part(&mut self, part: Field<'_>, characters: &mut usize, sink: &mut Sink) -> Result {
        let part = part.object().unwrap_or(Part { text: part, ..Part::default() });
        let added = match part.kind.word() {
            "output_text" | "text" | "" => self.text.push(part.text),
            "refusal" => self.text.push(part.refusal),
            other => {
                sink.note_media(other);
                ""
            }
        };
        self.is_refusal |= part.kind.word() == "refusal" && !added.is_empty();
        part.annotations
            .elements()?
            .for_each(|annotation| self.annotations.add(annotation, *characters));
        *characters += added.chars().count();
        Ok(())
    }

    /// What the server did, if this is the finished work of one of its own tools.
    pub(super) fn provider_call(&self) -> Option<ProviderToolCall> {
        built_in::call(self.json.as_deref().filter(|_| self.kind == Kind::Other)?.into())
    }

    /// Whether this is a search that is billed, if it is the work of the search tool at all.
    pub(super) fn is_billed_search(&self) -> Option<bool> {
        built_in::is_billed_search(
            self.json.as_deref().filter(|_| self.kind == Kind::Other)?.into(),
        )
    }

    /// Takes from the streamed form of this item whatever its final form leaves out.
    pub(super) fn inherit(&mut self, streamed: Self) {
        let strings = [
            (&mut self.call_id, streamed.call_id),
            (&mut self.name, streamed.name),
            (&mut self.phase, streamed.phase),
        ];
        for (own, earlier) in strings.into_iter().filter(|(own, _)| own.is_empty()) {
            *own = earlier;
        }
        if self.text.as_str().is_empty() {
            (self.text, self.is_refusal) = (streamed.text, streamed.is_refusal);
        }
        self.json = self.json.take().or(streamed.json);
        if self.annotations.is_empty() {
            self.annotations = streamed.annotations;
        }
        self.is_incomplete |= streamed.is_incomplete;
    }

    pub(super) fn size(&self) -> usize {
        let strings = [&self.id, &self.call_id, &self.name, &self.phase];
        let json = self.json.as_ref().map_or(0, |json| json.get().len());
        let strings: usize = strings.iter().map(|string| string.len()).sum();
        strings + json + self.text.as_str().len() + self.annotations.size()
    }

    pub(super) fn add_to(self, draft: &mut Draft) {
        draft.provider_calls.extend(self.provider_call());
        match self.kind {
            Kind::Message => {
                let (text, phase) = (self.text.into_string(), self.phase);
                let range = draft.text(TextPart { text, phase, ..TextPart::default() });
                self.annotations.add_to(draft, range);
            }
            Kind::Call => {
                let id = if self.call_id.is_empty() { &self.id } else { &self.call_id };
                draft.call(
                    ToolCall::new(id, &self.name, self.text.as_arguments()),
                    CallMemo::default(),
                );
            }
            Kind::Reasoning | Kind::Other => {
                draft.reasoning(self.text.as_str());
                if let Some(json) = self.json {
                    draft.block(Step::from_block(json));
                }
            }
        }
    }
}
