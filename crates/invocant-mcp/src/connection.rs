use std::fmt;
use std::sync::Arc;

use invocant_core::{Message, Tool, Toolset};
use tokio::time::timeout;

use crate::background::Thread;
use crate::error::{McpError, McpErrorKind};
use crate::prompts::{self, Prompt};
use crate::resources::{self, Resource, ResourceContents};
use crate::session::not_ready;
use crate::sessions::Sessions;
use crate::tools::Tools;

/// A running server. It serves any number of agents and calls at once.
///
/// Keep it for as long as its tools are in use. Dropping it ends the connection and kills a child
/// process, on Unix before `drop` returns and with all that the child started.
/// [`close`](Self::close) gives the server time to finish first.
///
/// The methods for resources and prompts ask the server each time, within
/// [`tool_timeout`](crate::McpServer::tool_timeout), and dropping their future cancels the request.
/// With [`per_tenant`](crate::McpServer::per_tenant) they act for the current context's tenant.
#[must_use = "dropping the connection stops the server"]
pub struct McpConnection {
    sessions: Arc<Sessions>,
    toolset: Toolset,
    prefix: String,
    instructions: Option<String>,
    /// It has to outlive a child that dies, so that another can be started.
    _thread: Arc<Thread>,
}

impl McpConnection {
    pub(crate) async fn open(mut tools: Tools, thread: Arc<Thread>) -> Result<Self, McpError> {
        // Made first, so that its `Drop` ends the server if this fails or is dropped.
        let mut connection = Self {
            sessions: tools.sessions.clone(),
            toolset: tools.toolset.clone(),
            prefix: tools.prefix.clone(),
            instructions: None,
            _thread: thread.clone(),
        };
        let limit = tools.sessions.connect_timeout;
        let listed = thread.run(async move {
            let remote = timeout(limit, async {
                let remote = tools.sessions.own().remote().await?;
                tools.refresh(&remote).await.map(|()| remote)
            });
            let remote = remote.await.unwrap_or_else(|_| Err(not_ready(limit)))?;
            let instructions = remote.peer.peer_info().and_then(|it| it.instructions.clone());
            tokio::spawn(tools.follow_changes());
            Ok(instructions)
        });
        match listed.await.unwrap_or_else(|| Err(McpError::stopped())) {
            Ok(instructions) => connection.instructions = instructions,
            Err(error) => return Err(connection.explain(error).await),
        }
        Ok(connection)
    }

    /// A program that exits at once was usually started wrongly, and its status is the clue.
    async fn explain(&self, mut error: McpError) -> McpError {
        let link = self.sessions.own().link.clone();
        if error.kind() == McpErrorKind::Closed {
            link.stopping.cancel();
            link.stopped.cancelled().await;
            if let Some(status) = link.exit.get() {
                let why =
                    format!("it stopped before it was ready ({status}): see its standard error");
                error = McpError::new(McpErrorKind::Closed, why);
            }
        }
        link.report(&error)
    }

    /// The server's tools, for [`AgentBuilder::toolset`](invocant_core::AgentBuilder::toolset). The
    /// set follows the server's list. Once the connection has ended its tools fail at once, with an
    /// [`McpError`] as the source of their error.
    ///
    /// The list is read again when the server reports a change, when it refuses a tool's name or
    /// arguments, and when the list's `ttlMs` is over. An HTTP server that neither gives that nor
    /// agrees to report changes is asked every 5 minutes, or every 10 seconds if it has no session.
    /// On an idle connection the readings slow down to one a minute or fewer. If one fails, the old
    /// list stays.
    ///
    /// A tool is left out if it cannot be read, takes no object, repeats a name, runs only as a
    /// task, or is reserved for the server's own app. One with no annotations counts as
    /// destructive, and no annotation makes a tool run again.
    pub fn toolset(&self) -> Toolset {
        self.toolset.clone()
    }

    /// What the server says about using its tools. No prompt has it unless you add it.
    pub fn instructions(&self) -> Option<&str> {
        self.instructions.as_deref()
    }

    /// The server's resources. The list is empty if it offers none.
    ///
    /// # Errors
    ///
    /// See [`McpErrorKind`].
    pub async fn resources(&self) -> Result<Vec<Resource>, McpError> {
        Ok(self.sessions.run(|remote| async move { resources::list(&remote).await }).await?)
    }

    /// Templates for the URIs of resources that are not listed.
    ///
    /// # Errors
    ///
    /// See [`McpErrorKind`].
    pub async fn resource_templates(&self) -> Result<Vec<Resource>, McpError> {
        let listed = |remote| async move { resources::list_templates(&remote).await };
        Ok(self.sessions.run(listed).await?)
    }

    /// Reads a resource, which nearly always has one part.
    ///
    /// # Errors
    ///
    /// See [`McpErrorKind`]. A URI that the server does not know is `Protocol`.
    pub async fn read_resource(&self, uri: &str) -> Result<Vec<ResourceContents>, McpError> {
        let uri = uri.to_owned();
        Ok(self.sessions.run(|remote| resources::read(remote, uri)).await?)
    }

    /// `list_resources` and `read_resource`, after the [prefix](crate::McpServer::prefix), for a
    /// model that is to find resources itself or follow the links in a result.
    pub fn resource_tools(&self) -> Vec<Tool> {
        resources::tools(&self.sessions, &self.prefix)
    }

    /// The server's prompts. The list is empty if it offers none.
    ///
    /// # Errors
    ///
    /// See [`McpErrorKind`].
    pub async fn prompts(&self) -> Result<Vec<Prompt>, McpError> {
        Ok(self.sessions.run(prompts::list).await?)
    }

    /// A prompt's messages, with its arguments filled in. Blocks in a row from one speaker become
    /// one message, and an assistant's message keeps only its text.
    ///
    /// # Errors
    ///
    /// See [`McpErrorKind`]. An unknown name or a missing argument is `Protocol`.
    pub async fn prompt(
        &self,
        name: &str,
        arguments: &[(&str, &str)],
    ) -> Result<Vec<Message>, McpError> {
        let arguments = arguments.iter().map(|&(name, value)| (name.to_owned(), value.into()));
        let (name, arguments) = (name.to_owned(), arguments.collect());
        Ok(self.sessions.run(|remote| prompts::get(remote, name, arguments)).await?)
    }

    /// Whether the connection has ended for good, as when a child process has died
    /// [too often](crate::McpServer::max_restarts). An HTTP server that is down does not end it:
    /// each tool call tries again.
    pub fn is_closed(&self) -> bool {
        self.sessions.is_closed()
    }

    /// Ends the sessions and waits for that. A child has its input closed, then gets SIGTERM after
    /// two seconds and SIGKILL after two more. Dropping the future is dropping the connection.
    pub async fn close(self) {
        for link in self.sessions.release() {
            link.stopped.cancelled().await;
        }
    }
}

impl Drop for McpConnection {
    fn drop(&mut self) {
        self.sessions.release();
        // Here and now: if `main` is returning, the background thread never runs again.
        self.sessions.own().link.group.end();
    }
}

impl fmt::Debug for McpConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = &self.sessions.own().link.label;
        f.debug_struct("McpConnection").field("server", server).finish_non_exhaustive()
    }
}
