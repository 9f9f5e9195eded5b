//! The ability to reach a session from any process.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::StoreFuture;
use super::session::Session;
use crate::error::{StoreError, StoreErrorKind};

const MAX_KEY_BYTES: usize = 2000;

/// What [`Runtime::session`](crate::Runtime::session) needs of a store.
///
/// *Items* go to a session's call, and are durable. *Pieces* go from that call to those who watch it,
/// and may be lost. Both are text that the store need not understand. Deleting a session deletes
/// them, a rewind leaves its items alone, and a fork copies none.
pub trait Inbox: Send + Sync {
    /// Adds an item, durably. No append of the session takes effect between its checks and its write.
    ///
    /// It fails with [`NotFound`](super::StoreErrorKind::NotFound) if there is no such session.
    fn post<'a>(&'a self, post: Post<'a>) -> StoreFuture<'a, Posted>;

    /// The items that wait, and the session's pulse at the same moment. An item waits until it is
    /// removed, or an entry that [takes it](super::Entry::taken_item) is appended. A session that
    /// is held but has nothing stored yet is [gone](Pulse::gone) here, though not to its holder's listener.
    fn read_items<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Items>;

    /// Removes the items with these numbers, and gives the numbers of those that still waited.
    fn remove_items<'a>(&'a self, remove: RemoveItems<'a>) -> StoreFuture<'a, Vec<u64>>;

    /// Tells `listener` the session's pulse, until the result is dropped. It does not block.
    ///
    /// The first pulse comes soon, and another soon after each change, whichever process made it.
    /// Pulses may be merged, repeated or out of date. A holder needs only `last_item`, `is_watched`
    /// and `is_gone`, and need not be told while all three are zero or false. Before one of its
    /// appends completes, it has been told of every item that waits and was posted before that append.
    fn listen(&self, listener: Listener<'_>) -> Box<dyn Any + Send + Sync>;

    /// Adds a piece, unless the session is gone. It need not be durable.
    fn publish<'a>(&'a self, publish: Publish<'a>) -> StoreFuture<'a, ()>;

    /// The pieces with a higher number than the given one, oldest first.
    fn read_pieces<'a>(&'a self, read: ReadPieces<'a>) -> StoreFuture<'a, Vec<(u64, String)>>;
}

/// The argument of [`Inbox::post`].
#[derive(Clone, Copy)]
pub struct Post<'a> {
    session: Session<'a>,
    item: &'a str,
    key: Option<&'a str>,
    needs_call: bool,
    wakes: bool,
    room: usize,
}

impl<'a> Post<'a> {
    /// How many items may wait for one session. One that [wakes](Self::wakes) it is taken beyond that.
    pub const MAX_ITEMS: usize = 1024;

    /// Posts `item` to `session`.
    pub fn new(session: Session<'a>, item: &'a str) -> Self {
        Self { session, item, key: None, needs_call: false, wakes: false, room: Self::MAX_ITEMS }
    }

    /// Makes it a [repeat](Posted::Repeat) if the session has ever had an item with this key, which is
    /// any text of up to 2,000 bytes.
    #[must_use]
    pub fn with_key(self, key: &'a str) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Turns it away if the session is [idle](super::SessionStatus::Idle).
    #[must_use]
    pub fn with_needs_call(self, needs_call: bool) -> Self {
        Self { needs_call, ..self }
    }

    /// Makes a suspended session [recoverable](super::FindSessions::recoverable) while the item waits.
    #[must_use]
    pub fn with_wakes(self, wakes: bool) -> Self {
        Self { wakes, ..self }
    }

    /// Sets its [room](Self::room). With none it is never added, and only tells whether it is a repeat.
    #[must_use]
    pub fn with_room(self, room: usize) -> Self {
        Self { room, ..self }
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The item.
    pub fn item(&self) -> &'a str {
        self.item
    }

    /// Its key against repeats.
    pub fn key(&self) -> Option<&'a str> {
        self.key
    }

    /// Whether an idle session turns it away.
    pub fn needs_call(&self) -> bool {
        self.needs_call
    }

    /// Whether it makes a suspended session recoverable.
    pub fn wakes(&self) -> bool {
        self.wakes
    }

    /// It is turned away as [`Full`](Posted::Full) if so many items wait, unless it wakes the session.
    pub fn room(&self) -> usize {
        self.room
    }

    /// For stores: checks the post before anything else.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a key that is too long.
    pub fn check(&self) -> Result<(), StoreError> {
        let length = self.key.map_or(0, str::len);
        if length <= MAX_KEY_BYTES {
            return Ok(());
        }
        let message = format!("the key has {length} bytes, and the limit is {MAX_KEY_BYTES}");
        Err(StoreError::new(StoreErrorKind::InvalidInput, message))
    }

    /// For stores: what becomes of it in a session where so many items are `waiting`.
    pub fn outcome(&self, is_key_used: bool, is_idle: bool, waiting: usize) -> Posted {
        if is_key_used {
            Posted::Repeat
        } else if is_idle && self.needs_call {
            Posted::Idle
        } else if waiting >= self.room && !self.wakes {
            Posted::Full
        } else {
            Posted::Added
        }
    }
}

/// What became of a [`Post`]. The first that applies counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Posted {
    /// Its key has been used, so nothing was added.
    Repeat,
    /// It needs a call, and the session is idle.
    Idle,
    /// Too many items wait.
    Full,
    /// It waits now.
    Added,
}

