//! A session's life on the server's thread, from the handshake to the child's exit.

use std::future::pending;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use invocant_core::CancellationToken;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    ElicitationCapability, Implementation, ProtocolVersion, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, InboundStreamOrigin,
    NotificationContext, RequestContext, RunningService,
};
use rmcp::{ClientHandler, ErrorData, Peer, RoleClient};
use tokio::time::{sleep, timeout};

use crate::auth::{Bearer, Credentials};
use crate::background::Thread;
use crate::error::{McpError, McpErrorKind};
use crate::http::Endpoint;
use crate::link::{Link, lock};
use crate::process::{GRACE, Process, advice};
use crate::question::Question;
use crate::remote::Remote;
use crate::stdio::Pipes;

/// How long a server that has answered `initialize` gets to say that it has the newer lifecycle too.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) enum Target {
    Stdio(Arc<Mutex<tokio::process::Command>>),
    Http(Arc<Endpoint>, Option<Arc<dyn Credentials>>),
}

type Service = RunningService<RoleClient, Handler>;

/// Dropping it ends the session.
pub(crate) struct Session {
    pub(crate) link: Arc<Link>,
    opening: Arc<Opening>,
}

#[derive(Default)]
struct Opening {
    outcome: OnceLock<Result<Peer<RoleClient>, McpError>>,
    is_over: CancellationToken,
}

impl Session {
    /// Starts the handshake, in a task of its own so that it depends on none of those who wait.
    pub(crate) fn start(target: Target, link: Link, limit: Duration, thread: &Arc<Thread>) -> Self {
        let session = Self { link: Arc::new(link), opening: Arc::default() };
        let task = Task { link: session.link.clone(), opening: session.opening.clone() };
        thread.spawn(task.run(target, limit));
        session
    }

    /// Waits for the end of the handshake.
    pub(crate) async fn remote(&self) -> Result<Remote, McpError> {
        self.opening.is_over.cancelled().await;
        let peer = self.opening.outcome.get().cloned().ok_or_else(McpError::stopped)??;
        Ok(Remote::new(peer, self.link.clone()))
    }

    pub(crate) fn is_closed(&self) -> bool {
        let outcome = self.opening.outcome.get();
        self.link.stopping.is_cancelled()
            || self.link.exit.get().is_some()
            || outcome.is_some_and(|peer| peer.as_ref().map_or(true, Peer::is_transport_closed))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // The errors of a session that has died must go on saying so.
        if !self.is_closed() {
            self.link.release();
        }
    }
}

pub(crate) fn not_ready(limit: Duration) -> McpError {
    let why = format!("it was not ready in {limit:?}: see McpServer::connect_timeout");
    McpError::new(McpErrorKind::Timeout, why)
}

struct Task {
    link: Arc<Link>,
    opening: Arc<Opening>,
}

/// Lets everyone who waits go on, however the task ends.
impl Drop for Task {
    fn drop(&mut self) {
        self.link.stopping.cancel();
        self.opening.is_over.cancel();
        self.link.stopped.cancel();
    }
}

impl Task {
    async fn run(self, target: Target, limit: Duration) {
        let (link, mut process) = (&self.link, None);
        let opened = tokio::select! {
            opened = timeout(limit, open(target, link, limit, &mut process)) => {
                opened.unwrap_or_else(|_| Err(not_ready(limit)))
            }
            () = link.stopping.cancelled() => Err(McpError::stopped()),
        };
        let outcome = opened.as_ref().map(|service| service.peer().clone()).map_err(Clone::clone);
        self.opening.outcome.get_or_init(|| outcome);
        self.opening.is_over.cancel();
        match (opened, process) {
            (Ok(service), process) => {
                tokio::join!(serve(service, link), watch(process, link));
            }
            (Err(_), Some(mut process)) => {
                if let Some(status) = process.stop().await {
                    link.exit.get_or_init(|| status);
                }
            }
            (Err(_), None) => {}
        }
    }
}

async fn open(
    target: Target,
    link: &Arc<Link>,
    limit: Duration,
    process: &mut Option<Process>,
) -> Result<Service, McpError> {
    let bearer = match &target {
        Target::Http(endpoint, Some(credentials)) => {
            let source =
                credentials.clone().source(&endpoint.url, &endpoint.network, link.tenant.clone());
            Some(Bearer::start(source, link.clone(), limit).await?)
        }
        _ => None,
    };
    // `initialize` comes first, since old servers ignore or crash on a request that they do not
    // know. A server that has only the newer lifecycle refuses it, and is then asked in that way.
    let first = handshake(&target, link, &bearer, process, ClientLifecycleMode::Initialize).await?;
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let discover = ClientLifecycleMode::Discover { preferred_versions };
    let discovered = handshake(&target, link, &bearer, process, discover);
    let service = match first {
        Err(error @ ClientInitializeError::JsonRpcError(_)) => {
            discovered.await?.map_err(|_| McpError::of_handshake(&error))?
        }
        Err(error) => return Err(McpError::of_handshake(&error)),
        // With no session, only the newer lifecycle lets a server report a change or ask a question.
        Ok(older) if link.is_sessionless.load(Relaxed) => {
            link.lists_unattended.store(true, Relaxed);
            let discovered = timeout(DISCOVERY_TIMEOUT.min(limit / 4), discovered).await;
            link.lists_unattended.store(false, Relaxed);
            let Ok(Ok(Ok(newer))) = discovered else { return Ok(older) };
            newer
        }
        Ok(older) => return Ok(older),
    };
    // In that lifecycle some arguments also go in headers, and rmcp learns which from the list.
    if link.tenant.is_some() {
        drop(Remote::new(service.peer().clone(), link.clone()).list_tools().await);
    }
    Ok(service)
}

