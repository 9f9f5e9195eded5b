//! From the bytes that a server sent to a message for rmcp, on either transport.
//!
//! rmcp ignores what it cannot parse, and the request that waits for it then waits until its
//! timeout. It also refuses a whole list for one bad item. So every message passes through here
//! first: it is read as far as it can be, and an answer that cannot be read becomes an error.

mod items;
mod repair;

use rmcp::model::{
    ErrorCode, ErrorData, ProgressNotificationParam, RequestId, ServerJsonRpcMessage,
};
use serde::Deserialize;
use serde_json::Value;

use crate::link::{Link, lock};

pub(crate) use repair::ID_REACH;

pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_PROGRESS_BYTES: usize = 4096;

// The codes of the errors that stand in for an answer. JSON-RPC reserves them, and assigns neither.
pub(crate) const UNREADABLE: ErrorCode = ErrorCode(-32_767);
pub(crate) const TOO_LARGE: ErrorCode = ErrorCode(-32_766);

/// The message in `bytes`, or `None` if there is nothing in them for rmcp.
pub(crate) fn read(bytes: &[u8], link: &Link) -> Option<ServerJsonRpcMessage> {
    let parsed = serde_json::from_slice::<Value>(bytes);
    let mut message = match parsed.or_else(|error| repair::answer(bytes).ok_or(error)) {
        Ok(message) => message,
        Err(error) => return Some(unreadable(repair::answer_id(bytes, bytes)?, &error)),
    };
    match message["method"].as_str() {
        // Passed on from here, so that all of a request's progress comes before its answer.
        Some("notifications/progress") => {
            let mut progress = ProgressNotificationParam::deserialize(&message["params"]).ok()?;
            let cut =
                |text: String| text[..text.floor_char_boundary(MAX_PROGRESS_BYTES)].to_owned();
            (progress.message, progress.meta) = (progress.message.map(cut), None);
            drop(lock(&link.progress).get(&progress.progress_token)?.send(progress));
            None
        }
        Some("notifications/message") => None,
        Some(_) => serde_json::from_value(message).ok(),
        None => {
            message.get("jsonrpc")?;
            let id = RequestId::deserialize(&message["id"]);
            if let Some(result) = message.get_mut("result") {
                items::keep_readable(result, &link.label);
            }
            let read = serde_json::from_value(message).ok();
            read.or_else(|| Some(unreadable(id.ok()?, &"it is neither a result nor an error")))
        }
    }
}

/// The error for a message over the limit, of which only the two ends were kept.
pub(crate) fn oversized(start: &[u8], end: &[u8]) -> Option<ServerJsonRpcMessage> {
    repair::answer_id(start, end).map(too_large)
}

pub(crate) fn too_large(id: RequestId) -> ServerJsonRpcMessage {
    ServerJsonRpcMessage::error(ErrorData::new(TOO_LARGE, "it is over 16 MiB", None), Some(id))
}

fn unreadable(id: RequestId, why: &dyn ToString) -> ServerJsonRpcMessage {
    ServerJsonRpcMessage::error(ErrorData::new(UNREADABLE, why.to_string(), None), Some(id))
}
