//! One session's log, and what is known of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use invocant_context::Metrics;

use crate::error::{StoreError, StoreErrorKind};
use crate::log::{Entry, Kind, Log, SessionStatus};
use crate::message::{File, Message};
use crate::store::inbox::Pulse;
use crate::store::{
    ReadEntries, ReadLog, ReadMessages, Restore, Rewind, SessionInfo, StoredFile, StoredMessage,
};

pub(super) struct Record {
    /// No file of these is ever loaded. A clone would share that, so readers get them
    /// [anew](Entry::without_bytes).
    pub(super) entries: Vec<Entry>,
    pub(super) files: BTreeMap<String, KeptFile>,
    /// The positions of the entries that are not a child's.
    own: Vec<usize>,
    /// Those of them that are visible.
    visible: Vec<usize>,
    /// The visible messages, in order.
    pub(super) messages: Vec<Stamp>,
    /// The messages that were taken back, in no order.
    hidden: Vec<Stamp>,
    /// For each visible cut, its position and how many messages a reader from it skips.
    cuts: Vec<(usize, usize)>,
    /// Each key, and the position of the first entry that has it.
    pub(super) keys: BTreeMap<String, usize>,
    pub(super) status: SessionStatus,
    pub(super) engine: Option<String>,
    pub(super) was_dropped: bool,
    /// How many entries there were when the session was last idle.
    pub(super) settled: usize,
    created_at: SystemTime,
    pub(super) updated_at: SystemTime,
    /// When something was last uploaded or posted.
    pub(super) touched_at: SystemTime,
    /// When entries were last erased. The store never gives the same time twice.
    revised_at: SystemTime,
    pub(super) metadata: Option<String>,
    pub(super) mail: Mail,
    pub(super) used: Metrics,
}

/// One file of a session. Its forks share the bytes.
pub(super) struct KeptFile {
    pub(super) file: Arc<StoredFile>,
    /// The position of the first entry that names it.
    pub(super) first_named: Option<usize>,
    /// Whether it was uploaded after the last entry that names it.
    pub(super) is_uploaded: bool,
}

/// A session's inbox.
#[derive(Default)]
pub(super) struct Mail {
    /// The items that wait, by number, each with whether it wakes the session.
    pub(super) items: BTreeMap<u64, (String, bool)>,
    /// The keys of all items that there have been.
    pub(super) keys: BTreeSet<String>,
    pub(super) pieces: Vec<(u64, String)>,
}

/// What the store gave a message.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    position: usize,
    id: u64,
    time: SystemTime,
    is_hidden: bool,
}

impl Record {
    pub(super) fn new(now: SystemTime) -> Self {
        Self {
            entries: Vec::new(),
            files: BTreeMap::new(),
            own: Vec::new(),
            visible: Vec::new(),
            messages: Vec::new(),
            hidden: Vec::new(),
            cuts: Vec::new(),
            keys: BTreeMap::new(),
            status: SessionStatus::Idle,
            engine: None,
            was_dropped: false,
            settled: 0,
            created_at: now,
            updated_at: now,
            touched_at: now,
            revised_at: now,
            metadata: None,
            mail: Mail::default(),
            used: Metrics::default(),
        }
    }

    /// `last_id` is the whole store's, so that no two messages ever get the same id.
    pub(super) fn append(&mut self, entries: Vec<Entry>, time: SystemTime, last_id: &mut u64) {
        for entry in entries {
            if let Some(number) = entry.taken_item() {
                self.mail.items.remove(&number);
            }
            *last_id += 1;
            self.push(entry, *last_id, time, |file| StoredFile::of(file).map(Arc::new));
        }
        if self.status == SessionStatus::Idle {
            self.settled = self.entries.len();
        }
        (self.updated_at, self.was_dropped) = (time, false);
    }

    fn push(
        &mut self,
        entry: Entry,
        id: u64,
        time: SystemTime,
        bytes_of: impl Fn(&File) -> Option<Arc<StoredFile>>,
    ) {
        let position = self.entries.len();
        if !entry.is_of_child() {
            self.own.push(position);
            self.visible.push(position);
        }
        if entry.as_message().is_some() {
            self.messages.push(Stamp { position, id, time, is_hidden: false });
        }
        if let Some(kept) = entry.kept_messages() {
            let skipped = (self.messages.len() as u64).saturating_sub(kept.max(1));
            self.cuts.push((position, skipped as usize));
        }
        if let Some(count) = entry.taken_back() {
            self.hide_from((position as u64).saturating_sub(count) as usize);
        }
        if let Some(key) = entry.key() {
            self.keys.entry(key).or_insert(position);
        }
        if let Some(status) = entry.status() {
            self.status = status;
            if status != SessionStatus::Suspended {
                self.engine = entry.engine().map(str::to_owned);
            }
        }
        let files = entry.files();
        for file in &files {
            if let Some(kept) = self.files.get_mut(file.id()) {
                (kept.first_named, kept.is_uploaded) = (kept.first_named.or(Some(position)), false);
            } else if let Some(bytes) = bytes_of(file) {
                let kept =
                    KeptFile { file: bytes, first_named: Some(position), is_uploaded: false };
                self.files.insert(file.id().into(), kept);
            }
        }
        self.entries.push(if files.is_empty() { entry } else { entry.without_bytes() });
    }

