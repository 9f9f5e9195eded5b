//! Limits and prices from the JSON of models.dev.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use invocant_context::InvokeContext;
use serde::Deserialize;

use super::{Model, ModelLimits};
use crate::error::{BuildError, BuildErrorKind};
use crate::price::{Price, Prices};

/// The file's ids of providers that go by other names in [`Model::provider`].
const PROVIDER_NAMES: &[(&str, &str)] = &[
    ("amazon-bedrock", "aws.bedrock"),
    ("azure", "azure.ai.inference"),
    ("azure", "azure.ai.openai"),
    ("google", "gcp.gemini"),
    ("google-vertex", "gcp.vertex_ai"),
    ("google-vertex-anthropic", "gcp.vertex_ai"),
    ("mistral", "mistral_ai"),
    ("moonshotai", "moonshot_ai"),
    ("togetherai", "together"),
    ("xai", "x_ai"),
];

/// The limits and prices of many models, from a copy of `https://models.dev/api.json` that you supply.
///
/// A model is found by its [provider](Model::provider) and its [name](Model::name). Cloning is cheap.
///
/// ```
/// use invocant_core::Runtime;
/// use invocant_core::model::ModelCatalog;
///
/// let json = r#"{"openai": {"models": {"small": {
///     "limit": {"context": 32768, "output": 4096},
///     "cost": {"input": 0.15, "output": 0.6}
/// }}}}"#;
/// let catalog = ModelCatalog::from_models_dev(json)?;
/// let runtime = Runtime::builder().prices(catalog.prices(1_000_000)).models(catalog).build()?;
/// # Ok::<_, invocant_core::BuildError>(())
/// ```
#[derive(Clone)]
pub struct ModelCatalog(Arc<BTreeMap<String, Models>>);

type Models = BTreeMap<String, Listed>;

#[derive(Deserialize)]
#[serde(expecting = "a provider with its models")]
struct Provider {
    models: Models,
}

#[derive(Clone, Deserialize)]
#[serde(expecting = "a model")]
struct Listed {
    limit: Option<Limit>,
    cost: Option<Cost>,
}

#[derive(Clone, Deserialize)]
#[serde(expecting = "a model's limits")]
struct Limit {
    context: Option<f64>,
    input: Option<f64>,
    output: Option<f64>,
}

/// Dollars for a million tokens.
#[derive(Clone, Deserialize)]
#[serde(expecting = "a model's prices")]
struct Cost {
    input: Option<f64>,
    output: Option<f64>,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    tiers: Option<Vec<Cost>>,
    /// In one of `tiers`, when it applies.
    tier: Option<Tier>,
    /// The older form of a tier. Its name gives the wrong size for many models that have both.
    context_over_200k: Option<Box<Cost>>,
}

#[derive(Clone, Deserialize)]
#[serde(expecting = "a tier's size")]
struct Tier {
    r#type: Option<String>,
    size: Option<f64>,
}

