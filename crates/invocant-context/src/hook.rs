//! Checks that run before each tool call.

use std::collections::BTreeSet;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use crate::BoxFuture;
use crate::unwind::{Contained, catch_future};
use crate::values::{ToolCall, ToolError};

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
/// # use invocant_context::{Decision, Hook};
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

    /// Runs `hooks` on a tool call, in order. One that is listed twice runs again only if another has
    /// rewritten the arguments since, and never after a rewrite of its own.
    ///
    /// # Errors
    ///
    /// With what the model should read, as soon as one of them blocks the call, fails or panics.
    pub async fn check_all(hooks: &[Self], call: ToolCall) -> Result<Checked, ToolError> {
        let mut checked = Checked { call, reason_to_ask: None };
        let (mut have_seen, mut have_rewritten) = (BTreeSet::new(), BTreeSet::new());
        for hook in hooks {
            let address = Arc::as_ptr(&hook.0).addr();
            if have_rewritten.contains(&address) || !have_seen.insert(address) {
                continue;
            }
            let decided = catch_future(pin!(async { (hook.0)(checked.call.clone()).await })).await;
            let decided = decided.unwrap_or_else(|panic| Err(format!("panicked: {panic}").into()));
            match decided.map_err(ToolError::blocking)?.0 {
                Verdict::Allow => {}
                Verdict::Ask(reason) => _ = checked.reason_to_ask.get_or_insert(reason),
                Verdict::Rewrite(arguments) => {
                    checked.call = checked.call.with_arguments(&arguments);
                    have_rewritten.insert(address);
                    have_seen.clear();
                }
                Verdict::Block(why) => return Err(ToolError::message(why).blocking()),
            }
        }
        Ok(checked)
    }
}

/// A hook equals its clones, and no other.
impl PartialEq for Hook {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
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

    /// Suspends the call until someone answers. `reason` is for them.
    ///
    /// The later hooks still run first, and a block wins. All hooks run again on resuming, where
    /// asking about what has been approved counts as allowing it. In a nested call, which nobody
    /// could resume, asking blocks.
    pub fn ask(reason: impl Into<String>) -> Self {
        Self(Verdict::Ask(reason.into()))
    }

    /// Lets the call go on with other arguments, as JSON text. The model and the listener are
    /// told of them, so pass a secret as an extension.
    pub fn rewrite(arguments: impl Into<String>) -> Self {
        Self(Verdict::Rewrite(arguments.into()))
    }
}

/// A tool call that no hook has blocked, from [`Hook::check_all`].
#[derive(Clone, Debug)]
pub struct Checked {
    call: ToolCall,
    reason_to_ask: Option<String>,
}

impl Checked {
    /// The call, with any arguments that the hooks gave it.
    pub fn call(&self) -> &ToolCall {
        &self.call
    }

    /// Why a person has to approve it first, if a hook has [asked](Decision::ask).
    pub fn reason_to_ask(&self) -> Option<&str> {
        self.reason_to_ask.as_deref()
    }
}
