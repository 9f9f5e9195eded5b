//! What must hold of answers to running calls, of a session's handle and of recovery.

use std::collections::BTreeSet;
use std::mem::replace;

use invocant_core::session::{SessionErrorKind, Update};
use invocant_core::store::{Ending, Entry, EntryView, SessionStatus};
use invocant_core::{EventKind, InvokeErrorKind};

use super::{Checked, Given, Run, taken_up_by};
use crate::calls::Stop;
use crate::commands::{Command, Verdict};
use crate::handles::Reach;
use crate::history::{Append, Event, Moment, Outcome};

impl<'a> Run<'a> {
    fn reaches(&self) -> impl Iterator<Item = (&Given<'a>, &'a Reach)> {
        self.orders.values().filter_map(|given| match &given.order.command {
            Command::Reach(reach) => Some((given, reach)),
            _ => None,
        })
    }

    fn saved_in(&self, session: &str) -> impl Iterator<Item = (Moment, &'a Append)> {
        self.saved.iter().copied().filter(move |(_, append)| append.session == session)
    }

    fn deletes_after(&self, session: &str, moment: Moment) -> usize {
        let deletes = self.orders.values().filter(|it| it.order.command == Command::Delete);
        deletes.filter(|it| it.order.session == session && it.returned >= moment).count()
    }

    /// The log that `last` left, each entry with the append that brought it.
    fn log_up_to(&self, last: &Append) -> Vec<(&'a Entry, &'a Append)> {
        let mut log = Vec::new();
        for event in self.events {
            let (Event::Saved(append) | Event::Copied(append) | Event::Unconfirmed(append)) = event
            else {
                continue;
            };
            // A fork is read back only after others may have added to it.
            let is_late = matches!(event, Event::Copied(_)) && !log.is_empty();
            if append.session == last.session && !is_late {
                log.truncate(append.position as usize);
                log.extend(append.entries.iter().map(|entry| (entry, append)));
            }
            if append == last {
                break;
            }
        }
        log
    }
}

fn is_accepted(given: &Given<'_>) -> bool {
    matches!(given.outcome, Outcome::Done)
}

fn has_text(entry: &Entry, text: &str) -> bool {
    entry.as_message().is_some_and(|message| message.text() == text)
}

/// Deleting a session also deletes its items and their keys, so after each one a repeat is new again.
pub(super) fn what_the_inbox_accepts_takes_effect_once_or_is_read_back(run: &Run<'_>) -> Checked {
    for (given, reach) in run.reaches() {
        let (Some((text, _)), session) = (reach.text(), &given.order.session) else { continue };
        let mut repeats = run.orders.values().filter(|other| other.order == given.order);
        let first = repeats.clone().next().map_or(given.number, |first| first.number);
        let is_any_accepted = repeats.any(is_accepted);

        // An edit carries over the notes that it hides, so the model still reads each of them once.
        let is_note = matches!(reach, Reach::Note { .. });
        for &(_, log) in run.logs.iter().filter(|_| is_note) {
            let conversation = log.clone().into_conversation();
            let shown = conversation.messages().iter().filter(|it| it.text() == text).count();
            ensure!(shown <= 1, "{text} is in a conversation {shown} times");
        }
        let mut is_carried_over = false;
        let saved = run.saved_in(session).flat_map(|(_, append)| &append.entries);
        let saved =
            saved.filter(|entry| !replace(&mut is_carried_over, entry.taken_item() == Some(0)));
        let delivered = Vec::from_iter(saved.filter(|entry| has_text(entry, text)));
        ensure!(
            delivered.iter().all(|it| it.as_message().is_some_and(|it| it.is_note() == is_note)),
            "{text} entered in the wrong role"
        );
        let read_back =
            run.count(|it| matches!(it, Event::ReadBack { text: it, .. } if it == text));
        let (times, deletes) = (delivered.len() + read_back, run.deletes_after(session, first));
        ensure!(
            times <= usize::from(is_any_accepted) * (1 + deletes),
            "{text} was delivered {} times and read back {read_back} times",
            delivered.len()
        );
        // Only an erasure keeps the history from learning whether such an append was saved.
        let may_be_saved = run.is_erased_after(session, first)
            && run.events.iter().any(|event| {
                matches!(event, Event::Unconfirmed(it) if it.entries.iter().any(|it| has_text(it, text)))
            });
        ensure!(!is_any_accepted || times > 0 || deletes > 0 || may_be_saved, "{text} is lost");
    }
    Ok(())
}

/// Whether this entry ends a call that could go on only as a new attempt.
fn is_stopping(entry: &Entry) -> bool {
    matches!(entry.view(), EntryView::Ended { ending, .. } if ending != Ending::Completed)
}

