//! The bytes of an image, a document or a recording, which a store can keep apart from the messages.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How much base64 is decoded at a time to find an id. It is a multiple of four.
const PIECE_LENGTH: usize = 64 * 1024;

/// The bytes of an image, a document or a recording, with their media type. Cloning it copies no data.
///
/// One that comes from a store may not be [loaded](Self::is_loaded), and then only names the bytes.
/// It is equal to the same file with its bytes. The serde form is that name alone.
///
/// ```
/// # use invocant_context::{Content, File};
/// let file = File::new("application/pdf", b"%PDF-1.7");
/// assert_eq!(file.without_bytes(), file);
/// let message = Content::from("Sum this up.").with_file(file, Some("terms.pdf"));
/// assert_eq!(message.documents()[0].name(), Some("terms.pdf"));
/// ```
#[derive(Clone)]
pub struct File(Arc<Inner>);

struct Inner {
    media_type: Box<str>,
    is_text: bool,
    size: u64,
    /// It is worked out when it is first needed, which without a store is never.
    id: OnceLock<String>,
    /// The text itself, or else a `data:` URL, since those are the forms that a request needs.
    held: OnceLock<String>,
}

impl File {
    /// A file with a media type such as `image/png`. One of a `text/` type is held as text, which
    /// every model can read, if it is in UTF-8, or in UTF-16 with a byte order mark.
    pub fn new(media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        if media_type.starts_with("text/")
            && let Ok(text) = str::from_utf8(bytes)
        {
            return Self::of_text(media_type, text.into());
        }
        match is_text(media_type).then(|| from_utf16(bytes)).flatten() {
            Some(text) => Self::of_text(media_type, text),
            None => Self::of_bytes(media_type, bytes),
        }
    }

    pub(super) fn of_text(media_type: &str, text: String) -> Self {
        Self::loaded(media_type, true, text.len(), text)
    }

    pub(super) fn of_bytes(media_type: &str, bytes: &[u8]) -> Self {
        Self::loaded(media_type, false, bytes.len(), data_url(media_type, bytes))
    }

    /// `None` unless encoding the bytes gives `data` again, so that nothing is lost in a store.
    pub(super) fn of_base64(media_type: &str, data: &str) -> Option<Self> {
        let (body, end) = data.as_bytes().split_at(data.len().saturating_sub(4));
        let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() | (*byte == b'+') | (*byte == b'/');
        if !data.len().is_multiple_of(4) || !body.iter().all(is_digit) {
            return None;
        }
        let size = body.len() / 4 * 3 + BASE64_STANDARD.decode(end).ok()?.len();
        Some(Self::loaded(
            media_type,
            false,
            size,
            ["data:", media_type, ";base64,", data].concat(),
        ))
    }

    fn loaded(media_type: &str, is_text: bool, size: usize, held: String) -> Self {
        let (media_type, size) = (media_type.into(), size as u64);
        Self(Arc::new(Inner { media_type, is_text, size, id: OnceLock::new(), held: held.into() }))
    }

    /// Names it in each session that has it. This is the SHA-256 of the media type's length in eight
    /// bytes, the type and the bytes, as 64 hexadecimal digits.
    pub fn id(&self) -> &str {
        self.0.id.get_or_init(|| {
            let mut hash = hmac_sha256::Hash::new();
            hash.update((self.media_type().len() as u64).to_be_bytes());
            hash.update(self.media_type());
            hash.update(self.text().unwrap_or_default());
            for piece in self.base64().unwrap_or_default().as_bytes().chunks(PIECE_LENGTH) {
                hash.update(BASE64_STANDARD.decode(piece).unwrap_or_default());
            }
            hash.finalize().iter().fold(String::with_capacity(64), |mut id, byte| {
                _ = write!(id, "{byte:02x}");
                id
            })
        })
    }

    /// The media type, as it was given.
    pub fn media_type(&self) -> &str {
        &self.0.media_type
    }

    /// The number of its bytes, whether or not they are loaded.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Whether a model reads it as text.
    pub fn is_text(&self) -> bool {
        self.0.is_text
    }

    /// Whether it is text, or of a type such as JSON's that a provider sends as text if it is UTF-8.
    pub fn is_textual(&self) -> bool {
        self.is_text() || is_text(self.media_type())
    }

