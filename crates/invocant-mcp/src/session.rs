//! A connection's life on the background thread, from the handshake to the child's exit.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use invocant_core::Toolset;
use rmcp::model::{
    ClientCapabilities, ClientConfig, Implementation, ProtocolVersion, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
    RunningService,
};
use rmcp::{ClientHandler, RoleClient};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::error::{McpError, McpErrorKind};
use crate::http::Endpoint;
use crate::link::Link;
use crate::process::{GRACE, Process};
use crate::tools::{Options, Remote};

pub(crate) enum Target {
    Stdio(Box<tokio::process::Command>),
    Http(Endpoint),
}

pub(crate) type Ready = Result<(Arc<Remote>, Toolset), McpError>;
type Service = RunningService<RoleClient, Handler>;

pub(crate) async fn run(
    target: Target,
    options: Options,
    link: Arc<Link>,
    ready: oneshot::Sender<Ready>,
) {
    let _stopped = Stopped(&link);
    let (limit, toolset, mut process) = (options.connect_timeout, Toolset::new(), None);
    let opening = timeout(limit, async {
        let service = handshake(target, &link, &mut process).await?;
        let peer = service.peer().clone();
        let remote =
            Arc::new(Remote { peer, link: link.clone(), options, is_http: process.is_none() });
        remote.refresh(&toolset).await?;
        Ok((service, remote))
    });
    let opened = tokio::select! {
        opened = opening => opened.unwrap_or_else(|_| {
            let why = format!("it was not ready in {limit:?}: see McpServer::connect_timeout");
            Err(McpError::new(McpErrorKind::Timeout, why))
        }),
        () = link.stopping.cancelled() => return,
    };
    match opened {
        Ok((service, remote)) => {
            drop(ready.send(Ok((remote.clone(), toolset.clone()))));
            tokio::join!(serve(service, &remote, &toolset), watch(process, &link));
        }
        Err(error) => drop(ready.send(Err(link.report(&with_status(error, process).await)))),
    }
}

/// Lets `close` return however the task ends.
struct Stopped<'a>(&'a Link);

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        self.0.stopped.cancel();
    }
}

/// A program that exits at once was usually started wrongly, and its status is the clue.
async fn with_status(error: McpError, process: Option<Process>) -> McpError {
    if let (McpErrorKind::Closed, Some(mut process)) = (error.kind(), process)
        && let Some(status) = process.stop().await
    {
        let why = format!("it stopped before it was ready ({status}): see its standard error");
        return McpError::new(McpErrorKind::Closed, why);
    }
    error
}

/// `initialize` comes first, since old servers ignore or crash on a request that they do not know.
/// A server that has only the newer lifecycle refuses it, and is then asked in that way.
async fn handshake(
    mut target: Target,
    link: &Arc<Link>,
    process: &mut Option<Process>,
) -> Result<Service, McpError> {
    let refusal = match attempt(&mut target, link, process, ClientLifecycleMode::Initialize).await?
    {
        Err(error @ ClientInitializeError::JsonRpcError(_)) => McpError::of_handshake(&error),
        result => return result.map_err(|error| McpError::of_handshake(&error)),
    };
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let discover = ClientLifecycleMode::Discover { preferred_versions };
    attempt(&mut target, link, process, discover).await?.map_err(|_| refusal)
}

async fn attempt(
    target: &mut Target,
    link: &Arc<Link>,
    process: &mut Option<Process>,
    lifecycle: ClientLifecycleMode,
) -> Result<Result<Service, ClientInitializeError>, McpError> {
    let handler = Handler(link.clone());
    Ok(match target {
        Target::Http(endpoint) => {
            handler.serve_with_lifecycle(endpoint.transport()?, lifecycle).await
        }
        Target::Stdio(command) => {
            // The earlier child goes first, since the two would share the link's group.
            *process = None;
            let (started, pipes) = Process::start(command, &link.group).map_err(|error| {
                let why =
                    format!("cannot start it: {error}. Give the program and each argument apart");
                McpError::new(McpErrorKind::Unreachable, why)
            })?;
            *process = Some(started);
            handler.serve_with_lifecycle(pipes, lifecycle).await
        }
    })
}

async fn serve(service: Service, remote: &Arc<Remote>, toolset: &Toolset) {
    let (cancel, stopping) = (service.cancellation_token(), &remote.link.stopping);
    let mut served = Box::pin(service.waiting());
    tokio::select! {
        _ = &mut served => stopping.cancel(),
        () = remote.follow_changes(toolset) => {}
        () = subscribe(remote) => {}
        () = stopping.cancelled() => {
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
    if !link.released.load(Relaxed) {
        let status = status.map(tracing::field::display);
        tracing::warn!(server = link.label, status, "the MCP server has stopped");
    }
    // Its last answers are still to be read. The pipe then ends, unless a stray process holds it.
    drop(timeout(GRACE, link.stopping.cancelled()).await);
    link.stopping.cancel();
}

/// In the newer lifecycle a server reports changes only to a subscriber. It never returns.
async fn subscribe(remote: &Remote) {
    let wanted = remote.peer.peer_info().is_some_and(|info| {
        let changes = info.capabilities.tools.as_ref().and_then(|tools| tools.list_changed);
        !info.protocol_version.has_initialize() && changes == Some(true)
    });
    if !wanted {
        return pending().await;
    }
    loop {
        let filter = SubscriptionFilter::builder().tools_list_changed().build();
        if let Ok(mut subscription) = remote.peer.listen(filter).await {
            // The list may have changed while nobody listened.
            remote.link.note_change();
            while let Ok(Some(_)) = subscription.next().await {
                remote.link.note_change();
            }
        }
        sleep(Duration::from_secs(5)).await;
    }
}

struct Handler(Arc<Link>);

impl ClientHandler for Handler {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.note_change();
    }

    fn get_info(&self) -> ClientConfig {
        let us = Implementation::new("invocant", env!("CARGO_PKG_VERSION"));
        let mut config = ClientConfig::new(ClientCapabilities::default(), us);
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config
    }
}
