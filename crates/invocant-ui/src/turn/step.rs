//! One reply of the model, with its tools.

use std::mem;

use invocant_core::message::{Citation, ProviderToolCall, Source};
use invocant_core::{Content, Finish, Pending, Reply, ToolCall};
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub(crate) struct Step {
    /// Within a revision a step only grows. With a new one, a reader must take it back and start over.
    pub(crate) revision: u32,
    /// `None` while the reply streams.
    pub(crate) finish: Option<Finish>,
    pub(crate) reasoning: String,
    pub(crate) provider_tools: Vec<ToolUse>,
    pub(crate) text: String,
    pub(crate) tools: Vec<ToolUse>,
    pub(crate) sources: Vec<Source>,
}

#[derive(Clone)]
pub(crate) struct ToolUse {
    /// Tells it from the step's other tools.
    pub(super) key: String,
    /// The id that it has in events and messages.
    call_id: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
    /// The last that it reported.
    pub(crate) progress: Option<Value>,
    pub(crate) state: ToolState,
}

#[derive(Clone)]
pub(crate) enum ToolState {
    Open,
    Waiting(Pending),
    Done { content: Content, is_error: bool, denial: Option<String> },
}

impl Step {
    pub(super) fn of(reply: &Reply) -> Self {
        let mut step = Self::whole(reply.content().text(), reply.reasoning(), reply.finish());
        step.add_uses(reply.provider_tool_calls(), reply.tool_calls(), reply.citations());
        step
    }

    pub(super) fn whole(text: &str, reasoning: &str, finish: &Finish) -> Self {
        let (text, reasoning) = (text.to_owned(), reasoning.to_owned());
        Self { text, reasoning, finish: Some(finish.clone()), ..Self::default() }
    }

    pub(super) fn add_uses(
        &mut self,
        provider_calls: &[ProviderToolCall],
        calls: &[ToolCall],
        citations: &[Citation],
    ) {
        provider_calls.iter().for_each(|call| self.add_provider_tool(call));
        for (index, call) in calls.iter().enumerate() {
            self.add_arguments(index, call.id(), call.name(), call.arguments());
        }
        for source in citations.iter().map(Citation::source) {
            if !self.sources.contains(source) {
                self.sources.push(source.clone());
            }
        }
    }

    pub(super) fn add_provider_tool(&mut self, call: &ProviderToolCall) {
        let text = call.error().map_or_else(|| json!(call.sources()).to_string(), str::to_owned);
        let (key, is_error) = (format!("p{}", self.provider_tools.len()), call.error().is_some());
        self.provider_tools.push(ToolUse {
            state: ToolState::Done { content: text.into(), is_error, denial: None },
            ..ToolUse::new(key, call.id(), call.name(), call.arguments())
        });
    }

    /// A piece for a call whose turn has not come is left for the whole reply to bring.
    pub(super) fn add_arguments(&mut self, index: usize, id: &str, name: &str, text: &str) {
        if let Some(tool) = self.tools.get_mut(index) {
            tool.arguments.push_str(text);
        } else if index == self.tools.len() {
            self.tools.push(ToolUse::new(index.to_string(), id, name, text));
        }
    }

    /// The tool call with this id, if it has no result.
    pub(super) fn open_tool(&mut self, call_id: &str) -> Option<&mut ToolUse> {
        self.tools.iter_mut().find(|tool| tool.call_id == call_id && !tool.is_done())
    }

    /// Gives a tool its result, and shows the arguments that took the place of the model's.
    pub(super) fn finish_tool(&mut self, call_id: &str, done: ToolState, changed: Option<&str>) {
        let Some(tool) = self.open_tool(call_id) else { return };
        tool.state = done;
        if let Some(arguments) = changed.filter(|arguments| *arguments != tool.arguments) {
            arguments.clone_into(&mut tool.arguments);
            self.revision = self.revision.wrapping_add(1);
        }
    }

    /// Shows the tools that have no result as stopped. The log keeps them open for a resumed call.
    pub(super) fn stop_tools(&mut self) {
        for tool in self.tools.iter_mut().filter(|tool| matches!(tool.state, ToolState::Open)) {
            let content = "stopped before it had a result".into();
            tool.state = ToolState::Done { content, is_error: true, denial: None };
        }
    }

    pub(super) fn discard(&mut self) {
        *self = Self { revision: self.revision.wrapping_add(1), ..Self::default() };
    }

    /// Becomes `whole`, in the same revision if that only adds to what is here.
    pub(super) fn replace(&mut self, mut whole: Self) {
        // A provider may join the paragraphs of its reasoning otherwise than it streamed them.
        let letters = |text: &str| String::from_iter(text.split_whitespace());
        if letters(&whole.reasoning) == letters(&self.reasoning) {
            whole.reasoning.clone_from(&self.reasoning);
        }
        let extends = whole.text.starts_with(&self.text)
            && whole.reasoning.starts_with(&self.reasoning)
            && extends(&whole.provider_tools, &self.provider_tools)
            && extends(&whole.tools, &self.tools);
        whole.revision = self.revision.wrapping_add(u32::from(!extends));
        // Keep the tool results that `whole` lacks. They did happen, even if saving them failed.
        for (new, old) in whole.tools.iter_mut().zip(mem::take(&mut self.tools)) {
            if extends && !new.is_done() {
                (new.state, new.progress) = (old.state, old.progress);
            }
        }
        *self = whole;
    }

    /// Leaves only the tools that are done and the requests that wait, since a client goes on when
    /// it has answered all that is open. A request takes the place of the tool call that led to it,
    /// which is another if a child asks.
    pub(super) fn suspend(&mut self, pending: &[Pending]) {
        let mut has_changed = false;
        for request in pending {
            let own = self.tools.iter_mut().find(|tool| {
                matches!(tool.state, ToolState::Open)
                    && (&*tool.call_id, &*tool.name) == (request.tool_call_id(), request.tool())
            });
            let state = ToolState::Waiting(request.clone());
            match own {
                Some(tool) => {
                    // An approval is for the arguments as the hooks left them.
                    has_changed |= tool.arguments != request.arguments();
                    (tool.state, tool.arguments) = (state, request.arguments().to_owned());
                }
                None => self.tools.push(ToolUse {
                    state,
                    ..ToolUse::new(request.id().to_owned(), "", request.tool(), request.arguments())
                }),
            }
        }
        let count = self.tools.len();
        self.tools.retain(|tool| !matches!(tool.state, ToolState::Open));
        has_changed |= self.tools.len() < count;
        self.revision = self.revision.wrapping_add(u32::from(has_changed));
    }
}

fn extends(new: &[ToolUse], old: &[ToolUse]) -> bool {
    let grows = |(new, old): (&ToolUse, &ToolUse)| {
        new.name == old.name && new.arguments.starts_with(&old.arguments)
    };
    new.len() >= old.len() && new.iter().zip(old).all(grows)
}

impl ToolUse {
    fn new(key: String, call_id: &str, name: &str, arguments: &str) -> Self {
        let (call_id, name, arguments) = (call_id.into(), name.into(), arguments.into());
        Self { key, call_id, name, arguments, progress: None, state: ToolState::Open }
    }

    fn is_done(&self) -> bool {
        matches!(self.state, ToolState::Done { .. })
    }
}
