//! Reads what a watched call saves and streams, whenever the store or the call says that there is more.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::story::{Story, Update};
use crate::call::{Pulses, Snapshot};
use crate::error::SessionError;
use crate::feed::Feed;
use crate::live::{Cursor, Live, Piece};
use crate::log::{Entry, EntryView, Status};
use crate::message::Message;
use crate::runtime::session::SessionHandle;
use crate::store::inbox::{ReadPieces, Role};
use crate::store::{FindSessions, HistoryStore, ReadEntries, ReadLog, Session};

/// Most turns are short, so the first page is, and each is twice the last up to the largest.
const FIRST_PAGE: usize = 16;
const LARGEST_PAGE: usize = 1024;

pub(super) struct Follower {
    handle: SessionHandle,
    story: Story,
    revision: u64,
    feed: Arc<Feed>,
    key: u64,
    /// How it listens, and how many of those pulses it has acted on.
    pulses: Option<(Role, Pulses, u64)>,
    /// What a call in another runtime has streamed, and the number of the last piece of that.
    copy: Live,
    last_piece: u64,
    cursor: Cursor,
}

impl Follower {
    /// `None` if there is no call to follow.
    pub(super) async fn start(handle: SessionHandle) -> Result<Option<Box<Self>>, SessionError> {
        let (address, (store, inbox)) = (handle.address(), handle.shared.inbox()?);
        let mut revision = inbox.read_items(address.session).await?.pulse().revision();
        let story = loop {
            let Snapshot { state, position, messages, .. } = address.read().await?;
            if address.call(&state).is_none() {
                return Ok(None);
            }
            let turn = last_turn(store, address.session, position).await?;
            // A rewind or an edit between those two reads removes entries that the state still has.
            let now = inbox.read_items(address.session).await?.pulse();
            let is_erased = std::mem::replace(&mut revision, now.revision()) != now.revision();
            let is_edited = now.entries() > position
                && is_edited_from(store, address.session, position).await?;
            if !is_erased && !is_edited {
                break Story::new(turn, state, position, messages);
            }
        };
        let feed = handle.shared.feeds.of(&handle.id);
        let (key, copy, cursor) = (feed.join(), Live::default(), Cursor::default());
        Ok(Some(Box::new(Self {
            handle,
            story,
            revision,
            feed,
            key,
            pulses: None,
            copy,
            last_piece: 0,
            cursor,
        })))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Update>, SessionError> {
        while self.story.updates.is_empty() && !self.story.is_over {
            self.read_more().await?;
        }
        Ok(self.story.updates.pop_front())
    }

    async fn read_more(&mut self) -> Result<(), SessionError> {
        let (piece, has_pulse) = self.wait().await?;
        let Some(heard) = self.pulses.as_ref().map(|(_, pulses, _)| pulses.heard(None)) else {
            return Ok(());
        };
        // The pieces are read first, so that the log has every message that comes before them.
        let piece = match piece {
            None if heard.last_piece > self.last_piece && !self.feed.is_held_here() => {
                self.read_pieces().await?
            }
            piece => piece,
        };
        let is_behind =
            piece.as_ref().is_some_and(|piece| piece.draft.messages > self.story.messages);
        let is_changed = has_pulse && (heard.is_gone || heard.last.revision() != self.revision);
        let entries = match is_behind || is_changed || heard.entries > self.story.position {
            true => self.read_entries().await?,
            false => Some(Vec::new()),
        };
        match entries {
            Some(entries) => self.story.take(entries, piece),
            None => self.story.is_over = true,
        }
        if has_pulse && !heard.last.is_held() && !self.story.is_over {
            self.story.is_over = self.is_left().await?;
        }
        Ok(())
    }

    /// Waits for a piece from this runtime or for a pulse, and says which it has.
    async fn wait(&mut self) -> Result<(Option<Piece>, bool), SessionError> {
        let inbox = self.handle.shared.inbox()?.1;
        let waited = poll_fn(|cx| {
            self.feed.wake_on_change(self.key, cx.waker());
            // Only a watcher of a call that runs elsewhere makes that call write what it streams.
            let is_elsewhere =
                self.story.state.status == Status::Running && !self.feed.is_held_here();
            let role = if is_elsewhere { Role::Watcher } else { Role::Reader };
            self.pulses.take_if(|(own, ..)| *own != role);
            let listen =
                || (role, Pulses::listen(inbox, Session::new(&self.handle.id), role, || {}), 0);
            let (_, pulses, seen) = self.pulses.get_or_insert_with(listen);
            let count = pulses.heard(Some(cx.waker())).count;
            match (self.feed.since(&mut self.cursor), std::mem::replace(seen, count) < count) {
                (None, false) => Poll::Pending,
                news => Poll::Ready(news),
            }
        });
        Ok(waited.await)
    }

    async fn read_pieces(&mut self) -> Result<Option<Piece>, SessionError> {
        let read = ReadPieces::new(Session::new(&self.handle.id), self.last_piece);
        for (number, json) in self.handle.shared.inbox()?.1.read_pieces(read).await? {
            self.last_piece = number;
            serde_json::from_str(&json).into_iter().for_each(|piece| self.copy.take_piece(piece));
        }
        Ok(self.copy.since(&mut self.cursor))
    }

    /// The entries that are new, or `None` if those that were told have been erased or taken back.
    async fn read_entries(&self) -> Result<Option<Vec<(u64, Entry)>>, SessionError> {
        let (session, start) = (Session::new(&self.handle.id), self.story.position);
        let (store, inbox) = self.handle.shared.inbox()?;
        let log = store.read_log(ReadLog::new(session).with_start(start)).await?;
        let new = log.positioned().filter(|(position, _)| *position >= start);
        let new = Vec::from_iter(new.map(|(position, entry)| (position, entry.clone())));
        let heard = self.pulses.as_ref().map(|(_, pulses, _)| pulses.heard(None));
        // A pulse may be out of date, so only a fresh one ends the watch.
        if heard.is_some_and(|heard| heard.is_gone || heard.last.revision() != self.revision) {
            let pulse = inbox.read_items(session).await?.pulse();
            return Ok(Some(new).filter(|_| !pulse.is_gone() && pulse.revision() == self.revision));
        }
        Ok(Some(new))
    }

    /// Whether nobody runs the call, and nobody will unasked.
    async fn is_left(&mut self) -> Result<bool, SessionError> {
        let (session, state) = (Session::new(&self.handle.id), &self.story.state);
        let (store, inbox) = self.handle.shared.inbox()?;
        let has_engine = state.call.as_ref().is_some_and(|call| call.engine().is_some());
        if has_engine && state.status == Status::Running
            || state.is_under_way()
                && !store.find(FindSessions::one(session).recoverable()).await?.is_empty()
        {
            return Ok(false);
        }
        let pulse = inbox.read_items(session).await?.pulse();
        // If that holder lets go before the next poll, only a new listener gets a pulse for it.
        self.pulses.take_if(|_| pulse.is_held());
        Ok(!pulse.is_held() && pulse.entries() <= self.story.position)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.feed.forget(self.key);
    }
}

/// Whether an entry from the position `start` on takes any back.
async fn is_edited_from(
    store: &dyn HistoryStore,
    session: Session<'_>,
    start: u64,
) -> Result<bool, SessionError> {
    let log = store.read_log(ReadLog::new(session).with_start(start)).await?;
    Ok(log.positioned().any(|(position, entry)| position >= start && entry.taken_back().is_some()))
}

/// The entries before `end`, from the message that began the last call on.
async fn last_turn(
    store: &dyn HistoryStore,
    session: Session<'_>,
    mut end: u64,
) -> Result<Vec<(u64, Entry)>, SessionError> {
    let (mut turn, mut has_begun, mut size) = (Vec::new(), false, FIRST_PAGE);
    'pages: loop {
        let page = store.read_entries(ReadEntries::last(session, size).with_before(end)).await?;
        let is_first = page.len() < size;
        size = LARGEST_PAGE.min(size * 2);
        for (position, entry) in page.into_iter().rev() {
            has_begun |= matches!(entry.view(), EntryView::Began(call) if !call.is_regenerate());
            let is_start = has_begun && entry.as_message().is_some_and(Message::is_from_user);
            turn.push((position, entry));
            end = position;
            if is_start {
                break 'pages;
            }
        }
        if is_first {
            break;
        }
    }
    turn.reverse();
    Ok(turn)
}
