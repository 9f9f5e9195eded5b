//! Amazon Bedrock's Converse.

mod block;
#[cfg(feature = "aws-credentials")]
mod chain;
mod decode;
mod encode;
mod frames;
mod sign;
mod turns;

use std::error::Error;
use std::future::ready;
use std::sync::Arc;

use invocant_core::Model;
pub use sign::AwsCredentials;

use crate::endpoint::{Key, Protocol, credential_error, escape, variable};
use crate::prompt::Target;
use crate::wire::is_word;
use crate::{HttpModel, ProtocolModel, SetupError, Transport, dialect, protocols};

const PROTOCOL: Protocol = Protocol {
    name: dialect::CONVERSE,
    default_url: "https://bedrock-runtime.us-east-1.amazonaws.com",
    url_variable: "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    keys: &[("AWS_BEARER_TOKEN_BEDROCK", "authorization")],
    headers: &[],
    base_path: str::to_owned,
    path,
    encode: encode::encode,
    framing: frames::framing,
    decoder: |_| Box::new(decode::ConverseDecoder::default()),
};

fn path(target: &Target, streams: bool) -> String {
    let method = if streams { "converse-stream" } else { "converse" };
    format!("/model/{}/{method}", escape(&target.model))
}

/// A model at Amazon Bedrock, behind its Converse protocol.
///
/// The name is a model's id, an inference profile or an ARN. Requests carry a Bedrock API key, or
/// are signed with AWS credentials. The other settings are those of [`ProtocolModel`].
///
/// ```
/// # use invocant_providers::{AwsCredentials, Bedrock, SetupError, Transport};
/// # async fn assume_role() -> std::io::Result<AwsCredentials> { Ok(AwsCredentials::new("", "")) }
/// fn in_frankfurt(transport: impl Transport) -> Result<Bedrock, SetupError> {
///     let model = Bedrock::new(transport, "global.anthropic.claude-sonnet-5-6");
///     Ok(model.region("eu-central-1")?.fetch_credentials(assume_role))
/// }
/// ```
pub type Bedrock = ProtocolModel<protocols::Converse>;

impl Bedrock {
    /// The model of this name in `us-east-1`, or in the region that its ARN names, with no
    /// credentials yet.
    pub fn new(transport: impl Transport, model: impl Into<String>) -> Self {
        let model = Self::on(&PROTOCOL, transport, model.into());
        let placed =
            region_of_arn(model.name()).and_then(|region| model.clone().region(region).ok());
        placed.unwrap_or(model)
    }

    /// Like [`new`](Self::new), with what the environment has now.
    ///
    /// | For | It reads |
    /// |---|---|
    /// | the region, unless an ARN names it | `AWS_REGION`, or else `AWS_DEFAULT_REGION` |
    /// | another server | `AWS_ENDPOINT_URL_BEDROCK_RUNTIME` |
    /// | an API key | `AWS_BEARER_TOKEN_BEDROCK` |
    /// | or else credentials | `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY`, `AWS_SESSION_TOKEN` |
    ///
    /// With the feature `aws-credentials`, the region may also come from the profile. If none of those
    /// keys is set, the first request asks AWS's credential chain: profiles, single sign-on, web
    /// identity, and the metadata services of containers and instances.
    ///
    /// # Errors
    ///
    /// If the region or the URL is set and is not one.
    pub fn from_env(
        transport: impl Transport,
        model: impl Into<String>,
    ) -> Result<Self, SetupError> {
        let mut model = Self::new(transport, model);
        let region = variable("AWS_REGION")?.or(variable("AWS_DEFAULT_REGION")?);
        #[cfg(feature = "aws-credentials")]
        let region = region.or_else(chain::profiles_region);
        if let Some(region) = region
            && region_of_arn(model.name()).is_none()
        {
            model = model.region(region.trim())?;
        }
        let credentials = AwsCredentials::from_env()?;
        model.try_change(|endpoint| {
            endpoint.read_environment()?;
            if let (Key::Unset { .. }, Some(credentials)) = (&endpoint.key, credentials) {
                endpoint.key = signed_with(credentials);
            }
            #[cfg(feature = "aws-credentials")]
            if let Key::Unset { .. } = endpoint.key {
                let signer = Arc::new(chain::Chain::default());
                endpoint.key = Key::Signed { signer, is_fetched: false };
            }
            Ok(())
        })
    }

    /// Sets the region, and the base URL to that region's. Set any other base URL after this.
    ///
    /// # Errors
    ///
    /// Unless it is a region's name, such as `eu-central-1`.
    pub fn region(self, region: &str) -> Result<Self, SetupError> {
        if !is_word(region, "-") {
            return Err(SetupError::new(
                "the region cannot be used: it must look like eu-central-1",
            ));
        }
        let model = self.change(|endpoint| endpoint.region = Some(region.to_owned()));
        model.base_url(format!("https://bedrock-runtime.{region}.amazonaws.com"))
    }

    /// Signs every request with these credentials, in place of any key.
    #[must_use]
    pub fn credentials(self, credentials: AwsCredentials) -> Self {
        self.change(|endpoint| endpoint.key = signed_with(credentials))
    }

    /// Fetches the credentials for each request, in place of any key: for a role, or for each tenant.
    ///
    /// `fetch` runs and fails as that of [`ProtocolModel::fetch_api_key`] does.
    #[must_use]
    pub fn fetch_credentials<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<AwsCredentials, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let signer = sign::SigV4(Box::new(move || {
            let credentials = fetch();
            Box::pin(async { credentials.await.map_err(credential_error) })
        }));
        let key = Key::Signed { signer: Arc::new(signer), is_fetched: true };
        self.change(|endpoint| endpoint.key = key)
    }
}

/// No other region knows what an ARN stands for.
fn region_of_arn(name: &str) -> Option<&str> {
    name.strip_prefix("arn:")?.split(':').nth(2).filter(|region| !region.is_empty())
}

fn signed_with(credentials: AwsCredentials) -> Key {
    let signer = sign::SigV4(Box::new(move || Box::pin(ready(Ok(credentials.clone())))));
    Key::Signed { signer: Arc::new(signer), is_fetched: false }
}

impl From<Bedrock> for HttpModel {
    fn from(model: Bedrock) -> Self {
        model.into_http_model()
    }
}
