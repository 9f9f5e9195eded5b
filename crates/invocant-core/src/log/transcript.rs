//! Reading what a call's children did.

use std::collections::BTreeMap;

use super::{Conversation, Fact, Kind};

/// The conversation of one child, from [`Conversation::children`].
#[derive(Clone, Debug)]
pub struct Transcript {
    agent_id: String,
    tool_call_id: String,
    conversation: Conversation,
}

impl Transcript {
    /// The id of the agent that the child began with.
    pub fn agent_id(&self) -> &str {
        &self.agent_id
    }

    /// The id of the parent's tool call that started it.
    pub fn tool_call_id(&self) -> &str {
        &self.tool_call_id
    }

    /// What it was told, said and did, as far as it came. This has its own children.
    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }
}

impl Conversation {
    /// The children that its tools have started, oldest first, also those that were stopped.
    ///
    /// A stored call does not read the children that had ended before it was taken up, so its result
    /// lacks them. [`HistoryStore::read`](crate::store::HistoryStore::read) gives them all.
    pub fn children(&self) -> Vec<Transcript> {
        let mut children = BTreeMap::<u64, (&str, &str, Vec<Kind>)>::new();
        let mut calls = &[][..];
        for placed in &self.facts {
            match &placed.fact {
                Fact::ToolsCalled { .. } => {
                    let reply = placed.at.checked_sub(1).and_then(|at| self.messages.get(at));
                    calls = reply.map_or(&[], |reply| reply.tool_calls());
                }
                Fact::ChildStarted(record) => {
                    let call = calls.get(record.index).map_or("", |call| call.id());
                    children.insert(record.id, (&record.agent, call, Vec::new()));
                }
                Fact::Child { id, entries, .. } => {
                    children.entry(*id).and_modify(|child| child.2.extend_from_slice(entries));
                }
                _ => {}
            }
        }
        let read = children.into_values().filter_map(|(agent_id, tool_call_id, entries)| {
            let mut conversation = Self::of_entries(entries);
            let state = conversation.repair().ok().filter(|state| state.call.is_some())?;
            conversation.add_stand_ins(&state);
            conversation.is_copy_of_session = true;
            Some(Transcript {
                agent_id: agent_id.to_owned(),
                tool_call_id: tool_call_id.to_owned(),
                conversation,
            })
        });
        read.collect()
    }
}
