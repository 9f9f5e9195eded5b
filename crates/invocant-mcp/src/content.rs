//! From a server's result to what the model reads.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use invocant_core::message::Document;
use invocant_core::{Content, Image};
use rmcp::model::{ContentBlock, ResourceContents};
use serde::Deserialize;
use serde_json::Value;

/// An image that a provider refuses would fail every later request of its conversation.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGE_BASE64: usize = 5 << 20;
const MAX_IMAGES: usize = 20;

/// A shorter text costs less than the note that would take its place, and may match by chance.
const MIN_REPEAT_BYTES: usize = 64;

pub(crate) fn convert(blocks: Vec<ContentBlock>, structured: Option<Value>) -> Content {
    let structured = structured.and_then(|value| without_repeats(value, &blocks));
    let mut parts = Parts::default();
    for block in blocks {
        parts.add(block);
    }
    if parts.images_left_out > 0 {
        let count = parts.images_left_out;
        parts
            .texts
            .push(format!("[not shown: {count} more images, over the limit of {MAX_IMAGES}]"));
    }
    parts.texts.extend(structured.map(|value| value.to_string()));
    parts.images.into_iter().fold(parts.texts.join("\n").into(), Content::with_image)
}

/// What structured content adds to the blocks. A server should repeat it in them, but not all do.
fn without_repeats(mut value: Value, blocks: &[ContentBlock]) -> Option<Value> {
    let payloads = Vec::from_iter(blocks.iter().filter_map(payload));
    // SDKs wrap what is not an object in one field, such as `result` or `content`.
    let inner = value.as_object().filter(|it| it.len() == 1).and_then(|it| it.values().next());
    if [Some(&value), inner].into_iter().flatten().any(|it| is_said(it, blocks, &payloads)) {
        return None;
    }
    elide(&mut value, &HashSet::from_iter(payloads));
    Some(value)
}

fn is_said(value: &Value, blocks: &[ContentBlock], payloads: &[&str]) -> bool {
    let says = |text: &&str, value: &Value| {
        value == text || serde_json::from_str::<Value>(text).is_ok_and(|it| it == *value)
    };
    // Python's SDK sends a list item by item.
    let items = value.as_array().filter(|it| !it.is_empty() && it.len() == payloads.len());
    payloads.iter().any(|text| says(text, value))
        || items.is_some_and(|it| payloads.iter().zip(it).all(|(text, item)| says(text, item)))
        || (!blocks.is_empty()
            && Vec::<ContentBlock>::deserialize(value).is_ok_and(|it| it == blocks))
}

/// The parser's limit on nesting limits this recursion.
fn elide(value: &mut Value, shown: &HashSet<&str>) {
    match value {
        Value::String(text) if text.len() >= MIN_REPEAT_BYTES && shown.contains(text.as_str()) => {
            *text = "[as above]".to_owned();
        }
        Value::Array(items) => items.iter_mut().for_each(|item| elide(item, shown)),
        Value::Object(fields) => fields.values_mut().for_each(|field| elide(field, shown)),
        _ => {}
    }
}

/// A block's text or base64.
fn payload(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(text) => Some(&text.text),
        ContentBlock::Image(image) => Some(&image.data),
        ContentBlock::Audio(audio) => Some(&audio.data),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => Some(text),
            ResourceContents::BlobResourceContents { blob, .. } => Some(blob),
            _ => None,
        },
        _ => None,
    }
}

#[derive(Default)]
struct Parts {
    texts: Vec<String>,
    images: Vec<Image>,
    images_left_out: usize,
}

impl Parts {
    fn add(&mut self, block: ContentBlock) {
        match block {
            ContentBlock::Text(text) => self.texts.push(text.text),
            ContentBlock::Image(image) => self.add_bytes(&image.mime_type, &image.data),
            ContentBlock::Audio(audio) => self.add_bytes(&audio.mime_type, &audio.data),
            ContentBlock::ResourceLink(link) => {
                let about = link.description.map(|text| format!(": {text}")).unwrap_or_default();
                self.texts.push(format!("[link to {} at {}{about}]", link.name, link.uri));
            }
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { uri, text, .. } => {
                    self.texts.push(format!("[resource {uri}]\n{text}"));
                }
                ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                    self.texts.push(format!("[resource {uri}]"));
                    self.add_bytes(mime_type.as_deref().unwrap_or("data"), &blob);
                }
                _ => self.texts.push("[not shown: a resource of an unknown kind]".to_owned()),
            },
            _ => self.texts.push("[not shown: content of an unknown kind]".to_owned()),
        }
    }

    fn add_bytes(&mut self, media_type: &str, base64: &str) {
        let Ok(bytes) = BASE64_STANDARD.decode(base64) else {
            return self.texts.push(format!("[not shown: {media_type} that is not valid base64]"));
        };
        let size = bytes.len();
        if IMAGE_TYPES.contains(&media_type) && (1..=MAX_IMAGE_BASE64).contains(&base64.len()) {
            if self.images.len() < MAX_IMAGES {
                self.images.push(Image::from_base64(media_type, base64));
            } else {
                self.images_left_out += 1;
            }
        } else if let Some(utf16) = Document::from_base64(media_type, base64).text() {
            self.texts.push(utf16.to_owned());
        } else if (media_type.starts_with("text/") || media_type == "application/json")
            && let Ok(text) = String::from_utf8(bytes)
        {
            self.texts.push(text);
        } else {
            self.texts.push(format!("[not shown: {media_type}, {size} bytes]"));
        }
    }
}
