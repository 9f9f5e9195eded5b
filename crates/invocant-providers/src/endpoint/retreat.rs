//! What to go without when a server refuses a request.
//!
//! The table of dialects cannot know every server. A message that one refuses stays in the history,
//! and would fail every later request of its session. So the loop is asked to send the request
//! again without it.

use std::collections::BTreeSet;

use invocant_core::{ModelError, ModelErrorKind};

use crate::prompt::Carried;
use crate::reply::memo::Refused;
use crate::reply::{Feature, Features};

const OF_OPAQUE_DATA: &[&str] = &[
    "signature",
    "thinking block",
    "`thinking` block",
    "redacted_thinking",
    "different conversation",
    "encrypted",
    "reasoning_details",
    "reasoning item",
    "type 'reasoning'",
    ".reasoning",
    "'reasoning' is unsupported",
    "server_tool_use",
    "_tool_result",
    "citation",
    "surrogate",
    "continuation",
];
const OF_NOTES: &[&str] =
    &["system message", "system role", "role 'system'", "`system`", "developer", "must alternate"];
const OF_ATTACHMENTS: &[&str] = &["image", "audio", "multimodal", "mmproj"];
/// The words of content filters, which judge the whole of each request.
const OF_CONTENT: &[&str] = &[
    "content management policy",
    "content policy",
    "usage policy",
    "content filter",
    "content_filter",
    "flagged",
    "moderation",
    "inappropriate content",
    "sensitive content",
    "content exists risk",
];

const OF_OUTPUT_LIMIT: &[&str] = &[
    "max_tokens",
    "maxtokens",
    "maximum tokens you requested",
    "in the output",
    "in the completion",
];
/// The words that blame a feature by themselves.
const OF_FEATURES: &[(Feature, &[&str])] = &[
    (
        Feature::CacheMarks,
        &[
            "cache_control",
            "cachepoint",
            "cache point",
            "prompt caching",
            "prompt_cache_breakpoint",
        ],
    ),
    (Feature::OutputLimit, OF_OUTPUT_LIMIT),
    (Feature::Streaming, &["in streaming mode", "support streaming", "verified to stream"]),
    (Feature::Summary, &["reasoning summar", "reasoning.summary", ".display"]),
    (
        Feature::StrictTools,
        &[
            "strict",
            "invalid schema for function",
            "too complex",
            "compiled grammar",
            "too many states",
            "too much branching",
            "structured_outputs",
        ],
    ),
    (Feature::Container, &["container"]),
];
/// The words that blame one of the user's settings, beside one of [`UNSUPPORTED`]. A value that is
/// only out of range is the user's to mend.
const OF_SETTINGS: &[(Feature, &[&str])] = &[
    (Feature::Sampling, &["temperature", "top_p", "topp"]),
    (Feature::StopSequences, &["stopsequences", "stop_sequences", "'stop'", "parameter stop"]),
    (
        Feature::Effort,
        &[
            "effort",
            "reasoningeffort",
            "thinking level",
            "support thinking",
            "reasoning is mandatory",
        ],
    ),
];
const UNSUPPORTED: &[&str] = &[
    "unsupported",
    "not support",
    "n't support",
    "not enabled",
    "deprecated",
    "is allowed",
    "mandatory",
];

/// Every model has room for a message of this size.
const SMALL_MESSAGE_BYTES: usize = 4096;
/// A smaller number in an error is a status or an index, and not a count of tokens.
const FEWEST_TOKENS: u64 = 1000;

