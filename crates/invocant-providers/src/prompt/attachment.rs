//! Images, documents and audio. Their bytes decide what they are, since labels are often wrong.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use imagesize::{Compression, ImageType};
use invocant_core::message::{Audio, Document, File};
use invocant_core::{Content, Image};
use serde::{Serialize, Serializer};

use crate::dialect::Attachments;

const PDF: &str = "application/pdf";
/// How much base64 is decoded to find an image's size. A JPEG may have much metadata before it.
const HEAD_LENGTHS: [usize; 3] = [256, 64 << 10, 1 << 20];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Image,
    Pdf,
    Text,
    Audio,
    /// A document of any other type, which no request holds.
    Other,
}

pub(crate) enum Data<'a> {
    Base64(&'a str),
    Url(&'a str),
    Text(Cow<'a, str>),
}

impl Data<'_> {
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Base64(text) | Self::Url(text) => text,
            Self::Text(text) => text,
        }
    }
}

pub(crate) struct Attachment<'a> {
    pub(crate) kind: Kind,
    /// Empty for an image at a URL.
    pub(crate) media_type: &'a str,
    pub(crate) data: Data<'a>,
    pub(crate) name: Option<&'a str>,
    /// The pixels of an image's longer side, or 0 if that is not known.
    pub(super) side: usize,
    /// Whether the conversation holds it as a document, and so counts it as one.
    pub(super) is_document: bool,
    /// It is not loaded if the model has said that it is [not sent](super::unsent).
    pub(super) file: Option<&'a File>,
}

/// An attachment's own URL, or a `data:` URL that is written straight into the request.
pub(crate) struct Url<'a>(&'a Attachment<'a>);

impl fmt::Display for Url<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.data {
            Data::Base64(data) => write!(f, "data:{};base64,{data}", self.0.media_type),
            other => f.write_str(other.as_str()),
        }
    }
}

impl Serialize for Url<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'a> Attachment<'a> {
    pub(super) fn all_of(content: &'a Content) -> impl Iterator<Item = Self> {
        let images = content.images().iter().map(Self::image);
        let documents = content.documents().iter().map(Self::document);
        images.chain(documents).chain(content.audio().iter().map(Self::audio))
    }

    fn new(kind: Kind, media_type: &'a str, data: Data<'a>) -> Self {
        Self { kind, media_type, data, name: None, side: 0, is_document: false, file: None }
    }

    /// The image, PDF or recording that `file` says it is, without a look at its bytes.
    pub(super) fn by_label(file: &'a File) -> Option<Self> {
        let kind = match file.media_type() {
            _ if file.is_textual() => return None,
            PDF => Kind::Pdf,
            label if label.starts_with("image/") => Kind::Image,
            label if label.starts_with("audio/") => Kind::Audio,
            _ => return None,
        };
        Some(Self { file: Some(file), ..Self::new(kind, file.media_type(), Data::Base64("")) })
    }

    fn unread(file: Option<&'a File>) -> Option<Self> {
        file.filter(|file| !file.is_loaded()).and_then(Self::by_label)
    }

    fn image(image: &'a Image) -> Self {
        let read = Self::unread(image.file()).unwrap_or_else(|| match image.as_base64() {
            Some((label, data)) => {
                Self::sniff(data).unwrap_or(Self::new(Kind::Image, label, Data::Base64(data)))
            }
            None => Self::new(Kind::Image, "", Data::Url(image.url())),
        });
        Self { file: image.file(), ..read }
    }

    fn document(document: &'a Document) -> Self {
        let label = document.media_type();
        let kind = if label == PDF { Kind::Pdf } else { Kind::Other };
        let text = |text| Self::new(Kind::Text, "text/plain", Data::Text(text));
        let read = match (document.text(), document.base64()) {
            (Some(plain), _) => text(plain.into()),
            (_, Some(data)) => Self::sniff(data)
                .or_else(|| Some(text(decode_text(document.file()?, data)?.into())))
                .unwrap_or(Self::new(kind, label, Data::Base64(data))),
            _ => Self::unread(document.file()).unwrap_or(Self::new(
                kind,
                label,
                Data::Url(document.url().unwrap_or_default()),
            )),
        };
        Self { name: document.name(), is_document: true, file: document.file(), ..read }
    }

    fn audio(audio: &'a Audio) -> Self {
        let media_type = match (&head(audio.base64(), HEAD_LENGTHS[0])[..], audio.media_type()) {
            ([b'R', b'I', b'F', b'F', ..], _) | (_, "audio/x-wav" | "audio/wave") => "audio/wav",
            ([b'I', b'D', b'3', ..], _) | (_, "audio/mp3") => "audio/mpeg",
            (_, label) => label,
        };
        Self {
            file: audio.file(),
            ..Self::new(Kind::Audio, media_type, Data::Base64(audio.base64()))
        }
    }

