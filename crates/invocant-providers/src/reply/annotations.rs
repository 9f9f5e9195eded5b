//! OpenAI's citations, which both of its protocols call annotations.

use std::ops::Range;

use invocant_core::message::{Citation, Source};
use serde::Deserialize;

use super::draft::Draft;
use super::sink::Sink;
use super::source::source;
use crate::wire::Result;
use crate::wire::read::Field;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotation<'a> {
    /// Chat Completions has the members below inside this one.
    #[serde(borrow)]
    url_citation: Field<'a>,
    url: Field<'a>,
    title: Field<'a>,
    filename: Field<'a>,
    content: Field<'a>,
    start_index: Field<'a>,
    end_index: Field<'a>,
}

/// Those of one text, each with its range in characters.
#[derive(Default)]
pub(crate) struct Annotations {
    cited: Vec<(Citation, Range<usize>)>,
    size: usize,
}

impl Annotations {
    pub(crate) fn is_empty(&self) -> bool {
        self.cited.is_empty()
    }

    /// The bytes that they came as.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Adds one whose range counts from the character at `offset`.
    pub(crate) fn add(&mut self, json: Field<'_>, offset: usize) {
        let outer: Annotation<'_> = json.members();
        let annotation = outer.url_citation.object().unwrap_or(outer);
        let source = source(annotation.url, annotation.title.or(annotation.filename));
        if source == Source::new() {
            return;
        }
        let citation = annotation
            .content
            .some_string()
            .into_iter()
            .fold(Citation::new(source), Citation::with_quote);
        let place = |field: Field<'_>| usize::try_from(field.number()?).ok()?.checked_add(offset);
        let range = place(annotation.start_index).zip(place(annotation.end_index));
        self.cited.push((citation, range.map_or(0..0, |(start, end)| start..end)));
        self.size += json.json().len();
    }

    /// Adds one or a list of them from a stream, within the limits.
    pub(crate) fn add_all(&mut self, json: Field<'_>, sink: &mut Sink) -> Result {
        let before = self.size;
        json.elements()?.for_each(|annotation| self.add(annotation, 0));
        sink.count(0, self.cited.len())?;
        sink.keep(self.size - before)
    }

    /// Takes note that their text has lost so many characters at its start.
    pub(crate) fn skip(&mut self, characters: usize) {
        for (_, range) in &mut self.cited {
            *range = range.start.saturating_sub(characters)..range.end.saturating_sub(characters);
        }
    }

    /// `part` is where their text is in the answer.
    pub(crate) fn add_to(self, draft: &mut Draft, part: Range<usize>) {
        if self.is_empty() {
            return;
        }
        let starts = draft.answer()[part.clone()].char_indices().map(|(at, _)| part.start + at);
        let places = Vec::from_iter(starts.chain([part.end]));
        for (citation, characters) in self.cited {
            let bytes = places.get(characters.start).zip(places.get(characters.end));
            let bytes = bytes.map(|(&start, &end)| start..end).filter(|bytes| !bytes.is_empty());
            draft.cite(bytes.into_iter().fold(citation, Citation::with_range), None);
        }
    }
}
