//! What must hold of every history. Each check is named for its promise, and gives the first breach.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use invocant_core::InvokeErrorKind::{self, Budget, Cancelled, MaxTurns, Timeout};
use invocant_core::session::SessionErrorKind;
use invocant_core::store::{Ending, Entry, EntryView, Log, Rewind, SessionStatus, StoreErrorKind};

use self::handles::*;
use crate::agent::{PAY, SYNC};
use crate::commands::{Command, Order, Verdict};
use crate::history::{Append, Event, History, Moment, Outcome, number_of, with_children};

type Checked = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($breach:tt)+) => {
        if !$holds {
            return Err(format!($($breach)+));
        }
    };
}

// They come after the macro, which they use.
mod handles;
mod stored;

macro_rules! named {
    ($($check:ident),+ $(,)?) => {
        [$((stringify!($check), $check as fn(&Run<'_>) -> Checked)),+]
    };
}

impl History {
    /// The promises that this history breaks, each with its first breach.
    pub fn breaches(&self) -> Vec<String> {
        let checks = named![
            no_message_is_in_a_log_twice,
            a_sent_message_is_in_the_log_or_handed_back,
            a_follow_up_is_delivered_or_handed_back_once,
            no_tool_runs_twice,
            no_tool_runs_unapproved,
            a_stopped_call_goes_on_only_by_resume,
            the_log_says_that_a_call_was_stopped,
            a_call_keeps_its_budget,
            what_was_saved_stays_unless_erased,
            only_what_was_asked_for_is_taken_back,
            each_request_is_valid,
            repeats_agree_on_their_answer,
            nothing_fails_without_a_cause,
            what_the_inbox_accepts_takes_effect_once_or_is_read_back,
            a_late_stop_never_hits_the_next_call,
            no_tool_starts_after_a_stop,
            an_accepted_answer_is_taken_once,
            a_watch_tells_what_was_saved_once_and_in_order,
            a_deleted_session_stays_deleted,
            a_dropped_call_is_not_recovered_unasked,
            recoveries_and_watches_come_to_an_end,
        ];
        let run = Run::new(self);
        let breach = |(name, check): (&str, fn(&Run<'_>) -> Checked)| {
            check(&run).err().map(|breach| format!("{name}: {breach}"))
        };
        checks.into_iter().filter_map(breach).collect()
    }

    /// Panics with the whole history if it breaks a promise.
    #[track_caller]
    pub fn check(&self) {
        let breaches = self.breaches();
        assert!(breaches.is_empty(), "\n{self}\nThis history breaks\n{}", breaches.join("\n"));
    }
}

/// An order from its start to its end.
struct Given<'a> {
    number: Moment,
    returned: Moment,
    order: &'a Order,
    outcome: &'a Outcome,
}

/// A history, sorted for the checks.
struct Run<'a> {
    events: &'a [Event],
    orders: BTreeMap<Moment, Given<'a>>,
    /// Each log that was read, with its session, oldest first.
    logs: Vec<(&'a str, &'a Log)>,
    saved: Vec<(Moment, &'a Append)>,
}

impl<'a> Run<'a> {
    fn new(History { events }: &'a History) -> Self {
        let mut run = Self { events, orders: BTreeMap::new(), logs: Vec::new(), saved: Vec::new() };
        for (moment, event) in events.iter().enumerate() {
            match event {
                &Event::Returned { number, ref outcome } => {
                    let Event::Ordered(order) = &events[number] else { continue };
                    run.orders.insert(number, Given { number, returned: moment, order, outcome });
                }
                Event::Read { session, log } => run.logs.push((session, log)),
                Event::Saved(append) => run.saved.push((moment, append)),
                _ => {}
            }
        }
        run
    }

    fn command(&self, number: Moment) -> &Command {
        &self.orders[&number].order.command
    }

    fn last_log(&self, session: &str) -> &Log {
        self.logs.iter().rfind(|(id, _)| *id == session).expect("each session is read at the end").1
    }

    /// Whether a command that erases may have taken effect in `session` after `moment`.
    fn is_erased_after(&self, session: &str, moment: Moment) -> bool {
        self.is_erased_between(session, moment, self.events.len())
    }

    fn is_erased_between(&self, session: &str, from: Moment, to: Moment) -> bool {
        let mut meanwhile = self.orders.range(..to).filter(|(_, given)| given.returned >= from);
        meanwhile.any(|(_, given)| given.order.session == session && given.order.command.erases())
    }

    /// Each answer that a client gave in any way, and when.
    fn verdicts(&self) -> impl Iterator<Item = (Moment, &'a Verdict)> {
        self.events.iter().enumerate().filter_map(|(moment, event)| match event {
            Event::Ordered(order) => Some((moment, order.command.verdict()?)),
            Event::AnswerOffered(verdict) => Some((moment, verdict)),
            _ => None,
        })
    }

    fn saved_entries(&self) -> impl Iterator<Item = (Moment, &'a Entry)> {
        self.saved.iter().flat_map(|(moment, it)| it.entries.iter().map(|entry| (*moment, entry)))
    }

    fn saved_by(&self, given: &Given<'_>) -> impl Iterator<Item = &'a Entry> {
        let appends = self.saved.iter().filter(|(_, append)| append.by == given.number);
        appends.flat_map(|(_, append)| &append.entries)
    }

    /// The entry that says how its call stood when an order let go of it.
    fn left_by(&self, given: &Given<'_>) -> Option<&'a Entry> {
        self.saved_by(given).filter(|entry| entry.status().is_some()).last()
    }

    fn count(&self, is_meant: impl Fn(&Event) -> bool) -> usize {
        self.events.iter().filter(|event| is_meant(event)).count()
    }
}

fn user_text(entry: &Entry) -> Option<&str> {
    let message = entry.as_message().filter(|it| Rewind::starts_turn(it))?;
    Some(message.text())
}

fn is_reply(entry: &Entry) -> bool {
    entry.as_message().is_some_and(|message| message.as_reply().is_some())
}

fn is_result(entry: &Entry) -> bool {
    entry.as_message().is_some_and(|message| message.as_tool_result().is_some())
}

/// The order that begins or resumes a call with this entry.
fn taken_up_by(entry: &Entry) -> Option<Moment> {
    match entry.view() {
        EntryView::Began(call) | EntryView::Resumed(call) => Some(number_of(call)),
        _ => None,
    }
}

/// Whether the entry is one with which a Stop gives up what is open.
fn is_withdrawal(entry: &Entry) -> bool {
    entry.as_tool_result().is_some_and(|result| result.is_error())
        || matches!(entry.view(), EntryView::ChildEnded { .. })
}

fn is_stop(kind: InvokeErrorKind) -> bool {
    matches!(kind, Cancelled | Timeout | Budget | MaxTurns)
}

fn no_message_is_in_a_log_twice(run: &Run<'_>) -> Checked {
    for (session, log) in &run.logs {
        let mut seen = BTreeSet::new();
        let texts = log.entries().iter().filter_map(user_text).map(str::to_owned);
        for name in texts.chain(log.entries().iter().filter_map(Entry::key)) {
            ensure!(seen.insert(name.clone()), "{session} has {name} twice");
        }
    }
    Ok(())
}

fn a_sent_message_is_in_the_log_or_handed_back(run: &Run<'_>) -> Checked {
    for Given { number, order: Order { session, command }, outcome, .. } in run.orders.values() {
        let Some(text) = command.text() else { continue };
        let is_handed_back = outcome.failure().is_some_and(|failure| {
            failure.kind == InvokeErrorKind::Refused || failure.unsaved.iter().any(|it| it == text)
        });
        ensure!(
            is_handed_back
                || matches!(outcome, Outcome::Dropped)
                || run.last_log(session).entries().iter().any(|it| user_text(it) == Some(text))
                || run.is_erased_after(session, *number),
            "{text} of order {number} is lost"
        );
    }
    Ok(())
}

fn a_follow_up_is_delivered_or_handed_back_once(run: &Run<'_>) -> Checked {
    for event in run.events {
        let Event::Accepted { number, text } = event else { continue };
        let Given { order: Order { session, .. }, outcome, .. } = run.orders[number];
        let delivered = run.saved_entries().filter(|(_, it)| user_text(it) == Some(text)).count();
        let returned = run.count(|it| matches!(it, Event::HandedBack { text: it } | Event::ReadBack { text: it, .. } if it == text));
        ensure!(
            delivered + returned <= 1,
            "{text} was delivered {delivered} times and handed back {returned} times"
        );

        let is_unsaved = outcome.failure().is_some_and(|failure| failure.unsaved.contains(text));
        let was_queued = run
            .saved_entries()
            .any(|(_, entry)| matches!(entry.view(), EntryView::Queued(it) if it.text() == text));
        // A call that is dropped loses what it had taken in and not yet saved.
        let is_dropped = matches!(outcome, Outcome::Dropped) && !was_queued;
        // One that is dropped during its last append cannot know whether the follow-up still waits. It
        // does not hand it back, since it could then come twice, so only the log has it.
        let is_left_in_log = was_queued
            && run.events.iter().any(|event| {
                let Event::Saved(append) = event else { return false };
                append.entries.last().is_some_and(is_dequeue)
                    && append.session == *session
                    && matches!(run.orders[&append.by].outcome, Outcome::Dropped)
            });
        ensure!(
            delivered + returned == 1
                || is_unsaved
                || is_dropped
                || is_left_in_log
                || waits_in(run.last_log(session), text)
                || run.is_erased_after(session, *number),
            "{text} is lost"
        );
    }
    Ok(())
}

fn is_dequeue(entry: &Entry) -> bool {
    entry.encode() == r#"{"fact":"dequeued"}"#
}

/// Whether the log ends with a suspended call, which still has this follow-up.
fn waits_in(log: &Log, text: &str) -> bool {
    let (mut queue, mut status) = (VecDeque::new(), None);
    for (_, entry) in log.visible_entries() {
        status = entry.status().or(status);
        match entry.view() {
            EntryView::Queued(message) => queue.push_back(message.text()),
            _ if is_dequeue(entry) => _ = queue.pop_front(),
            _ => {}
        }
    }
    status == Some(SessionStatus::Suspended) && queue.contains(&text)
}

/// Each tool call has an id of its own, which it keeps in a fork.
fn no_tool_runs_twice(run: &Run<'_>) -> Checked {
    let (mut seen, mut finished) = (BTreeSet::new(), BTreeSet::new());
    for event in run.events {
        match event {
            Event::Ran { tool, tool_call, .. } => {
                ensure!(*tool == SYNC || seen.insert(tool_call), "{tool_call} ran twice");
                ensure!(!finished.contains(tool_call), "{tool_call} ran after it had finished");
            }
            Event::Saved(append) => {
                for (_, entry) in append.entries.iter().flat_map(with_children) {
                    let result = entry.as_tool_result().filter(|result| !result.is_error());
                    finished.extend(result.map(|result| result.id().to_owned()));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// A client must have approved it, and that must be the first answer that was saved.
fn no_tool_runs_unapproved(run: &Run<'_>) -> Checked {
    for (moment, event) in run.events.iter().enumerate() {
        let Event::Ran { tool: PAY, tool_call, .. } = event else { continue };
        let approval = (run.verdicts().take_while(|(given, _)| *given < moment))
            .map(|(_, verdict)| verdict)
            .find(|verdict| verdict.approves && verdict.tool_call == *tool_call);
        let Some(approval) = approval else { return Err(format!("nobody approved {tool_call}")) };
        let first = run.saved_entries().find_map(|(saved, entry)| match entry.view() {
            EntryView::Answered { id, answer, .. } if id == approval.request => {
                Some(saved < moment && answer.is_approval())
            }
            _ => None,
        });
        ensure!(first == Some(true), "{tool_call} ran, and no approval of it had been saved");
    }
    Ok(())
}

/// A new answer resumes too: a caller's own cancel leaves its requests open, unlike a Stop.
fn a_stopped_call_goes_on_only_by_resume(run: &Run<'_>) -> Checked {
    for (session, log) in &run.logs {
        let (mut is_stopped, mut may_be_answered) = (false, false);
        for (at, entry) in log.entries().iter().enumerate() {
            let view = entry.view();
            let goes_on = is_reply(entry)
                || matches!(
                    view,
                    EntryView::ToolStarted { .. }
                        | EntryView::Child { .. }
                        | EntryView::Ended { .. }
                );
            ensure!(!(is_stopped && goes_on), "a stopped call goes on in {session} at {at}");
            if let EntryView::Ended { ending, .. } = view {
                let before = log.entries()[..at].iter().rev().find(|it| !is_withdrawal(it));
                may_be_answered = ending == Ending::Cancelled
                    && before.is_none_or(|it| it.taken_item().is_none());
            }
            is_stopped = match view {
                EntryView::Ended { ending: Ending::Cancelled, .. } => true,
                EntryView::Ended { ending: Ending::Failed(kind), .. } => is_stop(kind),
                EntryView::Began(_) => false,
                EntryView::Resumed(call) => {
                    is_stopped && !matches!(run.command(number_of(call)), Command::Resume { .. })
                }
                EntryView::Answered { .. } => is_stopped && !may_be_answered,
                _ => is_stopped,
            };
        }
    }
    Ok(())
}

/// Otherwise it would look abandoned, and the next recovery would undo the stop.
fn the_log_says_that_a_call_was_stopped(run: &Run<'_>) -> Checked {
    for given in run.orders.values().filter(|given| given.outcome.kind().is_some_and(is_stop)) {
        // An order that has only moved the inbox's answers into the log has had no call to stop.
        ensure!(
            !run.saved_by(given).any(|entry| taken_up_by(entry) == Some(given.number))
                || run.left_by(given).and_then(Entry::status) != Some(SessionStatus::Running)
                || run.is_erased_after(&given.order.session, given.number),
            "order {} was stopped, and left its call running",
            given.number
        );
    }
    Ok(())
}

fn a_call_keeps_its_budget(run: &Run<'_>) -> Checked {
    let budget_of = |call| match run.command(number_of(call)) {
        Command::Send { budget, .. } => *budget,
        _ => None,
    };
    for (session, log) in &run.logs {
        let (mut budget, mut left) = (None, None);
        for (at, entry) in log.entries().iter().enumerate() {
            match entry.view() {
                EntryView::Began(call) => (budget, left) = (budget_of(call), budget_of(call)),
                // A call that has stopped counts from zero, if it may go on at all.
                EntryView::Ended { ending, .. } if ending != Ending::Completed => left = budget,
                _ => {}
            }
            for _ in with_children(entry).iter().filter(|(_, entry)| is_reply(entry)) {
                ensure!(left != Some(0), "the reply in {session} at {at} is over the budget");
                left = left.map(|left| left - 1);
            }
        }
    }
    Ok(())
}

fn what_was_saved_stays_unless_erased(run: &Run<'_>) -> Checked {
    for (moment, event) in run.events.iter().enumerate() {
        let (Event::Saved(append) | Event::Copied(append)) = event else { continue };
        ensure!(
            append.is_in(run.last_log(&append.session))
                || run.is_erased_after(&append.session, append.began),
            "what was saved at moment {moment} is gone"
        );
    }
    Ok(())
}

/// Each part of a log that was taken back, with the command whose call began in its place.
fn hidden_parts<'a>(
    run: &'a Run<'_>,
    entries: &'a [Entry],
) -> impl Iterator<Item = (Range<usize>, Option<&'a Command>)> {
    entries.iter().enumerate().filter_map(|(at, entry)| {
        let part = at - entry.taken_back()? as usize..at;
        Some((part, entries[at..].iter().find_map(taken_up_by).map(|number| run.command(number))))
    })
}

fn only_what_was_asked_for_is_taken_back(run: &Run<'_>) -> Checked {
    for (session, log) in &run.logs {
        for (part, command) in hidden_parts(run, log.entries()) {
            let hidden = Log::new(log.entries()[part.clone()].to_vec());
            let mut hidden = hidden.visible_entries().map(|(_, entry)| entry);
            let is_as_asked = match command {
                Some(Command::Edit { replaced, .. }) => {
                    let is_message = hidden.next().and_then(user_text).is_some();
                    let id = hidden.next().and_then(Entry::client_message_id);
                    is_message && id.as_ref() == Some(replaced)
                }
                Some(Command::Regenerate { .. }) => {
                    hidden.all(|it| user_text(it).is_none() && !is_result(it))
                }
                _ => false,
            };
            ensure!(is_as_asked, "{command:?} took back {part:?} of {session}");
        }
    }
    Ok(())
}

fn each_request_is_valid(run: &Run<'_>) -> Checked {
    run.events.iter().try_for_each(|event| match event {
        Event::InvalidRequest { why } => Err(why.clone()),
        _ => Ok(()),
    })
}

fn repeats_agree_on_their_answer(run: &Run<'_>) -> Checked {
    for first in run.orders.values().filter(|given| given.order.command.has_id()) {
        let is_answer = matches!(first.outcome, Outcome::Answered(_));
        if !(is_answer || failed_as_its_call_ended(run, first)) {
            continue;
        }
        for repeat in run.orders.values().filter(|given| given.order == first.order) {
            let is_comparable = match repeat.outcome {
                Outcome::Answered(_) => is_answer || repeat.number > first.returned,
                _ => repeat.number > first.returned && !was_disturbed(run, repeat),
            };
            ensure!(
                !is_comparable
                    || first.outcome.summary() == repeat.outcome.summary()
                    || may_have_changed(run, first, repeat),
                "order {} gave {}, and its repeat {} gave {}",
                first.number,
                first.outcome.summary(),
                repeat.number,
                repeat.outcome.summary()
            );
        }
    }
    Ok(())
}

/// Only such an error binds the repeats. One from before the call began says nothing of that call.
fn failed_as_its_call_ended(run: &Run<'_>, given: &Given<'_>) -> bool {
    let kind = match run.left_by(given).map(Entry::view) {
        Some(EntryView::Ended { ending: Ending::Cancelled, .. }) => Cancelled,
        Some(EntryView::Ended { ending: Ending::Failed(kind), .. }) => kind,
        _ => return false,
    };
    let appends = (run.saved.iter())
        .filter(|(moment, it)| *moment < given.returned && run.orders[&it.by].order == given.order);
    let mut saved = appends.flat_map(|(_, append)| &append.entries);
    given.outcome.kind() == Some(kind) && saved.any(|it| matches!(it.view(), EntryView::Began(_)))
}

fn was_disturbed(run: &Run<'_>, given: &Given<'_>) -> bool {
    given.outcome.kind() == Some(InvokeErrorKind::ShuttingDown)
        || run.count(|it| matches!(it, Event::Stopped { number, .. } if *number == given.number))
            > 0
}

/// Whether another command may rightly have changed the result between two repeats.
fn may_have_changed(run: &Run<'_>, first: &Given<'_>, repeat: &Given<'_>) -> bool {
    let (from, to) = (first.number.min(repeat.number), first.returned.max(repeat.returned));
    let mut others = run.orders.range(..to).map(|(_, other)| other).filter(|other| {
        other.returned > from
            && other.order.session == first.order.session
            && other.order != first.order
    });
    let has_written = |other| run.saved_by(other).next().is_some();
    others.any(|other| match other.order.command {
        Command::Edit { .. } | Command::Regenerate { .. } => has_written(other),
        Command::Resume { .. } | Command::Answer(_) => {
            first.outcome.failure().is_some() && has_written(other)
        }
        _ => other.order.command.erases(),
    })
}

fn nothing_fails_without_a_cause(run: &Run<'_>) -> Checked {
    use InvokeErrorKind::*;

    for Given { number, order, outcome, .. } in run.orders.values() {
        let has_cause = match outcome {
            Outcome::StoreRefused(kind) => {
                matches!(kind, StoreErrorKind::NotFound | StoreErrorKind::InvalidInput)
            }
            Outcome::TurnedAway(kind) => {
                use SessionErrorKind::{Invalid, NoCall, Refused, Store};
                matches!(kind, NoCall | Refused | Invalid)
                    || *kind == Store && run.is_erased_after(&order.session, *number)
            }
            Outcome::Failed(failure) => match failure.kind {
                Store => run.is_erased_after(&order.session, *number),
                // A drop saves nothing more, so the log cannot tell it from a death.
                Crashed => {
                    let earlier = run.orders.range(..number).map(|(_, given)| given);
                    let is_drop = |it: &&Given<'_>| matches!(it.outcome, Outcome::Dropped);
                    earlier.filter(|it| it.order.session == order.session).filter(is_drop).count()
                        >= 3
                }
                Cancelled | Timeout | Budget | MaxTurns | Model | ShuttingDown => true,
                Suspended | Conflict | InvalidInput | InvalidAnswer | Refused => true,
                _ => false,
            },
            _ => true,
        };
        ensure!(has_cause, "order {number} gave {}", outcome.summary());
    }
    for event in run.events {
        let Event::Finished { session, outcome } = event else { continue };
        let is_usable = matches!(outcome.kind(), None | Some(Model | MaxTurns));
        ensure!(is_usable, "{session} takes no new message: {}", outcome.summary());
    }
    Ok(())
}
