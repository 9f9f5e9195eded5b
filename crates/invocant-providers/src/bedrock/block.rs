//! One block of a reply's content. A stream's deltas have the members that a whole block has.

use invocant_core::ToolCall;
use invocant_core::message::{Citation, ProviderToolCall};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::reply::memo::{CallMemo, Step};
use crate::reply::{Draft, Sink, source};
use crate::wire::Result;
use crate::wire::read::Field;
use crate::wire::text::Text;
use crate::wire::write::{Object, Verbatim, raw};

/// A block, its start or a delta of it. Only one member is there.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Piece<'a> {
    #[serde(borrow)]
    text: Field<'a>,
    tool_use: Field<'a>,
    tool_result: Field<'a>,
    reasoning_content: Field<'a>,
    citations_content: Field<'a>,
    citation: Field<'a>,
    image: Field<'a>,
    audio: Field<'a>,
    video: Field<'a>,
}

/// Any object inside a [`Piece`].
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Inner<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    tool_use_id: Field<'a>,
    name: Field<'a>,
    input: Field<'a>,
    status: Field<'a>,
    text: Field<'a>,
    reasoning_text: Field<'a>,
    signature: Field<'a>,
    redacted_content: Field<'a>,
    content: Field<'a>,
    citations: Field<'a>,
    title: Field<'a>,
    source_content: Field<'a>,
    location: Field<'a>,
    #[serde(
        alias = "web",
        alias = "documentChar",
        alias = "documentPage",
        alias = "documentChunk"
    )]
    place: Field<'a>,
    url: Field<'a>,
    document_index: Field<'a>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Text,
    Reasoning,
    Call,
    /// A call of a tool that the server runs itself, and its result.
    ServerCall,
    ServerResult,
}

#[derive(Default)]
pub(super) struct Block {
    pub(super) kind: Kind,
    pub(super) index: Option<u64>,
    /// A call's place among the reply's calls.
    call_index: Option<usize>,
    id: String,
    name: String,
    /// The answer, the reasoning or the input.
    text: Text,
    signature: Text,
    redacted: Text,
    /// The citations of text, or the content of a server's result.
    pub(super) items: Vec<Box<RawValue>>,
    has_failed: bool,
}

impl Block {
    pub(super) fn new(index: Option<u64>) -> Self {
        Self { index, ..Self::default() }
    }

