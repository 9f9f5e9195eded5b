//! A conversation as a front end shows it, in no protocol's terms.

mod step;
mod thread;

use invocant_core::{Content, Finish, Pending};
use serde_json::{Map, Value, json};

pub(crate) use step::{Step, ToolState, ToolUse};
pub(crate) use thread::{NO_ID, Thread};

use crate::error::Error;

/// A user's message, and all that answers it.
#[derive(Clone, Default)]
pub(crate) struct Turn {
    /// The ids of replies and tools are made from the message's and a place in the turn, so they are
    /// the same live, in history and on every replica. A model's ids are not even unique.
    pub(crate) opening: Said,
    pub(crate) items: Vec<Item>,
    /// How its last call ended, if the log says.
    pub(crate) end: Option<End>,
    /// What its earlier attempts used, and what the last one has.
    used: [Tokens; 2],
}

/// Input, output, cached input and reasoning.
type Tokens = [u64; 4];

/// A message of the user's. It is blank if the conversation starts with a reply.
#[derive(Clone, Default)]
pub(crate) struct Said {
    pub(crate) id: String,
    pub(crate) position: u64,
    pub(crate) content: Content,
    /// False for steering, for stored format 1, and for a message that the application appended.
    pub(crate) began_call: bool,
    /// The request that began that call.
    pub(crate) request_id: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Item {
    Step(Step),
    /// A steering or follow-up message.
    Steering(Said),
}

#[derive(Clone)]
pub(crate) enum End {
    /// With an answer, or with requests that wait.
    Finished,
    Stopped,
    Failed(Error),
}

impl Turn {
    pub(crate) fn id(&self) -> &str {
        &self.opening.id
    }

    pub(crate) fn item_id(&self, item: usize) -> String {
        format!("{}-{item}", self.id())
    }

    pub(crate) fn tool_id(&self, item: usize, tool: &ToolUse) -> String {
        format!("{}-{item}-{}", self.id(), tool.key)
    }

    /// The user's messages, oldest first.
    pub(crate) fn said(&self) -> impl DoubleEndedIterator<Item = &Said> {
        let steering = self.items.iter().filter_map(|item| match item {
            Item::Steering(said) => Some(said),
            Item::Step(_) => None,
        });
        [&self.opening].into_iter().chain(steering)
    }

    /// All that may have files: the user's messages and the tools' results.
    pub(crate) fn contents(&mut self) -> Vec<&mut Content> {
        let mut contents = vec![&mut self.opening.content];
        for item in &mut self.items {
            match item {
                Item::Steering(said) => contents.push(&mut said.content),
                Item::Step(step) => {
                    contents.extend(step.tools.iter_mut().filter_map(
                        |tool| match &mut tool.state {
                            ToolState::Done { content, .. } => Some(content),
                            _ => None,
                        },
                    ))
                }
            }
        }
        contents
    }

    /// Whether its call completed, or else got so far that it has nothing left to do.
    pub(crate) fn has_answer(&self) -> bool {
        let is_answer = |step: &Step| {
            step.tools.is_empty() && !matches!(step.finish, None | Some(Finish::Paused))
        };
        matches!(self.end, Some(End::Finished)) || self.last_step().is_some_and(is_answer)
    }

    /// The kind of ending and a sentence about it, unless the turn has a whole answer or has not ended.
    pub(crate) fn ending(&self) -> Option<(&'static str, String)> {
        let finish = self.last_step().and_then(|step| step.finish.as_ref());
        Some(match (self.end.as_ref()?, finish) {
            (End::Stopped, _) => ("stopped", "Stopped.".into()),
            (End::Failed(error), _) => (error.code, error.to_string()),
            (_, Some(Finish::Length)) => {
                ("cut", "The answer met the length limit. Ask for the rest.".into())
            }
            (_, Some(Finish::Refused)) => {
                ("declined", "The model declined. Ask in another way.".into())
            }
            _ => return None,
        })
    }

    /// The tokens of its calls and their children, under the names that AG-UI has for them.
    pub(crate) fn usage(&self) -> Option<Value> {
        let [input, output, cached, reasoning] = sum(self.used);
        let total = input.saturating_add(output);
        (total > 0).then(|| {
            json!({
                "inputTokens": input, "outputTokens": output, "totalTokens": total,
                "cachedInputTokens": cached, "reasoningTokens": reasoning,
            })
        })
    }

    /// What its message says in a history: the ending and the usage, if it has either.
    pub(crate) fn metadata(&self) -> Option<Value> {
        let ending =
            self.ending().map(|(kind, message)| json!({ "kind": kind, "message": message }));
        let members = [("ending", ending), ("usage", self.usage())].into_iter();
        let members =
            Map::from_iter(members.filter_map(|(name, value)| Some((name.into(), value?))));
        (!members.is_empty()).then(|| members.into())
    }

    pub(crate) fn last_step(&self) -> Option<&Step> {
        if let Item::Step(step) = self.items.last()? { Some(step) } else { None }
    }

    fn last_step_mut(&mut self) -> Option<&mut Step> {
        if let Item::Step(step) = self.items.last_mut()? { Some(step) } else { None }
    }

    /// The step that is streaming, which starts now if there is none.
    fn draft(&mut self) -> Option<&mut Step> {
        if self.last_step().is_none_or(|step| step.finish.is_some()) {
            self.items.push(Item::Step(Step::default()));
        }
        self.last_step_mut()
    }

    /// Shows the tools that a call which was stopped or failed has left half done.
    pub(crate) fn close(&mut self) {
        if !matches!(self.end, None | Some(End::Finished)) {
            self.last_step_mut().into_iter().for_each(Step::stop_tools);
        }
    }

    pub(crate) fn suspend(&mut self, pending: &[Pending]) {
        if !pending.is_empty() && self.last_step().is_none() {
            self.draft();
        }
        if let Some(step) = self.last_step_mut().filter(|_| !pending.is_empty()) {
            step.suspend(pending);
        }
    }

    /// The requests that it was [suspended](Self::suspend) with, each with the id of its tool for the client.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = (String, &Pending)> {
        let tools = self.last_step().into_iter().flat_map(|step| &step.tools);
        tools.filter_map(|tool| match &tool.state {
            ToolState::Waiting(pending) => {
                Some((self.tool_id(self.items.len() - 1, tool), &**pending))
            }
            _ => None,
        })
    }
}

fn sum([first, second]: [Tokens; 2]) -> Tokens {
    std::array::from_fn(|index| first[index].saturating_add(second[index]))
}
