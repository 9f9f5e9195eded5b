//! The files of a message, from a client and back to it.

use base64::prelude::{BASE64_STANDARD, Engine};
use invocant_core::message::{Audio, Document};
use invocant_core::{Content, Image};

use crate::error::Error;

pub(crate) struct File {
    pub(crate) media_type: String,
    pub(crate) name: Option<String>,
    pub(crate) data: Data,
}

pub(crate) enum Data {
    Base64(String),
    Url(String),
}

impl Data {
    pub(crate) fn from_url(url: String) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((_, data)) => Self::Base64(data.to_owned()),
            None => Self::Url(url),
        }
    }
}

impl File {
    /// The images, documents and recordings of `content`.
    pub(crate) fn all_of(content: &Content) -> Vec<Self> {
        let file = |media_type: &str, name: Option<&str>, data| Self {
            media_type: media_type.to_owned(),
            name: name.map(str::to_owned),
            data,
        };
        let images = content.images().iter().map(|image| match image.as_base64() {
            Some((media_type, data)) => file(media_type, None, Data::Base64(data.to_owned())),
            None => file("image/*", None, Data::Url(image.url().to_owned())),
        });
        let documents = content.documents().iter().map(|document| {
            let data = match (document.url(), document.base64()) {
                (Some(url), _) => Data::Url(url.to_owned()),
                (_, Some(data)) => Data::Base64(data.to_owned()),
                _ => Data::Base64(BASE64_STANDARD.encode(document.text().unwrap_or_default())),
            };
            file(document.media_type(), document.name(), data)
        });
        let audio = content.audio().iter();
        let audio = audio
            .map(|audio| file(audio.media_type(), None, Data::Base64(audio.base64().to_owned())));
        images.chain(documents).chain(audio).collect()
    }

    pub(crate) fn url(&self) -> String {
        match &self.data {
            Data::Base64(data) => format!("data:{};base64,{data}", self.media_type),
            Data::Url(url) => url.clone(),
        }
    }

    /// A file that no provider could take is refused here, since once it is saved it would be sent
    /// with every later message.
    pub(crate) fn add_to(self, content: Content) -> Result<Content, Error> {
        let media_type = self.media_type.split(';').next().unwrap_or_default().trim();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/+-._*".contains(&byte);
        let kind = media_type.split_once('/').filter(|_| media_type.bytes().all(is_plain));
        let (kind, _) = kind.ok_or_else(|| Error::invalid("A file has no valid media type."))?;
        let document = match (kind, self.data) {
            ("video", _) => return Err(Error::invalid("Videos cannot be attached.")),
            ("image", Data::Url(url)) => return Ok(content.with_image(Image::from_url(&url))),
            ("audio", Data::Url(_)) => {
                return Err(Error::invalid("A recording must be sent as data."));
            }
            (_, Data::Url(url)) => Document::from_url(media_type, &url),
            (_, Data::Base64(data)) => {
                let bytes = BASE64_STANDARD.decode(&data).ok().filter(|bytes| !bytes.is_empty());
                let bytes =
                    bytes.ok_or_else(|| Error::invalid("A file is empty, or not in base64."))?;
                match kind {
                    "image" => return Ok(content.with_image(Image::from_base64(media_type, &data))),
                    "audio" => return Ok(content.with_audio(Audio::from_base64(media_type, &data))),
                    _ => Document::from_bytes(media_type, bytes),
                }
            }
        };
        Ok(content
            .with_document(self.name.as_deref().into_iter().fold(document, Document::with_name)))
    }
}

/// A message from its parts. Several texts become paragraphs.
pub(crate) fn message(texts: Vec<String>, files: Vec<File>) -> Result<Content, Error> {
    files.into_iter().try_fold(texts.join("\n\n").into(), |content, file| file.add_to(content))
}

/// The addresses that a provider would fetch for `content`.
pub(crate) fn urls(content: &Content) -> impl Iterator<Item = &str> {
    let images = content.images().iter().filter(|image| image.as_base64().is_none());
    images.map(Image::url).chain(content.documents().iter().filter_map(Document::url))
}
