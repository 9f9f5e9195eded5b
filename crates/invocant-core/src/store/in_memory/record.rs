//! One session's log, and what is known of it.

use std::time::SystemTime;

use crate::error::{StoreError, StoreErrorKind};
use crate::log::{Entry, Log, SessionStatus};
use crate::message::Message;
use crate::store::{ReadMessages, Rewind, SessionInfo, StoredMessage};

pub(super) struct Record {
    pub(super) entries: Vec<Entry>,
    pub(super) messages: Vec<Stamp>,
    /// For each cut, its position and how many messages a reader from it skips.
    cuts: Vec<(usize, usize)>,
    pub(super) status: SessionStatus,
    /// How many entries there were when the session was last idle.
    pub(super) settled: usize,
    last_id: u64,
    created_at: SystemTime,
    pub(super) updated_at: SystemTime,
    pub(super) metadata: Option<String>,
}

/// What the store gave a message.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    position: usize,
    id: u64,
    time: SystemTime,
}

impl Record {
    pub(super) fn new(now: SystemTime) -> Self {
        Self {
            entries: Vec::new(),
            messages: Vec::new(),
            cuts: Vec::new(),
            status: SessionStatus::Idle,
            settled: 0,
            last_id: 0,
            created_at: now,
            updated_at: now,
            metadata: None,
        }
    }

    pub(super) fn append(&mut self, entries: Vec<Entry>, time: SystemTime) {
        for entry in entries {
            let position = self.entries.len();
            if entry.as_message().is_some() {
                self.last_id += 1;
                self.messages.push(Stamp { position, id: self.last_id, time });
            }
            if let Some(kept) = entry.kept_messages() {
                let skipped = (self.messages.len() as u64).saturating_sub(kept.max(1));
                self.cuts.push((position, skipped as usize));
            }
            self.status = entry.status().unwrap_or(self.status);
            self.entries.push(entry);
        }
        if self.status == SessionStatus::Idle {
            self.settled = self.entries.len();
        }
        self.updated_at = time;
    }

    pub(super) fn read(&self, from_last_cut: bool) -> Log {
        let messages = self.cuts.last().filter(|_| from_last_cut).map_or(0, |cut| cut.1);
        let entries = if messages == 0 { 0 } else { self.messages[messages].position };
        Log::new(self.entries[entries..].to_vec()).with_skipped(entries as u64, messages as u64)
    }

    pub(super) fn page(&self, page: ReadMessages<'_>) -> Result<Vec<StoredMessage>, StoreError> {
        let from = page.anchor().map(|id| self.index_of(id)).transpose()?;
        let stamps = if page.is_forward() {
            let later = &self.messages[from.map_or(0, |index| index + 1)..];
            &later[..later.len().min(page.limit())]
        } else {
            let earlier = &self.messages[..from.unwrap_or(self.messages.len())];
            &earlier[earlier.len().saturating_sub(page.limit())..]
        };
        let stored = stamps.iter().filter_map(|stamp| {
            let message = self.entries[stamp.position].as_message()?.clone();
            Some(StoredMessage::new(stamp.id, Some(stamp.time), message))
        });
        Ok(stored.collect())
    }

    /// The id of the last message that the user wrote, and the message.
    pub(super) fn last_from_user(&self) -> Option<(u64, Message)> {
        self.messages.iter().rev().find_map(|stamp| {
            let message = self.entries[stamp.position].as_message()?;
            Rewind::starts_turn(message).then(|| (stamp.id, message.clone()))
        })
    }

    /// The position of the message with this id, if the log may end before it.
    pub(super) fn end_before(&self, id: u64) -> Result<usize, StoreError> {
        let position = self.messages[self.index_of(id)?].position;
        self.entries[position].as_message().map_or(Ok(()), Rewind::check)?;
        Ok(position)
    }

    /// Keeps the entries before `end`.
    pub(super) fn truncate(&mut self, end: usize, now: SystemTime) {
        self.entries.truncate(end);
        self.messages.retain(|stamp| stamp.position < end);
        self.cuts.retain(|cut| cut.0 < end);
        (self.status, self.settled, self.updated_at) = (SessionStatus::Idle, end, now);
    }

    /// A new session with the entries before `end`.
    pub(super) fn fork(&self, end: usize, now: SystemTime) -> Self {
        let mut copy = Self {
            entries: self.entries[..end].to_vec(),
            messages: self.messages.clone(),
            cuts: self.cuts.clone(),
            last_id: self.last_id,
            metadata: self.metadata.clone(),
            ..Self::new(now)
        };
        copy.truncate(end, now);
        copy
    }

    pub(super) fn info(&self, id: &str, is_held: bool) -> SessionInfo {
        let metadata = self.metadata.as_deref().and_then(|json| serde_json::from_str(json).ok());
        SessionInfo::new(id, self.messages.len() as u64, self.updated_at)
            .with_created_at(Some(self.created_at))
            .with_status(self.status, is_held)
            .with_metadata(metadata.unwrap_or_default())
    }

    fn index_of(&self, id: u64) -> Result<usize, StoreError> {
        self.messages.binary_search_by_key(&id, |stamp| stamp.id).map_err(|_| {
            let message = format!("the session has no message with the id {id}: read it again");
            StoreError::new(StoreErrorKind::NotFound, message)
        })
    }
}