/// A call is cancelled only by its own caller, by a new message, or by a Stop that it was there for.
pub(super) fn a_late_stop_never_hits_the_next_call(run: &Run<'_>) -> Checked {
    for &(moment, append) in &run.saved {
        let is_cancel =
            |it: &Entry| matches!(it.view(), EntryView::Ended { ending: Ending::Cancelled, .. });
        let Some(at) = append.entries.iter().rposition(is_cancel) else { continue };
        let is_own = |it: &Event| matches!(it, Event::Stopped { number, by: Stop::Cancel | Stop::Drop } if *number == append.by);
        let has_moved_on = append.entries[at..].iter().any(|it| taken_up_by(it).is_some());
        if has_moved_on || run.count(is_own) > 0 {
            continue;
        }
        let mut log = run.log_up_to(append);
        log.truncate(log.len() - (append.entries.len() - at));
        let (mut start, mut message) = (0, String::new());
        let mut is_stopped = false;
        for (entry, by) in log {
            match entry.view() {
                EntryView::Began(call) => (start, message) = (by.began, call.message_id()),
                EntryView::Resumed(_) if is_stopped => start = by.began,
                _ => {}
            }
            is_stopped = if entry.status().is_some() { is_stopping(entry) } else { is_stopped };
        }
        let is_meant = |(given, reach): (&Given<'_>, &Reach)| {
            matches!(reach, Reach::Cancel { for_call } if for_call.iter().all(|id| *id == message))
                && given.order.session == append.session
                && matches!(
                    given.outcome,
                    Outcome::Done | Outcome::TurnedAway(SessionErrorKind::Store)
                )
                && given.number < moment
                && given.returned >= start
        };
        ensure!(run.reaches().any(is_meant), "no Stop was for the call that ends at {moment}");
    }
    Ok(())
}

/// A call hears of its inbox whenever it saves, and it saves before each tool.
pub(super) fn no_tool_starts_after_a_stop(run: &Run<'_>) -> Checked {
    for (stop, reach) in run.reaches() {
        let session = &stop.order.session;
        if !(matches!(reach, Reach::Cancel { .. }) && is_accepted(stop)) {
            continue;
        }
        let is_border =
            |it: &Entry| matches!(it.view(), EntryView::Began(_) | EntryView::Ended { .. });
        let since = run.saved_in(session).filter(|(moment, _)| *moment > stop.number);
        let in_same_call = since.take_while(|(_, append)| !append.entries.iter().any(is_border));
        for (saved, append) in in_same_call.filter(|(_, append)| append.began > stop.returned) {
            let next = run.saved_in(session).find(|(moment, _)| *moment > saved);
            for (moment, event) in run.events.iter().enumerate().skip(saved) {
                ensure!(
                    !matches!(event, Event::Ran { by, .. } if *by == append.by)
                        || next.is_some_and(|(next, _)| next < moment)
                        || run.is_erased_between(session, stop.number, moment),
                    "a tool ran at {moment}, after the Stop {}",
                    stop.number
                );
            }
        }
    }
    Ok(())
}

fn answer_in(entry: &Entry) -> Option<(&str, bool)> {
    match entry.view() {
        EntryView::Answered { id, answer, .. } => Some((id, answer.is_approval())),
        _ => None,
    }
}

fn asks_for(outcome: &Outcome, verdict: &Verdict) -> bool {
    let suspended = outcome.failure().filter(|it| it.kind == InvokeErrorKind::Suspended);
    suspended.is_some_and(|failure| failure.pending.iter().any(|it| it.id() == verdict.request))
}

/// So an answer that races the suspension is refused or taken, and never neither.
pub(super) fn an_accepted_answer_is_taken_once(run: &Run<'_>) -> Checked {
    for (session, log) in &run.logs {
        let mut seen = BTreeSet::new();
        for (id, _) in log.entries().iter().filter_map(answer_in) {
            ensure!(seen.insert(id), "{session} has two answers to {id}");
        }
    }
    for event in run.events {
        let Event::AnswerAccepted { number, verdict } = event else { continue };
        ensure!(
            !asks_for(run.orders[number].outcome, verdict),
            "order {number} accepted {verdict:?}, and suspended for it"
        );
    }
    for (given, reach) in run.reaches().filter(|(given, _)| is_accepted(given)) {
        let (Reach::Answer(verdict), session) = (reach, &given.order.session) else { continue };
        // An answer is for the attempt that was under way, as all that the inbox takes is.
        let is_void_at = |at: Moment| {
            let mut since = run.saved_in(session).filter(|(it, _)| (given.number..at).contains(it));
            run.is_erased_between(session, given.number, at)
                || since.any(|(_, append)| append.entries.iter().any(is_stopping))
        };
        for later in run.orders.range(given.returned..).map(|(_, later)| later) {
            ensure!(
                later.order.session != *session
                    || !asks_for(later.outcome, verdict)
                    || is_void_at(later.returned),
                "order {} asks for what order {} has answered",
                later.number,
                given.number
            );
        }
        for (moment, append) in run.saved_in(session) {
            let mut answers = append.entries.iter().filter_map(answer_in);
            let is_other = answers.any(|it| it == (&verdict.request, !verdict.approves));
            let is_rival = |(offered, it): (Moment, &Verdict)| {
                offered < given.returned
                    && it.request == verdict.request
                    && it.approves != verdict.approves
            };
            ensure!(
                !is_other || run.verdicts().any(is_rival) || is_void_at(moment),
                "a later answer won over that of order {}",
                given.number
            );
        }
    }
    Ok(())
}

