use serde::{Deserialize, Serialize};

use super::{Audio, Document, File, Image};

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

    /// Adds a file as an image, a recording or a document, by its media type. Only a document has
    /// a [name](Document::with_name).
    #[must_use]
    pub fn with_file(self, file: File, name: Option<&str>) -> Self {
        match file.media_type().split_once('/').filter(|_| !file.is_text()) {
            Some(("image", _)) => self.with_image(Image::of_file(file)),
            Some(("audio", _)) => self.with_audio(Audio::of_file(file)),
            _ => self
                .with_document(name.into_iter().fold(Document::of_file(file), Document::with_name)),
        }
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
    #[inline]
    pub fn images(&self) -> &[Image] {
        &self.images
    }

    /// The documents, in order.
    #[inline]
    pub fn documents(&self) -> &[Document] {
        self.attachments.as_ref().map_or(&[], |attachments| &attachments.documents)
    }

    /// The recordings, in order.
    #[inline]
    pub fn audio(&self) -> &[Audio] {
        self.attachments.as_ref().map_or(&[], |attachments| &attachments.audio)
    }

    /// The files of its images, documents and recordings, in that order.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        let images = self.images.iter().filter_map(Image::file);
        let documents = self.documents().iter().filter_map(Document::file);
        images.chain(documents).chain(self.audio().iter().filter_map(Audio::file))
    }

    /// The same content, with each file [not loaded](File::without_bytes).
    #[must_use]
    pub fn without_bytes(mut self) -> Self {
        self.images.iter_mut().for_each(Image::unload);
        if let Some(attachments) = &mut self.attachments {
            attachments.documents.iter_mut().for_each(Document::unload);
            attachments.audio.iter_mut().for_each(Audio::unload);
        }
        self
    }

    /// Whether there is nothing but white space. Providers refuse that from a user.
    pub fn is_blank(&self) -> bool {
        self.images.is_empty() && self.attachments.is_none() && self.text.trim_start().is_empty()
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
