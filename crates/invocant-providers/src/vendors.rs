//! From a name such as `anthropic/claude-sonnet-5-6` to a model.

use crate::endpoint::variable;
use crate::wire::is_word;
use crate::{HttpModel, SetupError, Transport};

#[derive(Clone, Copy)]
enum Speaks {
    Chat,
    Responses,
    Messages,
    Gemini,
    Converse,
}

#[derive(Clone, Copy)]
enum Server {
    /// The protocol's own vendor, with the variables that its `from_env` reads.
    Own,
    /// Its URL, and its variables for a key and for another URL.
    Hosted {
        url: &'static str,
        key: &'static str,
        url_variable: &'static str,
    },
    /// The same for one that needs no key.
    Local {
        url: &'static str,
        key: &'static str,
        url_variable: &'static str,
    },
    Azure,
    Foundry,
    Vertex,
}

macro_rules! server {
    ($kind:ident, $stem:literal, $url:literal) => {
        Server::$kind {
            url: $url,
            key: concat!($stem, "_API_KEY"),
            url_variable: concat!($stem, "_BASE_URL"),
        }
    };
}

#[rustfmt::skip]
const VENDORS: &[(&str, Speaks, Server)] = &[
    ("openai", Speaks::Responses, Server::Own),
    ("openai-responses", Speaks::Responses, Server::Own),
    ("openai-chat", Speaks::Chat, Server::Own),
    ("anthropic", Speaks::Messages, Server::Own),
    ("google", Speaks::Gemini, Server::Own),
    ("gemini", Speaks::Gemini, Server::Own),
    ("vertex", Speaks::Gemini, Server::Vertex),
    ("bedrock", Speaks::Converse, Server::Own),
    ("azure", Speaks::Responses, Server::Azure),
    ("foundry", Speaks::Messages, Server::Foundry),
    ("openrouter", Speaks::Chat, server!(Hosted, "OPENROUTER", "https://openrouter.ai/api/v1")),
    ("groq", Speaks::Chat, server!(Hosted, "GROQ", "https://api.groq.com/openai/v1")),
    ("deepseek", Speaks::Chat, server!(Hosted, "DEEPSEEK", "https://api.deepseek.com/v1")),
    ("mistral", Speaks::Chat, server!(Hosted, "MISTRAL", "https://api.mistral.ai/v1")),
    ("moonshot", Speaks::Chat, server!(Hosted, "MOONSHOT", "https://api.moonshot.ai/v1")),
    ("xai", Speaks::Responses, server!(Hosted, "XAI", "https://api.x.ai/v1")),
    ("ollama", Speaks::Chat, server!(Local, "OLLAMA", "http://localhost:11434/v1")),
    ("vllm", Speaks::Chat, server!(Local, "VLLM", "http://localhost:8000/v1")),
    ("llama.cpp", Speaks::Chat, server!(Local, "LLAMA_CPP", "http://localhost:8080/v1")),
    ("llamacpp", Speaks::Chat, server!(Local, "LLAMA_CPP", "http://localhost:8080/v1")),
];

/// The model that `name` stands for, with its vendor's protocol, URL and key from the environment.
///
/// The name is a vendor, a slash, and the model's name there, which may have more slashes. The
/// vendors are `openai`, `openai-chat`, `anthropic`, `google`, `vertex`, `bedrock`, `azure`,
/// `foundry`, `openrouter`, `groq`, `deepseek`, `mistral`, `moonshot`, `xai`, `ollama`, `vllm` and `llama.cpp`.
/// One vendor's key is never sent to another. With the features `aws-credentials` and
/// `google-credentials`, `bedrock` and `vertex` fall back on their clouds' default credentials.
///
/// Those come from the clouds' own libraries, which ignore `TransportOptions` and start one thread
/// outside tokio. Google's makes ring the process's default for rustls, unless you have chosen one.
/// Claude at Vertex also follows `ANTHROPIC_VERTEX_BASE_URL`, which ends in `/v1`.
///
/// ```
/// # use invocant_providers::{HttpModel, SetupError, Transport};
/// fn configured(transport: impl Transport) -> Result<HttpModel, SetupError> {
///     let name = std::env::var("MODEL").unwrap_or("anthropic/claude-sonnet-5-6".to_owned());
///     invocant_providers::model(transport, &name)
/// }
/// ```
///
/// # Errors
///
/// If the vendor is unknown, its protocol's feature is off, or a variable that its URL needs is
/// missing or wrong. A missing key fails only the request, since one can still be set.
pub fn model(transport: impl Transport, name: &str) -> Result<HttpModel, SetupError> {
    let (prefix, name) = name.split_once('/').unwrap_or((name, ""));
    let Some(&(prefix, speaks, server)) =
        VENDORS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(prefix) && !name.is_empty())
    else {
        let known = Vec::from_iter(VENDORS.iter().map(|(known, ..)| *known)).join(", ");
        return Err(SetupError::new(format!(
            "a model's name must be VENDOR/NAME, where VENDOR is one of {known}"
        )));
    };
    // Vertex AI serves Claude on Anthropic's protocol.
    let is_claude_at_vertex = matches!(server, Server::Vertex) && name.starts_with("claude");
    let speaks = if is_claude_at_vertex { Speaks::Messages } else { speaks };
    let model = on_protocol(speaks, transport, name, matches!(server, Server::Own)).map_err(|feature| {
        SetupError::new(format!("models of {prefix} need the feature `{feature}`, which this program was built without"))
    })??;
    let read = |model: HttpModel, url_variable, key, is_needed| {
        model.try_change(|endpoint| endpoint.read_variables(url_variable, &[key], is_needed))
    };
    // The dialect stays the vendor's, also where a variable or `base_url` names a proxy for it.
    let like = |model: HttpModel, host: &'static str| {
        let name = name.to_owned();
        model.dialect(move |dialect| dialect.like(host, &name))
    };
    match server {
        Server::Own => Ok(model),
        Server::Hosted { url, key, url_variable } => {
            let host = url.split('/').nth(2).unwrap_or_default();
            read(like(model, host).base_url(url)?, url_variable, (key, "authorization"), true)
        }
        Server::Local { url, key, url_variable } => {
            let model = model.dialect(move |dialect| dialect.provider_name(prefix));
            read(model.base_url(url)?, url_variable, (key, "authorization"), false)
        }
        Server::Azure => {
            let endpoint = required("AZURE_OPENAI_ENDPOINT")?;
            let url = format!(
                "{}/openai/v1",
                endpoint.trim().trim_end_matches('/').trim_end_matches("/openai/v1")
            );
            let model = like(model, "openai.azure.com").base_url(url)?;
            // Azure takes a key or a token in this header.
            read(model, "AZURE_OPENAI_BASE_URL", ("AZURE_OPENAI_API_KEY", "authorization"), true)
        }
        Server::Foundry => {
            let model = like(model, "services.ai.azure.com").base_url(foundry_url()?)?;
            read(
                model,
                "ANTHROPIC_FOUNDRY_BASE_URL",
                ("ANTHROPIC_FOUNDRY_API_KEY", "x-api-key"),
                true,
            )
        }
        Server::Vertex => {
            let model = like(model, "aiplatform.googleapis.com")
                .base_url(vertex_url(is_claude_at_vertex)?)?;
            let key = ("CLOUDSDK_AUTH_ACCESS_TOKEN", "authorization");
            let model = read(model, "GOOGLE_VERTEX_BASE_URL", key, true);
            #[cfg(feature = "google-credentials")]
            let model = model.map(with_google_credentials);
            model
        }
    }
}

