use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use invocant_core::Toolset;
use tokio::sync::oneshot;

use crate::error::McpError;
use crate::link::Link;
use crate::session::{self, Target};
use crate::tools::{Options, Remote};

/// A running server. It serves any number of agents and calls at once.
///
/// Keep it for as long as its tools are in use. Dropping it ends the connection and kills a child
/// process, on Unix before `drop` returns and with all that the child started.
/// [`close`](Self::close) gives the server time to finish first.
#[must_use = "dropping the connection stops the server"]
pub struct McpConnection {
    owner: Owner,
    remote: Arc<Remote>,
    toolset: Toolset,
    instructions: Option<String>,
}

impl McpConnection {
    pub(crate) async fn open(
        target: Target,
        options: Options,
        link: Link,
    ) -> Result<Self, McpError> {
        let (owner, (sender, ready)) = (Owner(Arc::new(link)), oneshot::channel());
        owner.0.thread.spawn(session::run(target, options, owner.0.clone(), sender));
        let (remote, toolset) = ready.await.map_err(|_| owner.0.report(&McpError::stopped()))??;
        let instructions = remote.peer.peer_info().and_then(|info| info.instructions.clone());
        Ok(Self { owner, remote, toolset, instructions })
    }

    /// The server's tools, for [`AgentBuilder::toolset`](invocant_core::AgentBuilder::toolset). The
    /// set follows the server's list. Once the connection has ended its tools fail at once, with an
    /// [`McpError`] as the source of their error.
    pub fn toolset(&self) -> Toolset {
        self.toolset.clone()
    }

    /// What the server says about using its tools. No prompt has it unless you add it.
    pub fn instructions(&self) -> Option<&str> {
        self.instructions.as_deref()
    }

    /// Whether the connection has ended for good, as when a child process has exited. An HTTP
    /// server that is down does not end it: each tool call tries again.
    pub fn is_closed(&self) -> bool {
        self.remote.is_closed()
    }

    /// Ends the session and waits for that. A child has its input closed, then gets SIGTERM after
    /// two seconds and SIGKILL after two more. Dropping the future is dropping the connection.
    pub async fn close(self) {
        self.owner.release();
        self.owner.0.stopped.cancelled().await;
    }
}

impl fmt::Debug for McpConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpConnection").field("server", &self.owner.0.label).finish_non_exhaustive()
    }
}

struct Owner(Arc<Link>);

impl Owner {
    fn release(&self) {
        self.0.released.store(true, Relaxed);
        self.0.stopping.cancel();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.release();
        // Here and now: if `main` is returning, the background thread never runs again.
        self.0.group.kill();
    }
}
