//! Why a model stopped, and what it used. Gateways pass one vendor's words on in another's protocol,
//! so one list serves all.

use invocant_core::{Finish, ModelError, ModelErrorKind, Usage};

use crate::wire::Result;

/// The finish that `word` stands for, or an error if it says that the reply is broken.
pub(crate) fn read(word: &str) -> Result<Finish> {
    let failed =
        |kind, what: &str| Err(ModelError::new(kind, format!("{what}, with the reason {word}")));
    let lower = word.to_lowercase();
    // Gemini's Chat Completions put a category before the reason.
    Ok(match lower.rsplit(':').next().unwrap_or_default().trim() {
        "stop" | "end_turn" | "stop_sequence" | "eos" | "tool_calls" | "tool_use"
        | "function_call" => Finish::Stop,
        "length"
        | "model_length"
        | "max_tokens"
        | "max_output_tokens"
        | "continuation"
        | "model_context_window_exceeded" => Finish::Length,
        "compaction" => Finish::Paused,
        "refusal"
        | "content_filter"
        | "content_filtered"
        | "guardrail_intervened"
        | "sensitive"
        | "safety"
        | "recitation"
        | "language"
        | "blocklist"
        | "prohibited_content"
        | "spii"
        | "image_safety"
        | "image_prohibited_content"
        | "image_recitation"
        | "model_armor" => Finish::Refused,
        "error" | "insufficient_system_resource" => {
            return failed(ModelErrorKind::Overloaded, "the server gave up in mid-reply");
        }
        "abort" | "network_error" => {
            return failed(ModelErrorKind::CutOff, "the server gave up in mid-reply");
        }
        "server_timeout" => {
            return failed(ModelErrorKind::Timeout, "the server gave up in mid-reply");
        }
        // The model is sampled afresh each time, so another try usually works.
        "schema_enforcement_failed"
        | "malformed_function_call"
        | "malformed_tool_use"
        | "malformed_model_output"
        | "malformed_response"
        | "unexpected_tool_call"
        | "too_many_tool_calls" => {
            let error =
                failed(ModelErrorKind::InvalidReply, "the server threw the model's output away");
            return error.map_err(|error| error.with_retryable(true));
        }
        "missing_thought_signature" => {
            return failed(ModelErrorKind::InvalidRequest, "the server refused the history");
        }
        _ if lower.starts_with("content_filter") => Finish::Refused,
        _ => word.into(),
    })
}

/// Usage from OpenAI's three counts. Some servers leave reasoning out of the output, and then it
/// shows in the total, or in there being more of it than of output.
pub(crate) fn usage(
    input: Option<u64>,
    output: Option<u64>,
    total: Option<u64>,
    reasoning: Option<u64>,
) -> Option<Usage> {
    input.or(output)?;
    let (said, reasoning) = (output.unwrap_or(0), reasoning.unwrap_or(0));
    let output = match input.zip(total) {
        Some((input, total)) => said.max(total.saturating_sub(input)),
        None if reasoning > said => said.saturating_add(reasoning),
        None => said,
    };
    Some(Usage::new(input.unwrap_or(0), output).with_reasoning_tokens(reasoning.max(output - said)))
}

/// OpenAI's protocols do not say how long what was written is kept, so that goes by the request.
pub(crate) fn with_lifetime(usage: Usage, caches_for_long: bool) -> Usage {
    usage.with_long_cache_write_tokens(if caches_for_long { usage.cache_write_tokens() } else { 0 })
}
