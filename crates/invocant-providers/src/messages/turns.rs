//! The conversation, as messages whose roles alternate.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::prompt::{Attachment, Data, Kind, Mark, Piece, Prompt, Returned, Said, Turn};
use crate::wire::is_blank;
use crate::wire::write::{TextOr, Verbatim};

#[derive(Serialize)]
pub(super) struct Message<'a> {
    role: Role,
    content: TextOr<'a, Block<'a>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    User,
    Assistant,
    System,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Block<'a> {
    Ours {
        #[serde(flatten)]
        body: Body<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<Mark>,
    },
    Unchanged(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Body<'a> {
    Text {
        text: Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        citations: Option<&'a RawValue>,
    },
    Image {
        source: Source<'a>,
    },
    Document {
        source: Source<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        title: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        citations: Option<Verbatim<'static>>,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: Verbatim<'a>,
    },
    ToolResult {
        tool_use_id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<TextOr<'a, Block<'a>>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        is_error: Option<bool>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Source<'a> {
    Base64 { media_type: &'a str, data: Cow<'a, str> },
    Text { media_type: &'a str, data: Cow<'a, str> },
    Url { url: &'a str },
}

impl<'a> From<Body<'a>> for Block<'a> {
    fn from(body: Body<'a>) -> Self {
        Self::Ours { body, cache_control: None }
    }
}

impl<'a> Block<'a> {
    pub(super) fn text(text: &'a str) -> Self {
        Body::Text { text: text.into(), citations: None }.into()
    }

    pub(super) fn marked(mut self, mark: Option<Mark>) -> Self {
        if let Self::Ours { cache_control, .. } = &mut self {
            *cache_control = mark;
        }
        self
    }
}

pub(super) fn messages<'a>(prompt: &'a Prompt<'_>) -> Vec<Message<'a>> {
    let (mut messages, marks) = (by_role(prompt), prompt.marks.conversation);
    for (_, blocks) in messages.iter_mut().rev().filter(|(role, _)| *role == Role::User).take(marks)
    {
        let last = blocks.pop().map(|block| block.marked(Some(Mark::SHORT)));
        blocks.extend(last);
    }
    let message = |(role, blocks): (Role, Vec<Block<'a>>)| {
        // A message that may get a mark keeps the same form once the mark has moved on.
        let may_be_marked = role == Role::User && marks > 0;
        match &blocks[..] {
            [Block::Ours { body: Body::Text { text, citations: None }, .. }] if !may_be_marked => {
                Message { role, content: TextOr::Text(text.clone()) }
            }
            _ => Message { role, content: TextOr::Parts(blocks) },
        }
    };
    messages.into_iter().map(message).collect()
}

/// A message starts only where the role changes, so the results of one reply's calls share one.
fn by_role<'a>(prompt: &'a Prompt<'_>) -> Vec<(Role, Vec<Block<'a>>)> {
    let mut messages = Vec::new();
    // A system message may stand only between a user's and the model's, so notes wait for that place.
    let mut notes = Vec::new();
    let place_notes = |messages: &mut Vec<(Role, _)>, notes: &mut Vec<_>| {
        let follows_user = matches!(messages.last(), Some((Role::User, _)));
        add(messages, if follows_user { Role::System } else { Role::User }, notes.drain(..));
    };
    for turn in &prompt.turns {
        match turn {
            Turn::Note(text) => notes.push(Block::text(text)),
            Turn::User(said) => add(&mut messages, Role::User, blocks(said, prompt.cites)),
            Turn::Result(result) => {
                add(&mut messages, Role::User, [tool_result(result, prompt.cites)])
            }
            Turn::Reply(reply) => {
                place_notes(&mut messages, &mut notes);
                add(&mut messages, Role::Assistant, reply.pieces.iter().map(piece));
            }
        }
    }
    place_notes(&mut messages, &mut notes);
    messages
}

fn add<'a>(
    messages: &mut Vec<(Role, Vec<Block<'a>>)>,
    role: Role,
    blocks: impl IntoIterator<Item = Block<'a>>,
) {
    match messages.last_mut() {
        Some((last, earlier)) if *last == role => earlier.extend(blocks),
        _ => messages
            .extend(Some((role, Vec::from_iter(blocks))).filter(|(_, blocks)| !blocks.is_empty())),
    }
}

fn piece<'a>(piece: &'a Piece<'_>) -> Block<'a> {
    match piece {
        Piece::Text { text, citations, .. } => {
            Body::Text { text: (**text).into(), citations: citations.as_deref() }.into()
        }
        Piece::Call(call) => {
            Body::ToolUse { id: &call.id, name: &call.name, input: Verbatim(&call.arguments) }
                .into()
        }
        Piece::Block(block) => Block::Unchanged(block),
    }
}

fn tool_result<'a>(result: &'a Returned<'_>, cites: bool) -> Block<'a> {
    let text: &str = &result.said.text;
    let content = if !result.said.attachments.is_empty() {
        Some(TextOr::Parts(blocks(&result.said, cites).collect()))
    } else if is_blank(text) {
        // The server refuses an error with no content.
        result.is_error.then_some(TextOr::Text("failed".into()))
    } else {
        Some(TextOr::Text(text.into()))
    };
    Body::ToolResult { tool_use_id: &result.id, content, is_error: result.is_error.then_some(true) }
        .into()
}

fn blocks<'a>(said: &'a Said<'_>, cites: bool) -> impl Iterator<Item = Block<'a>> {
    let text = (!is_blank(&said.text)).then(|| Block::text(&said.text));
    text.into_iter().chain(said.attachments.iter().map(move |each| attachment(each, cites)))
}

fn attachment<'a>(attachment: &'a Attachment<'_>, cites: bool) -> Block<'a> {
    let media_type = attachment.media_type;
    let source = match &attachment.data {
        Data::Base64(data) => Source::Base64 { media_type, data: (*data).into() },
        Data::Text(data) => Source::Text { media_type, data: (**data).into() },
        Data::Url(url) => Source::Url { url },
    };
    if attachment.kind == Kind::Image {
        return Body::Image { source }.into();
    }
    let title = attachment.name.filter(|name| !is_blank(name));
    Body::Document { source, title, citations: cites.then_some(Verbatim(r#"{"enabled":true}"#)) }
        .into()
}
