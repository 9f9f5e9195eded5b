//! The conversation, as messages whose roles alternate.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::prompt::{Attachment, Data, Kind, Piece, Prompt, Returned, Said, Turn};
use crate::wire::is_blank;
use crate::wire::write::Verbatim;

pub(super) const CACHE_POINT: Block<'static> = Block::CachePoint(Verbatim(r#"{"type":"default"}"#));

#[derive(Serialize)]
pub(super) struct Message<'a> {
    role: &'static str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Block<'a> {
    Text(Cow<'a, str>),
    Image {
        format: &'a str,
        source: Source<'a>,
    },
    Audio {
        format: &'a str,
        source: Source<'a>,
    },
    Document {
        format: &'a str,
        name: String,
        source: Source<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        citations: Option<Verbatim<'static>>,
    },
    ToolUse {
        tool_use_id: &'a str,
        name: &'a str,
        input: Verbatim<'a>,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: Vec<Block<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<&'static str>,
    },
    CachePoint(Verbatim<'static>),
    #[serde(untagged)]
    Unchanged(&'a RawValue),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Source<'a> {
    Bytes(Cow<'a, str>),
    Text(&'a str),
    S3Location { uri: &'a str },
}

impl<'a> Block<'a> {
    pub(super) fn text(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

pub(super) fn messages<'a>(prompt: &'a Prompt<'_>) -> Vec<Message<'a>> {
    let cites = prompt.cites && prompt.target.dialect.attachments.cites_documents;
    let mut writer = Writer { cites, documents: 0 };
    let mut messages: Vec<Message<'a>> = Vec::new();
    for turn in &prompt.turns {
        let (role, content) = match turn {
            Turn::User(said) => ("user", writer.blocks(said)),
            Turn::Note(text) => ("user", vec![Block::text(text)]),
            Turn::Result(result) => ("user", vec![writer.result(result)]),
            Turn::Reply(reply) => ("assistant", reply.pieces.iter().map(piece).collect()),
        };
        match messages.last_mut() {
            Some(last) if last.role == role => last.content.extend(content),
            _ => messages.push(Message { role, content }),
        }
    }
    // One mark is at the end. The other is where the request before ended, since the server looks
    // back from a mark by only twenty blocks.
    let marks = if prompt.marks_conversation() { 2 } else { 0 };
    for message in messages.iter_mut().rev().filter(|message| message.role == "user").take(marks) {
        // The server refuses a mark right after a document that is not a PDF.
        let is_refused = |block: &Block<'_>| matches!(block, Block::Document { format: "txt", .. });
        if let Some(last) = message.content.iter().rposition(|block| !is_refused(block)) {
            message.content.insert(last + 1, CACHE_POINT);
        }
    }
    messages
}

fn piece<'a>(piece: &'a Piece<'_>) -> Block<'a> {
    match piece {
        Piece::Text { text, .. } => Block::text(text),
        Piece::Call(call) => Block::ToolUse {
            tool_use_id: &call.id,
            name: &call.name,
            input: Verbatim(&call.arguments),
        },
        Piece::Block(block) => Block::Unchanged(block),
    }
}

struct Writer {
    cites: bool,
    documents: usize,
}

impl Writer {
    fn result<'a>(&mut self, result: &'a Returned<'_>) -> Block<'a> {
        let mut content = self.blocks(&result.said);
        if content.is_empty() {
            content.push(Block::text(if result.is_error { "failed" } else { "done" }));
        }
        Block::ToolResult {
            tool_use_id: &result.id,
            content,
            status: result.is_error.then_some("error"),
        }
    }

    fn blocks<'a>(&mut self, said: &'a Said<'_>) -> Vec<Block<'a>> {
        let text = match &*said.text {
            text if !is_blank(text) => Some(text),
            // The server refuses a document with no text beside it.
            _ => said
                .attachments
                .iter()
                .any(|each| matches!(each.kind, Kind::Pdf | Kind::Text))
                .then_some("See the document."),
        };
        text.map(Block::text)
            .into_iter()
            .chain(said.attachments.iter().map(|each| self.attachment(each)))
            .collect()
    }

    fn attachment<'a>(&mut self, attachment: &'a Attachment<'_>) -> Block<'a> {
        let source = match &attachment.data {
            Data::Base64(data) => Source::Bytes((*data).into()),
            Data::Url(uri) => Source::S3Location { uri },
            // The server takes a document as text only if it is to be cited.
            Data::Text(text) if self.cites => Source::Text(text),
            Data::Text(text) => Source::Bytes(BASE64_STANDARD.encode(&**text).into()),
        };
        let format = attachment.media_type_or_guess().rsplit('/').next().unwrap_or_default();
        match attachment.kind {
            Kind::Image => Block::Image { format, source },
            Kind::Audio => Block::Audio { format, source },
            kind => {
                self.documents += 1;
                let (format, name) = (
                    if kind == Kind::Pdf { "pdf" } else { "txt" },
                    name(attachment.name, self.documents),
                );
                Block::Document {
                    format,
                    name,
                    source,
                    citations: self.cites.then_some(Verbatim(r#"{"enabled":true}"#)),
                }
            }
        }
    }
}

/// A document's name must be unique in its request, and has little but letters, digits and single spaces.
fn name(given: Option<&str>, number: usize) -> String {
    let words = given.unwrap_or("document").split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let words = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    format!("{} ({number})", words[..words.len().min(150)].trim_end()).trim_start().to_owned()
}
