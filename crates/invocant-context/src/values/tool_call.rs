use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Opaque, strict_json};

/// A model's request to run a tool. Cloning it copies no text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolCall {
    id: Arc<str>,
    name: Arc<str>,
    arguments: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    opaque: Option<Arc<Opaque>>,
}

impl ToolCall {
    /// A call with its arguments as JSON text. The loop makes up an id in place of an empty one.
    pub fn new(id: &str, name: &str, arguments: &str) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into(), opaque: None }
    }

    /// Replaces the arguments.
    #[must_use]
    pub fn with_arguments(mut self, arguments: &str) -> Self {
        self.arguments = arguments.into();
        self
    }

    /// Replaces the id.
    #[must_use]
    pub fn with_id(mut self, id: &str) -> Self {
        self.id = id.into();
        self
    }

    /// Attaches data that the provider wants back with this call.
    #[must_use]
    pub fn with_opaque(mut self, opaque: Opaque) -> Self {
        self.opaque = Some(Arc::new(opaque));
        self
    }

    /// The id that ties this call to its result.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name, as the model wrote it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The arguments as the model wrote them, which need not be JSON.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }

    /// The arguments to send back to a provider: `{}` in place of anything but a JSON object
    /// that a strict parser reads. Half an emoji, a number that no float holds and more than 64
    /// levels of nesting are not that.
    pub fn valid_arguments(&self) -> &str {
        if strict_json::is_object(&self.arguments) { &self.arguments } else { "{}" }
    }

    /// The data that `provider` attached. Another provider's is not given out.
    pub fn opaque(&self, provider: &str) -> Option<&str> {
        self.opaque.as_ref()?.data_for(provider)
    }
}
