//! What the service runs.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use invocant::executor::sleep;
use invocant::guardrail::{Guardrail, Refusal};
use invocant::{Agent, BuildError, InvokeContext, Model, Tool, ToolError};
use invocant_examples::add;

const TIME_FOR_A_PAGE: Duration = Duration::from_secs(1);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    order: u32,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Page {
    /// From 1 to 4
    page: u32,
}

/// An agent that has a researcher, whose refunds wait for approval, and which refuses private keys.
pub fn chat(model: Arc<dyn Model>) -> Result<Agent, BuildError> {
    let no_keys = Guardrail::new(async |message| match message.text().contains("PRIVATE KEY") {
        true => Err(Refusal::new("That looks like a private key. Take it out, and send the rest.")),
        false => Ok(message),
    });
    let refund = Tool::new("refund", "Refund an order", refund).needs_approval();
    let tools = [add().idempotent(), refund, researcher(model.clone())?.as_tool()];
    Agent::builder("chat", model).tools(tools).guardrail(no_keys).build()
}

/// A line on standard output stands for the payment. The tool is not idempotent, so it never runs twice.
async fn refund(Refund { order }: Refund) -> Result<String, ToolError> {
    let session = InvokeContext::current().session_id().to_owned();
    writeln!(stdout(), "paid the refund of order {order} in {session:?}")?;
    Ok(format!("order {order} is refunded"))
}

/// A sub-agent that is slow enough to meet a deploy. It then goes on from the page that it was at.
fn researcher(model: Arc<dyn Model>) -> Result<Agent, BuildError> {
    let read = Tool::new("read_page", "Read a page of the archive", async |Page { page }| {
        sleep(TIME_FOR_A_PAGE).await;
        Ok::<_, ToolError>(format!("page {page} has nothing new"))
    });
    Agent::builder("research", model)
        .description("Looks a topic up in the archive.")
        .tool(read.idempotent())
        .build()
}
