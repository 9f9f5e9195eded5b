//! All that happened in a run, in order.

use std::collections::BTreeSet;
use std::fmt;

use invocant_core::session::{SessionErrorKind, Update};
use invocant_core::store::{CallInfo, Entry, EntryView, Log, StoreError, StoreErrorKind};
use invocant_core::{InvokeErrorKind, Pending};

use crate::calls::Stop;
use crate::commands::{Command, Order, Verdict};

/// An event's place in the history. An order's `number` is the moment at which it was given.
pub(crate) type Moment = usize;

/// All that happened in a run. It prints as one line for each event.
#[derive(Debug, Default)]
pub struct History {
    pub(crate) events: Vec<Event>,
}

#[derive(Debug)]
pub(crate) enum Event {
    Ordered(Order),
    Returned {
        number: Moment,
        outcome: Outcome,
    },
    /// A client has stopped its call, or has given it a timeout.
    Stopped {
        number: Moment,
        by: Stop,
    },
    /// A running call has accepted a follow-up or a steering message.
    Accepted {
        number: Moment,
        text: String,
    },
    HandedBack {
        text: String,
    },
    /// A session's handle has given back a message.
    ReadBack {
        text: String,
    },
    /// A caller is about to answer a request of its running call.
    AnswerOffered(Verdict),
    AnswerAccepted {
        number: Moment,
        verdict: Verdict,
    },
    /// A watch has ended.
    Watched {
        by: Moment,
        updates: Vec<Update>,
        error: Option<String>,
    },
    NeverCame {
        what: String,
    },
    /// A tool has had its effect.
    Ran {
        tool: &'static str,
        tool_call: String,
        by: Moment,
    },
    InvalidRequest {
        why: String,
    },
    Saved(Append),
    /// An append that was dropped, and that no read has shown.
    Unconfirmed(Append),
    /// What a new fork starts with.
    Copied(Append),
    /// A whole log, as it was before something was erased or at the end.
    Read {
        session: String,
        log: Log,
    },
    /// How a session took the last message, when all else was over.
    Finished {
        session: String,
        outcome: Outcome,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Append {
    pub(crate) session: String,
    pub(crate) position: u64,
    pub(crate) entries: Vec<Entry>,
    pub(crate) began: Moment,
    /// The number of the order that made it.
    pub(crate) by: Moment,
}

impl Append {
    /// Whether a whole log has the entries in their place.
    pub(crate) fn is_in(&self, log: &Log) -> bool {
        log.entries().get(self.position as usize..).is_some_and(|it| it.starts_with(&self.entries))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Answered(String),
    Failed(Failure),
    Dropped,
    /// A command that is no call has succeeded.
    Done,
    StoreRefused(StoreErrorKind),
    /// A session's handle has found nothing to cancel.
    NoCall,
    TurnedAway(SessionErrorKind),
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) kind: InvokeErrorKind,
    pub(crate) why: String,
    pub(crate) unsaved: Vec<String>,
    pub(crate) pending: Vec<Pending>,
}

impl Outcome {
    pub(crate) fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    pub(crate) fn kind(&self) -> Option<InvokeErrorKind> {
        self.failure().map(|failure| failure.kind)
    }

    pub(crate) fn waits_for(&self) -> Option<&Pending> {
        self.failure().filter(|it| it.kind == InvokeErrorKind::Suspended)?.pending.first()
    }

    /// The answer or the kind of error, on which repeats must agree.
    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Failed(failure) => format!("{:?}", failure.kind),
            Self::Answered(text) => format!("Answered({text})"),
            other => format!("{other:?}"),
        }
    }
}

impl From<Result<(), StoreError>> for Outcome {
    fn from(result: Result<(), StoreError>) -> Self {
        result.map_or_else(|error| Self::StoreRefused(error.kind()), |()| Self::Done)
    }
}

/// The number of the order that began or resumed a call.
pub(crate) fn number_of(call: CallInfo<'_>) -> Moment {
    call.data().and_then(|data| data.as_u64()).expect("each invocation has data") as Moment
}

/// The entry, and all that it holds of children's logs, each with its depth.
pub(crate) fn with_children(entry: &Entry) -> Vec<(usize, Entry)> {
    let mut all = vec![(0, entry.clone())];
    if let EntryView::Child { entries, .. } = entry.view() {
        all.extend(entries.iter().flat_map(with_children).map(|(depth, it)| (depth + 1, it)));
    }
    all
}

