//! A conversation as a front end shows it, in no protocol's terms.

mod end;
mod step;
mod stored;
mod view;

use std::mem;

use invocant_core::{Content, Finish, Pending};
use serde_json::{Value, json};

pub(crate) use end::{End, Notice};
pub(crate) use step::{Step, ToolState, ToolUse};
pub(crate) use stored::{Activity, Mark, Stored};
pub(crate) use view::View;

/// A user's message, and all that answers it.
#[derive(Clone)]
pub(crate) struct Turn {
    /// The id of the message. All other ids of the turn are made from this and a position, so they
    /// are the same live, in history and on every replica. A model's ids are not even unique.
    pub(crate) id: String,
    /// `None` if the message was refused, or if the conversation starts with a reply.
    pub(crate) message: Option<Content>,
    pub(crate) items: Vec<Item>,
    /// How its last call ended, if the log says.
    end: Option<End>,
    /// The text of a reply that was never finished, until [`close`](Self::close) makes it an item.
    unfinished: String,
}

#[derive(Clone)]
pub(crate) enum Item {
    Step(Step),
    /// A steering or follow-up message.
    Steering(Content),
}

impl Turn {
    pub(crate) fn new(id: String, message: Option<Content>) -> Self {
        Self { id, message, items: Vec::new(), end: None, unfinished: String::new() }
    }

    /// The turn with only so many of its items, for a call to go on from.
    pub(crate) fn start(&self, items: usize) -> Self {
        let items = self.items.iter().take(items).cloned().collect();
        Self { items, ..Self::new(self.id.clone(), self.message.clone()) }
    }

    /// Whether its call completed, or else got so far that it has nothing left to do.
    pub(crate) fn has_answer(&self) -> bool {
        let is_answer = |step: &Step| step.tools.is_empty() && step.finish != Some(Finish::Paused);
        matches!(self.end, Some(End::Finished)) || self.last_step().is_some_and(is_answer)
    }

    /// What its message says in a history of how the turn ended, unless that was with a whole answer.
    pub(crate) fn metadata(&self) -> Option<Value> {
        let Notice { kind, message } = match self.end.as_ref()? {
            End::Finished => self.shortfall()?,
            End::Stopped => Notice::new("stopped", "Stopped."),
            End::Failed(error) => Notice::new(error.code, &error.to_string()),
        };
        Some(json!({ "ending": { "kind": kind, "message": message } }))
    }

    /// Why the last reply is less than an answer.
    fn shortfall(&self) -> Option<Notice> {
        match self.last_step()?.finish.as_ref()? {
            Finish::Length => {
                Some(Notice::new("cut", "The answer met the length limit. Ask for the rest."))
            }
            Finish::Refused => {
                Some(Notice::new("declined", "The model declined. Ask in another way."))
            }
            _ => None,
        }
    }

    /// Shows what a call that was stopped or failed has left half done.
    fn close(&mut self) {
        let text = mem::take(&mut self.unfinished);
        // A reader that saw the reply stream has its text already.
        let is_streamed = self.last_step().is_some_and(|step| step.finish.is_none());
        if is_streamed || matches!(self.end, None | Some(End::Finished)) {
            return;
        }
        self.last_step_mut().into_iter().for_each(Step::stop_tools);
        if !text.is_empty() {
            self.items.push(Item::Step(Step::whole(&text, "", &Finish::Stop)));
        }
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
        (self.message, self.end, self.unfinished) = (saved.message, saved.end, saved.unfinished);
        for (index, item) in saved.items.into_iter().enumerate() {
            match (self.items.get_mut(index), item) {
                (Some(Item::Step(shown)), Item::Step(saved)) => shown.replace(saved),
                (Some(_), _) => {}
                (None, item) => self.items.push(item),
            }
        }
    }
}
