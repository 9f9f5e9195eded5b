//! Turns what a server says about a failure into a typed error.

use std::time::Duration;

use invocant_core::{ModelError, ModelErrorKind as Kind};
use serde_json::Value;

/// No more of an error is read or kept.
pub(crate) const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_MESSAGE_CHARS: usize = 500;

const QUOTA_CODES: &[&str] =
    &["insufficient_", "billing", "usage_limit", "spend_limit", "current_quota", "budget_exceeded"];
const QUOTA_PHRASES: &[&str] = &[
    "credit balance",
    "insufficient balance",
    "insufficient credit",
    "api usage limits",
    "spend limit",
    "spending limit",
    "spending cap",
    "monthly api usage",
];
const RATE_CODES: &[&str] = &["rate_limit", "too_many_requests", "throttling"];
/// These speak of one attachment, though some of them also say "too large".
const ATTACHMENT_CODES: &[&str] = &["image", "media_", "file_too_large"];
const OVERFLOW_CODES: &[&str] = &[
    "context_length",
    "context_size",
    "context_window",
    "request_too_large",
    "payload_too_large",
    "prompt_too_long",
    "max_prompt_tokens",
];
const OVERFLOW_PHRASES: &[&str] = &[
    "context length",
    "context_length_exceeded",
    "context window",
    "context_window_exceeded",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "prompt token count",
    "prompt exceeds max length",
    "input is too long",
    "input token count",
    "input tokens exceed",
    "range of input length",
    "maximum prompt length",
    "maximum model length",
    "maximum allowed input length",
    "model token limit",
    "token limit exceeded",
    "too many tokens",
    "too many input tokens",
    "exceeds the maximum number of tokens",
    "reduce the length of the messages",
];
/// The parts of a request that no cut of the conversation makes shorter, as errors name them.
const OTHER_PARTS: &[&str] =
    &["tools", "functions", "toolconfig", "instructions", "response_format", "text", "metadata"];
/// The members of a message that can be long in their own right.
const CONTENTS: &[&str] = &[".content", ".output", ".text", ".arguments"];
/// The server threw away what the model wrote. It is sampled afresh each time.
const BAD_OUTPUT_CODES: &[&str] =
    &["tool_use_failed", "json_validate_failed", "output_parse_failed"];
const KEY_PHRASES: &[&str] =
    &["api key not valid", "api key expired", "incorrect api key", "invalid api key"];

/// The error for a response whose status is not a success.
pub(crate) fn from_status(status: u16, body: &str) -> ModelError {
    Report::read(body).into_error(Some(status))
}

/// The error for `json`, which is known to report one inside a successful response.
pub(crate) fn in_band(json: &str) -> ModelError {
    Report::read(json).into_error(None)
}

/// The error that `json` reports, if that is what it does.
pub(crate) fn reported(json: &str) -> Option<ModelError> {
    Some(Report::read(json)).filter(|report| report.is_error).map(|report| report.into_error(None))
}

/// The error for a body or an event that is not of the protocol.
pub(crate) fn unexpected(text: &str) -> ModelError {
    reported(text).unwrap_or_else(|| {
        let message = format!(
            "the reply is not what this protocol sends, so check the base URL and the protocol: {}",
            start_of(text)
        );
        ModelError::new(Kind::InvalidReply, message)
    })
}

/// `text` as an error may show it.
pub(crate) fn one_line(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    let mut line = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    if let Some((end, _)) = line.char_indices().nth(MAX_MESSAGE_CHARS) {
        line.replace_range(end.., "…");
    }
    line
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_ERROR_BYTES)]
}

/// Whether `message` says that the output limit fills the model's window, with no input at all.
fn is_output_limit_too_high(message: &str) -> bool {
    let after = |words: &str| message.split_once(words)?.1.split([' ', '.']).next()?.parse().ok();
    let before = |words: &str| message.split_once(words)?.0.rsplit([' ', '(']).next()?.parse().ok();
    let ends = [" in the completion", " in the output", " output tokens"];
    let limit: Option<u64> = after("is too large: ").or_else(|| ends.into_iter().find_map(before));
    limit.zip(after("context length is ")).is_some_and(|(limit, window)| limit >= window)
}

