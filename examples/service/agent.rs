//! What the service runs.

use std::sync::Arc;

use invocant::guardrail::{Guardrail, Refusal};
use invocant::{Agent, BuildError, Model, Tool, ToolError};
use invocant_examples::add;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    order: u32,
}

/// An agent whose refunds wait for approval, and which refuses private keys.
pub fn chat(model: Arc<dyn Model>) -> Result<Agent, BuildError> {
    let refund = Tool::new("refund", "Refund an order", |Refund { order }| async move {
        Ok::<_, ToolError>(format!("order {order} is refunded"))
    });
    let no_keys = Guardrail::new(async |message| match message.text().contains("PRIVATE KEY") {
        true => Err(Refusal::new("That looks like a private key. Take it out, and send the rest.")),
        false => Ok(message),
    });
    Agent::builder("chat", model).tools([add(), refund.needs_approval()]).guardrail(no_keys).build()
}
