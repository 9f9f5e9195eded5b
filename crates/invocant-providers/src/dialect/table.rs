//! The table of dialects. No other file tests the name of a host or a model.
//!
//! Every row that matches is applied, from the top, so a later one corrects an earlier one:
//! protocols, then models, then hosts. A row that makes a request fail or go without a setting
//! names only models that are known to refuse it. An unknown model is simply asked.

use super::Allowed::{Always, Never, WithoutReasoning};
use super::{
    Attachments, CHAT, CONVERSE, CallIds, Control, Dialect, GEMINI, History, MESSAGES,
    OutputSchemas, RESPONSES, Reasoning, Settings, Tools,
};

const MB: usize = 1_000_000;
const WEB_IMAGES: &[&str] = &["image/png", "image/jpeg", "image/gif", "image/webp"];
const ALL_BUILT_IN: &[&str] = &["web_search", "web_fetch", "code_execution"];
const OPENAI: &[&str] = &[CHAT, RESPONSES];
const OPENAI_HOSTS: &[&str] =
    &["api.openai.com", "openai.azure.com", "cognitiveservices.azure.com"];
/// Anthropic's own API, and the clouds that serve Claude on the same protocol.
const CLAUDE_HOSTS: &[&str] =
    &["api.anthropic.com", "api.aws", "aiplatform.googleapis.com", "services.ai.azure.com"];

impl Dialect {
    pub(crate) fn new(protocol: &'static str, host: &str, model: &str) -> Self {
        let mut dialect = Self {
            protocol,
            provider: "",
            takes_bearer: false,
            stops_empty_by_mistake: false,
            history: History::default(),
            tools: Tools::default(),
            attachments: Attachments::default(),
            reasoning: Reasoning::default(),
            settings: Settings::default(),
        };
        apply(&mut dialect, host, model);
        dialect
    }

    /// Starts over from the dialect of `model` at `host`, either of which may be empty.
    #[must_use]
    pub fn like(self, host: &str, model: &str) -> Self {
        Self::new(self.protocol, host, model)
    }
}

/// A row holds if each of its lists is empty or has a match.
#[derive(Clone, Copy)]
struct When {
    protocols: &'static [&'static str],
    /// Parts of the name, in lower case and with `-` for `.`. After `^` a part must start the name,
    /// or follow a `/`.
    models: &'static [&'static str],
    /// A host matches with its subdomains.
    hosts: &'static [&'static str],
}

const fn on(protocols: &'static [&'static str]) -> When {
    When { protocols, models: &[], hosts: &[] }
}

const fn model(models: &'static [&'static str]) -> When {
    When { models, ..on(&[]) }
}

const fn host(hosts: &'static [&'static str]) -> When {
    When { hosts, ..on(&[]) }
}

impl When {
    const fn on(self, protocols: &'static [&'static str]) -> Self {
        Self { protocols, ..self }
    }

    const fn at(self, hosts: &'static [&'static str]) -> Self {
        Self { hosts, ..self }
    }
}

fn apply(dialect: &mut Dialect, host: &str, model: &str) {
    let (host, model) = (host.to_ascii_lowercase(), model.to_ascii_lowercase().replace('.', "-"));
    let is_model = |part: &str| match part.strip_prefix('^') {
        Some(start) => model.split('/').any(|segment| segment.starts_with(start)),
        None => model.contains(part),
    };
    // Google Cloud puts its region before the host with a hyphen.
    let is_host = |end: &str| {
        host.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', '-']))
    };
    for (when, change) in [PROTOCOLS, MODELS, HOSTS].into_iter().flatten() {
        if (when.protocols.is_empty() || when.protocols.contains(&dialect.protocol))
            && (when.models.is_empty() || when.models.iter().any(|part| is_model(part)))
            && (when.hosts.is_empty() || when.hosts.iter().any(|end| is_host(end)))
        {
            change(dialect);
        }
    }
}

type Rows = &'static [(When, fn(&mut Dialect))];

