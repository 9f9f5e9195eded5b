//! Checks on the messages that enter a call.
//!
//! Some of what users type, such as a card number or a key, must reach neither the provider nor your
//! database. A check before the call would miss the messages that arrive while it runs. A
//! [`Guardrail`] sees each of the user's messages before it is saved or sent, and passes it,
//! rewrites it or returns a [`Refusal`].
//!
//! ```
//! use invocant_core::guardrail::{Guardrail, Refusal};
//! use invocant_core::{Agent, Invocation, InvokeErrorKind, Reply, Runtime};
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! let no_keys = Guardrail::new(|message| async move {
//!     if message.text().contains("sk-") {
//!         return Err(Refusal::new("Please do not send keys."));
//!     }
//!     Ok(message)
//! });
//! let model = ScriptedModel::new([Reply::text("Hello.")]);
//! let agent = Agent::builder("support", model).guardrail(no_keys).build()?;
//! let runtime = Runtime::builder().agent(agent).build()?;
//!
//! let error = runtime.invoke(Invocation::new("support", "My key is sk-123.")).await.unwrap_err();
//! assert_eq!(error.kind(), InvokeErrorKind::Refused);
//! assert!(error.conversation().messages().is_empty());
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```
//!
//! To check what the model writes, use a [middleware](crate::middleware). To check its tool calls,
//! use a [`Hook`](crate::Hook).

use std::fmt;
use std::sync::Arc;

use crate::BoxFuture;
pub use crate::error::Refusal;
use crate::message::Content;

type Check = dyn Fn(Content) -> BoxFuture<'static, Result<Content, Refusal>> + Send + Sync;

/// An async check that passes, rewrites or refuses each of a user's messages, before it is saved
/// or sent. Give it to [`AgentBuilder::guardrail`](crate::AgentBuilder::guardrail).
///
/// A call whose first message is refused fails as [`Refused`](crate::InvokeErrorKind::Refused) and
/// changes nothing. After a refused steering or follow-up message the call goes on: the listener
/// gets a [`Refused`](crate::EventKind::Refused) event, and the message ends in `undelivered()`.
///
/// It also sees what an [`Answer`](crate::Answer) brings. If it refuses a denial's reason or an error,
/// the answer stands without that text. If it refuses a result or edited arguments, or would change
/// the arguments, the call fails as `Refused` and the request still waits.
///
/// It does not see notes, the results of tools that run here, or a conversation that the call is
/// given. If it panics, the call fails and the message stays out.
///
/// ```
/// # use invocant_core::guardrail::{Guardrail, Refusal};
/// let no_keys = Guardrail::new(|message| async move {
///     match message.text().contains("BEGIN PRIVATE KEY") {
///         true => Err(Refusal::new("Please do not send private keys.")),
///         false => Ok(message),
///     }
/// });
/// ```
#[derive(Clone)]
pub struct Guardrail(Arc<Check>);

impl Guardrail {
    /// A guardrail from an async closure, which runs inside the call's context. Cancelling the
    /// call drops its future.
    pub fn new<F, Fut>(check: F) -> Self
    where
        F: Fn(Content) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Content, Refusal>> + Send + 'static,
    {
        Self(Arc::new(move |message| Box::pin(check(message))))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) async fn check(&self, message: Content) -> Result<Content, Refusal> {
        let message = (self.0)(message).await?;
        // No provider takes a blank message.
        if message.is_blank() {
            return Err(Refusal::new("Nothing in this message can be used."));
        }
        Ok(message)
    }
}

impl fmt::Debug for Guardrail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guardrail").finish_non_exhaustive()
    }
}