    /// Whether its bytes are in memory.
    pub fn is_loaded(&self) -> bool {
        self.0.held.get().is_some()
    }

    /// A copy of its bytes, if they are loaded.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        self.text().map(Vec::from).or_else(|| BASE64_STANDARD.decode(self.base64()?).ok())
    }

    /// The same file, not loaded. That is enough for a message to a session that has the file.
    #[must_use]
    pub fn without_bytes(&self) -> Self {
        self.name().into()
    }

    /// For stores: loads it, and all its clones, with the bytes that were kept under its id. If they
    /// have another size, or are not the text that it is said to be, it stays as it is.
    pub fn load(&self, bytes: Vec<u8>) {
        let held = match self.is_text() {
            _ if bytes.len() as u64 != self.size() => None,
            true => String::from_utf8(bytes).ok(),
            false => Some(data_url(self.media_type(), &bytes)),
        };
        drop(held.map(|held| self.0.held.set(held)));
    }

    pub(super) fn text(&self) -> Option<&str> {
        self.0.held.get().filter(|_| self.is_text()).map(String::as_str)
    }

    pub(super) fn url(&self) -> Option<&str> {
        self.0.held.get().filter(|_| !self.is_text()).map(String::as_str)
    }

    pub(super) fn base64(&self) -> Option<&str> {
        self.url()?.get("data:;base64,".len() + self.media_type().len()..)
    }

    fn name(&self) -> Name {
        let (id, media_type) = (self.id().to_owned(), self.0.media_type.clone());
        Name { id, media_type, size: self.size(), is_text: self.is_text() }
    }

    fn outline(&self) -> (&str, bool, u64) {
        (self.media_type(), self.is_text(), self.size())
    }
}

fn data_url(media_type: &str, bytes: &[u8]) -> String {
    let mut url = ["data:", media_type, ";base64,"].concat();
    url.reserve_exact(bytes.len().div_ceil(3) * 4);
    BASE64_STANDARD.encode_string(bytes, &mut url);
    url
}

fn is_text(media_type: &str) -> bool {
    media_type.starts_with("text/")
        || ["json", "xml", "yaml"].iter().any(|it| media_type.ends_with(it))
}

/// The text of a file in base64, if it is of a textual type and in UTF-16.
pub(super) fn utf16_text(media_type: &str, data: &str) -> Option<String> {
    // These are how the two marks of UTF-16 start in base64.
    let has_mark = data.starts_with("//") || data.starts_with("/v");
    (has_mark && is_text(media_type)).then(|| from_utf16(&BASE64_STANDARD.decode(data).ok()?))?
}

/// Windows saves text this way, and no provider reads it.
fn from_utf16(bytes: &[u8]) -> Option<String> {
    let (order, units): (fn([u8; 2]) -> u16, _) = match bytes.as_chunks() {
        ([[0xff, 0xfe], units @ ..], []) => (u16::from_le_bytes, units),
        ([[0xfe, 0xff], units @ ..], []) => (u16::from_be_bytes, units),
        _ => return None,
    };
    let text = String::from_utf16(&Vec::from_iter(units.iter().copied().map(order))).ok()?;
    // UTF-32 starts with the same mark, and would read as text with a NUL after each letter.
    (!text.contains('\0')).then_some(text)
}

/// The serde form of a file, which is a stored format.
#[derive(Serialize, Deserialize)]
struct Name {
    id: String,
    media_type: Box<str>,
    size: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_text: bool,
}

impl From<Name> for File {
    fn from(Name { id, media_type, size, is_text }: Name) -> Self {
        Self(Arc::new(Inner { media_type, is_text, size, id: id.into(), held: OnceLock::new() }))
    }
}

impl Serialize for File {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Name::deserialize(deserializer).map(Self::from)
    }
}

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        self.outline() == other.outline()
            && match (self.0.held.get(), other.0.held.get()) {
                (Some(own), Some(other)) => own == other,
                _ => self.id() == other.id(),
            }
    }
}

impl Eq for File {}

impl Hash for File {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.id(), self.outline()).hash(state);
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "File({}, {} bytes)", self.media_type(), self.size())
    }
}
