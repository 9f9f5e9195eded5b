//! What tokens cost. The application gives the prices: none is built in.

use std::collections::BTreeMap;

use crate::message::Usage;

/// The application's prices by model, for [`Metrics::cost`](crate::Metrics::cost) and
/// [`Budget::cost`](crate::Budget::cost).
///
/// Prices are whole numbers in a unit that you choose. Each request's cost is rounded up to a whole
/// unit, so choose a small one, such as a millionth of a dollar.
///
/// ```
/// use invocant_core::cost::{Price, Prices};
///
/// let large = Price::per_million_tokens(3_000_000, 15_000_000).with_cache_read(300_000);
/// let prices = Prices::new().model("large", large).model("local", Price::per_million_tokens(0, 0));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Prices {
    own: BTreeMap<String, Price>,
    /// Those of a [`ModelCatalog`](crate::model::ModelCatalog), each under `provider/name`.
    listed: BTreeMap<String, Price>,
}

impl Prices {
    /// No prices yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the price of the model with this [name](crate::Model::name). Where two
    /// [providers](crate::Model::provider) serve one name, `"provider/name"` tells them apart.
    ///
    /// A reply that says that [another model](crate::Reply::model) served it is charged at that
    /// one's price, if there is one.
    pub fn model(mut self, name: impl Into<String>, price: Price) -> Self {
        self.own.insert(name.into(), price);
        self
    }

    pub(crate) fn listed(prices: impl Iterator<Item = (String, Price)>) -> Self {
        Self { own: BTreeMap::new(), listed: prices.collect() }
    }

    pub(crate) fn find(&self, provider: &str, name: &str) -> Option<&Price> {
        let full_name = format!("{provider}/{name}");
        let own = |full_name, name| self.own.get(full_name).or_else(|| self.own.get(name));
        own(&*full_name, name).or_else(|| {
            // A reply names the dated model that served it, which must not bring the list price back.
            let listed = self.listed.get(&full_name)?;
            own(without_date(&full_name), without_date(name)).or(Some(listed))
        })
    }
}

/// `name` without an ending such as `-2025-08-07` or `-20250929`.
fn without_date(name: &str) -> &str {
    let cut = |form: &str| {
        let (start, end) = name.split_at_checked(name.len().checked_sub(form.len())?)?;
        let digits_as_zeros = end.bytes().map(|it| if it.is_ascii_digit() { b'0' } else { it });
        digits_as_zeros.eq(form.bytes()).then_some(start)
    };
    ["-0000-00-00", "-00000000", "@00000000"].into_iter().find_map(cut).unwrap_or(name)
}

/// What one model costs, in the unit of your [`Prices`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Price {
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
    long_cache_write: u64,
    web_search: u64,
    long_input: Option<(u64, Box<Price>)>,
}

impl Price {
    /// The prices of a million input tokens and of a million output tokens, reasoning included.
    ///
    /// Until you set them, the other prices follow from these two, so that nothing is free. A read
    /// from the cache costs as input does. A write costs 1.25 times that, and a long one twice, as
    /// at Anthropic and OpenAI. A web search costs as much as 1,000 output tokens, which is about
    /// what those two ask with their mid-priced models.
    pub fn per_million_tokens(input: u64, output: u64) -> Self {
        Self {
            input,
            output,
            cache_read: input,
            cache_write: input.saturating_add(input.div_ceil(4)),
            long_cache_write: input.saturating_mul(2),
            web_search: output.div_ceil(1000),
            long_input: None,
        }
    }

    /// Sets the price of a million input tokens that are read from the provider's cache.
    pub fn with_cache_read(self, per_million: u64) -> Self {
        Self { cache_read: per_million, ..self }
    }

    /// Sets the whole price of a million input tokens that are written to the provider's cache.
    pub fn with_cache_write(self, per_million: u64) -> Self {
        Self { cache_write: per_million, ..self }
    }

    /// Sets the whole price of a million input tokens that are written to the provider's cache for
    /// longer than usual: an hour at Anthropic, or twelve at OpenAI.
    pub fn with_long_cache_write(self, per_million: u64) -> Self {
        Self { long_cache_write: per_million, ..self }
    }

    /// Sets the price of one [web search](crate::model::ProviderTool::web_search).
    pub fn with_web_search(self, each: u64) -> Self {
        Self { web_search: each, ..self }
    }

    /// Charges all tokens of a request at `price` if its [context](Usage::context_tokens) has more
    /// than `input_tokens`.
    pub fn with_tier_above(self, input_tokens: u64, price: Self) -> Self {
        Self { long_input: Some((input_tokens, Box::new(price))), ..self }
    }

    /// `searches_seen` counts only if the provider gave no count of its own.
    pub(crate) fn of(&self, usage: Usage, searches_seen: u64) -> u64 {
        let web_searches = usage.web_searches().unwrap_or(searches_seen);
        self.of_tokens(usage).saturating_add(self.web_search.saturating_mul(web_searches))
    }

    /// The most that a request of up to so many tokens and searches can cost, whatever is cached.
    pub(crate) fn at_most(&self, input: u64, output: u64, searches: u64) -> u64 {
        self.of_tokens_at_most(input, output)
            .saturating_add(self.web_search.saturating_mul(searches))
    }

    fn of_tokens_at_most(&self, input: u64, output: u64) -> u64 {
        let dearest =
            self.input.max(self.cache_read).max(self.cache_write).max(self.long_cache_write);
        let of = |tokens: u64, price: u64| u128::from(tokens) * u128::from(price);
        let millionths = of(input, dearest).saturating_add(of(output, self.output));
        let own = millionths.div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        match &self.long_input {
            Some((threshold, higher)) if input > *threshold => {
                own.max(higher.of_tokens_at_most(input, output))
            }
            _ => own,
        }
    }

    fn of_tokens(&self, usage: Usage) -> u64 {
        if let Some((threshold, higher)) = &self.long_input
            && usage.context_tokens() > *threshold
        {
            return higher.of_tokens(usage);
        }
        let (read, written) = (usage.cached_tokens(), usage.cache_write_tokens());
        let parts = [
            (usage.input_tokens().saturating_sub(read + written), self.input),
            (read, self.cache_read),
            (written - usage.long_cache_write_tokens(), self.cache_write),
            (usage.long_cache_write_tokens(), self.long_cache_write),
            (usage.output_tokens(), self.output),
        ];
        let millionths = parts.map(|(tokens, price)| u128::from(tokens) * u128::from(price));
        millionths.iter().sum::<u128>().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
    }
}
