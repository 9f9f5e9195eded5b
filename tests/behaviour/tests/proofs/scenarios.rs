//! The agents that are interrupted. All their code reports to the call's probe.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use invocant::executor::sleep;
use invocant::middleware::{Middleware, NextModel};
use invocant::testing::{ScriptedModel, Step};
use invocant::*;
use invocant_tests::{calls, overloaded, tool, yield_now};

use crate::probe::Probe;

const MOMENT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    Streaming,
    Tools,
    Hooks,
    SubAgent,
    Tree,
    Handoff,
    Retry,
}

pub const SCENARIOS: [Scenario; 7] = [
    Scenario::Streaming,
    Scenario::Tools,
    Scenario::Hooks,
    Scenario::SubAgent,
    Scenario::Tree,
    Scenario::Handoff,
    Scenario::Retry,
];

impl Scenario {
    pub fn has_children(self) -> bool {
        matches!(self, Self::SubAgent | Self::Tree)
    }

    pub fn agent(self, probe: &Arc<Probe>) -> Agent {
        let agent = |id, steps: &[Step]| scripted(id, steps.to_vec(), probe);
        let built = match self {
            Self::Streaming => agent(
                "a",
                &[calls(&["quick"]).with_reasoning("Hm.").with_text("Let me look it up.").into()],
            ),
            Self::Tools => {
                let first =
                    calls(&["slow", "quick", "fails", "spawns", "panics", "missing", "slow"]);
                agent("a", &[first.into(), calls(&["quick"]).into()]).tool_concurrency(3)
            }
            Self::Hooks => agent("a", &[calls(&["slow", "fails", "quick"]).into()])
                .hook(hook(probe))
                .hook(hook(probe)),
            Self::SubAgent => {
                let child = agent("child", &[calls(&["slow", "spawns"]).into()]).build().unwrap();
                let delegate = || ToolCall::new("", "child", r#"{"input":"Go."}"#);
                let first = calls(&["slow"]).with_tool_call(delegate()).with_tool_call(delegate());
                agent("a", &[first.into()]).tool(child.as_tool())
            }
            Self::Tree => {
                let delegate = |to| Reply::tool_call(to, r#"{"input":"Go."}"#).into();
                let low = agent("low", &[calls(&["slow"]).into()]).build().unwrap();
                let middle = agent("middle", &[delegate("low")]).tool(low.as_tool());
                agent("a", &[delegate("middle")]).tool(middle.build().unwrap().as_background_tool())
            }
            Self::Handoff => {
                let next = agent("b", &[Step::stall(), calls(&["slow"]).into()])
                    .hook(hook(probe))
                    .build()
                    .unwrap();
                agent("a", &[calls(&["slow", "transfer_to_b"]).into()]).handoff(next)
            }
            Self::Retry => {
                let failure = || {
                    Step::from(overloaded().with_retry_after(MOMENT))
                        .after_text("Half an")
                        .after(MOMENT)
                };
                agent(
                    "a",
                    &[Step::from(calls(&["quick"]))
                        .after_failure(failure())
                        .after_failure(failure())],
                )
            }
        };
        built.build().unwrap()
    }
}

/// An agent that takes `steps`, and answers any request after them.
fn scripted(id: &str, steps: Vec<Step>, probe: &Arc<Probe>) -> AgentBuilder {
    let watching = probe.clone();
    let model = ScriptedModel::from_fn(move |request| {
        watching.inside("the model");
        let replies =
            request.messages().iter().filter(|message| message.as_reply().is_some()).count();
        let answer = || Reply::text("That is all.").with_usage(Usage::new(5, 3)).into();
        steps.get(replies).cloned().unwrap_or_else(answer).after(MOMENT)
    });
    let tools = ["quick", "slow", "fails", "panics", "spawns"]
        .map(|name| tool(name, probe, move |probe| work(name, probe)));
    Agent::builder(id, model).tools(tools).middleware(Watches(probe.clone()))
}

async fn work(name: &str, probe: Arc<Probe>) -> Result<String, ToolError> {
    let id = InvokeContext::current().tool_call_id().filter(|_| probe.is_root()).map(str::to_owned);
    id.iter().for_each(|id| probe.seen.started.push(id));
    let _guard = probe.guard();
    probe.inside("a tool");
    match name {
        "slow" => futures::future::join(yield_now(), sleep(MOMENT)).await.0,
        "fails" => return Err(ToolError::message("failed")),
        "panics" => std::panic::resume_unwind(Box::new("on purpose")),
        "spawns" => {
            let (endless, task, closure) = (probe.guard(), probe.guard(), probe.guard());
            drop(spawn(async move { (pending::<()>().await, drop(endless)) }));
            spawn(async move { drop(task) }).await?;
            spawn_blocking(move || drop(closure)).await?;
        }
        _ => {}
    }
    id.iter().for_each(|id| probe.seen.finished.push(id));
    Ok("finished".to_owned())
}

fn hook(probe: &Arc<Probe>) -> Hook {
    let probe = probe.clone();
    Hook::new(move |call| {
        let guard = probe.guard();
        async move {
            yield_now().await;
            drop(guard);
            Ok(if call.name() == "fails" {
                Decision::block("no")
            } else {
                Decision::rewrite("{ }")
            })
        }
    })
}

struct Watches(Arc<Probe>);

impl Middleware for Watches {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        if self.0.is_root() {
            *self.0.seen.last_request.lock().unwrap() = request.messages().to_vec();
        }
        Box::pin(async move {
            let _guard = self.0.guard();
            next.run(request).await
        })
    }
}
