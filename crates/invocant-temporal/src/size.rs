//! How a turn's input shares one payload. Temporal refuses a larger one, and the workflow would then
//! be stuck, so whatever does not fit is refused when it arrives.

use serde::Serialize;

/// Temporal's default limit is 2 MiB. The rest is left for ids, an error's text and a payload codec.
pub(crate) const MAX_TURN: usize = 2000 * 1024;
/// For one answer, and for all the messages that wait.
pub(crate) const MAX_UPDATES: usize = 512 * 1024;
/// Leaves room for those messages, and beside them for an approval or a short answer.
pub(crate) const MAX_CALL: usize = MAX_TURN - MAX_UPDATES - 16 * 1024;

pub(crate) fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}