async fn handshake(
    target: &Target,
    link: &Arc<Link>,
    bearer: &Option<Arc<Bearer>>,
    process: &mut Option<Process>,
    lifecycle: ClientLifecycleMode,
) -> Result<Result<Service, ClientInitializeError>, McpError> {
    let handler = Handler(link.clone());
    Ok(match target {
        Target::Http(endpoint, _) => {
            let transport = endpoint.transport(link.clone(), bearer.clone())?;
            handler.serve_with_lifecycle(transport, lifecycle).await
        }
        Target::Stdio(command) => {
            // Kill any earlier child before starting the new one. Both use `link.group`, so
            // dropping the old one later would kill the new one.
            *process = None;
            let started = Process::start(&mut lock(command), &link.group);
            let (started, pipes) = started.map_err(|error| {
                let why = format!("cannot start it: {error}. {}", advice(&lock(command)));
                McpError::new(McpErrorKind::Unreachable, why)
            })?;
            *process = Some(started);
            handler.serve_with_lifecycle(Pipes::new(pipes, link.clone()), lifecycle).await
        }
    })
}

async fn serve(service: Service, link: &Arc<Link>) {
    let remote = Remote::new(service.peer().clone(), link.clone());
    let cancel = service.cancellation_token();
    let mut served = Box::pin(service.waiting());
    tokio::select! {
        _ = &mut served => link.stopping.cancel(),
        () = subscribe(&remote) => {}
        () = link.stopping.cancelled() => {
            cancel.cancel();
            drop(timeout(3 * GRACE, served).await);
        }
    }
}

async fn watch(process: Option<Process>, link: &Link) {
    let Some(mut process) = process else { return };
    let status = tokio::select! {
        status = process.exited() => status,
        () = link.stopping.cancelled() => process.stop().await,
    };
    let status = status.map(|status| link.exit.get_or_init(|| status));
    if !link.released.load(Relaxed) {
        let status = status.map(tracing::field::display);
        tracing::warn!(server = link.label, status, "the MCP server has stopped");
    }
    // The server's last answers may still be in the pipe, so wait for the pipe to end. The wait is
    // limited, because a process that the server left behind can hold the pipe open.
    drop(timeout(GRACE, link.stopping.cancelled()).await);
    link.stopping.cancel();
}

/// In the newer lifecycle a server reports changes only to a subscriber. It never returns.
async fn subscribe(remote: &Remote) {
    let reports_changes = remote.peer.peer_info().is_some_and(|info| {
        info.capabilities.tools.as_ref().and_then(|tools| tools.list_changed) == Some(true)
    });
    if !(remote.is_modern() && reports_changes && remote.link.tenant.is_none()) {
        return pending().await;
    }
    loop {
        let filter = SubscriptionFilter::builder().tools_list_changed().build();
        if let Ok(mut subscription) = remote.peer.listen(filter).await {
            let has_agreed = subscription.acknowledged().tools_list_changed == Some(true);
            remote.link.is_subscribed.store(has_agreed, Relaxed);
            // The list may have changed while nobody listened.
            remote.link.note_change();
            while let Ok(Some(_)) = subscription.next().await {
                remote.link.note_change();
            }
            // Until it listens again, the list is good only for as long as the server says.
            remote.link.is_subscribed.store(false, Relaxed);
            remote.link.note_change();
        }
        sleep(Duration::from_secs(5)).await;
    }
}

struct Handler(Arc<Link>);

impl ClientHandler for Handler {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.note_change();
    }

    /// In the older lifecycle a question is a request of its own, while ours stays open.
    async fn create_elicitation(
        &self,
        asked: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let request = match context.extensions.get() {
            Some(InboundStreamOrigin::OutboundRequest(request)) => Some(request),
            _ => None,
        };
        let Some(question) = Question::new(&self.0.label, asked) else {
            return Ok(ElicitResult::new(ElicitationAction::Decline));
        };
        let cancelled = ElicitResult::new(ElicitationAction::Cancel);
        let Some(asker) = self.0.asker_of(request) else {
            let server = &self.0.label;
            tracing::warn!(
                server,
                "MCP question cancelled: it is not known whose request raised it"
            );
            return Ok(cancelled);
        };
        Ok(context.ct.run_until_cancelled(asker.ask(question)).await.flatten().unwrap_or(cancelled))
    }

    fn get_info(&self) -> ClientConfig {
        let us = Implementation::new("invocant", env!("CARGO_PKG_VERSION"));
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation = self.0.takes_questions.then(|| {
            ElicitationCapability::new().with_form(Default::default()).with_url(Default::default())
        });
        let mut config = ClientConfig::new(capabilities, us);
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config
    }
}
