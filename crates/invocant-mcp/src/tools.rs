//! Lists a server's tools, keeps the list current, and calls them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use invocant_core::{Content, Tool, ToolError, Toolset};
use rmcp::model::{CallToolRequestParams, JsonObject, PaginatedRequestParams, Tool as Listed};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::error::{McpError, McpErrorKind};
use crate::link::Link;
use crate::{background, content, names};

const MAX_TOOLS: usize = 4096;
const MAX_PAGES: usize = 1024;

pub(crate) struct Options {
    pub(crate) prefix: String,
    pub(crate) allowed: Option<BTreeSet<String>>,
    pub(crate) connect_timeout: Duration,
    pub(crate) tool_timeout: Duration,
}

/// A server that has answered the handshake.
pub(crate) struct Remote {
    pub(crate) peer: Peer<RoleClient>,
    pub(crate) link: Arc<Link>,
    pub(crate) options: Options,
    pub(crate) is_http: bool,
}

impl Remote {
    /// Lists the tools again after each change. It never returns.
    pub(crate) async fn follow_changes(self: &Arc<Self>, toolset: &Toolset) {
        let mut changes = self.link.changes.subscribe();
        loop {
            let followed = *self.link.followed.borrow();
            drop(changes.wait_for(|&changes| changes > followed).await);
            let listed = timeout(self.options.connect_timeout, self.refresh(toolset)).await;
            if !matches!(listed, Ok(Ok(()))) {
                tracing::warn!(
                    server = self.link.label,
                    "cannot list MCP tools: the old list stays"
                );
            }
            // A server that reports a change at every listing must not keep the thread busy.
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub(crate) async fn refresh(self: &Arc<Self>, toolset: &Toolset) -> Result<(), McpError> {
        let changes = *self.link.changes.borrow();
        let listed = self.list().await.and_then(|listed| {
            let replaced = toolset.replace(self.adopt(listed));
            replaced.map_err(|error| McpError::new(McpErrorKind::Protocol, error.to_string()))
        });
        self.link.followed.send_replace(changes);
        listed
    }

    async fn list(&self) -> Result<Vec<Listed>, McpError> {
        let (mut tools, mut cursor) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let request = PaginatedRequestParams::default().with_cursor(cursor);
            let page = match self.peer.list_tools(Some(request)).await {
                Ok(page) => page,
                Err(ServiceError::McpError(_)) if !self.declares_tools() => return Ok(tools),
                Err(error) => return Err(McpError::of_request(&error)),
            };
            tools.extend(page.tools);
            cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            match cursor {
                _ if tools.len() > MAX_TOOLS => break,
                Some(_) => {}
                None => return Ok(tools),
            }
        }
        let why = format!("its list is over the limit of {MAX_TOOLS} tools or {MAX_PAGES} pages");
        Err(McpError::new(McpErrorKind::Protocol, why))
    }

    fn declares_tools(&self) -> bool {
        self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some())
    }

    fn adopt(self: &Arc<Self>, mut listed: Vec<Listed>) -> Vec<Tool> {
        let Options { prefix, allowed, .. } = &self.options;
        listed.retain(|tool| allowed.as_ref().is_none_or(|names| names.contains(&*tool.name)));
        let names = BTreeSet::from_iter(listed.iter().map(|tool| &*tool.name));
        let names = Vec::from_iter(names);
        let local = names::assign(prefix, &names);
        let mut taken = BTreeSet::new();
        let tools = listed.iter().filter_map(|tool| {
            let local = &local[names.binary_search(&&*tool.name).ok()?];
            let takes_object = tool.input_schema.get("type").is_none_or(|kind| kind == "object");
            if !takes_object || !taken.insert(local) {
                let why = if takes_object { "its name is taken" } else { "it takes no object" };
                tracing::warn!(server = self.link.label, tool = local, "MCP tool left out: {why}");
                return None;
            }
            Some(self.tool(local, tool))
        });
        tools.collect()
    }

    fn tool(self: &Arc<Self>, local: &str, listed: &Listed) -> Tool {
        let (remote, name) = (self.clone(), listed.name.clone());
        let description = listed.description.as_deref().or(listed.title.as_deref());
        let schema = Value::Object(JsonObject::clone(&listed.input_schema));
        Tool::with_schema(local, description.unwrap_or(""), schema, move |arguments: JsonObject| {
            let request = CallToolRequestParams::new(name.clone()).with_arguments(arguments);
            let remote = remote.clone();
            async move { background::run(&remote.link.thread, remote.clone().call(request)).await? }
        })
    }

    /// Dropping this sends the server `notifications/cancelled`.
    async fn call(self: Arc<Self>, request: CallToolRequestParams) -> Result<Content, ToolError> {
        if self.is_closed() {
            return Err(self.failure("not run: the tool's server is gone", &McpError::stopped()));
        }
        let limit = self.options.tool_timeout;
        let answer = timeout(limit, async {
            let _slot = self.link.slots.acquire().await;
            self.peer.call_tool(request).await
        });
        let unsure = "the tool's server failed, and the call may have taken effect";
        let result = match answer.await {
            Ok(Ok(result)) => result,
            Ok(Err(ServiceError::McpError(error))) => {
                return Err(ToolError::message(self.link.redact(&error.message)));
            }
            Ok(Err(ServiceError::ResponseTooLarge { .. })) => {
                return Err(
                    self.failure("the result is too large: ask for less", &McpError::too_large())
                );
            }
            Ok(Err(ServiceError::TransportClosed)) if self.is_http => {
                return Err(self.failure(unsure, &McpError::cut_off()));
            }
            Ok(Err(error)) => return Err(self.failure(unsure, &McpError::of_request(&error))),
            Err(_) => {
                let why = format!("no answer in {limit:?}: see McpServer::tool_timeout");
                let timed_out = "the tool timed out, and may have taken effect";
                return Err(self.failure(timed_out, &McpError::new(McpErrorKind::Timeout, why)));
            }
        };
        self.catch_up().await;
        let (is_error, content) = (result.is_error == Some(true), content::convert(result));
        match (is_error, content.text().trim()) {
            (true, "") => Err(ToolError::message("the tool failed")),
            (true, text) => Err(ToolError::message(self.link.redact(text))),
            (false, _) if content.is_blank() => Ok("done".into()),
            (false, _) => Ok(content),
        }
    }

    /// A tool that switches other tools on reports the change before it answers, and the model's
    /// next request should have them.
    async fn catch_up(&self) {
        let (changes, mut followed) = (*self.link.changes.borrow(), self.link.followed.subscribe());
        drop(timeout(Duration::from_secs(1), followed.wait_for(|&it| it >= changes)).await);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.link.stopping.is_cancelled() || self.peer.is_transport_closed()
    }

    fn failure(&self, for_model: &str, error: &McpError) -> ToolError {
        let released =
            "its McpConnection was closed or dropped: keep it while its tools are in use";
        let released = McpError::new(McpErrorKind::Closed, released);
        let error = if self.link.released.load(Relaxed) { &released } else { error };
        ToolError::message(for_model).with_source(self.link.report(error))
    }
}
