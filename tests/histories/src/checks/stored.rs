//! The checks that need only a log, for a run of real processes, whose other events nobody writes down.

use std::collections::{BTreeMap, BTreeSet};

use invocant_core::store::{Entry, EntryView, Log, SessionStatus};

use super::{Checked, Run, a_stopped_call_goes_on_only_by_resume, no_message_is_in_a_log_twice};
use crate::history::{Event, History};

impl History {
    /// The promises that a session's whole log breaks, once its calls are over.
    ///
    /// Its user's messages must all differ, and nobody may have asked to resume a stopped call. Only the
    /// `idempotent` tools may have started twice, and the `guarded` ones need an approval.
    pub fn breaches_of_log(
        session: &str,
        log: Log,
        idempotent: &[&str],
        guarded: &[&str],
    ) -> Vec<String> {
        let tools = tools_start_once_and_end_once(log.entries(), idempotent, guarded);
        let status = log.entries().iter().rev().find_map(Entry::status);
        let ended = match status {
            Some(SessionStatus::Idle) => Ok(()),
            _ => Err(format!("its last call is left as {status:?}")),
        };
        let check = |check: fn(&Run<'_>) -> Checked, log| {
            let events = vec![Event::Read { session: session.to_owned(), log }];
            check(&Run::new(&Self { events }))
        };
        // A front end's edit keeps the id of the message that it hides.
        let visible = Log::new(log.visible_entries().map(|(_, entry)| entry.clone()).collect());
        let once = check(no_message_is_in_a_log_twice, visible);
        let stopped = check(a_stopped_call_goes_on_only_by_resume, log);
        let named = |checked: Checked| Some(format!("{session}: {}", checked.err()?));
        [once, stopped, tools, ended].into_iter().filter_map(named).collect()
    }
}

/// It holds for each child's log too.
fn tools_start_once_and_end_once(
    entries: &[Entry],
    idempotent: &[&str],
    guarded: &[&str],
) -> Checked {
    let mut children = BTreeMap::<u64, Vec<Entry>>::new();
    // These are about the tool calls of the last reply.
    let (mut calls, mut started, mut open) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let (mut requests, mut approved) = (BTreeMap::new(), BTreeSet::new());
    for (at, entry) in entries.iter().enumerate() {
        match entry.view() {
            EntryView::Message(message) if message.as_reply().is_some() => {
                ensure!(open.is_empty(), "the reply at {at} comes before the results of {open:?}");
                calls = message.tool_calls().to_vec();
                open = calls.iter().map(|call| call.id().to_owned()).collect();
                (started, approved) = Default::default();
            }
            EntryView::Message(message) => {
                let id = message.as_tool_result().map(|result| result.id());
                ensure!(
                    id.is_none_or(|id| open.remove(id)),
                    "the result at {at} answers no open call"
                );
            }
            EntryView::Waits(waiting) => {
                requests.extend(waiting.iter().map(|it| (it.id(), it.tool_call_id())));
            }
            EntryView::Answered { id, answer, .. } if answer.is_approval() => {
                approved.extend(requests.remove(id));
            }
            EntryView::ToolStarted { index, .. } => {
                let (id, name) = calls.get(index).map_or(("", ""), |it| (it.id(), it.name()));
                ensure!(open.contains(id), "what starts at {at} is no open call");
                ensure!(
                    started.insert(index) || idempotent.contains(&name),
                    "{name} starts again at {at}"
                );
                ensure!(
                    approved.contains(id) || !guarded.contains(&name),
                    "{name} starts unapproved at {at}"
                );
            }
            EntryView::ToolPutBack { index, .. } => _ = started.remove(&index),
            EntryView::Child { id, entries, .. } => children.entry(id).or_default().extend(entries),
            EntryView::TakenBack { .. } => open.clear(),
            _ => {}
        }
    }
    children
        .values()
        .try_for_each(|child| tools_start_once_and_end_once(child, idempotent, guarded))
}