pub(super) fn a_watch_tells_what_was_saved_once_and_in_order(run: &Run<'_>) -> Checked {
    for event in run.events {
        let Event::Watched { by, updates, error } = event else { continue };
        ensure!(error.is_none(), "the watch {by} failed: {error:?}");
        let session = &run.orders[by].order.session;
        let saved_at = |position: u64| {
            run.events.iter().filter_map(move |event| match event {
                Event::Saved(it) | Event::Copied(it) | Event::Unconfirmed(it)
                    if it.session == *session =>
                {
                    it.entries.get(position.checked_sub(it.position)? as usize)
                }
                _ => None,
            })
        };
        let (mut next, mut is_live, mut shown) = (0, false, String::new());
        for update in updates {
            match update {
                Update::CaughtUp => is_live = true,
                Update::Event(EventKind::Text { text, .. }) => shown += text,
                Update::Event(EventKind::Discard { .. }) => shown.clear(),
                Update::Saved { position, entry, .. } => {
                    // A rewind may add entries of its own, which are no messages.
                    let is_saved = saved_at(*position).any(|it| it == entry)
                        || entry.as_message().is_none() && run.is_erased_after(session, 0);
                    ensure!(*position >= next && is_saved, "the watch {by} made up {position}");
                    let is_child = |it: &Entry| matches!(it.view(), EntryView::Child { .. });
                    let is_whole = !is_live
                        || next == 0
                        || (next..*position).all(|skipped| saved_at(skipped).any(is_child));
                    ensure!(is_whole, "the watch {by} left out entries before {position}");
                    next = position + 1;
                    let text = match entry.view() {
                        EntryView::Message(it) if it.as_reply().is_some() => it.text(),
                        EntryView::Ended { text, .. } => text,
                        _ => continue,
                    };
                    ensure!(shown == text, "the watch {by} showed {shown:?} for {text:?}");
                    shown.clear();
                }
                _ => {}
            }
        }
    }
    Ok(())
}

pub(super) fn a_deleted_session_stays_deleted(run: &Run<'_>) -> Checked {
    let deletes = run.orders.values().filter(|it| it.order.command == Command::Delete);
    for delete in deletes.filter(|delete| is_accepted(delete)) {
        let appends = || run.saved_in(&delete.order.session);
        let held = appends().filter(|(moment, _)| *moment < delete.number);
        let held = BTreeSet::from_iter(held.map(|(_, append)| append.by));
        for (moment, append) in appends().filter(|(_, append)| append.began > delete.returned) {
            ensure!(!held.contains(&append.by), "a deleted call saves at {moment}");
        }
    }
    Ok(())
}

/// A call that is dropped while its runtime shuts down has been handed over first.
pub(super) fn a_dropped_call_is_not_recovered_unasked(run: &Run<'_>) -> Checked {
    for dropped in run.orders.values().filter(|it| matches!(it.outcome, Outcome::Dropped)) {
        let (number, session) = (dropped.number, &dropped.order.session);
        let is_in_shutdown = run.orders.range(..dropped.returned).any(|(_, other)| {
            matches!(other.order.command, Command::Restart { .. }) && other.returned > number
        });
        let is_left_running = run.saved_by(dropped).any(|it| taken_up_by(it) == Some(number))
            && run.left_by(dropped).and_then(Entry::status) == Some(SessionStatus::Running);
        let mut since = run.saved_in(session).skip_while(|(_, append)| append.by != number);
        let Some((moment, next)) = since.find(|(_, append)| append.by != number) else { continue };
        ensure!(
            !is_left_running
                || is_in_shutdown
                || *run.command(next.by) != Command::RecoverUnasked
                || run.is_erased_between(session, number, moment),
            "order {number} was dropped, and is recovered at {moment}"
        );
    }
    Ok(())
}

pub(super) fn recoveries_and_watches_come_to_an_end(run: &Run<'_>) -> Checked {
    run.events.iter().try_for_each(|event| match event {
        Event::NeverCame { what } => Err(format!("{what} never came")),
        _ => Ok(()),
    })
}