/// The result of [`Inbox::read_items`].
#[derive(Clone, Default)]
pub struct Items {
    pub(crate) pulse: Pulse,
    pub(crate) items: Vec<(u64, String)>,
}

impl Items {
    /// The `items` that wait, oldest first, each with its number. Numbers are above zero and below
    /// 2^53, and an item that becomes visible later has a higher one.
    pub fn new(pulse: Pulse, items: Vec<(u64, String)>) -> Self {
        Self { pulse, items }
    }

    /// The session's pulse.
    pub fn pulse(&self) -> Pulse {
        self.pulse
    }

    /// The items.
    pub fn items(&self) -> &[(u64, String)] {
        &self.items
    }
}

/// The argument of [`Inbox::remove_items`].
#[derive(Clone, Copy, Debug)]
pub struct RemoveItems<'a> {
    session: Session<'a>,
    numbers: &'a [u64],
}

impl<'a> RemoveItems<'a> {
    /// The items of `session` with these numbers.
    pub fn new(session: Session<'a>, numbers: &'a [u64]) -> Self {
        Self { session, numbers }
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The numbers.
    pub fn numbers(&self) -> &'a [u64] {
        self.numbers
    }
}

/// The argument of [`Inbox::listen`].
#[derive(Clone)]
pub struct Listener<'a> {
    session: Session<'a>,
    role: Role,
    on_pulse: Arc<dyn Fn(Pulse) + Send + Sync>,
}

/// Why a [`Listener`] listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It holds the session, through the same store.
    Holder,
    /// It follows the log, and needs no pieces.
    Reader,
    /// It follows the log and the pieces, so the session [is watched](Pulse::is_watched).
    Watcher,
}

impl<'a> Listener<'a> {
    /// Has `on_pulse` called, on any thread. The store holds none of its locks meanwhile, but other
    /// sessions may need that thread, so the function must not block.
    pub fn new(
        session: Session<'a>,
        role: Role,
        on_pulse: Arc<dyn Fn(Pulse) + Send + Sync>,
    ) -> Self {
        Self { session, role, on_pulse }
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// Why it listens.
    pub fn role(&self) -> Role {
        self.role
    }

    /// The function to call.
    pub fn on_pulse(&self) -> &Arc<dyn Fn(Pulse) + Send + Sync> {
        &self.on_pulse
    }
}

/// A few numbers that tell whether there is anything new to read of a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pulse {
    entries: u64,
    revision: u64,
    last_item: u64,
    last_piece: u64,
    is_held: bool,
    is_watched: bool,
    is_gone: bool,
}

impl Pulse {
    /// The pulse of a session with so many `entries`. Its `revision` changes whenever entries are
    /// erased, and differs from that of any earlier session of the same name.
    pub fn new(entries: u64, revision: u64) -> Self {
        Self { entries, revision, ..Self::default() }
    }

    /// The pulse of a session that is not there. A holder gets it only if the session was deleted
    /// under it, and gets it even if another of that name has been made since.
    pub fn gone() -> Self {
        Self { is_gone: true, ..Self::default() }
    }

    /// Sets the highest numbers of an item that waits and of a piece, each zero if there is none.
    #[must_use]
    pub fn with_last(self, last_item: u64, last_piece: u64) -> Self {
        Self { last_item, last_piece, ..self }
    }

    /// Sets whether a live process holds the session.
    #[must_use]
    pub fn with_is_held(self, is_held: bool) -> Self {
        Self { is_held, ..self }
    }

    /// Sets whether the session has a [watcher](Role::Watcher), or had one a few seconds ago.
    #[must_use]
    pub fn with_is_watched(self, is_watched: bool) -> Self {
        Self { is_watched, ..self }
    }

    /// How many entries the log has.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// What changes when entries are erased.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The highest number of an item that waits, or zero.
    pub fn last_item(&self) -> u64 {
        self.last_item
    }

    /// The highest number of a piece, or zero.
    pub fn last_piece(&self) -> u64 {
        self.last_piece
    }

    /// Whether a live process holds the session.
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// Whether anyone wants its pieces.
    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// Whether the session is not there.
    pub fn is_gone(&self) -> bool {
        self.is_gone
    }
}

/// The argument of [`Inbox::publish`].
#[derive(Clone, Copy)]
pub struct Publish<'a> {
    session: Session<'a>,
    piece: &'a str,
    replaces: bool,
}

impl<'a> Publish<'a> {
    /// Adds `piece`, with a higher number than any that the session has had. If it `replaces` the
    /// others, they are deleted. So are all pieces when the session's holder lets go of it.
    pub fn new(session: Session<'a>, piece: &'a str, replaces: bool) -> Self {
        Self { session, piece, replaces }
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The piece.
    pub fn piece(&self) -> &'a str {
        self.piece
    }

    /// Whether the earlier pieces are deleted.
    pub fn replaces(&self) -> bool {
        self.replaces
    }
}

/// The argument of [`Inbox::read_pieces`].
#[derive(Clone, Copy, Debug)]
pub struct ReadPieces<'a> {
    session: Session<'a>,
    after: u64,
}

impl<'a> ReadPieces<'a> {
    /// The pieces of `session` whose number is above `after`.
    pub fn new(session: Session<'a>, after: u64) -> Self {
        Self { session, after }
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The number to start after.
    pub fn after(&self) -> u64 {
        self.after
    }
}

/// These leave out the text, which does not belong in a log.
macro_rules! debug_by_name {
    ($($name:ty),*) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
debug_by_name!(Post<'_>, Items, Listener<'_>, Publish<'_>);
