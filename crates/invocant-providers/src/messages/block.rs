//! One block of a reply's content.

use std::collections::BTreeMap;

use invocant_core::ToolCall;
use invocant_core::message::Citation;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::reply::memo::{CallMemo, Step};
use crate::reply::{Draft, Sink, TextPart, source};
use crate::wire::Result;
use crate::wire::read::{Field, parse};
use crate::wire::text::Text;
use crate::wire::write::{patch, raw, unless_empty};

/// A block as it starts, or whole.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Start<'a> {
    #[serde(borrow, rename = "type")]
    pub(super) kind: Field<'a>,
    text: Field<'a>,
    citations: Field<'a>,
    thinking: Field<'a>,
    signature: Field<'a>,
    pub(super) id: Field<'a>,
    pub(super) name: Field<'a>,
    input: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cited<'a> {
    #[serde(borrow)]
    cited_text: Field<'a>,
    url: Field<'a>,
    source: Field<'a>,
    title: Field<'a>,
    document_title: Field<'a>,
    document_index: Field<'a>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Text,
    Thinking,
    Call,
    /// Redacted thinking, the work of a tool that the server runs itself, or something newer.
    Other,
}

#[derive(Default)]
pub(super) struct Block {
    pub(super) kind: Kind,
    pub(super) index: Option<u64>,
    /// A call's place among the reply's calls.
    pub(super) call_index: Option<usize>,
    /// The JSON that it started as, unless it is text.
    start: Box<RawValue>,
    /// The text, the thinking or the input, as deltas have given it.
    pub(super) text: Text,
    pub(super) signature: Text,
    pub(super) citations: Vec<Box<RawValue>>,
    /// The members that a delta has given whole, as that of the server's own compaction does.
    given: BTreeMap<&'static str, Box<RawValue>>,
    /// Whether it had a delta of an unknown kind, so that it cannot be put together.
    pub(super) is_partial: bool,
}

impl Block {
    pub(super) fn new(kind: Kind, index: Option<u64>) -> Self {
        Self { kind, index, ..Self::default() }
    }

    pub(super) fn start(index: Option<u64>, json: Field<'_>, sink: &mut Sink) -> Result<Self> {
        let start = match json.is_string() {
            true => Start { text: json, ..Start::default() },
            false => parse(json.json())?,
        };
        let mut block = Self::new(Kind::Text, index);
        match start.kind.word() {
            "text" | "" => {
                block.citations.extend(start.citations.elements()?.map(Field::to_raw));
                sink.keep(if block.citations.is_empty() {
                    0
                } else {
                    start.citations.json().len()
                })?;
                sink.say(&mut block.text, start.text)?;
                return Ok(block);
            }
            "thinking" => {
                block.kind = Kind::Thinking;
                block.signature.push(start.signature);
                sink.think(&mut block.text, start.thinking)?;
                sink.release(block.text.as_str().len());
            }
            "tool_use" => block.kind = Kind::Call,
            other => {
                block.kind = Kind::Other;
                sink.note_media(other);
            }
        }
        sink.keep(json.json().len())?;
        block.start = json.to_raw();
        Ok(block)
    }

    pub(super) fn set(
        &mut self,
        members: [(&'static str, Field<'_>); 2],
        sink: &mut Sink,
    ) -> Result {
        for (name, value) in members.into_iter().filter(|(_, value)| !value.is_empty()) {
            let earlier = self.given.insert(name, value.to_raw());
            sink.release(earlier.map_or(0, |earlier| earlier.get().len()));
            sink.keep(value.json().len())?;
        }
        Ok(())
    }

    pub(super) fn members(&self) -> Start<'_> {
        Field::from(&*self.start).members()
    }

    /// The call that this block is, of one of our tools or of the server's.
    pub(super) fn to_call(&self) -> ToolCall {
        let (start, mut whole) = (self.members(), Text::default());
        if self.text.is_empty() {
            whole.push_arguments(start.input);
        }
        let arguments = if self.text.is_empty() { &whole } else { &self.text };
        ToolCall::new(&start.id.string(), &start.name.string(), arguments.as_arguments())
    }

    pub(super) fn add_to(self, draft: &mut Draft) {
        match self.kind {
            Kind::Text => {
                let (text, citations) =
                    (self.text.into_string(), unless_empty(&self.citations).map(raw));
                let range = draft.text(TextPart { text, citations, ..TextPart::default() });
                for cited in &self.citations {
                    let cited: Cited<'_> = Field::from(&**cited).members();
                    let source =
                        source(cited.url.or(cited.source), cited.title.or(cited.document_title));
                    let citation = Citation::new(source).with_range(range.clone());
                    let citation = cited
                        .cited_text
                        .some_string()
                        .into_iter()
                        .fold(citation, Citation::with_quote);
                    draft.cite(citation, cited.document_index.number());
                }
            }
            Kind::Call => draft.call(self.to_call(), CallMemo::default()),
            Kind::Thinking => {
                let (thinking, signature) = (self.text.into_string(), self.signature.into_string());
                draft.reasoning(&thinking);
                // The server refuses thinking that has no signature.
                if !signature.is_empty() {
                    let members = [
                        ("type", raw("thinking")),
                        ("thinking", raw(thinking)),
                        ("signature", raw(signature)),
                    ];
                    draft.block(Step::Reasoning(patch(self.start.get(), members)));
                }
            }
            Kind::Other if self.is_partial => {}
            Kind::Other if !self.given.is_empty() => {
                draft.block(Step::from_block(patch(self.start.get(), self.given)));
            }
            Kind::Other if self.text.is_empty() => draft.block(Step::from_block(self.start)),
            Kind::Other => {
                if let Ok(input) = RawValue::from_string(self.text.into_string()) {
                    draft.block(Step::from_block(patch(self.start.get(), [("input", input)])));
                }
            }
        }
    }
}
