//! What a reply is billed for, from counts that a stream gives in several events.

use invocant_core::Usage;
use serde::Deserialize;

use crate::wire::read::Field;

/// The usage, or any object inside it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    input_tokens: Field<'a>,
    output_tokens: Field<'a>,
    cache_read_input_tokens: Field<'a>,
    cache_creation_input_tokens: Field<'a>,
    cache_creation: Field<'a>,
    ephemeral_1h_input_tokens: Field<'a>,
    output_tokens_details: Field<'a>,
    thinking_tokens: Field<'a>,
    server_tool_use: Field<'a>,
    web_search_requests: Field<'a>,
    iterations: Field<'a>,
}

/// Uncached input, cache reads, cache writes, those of them for an hour, output, thinking, searches.
type Figures<T> = [T; 7];

impl Counts<'_> {
    fn figures(&self) -> Figures<Option<u64>> {
        let figures = [
            self.input_tokens,
            self.cache_read_input_tokens,
            self.cache_creation_input_tokens,
            self.cache_creation.members::<Counts<'_>>().ephemeral_1h_input_tokens,
            self.output_tokens,
            self.output_tokens_details.members::<Counts<'_>>().thinking_tokens,
            self.server_tool_use.members::<Counts<'_>>().web_search_requests,
        ];
        figures.map(Field::number)
    }
}

fn input(figures: Figures<u64>) -> u64 {
    figures[0].saturating_add(figures[1]).saturating_add(figures[2])
}

fn sum(mut figures: Figures<u64>, more: Figures<u64>) -> Figures<u64> {
    for (figure, more) in figures.iter_mut().zip(more) {
        *figure = figure.saturating_add(more);
    }
    figures
}

#[derive(Default)]
pub(super) struct Tally {
    /// Each is a running total, and a later event may leave some out.
    totals: Figures<Option<u64>>,
    /// The server's own compaction and its advisors, which those totals leave out.
    on_the_side: Figures<u64>,
    /// The input that the stream began with, before any of the server's tools had run.
    first_input: Option<u64>,
    /// The input of the model's last run, if the server lists them.
    last_input: Option<u64>,
}

impl Tally {
    /// Takes the latest counts, and gives the usage so far.
    pub(super) fn note(&mut self, usage: Field<'_>, has_run_tools: bool) -> Option<Usage> {
        let usage: Counts<'_> = usage.members();
        for (total, given) in self.totals.iter_mut().zip(usage.figures()) {
            *total = given.or(*total);
        }
        if !usage.iterations.is_empty() {
            self.note_runs(usage.iterations);
        }
        self.totals.iter().find_map(|total| *total)?;
        let totals = self.totals.map(Option::unwrap_or_default);
        let first_input = *self.first_input.get_or_insert(input(totals));
        let context = self.last_input.or(has_run_tools.then_some(first_input));

        let all = sum(totals, self.on_the_side);
        let [_, read, written, for_an_hour, output, thinking, searches] = all;
        let usage = Usage::new(input(all), output)
            .with_cached_tokens(read)
            .with_cache_write_tokens(written)
            .with_long_cache_write_tokens(for_an_hour)
            .with_reasoning_tokens(thinking)
            .with_context_tokens(context.unwrap_or(input(totals)));
        Some(if searches > 0 { usage.with_web_searches(searches) } else { usage })
    }

    fn note_runs(&mut self, iterations: Field<'_>) {
        self.on_the_side = Figures::default();
        for run in iterations.elements().into_iter().flatten().map(Field::members::<Counts<'_>>) {
            let figures = run.figures().map(Option::unwrap_or_default);
            match run.kind.word() {
                "compaction" | "advisor_message" => {
                    self.on_the_side = sum(self.on_the_side, figures)
                }
                _ => self.last_input = Some(input(figures)),
            }
        }
    }
}
