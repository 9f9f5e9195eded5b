use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{Audio, Document};

/// Text, and any images, documents and audio that go with it. It converts from a string, an
/// [`Image`], a [`Document`] or [`Audio`].
///
/// ```
/// # use invocant_context::{Content, Image};
/// let message = Content::from("What is this?").with_image(Image::from_url("https://example.com/a.png"));
/// assert_eq!(message.images().len(), 1);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<Image>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    attachments: Option<Box<Attachments>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Attachments {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    documents: Vec<Document>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    audio: Vec<Audio>,
}

impl Content {
    /// Adds an image after those already there.
    #[must_use]
    pub fn with_image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    /// Adds a document after those already there.
    #[must_use]
    pub fn with_document(mut self, document: Document) -> Self {
        self.attachments.get_or_insert_default().documents.push(document);
        self
    }

    /// Adds a recording after those already there.
    #[must_use]
    pub fn with_audio(mut self, audio: Audio) -> Self {
        self.attachments.get_or_insert_default().audio.push(audio);
        self
    }

    /// Replaces the text and keeps the rest.
    #[must_use]
    pub fn with_text(mut self, text: impl Into<String>) -> Self {
        self.text = text.into();
        self
    }

    /// The text, which may be empty.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The images, in order.
    pub fn images(&self) -> &[Image] {
        &self.images
    }

    /// The documents, in order.
    pub fn documents(&self) -> &[Document] {
        self.attachments.as_ref().map_or(&[], |attachments| &attachments.documents)
    }

    /// The recordings, in order.
    pub fn audio(&self) -> &[Audio] {
        self.attachments.as_ref().map_or(&[], |attachments| &attachments.audio)
    }

    /// Whether there is nothing but white space. Providers refuse that from a user.
    pub fn is_blank(&self) -> bool {
        self.images.is_empty() && !self.has_attachments() && self.text.trim_start().is_empty()
    }

    /// Whether there is a document or a recording.
    /// Whether it has a document or audio.
    pub fn has_attachments(&self) -> bool {
        self.attachments.is_some()
    }

    /// The text and the images alone.
    #[must_use]
    pub fn without_attachments(self) -> Self {
        Self { attachments: None, ..self }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self { text, images: Vec::new(), attachments: None }
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Content {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<Image> for Content {
    fn from(image: Image) -> Self {
        Self::default().with_image(image)
    }
}

impl From<Document> for Content {
    fn from(document: Document) -> Self {
        Self::default().with_document(document)
    }
}

impl From<Audio> for Content {
    fn from(audio: Audio) -> Self {
        Self::default().with_audio(audio)
    }
}

/// An image, held as a URL: a `data:` URL for bytes, or one that the provider fetches.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Image {
    url: Arc<str>,
}

impl Image {
    /// An image from its encoded bytes, with a media type such as `image/png`.
    pub fn from_bytes(media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::from_base64(media_type, &BASE64_STANDARD.encode(bytes))
    }

    /// An image from bytes that are in standard base64 already.
    pub fn from_base64(media_type: &str, data: &str) -> Self {
        Self::from_url(&format!("data:{media_type};base64,{data}"))
    }

    /// An image that the provider fetches. Invocant never does.
    pub fn from_url(url: &str) -> Self {
        Self { url: url.into() }
    }

    /// The URL, which is a `data:` URL for an image made from bytes.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The media type and the base64 data, for an image that holds its bytes.
    pub fn as_base64(&self) -> Option<(&str, &str)> {
        self.url.strip_prefix("data:")?.split_once(";base64,")
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_base64() {
            Some((media_type, data)) => write!(f, "Image({media_type}, {} characters)", data.len()),
            None => write!(f, "Image({})", self.url),
        }
    }
}
