//! What differs between the servers and models that speak one protocol.

mod table;

use invocant_core::model::ModelLimits;

/// What one model at one server accepts.
///
/// Each model starts from a table that goes by the protocol, the model's name and the host. Correct
/// it with [`ProtocolModel::dialect`](crate::ProtocolModel::dialect) where those say too little, as with a
/// gateway or a deployment's own name, or where a server has changed.
///
/// ```
/// # use invocant_providers::Dialect;
/// fn behind_our_gateway(dialect: Dialect) -> Dialect {
///     dialect.like("api.deepseek.com", "deepseek-v4-pro").system_notes(false)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Dialect {
    /// The protocol's name, since some rows of the table hold for one protocol alone.
    protocol: &'static str,
    pub(crate) provider: &'static str,
    /// Whether the key is an OAuth token, whatever header the protocol has for keys.
    pub(crate) takes_bearer: bool,
    /// Whether a reply with nothing in it is a fault that another try usually mends.
    pub(crate) stops_empty_by_mistake: bool,
    /// Whether the name says nothing of the model, so that the marks and the output limit are guesses.
    pub(crate) is_guessed: bool,
    pub(crate) limits: ModelLimits,
    pub(crate) history: History,
    pub(crate) cache: Cache,
    pub(crate) tools: Tools,
    pub(crate) attachments: Attachments,
    pub(crate) reasoning: Reasoning,
    pub(crate) settings: Settings,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub(crate) call_ids: CallIds,
    pub(crate) needs_user_first: bool,
    /// What may not follow a tool's result before the model has replied.
    pub(crate) refuses_after_results: Following,
    pub(crate) refuses_result_status: bool,
    /// Whether a request may end in the model's own text, for it to go on from.
    pub(crate) takes_prefill: bool,
    pub(crate) has_system_notes: bool,
}

/// A kind of message from the user.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Following {
    #[default]
    Nothing,
    Documents,
    Anything,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Cache {
    pub(crate) marks: Marked,
    /// Whether a mark is OpenAI's `prompt_cache_breakpoint`, and not Anthropic's `cache_control`.
    pub(crate) has_breakpoints: bool,
    /// Whether Responses' `instructions` may be put after the input, where no cache serves it.
    pub(crate) skips_instructions: bool,
}

/// Where a request takes cache marks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Marked {
    #[default]
    Nowhere,
    SystemPrompt,
    /// There, and after the text of a message that holds no tool's result.
    UsersText,
    Anywhere,
}

/// The ids of tool calls that a server takes from others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum CallIds {
    /// Up to 64 letters, digits, `_` and `-`.
    #[default]
    Plain,
    /// Up to 40 bytes of any kind.
    Short,
    /// Exactly nine letters and digits.
    Nine,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tools {
    pub(crate) forced_choice: Allowed,
    pub(crate) needs_reasoning_off: bool,
    pub(crate) needs_plain_properties: bool,
    pub(crate) needs_letter_first: bool,
    /// Whether calls in the history are refused unless the request defines tools.
    pub(crate) needs_definitions: bool,
    /// Whether the server lacks or may ignore the tool choice "none". A request that allows no call
    /// then defines no tools, and tells of past calls in text.
    pub(crate) cannot_forbid: bool,
    pub(crate) output_schemas: OutputSchemas,
    /// Whether the server can hold a call's arguments to a schema, by the rules of `output_schemas`.
    pub(crate) can_be_strict: bool,
    /// Whether a request with tools may name no effort, though the model reasons by default.
    pub(crate) refuses_effort: bool,
    pub(crate) refuses_streaming: bool,
    /// Whether all the searches of one reply are billed as one.
    pub(crate) bills_searches_once: bool,
    pub(crate) refuses_schema_beside_tools: bool,
    /// The provider's own tools, by [`invocant_core::model::ProviderTool::name`].
    pub(crate) built_in: &'static [&'static str],
    /// Whether those work beside the request's own tools only if a flag says so.
    pub(crate) needs_flag_to_mix: bool,
    /// The restrictions that those can be given.
    pub(crate) restrictions: &'static [&'static str],
}

