//! Documents and audio, which go with a message's text as images do.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// A PDF or a text file for the model to read, from a user or a tool. Cloning it copies no data.
///
/// ```
/// # use invocant_context::Document;
/// # use invocant_context::Content;
/// let terms = Document::from_text("Refunds take five days.").with_name("terms.txt");
/// let message = Content::from("How long do refunds take?").with_document(terms);
/// assert_eq!(message.documents()[0].media_type(), "text/plain");
/// ```
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Document {
    media_type: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<Arc<str>>,
    data: Data,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Data {
    Text(Arc<str>),
    Base64(Arc<str>),
    Url(Arc<str>),
}

impl Document {
    /// A document from a file's bytes, with a media type such as `application/pdf`. One of a
    /// `text/` type is held as text, which every model can read, if it is in UTF-8, or in UTF-16
    /// with a byte order mark.
    pub fn from_bytes(media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        match media_type.starts_with("text/").then(|| str::from_utf8(bytes)) {
            Some(Ok(text)) => Self::new(media_type, Data::Text(text.into())),
            _ => Self::from_base64(media_type, &BASE64_STANDARD.encode(bytes)),
        }
    }

    /// A document from bytes that are in standard base64 already.
    pub fn from_base64(media_type: &str, data: &str) -> Self {
        // These are how the two marks of UTF-16 start in base64.
        let may_be_utf16 =
            is_text(media_type) && (data.starts_with("//") || data.starts_with("/v"));
        let text = may_be_utf16.then(|| from_utf16(&BASE64_STANDARD.decode(data).ok()?)).flatten();
        Self::new(media_type, text.map_or_else(|| Data::Base64(data.into()), Data::Text))
    }

    /// A document of plain text.
    pub fn from_text(text: &str) -> Self {
        Self::new("text/plain", Data::Text(text.into()))
    }

    /// A document that the provider fetches. Invocant never does.
    pub fn from_url(media_type: &str, url: &str) -> Self {
        Self::new(media_type, Data::Url(url.into()))
    }

    fn new(media_type: &str, data: Data) -> Self {
        Self { media_type: media_type.into(), name: None, data }
    }

    /// Sets the file name or title, which the model sees and citations repeat.
    #[must_use]
    pub fn with_name(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The media type, as it was given.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The file name or title.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The text, if the document is held as text.
    pub fn text(&self) -> Option<&str> {
        if let Data::Text(text) = &self.data { Some(text) } else { None }
    }

    /// The bytes in standard base64, if the document is held as bytes.
    pub fn base64(&self) -> Option<&str> {
        if let Data::Base64(data) = &self.data { Some(data) } else { None }
    }

    /// The URL, if the provider is to fetch the document.
    pub fn url(&self) -> Option<&str> {
        if let Data::Url(url) = &self.data { Some(url) } else { None }
    }
}

fn is_text(media_type: &str) -> bool {
    media_type.starts_with("text/")
        || ["json", "xml", "yaml"].iter().any(|it| media_type.ends_with(it))
}

/// Windows saves text this way, and no provider reads it.
fn from_utf16(bytes: &[u8]) -> Option<Arc<str>> {
    let (order, units): (fn([u8; 2]) -> u16, _) = match bytes.as_chunks() {
        ([[0xff, 0xfe], units @ ..], []) => (u16::from_le_bytes, units),
        ([[0xfe, 0xff], units @ ..], []) => (u16::from_be_bytes, units),
        _ => return None,
    };
    let text = String::from_utf16(&Vec::from_iter(units.iter().copied().map(order))).ok()?;
    // UTF-32 starts with the same mark, and would read as text with a NUL after each letter.
    (!text.contains('\0')).then(|| text.into())
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Document");
        fields.field("media_type", &self.media_type).field("name", &self.name);
        fields.finish_non_exhaustive()
    }
}

/// A recording for the model to hear, from a user or a tool. Cloning it copies no data.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Audio {
    media_type: Arc<str>,
    base64: Arc<str>,
}

impl Audio {
    /// A recording from a file's bytes, with a media type such as `audio/wav` or `audio/mpeg`.
    pub fn from_bytes(media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::from_base64(media_type, &BASE64_STANDARD.encode(bytes))
    }

    /// A recording from bytes that are in standard base64 already.
    pub fn from_base64(media_type: &str, data: &str) -> Self {
        Self { media_type: media_type.into(), base64: data.into() }
    }

    /// The media type, as it was given.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The bytes in standard base64.
    pub fn base64(&self) -> &str {
        &self.base64
    }
}

impl fmt::Debug for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Audio({}, {} characters)", self.media_type, self.base64.len())
    }
}
