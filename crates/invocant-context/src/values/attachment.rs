//! Images, documents and audio, which go with a message's text.
//!
//! Each has its bytes in its serde form while they are loaded, and otherwise names its [`File`].

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::file::{File, utf16_text};

/// Where an attachment's bytes are.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Data {
    File(File),
    Url(Arc<str>),
    /// What was given as base64 and is not. It stays as it came, for the provider to judge.
    Undecodable(Arc<str>),
}

/// The serde form of [`Data`]. An image has it as its only field, and a document as its `data`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form<'a> {
    Text(Cow<'a, str>),
    Base64(Cow<'a, str>),
    Url(Cow<'a, str>),
    File(File),
}

impl Data {
    fn of_base64(media_type: &str, data: &str) -> Self {
        File::of_base64(media_type, data).map_or_else(|| Self::Undecodable(data.into()), Self::File)
    }

    fn file(&self) -> Option<&File> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    fn base64(&self) -> Option<&str> {
        if let Self::Undecodable(data) = self { Some(data) } else { self.file()?.base64() }
    }

    fn unload(&mut self) {
        if let Self::File(file) = self {
            *file = file.without_bytes();
        }
    }
}

/// An image: its bytes, or a URL that the provider fetches. Cloning it copies no data.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Image(Data);

impl Image {
    /// An image from its encoded bytes, with a media type such as `image/png`.
    pub fn from_bytes(media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::of_file(File::of_bytes(media_type, bytes.as_ref()))
    }

    /// An image from bytes that are in standard base64 already.
    pub fn from_base64(media_type: &str, data: &str) -> Self {
        let as_it_came = || Data::Url(format!("data:{media_type};base64,{data}").into());
        Self(File::of_base64(media_type, data).map_or_else(as_it_came, Data::File))
    }

    /// An image that the provider fetches. Invocant never does.
    pub fn from_url(url: &str) -> Self {
        match split_data_url(url) {
            Some((media_type, data)) => Self::from_base64(media_type, data),
            None => Self(Data::Url(url.into())),
        }
    }

    pub(super) fn of_file(file: File) -> Self {
        Self(Data::File(file))
    }

    /// The URL, which is a `data:` URL for an image made from bytes. It is empty while the image's
    /// [file](Self::file) is not loaded.
    pub fn url(&self) -> &str {
        match &self.0 {
            Data::File(file) => file.url().unwrap_or_default(),
            Data::Url(url) | Data::Undecodable(url) => url,
        }
    }

    /// The media type and the base64 data, for an image that holds its bytes.
    pub fn as_base64(&self) -> Option<(&str, &str)> {
        split_data_url(self.url())
    }

    /// Its file, if it was made from bytes.
    pub fn file(&self) -> Option<&File> {
        self.0.file()
    }

    pub(super) fn unload(&mut self) {
        self.0.unload();
    }
}

fn split_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}

impl Serialize for Image {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.file().filter(|file| file.url().is_none()) {
            Some(file) => Form::File(file.clone()).serialize(serializer),
            None => Form::Url(self.url().into()).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Image {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            url: Option<String>,
            file: Option<File>,
        }
        let Fields { url, file } = Fields::deserialize(deserializer)?;
        let image = url.as_deref().map(Self::from_url).or(file.map(Self::of_file));
        image.ok_or_else(|| de::Error::missing_field("url"))
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.as_base64(), self.file()) {
            (Some((media_type, data)), _) => {
                write!(f, "Image({media_type}, {} characters)", data.len())
            }
            (None, Some(file)) => write!(f, "Image({file:?})"),
            (None, None) => write!(f, "Image({})", self.url()),
        }
    }
}

/// A PDF or a text file for the model to read, from a user or a tool. Cloning it copies no data.
///
/// ```
/// # use invocant_context::Document;
/// # use invocant_context::Content;
/// let terms = Document::from_text("Refunds take five days.").with_name("terms.txt");
/// let message = Content::from("How long do refunds take?").with_document(terms);
/// assert_eq!(message.documents()[0].media_type(), "text/plain");
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Document {
    media_type: Arc<str>,
    name: Option<Arc<str>>,
    data: Data,
}

#[derive(Serialize, Deserialize)]
struct DocumentForm<'a> {
    media_type: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<Arc<str>>,
    data: Form<'a>,
}

impl Document {
    /// A document from a file's bytes, with a media type such as `application/pdf`. One of a
    /// `text/` type is held as text, which every model can read, if it is in UTF-8, or in UTF-16
    /// with a byte order mark.
    pub fn from_bytes(media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::of_file(File::new(media_type, bytes))
    }

