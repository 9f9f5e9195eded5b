//! Small tools, models and probes.

use std::future::{pending, poll_fn, ready};
use std::mem;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures::future::{Either, select};
use invocant::testing::{ScriptedModel, Step, check_conversation};
use invocant::{
    Agent, AgentBuilder, CancellationToken, Conversation, Decision, Event, Hook, Invocation,
    InvokeContext, Message, ModelError, ModelErrorKind, Reply, Tool, ToolCall, ToolError,
};

pub const INTERRUPTED: &str = "interrupted, may have taken effect";
pub const NOT_RUN: &str = "not run";

/// The agent `agent`.
pub fn agent(model: impl invocant::Model) -> AgentBuilder {
    Agent::builder("agent", model)
}

/// A call to the agent `agent`.
pub fn go() -> Invocation {
    Invocation::new("agent", "Go.")
}

/// A recording model that follows these steps.
#[macro_export]
macro_rules! script {
    ($($step:expr),* $(,)?) => {
        invocant::testing::ScriptedModel::new([$(invocant::testing::Step::from($step)),*]).recording()
    };
}

/// A reply that calls each of these tools with no arguments.
pub fn calls(names: &[&str]) -> Reply {
    Reply::default().with_tool_calls(names.iter().map(|name| ToolCall::new("", name, "{}")))
}

pub fn done() -> Reply {
    Reply::text("Done.")
}

/// An error that is not retried.
pub fn refusal() -> ModelError {
    ModelError::new(ModelErrorKind::InvalidRequest, "refused")
}

pub fn overloaded() -> ModelError {
    ModelError::new(ModelErrorKind::Overloaded, "overloaded")
}

/// A model that sets `asked` and never answers.
pub fn stalling(asked: &Signal) -> ScriptedModel {
    let asked = asked.clone();
    ScriptedModel::from_fn(move |_| {
        asked.set();
        Step::stall()
    })
}

/// An agent that calls `tool` once and then answers.
pub fn calling(tool: Tool) -> AgentBuilder {
    agent(script![calls(&[tool.name()]), done()]).tool(tool)
}

/// A tool with no arguments, which gets a clone of `state` for each run.
pub fn tool<S, F>(name: &str, state: &S, run: impl Fn(S) -> F + Send + Sync + 'static) -> Tool
where
    S: Clone + Send + Sync + 'static,
    F: Future<Output = Result<String, ToolError>> + Send + 'static,
{
    let state = state.clone();
    Tool::new(name, format!("The tool {name}"), move |(): ()| run(state.clone()))
}

/// A tool that answers with its own name.
pub fn named(name: &str) -> Tool {
    tool(name, &name.to_owned(), |name| ready(Ok(name)))
}

/// The tool `whoami`, which gives way once and then answers with the ambient session.
pub fn whoami() -> Tool {
    tool("whoami", &(), |()| async {
        yield_now().await;
        Ok(session())
    })
}

/// The tool `stuck`, which sets `started` and never ends.
pub fn stuck(started: &Signal) -> Tool {
    tool("stuck", started, |started| {
        started.set();
        pending()
    })
}

/// A hook that allows everything and logs `label`.
pub fn logging_hook(log: &Log<String>, label: &str) -> Hook {
    let (log, label) = (log.clone(), label.to_owned());
    Hook::new(move |_| {
        log.push(label.clone());
        ready(Ok(Decision::allow()))
    })
}

/// The ambient session, or `none` outside any context.
pub fn session() -> String {
    InvokeContext::try_current()
        .map_or("none".to_owned(), |context| context.session_id().to_owned())
}

pub fn context_of(session: &str) -> InvokeContext {
    InvokeContext::builder().session_id(session).build()
}

/// The text of each message of a conversation, which must be valid.
#[track_caller]
pub fn texts(conversation: &Conversation) -> Vec<&str> {
    check_conversation(conversation).unwrap();
    conversation.messages().iter().map(Message::text).collect()
}

/// The text of each tool result of a conversation, which must be valid.
#[track_caller]
pub fn results(conversation: &Conversation) -> Vec<&str> {
    check_conversation(conversation).unwrap();
    conversation
        .messages()
        .iter()
        .filter_map(Message::as_tool_result)
        .map(|result| result.content().text())
        .collect()
}

/// The `type` of an event's serde form.
pub fn type_of(event: &Event) -> String {
    serde_json::to_value(event).unwrap()["type"].as_str().unwrap().to_owned()
}

pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Something that happens once.
#[derive(Clone, Default)]
pub struct Signal(CancellationToken);

impl Signal {
    pub fn set(&self) {
        self.0.cancel();
    }

    pub fn is_set(&self) -> bool {
        self.0.is_cancelled()
    }

    pub async fn wait(&self) {
        self.0.cancelled().await;
    }

    /// Polls `call` until this is set. The call must not end first.
    pub async fn drive(&self, call: &mut (impl Future + Unpin)) {
        assert!(
            matches!(select(pin!(self.wait()), call).await, Either::Left(_)),
            "the call ended too soon"
        );
    }
}

/// A list that many tasks add to.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    pub fn push(&self, entry: impl Into<T>) {
        self.0.lock().unwrap().push(entry.into());
    }

    pub fn take(&self) -> Vec<T> {
        mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Runs a closure when it is dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Logs the ambient session when it is dropped.
pub fn witness(log: &Log<String>) -> impl Send + Sync + use<> {
    let log = log.clone();
    OnDrop(move || log.push(session()))
}
