//! A library that answers questions about orders with an agent.
//!
//! It depends on `invocant-core` alone, and so chooses neither the executor nor the provider.

use std::collections::BTreeMap;
use std::time::Duration;

use invocant_core::{
    Agent, BuildError, Invocation, InvokeContext, InvokeError, Model, Runtime, Tool,
};

/// Answers customers, each from their own orders. Clones share one runtime.
#[derive(Clone, Debug)]
pub struct OrderDesk {
    runtime: Runtime,
    timeout: Duration,
}

/// The state of each of a customer's orders, by its number.
#[derive(Debug)]
pub struct Orders(pub BTreeMap<u32, String>);

impl OrderDesk {
    /// A desk that asks `model`, and gives up on a question after `timeout`.
    pub fn new(model: impl Model, timeout: Duration) -> Result<Self, BuildError> {
        // The orders come with the call, so the model has no way to name another customer's.
        let orders = Tool::new("orders", "List the customer's orders", |(): ()| async {
            let context = InvokeContext::current();
            let Orders(orders) = context.extension().ok_or("the call has no orders")?;
            let lines = orders.iter().map(|(number, state)| format!("order {number}: {state}"));
            Ok(Vec::from_iter(lines).join("\n"))
        });
        let agent = Agent::builder("desk", model).system_prompt("You help customers.").tool(orders);
        Ok(Self { runtime: Runtime::builder().agent(agent.build()?).build()?, timeout })
    }

    /// Answers on whatever polls this future, the timeout included. Dropping it cancels the work.
    pub async fn answer(&self, question: &str, orders: Orders) -> Result<String, InvokeError> {
        let call = Invocation::new("desk", question).extension(orders).timeout(self.timeout);
        Ok(self.runtime.invoke(call).await?.text().to_owned())
    }
}
