//! `reasoning_details`, which a stream gives in fragments and the server wants back whole.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::reply::Sink;
use crate::wire::Result;
use crate::wire::read::Field;
use crate::wire::text::Text;
use crate::wire::write::{Verbatim, patch, raw};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fragment<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    index: Field<'a>,
    id: Field<'a>,
    text: Field<'a>,
    summary: Field<'a>,
    signature: Field<'a>,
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
        let fragment: Fragment<'a> = json.members();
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

    pub(super) fn finish(self) -> Option<Box<RawValue>> {
        (!self.is_empty()).then(|| raw(Vec::from_iter(self.0.into_iter().map(Detail::finish))))
    }
}

impl Detail {
    fn finish(self) -> Box<RawValue> {
        let Some(member) = self.member.filter(|_| self.is_joined) else {
            return raw(Verbatim(&self.first));
        };
        let given = [("id", &self.id), ("signature", &self.signature)]
            .into_iter()
            .filter(|(_, json)| !json.is_empty());
        let given = given.map(|(name, json)| (name, raw(Verbatim(json))));
        patch(&self.first, given.chain([(member, raw(self.text.into_string()))]))
    }
}
