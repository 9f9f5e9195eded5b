//! The one agent. Its model answers at random, and gives each answer and tool call a name of its own.

use std::sync::Arc;

use invocant_core::guardrail::{Guardrail, Refusal};
use invocant_core::{
    Agent, BoxFuture, Decision, Hook, InvokeContext, Message, Model, ModelError, ModelErrorKind,
    ModelRequest, Reply, Tool, ToolCall,
};
use invocant_middleware::Window;
use invocant_testing::{ScriptedModel, Step};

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

pub(crate) fn agent(surroundings: &Arc<Surroundings>) -> Agent {
    let tool = |name| tool(name, surroundings.clone());
    Agent::builder(AGENT, Witness::new(surroundings.clone()))
        .tools([tool(SHIP), tool(PAY).needs_approval(), tool(SYNC).idempotent()])
        .hook(slow_hook(surroundings.clone()))
        .guardrail(slow_guardrail(surroundings.clone()))
        .middleware(Window::new(160))
        .max_turns(4)
        .build()
        .unwrap()
}

fn tool(name: &'static str, surroundings: Arc<Surroundings>) -> Tool {
    Tool::new(name, "Works", move |(): ()| {
        let tool_call = InvokeContext::current().tool_call_id().unwrap_or_default().to_owned();
        surroundings.record(Event::Ran { tool: name, tool_call });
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
    fn new(surroundings: Arc<Surroundings>) -> Self {
        let dice = surroundings.clone();
        let model = ScriptedModel::from_fn(move |request| {
            next_step(&dice, request.messages()).after(dice.millis(10))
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

fn next_step(dice: &Surroundings, messages: &[Message]) -> Step {
    let has_results = messages.last().is_some_and(|last| last.as_tool_result().is_some());
    if dice.one_in(25) {
        ModelError::new(ModelErrorKind::Other, "the model is down").into()
    } else if dice.below(10) < if has_results { 7 } else { 4 } {
        Reply::text(dice.name("answer")).into()
    } else {
        let calls = (0..=dice.below(2)).map(|_| {
            let tool = [SHIP, SHIP, PAY, PAY, SYNC][dice.below(5)];
            ToolCall::new(&dice.name(tool), tool, "{}")
        });
        Reply::default().with_tool_calls(calls).into()
    }
}
