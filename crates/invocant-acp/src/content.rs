//! From the protocol's blocks to a message's content, and back.

use std::path::Path;

use invocant_core::message::{Audio, Document};
use invocant_core::{Content, Image};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rpc::{self, Error};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Block {
    Text { text: String },
    Image { mime_type: String, data: String },
    Audio { mime_type: String, data: String },
    ResourceLink { uri: String },
    Resource { resource: Resource },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    uri: String,
    mime_type: Option<String>,
    text: Option<String>,
    blob: Option<String>,
}

/// A file keeps its place in the sentence as `@path`. One that is only linked is not read here: the
/// model reads it with its own tools, under their rules.
pub(crate) fn of_prompt(blocks: Value, cwd: &Path) -> Result<Content, Error> {
    let (mut content, mut text) = (Content::from(""), String::new());
    let mut say = |words: &str| {
        let is_joined = text.ends_with(|it: char| !it.is_whitespace())
            && words.starts_with(|it: char| !it.is_whitespace());
        text.extend([if is_joined { " " } else { "" }, words]);
    };
    for block in rpc::parse::<Vec<Block>>("the prompt", blocks)? {
        match block {
            Block::Text { text } => say(&text),
            Block::Image { mime_type, data } => {
                content = content.with_image(Image::from_base64(&mime_type, &data))
            }
            Block::Audio { mime_type, data } => {
                content = content.with_audio(Audio::from_base64(&mime_type, &data))
            }
            Block::ResourceLink { uri } => say(&format!("@{}", name_of(&uri, cwd))),
            Block::Resource { resource } => {
                let name = name_of(&resource.uri, cwd);
                say(&format!("@{name}"));
                content = attach(content, &resource, &name)?;
            }
        }
    }
    let content = content.with_text(text);
    if content.is_blank() { Err(Error::invalid("the prompt is empty")) } else { Ok(content) }
}

fn attach(content: Content, resource: &Resource, name: &str) -> Result<Content, Error> {
    let media_type = resource.mime_type.as_deref().unwrap_or("application/octet-stream");
    let document = match (&resource.text, &resource.blob) {
        (Some(text), _) => Document::from_text(text),
        (None, Some(data)) if media_type.starts_with("image/") => {
            return Ok(content.with_image(Image::from_base64(media_type, data)));
        }
        (None, Some(data)) if media_type.starts_with("audio/") => {
            return Ok(content.with_audio(Audio::from_base64(media_type, data)));
        }
        // An editor that cannot read a file as UTF-8 may not know that it is text.
        (None, Some(data)) => Some(Document::from_base64("text/plain", data))
            .filter(|utf16| utf16.text().is_some())
            .unwrap_or_else(|| Document::from_base64(media_type, data)),
        (None, None) => {
            return Err(Error::invalid("a resource in the prompt has no text and no blob"));
        }
    };
    Ok(content.with_document(document.with_name(name)))
}

/// A file's path, from `cwd` if it is inside that. Any other URI stays as it is.
fn name_of(uri: &str, cwd: &Path) -> String {
    let Some(path) = uri.strip_prefix("file://") else { return uri.to_owned() };
    let path = percent_decode_str(path).decode_utf8_lossy();
    let path = if cfg!(windows) { path.trim_start_matches('/') } else { &path };
    match Path::new(path).strip_prefix(cwd).ok().and_then(Path::to_str) {
        Some("") => ".",
        inside => inside.unwrap_or(path),
    }
    .to_owned()
}

pub(crate) fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// A document is shown by its name alone, since it can be large and the editor has the file.
pub(crate) fn attachments(content: &Content) -> Vec<Value> {
    let images = content.images().iter().map(|image| match image.as_base64() {
        Some((media_type, data)) => json!({"type": "image", "mimeType": media_type, "data": data}),
        None => json!({"type": "resource_link", "name": "image", "uri": image.url()}),
    });
    let audio = content.audio().iter();
    let audio =
        audio.map(|it| json!({"type": "audio", "mimeType": it.media_type(), "data": it.base64()}));
    let documents = content.documents().iter().filter_map(|document| {
        let name = document.name().unwrap_or(document.media_type());
        (!content.text().contains(name)).then(|| text_block(&format!("\n[{name}]")))
    });
    images.chain(audio).chain(documents).collect()
}
