use std::sync::Arc;

use invocant_core::model::ModelLimits;
use serde_json::Value;

use crate::dialect::{Dialect, OutputSchemas};
use crate::reply::memo::Origin;
use crate::schema::strict::StrictTools;

/// The model that is asked, and the settings that shape every request to it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) model: String,
    pub(crate) dialect: Dialect,
    pub(crate) origin: Origin,
    /// They follow from the dialect.
    pub(crate) strict_tools: Arc<StrictTools>,
    pub(crate) body_fields: Vec<(String, Value)>,
    pub(crate) max_output_tokens: Option<u32>,
    pub(crate) streams: bool,
    pub(crate) marks_cache: bool,
    /// Whether the base URL is that of Anthropic's models at Vertex AI, which names the model there.
    pub(crate) is_claude_at_vertex: bool,
    /// The user's choice. Without one the dialect decides.
    pub(crate) schema_mode: Option<bool>,
}

impl Target {
    pub(crate) fn has_schema_mode(&self) -> bool {
        self.schema_mode.unwrap_or(self.dialect.tools.output_schemas != OutputSchemas::None)
    }

    /// The model's limits, with a reply no longer than the user allows.
    pub(crate) fn limits(&self) -> ModelLimits {
        let Dialect { limits, settings, is_guessed, .. } = &self.dialect;
        let most =
            limits.max_output_tokens().or(settings.max_output_tokens.filter(|_| !is_guessed));
        let output = most.into_iter().chain(self.max_output_tokens).min();
        limits.with_max_output_tokens(output.unwrap_or(0))
    }

    /// Whether the user has asked for long-lived cache entries, which OpenAI's usage does not show.
    pub(crate) fn caches_for_long(&self) -> bool {
        self.body_field("prompt_cache_options")["ttl"] == "12h"
            || self.body_field("cache_control")["ttl"] == "1h"
    }

    /// The value that the user gave to a top-level field, or null.
    pub(crate) fn body_field(&self, name: &str) -> &Value {
        let field = self.body_fields.iter().find(|(each, _)| each == name);
        field.map_or(&Value::Null, |(_, value)| value)
    }
}
