use invocant_core::Usage;
use serde::Deserialize;

use crate::reply::{Sink, finish};
use crate::wire::read::Field;

/// The usage, or an object in or around it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts<'a> {
    #[serde(borrow)]
    prompt_tokens: Field<'a>,
    completion_tokens: Field<'a>,
    total_tokens: Field<'a>,
    prompt_tokens_details: Field<'a>,
    completion_tokens_details: Field<'a>,
    prompt_cache_hit_tokens: Field<'a>,
    cached_tokens: Field<'a>,
    cache_write_tokens: Field<'a>,
    reasoning_tokens: Field<'a>,
    audio_tokens: Field<'a>,
    /// OpenRouter's count of its own tools' work.
    server_tool_use_details: Field<'a>,
    web_search_requests: Field<'a>,
    usage: Field<'a>,
}

/// Takes a count in place of any earlier one.
pub(super) fn note(usage: Field<'_>, sink: &mut Sink) {
    if !usage.is_empty() {
        sink.usage = read(usage).or(sink.usage);
    }
}

/// Groq has the count in an object of its own.
pub(super) fn note_groqs(x_groq: Field<'_>, sink: &mut Sink) {
    if !x_groq.is_empty() {
        note(x_groq.members::<Counts<'_>>().usage, sink);
    }
}

fn read(usage: Field<'_>) -> Option<Usage> {
    let usage: Counts<'_> = usage.object()?;
    let of_input: Counts<'_> = usage.prompt_tokens_details.members();
    let of_output: Counts<'_> = usage.completion_tokens_details.members();
    let cached = of_input.cached_tokens.or(usage.prompt_cache_hit_tokens).or(usage.cached_tokens);
    let reasoning = of_output.reasoning_tokens.or(usage.reasoning_tokens);
    let counts = [usage.prompt_tokens, usage.completion_tokens, usage.total_tokens, reasoning];
    let [input, output, total, reasoning] = counts.map(Field::number);
    // Some servers have audio or cached input in the total alone, and that is not reasoning.
    let total = total.map(|total| {
        let surplus = total.saturating_sub(input.unwrap_or(0)).saturating_sub(output.unwrap_or(0));
        let is_input =
            [of_input.audio_tokens, cached].iter().any(|count| count.number() == Some(surplus));
        if is_input { total - surplus } else { total }
    });
    let searches = usage.server_tool_use_details.members::<Counts<'_>>().web_search_requests;
    let usage = finish::usage(input, output, total, reasoning)?
        .with_cached_tokens(cached.number().unwrap_or(0));
    let usage = searches.number().into_iter().fold(usage, Usage::with_web_searches);
    Some(usage.with_cache_write_tokens(of_input.cache_write_tokens.number().unwrap_or(0)))
}
