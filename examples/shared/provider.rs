use std::sync::Arc;

use invocant::Model;
use invocant::providers::{self, SetupError, Transport};

use crate::script::Script;

// The flags that choose a model. Keys are not among them: other users can read a command line.
#[derive(Clone, clap::Args)]
pub struct ModelFlags {
    /// The model, as PROVIDER/NAME, or as NAME with --provider. Without it, a scripted model answers
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The server's protocol
    #[arg(
        long,
        requires = "model",
        value_parser = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock"]
    )]
    provider: Option<String>,
    /// The server, if it is not the provider's own
    #[arg(long, value_name = "URL", requires = "model")]
    base_url: Option<String>,
    /// Ask for each reply whole
    #[arg(long)]
    no_stream: bool,
}

impl ModelFlags {
    /// Whether the flags name no model.
    pub fn is_scripted(&self) -> bool {
        self.model.is_none()
    }

    /// The same flags with another `--model`. Another provider's key must not go to `--base-url`.
    pub fn with_model(&self, name: &str) -> Self {
        let has_same_provider = self.provider.is_some()
            || self
                .model
                .as_ref()
                .is_some_and(|old| old.split('/').next() == name.split('/').next());
        let base_url = self.base_url.clone().filter(|_| has_same_provider);
        Self { model: Some(name.to_owned()), base_url, ..self.clone() }
    }

    /// The model that the flags name, with its key from the environment.
    pub fn build<T: Transport>(
        &self,
        transport: impl FnOnce() -> Result<T, SetupError>,
    ) -> Result<Arc<dyn Model>, SetupError> {
        let name = match (&self.provider, &self.model) {
            (_, None) => return Ok(Arc::new(Script { streams: !self.no_stream })),
            (Some(provider), Some(name)) => format!("{provider}/{name}"),
            (None, Some(name)) => name.clone(),
        };
        let model = providers::model(transport()?, &name)?.streaming(!self.no_stream);
        Ok(Arc::new(match &self.base_url {
            Some(url) => model.base_url(url)?,
            None => model,
        }))
    }
}