impl ModelCatalog {
    /// Reads the file's text. Members other than limits and prices are passed over.
    ///
    /// # Errors
    ///
    /// If it is not that JSON, with the place of the fault, or if it lists no model.
    pub fn from_models_dev(json: &str) -> Result<Self, BuildError> {
        let invalid = |why: &dyn fmt::Display| {
            let message = format!(
                "the list of models cannot be read: {why}. Give it the text of https://models.dev/api.json"
            );
            BuildError::new(BuildErrorKind::InvalidSetting, message)
        };
        let mut reader = serde_json::Deserializer::from_str(json.trim_start_matches('\u{feff}'));
        let listed: BTreeMap<String, Provider> =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| invalid(&error))?;
        reader.end().map_err(|error| invalid(&error))?;
        if listed.values().all(|provider| provider.models.is_empty()) {
            return Err(invalid(&"it has no model"));
        }
        let mut providers = BTreeMap::<String, Models>::new();
        for (id, Provider { mut models }) in listed {
            // Vertex AI also takes a model's name without its version.
            let plain = models.iter().filter_map(|(name, model)| {
                Some((name.strip_suffix("@default")?.to_owned(), model.clone()))
            });
            models.extend(Vec::from_iter(plain));
            for (_, name) in PROVIDER_NAMES.iter().filter(|(known, _)| *known == id) {
                providers.entry((*name).to_owned()).or_default().extend(models.clone());
            }
            providers.entry(id).or_default().extend(models);
        }
        Ok(Self(providers.into()))
    }

    /// The limits that `model` gives itself, and the file's in place of those that it does not know.
    pub fn limits(&self, model: &dyn Model) -> ModelLimits {
        let listed = self.0.get(model.provider()).and_then(|models| models.get(model.name()));
        let Some(limit) = listed.and_then(|listed| listed.limit.as_ref()) else {
            return model.limits();
        };
        let tokens = |count: Option<f64>| count.unwrap_or(0.0) as u32;
        let listed = ModelLimits::new()
            .with_context_window(tokens(limit.context))
            .with_max_input_tokens(tokens(limit.input))
            .with_max_output_tokens(tokens(limit.output));
        model.limits().or(listed)
    }

    /// The file's prices, in a unit of which `units_per_dollar` make a US dollar.
    ///
    /// Those that you add with [`Prices::model`] come first. Audio and reasoning are charged as other
    /// input and output are. A model whose prices are not whole, or are negative, gets none.
    pub fn prices(&self, units_per_dollar: u64) -> Prices {
        Prices::listed(self.0.iter().flat_map(|(provider, models)| {
            models.iter().filter_map(move |(name, model)| {
                let price = model.cost.as_ref()?.with_tiers(units_per_dollar as f64)?;
                Some((format!("{provider}/{name}"), price))
            })
        }))
    }
}

impl Cost {
    /// No vendor has nearly so many, and a [`Price`] nests them.
    const MAX_TIERS: usize = 16;

    fn with_tiers(&self, unit: f64) -> Option<Price> {
        let mut tiers = Vec::new();
        for cost in self.tiers.iter().flatten() {
            let tier = cost.tier.as_ref()?;
            let size =
                tier.size.filter(|_| tier.r#type.as_deref().is_none_or(|it| it == "context"));
            tiers.push((size? as u64, cost.price(unit)?));
        }
        if let Some(cost) = self.context_over_200k.as_ref().filter(|_| tiers.is_empty()) {
            tiers.push((200_000, cost.price(unit)?));
        }
        if tiers.len() > Self::MAX_TIERS {
            return None;
        }
        tiers.sort_by_key(|(size, _)| *size);
        tiers.insert(0, (0, self.price(unit)?));
        let nested = tiers
            .into_iter()
            .rev()
            .reduce(|(above, higher), (size, price)| (size, price.with_tier_above(above, higher)));
        nested.map(|(_, price)| price)
    }

    fn price(&self, unit: f64) -> Option<Price> {
        // What costs anything stays above zero, however large the unit.
        let units = |dollars: f64| {
            (dollars >= 0.0)
                .then(|| ((dollars * unit).round() as u64).max(u64::from(dollars > 0.0)))
        };
        let mut price = Price::per_million_tokens(units(self.input?)?, units(self.output?)?);
        if let Some(dollars) = self.cache_read {
            price = price.with_cache_read(units(dollars)?);
        }
        if let Some(dollars) = self.cache_write {
            price = price.with_cache_write(units(dollars)?);
        }
        Some(price)
    }
}

impl fmt::Debug for ModelCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelCatalog").field("providers", &self.0.len()).finish_non_exhaustive()
    }
}

/// All that a call knows of the limits of `model`.
pub(crate) fn limits_in(context: &InvokeContext, model: &dyn Model) -> ModelLimits {
    let catalog = context.extension::<ModelCatalog>();
    catalog.map_or_else(|| model.limits(), |catalog| catalog.limits(model))
}