#[derive(Default)]
struct Report {
    is_error: bool,
    message: String,
    /// The server's codes and types for the error, in lower case.
    codes: String,
    /// The part of the request that the server blames, such as `tools[0].description`.
    parameter: String,
    is_over_daily_quota: bool,
    status: Option<u16>,
    request_id: Option<String>,
    retry_after: Option<Duration>,
}

impl Report {
    fn read(body: &str) -> Self {
        let body = start_of(body);
        let root: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini puts its error in an array.
        let root = root.get(0).unwrap_or(&root);
        let error = Some(&root["error"]).filter(|error| !error.is_null());
        let places = [
            error.unwrap_or(root),
            &root["error"]["message"],
            &root["message"],
            &root["Message"],
            &root["detail"],
        ];
        let said =
            places.into_iter().find_map(|place| place.as_str().or(place["message"].as_str()));
        let mut report = Self {
            is_error: error.is_some() || said.is_some() || !root["detail"].is_null(),
            message: said.filter(|said| !said.is_empty()).unwrap_or(body).to_owned(),
            request_id: root["request_id"].as_str().map(str::to_owned),
            ..Self::default()
        };
        report.parameter =
            error.unwrap_or(root)["param"].as_str().unwrap_or_default().to_lowercase();
        // A list of complaints quotes the request, whose words must not pass for the server's.
        let complaints = root["detail"].as_array().or(root["message"]["detail"].as_array());
        let complaints = complaints.into_iter().flatten().filter(|each| each["msg"].is_string());
        let complaints =
            Vec::from_iter(complaints.map(|each| format!("{} at {}", each["msg"], each["loc"])));
        if !complaints.is_empty() {
            report.message = complaints.join(", ");
        }
        // OpenRouter's own message says only that its provider failed.
        if let Some(upstream) = root["error"]["metadata"]["raw"].as_str() {
            report.message.extend([": ", upstream]);
        }
        let details = &root["error"]["details"];
        // Gemini says when to retry in the body, as in "34s".
        report.retry_after = details.as_array().into_iter().flatten().find_map(|detail| {
            let seconds = detail["retryDelay"].as_str()?.strip_suffix('s')?.parse().ok()?;
            Duration::try_from_secs_f64(seconds).ok()
        });
        // It does so for a day's quota too, and only the quota's name tells the two apart.
        let violations = details.as_array().into_iter().flatten().map(|it| &it["violations"]);
        let mut quotas = violations.filter_map(Value::as_array).flatten().map(|it| &it["quotaId"]);
        report.is_over_daily_quota =
            quotas.any(|id| id.as_str().is_some_and(|id| id.contains("PerDay")));
        for place in error.into_iter().chain([root, details]) {
            let names = ["code", "type", "status", "status_code", "error_code"];
            for code in names.map(|name| &place[name]) {
                let word = code.as_str().map_or_else(|| code.to_string(), str::to_lowercase);
                let status = word.parse().ok().filter(|status| (400..600).contains(status));
                report.status = report.status.or(status);
                report.codes.extend([&word, " "]);
            }
        }
        report
    }

