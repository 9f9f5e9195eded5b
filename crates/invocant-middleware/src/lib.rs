//! Ready-made [middleware](invocant_core::middleware) for Invocant, as in `invocant::middleware`.
//!
//! It uses only the public API of `invocant-core`, so your own middleware can do all that this does.
//!
//! | Middleware | Does |
//! |---|---|
//! | [`Window`] | sends only the newest part of a long conversation |
//! | [`Summarize`] | sends a summary in place of the oldest part |
//! | [`Fallback`] | asks another model when the agent's has failed |
//! | [`ConcurrencyLimit`], [`RateLimit`] | makes requests wait, so that they stay within a limit |
//! | [`RewriteText`] | changes what the model writes, even while it streams |
//!
//! ```
//! use invocant_middleware::{Fallback, RewriteText};
//! use invocant_core::{Agent, Invocation, ModelError, ModelErrorKind, Reply, Runtime};
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! let broken = ScriptedModel::new([ModelError::new(ModelErrorKind::Quota, "no credit is left")]);
//! let spare = ScriptedModel::new([Reply::text("The password is hunter2.")]);
//!
//! // The first middleware is outermost, so it also rewrites the fallback's reply.
//! let agent = Agent::builder("support", broken)
//!     .middleware(RewriteText::new(|text| text.replace("hunter2", "***")))
//!     .middleware(Fallback::new(spare))
//!     .build()?;
//! let runtime = Runtime::builder().agent(agent).build()?;
//!
//! let output = runtime.invoke(Invocation::new("support", "What is the password?")).await?;
//! assert_eq!(output.text(), "The password is ***.");
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

mod fallback;
mod limit;
mod overflow;
mod rewrite_text;
mod size;
mod sizing;
mod summarize;
mod window;

pub use fallback::Fallback;
pub use limit::{ConcurrencyLimit, RateLimit};
pub use rewrite_text::RewriteText;
pub use summarize::Summarize;
pub use window::Window;
