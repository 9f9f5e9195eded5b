//! What listeners are told, and who watches.

use std::collections::{BTreeMap, BTreeSet};

use invocant_core::store::inbox::Pulse;
use invocant_sql::Round;
use rusqlite::{Connection, OptionalExtension, params};

use super::inbox::last_item;
use crate::error::Result;
use crate::lock_file::LockFiles;

/// One snapshot of the database and of the lock files.
pub(crate) struct Pulses<'a> {
    connection: &'a Connection,
    locks: &'a LockFiles,
    /// Whether a running store has the slot, for those that were looked at.
    slots: BTreeMap<i64, bool>,
}

impl<'a> Pulses<'a> {
    pub(crate) fn new(connection: &'a Connection, locks: &'a LockFiles) -> Self {
        Self { connection, locks, slots: BTreeMap::new() }
    }

    pub(crate) fn of(&mut self, id: &str) -> Result<Pulse> {
        // The base of the serials moves when entries are erased, and a new session's is random.
        let mut read = self.connection.prepare_cached(
            "SELECT visible_messages + other_entries, serial_base,
                 (SELECT coalesce(max(place), 0) FROM pieces WHERE session = number)
             FROM sessions WHERE id = ?",
        )?;
        let row: Option<(i64, i64, i64)> = read.query_row([id], |row| row.try_into()).optional()?;
        let Some((entries, revision, last_piece)) = row else { return Ok(Pulse::gone()) };
        Ok(Pulse::new(entries.cast_unsigned(), revision.cast_unsigned())
            .with_last(last_item(self.connection, id)?, last_piece.cast_unsigned())
            .with_is_held(self.is_held(id)?)
            .with_is_watched(self.is_watched(id)?))
    }

    pub(crate) fn is_held(&mut self, id: &str) -> Result<bool> {
        self.is_any_alive("SELECT DISTINCT slot FROM tickets WHERE session = ?", id)
    }

    fn is_watched(&mut self, id: &str) -> Result<bool> {
        self.is_any_alive("SELECT slot FROM watchers WHERE session = ?", id)
    }

    /// Reads what a round asks for, for the store that has this slot.
    pub(crate) fn fill(&mut self, round: &mut Round, slot: i64) -> Result {
        for id in Vec::from_iter(round.sessions().map(str::to_owned)) {
            round.found(&id, self.of(&id)?);
        }
        if !round.wants_holds() {
            return Ok(());
        }
        let mut news = self.connection.prepare_cached(
            "SELECT number, session FROM tickets INDEXED BY tickets_alerted
             WHERE slot = ?1 AND is_alerted
             UNION SELECT number, session FROM watchers CROSS JOIN tickets USING (session)
             WHERE tickets.slot = ?1
             UNION SELECT number, NULL FROM deleted_tickets WHERE slot = ?1",
        )?;
        for row in news.query_map([slot], |row| row.try_into())? {
            let (ticket, id): (i64, Option<String>) = row?;
            let pulse = match id {
                Some(id) => Pulse::default()
                    .with_last(last_item(self.connection, &id)?, 0)
                    .with_is_watched(self.is_watched(&id)?),
                None => Pulse::gone(),
            };
            round.found_hold(ticket, pulse);
        }
        Ok(())
    }

    fn is_any_alive(&mut self, slots: &str, id: &str) -> Result<bool> {
        for slot in self.connection.prepare_cached(slots)?.query_map([id], |row| row.get(0))? {
            let slot = slot?;
            if *self.slots.entry(slot).or_insert_with(|| !self.locks.is_vacant(slot)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Makes `watched` the sessions that the store with this slot watches, and gives those that changed.
pub(crate) fn set_watched(
    connection: &Connection,
    slot: i64,
    watched: &BTreeSet<String>,
) -> Result<Vec<String>> {
    let mut read = connection.prepare_cached("SELECT session FROM watchers WHERE slot = ?")?;
    let old = read.query_map([slot], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    let changed = Vec::from_iter(watched.symmetric_difference(&old).cloned());
    for id in &changed {
        let change = match watched.contains(id) {
            true => "INSERT INTO watchers (session, slot) VALUES (?, ?)",
            false => "DELETE FROM watchers WHERE session = ? AND slot = ?",
        };
        connection.prepare_cached(change)?.execute(params![id, slot])?;
    }
    Ok(changed)
}