    fn kind(&self, status: Option<u16>) -> Kind {
        let message = self.message.to_lowercase();
        let coded = |codes: &[&str]| codes.iter().any(|code| self.codes.contains(code));
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        // Gemini words a limit for each minute like a spent quota, but says when to retry.
        let is_spent = says(QUOTA_PHRASES)
            || self.is_over_daily_quota
            || (says(&["your current quota"]) && !says(&["retry"]))
            // Where a day's limit rolls, the server says how soon there is room again.
            || (says(&["tokens per day", "requests per day", "-per-day"]) && !says(&["try again in"]));
        match status.or(self.status) {
            Some(401) => Kind::Authentication,
            Some(402) => Kind::Quota,
            Some(403) if coded(&["permission", "scope"]) && !is_spent => Kind::Authentication,
            _ if is_spent || (coded(QUOTA_CODES) && !coded(&["resource"])) => Kind::Quota,
            _ if coded(BAD_OUTPUT_CODES) => Kind::InvalidReply,
            Some(429) => Kind::RateLimit,
            // Groq answers so when a request is over the account's tokens for a minute.
            Some(413) if coded(RATE_CODES) => Kind::RateLimit,
            None if coded(RATE_CODES) || says(&["rate limit"]) => Kind::RateLimit,
            None | Some(400..500) if coded(ATTACHMENT_CODES) => Kind::InvalidRequest,
            Some(413) => Kind::ContextOverflow,
            // llama.cpp says this when the requests that share its memory have filled it together.
            _ if says(&["context size has been exceeded"]) => Kind::Overloaded,
            _ if self.is_overflow(&message) => Kind::ContextOverflow,
            Some(403) => Kind::Authentication,
            Some(408) => Kind::Timeout,
            Some(409 | 424 | 498 | 500 | 502..) => Kind::Overloaded,
            _ if says(KEY_PHRASES) => Kind::Authentication,
            Some(_) => Kind::InvalidRequest,
            None if coded(&["authentication", "permission", "api_key"]) => Kind::Authentication,
            None if coded(&["timeout"]) => Kind::Timeout,
            None if coded(&[
                "overloaded",
                "server_error",
                "api_error",
                "unavailable",
                "internal",
                "modelstreamerror",
            ]) || says(&["overloaded"]) =>
            {
                Kind::Overloaded
            }
            None if coded(&["invalid", "not_found", "policy", "filter", "validation"]) => {
                Kind::InvalidRequest
            }
            None => Kind::Other,
        }
    }

    /// Whether the conversation itself is too long. A cut is for good, so nothing less will do.
    fn is_overflow(&self, message: &str) -> bool {
        let quoted = message.strip_prefix("invalid '").and_then(|rest| rest.split('\'').next());
        // Bedrock and gateways put words of their own before the path that the model's server names.
        let leading = message
            .rsplit_once(':')
            .and_then(|(start, _)| start.split(':').map(str::trim).find(|it| !it.contains(' ')));
        let given = Some(self.parameter.as_str()).filter(|parameter| !parameter.is_empty());
        let parameter = given.or(quoted).or(leading).unwrap_or_default();
        if parameter.split(['.', '[']).next().is_some_and(|part| OTHER_PARTS.contains(&part)) {
            return false;
        } else if self.codes.contains("string_above_max_length") {
            return CONTENTS.iter().any(|member| parameter.ends_with(member));
        }
        let is_said = OVERFLOW_CODES.iter().any(|code| self.codes.contains(code))
            || OVERFLOW_PHRASES.iter().any(|phrase| message.contains(phrase));
        is_said && !is_output_limit_too_high(message)
    }

    fn into_error(self, status: Option<u16>) -> ModelError {
        let kind = self.kind(status);
        let lead = match kind {
            Kind::Authentication => "the server did not accept the API key",
            Kind::Quota => "the account's quota or credit is used up",
            Kind::RateLimit => "the server's rate limit was met",
            Kind::ContextOverflow => "the request is too long for the model",
            Kind::Overloaded => "the server failed or is overloaded",
            Kind::Timeout => "the server timed out",
            Kind::InvalidRequest => "the server refused the request",
            Kind::InvalidReply => "the server threw the model's output away",
            _ => "the server reported an error",
        };
        let error = match self.message.trim() {
            "" => ModelError::new(kind, lead),
            message => ModelError::new(kind, format!("{lead}: {message}")),
        };
        // No wait makes a request fit that is over a rate limit by itself.
        let is_retryable =
            (error.is_retryable() && status != Some(413)) || kind == Kind::InvalidReply;
        let error = error.with_retryable(is_retryable);
        let error = self.retry_after.into_iter().fold(error, ModelError::with_retry_after);
        self.request_id.into_iter().fold(error, ModelError::with_request_id)
    }
}