/// Whose rules a server's schema mode follows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum OutputSchemas {
    None,
    #[default]
    OpenAi,
    Anthropic,
    Gemini,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Allowed {
    #[default]
    Always,
    WithoutReasoning,
    Never,
}

/// Sizes are those of the base64. A limit of `None` is not known, and is left to the server.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attachments {
    pub(crate) refuses_images: bool,
    pub(crate) refuses_pdfs: bool,
    pub(crate) refuses_audio: bool,
    pub(crate) image_types: Option<&'static [&'static str]>,
    pub(crate) audio_types: Option<&'static [&'static str]>,
    /// What a URL must start with for the server to fetch it.
    pub(crate) url_prefix: &'static str,
    pub(crate) refuses_pdf_urls: bool,
    /// Whether it has documents that can be cited, which text is then sent as too.
    pub(crate) cites_documents: bool,
    pub(crate) images_in_results: bool,
    pub(crate) documents_in_results: bool,
    pub(crate) max_image_side: Option<usize>,
    /// With more than so many attachments in a request, no image's side may be over so many pixels.
    pub(crate) max_side_among_many: Option<(usize, usize)>,
    pub(crate) max_image_bytes: Option<usize>,
    pub(crate) max_count: Option<usize>,
    pub(crate) max_documents: Option<usize>,
    pub(crate) max_total_bytes: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reasoning {
    pub(crate) control: Control,
    pub(crate) is_default: bool,
    pub(crate) is_always_on: bool,
    /// The words for an effort that the model takes, least first. It may take none.
    pub(crate) efforts: &'static [&'static str],
    /// Whether the model shows nothing of its reasoning unless the request asks for a summary.
    pub(crate) hides_summary: bool,
    pub(crate) at_bedrock: EffortField,
    /// The `type` of the `thinking` object that turns it off, where an effort does not.
    pub(crate) off_switch: Option<&'static str>,
    pub(crate) is_bound_to_prefix: bool,
    pub(crate) needs_content_on_calls: bool,
    pub(crate) needs_signature_on_calls: bool,
}

/// Where Converse carries the effort. Most families have a field of their own for it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum EffortField {
    /// Converse's own.
    #[default]
    OutputConfig,
    /// The same, with Claude's `thinking` beside it.
    Claude,
    Nova,
    /// An object `reasoning`, as on Responses.
    Responses,
    /// A word under this name.
    Named(&'static str),
}

/// How a model is told how much to reason.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Control {
    /// It does not reason.
    None,
    #[default]
    Effort,
    Budget,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) sampling: Allowed,
    pub(crate) refuses_top_p_with_temperature: bool,
    pub(crate) needs_max_completion_tokens: bool,
    /// The longest reply, for a server that stops well short of it unless it is told.
    pub(crate) max_output_tokens: Option<u32>,
    /// Whether the server refuses a request that leaves less room than its output limit.
    pub(crate) reserves_output: bool,
    pub(crate) refuses_stream_options: bool,
    pub(crate) max_stop_sequences: Option<usize>,
    pub(crate) has_parallel_switch: bool,
    pub(crate) user_field: Option<&'static str>,
    pub(crate) has_cache_key: bool,
}

impl Dialect {
    /// Sets the name in traces: OpenTelemetry's `gen_ai.provider.name`.
    #[must_use]
    pub fn provider_name(mut self, name: &'static str) -> Self {
        self.provider = name;
        self
    }

    /// Sets the tokens that a request and its reply may have together, as for a local server.
    #[must_use]
    pub fn context_window(mut self, tokens: u32) -> Self {
        self.limits = self.limits.with_context_window(tokens).with_max_input_tokens(0);
        self
    }

