//! The most that an attempt can use.

use invocant_context::{Budget, InvokeContext, Metric, Metrics};

use crate::message::{Message, Reply};
use crate::model::{Model, ModelLimits, ModelRequest, ProviderToolKind, limits_in};
use crate::price::Price;

/// The limit on a reply for which the application has set none.
const ALLOWANCE: u32 = 8192;
/// OpenAI refuses a lower limit.
const LEAST_OUTPUT: u32 = 16;
/// For a web search with no limit on its uses.
const ASSUMED_SEARCHES: u32 = 10;
/// An estimate counts a token for every four bytes, so this makes it a token a byte.
const MARGIN: u64 = 4;

pub(crate) struct Bound<'a> {
    input: u64,
    /// The limit that the reply gets if there is room.
    pub(super) output: u32,
    searches: u64,
    price: Option<&'a Price>,
}

impl<'a> Bound<'a> {
    pub(crate) fn of(
        request: &ModelRequest<'_>,
        model: &dyn Model,
        price: Option<&'a Price>,
        context: &InvokeContext,
    ) -> Self {
        let output = request.settings().max_output_tokens().or(model.default_max_output_tokens());
        let searches = request.provider_tools().iter().map(|tool| match tool.kind() {
            ProviderToolKind::WebSearch => u64::from(tool.max_uses().unwrap_or(ASSUMED_SEARCHES)),
            _ => 0,
        });
        let (input, searches) = (input(request, model), searches.sum());
        let output = output.unwrap_or_else(|| allowance(limits_in(context, model), input));
        Self { input, output, searches, price }
    }

    /// What the attempt can use with this limit on its reply. If it expires, all of that is an estimate.
    pub(super) fn with_output(&self, output: u32) -> Metrics {
        let (input, output) = (self.input, u64::from(output));
        Metrics::default()
            .with(Metric::LlmCalls, 1)
            .with(Metric::InputTokens, input)
            .with(Metric::OutputTokens, output)
            .with(Metric::EstimatedTokens, input + output)
            .with(Metric::Cost, self.price.map_or(0, |it| it.at_most(input, output, self.searches)))
    }

    /// The lowest limit that a reply is given.
    pub(super) fn least_output(&self) -> u32 {
        self.output.min(LEAST_OUTPUT)
    }

    /// The highest limit on the reply with which the attempt fits beside what is `taken` of the budget.
    pub(super) fn output_within(&self, budget: Budget, taken: Metrics) -> Option<u32> {
        let fits = |output| budget.allows(taken + self.with_output(output));
        let (mut low, mut high) = (self.least_output(), self.output);
        if !fits(low) {
            return None;
        }
        while low < high {
            let middle = high - (high - low) / 2;
            (low, high) = if fits(middle) { (middle, high) } else { (low, middle - 1) };
        }
        Some(low)
    }
}

/// Some servers refuse a limit that the model cannot reach, or that does not fit in its window beside
/// the input. The bound on that is often far too high, so a reply keeps a part of the window anyway.
fn allowance(limits: ModelLimits, input: u64) -> u32 {
    let input = input.try_into().unwrap_or(u32::MAX);
    let room =
        limits.context_window().map(|window| window.saturating_sub(input).max(window.div_ceil(16)));
    [room, limits.max_output_tokens()].into_iter().flatten().fold(ALLOWANCE, u32::min)
}

/// The messages up to the model's last reply count as that reply says. All else counts as a token a
/// byte, the system prompt and the tools too, since they may have changed.
fn input(request: &ModelRequest<'_>, model: &dyn Model) -> u64 {
    let schema = request.output_schema_json().map_or(0, |schema| schema.len() as u64);
    let messages = request.messages();
    let last_count = messages.iter().enumerate().rev().find_map(|(index, message)| {
        Some((index, message.as_reply().and_then(|reply| count(reply, model))?))
    });
    let (old, new) = messages.split_at(last_count.map_or(0, |(index, _)| index + 1));
    let estimate = ModelRequest::new(old).estimated_tokens();
    // A cut since that reply leaves its count too high, and restored messages leave it too low.
    let counted = last_count.map_or(0, |(_, count)| count.max(estimate));
    let old = counted.min(estimate * MARGIN + reasoning(old));
    let new =
        ModelRequest { messages: new, ..*request }.estimated_tokens() * MARGIN + reasoning(new);
    old + new + schema
}

/// The tokens of the conversation up to and with this reply, unless another model counted them.
fn count(reply: &Reply, model: &dyn Model) -> Option<u64> {
    // A server often adds a date to the name, and a gateway leaves out the vendor.
    let is_same = |served: &str| served.contains(model.name()) || model.name().contains(served);
    let usage =
        reply.usage().filter(|it| it.input_tokens() > 0 && reply.model().is_none_or(is_same))?;
    Some(usage.input_tokens() + usage.output_tokens())
}

/// Reasoning may be sent back in a form that has no text to count.
fn reasoning(messages: &[Message]) -> u64 {
    let usages = messages.iter().filter_map(|message| message.as_reply()?.usage());
    usages.map(|usage| usage.reasoning_tokens()).sum()
}
