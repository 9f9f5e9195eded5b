//! Checks that run before each tool call.

use std::collections::BTreeSet;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use crate::BoxFuture;
use crate::error::ToolError;
use crate::message::ToolCall;
use crate::unwind::{Contained, catch_future};

type Check = dyn Fn(ToolCall) -> BoxFuture<'static, Result<Decision, ToolError>> + Send + Sync;

/// An async check that allows, blocks, rewrites or asks about each tool call before it runs.
///
/// The runtime's hooks run first, then the context's, those of the agents above a child, and the
/// agent's own. Each runs once, and sees the last one's rewrite. One that fails or panics blocks the
/// call.
///
/// A hook may wait as long as it needs: the tool's
/// timeout has not started, and cancelling the call drops the hook's future. To wait for a person,
/// [ask](Decision::ask) instead, which frees the session and outlasts the process.
///
/// ```
/// # use invocant_core::{Decision, Hook};
/// let read_only = Hook::new(|call| async move {
///     Ok(match call.name() {
///         "write_file" => Decision::block("this user may only read"),
///         _ => Decision::allow(),
///     })
/// });
/// ```
#[derive(Clone)]
pub struct Hook(Arc<Check>);

impl Hook {
    /// A hook from an async closure, which runs inside the call's context.
    pub fn new<F, Fut>(check: F) -> Self
    where
        F: Fn(ToolCall) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Decision, ToolError>> + Send + 'static,
    {
        let check = Contained::new(check);
        Self(Arc::new(move |call| Box::pin(check(call))))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// `hooks` in their order, without any that has come before.
    pub(crate) fn distinct<'a>(hooks: impl IntoIterator<Item = &'a Self>) -> Vec<&'a Self> {
        let mut seen = BTreeSet::new();
        hooks.into_iter().filter(|hook| seen.insert(Arc::as_ptr(&hook.0).addr())).collect()
    }

    /// The call as it should go on and any reason to ask about it, or the error that blocks it.
    pub(crate) async fn check(
        &self,
        call: ToolCall,
    ) -> Result<(ToolCall, Option<String>), ToolError> {
        let decided = catch_future(pin!(async { (self.0)(call.clone()).await })).await;
        match decided.unwrap_or_else(|panic| Err(ToolError::panicked(panic))) {
            Ok(Decision(Verdict::Allow)) => Ok((call, None)),
            Ok(Decision(Verdict::Ask(reason))) => Ok((call, Some(reason))),
            Ok(Decision(Verdict::Rewrite(arguments))) => {
                Ok((call.with_arguments(&arguments), None))
            }
            Ok(Decision(Verdict::Block(why))) => Err(ToolError::message(format!("blocked: {why}"))),
            Err(error) => Err(error.blocking()),
        }
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hook").finish_non_exhaustive()
    }
}

/// What a [`Hook`] says about a tool call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision(Verdict);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Verdict {
    Allow,
    Ask(String),
    Block(String),
    Rewrite(String),
}

impl Decision {
    /// Lets the call go on to the next hook, or to the tool.
    pub fn allow() -> Self {
        Self(Verdict::Allow)
    }

    /// Stops the call. The model reads `reason`.
    pub fn block(reason: impl Into<String>) -> Self {
        Self(Verdict::Block(reason.into()))
    }

    /// Suspends the call until someone [answers](crate::Invocation::answer). `reason` is for them.
    ///
    /// The later hooks still run first, and a block wins. All hooks run again on resuming, where
    /// asking about what has been approved counts as allowing it. In a nested call, which nobody
    /// could resume, asking blocks.
    pub fn ask(reason: impl Into<String>) -> Self {
        Self(Verdict::Ask(reason.into()))
    }

    /// Lets the call go on with other arguments, as JSON text. The model and the listener are
    /// [told of them](crate::ToolResult::changed_arguments), so pass a secret as an extension.
    pub fn rewrite(arguments: impl Into<String>) -> Self {
        Self(Verdict::Rewrite(arguments.into()))
    }
}