    /// Whether the model sees images. If not, it gets a line of text for each.
    #[must_use]
    pub fn images(mut self, accepted: bool) -> Self {
        self.attachments.refuses_images = !accepted;
        self
    }

    /// Whether the model reads PDFs. If not, it gets a line of text for each.
    #[must_use]
    pub fn pdfs(mut self, accepted: bool) -> Self {
        self.attachments.refuses_pdfs = !accepted;
        self
    }

    /// Whether the model hears audio. If not, it gets a line of text for each recording.
    #[must_use]
    pub fn audio(mut self, accepted: bool) -> Self {
        self.attachments.refuses_audio = !accepted;
        self
    }

    /// Sets the pixels that an image's longer side may have.
    #[must_use]
    pub fn max_image_side(mut self, pixels: usize) -> Self {
        self.attachments.max_image_side = Some(pixels);
        self
    }

    /// Sets how many attachments a request may have, and how many bytes of base64 in all.
    #[must_use]
    pub fn max_attachments(mut self, count: usize, bytes: usize) -> Self {
        (self.attachments.max_count, self.attachments.max_total_bytes) = (Some(count), Some(bytes));
        self
    }

    /// Whether a system message may stand inside the conversation. If not, notes go as user text.
    #[must_use]
    pub fn system_notes(mut self, accepted: bool) -> Self {
        self.history.has_system_notes = accepted;
        self
    }

    /// Whether the model can be made to call a tool. If not, such a request fails unsent.
    #[must_use]
    pub fn forced_tool_choice(mut self, accepted: bool) -> Self {
        self.tools.forced_choice = if accepted { Allowed::Always } else { Allowed::Never };
        self
    }

    /// Whether the model may reason in a request that has tools.
    #[must_use]
    pub fn tools_with_reasoning(mut self, accepted: bool) -> Self {
        self.tools.needs_reasoning_off = !accepted;
        self
    }

    /// Whether a tool's properties may have any name. If not, odd ones go by another.
    #[must_use]
    pub fn any_property_names(mut self, accepted: bool) -> Self {
        self.tools.needs_plain_properties = !accepted;
        self
    }

    /// Whether the server can hold a tool's arguments to its schema. If so, it is asked to wherever
    /// the schema fits.
    #[must_use]
    pub fn strict_tools(mut self, accepted: bool) -> Self {
        self.tools.can_be_strict = accepted;
        self
    }

    /// Whether the model takes a temperature and a top-p.
    #[must_use]
    pub fn sampling(mut self, accepted: bool) -> Self {
        self.settings.sampling = if accepted { Allowed::Always } else { Allowed::Never };
        self
    }

    /// Whether Chat Completions' limit on tokens is `max_completion_tokens`, and not `max_tokens`.
    #[must_use]
    pub fn max_completion_tokens(mut self, needed: bool) -> Self {
        self.settings.needs_max_completion_tokens = needed;
        self
    }

    /// Whether signed reasoning is valid only after the very prompt, tools and messages that led to it.
    #[must_use]
    pub fn bound_reasoning(mut self, is_bound: bool) -> Self {
        self.reasoning.is_bound_to_prefix = is_bound;
        self
    }

    /// Whether every reply with tool calls needs a `reasoning_content`, as at DeepSeek.
    #[must_use]
    pub fn reasoning_content(mut self, needed: bool) -> Self {
        self.reasoning.needs_content_on_calls = needed;
        self
    }

    /// Whether every reply with tool calls needs a thought signature, as with Gemini 3.
    #[must_use]
    pub fn thought_signatures(mut self, needed: bool) -> Self {
        self.reasoning.needs_signature_on_calls = needed;
        self
    }
}

/// The protocols' names. They are part of the mark on stored opaque data, so they can never change.
pub(crate) const CHAT: &str = "openai-chat";
pub(crate) const RESPONSES: &str = "openai-responses";
pub(crate) const MESSAGES: &str = "anthropic";
pub(crate) const GEMINI: &str = "gemini";
pub(crate) const CONVERSE: &str = "bedrock";
