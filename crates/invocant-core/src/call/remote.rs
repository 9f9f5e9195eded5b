//! What a stored call hears from other processes through its session's inbox, and what it shows them.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use invocant_context::{InvokeStatus, OpenCall};

use super::journal::Ledger;
use super::pulses::Pulses;
use super::shared::Shared;
use crate::BoxFuture;
use crate::error::{Failure, StoreError};
use crate::feed::Feed;
use crate::live::{Cursor, Live};
use crate::log::{Fact, Item, State, Status};
use crate::reporter::Reporter;
use crate::store::inbox::{Items, Publish, Role};
use crate::store::{Session, StoreFuture};

/// The least time between two writes of streamed text.
const PIECE_GAP: Duration = Duration::from_millis(25);
/// After so many pieces, one that has the whole draft replaces them.
const MAX_PIECES: u32 = 256;

pub(super) struct Remote {
    shared: Arc<Shared>,
    session: Arc<str>,
    call: Arc<OpenCall>,
    pulses: Pulses,
    /// The highest number of an item that has been read, or was gone by then.
    read_up_to: u64,
    reading: Option<(u64, StoreFuture<'static, Items>)>,
    /// The items that the call has read and not taken.
    items: Vec<(u64, Item)>,
    /// The item that has stopped the call.
    pub(super) cancel: Option<u64>,
    pub(super) feed: Arc<Feed>,
    cursor: Cursor,
    pieces: u32,
    /// A write and the pause after it. It says whether the write has worked.
    publishing: Option<BoxFuture<'static, bool>>,
}

impl Remote {
    /// Starts to listen for a call that holds its session, if the store has an inbox.
    pub(super) fn listen(
        shared: &Arc<Shared>,
        session: Session<'_>,
        call: &Arc<OpenCall>,
        reporter: &Reporter,
    ) -> Option<Box<Self>> {
        let (inbox, weak) = (shared.history.as_ref()?.abilities().inbox()?, Arc::downgrade(call));
        let on_gone = move || {
            _ = weak.upgrade().map(|call| call.end(InvokeStatus::Failed, "its session was deleted"))
        };
        let (pulses, feed) =
            (Pulses::listen(inbox, session, Role::Holder, on_gone), shared.feeds.of(session.id()));
        feed.hold(call.id());
        reporter.feed(&feed);
        Some(Box::new(Self {
            shared: shared.clone(),
            session: session.id().into(),
            call: call.clone(),
            pulses,
            read_up_to: 0,
            reading: None,
            items: Vec::new(),
            cancel: None,
            feed,
            cursor: Cursor::default(),
            pieces: 0,
            publishing: None,
        }))
    }

    pub(super) fn is_gone(&self) -> bool {
        self.pulses.heard(None).is_gone
    }

    /// Whether the call has heard of items that it has yet to read. One of them may be a cancel.
    pub(super) fn is_reading(&self) -> bool {
        self.reading.is_some()
    }

    /// Ready when the call has read all the items that it has heard of. A cancel takes effect here.
    pub(super) fn poll_read(
        &mut self,
        state: &State,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        loop {
            if let Some((heard, reading)) = &mut self.reading {
                let (read, heard) = (ready!(reading.as_mut().poll(cx)), *heard);
                self.reading = None;
                self.learn(&read?);
                self.read_up_to = self.read_up_to.max(heard);
                // Whoever waits for an answer or for steering has looked before this.
                cx.waker().wake_by_ref();
            }
            let heard = self.pulses.heard(Some(cx.waker())).last_item;
            if heard <= self.read_up_to {
                break;
            }
            self.reading = Some((heard, self.read()));
        }
        if state.is_under_way()
            && let Some((number, _)) = self.take(state, |item| matches!(item, Item::Cancel { .. }))
        {
            self.cancel = Some(number);
            self.call.token().cancel_with("it was stopped through its session");
        }
        Poll::Ready(Ok(()))
    }

    /// Reads the items, also those that the call has not heard of.
    pub(super) fn read(&self) -> StoreFuture<'static, Items> {
        let (shared, session) = (self.shared.clone(), self.session.clone());
        Box::pin(async move { shared.inbox()?.1.read_items(Session::new(&session)).await })
    }

    pub(super) fn learn(&mut self, read: &Items) {
        let earlier = self.read_up_to;
        self.items.extend(Item::decode_all(read.items()).filter(|(number, _)| *number > earlier));
        self.read_up_to = earlier.max(read.pulse().last_item());
    }

    /// Has the call fail at its next save, as if a read of its own had.
    pub(super) fn fail(&mut self, error: StoreError) {
        self.reading = Some((0, Box::pin(std::future::ready(Err(error)))));
    }

    pub(super) fn has(&self, state: &State, is_meant: impl Fn(&Item) -> bool) -> bool {
        self.items.iter().any(|(_, item)| is_meant(item) && item.is_for(state))
    }

    /// The oldest such item for this call. It stays in the store until a [`Fact::Took`] is saved.
    pub(super) fn take(
        &mut self,
        state: &State,
        is_meant: impl Fn(&Item) -> bool,
    ) -> Option<(u64, Item)> {
        let index = self.items.iter().position(|(_, item)| is_meant(item) && item.is_for(state))?;
        Some(self.items.remove(index))
    }

    /// Clears away the cancels and answers of earlier calls. Their messages stay, to be read back.
    pub(super) fn drop_stale(&mut self, ledger: &mut Ledger<'_>) {
        if ledger.state.status == Status::Running {
            let stale = self.items.extract_if(.., |(_, item)| !item.is_for(ledger.state));
            for (item, _) in Vec::from_iter(stale.filter(|(_, item)| item.wakes())) {
                ledger.record(Fact::Took { item });
            }
        }
    }

    /// Lets watchers see what the call streams. It writes that to the store only for one elsewhere.
    pub(super) fn show(&mut self, messages: u64, reporter: &Reporter, cx: &mut Context<'_>) {
        let is_watched = self.pulses.heard(Some(cx.waker())).last.is_watched();
        let start = || Live::start(self.call.id(), messages, reporter.streamed());
        self.feed.serve(is_watched, cx.waker(), start);
        loop {
            if let Some(publishing) = &mut self.publishing {
                let Poll::Ready(has_worked) = publishing.as_mut().poll(cx) else { return };
                self.publishing = None;
                if !has_worked || self.pieces >= MAX_PIECES {
                    self.cursor.restart();
                }
            }
            let Some(piece) = is_watched.then(|| self.feed.since(&mut self.cursor)).flatten()
            else {
                return;
            };
            // The last notices of a step must not be deleted before a watcher could read them.
            let replaces = piece.is_whole && self.pieces >= MAX_PIECES;
            self.pieces = if replaces { 0 } else { self.pieces + 1 };
            let (shared, session, context) =
                (self.shared.clone(), self.session.clone(), reporter.context.clone());
            self.publishing = Some(Box::pin(async move {
                let write = async {
                    let json = serde_json::to_string(&piece).unwrap_or_default();
                    shared
                        .inbox()?
                        .1
                        .publish(Publish::new(Session::new(&session), &json, replaces))
                        .await
                };
                let gap = context.sleep(PIECE_GAP);
                let written: Result<(), StoreError> = write.await;
                gap.await;
                written.is_ok()
            }));
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.feed.leave(self.call.id());
    }
}