/// The outer error is the feature that is missing.
fn on_protocol(
    speaks: Speaks,
    transport: impl Transport,
    name: &str,
    reads_variables: bool,
) -> Result<Result<HttpModel, SetupError>, &'static str> {
    macro_rules! make {
        ($feature:literal, $model:ident) => {{
            #[cfg(feature = $feature)]
            return Ok(match reads_variables {
                true => crate::$model::from_env(transport, name).map(HttpModel::from),
                false => Ok(crate::$model::new(transport, name).into()),
            });
            #[cfg(not(feature = $feature))]
            return Err($feature);
        }};
    }
    match speaks {
        Speaks::Chat => make!("openai", OpenAiChat),
        Speaks::Responses => make!("openai", OpenAiResponses),
        Speaks::Messages => make!("anthropic", Anthropic),
        Speaks::Gemini => make!("gemini", Gemini),
        Speaks::Converse => make!("bedrock", Bedrock),
    }
}

/// A token from the environment comes first.
#[cfg(feature = "google-credentials")]
fn with_google_credentials(model: HttpModel) -> HttpModel {
    use crate::endpoint::Key;
    use crate::google_credentials::DefaultCredentials;

    model.change(|endpoint| {
        if let Key::Unset { .. } = endpoint.key {
            let signer = std::sync::Arc::new(DefaultCredentials::default());
            endpoint.key = Key::Signed { signer, is_fetched: false };
        }
    })
}

fn required(name: &str) -> Result<String, SetupError> {
    variable(name)?.ok_or_else(|| {
        SetupError::new(format!("{name} is not set, and this vendor's URL is made from it"))
    })
}

fn foundry_url() -> Result<String, SetupError> {
    if let Some(url) = variable("ANTHROPIC_FOUNDRY_BASE_URL")? {
        return Ok(url);
    }
    let resource = required("ANTHROPIC_FOUNDRY_RESOURCE")?;
    if !is_word(resource.trim(), "-") {
        return Err(SetupError::new("ANTHROPIC_FOUNDRY_RESOURCE is not a plain name"));
    }
    Ok(format!("https://{}.services.ai.azure.com/anthropic", resource.trim()))
}

/// For Claude, the variables of Anthropic's own SDK come before Google's.
fn vertex_url(is_claude: bool) -> Result<String, SetupError> {
    let anthropics = |name| if is_claude { variable(name) } else { Ok(None) };
    let project = match anthropics("ANTHROPIC_VERTEX_PROJECT_ID")? {
        Some(project) => project,
        None => required("GOOGLE_CLOUD_PROJECT")?,
    };
    let location = anthropics("CLOUD_ML_REGION")?.or(variable("GOOGLE_CLOUD_LOCATION")?);
    let (project, location) = (project.trim(), location.as_deref().map_or("global", str::trim));
    if !is_word(project, "-.:") || !is_word(location, "-") {
        return Err(SetupError::new(
            "the project or the location is not a plain name: check GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION",
        ));
    }
    let root = anthropics("ANTHROPIC_VERTEX_BASE_URL")?.unwrap_or_else(|| match location {
        "global" => "https://aiplatform.googleapis.com/v1".to_owned(),
        // These two stand for several regions, and their hosts have another form.
        "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com/v1"),
        region => format!("https://{region}-aiplatform.googleapis.com/v1"),
    });
    Ok(format!("{}/projects/{project}/locations/{location}", root.trim().trim_end_matches('/')))
}
