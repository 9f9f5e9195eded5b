//! From a call's events, or a stored session's messages, to the editor's updates. It does no I/O.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{Arc, Mutex};

use invocant_core::{CallId, Decision, Event, EventKind, Hook, InvokeContext, Message, Pending};
use serde_json::{Value, json};

use crate::content::{self, text_block};
use crate::editor::lock;
use crate::tool_calls::{self, Shown, Stage};

const USER: &str = "user_message_chunk";
const AGENT: &str = "agent_message_chunk";
const THOUGHT: &str = "agent_thought_chunk";

pub(crate) struct Transcript<'a> {
    cwd: &'a Path,
    /// Ids are this and a count, so that they differ from those of other turns and processes.
    prefix: u64,
    count: u64,
    /// The kind and the id of the message that is being written.
    message: Option<(&'static str, String)>,
    open: Vec<Shown>,
    /// Whether the prompt's own model has replied. Until then, any tool call is an earlier prompt's.
    has_reply: bool,
    /// The arguments of the tool calls that are under way, by their call and their id.
    arguments: Arc<Mutex<HashMap<(CallId, String), String>>>,
    /// The agent of each child that has called a tool.
    children: Arc<Mutex<HashMap<CallId, String>>>,
}

impl<'a> Transcript<'a> {
    pub(crate) fn new(cwd: &'a Path) -> Self {
        Self {
            cwd,
            prefix: RandomState::new().hash_one(()),
            count: 0,
            message: None,
            open: Vec::new(),
            has_reply: false,
            arguments: Arc::default(),
            children: Arc::default(),
        }
    }

    /// A child that goes on after an answer has a new call id, and two children's tool calls may have
    /// the same id. This hook notes their arguments, by which an event finds its tool call again.
    /// It also notes each child's agent, which no event names.
    pub(crate) fn hook(&self) -> Hook {
        let (arguments, children) = (self.arguments.clone(), self.children.clone());
        Hook::new(move |tool_call| {
            if let Some(context) = InvokeContext::try_current()
                && let Some(call) = context.call_id()
            {
                if let Some(agent) = context.parent_id().and(context.agent_id()) {
                    lock(&children).insert(call, agent.to_owned());
                }
                let key = (call, tool_call.id().to_owned());
                lock(&arguments).insert(key, tool_call.arguments().to_owned());
            }
            async { Ok(Decision::allow()) }
        })
    }