    /// `calls` is how many of the reply's calls have begun.
    pub(super) fn push(&mut self, piece: &Piece<'_>, calls: usize, sink: &mut Sink) -> Result {
        for (medium, given) in
            [("image", piece.image), ("audio", piece.audio), ("video", piece.video)]
        {
            if !given.is_empty() {
                sink.note_media(medium);
            }
        }
        if let Some(call) = piece.tool_use.object::<Inner<'_>>() {
            if self.kind != Kind::ServerCall {
                self.kind = if call.kind.is_empty() { Kind::Call } else { Kind::ServerCall };
            }
            self.identify(&call, sink)?;
            if self.kind == Kind::Call {
                sink.arguments.announce(
                    *self.call_index.get_or_insert(calls),
                    &self.id,
                    &self.name,
                );
            }
            sink.add_arguments(self.call_index, &mut self.text, call.input)
        } else if let Some(reasoning) = piece.reasoning_content.object::<Inner<'_>>() {
            self.kind = Kind::Reasoning;
            sink.keep(self.redacted.push(reasoning.redacted_content).len())?;
            let reasoning = reasoning.reasoning_text.object().unwrap_or(reasoning);
            sink.keep(self.signature.push(reasoning.signature).len())?;
            sink.think(&mut self.text, reasoning.text)
        } else if !piece.tool_result.is_empty() {
            self.kind = Kind::ServerResult;
            // A delta is a list of content, with nothing around it.
            let result = piece
                .tool_result
                .object()
                .unwrap_or(Inner { content: piece.tool_result, ..Inner::default() });
            self.identify(&result, sink)?;
            self.has_failed |= result.status.word() == "error";
            self.keep_items(result.content, sink)
        } else if let Some(cited) = piece.citations_content.object::<Inner<'_>>() {
            self.keep_items(cited.citations, sink)?;
            cited
                .content
                .elements()?
                .try_for_each(|each| sink.say(&mut self.text, each.members::<Inner<'_>>().text))
        } else if self.kind == Kind::Text {
            self.keep_items(piece.citation, sink)?;
            sink.say(&mut self.text, piece.text)
        } else {
            Ok(())
        }
    }

    fn identify(&mut self, given: &Inner<'_>, sink: &mut Sink) -> Result {
        for (kept, given) in [(&mut self.id, given.tool_use_id), (&mut self.name, given.name)] {
            if kept.is_empty() {
                kept.push_str(&given.string());
                sink.keep(kept.len())?;
            }
        }
        Ok(())
    }

    fn keep_items(&mut self, items: Field<'_>, sink: &mut Sink) -> Result {
        self.items.extend(items.elements()?.map(Field::to_raw));
        sink.count(0, self.items.len())?;
        sink.keep(items.json().len())
    }

    /// `server_call` is the last call of the server's own, which a result finishes.
    pub(super) fn add_to(self, draft: &mut Draft, server_call: &mut Option<ToolCall>) {
        let call = || ToolCall::new(&self.id, &self.name, self.text.as_arguments());
        match self.kind {
            Kind::Call => draft.call(call(), CallMemo::default()),
            Kind::ServerCall => {
                let call = server_call.insert(call());
                let members = Object::new().with("toolUseId", &self.id).with("name", &self.name);
                let members = members
                    .with("input", Verbatim(call.valid_arguments()))
                    .with("type", "server_tool_use");
                draft.block(Step::ServerCall {
                    id: self.id,
                    block: raw(Object::new().with("toolUse", members)),
                });
            }
            Kind::ServerResult => {
                let Some(call) = server_call.take_if(|call| call.id() == self.id) else { return };
                let name = match call.name() {
                    "nova_grounding" => "web_search",
                    "nova_code_interpreter" => "code_execution",
                    name => name,
                };
                let (finished, status) = (
                    ProviderToolCall::new(call.id(), name, call.valid_arguments()),
                    self.has_failed.then_some("error"),
                );
                draft
                    .provider_calls
                    .push(status.into_iter().fold(finished, ProviderToolCall::with_error));
                let members =
                    Object::new().with("toolUseId", &self.id).with("content", &self.items);
                let members =
                    members.with("status", status).with("type", format!("{}_result", call.name()));
                draft.block(Step::ServerResult {
                    id: self.id,
                    block: raw(Object::new().with("toolResult", members)),
                });
            }
            Kind::Reasoning => {
                let [text, signature, redacted] =
                    [self.text, self.signature, self.redacted].map(Text::into_string);
                draft.reasoning(&text);
                // Reasoning with no signature is for people to read, and most models refuse it back.
                let content = match (signature.is_empty(), redacted.is_empty()) {
                    (false, _) => json!({"reasoningText": {"text": text, "signature": signature}}),
                    (_, false) => json!({"redactedContent": redacted}),
                    _ => return,
                };
                draft.block(Step::Reasoning(raw(json!({"reasoningContent": content}))));
            }
            Kind::Text => {
                let range = draft.plain_text(self.text.into_string());
                for cited in &self.items {
                    let cited: Inner<'_> = Field::from(&**cited).members();
                    let place: Inner<'_> = cited.location.members::<Inner<'_>>().place.members();
                    let quoted = cited.source_content.elements().into_iter().flatten();
                    let quote = String::from_iter(
                        quoted.map(|each| each.members::<Inner<'_>>().text.string()),
                    );
                    let citation = Citation::new(source(place.url, cited.title));
                    let citation = if range.is_empty() {
                        citation
                    } else {
                        citation.with_range(range.clone())
                    };
                    let citation =
                        if quote.is_empty() { citation } else { citation.with_quote(quote) };
                    draft.cite(citation, place.document_index.number());
                }
            }
        }
    }
}
