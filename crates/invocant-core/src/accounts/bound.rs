//! The most that an attempt can use.

use std::ops::RangeInclusive;

use invocant_context::{Budget, InvokeContext, Metric, Metrics};

use crate::message::{File, Message, Reply};
use crate::model::{Model, ModelLimits, ModelRequest, ProviderToolKind, estimate, limits_in};
use crate::price::Price;

/// The limit on a reply for which the application has set none.
const ALLOWANCE: u32 = 8192;
/// OpenAI refuses a lower limit.
const LEAST_OUTPUT: u32 = 16;
/// For a web search with no limit on its uses.
const ASSUMED_SEARCHES: u32 = 10;
/// An estimate counts a token for every four bytes, so this makes it a token a byte.
const MARGIN: u64 = 4;

/// The tokens of an attempt's input, and the limit on its reply.
#[derive(Clone, Copy)]
pub(super) struct Size {
    input: u64,
    pub(super) output: u32,
}

impl Size {
    pub(super) fn min(self, other: Self) -> Self {
        Self { input: self.input.min(other.input), output: self.output.min(other.output) }
    }
}

pub(crate) struct Bound<'a> {
    /// What it reserves if there is room.
    pub(super) whole: Size,
    /// The input if each new PDF and recording is as short as one can be.
    least_input: u64,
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
        let ((least_input, input), searches) = (input(request, model), searches.sum());
        let output = output.unwrap_or_else(|| allowance(limits_in(context, model), input));
        Self { whole: Size { input, output }, least_input, searches, price }
    }

    /// What the attempt can use at this size. If it expires, all of that is an estimate.
    pub(super) fn at(&self, size: Size) -> Metrics {
        let (input, output) = (size.input, u64::from(size.output));
        Metrics::default()
            .with(Metric::LlmCalls, 1)
            .with(Metric::InputTokens, input)
            .with(Metric::OutputTokens, output)
            .with(Metric::EstimatedTokens, input + output)
            .with(Metric::Cost, self.price.map_or(0, |it| it.at_most(input, output, self.searches)))
    }

    /// The least that an attempt is sent with.
    pub(super) fn least(&self) -> Size {
        Size { input: self.least_input, output: self.whole.output.min(LEAST_OUTPUT) }
    }

    /// The largest size at which the attempt fits beside what is `taken` of the budget.
    ///
    /// A file's size says little about its tokens, and a session whose message is never sent would fail
    /// for good. So if only that guess does not fit, the attempt takes all that is left, and runs alone.
    pub(super) fn within(&self, budget: Budget, taken: Metrics) -> Option<Size> {
        let fits = |input, output| budget.allows(taken + self.at(Size { input, output }));
        let (least, whole) = (self.least(), self.whole);
        let input = if fits(whole.input, least.output) { whole.input } else { least.input };
        let outputs = least.output.into()..=whole.output.into();
        let output = highest(outputs, |output| fits(input, output as u32))? as u32;
        Some(Size { input: highest(input..=whole.input, |input| fits(input, output))?, output })
    }
}

fn highest(range: RangeInclusive<u64>, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut low, mut high) = range.into_inner();
    if !fits(low) {
        return None;
    }
    while low < high {
        let middle = high - (high - low) / 2;
        (low, high) = if fits(middle) { (middle, high) } else { (low, middle - 1) };
    }
    Some(low)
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
/// byte, the system prompt and the tools too, since they may have changed. It gives that without the
/// guess from the sizes of new files, and with it.
fn input(request: &ModelRequest<'_>, model: &dyn Model) -> (u64, u64) {
    let schema = request.output_schema_json().map_or(0, |schema| schema.len() as u64);
    let messages = request.messages();
    let last_count = messages.iter().enumerate().rev().find_map(|(index, message)| {
        Some((index, message.as_reply().and_then(|reply| count(reply, model))?))
    });
    let (old, new) = messages.split_at(last_count.map_or(0, |(index, _)| index + 1));
    let estimate = ModelRequest::new(old).estimated_tokens() - estimate::of_bulk(old);
    // A cut since that reply leaves its count too high, and restored messages leave it too low.
    let counted = last_count.map_or(0, |(_, count)| count.max(estimate));
    let old = match old.iter().any(has_unknown_size) {
        true => counted,
        false => counted.min(estimate * MARGIN + reasoning(old)),
    };
    let all = ModelRequest { messages: new, ..*request }.estimated_tokens() * MARGIN;
    let all = old + all + reasoning(new) + schema;
    (all - estimate::of_bulk(new) * MARGIN, all)
}

/// Whether only the provider's count says how many tokens it has.
fn has_unknown_size(message: &Message) -> bool {
    let content = message.content();
    content.documents().iter().any(|document| !document.file().is_some_and(File::is_textual))
        || !content.audio().is_empty()
        || message.as_reply().is_some_and(|reply| !reply.provider_tool_calls().is_empty())
}

/// The tokens of the conversation up to and with this reply, unless another model counted them.
fn count(reply: &Reply, model: &dyn Model) -> Option<u64> {
    // A server often adds a date to the name, and a gateway leaves out the vendor.
    let is_same = |served: &str| served.contains(model.name()) || model.name().contains(served);
    let usage =
        reply.usage().filter(|it| it.input_tokens() > 0 && reply.model().is_none_or(is_same))?;
    Some(usage.context_tokens() + usage.output_tokens())
}

/// Reasoning may be sent back in a form that has no text to count.
fn reasoning(messages: &[Message]) -> u64 {
    let usages = messages.iter().filter_map(|message| message.as_reply()?.usage());
    usages.map(|usage| usage.reasoning_tokens()).sum()
}
