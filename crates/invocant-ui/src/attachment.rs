//! The files of a message, from a client and back to it.

use std::mem;

use base64::prelude::{BASE64_STANDARD, Engine};
use invocant_core::message::{self, Document};
use invocant_core::{Content, Image};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::Error;
use crate::json;

const MAX_PARTS: usize = 256;

pub(crate) struct File {
    pub(crate) media_type: String,
    pub(crate) name: Option<String>,
    pub(crate) data: Data,
}

pub(crate) enum Data {
    Base64(String),
    Url(String),
    /// The id of a file that is in the store, and has not been given a URL yet.
    Stored(String),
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
        let file = |stored: Option<&message::File>,
                    media_type: &str,
                    name: Option<&str>,
                    url: Option<&str>| {
            let data = match stored.map(|file| (file, file.to_bytes())) {
                Some((_, Some(bytes))) => Data::Base64(BASE64_STANDARD.encode(bytes)),
                Some((file, None)) => Data::Stored(file.id().to_owned()),
                None => Data::Url(url.unwrap_or_default().to_owned()),
            };
            let media_type = stored.map_or(media_type, message::File::media_type).to_owned();
            Self { media_type, name: name.map(str::to_owned), data }
        };
        let images =
            content.images().iter().map(|it| file(it.file(), "image/*", None, Some(it.url())));
        let documents = content
            .documents()
            .iter()
            .map(|it| file(it.file(), it.media_type(), it.name(), it.url()));
        let audio = content.audio().iter().map(|it| file(it.file(), it.media_type(), None, None));
        images.chain(documents).chain(audio).collect()
    }

    pub(crate) fn url(&self) -> String {
        match &self.data {
            Data::Base64(data) => format!("data:{};base64,{data}", self.media_type),
            Data::Url(url) | Data::Stored(url) => url.clone(),
        }
    }

    pub(crate) fn add_to(self, content: Content) -> Result<Content, Error> {
        let (label, name) = (label(&self.media_type), self.name.as_deref());
        match &self.data {
            Data::Base64(data) => {
                let bytes = BASE64_STANDARD.decode(data).unwrap_or_default();
                Ok(content.with_file(of_bytes(label, &bytes)?, name))
            }
            _ if label.starts_with("image/") => {
                Ok(content.with_image(Image::from_url(&self.url())))
            }
            _ => Ok(content.with_document(
                name.into_iter().fold(Document::from_url(label, &self.url()), Document::with_name),
            )),
        }
    }
}

/// A file from what a browser has sent.
pub(crate) fn of_bytes(labelled: &str, bytes: &[u8]) -> Result<message::File, Error> {
    match bytes {
        [] => Err(Error::invalid("A file is empty, or not in base64.")),
        _ => Ok(message::File::new(media_type(label(labelled), bytes), bytes)),
    }
}

/// A client's media type without its parameters, if it is one at all.
fn label(media_type: &str) -> &str {
    let label = media_type.split(';').next().unwrap_or_default().trim();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/+-._*".contains(&byte);
    let is_valid = label.len() < 128 && label.contains('/') && label.bytes().all(is_plain);
    if is_valid { label } else { "application/octet-stream" }
}

/// A browser labels a file by its name, so TypeScript comes as a video and Markdown as nothing. The
/// label counts only where the bytes do not say what they are.
fn media_type<'a>(label: &'a str, bytes: &[u8]) -> &'a str {
    let is_text = || !bytes.contains(&0) && str::from_utf8(bytes).is_ok();
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        [b'%', b'P', b'D', b'F', b'-', ..] => "application/pdf",
        _ if label.starts_with("text/") => label,
        // The marks of UTF-16. The first can also start an MP3.
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] if !label.starts_with("audio/") => "text/plain",
        _ if is_text() => "text/plain",
        _ => label,
    }
}

/// One part of a user's message.
pub(crate) enum Part {
    Text(String),
    File(File),
    /// The application's own data, which is for its page.
    Other,
}

/// A message from the array of its parts. Several texts become paragraphs.
pub(crate) fn message<'a, T: Deserialize<'a>>(
    parts: &'a RawValue,
    read: impl Fn(T) -> Result<Part, Error>,
) -> Result<Content, Error> {
    let (mut texts, mut content, mut count) = (Vec::new(), Content::default(), 0);
    json::for_each(parts, |part| {
        count += 1;
        match read(part)? {
            _ if count > MAX_PARTS => {
                return Err(Error::invalid(format!(
                    "A message can have at most {MAX_PARTS} parts."
                )));
            }
            Part::Text(text) => texts.push(text),
            Part::File(file) => content = file.add_to(mem::take(&mut content))?,
            Part::Other => {}
        }
        Ok(())
    })?;
    Ok(content.with_text(texts.join("\n\n")))
}

/// The addresses that a provider would fetch for `content`.
pub(crate) fn urls(content: &Content) -> impl Iterator<Item = &str> {
    let images = content.images().iter().filter(|image| image.file().is_none());
    images.map(Image::url).chain(content.documents().iter().filter_map(Document::url))
}
