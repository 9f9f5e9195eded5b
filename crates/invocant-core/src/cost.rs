//! What a call costs in money.
//!
//! A provider reports tokens, but you bill and limit your users in money. Prices change often and
//! differ by contract, so none is built in. Give the runtime your [`Prices`], with a [`Price`] for
//! each model, or those of a [`ModelCatalog`](crate::model::ModelCatalog). Each call then reports its
//! [cost](crate::Metrics::cost), and a [budget](crate::Budget::cost) can limit it. An
//! [account](crate::Invocation::account) limits many calls together, in any number of processes.
//!
//! ```
//! use invocant_core::cost::{Price, Prices};
//! use invocant_core::{Agent, Invocation, Reply, Runtime, Usage};
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! // You choose the unit. These are $3 and $15, in millionths of a dollar.
//! let prices = Prices::new().model("scripted", Price::per_million_tokens(3_000_000, 15_000_000));
//! let model = ScriptedModel::new([Reply::text("Hello.").with_usage(Usage::new(1_000, 100))]);
//! let agent = Agent::builder("support", model).build()?;
//! let runtime = Runtime::builder().agent(agent).prices(prices).build()?;
//!
//! let output = runtime.invoke(Invocation::new("support", "Hi.")).await?;
//! assert_eq!(output.metrics().cost(), 3_000 + 1_500);
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

pub use crate::price::{Price, Prices};
pub use crate::store::Account;
