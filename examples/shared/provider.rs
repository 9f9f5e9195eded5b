use std::sync::Arc;

use invocant::Model;
use invocant::providers::{Anthropic, OpenAiChat, OpenAiResponses, SetupError, Transport};

use crate::script::Script;

// The flags that choose a model. Keys are not among them: other users can read a command line.
#[derive(clap::Args)]
pub struct ModelFlags {
    /// The server's protocol. Without it, a scripted model answers
    #[arg(long, requires = "model")]
    provider: Option<Provider>,
    /// The server, ending in /v1
    #[arg(long, value_name = "URL", requires = "provider")]
    base_url: Option<String>,
    /// The model's name at that server
    #[arg(long, value_name = "NAME", requires = "provider")]
    model: Option<String>,
    /// Ask for each reply whole
    #[arg(long)]
    no_stream: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Provider {
    OpenaiChat,
    OpenaiResponses,
    Anthropic,
}

impl ModelFlags {
    /// Whether the flags name no provider.
    pub fn is_scripted(&self) -> bool {
        self.provider.is_none()
    }

    /// The model that the flags name, with its key from the environment.
    pub fn build<T: Transport>(
        &self,
        transport: impl FnOnce() -> Result<T, SetupError>,
    ) -> Result<Arc<dyn Model>, SetupError> {
        let (Some(provider), Some(name)) = (self.provider, &self.model) else {
            return Ok(Arc::new(Script { streams: !self.no_stream }));
        };
        macro_rules! configured {
            ($protocol:ident) => {{
                let model = $protocol::from_env(transport()?, name)?.streaming(!self.no_stream);
                Arc::new(match &self.base_url {
                    Some(url) => model.base_url(url)?,
                    None => model,
                })
            }};
        }
        Ok(match provider {
            Provider::OpenaiChat => configured!(OpenAiChat),
            Provider::OpenaiResponses => configured!(OpenAiResponses),
            Provider::Anthropic => configured!(Anthropic),
        })
    }
}
