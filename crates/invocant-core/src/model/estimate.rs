//! Guesses at tokens, for where a provider has given no count.

use crate::message::{Content, Document, File, Finish, Message, Reply, Usage};
use crate::tool::Tool;

const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_MESSAGE: u64 = 4;
/// For an image, and the least for any other file that is not text.
const TOKENS_PER_FILE: u64 = 1000;
/// A file that seems to be longer than this is large for its pictures, and not for its pages.
const MAX_TOKENS_PER_FILE: u64 = 200_000;
/// Keeps the sums from overflowing on a size that damaged JSON claims.
const MAX_TOKENS_PER_TEXT: u64 = 1 << 30;
const DOCUMENT_BYTES_PER_TOKEN: u64 = 20;
const AUDIO_BYTES_PER_TOKEN: u64 = 1000;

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

/// The tokens of a request and its reply together: by the provider's count, unless there is none or
/// it is a sum over the provider's own steps.
pub(crate) fn of_context(request: impl FnOnce() -> u64, reply: &Reply) -> u64 {
    let took_steps = !reply.provider_tool_calls().is_empty() || *reply.finish() == Finish::Paused;
    let is_a_size = |usage: &Usage| {
        usage.input_tokens() > 0 && (!took_steps || usage.context_tokens() < usage.input_tokens())
    };
    match reply.usage().filter(is_a_size) {
        Some(usage) => usage.context_tokens() + usage.output_tokens(),
        None => request() + of_reply(reply),
    }
}

fn of_content(content: &Content) -> u64 {
    let documents = content.documents().iter().map(|document| match document.file() {
        Some(file) if file.is_textual() => {
            file.size().div_ceil(BYTES_PER_TOKEN as u64).min(MAX_TOKENS_PER_TEXT)
        }
        file => of_file(file, DOCUMENT_BYTES_PER_TOKEN),
    });
    let audio = content.audio().iter().map(|audio| of_file(audio.file(), AUDIO_BYTES_PER_TOKEN));
    let images = content.images().len() as u64 * TOKENS_PER_FILE;
    of_bytes(content.text().len()) + images + documents.chain(audio).sum::<u64>()
}

/// How much of the estimate for `messages` is a guess from the sizes of files, beyond the least for each.
/// A scan may be a hundred times larger than a text of as many tokens.
pub(crate) fn of_bulk(messages: &[Message]) -> u64 {
    let bulk = |content: &Content| {
        let documents = content.documents().iter().filter_map(Document::file);
        let documents = documents.filter(|file| !file.is_textual());
        let documents = documents.map(|file| of_file(Some(file), DOCUMENT_BYTES_PER_TOKEN));
        let audio = content.audio().iter().map(|it| of_file(it.file(), AUDIO_BYTES_PER_TOKEN));
        documents.chain(audio).map(|tokens| tokens - TOKENS_PER_FILE).sum::<u64>()
    };
    messages.iter().map(Message::content).map(bulk).sum()
}

fn of_file(file: Option<&File>, bytes_per_token: u64) -> u64 {
    (file.map_or(0, File::size) / bytes_per_token).clamp(TOKENS_PER_FILE, MAX_TOKENS_PER_FILE)
}
