//! Reads as little of a stored log as a call can do with.

use super::journal::Journal;
use super::session::Place;
use crate::error::{Failure, StoreError, StoreErrorKind};
use crate::log::Damage;
use crate::store::{HistoryStore, ReadLog, Session};

/// How much of a log is read.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub(super) from_last_cut: bool,
    pub(super) children_from: u64,
}

impl Reach {
    /// As little as a call can do with, or else all of it.
    pub(super) fn of(is_least: bool) -> Self {
        Self { from_last_cut: is_least, children_from: if is_least { u64::MAX } else { 0 } }
    }
}

/// Reads a log into `journal`, and again from further back if a child that can go on was left out.
pub(super) async fn read_enough(
    store: &dyn HistoryStore,
    session: Session<'_>,
    mut reach: Reach,
    journal: &mut Journal,
) -> Result<Place, Failure> {
    loop {
        let read = ReadLog::new(session).with_from_last_cut(reach.from_last_cut);
        let log = store.read_log(read.with_children_from(reach.children_from)).await?;
        let is_all = !reach.from_last_cut && reach.children_from == 0;
        let (place, starts) = (Place::after(&log, is_all), log.starts_of_children());
        (journal.taken_back, journal.log) = (log.hidden_keys(), log.into_conversation());
        journal.read().map_err(damaged)?;

        let children = journal.state.tree().children.values();
        let unread =
            children.filter(|child| child.is_unread).map(|child| starts.of(child.record.id));
        reach = match unread.min() {
            None => return Ok(place),
            Some(_) if is_all => {
                let message =
                    "a child's stored entries are damaged: restore them, or rewind the session";
                return Err(StoreError::new(StoreErrorKind::Damaged, message).into());
            }
            Some(Some(start)) if start < reach.children_from => {
                Reach { children_from: start, ..reach }
            }
            Some(_) => Reach::of(false),
        };
    }
}

pub(super) fn damaged(damage: Damage) -> Failure {
    StoreError::new(StoreErrorKind::Damaged, format!("stored {damage}")).into()
}
