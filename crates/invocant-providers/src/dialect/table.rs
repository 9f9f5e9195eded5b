//! The table of dialects. No other file tests the name of a host or a model.
//!
//! Every row that matches is applied, from the top, so a later one corrects an earlier one:
//! protocols, then models, then Bedrock's families, then hosts. A row that makes a request fail or
//! go without a setting names only models that are known to refuse it. An unknown model is simply
//! asked.

use invocant_core::model::ModelLimits;

use super::Allowed::{Always, Never, WithoutReasoning};
use super::{
    Attachments, CHAT, CONVERSE, Cache, CallIds, Control, Dialect, EffortField, Following, GEMINI,
    History, MESSAGES, Marked, OutputSchemas, RESPONSES, Reasoning, Settings, Tools,
};

const MB: usize = 1_000_000;
const MEBI: u32 = 1_048_576;
const WEB_IMAGES: &[&str] = &["image/png", "image/jpeg", "image/gif", "image/webp"];
const ALL_BUILT_IN: &[&str] = &["web_search", "web_fetch", "code_execution"];
const OPENAI: &[&str] = &[CHAT, RESPONSES];
const OPENAI_HOSTS: &[&str] =
    &["api.openai.com", "openai.azure.com", "cognitiveservices.azure.com"];
const AZURE_HOSTS: &[&str] = &["openai.azure.com", "cognitiveservices.azure.com"];
const VERTEX_HOSTS: &[&str] = &[
    "aiplatform.googleapis.com",
    "aiplatform.us.rep.googleapis.com",
    "aiplatform.eu.rep.googleapis.com",
];
const MOONSHOT_HOSTS: &[&str] = &["api.moonshot.ai", "api.moonshot.cn"];
const MISTRAL_HOSTS: &[&str] = &["mistral.ai"];
/// GPT-5.6 and what has followed it.
const RECENT_GPT: &[&str] = &["^gpt-5-6", "^gpt-6", "^gpt-7", "^gpt-8", "^gpt-9"];

const TO_HIGH: &[&str] = &["low", "medium", "high"];
const TO_XHIGH: &[&str] = &["low", "medium", "high", "xhigh"];
const TO_MAX: &[&str] = &["low", "medium", "high", "max"];
const NO_MEDIUM: &[&str] = &["low", "high", "max"];

