use std::fmt;
use std::io::{self, Read, Write};

use invocant_core::{AgentRef, Invocation, Runtime};

use crate::settings::{AcpSession, BoxError, Settings};
use crate::{connection, pipes};

/// An agent, ready to be served to one editor. The [crate's page](crate) has an example.
///
/// The editor acts for the user. It can load any session of the runtime's store whose id it knows,
/// and names the directory and the MCP servers of each.
#[must_use = "a server does nothing until `serve` is awaited"]
pub struct AcpServer(Settings);

impl AcpServer {
    /// Serves `agent`, which is an id or an [`Agent`](invocant_core::Agent). If the runtime has a
    /// store, the editor can load its sessions again after a restart.
    pub fn new(runtime: Runtime, agent: impl Into<AgentRef>) -> Self {
        Self(Settings {
            runtime,
            agent: agent.into(),
            prepare: Box::new(|_, invocation| Box::pin(async { Ok(invocation) })),
            context_window: None,
            currency: None,
        })
    }

    /// Lets you add to each prompt's invocation, such as a workspace, instructions or a budget. If
    /// `prepare` fails, so does the prompt, and the user reads the error.
    pub fn prepare<F, Fut>(mut self, prepare: F) -> Self
    where
        F: Fn(AcpSession, Invocation) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Invocation, BoxError>> + Send + 'static,
    {
        self.0.prepare =
            Box::new(move |session, invocation| Box::pin(prepare(session, invocation)));
        self
    }

    /// The size of the context, for a model that does not know its own. If the size is known, the editor
    /// is told after each reply how full the context is.
    pub fn context_window(mut self, tokens: u64) -> Self {
        self.0.context_window = Some(tokens);
        self
    }

    /// Adds the cost since the session was opened to those [reports](Self::context_window). `units` of
    /// the runtime's prices make one of the currency, as in `currency("USD", 1_000_000)`.
    pub fn currency(mut self, code: impl Into<String>, units: u64) -> Self {
        self.0.currency = Some((code.into(), units.max(1)));
        self
    }

    /// Serves until `input` ends or `output` is closed. It then cancels the running calls, waits for
    /// them to be saved, and stops the editor's MCP servers. Nothing else may write to `output`.
    ///
    /// Calls run inside this future, so dropping it drops them. `input` and `output` each get a
    /// thread, which stays until its last read or write returns. Once `input` has ended, an editor
    /// that reads nothing for 2 seconds may lose the rest of the output.
    ///
    /// # Errors
    ///
    /// If reading or writing fails for another reason than that the editor has gone.
    pub async fn serve(
        self,
        input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
    ) -> io::Result<()> {
        let pipes = pipes::start(input, output)?;
        let served = connection::serve(self.0, &pipes).await;
        served.and(pipes.finish().await)
    }
}

impl fmt::Debug for AcpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AcpServer").field("agent", &self.0.agent).finish_non_exhaustive()
    }
}
