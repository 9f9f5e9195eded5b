//! The tree of agents. Their models answer at random, and give each answer and tool call a name of its own.

use std::sync::Arc;

use invocant_core::guardrail::{Guardrail, Refusal};
use invocant_core::{
    Agent, AgentBuilder, BoxFuture, Decision, Hook, InvokeContext, Message, Model, ModelError,
    ModelErrorKind, ModelRequest, Reply, Tool, ToolCall,
};
use invocant_middleware::Window;
use invocant_testing::{ScriptedModel, Step};

use crate::calls::OrderNumber;
use crate::history::Event;
use crate::world::Surroundings;

pub(crate) const AGENT: &str = "clerk";
/// A tool that has an effect.
pub(crate) const SHIP: &str = "ship";
/// A tool that has an effect and needs an approval.
pub(crate) const PAY: &str = "pay";
/// A tool that is idempotent, and so may run again.
pub(crate) const SYNC: &str = "sync";
/// The guardrail refuses a message that starts with this.
pub(crate) const RUDE: &str = "rude";

/// The child that its parent waits for, and the one that works in the background.
const AIDE: &str = "aide";
const SCOUT: &str = "scout";

/// With a `depth` of two, the agent's children have children of their own.
pub(crate) fn agent(surroundings: &Arc<Surroundings>, depth: usize) -> Agent {
    worker(AGENT, surroundings, depth)
        .hook(slow_hook(surroundings.clone()))
        .guardrail(slow_guardrail(surroundings.clone()))
        .middleware(Window::new(if depth == 0 { 160 } else { 1200 }))
        .build()
        .unwrap()
}

fn worker(id: &str, surroundings: &Arc<Surroundings>, depth: usize) -> AgentBuilder {
    let tool = |name| tool(name, surroundings.clone());
    let agent = Agent::builder(id, Witness::new(surroundings.clone(), depth > 0))
        .tools([tool(SHIP), tool(PAY).needs_approval(), tool(SYNC).idempotent()])
        .max_turns(4);
    let Some(below) = depth.checked_sub(1) else { return agent };
    let child = |id| worker(id, surroundings, below).build().unwrap();
    agent.tools([child(AIDE).as_tool(), child(SCOUT).as_background_tool()])
}

fn tool(name: &'static str, surroundings: Arc<Surroundings>) -> Tool {
    Tool::new(name, "Works", move |(): ()| {
        let tool_call = InvokeContext::current().tool_call_id().unwrap_or_default().to_owned();
        surroundings.record(Event::Ran { tool: name, tool_call, by: OrderNumber::current() });
        let working = surroundings.pause(10);
        async {
            working.await;
            Ok("done")
        }
    })
}

/// At times it is slower than any call's timeout.
fn slow_hook(surroundings: Arc<Surroundings>) -> Hook {
    Hook::new(move |_| {
        let checking = surroundings.pause(if surroundings.one_in(4) { 80 } else { 4 });
        async {
            checking.await;
            Ok(Decision::allow())
        }
    })
}

fn slow_guardrail(surroundings: Arc<Surroundings>) -> Guardrail {
    Guardrail::new(move |message| {
        let checking = surroundings.pause(4);
        async move {
            checking.await;
            let is_rude = message.text().starts_with(RUDE);
            if is_rude { Err(Refusal::new("It is rude.")) } else { Ok(message) }
        }
    })
}

/// Reports each request that the scripted model finds invalid, even if nobody awaits its call.
struct Witness {
    model: ScriptedModel,
    surroundings: Arc<Surroundings>,
}

impl Witness {
    fn new(surroundings: Arc<Surroundings>, has_children: bool) -> Self {
        let dice = surroundings.clone();
        let model = ScriptedModel::from_fn(move |request| {
            next_step(&dice, request.messages(), has_children).after(dice.millis(10))
        });
        Self { model, surroundings }
    }
}

impl Model for Witness {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            self.model.reply(request).await.inspect_err(|error| {
                if error.kind() == ModelErrorKind::InvalidRequest {
                    self.surroundings.record(Event::InvalidRequest { why: error.to_string() });
                }
            })
        })
    }

    fn name(&self) -> &str {
        "witness"
    }
}

fn next_step(dice: &Surroundings, messages: &[Message], has_children: bool) -> Step {
    let has_results = messages.last().is_some_and(|last| last.as_tool_result().is_some());
    if dice.one_in(25) {
        ModelError::new(ModelErrorKind::Other, "the model is down").into()
    } else if dice.below(10) < if has_results { 7 } else { 4 } {
        Reply::text(dice.name("answer")).into()
    } else {
        let calls = (0..=dice.below(2)).map(|_| next_call(dice, messages, has_children));
        Reply::default().with_tool_calls(calls).into()
    }
}

fn next_call(dice: &Surroundings, messages: &[Message], has_children: bool) -> ToolCall {
    let started = messages
        .iter()
        .rev()
        .find_map(|message| message.text().strip_prefix("Started as ")?.split('.').next());
    let (tool, arguments) = match (dice.below(if has_children { 13 } else { 5 }), started) {
        (own @ 0..5, _) => ([SHIP, SHIP, PAY, PAY, SYNC][own], "{}".to_owned()),
        (5..8, _) => (AIDE, r#"{"input":"Help."}"#.to_owned()),
        (8 | 9, Some(_)) => ("wait_for_agents", "{}".to_owned()),
        (10, Some(id)) => ("steer_agent", format!(r#"{{"id":"{id}","message":"Hurry."}}"#)),
        (11, Some(id)) => ("stop_agent", format!(r#"{{"id":"{id}"}}"#)),
        _ => (SCOUT, r#"{"input":"Look."}"#.to_owned()),
    };
    ToolCall::new(&dice.name(tool), tool, &arguments)
}