#[rustfmt::skip]
const PROTOCOLS: Rows = &[
    (on(OPENAI), |d| {
        d.provider = "openai";
        d.history.has_system_notes = true;
        d.settings.has_parallel_switch = true;
        d.settings.user_field = Some("user");
        d.settings.has_cache_key = true;
    }),
    (on(&[CHAT]), |d| {
        d.history.call_ids = CallIds::Short;
        d.attachments.audio_types = Some(&["audio/wav", "audio/mpeg"]);
        d.attachments.refuses_pdf_urls = true;
    }),
    (on(&[RESPONSES]), |d| {
        d.attachments.in_results = true;
        d.settings.max_stop_sequences = Some(0);
        d.tools.built_in = &["web_search", "code_execution"];
        d.tools.restrictions = &["allowed_domains"];
    }),
    (on(&[MESSAGES, CONVERSE]), |d| {
        d.tools.needs_plain_properties = true;
        d.tools.needs_definitions = true;
        // Converse has no tool choice "none", and llama.cpp ignores it on Messages. Since llama.cpp
        // answers to any model's name, only a host's row can say that the choice is obeyed.
        d.tools.cannot_forbid = true;
        d.tools.output_schemas = OutputSchemas::Anthropic;
        d.attachments.image_types = Some(WEB_IMAGES);
        d.attachments.max_image_side = Some(8000);
    }),
    (on(&[MESSAGES, GEMINI, CONVERSE]), |d| d.history.needs_user_first = true),
    (on(&[MESSAGES]), |d| {
        d.history.takes_prefill = true;
        d.provider = "anthropic";
        d.history.has_cache_marks = true;
        d.tools.built_in = ALL_BUILT_IN;
        d.tools.restrictions = &["max_uses", "allowed_domains", "blocked_domains"];
        d.attachments.in_results = true;
        d.attachments.cites_documents = true;
        d.attachments.refuses_audio = true;
        d.reasoning.control = Control::Budget;
        d.reasoning.off_switch = Some("disabled");
        d.settings.has_parallel_switch = true;
        d.settings.user_field = Some("user_id");
    }),
    (on(&[GEMINI]), |d| {
        d.provider = "gcp.gemini";
        d.stops_empty_by_mistake = true;
        d.tools.output_schemas = OutputSchemas::Gemini;
        d.tools.needs_flag_to_mix = true;
        d.tools.needs_letter_first = true;
        d.reasoning.needs_signature_on_calls = true;
        d.tools.built_in = ALL_BUILT_IN;
        d.settings.max_stop_sequences = Some(5);
    }),
    (on(&[CONVERSE]), |d| {
        d.provider = "aws.bedrock";
        d.attachments.url_prefix = "s3://";
        d.attachments.audio_types =
            Some(&["audio/wav", "audio/mpeg", "audio/aac", "audio/flac", "audio/ogg", "audio/mp4", "audio/webm"]);
        d.attachments.max_image_bytes = Some(5 * MB);
        d.attachments.max_count = Some(20);
    }),
];

