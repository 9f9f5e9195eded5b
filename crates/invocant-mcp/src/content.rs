//! From a server's result to what the model reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use invocant_core::{Content, Image};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

/// An image that a provider refuses would fail every later request of its conversation.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGE_BASE64: usize = 5 << 20;

pub(crate) fn convert(result: CallToolResult) -> Content {
    let mut parts = Parts::default();
    for block in result.content {
        parts.add(block);
    }
    // A server should repeat its structured content as text, but not all do.
    if let Some(value) = result.structured_content
        && !is_repeated(&value, &parts.texts)
    {
        parts.texts.push(value.to_string());
    }
    parts.images.into_iter().fold(parts.texts.join("\n").into(), Content::with_image)
}

fn is_repeated(value: &Value, texts: &[String]) -> bool {
    let says = |text: &String, value: &Value| {
        value == text || serde_json::from_str::<Value>(text).is_ok_and(|it| it == *value)
    };
    // Python's SDK puts what is not an object under `result`, and sends a list item by item.
    let inner = value.as_object().filter(|it| it.len() == 1).and_then(|it| it.get("result"));
    let items =
        inner.and_then(Value::as_array).filter(|it| !it.is_empty() && it.len() == texts.len());
    texts.iter().any(|text| says(text, value) || inner.is_some_and(|inner| says(text, inner)))
        || items.is_some_and(|items| texts.iter().zip(items).all(|(text, item)| says(text, item)))
}

#[derive(Default)]
struct Parts {
    texts: Vec<String>,
    images: Vec<Image>,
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
            self.images.push(Image::from_base64(media_type, base64));
        } else if (media_type.starts_with("text/") || media_type == "application/json")
            && let Ok(text) = String::from_utf8(bytes)
        {
            self.texts.push(text);
        } else {
            self.texts.push(format!("[not shown: {media_type}, {size} bytes]"));
        }
    }
}
