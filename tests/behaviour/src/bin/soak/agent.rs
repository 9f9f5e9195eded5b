//! One agent for all calls. Each part learns from the call's first message whose work it does, and
//! compares that with the context that it sees.

use std::future::pending;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

use invocant::middleware::{Middleware, NextModel, NextTool};
use invocant::testing::ScriptedModel;
use invocant::*;
use invocant_tests::{Log, OnDrop, yield_now};

pub static TALLY: LazyLock<Tally> = LazyLock::new(Tally::default);

#[derive(Default)]
pub struct Tally {
    pub ended: AtomicU64,
    pub checks: AtomicU64,
    pub wrong_contexts: AtomicU64,
    pub lost_messages: AtomicU64,
    pub bad_outcomes: AtomicU64,
    /// Tools that ran without an approval, ran twice on one, or were approved and never ran.
    pub wrong_runs: AtomicU64,
    pub sum: Mutex<Metrics>,
}

impl Tally {
    pub fn add(&self, metrics: Metrics) {
        let mut sum = self.sum.lock().unwrap();
        *sum = *sum + metrics;
    }
}

/// A call's first message, and the arguments of its tool calls.
#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Order {
    pub session: String,
    pub act: Act,
    /// Tells the two tool calls of a reply apart.
    pub place: u8,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub enum Act {
    Work,
    Panic,
    Spawn,
    Nest,
    Child,
    /// A hook asks for an approval.
    Ask,
    /// A child asks for one, which suspends its parent too.
    AskInChild,
    /// The call waits for the result of an external tool.
    External,
    Stall,
}

impl Act {
    pub fn suspends(self) -> bool {
        matches!(self, Self::Ask | Self::AskInChild | Self::External)
    }

    fn tool(self) -> &'static str {
        match self {
            Self::AskInChild => "act_idempotently",
            Self::External => "act_elsewhere",
            _ => "act",
        }
    }
}

impl Order {
    pub fn new(session: String, act: Act) -> Self {
        Self { session, act, place: 0 }
    }

    pub fn invocation(&self) -> Invocation {
        Invocation::new("soak", self.json()).session_id(&self.session)
    }

    fn json(&self) -> String {
        serde_json::to_string(self).unwrap()
    }

    fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap()
    }
}

/// The tasks of a call, which its lane awaits so that their counts are in.
pub type Tasks = Log<Task<()>>;

/// The arguments of each run of a tool that needs an approval.
pub type Runs = Log<String>;

pub fn check(session: &str) {
    TALLY.checks.fetch_add(1, Relaxed);
    if invocant_tests::session() != session {
        TALLY.wrong_contexts.fetch_add(1, Relaxed);
    }
}

/// Checks the context now and when it is dropped.
fn guard(session: String) -> impl Send + Sync {
    check(&session);
    OnDrop(move || check(&session))
}

fn session_in(order: &str) -> String {
    Order::parse(order).session
}

pub fn agent() -> Agent {
    let model = ScriptedModel::from_fn(|request| {
        let Order { session, act, .. } = Order::parse(request.messages()[0].text());
        check(&session);
        let call = |place| {
            ToolCall::new("", act.tool(), &Order { session: session.clone(), act, place }.json())
        };
        let reply = match request.messages().iter().any(|message| message.as_reply().is_some()) {
            false => Reply::default().with_tool_calls([0, 1].map(call)),
            true => Reply::text("All done."),
        };
        reply.with_usage(Usage::new(7, 2))
    });
    let hook = Hook::new(|call| async move {
        let Order { session, act, .. } = Order::parse(call.arguments());
        let _guard = guard(session);
        yield_now().await;
        Ok(if act == Act::Ask { Decision::ask("it is the order") } else { Decision::allow() })
    });
    Agent::builder("soak", model)
        .tool(Tool::new(Act::Work.tool(), "", act))
        .tool(Tool::new(Act::AskInChild.tool(), "", act).idempotent())
        .tool(Tool::external::<Order>(Act::External.tool(), ""))
        .hook(hook)
        .middleware(Checks)
        .build()
        .unwrap()
}

async fn act(order: Order) -> Result<String, ToolError> {
    let _guard = guard(order.session.clone());
    let (context, runtime) =
        (InvokeContext::current(), Runtime::try_current().ok_or("no runtime")?);
    if order.act == Act::Ask {
        context.extension::<Runs>().ok_or("no runs")?.push(order.json());
    }
    yield_now().await;
    let Order { session, act, place } = order;
    let inner = |act| Order::new(format!("{session}/{place}"), act).invocation();
    match act {
        Act::Work | Act::Ask | Act::External => {}
        Act::Panic => std::panic::resume_unwind(Box::new("on purpose")),
        Act::Stall => pending().await,
        Act::Child => drop(runtime.invoke(inner(Act::Work).child_of(&context)).await?),
        Act::AskInChild => drop(runtime.invoke(inner(Act::Ask).child_of(&context)).await?),
        Act::Nest => {
            let call = runtime.invoke(inner(Act::Work).conversation(Conversation::new()));
            let control = call.control();
            let _counted = OnDrop(|| TALLY.add(control.metrics()));
            call.await?;
        }
        Act::Spawn => {
            let held = Arc::new(guard(session.clone()));
            context.extension::<Tasks>().ok_or("no tasks")?.push(spawn(async move {
                yield_now().await;
                drop(held);
            }));
        }
    }
    Ok(session)
}

struct Checks;

impl Middleware for Checks {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let _guard = guard(session_in(request.messages()[0].text()));
            yield_now().await;
            next.run(request).await
        })
    }

    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        Box::pin(async move {
            let _guard = guard(session_in(call.arguments()));
            next.run(call).await
        })
    }
}