    /// A document from bytes that are in standard base64 already.
    pub fn from_base64(media_type: &str, data: &str) -> Self {
        match utf16_text(media_type, data) {
            Some(text) => Self::of_file(File::of_text(media_type, text)),
            None => Self::new(media_type, Data::of_base64(media_type, data)),
        }
    }

    /// A document of plain text.
    pub fn from_text(text: &str) -> Self {
        Self::of_file(File::of_text("text/plain", text.into()))
    }

    /// A document that the provider fetches. Invocant never does.
    pub fn from_url(media_type: &str, url: &str) -> Self {
        Self::new(media_type, Data::Url(url.into()))
    }

    pub(super) fn of_file(file: File) -> Self {
        Self { media_type: file.media_type().into(), name: None, data: Data::File(file) }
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

    /// The text, if the document is held as text and its [file](Self::file) is loaded.
    pub fn text(&self) -> Option<&str> {
        self.file()?.text()
    }

    /// The bytes in standard base64, if the document is held as bytes and they are loaded.
    pub fn base64(&self) -> Option<&str> {
        self.data.base64()
    }

    /// The URL, if the provider is to fetch the document.
    pub fn url(&self) -> Option<&str> {
        if let Data::Url(url) = &self.data { Some(url) } else { None }
    }

    /// Its file, if it was made from bytes or text.
    pub fn file(&self) -> Option<&File> {
        self.data.file()
    }

    pub(super) fn unload(&mut self) {
        self.data.unload();
    }
}

impl Serialize for Document {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let data = match &self.data {
            Data::File(file) => match (file.text(), file.base64()) {
                (Some(text), _) => Form::Text(text.into()),
                (_, Some(data)) => Form::Base64(data.into()),
                _ => Form::File(file.clone()),
            },
            Data::Url(url) => Form::Url(Cow::Borrowed(url)),
            Data::Undecodable(data) => Form::Base64(Cow::Borrowed(data)),
        };
        let (media_type, name) = (self.media_type.clone(), self.name.clone());
        DocumentForm { media_type, name, data }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let DocumentForm { media_type, name, data } = DocumentForm::deserialize(deserializer)?;
        let data = match data {
            Form::Text(text) => Data::File(File::of_text(&media_type, text.into_owned())),
            Form::Base64(data) => Data::of_base64(&media_type, &data),
            Form::Url(url) => Data::Url(url.into()),
            Form::File(file) => Data::File(file),
        };
        Ok(Self { media_type, name, data })
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Document");
        fields.field("media_type", &self.media_type).field("name", &self.name);
        fields.finish_non_exhaustive()
    }
}

/// A recording for the model to hear, from a user or a tool. Cloning it copies no data.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Audio {
    media_type: Arc<str>,
    data: Data,
}

#[derive(Serialize, Deserialize)]
struct AudioForm<'a> {
    media_type: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    base64: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<File>,
}

impl Audio {
    /// A recording from a file's bytes, with a media type such as `audio/wav` or `audio/mpeg`.
    pub fn from_bytes(media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::of_file(File::of_bytes(media_type, bytes.as_ref()))
    }

    /// A recording from bytes that are in standard base64 already.
    pub fn from_base64(media_type: &str, data: &str) -> Self {
        Self { media_type: media_type.into(), data: Data::of_base64(media_type, data) }
    }

    pub(super) fn of_file(file: File) -> Self {
        Self { media_type: file.media_type().into(), data: Data::File(file) }
    }

    /// The media type, as it was given.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The bytes in standard base64. This is empty while its [file](Self::file) is not loaded.
    pub fn base64(&self) -> &str {
        self.data.base64().unwrap_or_default()
    }

    /// Its file, unless it was made from text that is not base64.
    pub fn file(&self) -> Option<&File> {
        self.data.file()
    }

    pub(super) fn unload(&mut self) {
        self.data.unload();
    }
}

impl Serialize for Audio {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let base64 = self.data.base64().map(Cow::Borrowed);
        let file = self.file().filter(|_| base64.is_none()).cloned();
        AudioForm { media_type: self.media_type.clone(), base64, file }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Audio {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let AudioForm { media_type, base64, file } = AudioForm::deserialize(deserializer)?;
        let data = base64.map(|data| Data::of_base64(&media_type, &data)).or(file.map(Data::File));
        Ok(Self { media_type, data: data.ok_or_else(|| de::Error::missing_field("base64"))? })
    }
}

impl fmt::Debug for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Audio({}, {} characters)", self.media_type, self.base64().len())
    }
}