/// What the next try goes without, or `None` if going without something cannot help.
///
/// Each try adds to `refused`, and the runtime limits their number.
pub(super) fn after(error: &ModelError, refused: Refused, carried: Carried) -> Option<Refused> {
    let message = error.to_string().to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let is_refusal = error.kind() == ModelErrorKind::InvalidRequest;
    // llama.cpp answers 500 to what its model or its chat template cannot take.
    let is_crash = error.status() == Some(500);
    // Servers word this in too many ways to list, so any refusal is worth one try without them.
    let blames_attachments =
        is_refusal || error.status() == Some(413) || (is_crash && says(OF_ATTACHMENTS));
    // The newest message is never left out: its own call fails, so that the application hears why.
    // OpenRouter's moderation answers 403.
    let is_filtered = (is_refusal || error.status() == Some(403)) && says(OF_CONTENT);
    let is_overflow = error.kind() == ModelErrorKind::ContextOverflow;
    // Bedrock answers 403 to a mark for a model that has no cache.
    let blames_request = is_refusal || (error.status() == Some(403) && says(&["prompt caching"]));
    // OpenRouter answers 402 to an output limit that the credit does not cover.
    let blames_limit = carried.features.has(Feature::OutputLimit) && says(OF_OUTPUT_LIMIT);
    let needs_room = (is_overflow && carried.features.has(Feature::RoomForOutput))
        || ((is_overflow || error.status() == Some(402)) && blames_limit);
    let too_large = (is_overflow || error.status() == Some(413))
        .then(|| too_large_by_itself(&message, carried))
        .filter(|&bytes| carried.unanswered.largest >= bytes);

    let without = |features| Refused { features, ..refused };

    let next = if is_filtered && carried.unanswered.largest > 0 {
        Refused { unanswered: true, ..refused }
    } else if needs_room {
        // The conversation may well fit beside a shorter reply, and a cut would be for good.
        without(refused.features.with(Feature::RoomForOutput))
    } else if too_large.is_some() {
        Refused { unanswered_from_bytes: too_large, ..refused }
    } else if is_refusal && carried.opaque_data && !refused.opaque_data && says(OF_OPAQUE_DATA) {
        Refused { opaque_data: true, ..refused }
    } else if (is_refusal || is_crash) && carried.system_notes && says(OF_NOTES) {
        Refused { system_notes: true, ..refused }
    } else if blames_request && let Some(feature) = blamed(&message, carried.features) {
        without(refused.features.with(feature))
    } else if is_refusal && carried.guesses && !says(OF_ATTACHMENTS) && !says(&["document"]) {
        without(refused.features.with(Feature::CacheMarks).with(Feature::OutputLimit))
    } else if blames_attachments && carried.new_attachments && !refused.new_attachments {
        Refused { new_attachments: true, ..refused }
    } else if blames_attachments && carried.attachments {
        Refused { all_attachments: true, ..refused }
    } else {
        refused
    };
    (next != refused).then_some(next)
}

/// Which of the features that a request `used` the server's `complaint` is about.
fn blamed(complaint: &str, used: Features) -> Option<Feature> {
    // Only the start of a word counts, so that "restricted" is not about strict tools.
    let says = |phrase: &&str| {
        let is_start = |at| !complaint[..at].ends_with(char::is_alphabetic);
        complaint.match_indices(phrase).any(|(at, _)| is_start(at) || phrase.starts_with('.'))
    };
    let is_unsupported = UNSUPPORTED.iter().any(|phrase| complaint.contains(phrase));
    let mut suspects = OF_FEATURES.iter().chain(OF_SETTINGS.iter().filter(|_| is_unsupported));
    let found = suspects.find(|(feature, words)| used.has(*feature) && words.iter().any(says));
    found.map(|(feature, _)| *feature)
}

/// From how many bytes a message would overflow by itself, going by the server's `complaint`.
///
/// Smaller ones stay. An overflow that they cause together is for a `Window` or `Summarize`, which
/// can shorten the history with less loss.
fn too_large_by_itself(complaint: &str, carried: Carried) -> usize {
    let words = complaint.split_whitespace().map(|word| word.replace(',', ""));
    let numbers = words.filter_map(|word| word.trim_matches(['(', ')', '.']).parse::<u64>().ok());
    let counts = BTreeSet::from_iter(numbers.filter(|&number| number >= FEWEST_TOKENS));
    let bytes = match Vec::from_iter(counts)[..] {
        [limit, used] => (carried.bytes as f64 * limit as f64 / used as f64) as usize,
        // Without the figures, a message is to blame if it outweighs all the rest of the request.
        _ => carried.bytes.saturating_sub(carried.unanswered.further_tries) / 2,
    };
    bytes.max(SMALL_MESSAGE_BYTES)
}
