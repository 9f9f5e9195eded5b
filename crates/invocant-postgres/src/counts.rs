//! Metrics as a `bigint[]`, which a statement can add to another.

use invocant_core::Metrics;
use invocant_core::context::Metric;
use invocant_sql::integer;

type Figure = (Metric, fn(&Metrics) -> u64);

/// The order is stored, so it never changes.
const FIGURES: [Figure; 12] = [
    (Metric::LlmCalls, Metrics::llm_calls),
    (Metric::InputTokens, Metrics::input_tokens),
    (Metric::OutputTokens, Metrics::output_tokens),
    (Metric::Cost, Metrics::cost),
    (Metric::CachedTokens, Metrics::cached_tokens),
    (Metric::CacheWriteTokens, Metrics::cache_write_tokens),
    (Metric::ReasoningTokens, Metrics::reasoning_tokens),
    (Metric::EstimatedTokens, Metrics::estimated_tokens),
    (Metric::UnpricedCalls, Metrics::unpriced_calls),
    (Metric::ToolCalls, Metrics::tool_calls),
    (Metric::TasksCompleted, Metrics::tasks_completed),
    (Metric::TasksFailed, Metrics::tasks_failed),
];

/// The array of `more` less `less`, as text, since `unnest` would flatten an array of arrays.
pub(crate) fn change(more: Metrics, less: Metrics) -> String {
    let counts = FIGURES.map(|(_, of)| (integer(of(&more)) - integer(of(&less))).to_string());
    format!("{{{}}}", counts.join(","))
}

pub(crate) fn metrics(counts: Vec<i64>) -> Metrics {
    FIGURES.iter().zip(counts).fold(Metrics::default(), |metrics, ((metric, _), count)| {
        metrics.with(*metric, count.max(0).cast_unsigned())
    })
}

/// The SQL for the sum of two arrays, of which the first may be empty. No count leaves its range.
pub(crate) fn sum(counts: &str, change: &str) -> String {
    format!(
        "ARRAY(SELECT least(greatest(coalesce(a, 0)::numeric + b, 0), {})::bigint
            FROM unnest({counts}, {change}) AS pair (a, b))",
        i64::MAX
    )
}