impl Dialect {
    pub(crate) fn new(protocol: &'static str, host: &str, model: &str) -> Self {
        let mut dialect = Self {
            protocol,
            provider: "",
            takes_bearer: false,
            stops_empty_by_mistake: false,
            is_guessed: false,
            limits: ModelLimits::new(),
            history: History::default(),
            cache: Cache::default(),
            tools: Tools::default(),
            attachments: Attachments::default(),
            reasoning: Reasoning { efforts: TO_HIGH, ..Reasoning::default() },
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
    /// Parts of the name, as [`plain_name`] writes it. After `^` a part must start the name, or
    /// follow a `/`.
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

const fn family(models: &'static [&'static str]) -> When {
    model(models).on(&[CONVERSE])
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

/// The name in lower case, with `/` after each prefix, `-` for other dots, and `$` at its end.
///
/// So `us.openai.gpt-6.2-sol` is `us/openai/gpt-6-2-sol$`, and `ft:gpt-4.1` is `ft/gpt-4-1$`.
fn plain_name(model: &str) -> String {
    let mut name = String::with_capacity(model.len() + 1);
    for character in model.chars() {
        name.push(match character {
            '.' | ':' if name.ends_with(|last: char| last.is_ascii_alphabetic()) => '/',
            '.' => '-',
            other => other.to_ascii_lowercase(),
        });
    }
    name + "$"
}

fn apply(dialect: &mut Dialect, host: &str, model: &str) {
    let (host, model) = (host.to_ascii_lowercase(), plain_name(model));
    let is_model = |part: &str| match part.strip_prefix('^') {
        Some(start) => model.split('/').any(|segment| segment.starts_with(start)),
        None => model.contains(part),
    };
    // Google Cloud puts its region before the host with a hyphen.
    let is_host = |end: &str| {
        host.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', '-']))
    };
    for (when, change) in [PROTOCOLS, MODELS, BEDROCK, HOSTS, SIZES].into_iter().flatten() {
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
        any_attachment_in_results(d);
        d.reasoning.hides_summary = true;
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
        d.cache.marks = Marked::Anywhere;
        d.tools.built_in = ALL_BUILT_IN;
        d.tools.restrictions = &["max_uses", "allowed_domains", "blocked_domains"];
        any_attachment_in_results(d);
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
        d.attachments.max_documents = Some(5);
    }),
];

#[rustfmt::skip]
const MODELS: Rows = &[
    // OpenAI
    (model(&["^gpt-4o", "^gpt-4-1", "^o1", "^o3", "^o4", "^gpt-5", "^gpt-6", "^gpt-7", "^gpt-8", "^gpt-9"]).on(OPENAI), |d| {
        d.tools.can_be_strict = true;
    }),
    (model(&["^o1", "^o3", "^o4", "^gpt-5", "^gpt-6", "^gpt-7", "^gpt-8", "^gpt-9"]), |d| {
        d.settings.needs_max_completion_tokens = true;
        d.settings.sampling = WithoutReasoning;
        d.settings.max_stop_sequences = Some(0);
        d.reasoning.is_default = true;
        d.reasoning.efforts = TO_XHIGH;
    }),
    (model(&["^gpt-5-1", "^gpt-5-2", "^gpt-5-3", "^gpt-5-4"]), |d| d.reasoning.is_default = false),
    (model(&["^gpt-5-1"]), |d| d.reasoning.efforts = TO_HIGH),
    (model(&["^o1", "^o3", "^o4", "^gpt-5$", "^gpt-5-20", "^gpt-5-mini", "^gpt-5-nano", "^gpt-5-codex", "^gpt-5-1-codex"]), |d| {
        always_reasons(d, TO_HIGH);
    }),
    (model(&["^gpt-5-pro"]), |d| always_reasons(d, &["high"])),
    (model(&["^gpt-5-search"]), |d| always_reasons(d, &[])),
    (model(&["^gpt-5-2-pro", "^gpt-5-4-pro", "^gpt-5-5-pro"]), |d| always_reasons(d, &["medium", "high", "xhigh"])),
    (model(&["^gpt-5-1-chat", "^gpt-5-2-chat", "^gpt-5-3-chat"]), |d| always_reasons(d, &["medium"])),
    (model(&["^gpt-3", "^gpt-4", "^chatgpt-4", "^gpt-5-chat"]), never_reasons),
    (model(&["^gpt-6"]), |d| always_reasons(d, TO_XHIGH)),
    (model(&["^gpt-6-sol", "^gpt-6-luna", "^gpt-6-1-terra"]), |d| d.reasoning.is_always_on = false),
    (model(RECENT_GPT).on(&[RESPONSES]), |d| {
        d.reasoning.efforts = TO_MAX;
        d.cache.skips_instructions = true;
    }),
    // The server marks the end of a request by itself, and nothing else.
    (model(RECENT_GPT).on(OPENAI), |d| {
        d.cache.marks = Marked::SystemPrompt;
        d.cache.has_breakpoints = true;
    }),
    (model(&["gpt-oss"]), |d| {
        d.attachments.refuses_images = true;
        d.history.has_system_notes = false;
        always_reasons(d, TO_HIGH);
    }),
    // Anthropic
    (model(&["claude"]), |d| {
        d.history.has_system_notes = false;
        d.history.takes_prefill = false;
        d.tools.needs_plain_properties = true;
        d.attachments.refuses_audio = true;
        d.attachments.image_types = Some(WEB_IMAGES);
        d.attachments.max_image_side = Some(8000);
        d.attachments.max_side_among_many = Some((20, 2000));
        d.attachments.max_image_bytes.get_or_insert(10 * MB);
        d.attachments.max_count.get_or_insert(100);
        d.attachments.max_total_bytes = Some(28 * MB);
        d.reasoning.control = Control::Effort;
        d.reasoning.efforts = TO_MAX;
        d.reasoning.is_bound_to_prefix = true;
        d.settings.sampling = WithoutReasoning;
    }),
    // Gateways name the vendor too, and pass marks on.
    (model(&["anthropic/claude"]).on(&[CHAT]), |d| d.cache.marks = Marked::Anywhere),
    (model(&["claude"]).on(&[MESSAGES, CONVERSE]), |d| {
        any_attachment_in_results(d);
        d.cache.marks = Marked::Anywhere;
        d.tools.can_be_strict = true;
        d.attachments.cites_documents = true;
        d.reasoning.off_switch = Some("disabled");
        d.reasoning.hides_summary = true;
        d.settings.max_output_tokens = Some(128_000);
    }),
    (model(&["claude-3", "claude-haiku-4", "claude-sonnet-4", "claude-opus-4"]), |d| {
        d.reasoning.control = Control::Budget;
        d.reasoning.is_bound_to_prefix = false;
        d.tools.forced_choice = WithoutReasoning;
        d.settings.refuses_top_p_with_temperature = true;
    }),
    (model(&["claude-haiku-4-5", "claude-sonnet-4-5", "claude-opus-4-5"]).on(&[MESSAGES, CONVERSE]), |d| {
        d.settings.max_output_tokens = Some(64_000);
    }),
    (model(&["claude-sonnet-4$", "claude-sonnet-4@", "claude-sonnet-4-0", "claude-sonnet-4-2"]).on(&[MESSAGES, CONVERSE]), |d| {
        early_claude(d, Some(64_000));
    }),
    (model(&["claude-opus-4$", "claude-opus-4@", "claude-opus-4-0", "claude-opus-4-1", "claude-opus-4-2"]).on(&[MESSAGES, CONVERSE]), |d| {
        early_claude(d, Some(32_000));
    }),
    (model(&["claude-opus-4-1"]).on(&[MESSAGES]), |d| d.tools.output_schemas = OutputSchemas::Anthropic),
    (model(&["claude-3"]).on(&[MESSAGES, CONVERSE]), |d| early_claude(d, None)),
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
    (model(&["claude-sonnet-5-5"]).on(OPENAI), |d| d.reasoning.is_always_on = true),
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
        d.attachments.image_types =
            Some(&["image/png", "image/jpeg", "image/gif", "image/webp", "image/heic", "image/heif", "image/avif", "image/bmp"]);
        d.attachments.max_total_bytes = Some(95 * MB);
        d.reasoning.is_always_on = true;
        d.reasoning.needs_signature_on_calls = true;
    }),
    (model(&["gemini-2-5", "gemini-3", "gemini-4", "gemini-helium"]).on(&[GEMINI]), |d| d.tools.can_be_strict = true),
    (model(&["gemini-1", "gemini-2"]), |d| {
        d.tools.refuses_schema_beside_tools = true;
        d.tools.needs_flag_to_mix = false;
        d.tools.bills_searches_once = true;
        d.reasoning.control = Control::Budget;
        d.reasoning.is_always_on = false;
        d.reasoning.needs_signature_on_calls = false;
    }),
    (model(&["gemini-1", "gemini-2-0", "gemini-2-5-flash-image", "gemma-3"]), never_reasons),
    (model(&["gemini-2-5-pro"]), |d| d.reasoning.is_always_on = true),
    (model(&["gemini-3-pro"]), |d| d.reasoning.efforts = &["low", "high"]),
    (model(&["gemini-4-hydrogen", "gemini-4-neon", "gemini-helium"]).on(&[GEMINI]), |d| d.reasoning.efforts = TO_XHIGH),
    (model(&["gemma-4", "gemini-3-1-flash-lite-image"]).on(&[GEMINI]), |d| always_reasons(d, &["minimal", "high"])),
    // xAI
    (model(&["^grok"]), |d| {
        d.attachments.image_types = Some(&["image/png", "image/jpeg", "image/webp"]);
        d.settings.max_stop_sequences = Some(0);
    }),
    (model(&["^grok-4-5", "^grok-build-latest"]), |d| always_reasons(d, TO_HIGH)),
    (model(&["^grok-4-6", "^grok-4-7"]), |d| always_reasons(d, TO_XHIGH)),
    (model(&["^grok-3-mini"]), |d| d.reasoning.efforts = &["low", "high"]),
    (model(&["^grok-4-20", "^grok-code", "^grok-build-0"]), |d| always_reasons(d, &[])),
    (model(&["^grok-4-20-multi-agent"]), |d| always_reasons(d, TO_XHIGH)),
    (model(&["-non-reasoning"]), never_reasons),
    (model(&["^grok-4-20-non-reasoning", "^grok-4-20-0309-non-reasoning"]).on(&[CHAT]), |d| d.settings.max_stop_sequences = None),
    // Others. The chat templates of most open models take a system message only at the start.
    (model(&["qwen", "gemma", "llama", "deepseek", "stral", "ixtral", "smollm"]), |d| d.history.has_system_notes = false),
    (model(&["stral", "ixtral"]).on(&[CHAT]), mistral),
    (model(&["mistral-large-4"]), |d| always_reasons(d, TO_HIGH)),
    (model(&["deepseek", "kimi"]), |d| d.reasoning.needs_content_on_calls = true),
    (model(&["deepseek-chat", "deepseek-reasoner", "deepseek-r1", "deepseek-v3", "deepseek/r1", "deepseek/v3"]), |d| d.attachments.refuses_images = true),
];

