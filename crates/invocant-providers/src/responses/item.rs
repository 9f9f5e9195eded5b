//! One item of a response's output.

use invocant_core::ToolCall;

use crate::wire::Result;
use crate::wire::layout::Assembly;
use crate::wire::read::{Field, Text, parse};
use crate::wire::scan::record;

record! {
    struct Fields<'a> {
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
}

record! {
    struct Part<'a> {
        kind: Field<'a>,
        text: Field<'a>,
        refusal: Field<'a>,
    }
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
    pub(super) id: String,
    pub(super) call_id: String,
    pub(super) name: String,
    /// The answer, the arguments or the reasoning.
    pub(super) text: Text,
    phase: String,
    /// Its JSON, if it is to go back unchanged.
    json: String,
    pub(super) is_refusal: bool,
    pub(super) is_incomplete: bool,
    pub(super) is_done: bool,
}

impl Item {
    pub(super) fn new(kind: Kind, index: Option<u64>) -> Self {
        Self { kind, index, ..Self::default() }
    }

    pub(super) fn read(json: Field<'_>, index: Option<u64>, is_done: bool) -> Result<Self> {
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
        match kind {
            Kind::Message => fields.content.elements()?.for_each(|part| item.push_part(part)),
            Kind::Call => _ = item.text.push_arguments(fields.arguments),
            Kind::Reasoning => {
                for part in fields.content.or(fields.summary).elements()? {
                    item.text.push_str(if item.text.as_str().is_empty() { "" } else { "\n\n" });
                    item.text.push(part.object().map_or(part, |part: Part<'_>| part.text));
                }
            }
            Kind::Other => {}
        }
        // Reasoning with only an id and a summary refers to stored state, and there is none.
        let holds_reasoning =
            !(fields.encrypted_content.word().is_empty() && fields.content.is_empty());
        if is_done && (kind == Kind::Other || (kind == Kind::Reasoning && holds_reasoning)) {
            item.json = json.json().to_owned();
        }
        Ok(item)
    }

    fn push_part(&mut self, part: Field<'_>) {
        let part = part.object().unwrap_or(Part { text: part, ..Part::default() });
        match part.kind.word() {
            "output_text" | "text" | "" => _ = self.text.push(part.text),
            "refusal" => self.is_refusal |= !self.text.push(part.refusal).is_empty(),
            _ => {}
        }
    }

    /// Takes from the streamed form of this item whatever its final form leaves out.
    pub(super) fn inherit(&mut self, streamed: Self) {
        let strings = [
            (&mut self.call_id, streamed.call_id),
            (&mut self.name, streamed.name),
            (&mut self.phase, streamed.phase),
            (&mut self.json, streamed.json),
        ];
        for (own, earlier) in strings.into_iter().filter(|(own, _)| own.is_empty()) {
            *own = earlier;
        }
        if self.text.as_str().is_empty() {
            (self.text, self.is_refusal) = (streamed.text, streamed.is_refusal);
        }
        self.is_incomplete |= streamed.is_incomplete;
    }

    pub(super) fn size(&self) -> usize {
        let strings = [&self.id, &self.call_id, &self.name, &self.phase, &self.json];
        strings.iter().map(|string| string.len()).sum::<usize>() + self.text.as_str().len()
    }

    pub(super) fn add_to(self, assembly: &mut Assembly, reasoning: &mut String) {
        match self.kind {
            Kind::Message => assembly.text(self.text.into_string(), &self.phase),
            Kind::Call => {
                let id = if self.call_id.is_empty() { &self.id } else { &self.call_id };
                assembly.call(ToolCall::new(id, &self.name, self.text.as_arguments()));
            }
            Kind::Reasoning | Kind::Other => {
                if !reasoning.is_empty() && !self.text.as_str().is_empty() {
                    reasoning.push_str("\n\n");
                }
                reasoning.push_str(self.text.as_str());
                if !self.json.is_empty() {
                    assembly.block(&self.json);
                }
            }
        }
    }
}
