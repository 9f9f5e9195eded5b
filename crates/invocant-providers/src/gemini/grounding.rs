//! What a reply says of its sources. Gemini gives that beside the text, mostly in the last chunk.

use std::collections::BTreeSet;
use std::ops::Range;

use invocant_core::message::{Citation, ProviderToolCall, Source};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::reply::{Draft, Sink, source};
use crate::wire::Result;
use crate::wire::read::Field;
use crate::wire::write::{Object, raw};

/// One claim may cite every source, so the reply's size alone would be no bound.
const MAX_CITATIONS: usize = 16_384;

/// One of the three kinds of metadata, or any object inside one.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    web_search_queries: Field<'a>,
    grounding_chunks: Field<'a>,
    grounding_supports: Field<'a>,
    grounding_chunk_indices: Field<'a>,
    segment: Field<'a>,
    web: Field<'a>,
    retrieved_context: Field<'a>,
    maps: Field<'a>,
    #[serde(alias = "citations")]
    citation_sources: Field<'a>,
    url_metadata: Field<'a>,
    url_retrieval_status: Field<'a>,
    #[serde(alias = "retrievedUrl")]
    uri: Field<'a>,
    title: Field<'a>,
    start_index: Field<'a>,
    end_index: Field<'a>,
}

#[derive(Default)]
pub(super) struct Grounding {
    /// The latest metadata on searches, on recited text, and on fetched pages.
    latest: [Box<RawValue>; 3],
    /// Every query that the server has named, there or in a call of its own.
    queries: BTreeSet<String>,
}

impl Grounding {
    pub(super) fn keep(&mut self, given: [Field<'_>; 3], sink: &mut Sink) -> Result {
        self.note_queries(given[0].members::<Metadata<'_>>().web_search_queries, sink)?;
        for (kept, given) in self.latest.iter_mut().zip(given) {
            if !given.is_empty() && kept.get() != given.json() {
                sink.release(kept.get().len());
                sink.keep(given.json().len())?;
                *kept = given.to_raw();
            }
        }
        Ok(())
    }

    pub(super) fn note_queries(&mut self, queries: Field<'_>, sink: &mut Sink) -> Result {
        for query in queries.elements()?.filter_map(Field::some_string) {
            let bytes = query.len();
            if self.queries.insert(query) {
                sink.count(0, self.queries.len())?;
                sink.keep(bytes)?;
            }
        }
        Ok(())
    }

    /// Google bills each distinct query. With older models it bills one search, if any found a page.
    pub(super) fn billed_searches(&self, is_billed_once: bool) -> Option<u64> {
        let searched = Field::from(&*self.latest[0]).members::<Metadata<'_>>();
        let has_found = !searched.grounding_chunks.is_empty();
        let count = if is_billed_once { has_found.into() } else { self.queries.len() as u64 };
        (!self.queries.is_empty()).then_some(count)
    }

    pub(super) fn add_to(&self, draft: &mut Draft, sink: &mut Sink) -> Result {
        let [searched, recited, fetched] =
            self.latest.each_ref().map(|json| Field::from(&**json).members::<Metadata<'_>>());
        let sources = Vec::from_iter(objects(searched.grounding_chunks)?.map(|chunk| {
            let page: Metadata<'_> = chunk.web.or(chunk.retrieved_context).or(chunk.maps).members();
            source(page.uri, page.title)
        }));
        if !searched.web_search_queries.is_empty() {
            let arguments =
                raw(Object::new().with("queries", searched.web_search_queries.to_raw()));
            let call = ProviderToolCall::new("", "web_search", arguments.get());
            draft.provider_calls.push(call.with_sources(sources.iter().cloned()));
        }
        for page in objects(fetched.url_metadata)? {
            let arguments = raw(Object::new().with("url", page.uri.string()));
            let call = ProviderToolCall::new("", "web_fetch", arguments.get())
                .with_sources([source(page.uri, page.title)]);
            let error = page
                .url_retrieval_status
                .some_string()
                .filter(|status| !status.ends_with("SUCCESS"));
            draft.provider_calls.push(error.into_iter().fold(call, ProviderToolCall::with_error));
        }

        let supported = objects(searched.grounding_supports)?.flat_map(|support| {
            let (range, indices) =
                (range(&support.segment.members()), support.grounding_chunk_indices.elements());
            let cited = indices
                .into_iter()
                .flatten()
                .filter_map(|index| sources.get(usize::try_from(index.number()?).ok()?));
            cited.map(move |source| (source.clone(), range.clone()))
        });
        let recited = objects(recited.citation_sources)?
            .map(|each| (source(each.uri, each.title), range(&each)));
        for (source, range) in supported
            .chain(recited)
            .filter(|(source, _)| *source != Source::new())
            .take(MAX_CITATIONS)
        {
            // Each citation has its own copy of a source that came only once.
            sink.keep([source.url(), source.title()].into_iter().flatten().map(str::len).sum())?;
            let range = range.filter(|range| draft.answer().get(range.clone()).is_some());
            draft.cite(range.into_iter().fold(Citation::new(source), Citation::with_range), None);
        }
        Ok(())
    }
}

fn objects(list: Field<'_>) -> Result<impl Iterator<Item = Metadata<'_>>> {
    Ok(list.elements()?.map(Field::members))
}

/// Gemini counts in bytes, and leaves out a start of 0.
fn range(segment: &Metadata<'_>) -> Option<Range<usize>> {
    let start = segment.start_index.number().unwrap_or(0).try_into().ok()?;
    Some(start..segment.end_index.number()?.try_into().ok()?)
}
