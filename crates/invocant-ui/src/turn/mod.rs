//! A conversation as a front end shows it, in no protocol's terms.

mod step;
mod stored;
mod view;

use invocant_core::{Content, Pending};

pub(crate) use step::{Step, ToolState, ToolUse};
pub(crate) use stored::{Activity, Stored};
pub(crate) use view::{End, Notice, View};

/// A user's message, and all that answers it.
#[derive(Clone)]
pub(crate) struct Turn {
    /// The id of the message. All other ids of the turn are made from this and a position, so they
    /// are the same live, in history and on every replica. A model's ids are not even unique.
    pub(crate) id: String,
    /// `None` if the message was refused, or if the conversation starts with a reply.
    pub(crate) message: Option<Content>,
    pub(crate) items: Vec<Item>,
}

#[derive(Clone)]
pub(crate) enum Item {
    Step(Step),
    /// A steering or follow-up message.
    Steering(Content),
}

impl Turn {
    pub(crate) fn new(id: String, message: Option<Content>) -> Self {
        Self { id, message, items: Vec::new() }
    }

    pub(crate) fn item_id(&self, item: usize) -> String {
        format!("{}-{item}", self.id)
    }

    pub(crate) fn tool_id(&self, item: usize, tool: &ToolUse) -> String {
        format!("{}-{item}-{}", self.id, tool.key)
    }

    pub(crate) fn last_step(&self) -> Option<&Step> {
        if let Item::Step(step) = self.items.last()? { Some(step) } else { None }
    }

    fn last_step_mut(&mut self) -> Option<&mut Step> {
        if let Item::Step(step) = self.items.last_mut()? { Some(step) } else { None }
    }

    pub(crate) fn suspend(&mut self, pending: &[Pending]) {
        if let Some(step) = self.last_step_mut().filter(|_| !pending.is_empty()) {
            step.suspend(pending);
        }
    }

    /// The requests that wait, each with the id that its tool has for the client.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = (String, &Pending)> {
        let tools = self.last_step().into_iter().flat_map(|step| &step.tools);
        tools.filter_map(|tool| match &tool.state {
            ToolState::Waiting(pending) => {
                Some((self.tool_id(self.items.len() - 1, tool), pending))
            }
            _ => None,
        })
    }

    /// Takes in the same turn as the store has it. A step that was never saved stays.
    fn catch_up(&mut self, saved: Self) {
        self.message = saved.message;
        for (index, item) in saved.items.into_iter().enumerate() {
            match (self.items.get_mut(index), item) {
                (Some(Item::Step(shown)), Item::Step(saved)) => shown.replace(saved),
                (Some(_), _) => {}
                (None, item) => self.items.push(item),
            }
        }
    }
}
