//! The conversation, as messages whose roles alternate.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::dialect::Marked;
use crate::prompt::{
    Attachment, Data, Kind, PLACEHOLDER_REPLY, Piece, Prompt, Returned, Said, Turn,
};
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

impl Message<'_> {
    /// Results come first in their message.
    fn has_results(&self) -> bool {
        matches!(self.content.first(), Some(Block::ToolResult { .. }))
    }
}

pub(super) fn messages<'a>(prompt: &'a Prompt<'_>) -> Vec<Message<'a>> {
    let dialect = &prompt.target.dialect;
    let mut writer = Writer {
        cites: prompt.cites && dialect.attachments.cites_documents,
        has_status: !dialect.history.refuses_result_status,
        documents: 0,
    };
    let mut messages: Vec<Message<'a>> = Vec::new();
    for turn in &prompt.turns {
        // The server joins messages of one role, so only a reply keeps two apart.
        if let Turn::User(said) = turn
            && said.cannot_follow_results(dialect.history.refuses_after_results)
            && messages.last().is_some_and(Message::has_results)
        {
            messages
                .push(Message { role: "assistant", content: vec![Block::text(PLACEHOLDER_REPLY)] });
        }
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
    mark(&mut messages, prompt.marks.conversation, dialect.cache.marks == Marked::UsersText);
    messages
}

/// Puts a cache mark in each of the user's last `count` messages that can have one.
fn mark(messages: &mut [Message<'_>], count: usize, is_text_needed: bool) {
    let may_precede = |block: &Block<'_>| match block {
        Block::Text(_) => true,
        // No model takes a mark right after a document that is not a PDF.
        Block::Document { format: "txt", .. } => false,
        _ => !is_text_needed,
    };
    let may_be_marked =
        |it: &&mut Message<'_>| it.role == "user" && !(is_text_needed && it.has_results());
    for message in messages.iter_mut().rev().filter(may_be_marked).take(count) {
        if let Some(last) = message.content.iter().rposition(may_precede) {
            message.content.insert(last + 1, CACHE_POINT);
        }
    }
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
    has_status: bool,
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
            status: (result.is_error && self.has_status).then_some("error"),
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