    /// The PDF or the image that `data` starts as, if it is either.
    fn sniff(data: &'a str) -> Option<Self> {
        let start = head(data, HEAD_LENGTHS[0]);
        if start.starts_with(b"%PDF-") {
            return Some(Self::new(Kind::Pdf, PDF, Data::Base64(data)));
        }
        let media_type = match imagesize::image_type(&start).ok()? {
            ImageType::Png => "image/png",
            ImageType::Jpeg => "image/jpeg",
            ImageType::Gif => "image/gif",
            ImageType::Webp => "image/webp",
            ImageType::Tiff => "image/tiff",
            ImageType::Heif(Compression::Av1) => "image/avif",
            ImageType::Heif(_) => "image/heic",
            _ => return None,
        };
        // The other formats go to no server that limits their size.
        let has_size = !matches!(media_type, "image/tiff" | "image/avif" | "image/heic");
        let mut lengths = HEAD_LENGTHS.iter().filter(|_| has_size);
        let size = lengths.find_map(|&length| imagesize::blob_size(&head(data, length)).ok());
        let side = size.map_or(0, |size| size.width.max(size.height));
        Some(Self { side, ..Self::new(Kind::Image, media_type, Data::Base64(data)) })
    }

    /// The bytes that it adds to a request.
    pub(super) fn size(&self) -> usize {
        match (&self.data, self.file) {
            (Data::Base64(_), Some(file)) => {
                // The size may be one that damaged JSON claims, and sums of it must not overflow.
                u32::try_from(file.size().div_ceil(3).saturating_mul(4)).unwrap_or(u32::MAX)
                    as usize
            }
            (data, _) => data.as_str().len(),
        }
    }

    /// What it is, in the words of an event.
    pub(super) fn what(&self) -> &'static str {
        match self.kind {
            Kind::Image => "an image",
            Kind::Audio => "audio",
            _ => "a document",
        }
    }

    /// Why a server with these rules would refuse it, if it would.
    pub(super) fn refusal(&self, rules: &Attachments) -> Option<&'static str> {
        let is_listed =
            |types: Option<&[&str]>| types.is_none_or(|all| all.contains(&self.media_type));
        let is_over = |limit: Option<usize>, size| limit.is_some_and(|limit| size > limit);
        Some(match (self.kind, &self.data) {
            (Kind::Text, _) => return None,
            (Kind::Other, _) => "the model reads only documents that are PDF or text",
            (Kind::Image, _) if rules.refuses_images => "the model does not see images",
            (Kind::Pdf, _) if rules.refuses_pdfs => "the model does not read PDFs",
            (Kind::Audio, _) if rules.refuses_audio => "the model does not hear audio",
            _ if self.size() == 0 => "it is empty",
            (kind, Data::Url(url)) => {
                let is_fetched = url.starts_with(rules.url_prefix)
                    && !(kind == Kind::Pdf && rules.refuses_pdf_urls);
                return (!is_fetched).then_some("the server does not fetch such a URL");
            }
            (Kind::Image, _) if !is_listed(rules.image_types) => {
                "the server does not take its format"
            }
            (Kind::Audio, _) if !is_listed(rules.audio_types) => {
                "the server does not take its format"
            }
            (Kind::Image, _) if is_over(rules.max_image_side, self.side) => {
                "it is wider or taller than the server allows"
            }
            (Kind::Image, _) if is_over(rules.max_image_bytes, self.size()) => {
                "it is larger than the server allows"
            }
            _ if is_over(rules.max_total_bytes, self.size()) => {
                "it is larger than the server allows"
            }
            _ => return None,
        })
    }

    /// How a line of text that stands in for it starts, such as `Document "a.pdf"`.
    pub(super) fn label(&self) -> String {
        let kind = match self.kind {
            Kind::Image => "Image",
            Kind::Audio => "Audio",
            _ => "Document",
        };
        match (self.name, &self.data) {
            (Some(name), _) => format!("{kind} {name:?}"),
            (None, Data::Url(url)) if url.starts_with("http") => format!("{kind} at {url}"),
            _ => kind.to_owned(),
        }
    }

    pub(crate) fn url(&self) -> Url<'_> {
        Url(self)
    }

    /// Its media type. An image at a URL has none, so the URL's extension stands in.
    pub(crate) fn media_type_or_guess(&self) -> &str {
        if !self.media_type.is_empty() {
            return self.media_type;
        }
        let path = self.data.as_str().split(['?', '#']).next().unwrap_or_default();
        match path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "png" => "image/png",
            "gif" => "image/gif",
            "webp" => "image/webp",
            _ => "image/jpeg",
        }
    }
}

/// The bytes of the first `length` characters, or none if those are not base64.
fn head(data: &str, length: usize) -> Vec<u8> {
    BASE64_STANDARD.decode(&data.as_bytes()[..data.len().min(length)]).unwrap_or_default()
}

fn decode_text(file: &File, data: &str) -> Option<String> {
    String::from_utf8(file.is_textual().then(|| BASE64_STANDARD.decode(data))?.ok()?).ok()
}
