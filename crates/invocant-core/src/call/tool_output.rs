//! From what a tool gives to what its model reads.

use std::mem;

use crate::agent::Agent;
use crate::error::ToolError;
use crate::message::Content;

/// The tool's result or the text of its error, within the agent's limit. A result is taken out of `output`.
pub(super) fn for_model(
    agent: &Agent,
    output: &mut Result<Content, ToolError>,
    has_started: bool,
) -> Result<Content, Content> {
    let limit = agent.0.limits.max_tool_result_bytes;
    match output {
        Ok(content) => Ok(cut(mem::take(content), limit)),
        Err(error) if agent.0.shows_tool_errors && has_started => {
            Err(cut(error.whole_text().into(), limit))
        }
        Err(error) => Err(cut(error.model_text().into(), limit)),
    }
}

/// Takes the middle out of a long text. Its start says what it is, and its end how it went.
fn cut(content: Content, limit: usize) -> Content {
    let (whole, text) = (content.text().len(), content.text());
    if whole <= limit {
        return content;
    }
    let start = text.floor_char_boundary(limit / 2);
    let end = text.ceil_char_boundary(whole - (limit - start));
    let marker = format!("\n[cut: {} of {whole} bytes are left out here]\n", end - start);
    let text = [&text[..start], &marker, &text[end..]].concat();
    content.with_text(text)
}
