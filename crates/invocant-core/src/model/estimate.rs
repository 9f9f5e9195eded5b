//! Guesses at tokens, for where a provider has given no count.

use crate::message::{Content, Message, Reply};
use crate::tool::Tool;

const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_MESSAGE: u64 = 4;
/// For an image, and for a document or a recording that is not text.
const TOKENS_PER_FILE: u64 = 1000;

pub(crate) fn of_bytes(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// The input tokens of a request.
pub(super) fn of_request(system_prompt: &str, tools: &[Tool], messages: &[Message]) -> u64 {
    let tools = tools.iter().map(|tool| {
        of_bytes(tool.name().len() + tool.description().len() + tool.schema_json().len())
    });
    let messages = messages.iter().map(|message| {
        let tokens = message.as_reply().map_or_else(|| of_content(message.content()), of_reply);
        TOKENS_PER_MESSAGE + tokens
    });
    of_bytes(system_prompt.len()) + tools.chain(messages).sum::<u64>()
}

/// The output tokens of a reply.
pub(crate) fn of_reply(reply: &Reply) -> u64 {
    let calls = reply.tool_calls().iter().map(|call| call.name().len() + call.arguments().len());
    of_content(reply.content()) + of_bytes(reply.reasoning().len() + calls.sum::<usize>())
}

fn of_content(content: &Content) -> u64 {
    let documents = content.documents().iter();
    let documents = documents
        .map(|document| document.text().map_or(TOKENS_PER_FILE, |text| of_bytes(text.len())));
    let files = (content.images().len() + content.audio().len()) as u64;
    of_bytes(content.text().len()) + documents.sum::<u64>() + files * TOKENS_PER_FILE
}