#[rustfmt::skip]
const MODELS: Rows = &[
    // OpenAI
    (model(&["^gpt-3", "^gpt-4", "^chatgpt-4"]), |d| d.reasoning.control = Control::None),
    (model(&["^o1", "^o3", "^o4", "^gpt-5", "^gpt-6", "^gpt-7", "^gpt-8", "^gpt-9"]), |d| {
        d.settings.needs_max_completion_tokens = true;
        d.settings.sampling = WithoutReasoning;
        d.settings.max_stop_sequences = Some(0);
        d.reasoning.top_effort = Some("xhigh");
    }),
    (model(&["^gpt-5-5", "^gpt-5-6", "^gpt-6"]), |d| d.reasoning.is_default = true),
    (model(&["^gpt-6"]), |d| {
        d.settings.sampling = Never;
        d.reasoning.is_always_on = true;
    }),
    (model(&["^gpt-6"]).on(&[RESPONSES]), |d| d.reasoning.top_effort = Some("max")),
    (model(&["^gpt-6-sol", "^gpt-6-luna", "^gpt-6-1-terra"]), |d| d.reasoning.is_always_on = false),
    (model(&["gpt-oss"]), |d| {
        d.attachments.refuses_images = true;
        d.history.has_system_notes = false;
        d.reasoning.is_always_on = true;
    }),
    // Anthropic
    (model(&["claude"]), |d| {
        d.history.has_system_notes = false;
        d.history.takes_prefill = false;
        d.history.has_cache_marks = true;
        d.tools.needs_plain_properties = true;
        d.attachments.refuses_audio = true;
        d.attachments.image_types = Some(WEB_IMAGES);
        d.attachments.max_image_side = Some(8000);
        d.attachments.max_side_among_many = Some((20, 2000));
        d.attachments.max_image_bytes.get_or_insert(10 * MB);
        d.attachments.max_count.get_or_insert(100);
        d.attachments.max_total_bytes = Some(28 * MB);
        d.reasoning.control = Control::Effort;
        d.reasoning.top_effort = Some("max");
        d.reasoning.is_bound_to_prefix = true;
        d.settings.sampling = WithoutReasoning;
    }),
    (model(&["claude"]).on(&[MESSAGES, CONVERSE]), |d| {
        d.attachments.in_results = true;
        d.attachments.cites_documents = true;
        d.reasoning.off_switch = Some("disabled");
    }),
    (model(&["claude-3", "claude-haiku-4", "claude-sonnet-4", "claude-opus-4"]), |d| {
        d.reasoning.control = Control::Budget;
        d.reasoning.is_bound_to_prefix = false;
        d.tools.forced_choice = WithoutReasoning;
        d.settings.refuses_top_p_with_temperature = true;
    }),
    (model(&["claude-sonnet-4-6", "claude-opus-4-6", "claude-opus-4-7", "claude-opus-4-8"]), |d| {
        d.reasoning.control = Control::Effort;
        d.tools.forced_choice = Always;
    }),
    (model(&["claude-opus-4-7", "claude-opus-4-8"]), |d| d.settings.sampling = Never),
    (model(&["claude-haiku-5", "claude-sonnet-5", "claude-opus-5", "claude-fable", "claude-mythos"]), |d| {
        d.settings.sampling = Never;
        d.reasoning.is_default = true;
    }),
    (model(&["claude-sonnet-5-6", "claude-opus-5-5", "claude-opus-5-6", "claude-fable", "claude-mythos"]), |d| {
        d.reasoning.is_always_on = true;
    }),
    (model(&["claude-sonnet-5-5"]).on(&[MESSAGES, CONVERSE]), |d| d.reasoning.off_switch = Some("between_tools")),
    (model(&["sonnet-5-5", "sonnet-5-6", "opus-5-5", "opus-5-6", "fable-5-1", "fable-5-2", "mythos-5-1", "mythos-5-2"]), |d| {
        d.tools.forced_choice = Never;
    }),
    (model(&["claude-sonnet-5-6", "claude-opus-4-8", "claude-opus-5", "claude-fable", "claude-mythos"]).on(&[MESSAGES]), |d| {
        d.history.has_system_notes = true;
    }),
    // Google
    (model(&["gemini"]), |d| {
        d.stops_empty_by_mistake = true;
        d.history.has_system_notes = false;
        d.tools.needs_letter_first = true;
        d.attachments.image_types = Some(&["image/png", "image/jpeg", "image/webp", "image/heic", "image/heif"]);
        d.attachments.max_total_bytes = Some(95 * MB);
        d.reasoning.is_always_on = true;
        d.reasoning.needs_signature_on_calls = true;
    }),
    (model(&["gemini-1", "gemini-2"]), |d| {
        d.tools.refuses_schema_beside_tools = true;
        d.tools.needs_flag_to_mix = false;
        d.reasoning.control = Control::Budget;
        d.reasoning.is_always_on = false;
        d.reasoning.needs_signature_on_calls = false;
    }),
    (model(&["gemini-2-5-pro"]), |d| d.reasoning.is_always_on = true),
    // Others. The chat templates of most open models take a system message only at the start.
    (model(&["qwen", "gemma", "llama", "deepseek", "stral", "ixtral", "smollm"]), |d| d.history.has_system_notes = false),
    (model(&["stral", "ixtral"]).on(&[CHAT]), mistral),
    (model(&["deepseek", "kimi"]), |d| d.reasoning.needs_content_on_calls = true),
    (model(&["deepseek-chat", "deepseek-reasoner", "deepseek-r1", "deepseek-v3"]), |d| d.attachments.refuses_images = true),
    (model(&["amazon-nova"]).on(&[CONVERSE]), |d| {
        d.history.has_cache_marks = true;
        d.attachments.in_results = true;
        d.tools.output_schemas = OutputSchemas::None;
        d.tools.built_in = &["web_search", "code_execution"];
    }),
    (model(&["meta-llama"]).on(&[CONVERSE]), |d| {
        d.tools.output_schemas = OutputSchemas::None;
        d.tools.forced_choice = Never;
    }),
];