impl History {
    /// The kinds of thing that happened, such as `Cut` or `Recover: Answered`. They show whether the
    /// clients still reach what the checks are about.
    pub fn kinds(&self) -> BTreeSet<String> {
        let word = |text: String| text.split(['(', ' ']).next().unwrap_or_default().to_owned();
        let mut kinds = BTreeSet::new();
        for event in &self.events {
            match event {
                Event::Returned { number, outcome } => {
                    let Event::Ordered(order) = &self.events[*number] else { continue };
                    let command = match &order.command {
                        Command::Reach(reach) => format!("Handle {}", word(format!("{reach:?}"))),
                        command => word(format!("{command:?}")),
                    };
                    kinds.insert(format!("{command}: {}", word(outcome.summary())));
                }
                Event::Saved(append) => {
                    for (depth, entry) in append.entries.iter().flat_map(with_children) {
                        kinds.insert("> ".repeat(depth) + &word(describe(&entry)));
                    }
                    if matches!(&self.events[append.by], Event::Ordered(it) if it.command == Command::RecoverUnasked)
                    {
                        kinds.insert("Recovered".to_owned());
                    }
                }
                Event::Ran { tool, .. } => _ = kinds.insert(format!("Ran: {tool}")),
                Event::HandedBack { .. }
                | Event::ReadBack { .. }
                | Event::AnswerAccepted { .. } => {
                    kinds.insert(word(format!("{event:?}")));
                }
                _ => {}
            }
        }
        kinds
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |entries: &[Entry]| Vec::from_iter(entries.iter().map(describe)).join(", ");
        for (moment, event) in self.events.iter().enumerate() {
            let line = match event {
                Event::Ordered(Order { session, command }) => format!("{session}: {command:?}"),
                Event::Returned { number, outcome: Outcome::Failed(failure) } => {
                    let Failure { kind, why, unsaved, .. } = failure;
                    format!("order {number} fails as {kind:?} ({why}), unsaved {unsaved:?}")
                }
                Event::Returned { number, outcome } => format!("order {number} gives {outcome:?}"),
                Event::Stopped { number, by } => format!("order {number} gets a {by:?}"),
                Event::Saved(Append { session, position, entries, by, .. }) => {
                    format!("    order {by} saves at {position} of {session}: {}", list(entries))
                }
                Event::Copied(Append { session, entries, .. }) => {
                    format!("    {session} starts with: {}", list(entries))
                }
                Event::Unconfirmed(Append { entries, by, .. }) => {
                    format!("    order {by} may have saved: {}", list(entries))
                }
                Event::Watched { by, updates, .. } => {
                    let updates = updates.iter().map(|update| match update {
                        Update::Saved { position, .. } => position.to_string(),
                        Update::Event(event) => format!("{:.40}", format!("{event:?}")),
                        other => format!("{other:?}"),
                    });
                    format!("    watch {by} has told: {}", Vec::from_iter(updates).join(", "))
                }
                Event::Read { session, log } => {
                    format!("    {session} has {} entries", log.entries().len())
                }
                Event::Finished { session, outcome } => {
                    format!("{session} finishes with {}", outcome.summary())
                }
                other => format!("    {other:?}"),
            };
            writeln!(f, "{moment:4} {line}")?;
        }
        Ok(())
    }
}

fn describe(entry: &Entry) -> String {
    match entry.view() {
        EntryView::Message(message) => match (message.as_tool_result(), message.tool_calls()) {
            (Some(result), _) => format!("Result({}: {:.12})", result.id(), message.text()),
            (None, []) => format!("Message({:.20})", message.text()),
            (None, calls) => format!("Calls({:?})", Vec::from_iter(calls.iter().map(|it| it.id()))),
        },
        EntryView::Began(_) => "Began".to_owned(),
        EntryView::Resumed(_) => "Resumed".to_owned(),
        EntryView::ToolFinished(result) => format!("ToolFinished({})", result.id()),
        EntryView::Waits(requests) => {
            format!("Waits({:?})", Vec::from_iter(requests.iter().map(|it| it.tool_call_id())))
        }
        EntryView::Queued(message) => format!("Queued({})", message.text()),
        EntryView::Ended { ending, .. } => format!("Ended({ending:?})"),
        EntryView::Child { id, entries, .. } => {
            format!("Child({id}: {})", Vec::from_iter(entries.iter().map(describe)).join(", "))
        }
        EntryView::ChildStarted { id, agent_id, .. } => format!("ChildStarted({id}: {agent_id})"),
        EntryView::Cut { .. } => "Cut".to_owned(),
        // Its JSON starts with its name.
        EntryView::Other => entry.encode().split('"').nth(3).unwrap_or_default().to_owned(),
        other => format!("{other:?}"),
    }
}
