//! Finds the tools that ran in the part of a log that is taken back.

use std::collections::{BTreeMap, BTreeSet};

use crate::log::child_report::is_plain_name;
use crate::log::{Conversation, Fact, Kind};
use crate::message::{Message, ToolCall};

/// The names of the tools that may have changed something, from the message at `from` on.
pub(super) fn effects(log: &Conversation, from: usize) -> Vec<String> {
    let (mut effects, mut logged) = (Effects::default(), BTreeSet::new());
    let mut calls = &[][..];
    for placed in &log.facts {
        // A child may have chosen its tools before that message, and run them after it.
        effects.counts = placed.at > from;
        if let Fact::ToolsCalled { .. } = placed.fact {
            calls = log.messages[placed.at - 1].tool_calls();
            logged.insert(placed.at - 1);
        }
        effects.take(&placed.fact, calls, &[]);
    }
    // Of a reply from outside the loop, any tool may have run. Its name is not known to be a tool's.
    let unlogged = (from..log.messages.len()).filter(|at| !logged.contains(at));
    let calls = unlogged.flat_map(|at| log.messages[at].tool_calls());
    effects.names.extend(calls.map(ToolCall::name).filter(|name| is_plain_name(name)));
    effects.names.into_iter().map(str::to_owned).collect()
}

#[derive(Default)]
struct Effects<'a> {
    counts: bool,
    names: BTreeSet<&'a str>,
    /// The last tool calls of each child, by the ids that lead to it.
    calls: BTreeMap<Vec<u64>, &'a [ToolCall]>,
}

impl<'a> Effects<'a> {
    /// Takes a fact of the log at `path`, whose last reply has these `calls`.
    fn take(&mut self, fact: &'a Fact, calls: &'a [ToolCall], path: &[u64]) {
        match fact {
            Fact::Child { id, entries, .. } => {
                let path = [path, &[*id]].concat();
                for entry in entries.iter() {
                    match entry {
                        Kind::Message(Message::Assistant { reply }) => {
                            self.calls.insert(path.clone(), reply.tool_calls());
                        }
                        Kind::Message(_) => {}
                        Kind::Fact(fact) => {
                            self.take(
                                fact,
                                self.calls.get(&path).copied().unwrap_or_default(),
                                &path,
                            );
                        }
                    }
                }
            }
            _ if !self.counts => {}
            Fact::Began(call) => {
                self.names.extend(call.setup.hidden_effects.iter().map(String::as_str))
            }
            Fact::ToolStarted { index, deferred, is_read_only: false, .. } => {
                self.names.extend(deferred.as_deref().or(calls.get(*index).map(ToolCall::name)));
            }
            // A tool that ran elsewhere has no start here.
            Fact::ToolWaits { pending, .. } if pending.is_external => {
                _ = self.names.insert(pending.tool())
            }
            _ => {}
        }
    }
}