#[rustfmt::skip]
const HOSTS: Rows = &[
    (host(OPENAI_HOSTS), |d| {
        d.settings.needs_max_completion_tokens = true;
        d.settings.max_stop_sequences.get_or_insert(4);
        d.settings.user_field = Some("safety_identifier");
        d.attachments.image_types = Some(WEB_IMAGES);
        d.attachments.max_count = Some(500);
        d.attachments.max_total_bytes = Some(48 * MB);
    }),
    // A gateway may turn such a request into one for Responses, so this holds only at the source.
    (model(&["^gpt-5-4", "^gpt-5-6", "^gpt-6"]).on(&[CHAT]).at(OPENAI_HOSTS), |d| d.tools.needs_reasoning_off = true),
    (host(CLAUDE_HOSTS).on(&[MESSAGES]), |d| d.tools.cannot_forbid = false),
    (host(&["openai.azure.com", "cognitiveservices.azure.com"]), |d| d.provider = "azure.ai.openai"),
    (host(&["services.ai.azure.com"]), |d| d.provider = "azure.ai.inference"),
    (host(&["generativelanguage.googleapis.com"]), |d| {
        d.provider = "gcp.gemini";
        d.settings.user_field = None;
        d.settings.has_cache_key = false;
    }),
    (host(&["aiplatform.googleapis.com"]), |d| {
        d.provider = "gcp.vertex_ai";
        d.takes_bearer = true;
        d.tools.needs_flag_to_mix = false;
    }),
    (host(&["api.aws"]), |d| d.provider = "aws.bedrock"),
    (host(&["openrouter.ai"]), |d| d.provider = "openrouter"),
    (host(&["api.x.ai"]), |d| d.provider = "x_ai"),
    (host(&["api.perplexity.ai"]), |d| d.provider = "perplexity"),
    (host(&["api.together.xyz", "api.together.ai"]), |d| d.provider = "together"),
    (host(&["api.groq.com", "api.cerebras.ai", "mistral.ai"]), |d| {
        // They refuse a member that they do not know.
        d.reasoning.needs_content_on_calls = false;
        d.settings.has_cache_key = false;
        d.tools.refuses_schema_beside_tools = true;
    }),
    (host(&["api.groq.com"]), |d| d.provider = "groq"),
    (host(&["api.cerebras.ai"]), |d| d.provider = "cerebras"),
    (host(&["mistral.ai"]), |d| {
        mistral(d);
        d.provider = "mistral_ai";
        d.settings.user_field = None;
    }),
    (host(&["api.deepseek.com", "api.moonshot.ai", "api.moonshot.cn"]), |d| {
        d.reasoning.needs_content_on_calls = true;
        d.reasoning.off_switch = Some("disabled");
        d.tools.forced_choice = WithoutReasoning;
    }),
    (host(&["api.moonshot.ai", "api.moonshot.cn"]), |d| d.provider = "moonshot_ai"),
    (host(&["api.deepseek.com"]), |d| d.provider = "deepseek"),
    (host(&["api.deepseek.com"]).on(&[CHAT]), |d| d.tools.output_schemas = OutputSchemas::None),
    (model(&["deepseek-v4", "deepseek-flash", "deepseek-reasoner"]).at(&["api.deepseek.com"]), |d| d.reasoning.is_default = true),
];

fn mistral(dialect: &mut Dialect) {
    dialect.history.call_ids = CallIds::Nine;
    dialect.history.needs_reply_after_results = true;
    dialect.history.has_system_notes = false;
}
