//! What the application has set, and what it is told of a session.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use invocant_core::{AgentRef, BoxFuture, Invocation, Runtime};

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;
type Prepare = dyn Fn(AcpSession, Invocation) -> BoxFuture<'static, Result<Invocation, BoxError>>
    + Send
    + Sync;

pub(crate) struct Settings {
    pub(crate) runtime: Runtime,
    pub(crate) agent: AgentRef,
    pub(crate) prepare: Box<Prepare>,
    pub(crate) context_window: Option<u64>,
    /// Its code, and how many of the prices' units make one of it.
    pub(crate) currency: Option<(String, u64)>,
}

/// One of the editor's conversations, for the function of
/// [`AcpServer::prepare`](crate::AcpServer::prepare).
#[derive(Clone, Debug)]
pub struct AcpSession {
    pub(crate) id: Arc<str>,
    pub(crate) cwd: Arc<Path>,
}

impl AcpSession {
    /// Its id, which is also its id in the runtime's store.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The directory that the editor has open for it. The path is absolute.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }
}
