//! Text in place of documents and audio, for a model that knows nothing of them.

use crate::message::{Content, Message};
use crate::model::ModelRequest;

const WHY: &str = "the model does not read documents or audio";

/// The request's messages with text for each attachment, or `None` if they have no attachments.
pub(super) fn messages_without_attachments(request: &ModelRequest<'_>) -> Option<Vec<Message>> {
    if !request.messages.iter().any(|message| has_more_than_images(message.content())) {
        return None;
    }
    let mut messages = request.messages.to_vec();
    for message in &mut messages {
        let content = match message {
            Message::User { content, .. } => content,
            Message::Tool { result } => &mut result.content,
            Message::Assistant { .. } => continue,
        };
        if has_more_than_images(content) {
            let text = text_for(content, request);
            *content = content.images().iter().cloned().fold(text.into(), Content::with_image);
        }
    }
    Some(messages)
}

fn has_more_than_images(content: &Content) -> bool {
    !(content.documents().is_empty() && content.audio().is_empty())
}

fn text_for(content: &Content, request: &ModelRequest<'_>) -> String {
    let mut lines = Vec::from_iter((!content.text().is_empty()).then(|| content.text().to_owned()));
    for document in content.documents() {
        let name = document.name().map(|name| format!(" {name:?}")).unwrap_or_default();
        let label = format!("Document{name} ({})", document.media_type());
        lines.push(match document.text() {
            Some(text) => format!("[{label}:]\n{text}"),
            None => {
                request.report_left_out("a document", WHY);
                format!("[{label} is left out: {WHY}.]")
            }
        });
    }
    for audio in content.audio() {
        request.report_left_out("audio", WHY);
        lines.push(format!("[Audio ({}) is left out: {WHY}.]", audio.media_type()));
    }
    lines.join("\n")
}
