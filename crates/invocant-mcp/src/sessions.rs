//! A connection's sessions, and the way from a caller to the one that is its own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use invocant_core::{InvokeContext, ToolError};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::background::Thread;
use crate::error::{McpError, McpErrorKind};
use crate::link::{Link, lock};
use crate::question::Asker;
use crate::remote::{Failure, Remote};
use crate::restarts::Restarts;
use crate::session::{Session, Target};

const MAX_TENANTS: usize = 4096;

pub(crate) type TenantOf = Box<dyn Fn(&InvokeContext) -> Option<String> + Send + Sync>;

pub(crate) struct Sessions {
    /// It lists the tools, and serves every call unless there are tenants. A restart replaces it.
    pub(crate) own: watch::Sender<Arc<Session>>,
    /// `None` unless the server is a child.
    pub(crate) restarts: Option<Mutex<Restarts>>,
    pub(crate) tenants: Option<Tenants>,
    /// Weak, so that tools which outlive their connection do not keep its thread.
    pub(crate) thread: Weak<Thread>,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
}

pub(crate) struct Tenants {
    pub(crate) tenant_of: TenantOf,
    pub(crate) target: Target,
    /// Each tenant's session, and when it was last asked for.
    pub(crate) open: Mutex<HashMap<String, (Arc<Session>, Instant)>>,
}

/// A failure, with the link that knows which secrets to take out of it.
pub(crate) struct Failed(Failure, Arc<Link>);

impl From<Failed> for McpError {
    fn from(Failed(failure, link): Failed) -> Self {
        link.report(&failure.into_error())
    }
}

impl Failed {
    pub(crate) fn into_tool_error(self) -> ToolError {
        self.0.into_tool_error(&self.1)
    }
}

impl Sessions {
    pub(crate) fn own(&self) -> Arc<Session> {
        self.own.borrow().clone()
    }

    /// Whether no request can succeed any more.
    pub(crate) fn is_closed(&self) -> bool {
        let own = self.own.borrow();
        let gives_up = || self.restarts.as_ref().is_none_or(|it| lock(it).gives_up());
        own.link.released.load(Relaxed) || (own.is_closed() && gives_up())
    }

    /// The connection's own session, after starting its child again if that has died. Only a new
    /// request gets here, so none that the dead child had is sent again.
    fn revive(&self, thread: &Arc<Thread>) -> Result<Arc<Session>, McpError> {
        // Under the lock, so that requests share one restart and `release` misses no child.
        self.own.send_if_modified(|own| {
            let has_died = own.is_closed() && !own.link.released.load(Relaxed);
            let restarts = self.restarts.as_ref().filter(|_| has_died);
            let Some(target) = restarts.and_then(|it| lock(it).take()) else { return false };
            // One that has only closed its output may still hold what the new one needs.
            own.link.group.end();
            let link = own.link.another(None);
            tracing::info!(server = link.label, "starting the MCP server again");
            link.note_change();
            *own = Arc::new(Session::start(target, link, self.connect_timeout, thread));
            true
        });
        match &self.restarts {
            _ if !self.is_closed() => Ok(self.own()),
            Some(_) => {
                let why = "it has stopped, and is not started again: see McpServer::max_restarts";
                Err(McpError::new(McpErrorKind::Closed, why))
            }
            None => Err(McpError::stopped()),
        }
    }

    /// Runs `work` on the server's thread, with the current call's session and within the timeout.
    pub(crate) async fn run<T, F>(
        &self,
        work: impl FnOnce(Remote) -> F + Send + 'static,
    ) -> Result<T, Failed>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send,
    {
        let not_run = |error| Failed(Failure::NotRun(error), self.own().link.clone());
        let thread = self.thread.upgrade().ok_or_else(|| not_run(McpError::stopped()))?;
        let session = self.of_caller(&thread).map_err(not_run)?;
        let (used, limit) = (session.clone(), self.request_timeout);
        // Even a caller that cannot ask has one, so that its question is not taken for another's.
        let asker = Some(Asker::new().0);
        let done = thread.run(async move {
            let has_sent = Arc::new(AtomicBool::new(false));
            let done = timeout(limit, async {
                let remote = used.remote().await.map_err(Failure::NotRun)?;
                work(Remote { has_sent: has_sent.clone(), asker, ..remote }).await
            });
            done.await.unwrap_or_else(|_| {
                let why = format!("no answer in {limit:?}: see McpServer::tool_timeout");
                let error = McpError::new(McpErrorKind::Timeout, why);
                Err(if has_sent.load(Relaxed) {
                    Failure::Lost(error)
                } else {
                    Failure::NotRun(error)
                })
            })
        });
        let done = done.await.unwrap_or_else(|| Err(Failure::Lost(McpError::stopped())));
        done.map_err(|failure| Failed(failure, session.link.clone()))
    }

    fn of_caller(&self, thread: &Arc<Thread>) -> Result<Arc<Session>, McpError> {
        let own = self.revive(thread)?;
        let Some(tenants) = &self.tenants else { return Ok(own) };
        // The connection's own session is no fallback: it may have rights that no tenant has.
        let tenant = InvokeContext::try_current().and_then(|it| (tenants.tenant_of)(&it));
        let tenant = tenant.ok_or_else(|| {
            let why = "there is no tenant in the current context: see McpServer::per_tenant";
            McpError::new(McpErrorKind::Unauthorized, why)
        })?;
        let mut open = lock(&tenants.open);
        // Under the lock, so that `release` misses no session.
        if own.link.stopping.is_cancelled() {
            return Err(McpError::stopped());
        }
        match open.get_mut(&tenant) {
            Some((session, used)) if !session.is_closed() => {
                *used = Instant::now();
                return Ok(session.clone());
            }
            Some(_) => {}
            None => make_room(&mut open)?,
        }
        let (target, link) = (tenants.target.clone(), own.link.another(Some(tenant.clone())));
        let session = Arc::new(Session::start(target, link, self.connect_timeout, thread));
        open.insert(tenant, (session.clone(), Instant::now()));
        Ok(session)
    }

    /// Starts the end of every session, and gives their links to wait on.
    pub(crate) fn release(&self) -> Vec<Arc<Link>> {
        let mut links = Vec::new();
        // It also wakes the task that follows the list, which may be waiting for a restart.
        self.own.send_modify(|own| {
            own.link.release();
            links.push(own.link.clone());
        });
        self.restarts.as_ref().inspect(|restarts| lock(restarts).stop());
        if let Some(tenants) = &self.tenants {
            for (_, (session, _)) in lock(&tenants.open).drain() {
                session.link.release();
                links.push(session.link.clone());
            }
        }
        links
    }
}

/// At the limit, ends the session that has been idle for longest.
fn make_room(open: &mut HashMap<String, (Arc<Session>, Instant)>) -> Result<(), McpError> {
    if open.len() < MAX_TENANTS {
        return Ok(());
    }
    let idle = open.iter().filter(|(_, (session, _))| Arc::strong_count(session) == 1);
    let oldest = idle.min_by_key(|(_, (_, used))| *used).map(|(tenant, _)| tenant.clone());
    oldest.and_then(|tenant| open.remove(&tenant)).map(drop).ok_or_else(|| {
        let why = format!("{MAX_TENANTS} tenants have requests in flight, which is the limit");
        McpError::new(McpErrorKind::Protocol, why)
    })
}