/// The families at Bedrock, whose names start with their makers'.
#[rustfmt::skip]
const BEDROCK: Rows = &[
    (family(&["claude"]), |d| {
        d.history.refuses_after_results = Following::Documents;
        d.reasoning.at_bedrock = EffortField::Claude;
    }),
    (family(&["claude-fable"]), |d| d.tools.output_schemas = OutputSchemas::None),
    (family(&["amazon/nova"]), |d| {
        d.cache.marks = Marked::UsersText;
        d.attachments.images_in_results = true;
        d.tools.built_in = &["web_search", "code_execution"];
        d.reasoning.at_bedrock = EffortField::Nova;
    }),
    (family(&["amazon/ergo"]), |d| d.cache.marks = Marked::SystemPrompt),
    (family(&["meta/llama"]), |d| d.tools.forced_choice = Never),
    (family(&["meta/llama", "mistral/", "writer/", "deepseek/r1"]), |d| {
        d.history.refuses_after_results = Following::Anything;
        d.tools.refuses_streaming = true;
    }),
    (family(&["writer/"]), |d| d.history.refuses_result_status = true),
    (family(&["nova-micro", "nova-lite", "nova-pro", "nova-premier", "meta/llama", "mistral/", "writer/", "cohere/", "ai21/"]), never_reasons),
    (family(&["amazon/nova", "meta/llama", "mistral/", "writer/", "cohere/", "ai21/", "deepseek/", "xai/", "openai/"]), |d| {
        d.tools.output_schemas = OutputSchemas::None;
    }),
    (family(&["magistral-small", "ministral-3", "mistral-large-3", "voxtral", "qwen/qwen3", "gemma-3-12b", "gemma-3-27b", "zai/", "kimi", "minimax-m2", "nemotron-nano"]), |d| {
        d.tools.output_schemas = OutputSchemas::Anthropic;
        d.tools.can_be_strict = true;
    }),
    (family(&["deepseek/v3-2", "devstral", "magistral", "ministral-3", "mistral-large-3", "voxtral", "qwen/", "google/", "zai/", "kimi", "palmyra-vision", "minimax/", "nvidia/", "openai/"]), |d| {
        d.settings.max_stop_sequences = Some(0);
    }),
    (family(&["openai/gpt-5", "openai/gpt-6", "xai/"]), |d| {
        d.settings.sampling = Never;
        d.reasoning.at_bedrock = EffortField::Responses;
    }),
    (family(&["openai/gpt-5", "openai/gpt-6"]), |d| {
        d.attachments.refuses_pdfs = true;
        d.reasoning.hides_summary = true;
    }),
    (family(&["gpt-oss", "deepseek/v3", "zai/"]), |d| d.reasoning.at_bedrock = EffortField::Named("reasoning_effort")),
    (family(&["deepseek/v3", "zai/"]), |d| d.reasoning.efforts = &["high"]),
    (family(&["zai/glm-5-3"]), |d| always_reasons(d, TO_MAX)),
    (family(&["deepseek/r1", "magistral", "kimi", "minimax/"]), |d| always_reasons(d, &[])),
    // No field is known to set these ones' effort.
    (family(&["amazon/ergo", "nvidia/", "google/"]), |d| d.reasoning.efforts = &[]),
    (family(&["qwen/"]), |d| {
        d.reasoning.at_bedrock = EffortField::Named("reasoning_config");
        d.reasoning.efforts = &["low", "high"];
    }),
    (family(&["qwen3-coder"]), never_reasons),
    // Such a profile hides its model, and most are Claude's. A refusal takes both guesses back.
    (family(&["application-inference-profile/"]), |d| {
        d.is_guessed = true;
        d.settings.reserves_output = true;
        d.cache.marks = Marked::Anywhere;
        d.settings.max_output_tokens = Some(64_000);
        d.history.refuses_after_results = Following::Anything;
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
    (model(&["^gpt-3", "^gpt-4", "^o1", "^o3", "^o4", "^gpt-5", "^gpt-6"]).at(OPENAI_HOSTS), |d| d.attachments.refuses_audio = true),
    (model(&["audio"]).on(&[CHAT]).at(OPENAI_HOSTS), |d| d.attachments.refuses_audio = false),
    (model(&["^gpt-6-3"]).on(&[RESPONSES]).at(OPENAI_HOSTS), |d| d.attachments.refuses_audio = false),
    // A gateway may turn such a request into one for Responses, so these hold only at the source.
    (model(&["^gpt-5-4", "^gpt-5-6", "^gpt-6"]).on(&[CHAT]).at(OPENAI_HOSTS), |d| d.tools.needs_reasoning_off = true),
    (model(&["^gpt-5-5"]).on(&[CHAT]).at(OPENAI_HOSTS), |d| d.tools.refuses_effort = true),
    // A deployment's name may hide any of OpenAI's models.
    (host(AZURE_HOSTS), |d| {
        d.provider = "azure.ai.openai";
        d.cache.skips_instructions = true;
    }),
    // Anthropic's own API, and the clouds that serve Claude on the same protocol.
    (host(&["api.anthropic.com", "api.aws", "services.ai.azure.com"]).on(&[MESSAGES]), |d| d.tools.cannot_forbid = false),
    (host(VERTEX_HOSTS).on(&[MESSAGES]), |d| {
        d.tools.cannot_forbid = false;
        d.tools.built_in = &["web_search"];
    }),
    (host(&["api.aws"]).on(&[MESSAGES]), |d| d.tools.built_in = &[]),
    (host(&["services.ai.azure.com"]), |d| d.provider = "azure.ai.inference"),
    (host(&["generativelanguage.googleapis.com"]), |d| {
        d.provider = "gcp.gemini";
        d.settings.user_field = None;
        d.settings.has_cache_key = false;
    }),
    (host(VERTEX_HOSTS), |d| {
        d.provider = "gcp.vertex_ai";
        d.takes_bearer = true;
        d.tools.needs_flag_to_mix = false;
    }),
    (host(&["api.aws"]), |d| d.provider = "aws.bedrock"),
    // It turns Anthropic's kind of mark into OpenAI's.
    (host(&["openrouter.ai"]), |d| {
        d.provider = "openrouter";
        d.cache.has_breakpoints = false;
    }),
    (model(&["claude"]).on(&[CHAT]).at(&["openrouter.ai"]), |d| d.cache.marks = Marked::Anywhere),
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
    (model(&["qwen3-32b", "qwen3-6"]).at(&["api.groq.com"]), |d| d.reasoning.efforts = &[]),
    (model(&["^llama-3"]).at(&["api.groq.com"]), never_reasons),
    (host(&["api.cerebras.ai"]), |d| d.provider = "cerebras"),
    (host(MISTRAL_HOSTS), |d| {
        mistral(d);
        d.provider = "mistral_ai";
        d.tools.can_be_strict = true;
        d.settings.user_field = None;
        d.settings.has_cache_key = true;
        d.settings.refuses_stream_options = true;
    }),
    (model(&["^magistral"]).at(MISTRAL_HOSTS), |d| always_reasons(d, &[])),
    (model(&["^mistral-small", "^mistral-medium", "^magistral-small-latest", "^magistral-medium-latest"]).at(MISTRAL_HOSTS), |d| {
        d.reasoning.efforts = &["high"];
        d.reasoning.is_always_on = false;
    }),
    (model(&["^mistral-large-latest"]).at(MISTRAL_HOSTS), |d| always_reasons(d, TO_HIGH)),
    (model(&["glm"]).at(MISTRAL_HOSTS), |d| always_reasons(d, NO_MEDIUM)),
    (model(&["^deepseek-v4"]).at(MISTRAL_HOSTS), |d| d.reasoning.efforts = NO_MEDIUM),
    (model(&["^codestral", "^devstral", "^ministral", "^pixtral", "^voxtral", "^open-", "^mistral-code", "^mistral-large-2", "^mistral-small-25", "^mistral-medium-25"]).at(MISTRAL_HOSTS), never_reasons),
    (model(&["^codestral", "^mistral-code", "^voxtral", "glm-5$", "glm-5-3$", "glm-latest", "glm-5-latest"]).at(MISTRAL_HOSTS), |d| {
        d.attachments.refuses_images = true;
    }),
    (host(&["api.deepseek.com", "api.moonshot.ai", "api.moonshot.cn"]), |d| {
        d.reasoning.needs_content_on_calls = true;
        d.reasoning.off_switch = Some("disabled");
        d.tools.forced_choice = WithoutReasoning;
    }),
    (host(MOONSHOT_HOSTS), |d| d.provider = "moonshot_ai"),
    (host(MOONSHOT_HOSTS).on(&[CHAT]), |d| {
        d.settings.needs_max_completion_tokens = true;
        d.settings.user_field = Some("safety_identifier");
    }),
    (model(&["^moonshot-v1"]).at(MOONSHOT_HOSTS), never_reasons),
    (model(&["kimi-k2-5", "kimi-k2-6", "kimi-k2-7", "kimi-k3"]).at(MOONSHOT_HOSTS), |d| {
        d.settings.sampling = Never;
        d.reasoning.is_default = true;
        d.reasoning.efforts = &[];
    }),
    (model(&["kimi-k2-7"]).at(MOONSHOT_HOSTS), |d| always_reasons(d, &[])),
    (model(&["kimi-k3"]).at(MOONSHOT_HOSTS), |d| {
        always_reasons(d, NO_MEDIUM);
        d.tools.forced_choice = Always;
    }),
    (host(&["api.deepseek.com"]), |d| d.provider = "deepseek"),
    (host(&["api.deepseek.com"]).on(&[CHAT]), |d| d.tools.output_schemas = OutputSchemas::None),
    (model(&["deepseek-v4", "deepseek-flash"]).at(&["api.deepseek.com"]), |d| {
        d.reasoning.is_default = true;
        d.reasoning.efforts = NO_MEDIUM;
    }),
    (model(&["deepseek-reasoner"]).at(&["api.deepseek.com"]), |d| always_reasons(d, TO_HIGH)),
];

/// A window that is too small would have conversations cut for nothing, so a row names only models
/// whose figures are known. Those of open models depend on who serves them.
#[rustfmt::skip]
const SIZES: Rows = &[
    (model(&["^gpt-3-5-turbo"]), |d| sizes(d, 16_385, 4096)),
    (model(&["^gpt-4-turbo"]), |d| sizes(d, 128_000, 4096)),
    (model(&["^gpt-4o"]), |d| sizes(d, 128_000, 16_384)),
    (model(&["^gpt-4o-2024-05-13"]), |d| sizes(d, 128_000, 4096)),
    (model(&["^gpt-4-1$", "^gpt-4-1-"]), |d| sizes(d, 1_047_576, 32_768)),
    (model(&["^o1$", "^o1-20", "^o1-pro", "^o3$", "^o3-", "^o4-mini"]), |d| sizes(d, 200_000, 100_000)),
    (model(&["^gpt-5$", "^gpt-5-1", "^gpt-5-2", "^gpt-5-3", "^gpt-5-mini", "^gpt-5-nano", "^gpt-5-codex", "^gpt-5-pro"]), |d| apart(d, 272_000, 128_000)),
    (model(&["^gpt-5-4", "^gpt-5-5", "^gpt-5-6", "^gpt-6"]), |d| apart(d, 922_000, 128_000)),
    (model(&["^gpt-5-4-mini", "^gpt-5-4-nano", "^gpt-5-6-cyber"]), |d| apart(d, 272_000, 128_000)),
    (model(&["^gpt-5-pro"]), |d| d.limits = d.limits.with_max_output_tokens(272_000)),
    (model(&["^gpt-5-chat", "^gpt-5-1-chat", "^gpt-5-2-chat", "^gpt-5-3-chat"]), |d| sizes(d, 128_000, 16_384)),
    (model(&["claude-3", "claude-haiku-4", "claude-sonnet-4", "claude-opus-4"]), |d| sizes(d, 200_000, 0)),
    (model(&["claude-haiku-4-5", "claude-sonnet-4-5", "claude-opus-4-5"]), |d| sizes(d, 200_000, 64_000)),
    (model(&["claude-sonnet-4-6", "claude-opus-4-6", "claude-opus-4-7", "claude-opus-4-8"]), |d| sizes(d, 1_000_000, 128_000)),
    (model(&["claude-haiku-5", "claude-sonnet-5", "claude-opus-5", "claude-fable", "claude-mythos"]), |d| sizes(d, 1_000_000, 128_000)),
    (model(&["gemini-2-5-pro", "gemini-2-5-flash", "gemini-3", "gemini-pro-latest", "gemini-flash-"]), |d| sizes(d, MEBI, 65_536)),
    (model(&["gemini-4"]), |d| sizes(d, MEBI, 0)),
    (model(&["^grok-4-20", "^grok-4-3"]), |d| sizes(d, 1_000_000, 0)),
    (model(&["^grok-4-5", "^grok-4-6", "^grok-4-7"]), |d| sizes(d, 500_000, 0)),
    (model(&["^grok-code", "^grok-build-0"]), |d| sizes(d, 256_000, 0)),
    (model(&["^mistral-small-latest", "^mistral-medium-latest", "^mistral-large-3", "^magistral-small-latest", "^magistral-medium-latest"]).at(MISTRAL_HOSTS), |d| {
        sizes(d, 262_144, 0);
    }),
    (model(&["^mistral-large-4", "^mistral-large-latest"]).at(MISTRAL_HOSTS), |d| sizes(d, MEBI, 0)),
    (model(&["^deepseek-v4", "^deepseek-flash"]).at(&["api.deepseek.com"]), |d| sizes(d, 1_000_000, 393_216)),
    (model(&["^kimi-k2-5", "^kimi-k2-6", "^kimi-k2-7"]).at(MOONSHOT_HOSTS), |d| sizes(d, 262_144, 0)),
    (model(&["^kimi-k3"]).at(MOONSHOT_HOSTS), |d| sizes(d, MEBI, 0)),
    // These share a family's name, and not its window.
    (model(&["-image", "-tts", "-live", "-audio", "-realtime", "-transcribe", "-spark"]), |d| sizes(d, 0, 0)),
];

/// Zero stands for a figure that is not known.
fn sizes(dialect: &mut Dialect, window: u32, output: u32) {
    dialect.limits = ModelLimits::new().with_context_window(window).with_max_output_tokens(output);
}

/// For a model that keeps room for its longest reply, however short the request says it may be.
fn apart(dialect: &mut Dialect, input: u32, output: u32) {
    sizes(dialect, input + output, output);
    dialect.limits = dialect.limits.with_max_input_tokens(input);
}

fn always_reasons(dialect: &mut Dialect, efforts: &'static [&'static str]) {
    let reasoning = &mut dialect.reasoning;
    (reasoning.is_default, reasoning.is_always_on) = (true, true);
    reasoning.efforts = efforts;
    // On Messages a model that is not Claude keeps that protocol's budget.
    if reasoning.control == Control::None {
        reasoning.control = Control::Effort;
    }
}

fn never_reasons(dialect: &mut Dialect) {
    let reasoning = &mut dialect.reasoning;
    (reasoning.is_default, reasoning.is_always_on) = (false, false);
    reasoning.control = Control::None;
}

fn any_attachment_in_results(dialect: &mut Dialect) {
    dialect.attachments.images_in_results = true;
    dialect.attachments.documents_in_results = true;
}

/// The models from before Claude 4.5.
fn early_claude(dialect: &mut Dialect, max_output_tokens: Option<u32>) {
    dialect.settings.max_output_tokens = max_output_tokens;
    dialect.settings.reserves_output = true;
    dialect.tools.output_schemas = OutputSchemas::None;
}

fn mistral(dialect: &mut Dialect) {
    dialect.history.call_ids = CallIds::Nine;
    dialect.history.refuses_after_results = Following::Anything;
    dialect.history.has_system_notes = false;
}