    /// Of a child, only the tool calls are shown. Its text is the result of its parent's.
    pub(crate) fn event(&mut self, event: &Event, is_own: bool) -> Vec<Value> {
        let (call, cwd) = (Some(event.call_id()), self.cwd);
        self.has_reply |= is_own && matches!(event.kind(), EventKind::ModelReply { .. });
        match event.kind() {
            EventKind::Text { text, .. } if is_own => vec![self.chunk(AGENT, text_block(text))],
            EventKind::Reasoning { text, .. } if is_own => {
                vec![self.chunk(THOUGHT, text_block(text))]
            }
            // The protocol cannot take back what it has sent.
            EventKind::Discard { text, .. } if is_own && !text.is_empty() => {
                vec![self.remark("The text above is withdrawn.")]
            }
            EventKind::WaitingForSession { .. } if is_own => {
                vec![self.remark("Another program is using this session. Waiting for it.")]
            }
            EventKind::ModelReply { .. } if is_own => {
                self.message = None;
                Vec::new()
            }
            // An idempotent tool that was killed in an earlier prompt runs again before this one.
            EventKind::ToolCall { id, name, arguments, .. } if self.has_reply => {
                vec![self.start(call, id, name, arguments)]
            }
            EventKind::RequestEnded { id, .. } => {
                let shown = self.open.iter_mut().find(|it| it.stage == Stage::Asked(id.clone()));
                Vec::from_iter(shown.map(|shown| {
                    shown.stage = Stage::Answered;
                    shown.update(json!({"status": "in_progress"}))
                }))
            }
            EventKind::ToolProgress { id, name, progress, .. } => {
                let shown = self.find(call, id, name).map(|at| &mut self.open[at]);
                Vec::from_iter(shown.and_then(|shown| shown.progress(progress, cwd)))
            }
            EventKind::ToolResult { id, name, content, is_error, changed_arguments, .. } => {
                // A new message gives up the tool calls that an earlier prompt has left open. The editor
                // has been shown those, and their end.
                if !self.has_reply && self.find(call, id, name).is_none() {
                    return Vec::new();
                }
                let (mut shown, mut updates) = self.take(call, id, name);
                if let Some(arguments) = changed_arguments {
                    shown.arguments = tool_calls::parse(arguments);
                }
                updates.push(shown.finish(content, *is_error, cwd));
                updates
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn replay(&mut self, message: &Message) -> Vec<Value> {
        self.message = None;
        let mut updates = Vec::new();
        if let Some(reply) = message.as_reply() {
            for (kind, text) in [(THOUGHT, reply.reasoning()), (AGENT, message.text())] {
                updates.extend((!text.is_empty()).then(|| self.chunk(kind, text_block(text))));
            }
            let calls = reply.tool_calls().iter();
            updates.extend(calls.map(|it| self.start(None, it.id(), it.name(), it.arguments())));
        } else if let Some(result) = message.as_tool_result() {
            let mut shown;
            (shown, updates) = self.take(None, result.id(), result.name());
            if let Some(arguments) = result.changed_arguments() {
                shown.arguments = tool_calls::parse(arguments);
            }
            updates.push(shown.finish(result.content(), result.is_error(), self.cwd));
        } else if let Message::User { content, is_from_loop: false, .. } = message {
            let text = (!content.text().is_empty()).then(|| text_block(content.text()));
            let blocks = text.into_iter().chain(content::attachments(content));
            updates.extend(blocks.map(|block| self.chunk(USER, block)));
        }
        updates
    }

    /// Something that the server itself has to tell the user, as a message of its own.
    pub(crate) fn remark(&mut self, text: &str) -> Value {
        self.message = None;
        let remark = self.chunk(AGENT, text_block(&format!("\n\n> {text}\n\n")));
        self.message = None;
        remark
    }

    /// The updates that show a request's tool call as waiting, and that tool call.
    pub(crate) fn wait(&mut self, request: &Pending) -> (Vec<Value>, Value) {
        let arguments = tool_calls::parse(request.arguments());
        // A request does not say which call it is from, and two children may use the same id.
        let candidates = self.open.iter().enumerate();
        let candidates = candidates
            .filter(|(_, it)| it.model_id == request.tool_call_id() && it.name == request.tool());
        let best = candidates.min_by_key(|(_, it)| {
            (
                it.arguments != arguments,
                matches!(it.stage, Stage::Asked(_)),
                it.stage != Stage::Running,
            )
        });
        let mut updates = Vec::new();
        let at = best.map(|(at, _)| at).unwrap_or_else(|| {
            updates.push(self.start(
                None,
                request.tool_call_id(),
                request.tool(),
                request.arguments(),
            ));
            self.open.len() - 1
        });
        let shown = &mut self.open[at];
        (shown.arguments, shown.stage) = (arguments, Stage::Asked(request.id().to_owned()));
        let reason = request.reason().map(tool_calls::plain);
        let preview = request.preview().map(|preview| tool_calls::preview(preview, self.cwd));
        let mut fields = shown.describe("pending", self.cwd);
        if let Some(agent) = shown.call.and_then(|call| lock(&self.children).get(&call).cloned()) {
            let title = fields["title"].as_str().unwrap_or_default();
            fields["title"] = format!("{agent} asks: {title}").into();
        }
        fields["content"] = Vec::from_iter(reason.into_iter().chain(preview)).into();
        updates.push(shown.update(fields.clone()));
        (updates, fields)
    }

    /// Closes the tool calls that will get no result, so that the editor does not show them running.
    pub(crate) fn end(&mut self) -> Vec<Value> {
        self.open.drain(..).map(|shown| shown.update(json!({"status": "failed"}))).collect()
    }

    /// Ends the replay of a session whose call is under way elsewhere. Its tool calls have not failed,
    /// but this editor will not hear of their end.
    pub(crate) fn leave_open(&mut self, requests: &[Pending]) -> Vec<Value> {
        let waits = |shown: &&Shown| {
            requests.iter().any(|it| it.tool_call_id() == shown.model_id && it.tool() == shown.name)
        };
        let waiting = self.open.iter().filter(waits);
        let mut updates = Vec::from_iter(waiting.map(|it| it.update(json!({"status": "pending"}))));
        updates.push(
            self.remark("Another program is using this session. Load it again to see the rest."),
        );
        updates
    }

    fn new_id(&mut self) -> String {
        self.count += 1;
        format!("{:016x}-{}", self.prefix, self.count)
    }

    fn chunk(&mut self, kind: &'static str, block: Value) -> Value {
        let id = self.message.take().filter(|(open, _)| *open == kind).map(|(_, id)| id);
        let id = id.unwrap_or_else(|| self.new_id());
        let (_, id) = self.message.insert((kind, id));
        json!({"sessionUpdate": kind, "messageId": id, "content": block})
    }

    fn find(&mut self, call: Option<CallId>, model_id: &str, name: &str) -> Option<usize> {
        let noted =
            call.and_then(|call| lock(&self.arguments).remove(&(call, model_id.to_owned())));
        let arguments = noted.map(|it| tool_calls::parse(&it));
        let candidates = self.open.iter_mut().enumerate().filter(|(_, it)| {
            it.model_id == model_id
                && (it.call == call || (it.stage != Stage::Running && it.name == name))
        });
        let (at, shown) = candidates.min_by_key(|(_, it)| {
            (
                it.call != call,
                it.stage != Stage::Answered,
                Some(&it.arguments) != arguments.as_ref(),
            )
        })?;
        (shown.call, shown.stage) = (call, Stage::Running);
        Some(at)
    }

    fn start(
        &mut self,
        call: Option<CallId>,
        model_id: &str,
        name: &str,
        arguments: &str,
    ) -> Value {
        let new = Shown::new(self.new_id(), call, model_id, name, arguments);
        let mut update = new.describe("in_progress", self.cwd);
        update["sessionUpdate"] = "tool_call".into();
        self.open.push(new);
        update
    }

    /// The tool call that a result is for. One that never ran has not been shown yet.
    fn take(&mut self, call: Option<CallId>, model_id: &str, name: &str) -> (Shown, Vec<Value>) {
        match self.find(call, model_id, name) {
            Some(at) => (self.open.remove(at), Vec::new()),
            None => {
                let shown = Shown::new(self.new_id(), call, model_id, name, "{}");
                let mut update = shown.describe("pending", self.cwd);
                update["sessionUpdate"] = "tool_call".into();
                (shown, vec![update])
            }
        }
    }
}
