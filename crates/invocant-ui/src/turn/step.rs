//! One reply of the model, with its tools.

use std::collections::HashSet;

use invocant_core::message::{Citation, ProviderToolCall, Source};
use invocant_core::{Content, Finish, Pending, Reply, ToolResult};
use serde_json::json;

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
    pub(crate) call_id: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
    /// Whether progress may follow its result.
    pub(crate) has_background_child: bool,
    pub(crate) state: ToolState,
}

#[derive(Clone)]
pub(crate) enum ToolState {
    Open,
    Waiting(Box<Pending>),
    Done { content: Content, is_error: bool, denial: Option<String> },
}

impl Step {
    pub(super) fn of(reply: &Reply) -> Self {
        let mut seen = HashSet::new();
        let sources = reply.citations().iter().map(Citation::source);
        let mut step = Self {
            text: reply.content().text().to_owned(),
            reasoning: reply.reasoning().to_owned(),
            finish: Some(reply.finish().clone()),
            sources: sources.filter(|source| seen.insert(*source)).cloned().collect(),
            ..Self::default()
        };
        reply.provider_tool_calls().iter().for_each(|call| step.add_provider_tool(call));
        for (index, call) in reply.tool_calls().iter().enumerate() {
            step.add_arguments(index, call.id(), call.name(), call.arguments());
        }
        step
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

    /// Gives a tool its result, and shows the arguments that took the place of the model's.
    pub(super) fn finish_tool(&mut self, result: &ToolResult) {
        let is_meant = |tool: &&mut ToolUse| tool.call_id == result.id() && tool.is_open();
        let Some(tool) = self.tools.iter_mut().find(is_meant) else { return };
        let (content, denial) = (result.content().clone(), result.denial().map(str::to_owned));
        tool.state = ToolState::Done { content, is_error: result.is_error(), denial };
        if let Some(arguments) = result.changed_arguments().filter(|it| *it != tool.arguments) {
            arguments.clone_into(&mut tool.arguments);
            self.revision = self.revision.wrapping_add(1);
        }
    }

    /// Shows the tools that have no result as stopped. The log keeps them open for a resumed call.
    pub(super) fn stop_tools(&mut self) {
        for tool in self.tools.iter_mut().filter(|tool| tool.is_open() && self.finish.is_some()) {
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
            // Reasoning that a late reader has missed belongs before the text.
            && (self.text.is_empty() || whole.reasoning == self.reasoning)
            && extends(&whole.provider_tools, &self.provider_tools)
            && extends(&whole.tools, &self.tools);
        whole.revision = self.revision.wrapping_add(u32::from(!extends));
        *self = whole;
    }

    /// Leaves only the tools that are done and the requests that wait, since a client goes on when
    /// it has answered all that is open. A request takes the place of the tool call that led to it,
    /// which is another if a child asks. So does the approval of a browser's tool, which must not look like its call.
    pub(super) fn suspend(&mut self, pending: &[Pending]) {
        if self.tools.iter().any(|tool| matches!(tool.state, ToolState::Waiting(_))) {
            return;
        }
        let mut has_changed = false;
        for request in pending {
            let own = self.tools.iter_mut().find(|tool| {
                tool.is_open()
                    && !request.approves_external()
                    && (&*tool.call_id, &*tool.name) == (request.tool_call_id(), request.tool())
            });
            let state = ToolState::Waiting(Box::new(request.clone()));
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
        self.tools.retain(|tool| !tool.is_open());
        self.finish.get_or_insert(Finish::ToolCalls);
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
        Self { key, call_id, name, arguments, has_background_child: false, state: ToolState::Open }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, ToolState::Open)
    }
}
