//! What to go without when a server refuses a request.
//!
//! The table of dialects cannot know every server. A message that one refuses stays in the history,
//! and would fail every later request of its session. So the loop is asked to send the request
//! again without it.

use invocant_core::{ModelError, ModelErrorKind};

use crate::prompt::Carried;
use crate::reply::memo::Refused;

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

/// What the next try goes without, or `None` if going without something cannot help.
///
/// Each try adds to `refused`, so there are at most five more.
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
    let blames_unanswered = match error.kind() {
        ModelErrorKind::ContextOverflow => carried.unanswered_share > 0.5,
        // OpenRouter's moderation answers 403.
        _ => {
            (is_refusal || error.status() == Some(403))
                && carried.unanswered_share > 0.0
                && says(OF_CONTENT)
        }
    };

    let next = if blames_unanswered && !refused.unanswered {
        Refused { unanswered: true, ..refused }
    } else if is_refusal && carried.opaque_data && !refused.opaque_data && says(OF_OPAQUE_DATA) {
        Refused { opaque_data: true, ..refused }
    } else if (is_refusal || is_crash) && carried.system_notes && says(OF_NOTES) {
        Refused { system_notes: true, ..refused }
    } else if blames_attachments && carried.new_attachments && !refused.new_attachments {
        Refused { new_attachments: true, ..refused }
    } else if blames_attachments && carried.attachments {
        Refused { all_attachments: true, ..refused }
    } else {
        refused
    };
    (next != refused).then_some(next)
}
