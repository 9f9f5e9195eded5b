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
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub enum Act {
    Work,
    Panic,
    Spawn,
    Nest,
    Child,
    Stall,
}

impl Order {
    pub fn invocation(&self) -> Invocation {
        Invocation::new("soak", serde_json::to_string(self).unwrap()).session_id(&self.session)
    }
}

/// The tasks of a call, which its lane awaits so that their counts are in.
pub type Tasks = Log<Task<()>>;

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
    serde_json::from_str::<Order>(order).unwrap().session
}

pub fn agent() -> Agent {
    let model = ScriptedModel::from_fn(|request| {
        let order = request.messages()[0].text();
        check(&session_in(order));
        let reply = match request.messages().iter().any(|message| message.as_reply().is_some()) {
            false => Reply::tool_call("act", order).with_tool_call(ToolCall::new("", "act", order)),
            true => Reply::text("All done."),
        };
        reply.with_usage(Usage::new(7, 2))
    });
    let hook = Hook::new(|call| async move {
        let _guard = guard(session_in(call.arguments()));
        yield_now().await;
        Ok(Decision::allow())
    });
    Agent::builder("soak", model)
        .tool(Tool::new("act", "", act))
        .hook(hook)
        .middleware(Checks)
        .build()
        .unwrap()
}

async fn act(Order { session, act }: Order) -> Result<String, ToolError> {
    let _guard = guard(session.clone());
    yield_now().await;
    let (context, runtime) =
        (InvokeContext::current(), Runtime::try_current().ok_or("no runtime")?);
    let inner = Order { session: format!("{session}/inner"), act: Act::Work };
    match act {
        Act::Work => {}
        Act::Panic => std::panic::resume_unwind(Box::new("on purpose")),
        Act::Stall => pending().await,
        Act::Child => drop(runtime.invoke(inner.invocation().child_of(&context)).await?),
        Act::Nest => {
            let call = runtime.invoke(inner.invocation());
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