    fn hide_from(&mut self, start: usize) {
        let first = self.messages.partition_point(|stamp| stamp.position < start);
        let hidden = self.messages.drain(first..).map(|stamp| Stamp { is_hidden: true, ..stamp });
        self.hidden.extend(hidden);
        self.visible.truncate(self.visible.partition_point(|at| *at < start));
        self.cuts.truncate(self.cuts.partition_point(|cut| cut.0 < start));
    }

    pub(super) fn read(&self, read: ReadLog<'_>) -> Log {
        let within = |position: u64| position.min(self.entries.len() as u64) as usize;
        let before_cut = self.cuts.last().filter(|_| read.is_from_last_cut()).map_or(0, |it| it.1);
        let start = if before_cut == 0 { 0 } else { self.messages[before_cut].position };
        let start = start.max(within(read.start()));
        let all_from = start.max(within(read.children_from()));
        let own = &self.own[self.own.partition_point(|position| *position < start)..];
        let own = own.iter().copied().take_while(|position| *position < all_from);
        let (mut entries, mut next) = (Vec::new(), start);
        for position in own.chain(all_from..=self.entries.len()) {
            if position > next {
                entries.push(Entry::skipped((position - next) as u64));
            }
            entries.extend(self.entries.get(position).map(Entry::without_bytes));
            next = position + 1;
        }
        let messages = self.messages.partition_point(|stamp| stamp.position < start);
        Log::new(entries).with_skipped(start as u64, messages as u64)
    }

    pub(super) fn entry_page(&self, page: ReadEntries<'_>) -> Vec<(u64, Entry)> {
        let end = self.visible.partition_point(|position| (*position as u64) < page.before());
        let positions = &self.visible[end.saturating_sub(page.limit())..end];
        positions.iter().map(|at| (*at as u64, self.entries[*at].without_bytes())).collect()
    }

    pub(super) fn page(&self, page: ReadMessages<'_>) -> Result<Vec<StoredMessage>, StoreError> {
        if !page.includes_hidden() {
            return self.page_of(&self.messages, page);
        }
        let mut all = [&self.messages[..], &self.hidden].concat();
        all.sort_by_key(|stamp| stamp.position);
        self.page_of(&all, page)
    }

    fn page_of(
        &self,
        stamps: &[Stamp],
        page: ReadMessages<'_>,
    ) -> Result<Vec<StoredMessage>, StoreError> {
        let from = page.anchor().map(|id| index_of(stamps, id)).transpose()?;
        let stamps = if page.is_forward() {
            let later = &stamps[from.map_or(0, |index| index + 1)..];
            &later[..later.len().min(page.limit())]
        } else {
            let earlier = &stamps[..from.unwrap_or(stamps.len())];
            &earlier[earlier.len().saturating_sub(page.limit())..]
        };
        let stored = stamps.iter().filter_map(|stamp| {
            let message = self.message_at(stamp.position)?;
            let stored = StoredMessage::new(stamp.id, Some(stamp.time), message);
            Some(stored.with_is_hidden(stamp.is_hidden))
        });
        Ok(stored.collect())
    }

    /// The id of the last message that the user wrote, and the message with its files.
    pub(super) fn last_from_user(&self) -> Option<(u64, Message)> {
        self.messages.iter().rev().find_map(|stamp| {
            let message = self.message_at(stamp.position).filter(Rewind::starts_turn)?;
            for file in message.content().files() {
                if let Some(kept) = self.files.get(file.id()) {
                    StoredFile::clone(&kept.file).load_into(file);
                }
            }
            Some((stamp.id, message))
        })
    }

    fn message_at(&self, position: usize) -> Option<Message> {
        match self.entries[position].without_bytes().0 {
            Kind::Message(message) => Some(message),
            Kind::Fact(_) => None,
        }
    }

