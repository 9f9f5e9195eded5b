//! The ability to keep files apart from the entries.

use std::fmt;

use super::StoreFuture;
use super::session::Session;
use crate::error::{StoreError, StoreErrorKind};
use crate::message::File;

/// The most bytes of an upload, and of all the stored files that one invocation names.
pub(super) const MAX_BYTES: u64 = 100 << 20;

/// The ability to keep each [`File`] of a session once, so that a log can be read without the bytes.
///
/// A store with this ability also does these, each in the same step as the change to the log:
///
/// - An append stores each entry [without its bytes](super::Entry::without_bytes), and keeps those of
///   its [files](super::Entry::files) that are loaded and new to the session.
/// - A rewind or an undo erases the files that only the erased entries name. An undo gives its message
///   with the files loaded.
/// - A fork has the files that its entries name, and a delete erases all of the session's.
///
/// Applications call the methods of [`HistoryStore`](super::HistoryStore).
pub trait FileStore: Send + Sync {
    /// Does [`upload`](super::HistoryStore::upload). The file stays until an entry names it, and from
    /// then on for as long as one does.
    fn put_file<'a>(&'a self, put: PutFile<'a>) -> StoreFuture<'a, ()>;

    /// The file with this id, which is any text, if the session has it.
    fn get_file<'a>(
        &'a self,
        session: Session<'a>,
        id: &'a str,
    ) -> StoreFuture<'a, Option<StoredFile>>;

    /// The ids of all of the session's files, in byte order.
    fn list_files<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Vec<String>>;
}

/// The argument of [`FileStore::put_file`].
#[derive(Clone, Copy)]
pub struct PutFile<'a> {
    session: Session<'a>,
    id: &'a str,
    file: &'a StoredFile,
}

impl<'a> PutFile<'a> {
    /// Keeps `file` in `session`, under the [id](File::id) that it has.
    pub fn new(session: Session<'a>, id: &'a str, file: &'a StoredFile) -> Self {
        Self { session, id, file }
    }

    /// The session, which is created if it is not there.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The file's id.
    pub fn id(&self) -> &'a str {
        self.id
    }

    /// The file.
    pub fn file(&self) -> &'a StoredFile {
        self.file
    }
}

impl fmt::Debug for PutFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PutFile").field("session", &self.session).finish_non_exhaustive()
    }
}

/// A file as a store keeps it. Convert it to a [`File`] to put it in a message.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredFile {
    media_type: String,
    bytes: Vec<u8>,
}

impl StoredFile {
    /// A file as a store returns it.
    pub fn new(media_type: impl Into<String>, bytes: Vec<u8>) -> Self {
        Self { media_type: media_type.into(), bytes }
    }

    /// What to keep of `file`, if it is loaded.
    pub fn of(file: &File) -> Option<Self> {
        Some(Self::new(file.media_type(), file.to_bytes()?))
    }

    /// The media type, as whoever sent the file gave it.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes the bytes out.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// [Loads](File::load) `file`, which has this one's id, unless it says that it is something else.
    pub fn load_into(self, file: &File) {
        if self.media_type == file.media_type() {
            file.load(self.bytes);
        }
    }
}

impl From<StoredFile> for File {
    fn from(stored: StoredFile) -> Self {
        Self::new(&stored.media_type, stored.bytes)
    }
}

impl fmt::Debug for StoredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoredFile({}, {} bytes)", self.media_type, self.bytes.len())
    }
}

/// Loads those of `files` that the session has. It reads one at a time, to hold little beside them.
pub(crate) async fn load(
    store: Option<&dyn FileStore>,
    session: Session<'_>,
    files: Vec<&File>,
) -> Result<(), StoreError> {
    let Some(store) = store else { return Ok(()) };
    for file in files {
        if !file.is_loaded()
            && let Some(stored) = store.get_file(session, file.id()).await?
        {
            stored.load_into(file);
        }
    }
    Ok(())
}

/// Refuses a short message that would have gigabytes loaded.
pub(crate) fn check_total(named: &[&File]) -> Result<(), StoreError> {
    let sizes = named.iter().filter(|file| !file.is_loaded()).map(|file| file.size());
    if sizes.fold(0, u64::saturating_add) <= MAX_BYTES {
        return Ok(());
    }
    let message =
        "the files that the message names have over 100 MiB together: send fewer at a time";
    Err(StoreError::new(StoreErrorKind::InvalidInput, message))
}

pub(super) fn required(store: Option<&dyn FileStore>) -> Result<&dyn FileStore, StoreError> {
    let message = "this store keeps no files apart from its entries: implement FileStore for it, and \
                   name that in HistoryStore::abilities";
    store.ok_or_else(|| StoreError::new(StoreErrorKind::Unsupported, message))
}

/// The id is not quoted, since it may be any text of a client's.
pub(crate) fn no_file() -> StoreError {
    let message =
        "the session has no file with that id: upload it to this session, or send its bytes";
    StoreError::new(StoreErrorKind::NotFound, message)
}
