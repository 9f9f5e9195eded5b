//! `reasoning_details`, which a stream gives in fragments and the server wants back whole.

use crate::wire::read::{Field, Text};
use crate::wire::scan::record;
use crate::wire::write::{Json, patch, quoted};
use crate::wire::{Result, Sink};

record! {
    struct Fragment<'a> {
        kind: Field<'a>,
        index: Field<'a>,
        id: Field<'a>,
        text: Field<'a>,
        summary: Field<'a>,
        signature: Field<'a>,
    }
}

#[derive(Default)]
pub(super) struct Details(Vec<Detail>);

#[derive(Default)]
struct Detail {
    /// The first fragment's JSON.
    first: String,
    /// The member that later fragments add to, if they can.
    member: Option<&'static str>,
    index: Option<u64>,
    id: String,
    signature: String,
    text: Text,
    is_joined: bool,
}

impl Details {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a fragment, and gives the text in it that a person could read.
    pub(super) fn push<'a>(
        &mut self,
        json: Field<'a>,
        is_whole: bool,
        sink: &mut Sink,
    ) -> Result<Field<'a>> {
        let fragment: Fragment<'a> = json.object().unwrap_or_default();
        let (member, piece) = match fragment.kind.word() {
            "reasoning.text" => (Some("text"), fragment.text),
            "reasoning.summary" => (Some("summary"), fragment.summary),
            _ => (None, Field::default()),
        };
        let index = fragment.index.number();
        let goes_on = |last: &&mut Detail| {
            (last.member, last.index) == (member, index)
                && last.signature.is_empty()
                && (last.id.is_empty() || fragment.id.is_empty() || last.id == fragment.id.json())
        };
        match self.0.last_mut().filter(|_| member.is_some() && !is_whole).filter(goes_on) {
            Some(last) => last.is_joined = true,
            None => {
                sink.count(0, self.0.len() + 1)?;
                sink.keep(json.json().len())?;
                self.0.push(Detail {
                    first: json.json().to_owned(),
                    member,
                    index,
                    ..Detail::default()
                });
            }
        }
        if let Some(detail) = self.0.last_mut() {
            let mut grown = detail.text.push(piece).len();
            for (kept, new) in
                [(&mut detail.id, fragment.id), (&mut detail.signature, fragment.signature)]
            {
                if kept.is_empty() && !new.is_empty() {
                    kept.push_str(new.json());
                    grown += kept.len();
                }
            }
            sink.keep(if detail.is_joined { grown } else { 0 })?;
        }
        Ok(piece)
    }

    pub(super) fn write(self, out: &mut Json) {
        out.raw("[");
        for detail in self.0 {
            let Some(member) = detail.member.filter(|_| detail.is_joined) else {
                out.next(&detail.first);
                continue;
            };
            let text = quoted(&detail.text.into_string());
            let changes = [(member, text), ("id", detail.id), ("signature", detail.signature)];
            out.next(&patch(
                &detail.first,
                changes.into_iter().filter(|(_, json)| !json.is_empty()),
            ));
        }
        out.raw("]");
    }
}