    /// Where the log ends without the message that has this id, and without what it took back.
    pub(super) fn end_before(&self, id: u64) -> Result<usize, StoreError> {
        let mut end = self.position_of(id)?;
        while let Some(count) = self.entries[..end].last().and_then(Entry::taken_back) {
            end = (end as u64 - 1).saturating_sub(count) as usize;
        }
        Ok(end)
    }

    /// The position of the message with this id, if a log may end before it.
    pub(super) fn position_of(&self, id: u64) -> Result<usize, StoreError> {
        let position = self.messages[index_of(&self.messages, id)?].position;
        self.entries[position].as_message().map_or(Ok(()), Rewind::check)?;
        Ok(position)
    }

    pub(super) fn restore(&mut self, restore: Restore<'_>) {
        let (info, times) = (restore.info(), restore.times());
        (self.updated_at, self.touched_at) = (info.updated_at(), info.updated_at());
        self.created_at = info.created_at().unwrap_or(info.updated_at());
        self.was_dropped = info.was_dropped();
        self.settled = self.entries.len().saturating_sub(restore.unsettled() as usize);
        if restore.unsettled() == 0 {
            (self.status, self.engine) = (SessionStatus::Idle, None);
        }
        for stamp in self.messages.iter_mut().chain(&mut self.hidden) {
            if let Ok(index) = times.binary_search_by_key(&(stamp.position as u64), |it| it.0) {
                stamp.time = times[index].1;
            }
        }
    }

    /// Keeps the entries before `end`.
    pub(super) fn truncate(&mut self, end: usize, now: SystemTime) {
        self.entries.truncate(end);
        self.own.retain(|position| *position < end);
        self.visible.retain(|position| *position < end);
        self.messages.retain(|stamp| stamp.position < end);
        self.hidden.retain(|stamp| stamp.position < end);
        self.cuts.retain(|cut| cut.0 < end);
        self.files.retain(|_, kept| {
            kept.first_named = kept.first_named.filter(|position| *position < end);
            kept.first_named.is_some() || kept.is_uploaded
        });
        self.keys.retain(|_, position| *position < end);
        (self.status, self.settled, self.updated_at) = (SessionStatus::Idle, end, now);
        (self.engine, self.was_dropped, self.revised_at) = (None, false, now);
    }

    /// A new, idle session with the visible entries before `end`.
    pub(super) fn fork(&self, end: usize, now: SystemTime) -> Self {
        let mut copy = Self { metadata: self.metadata.clone(), ..Self::new(now) };
        let (log, mut stamps) = (Log::new(self.entries.clone()), self.messages.iter());
        for (_, entry) in log.visible_entries().take_while(|(position, _)| *position < end as u64) {
            let stamp = entry.as_message().and_then(|_| stamps.next());
            let (id, time) = stamp.map_or((0, now), |stamp| (stamp.id, stamp.time));
            copy.push(entry.clone(), id, time, |file| {
                Some(self.files.get(file.id())?.file.clone())
            });
        }
        copy.truncate(copy.entries.len(), now);
        copy
    }

    /// The pulse, but for what is known of holders and watchers.
    pub(super) fn pulse(&self) -> Pulse {
        let revision = self.revised_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let last_item = self.mail.items.keys().next_back().map_or(0, |number| *number);
        Pulse::new(self.entries.len() as u64, revision as u64)
            .with_last(last_item, self.mail.pieces.last().map_or(0, |piece| piece.0))
    }

    /// Whether the session is recoverable, once nobody holds or owns it.
    pub(super) fn can_go_on(&self) -> bool {
        match self.status {
            SessionStatus::Idle => false,
            SessionStatus::Running => !self.was_dropped,
            SessionStatus::Suspended => self.mail.items.values().any(|(_, wakes)| *wakes),
        }
    }

    pub(super) fn info(&self, id: &str, is_held: bool) -> SessionInfo {
        let metadata = self.metadata.as_deref().and_then(|json| serde_json::from_str(json).ok());
        SessionInfo::new(id, self.messages.len() as u64, self.updated_at)
            .with_created_at(Some(self.created_at))
            .with_status(self.status, is_held)
            .with_engine(self.engine.clone())
            .with_was_dropped(self.was_dropped)
            .with_metrics(self.used)
            .with_metadata(metadata.unwrap_or_default())
    }
}

fn index_of(stamps: &[Stamp], id: u64) -> Result<usize, StoreError> {
    stamps.binary_search_by_key(&id, |stamp| stamp.id).map_err(|_| {
        let message = format!("the session has no message with the id {id}: read it again");
        StoreError::new(StoreErrorKind::NotFound, message)
    })
}
