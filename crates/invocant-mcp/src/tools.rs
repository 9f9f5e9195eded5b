//! Lists a server's tools, and keeps the list current.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use invocant_core::tool::ToolAnnotations;
use invocant_core::{Tool, Toolset};
use rmcp::model::{CallToolRequestParams, JsonObject, Tool as Listed};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::calls::Calls;
use crate::error::{McpError, McpErrorKind};
use crate::remote::{Failure, Remote};
use crate::sessions::Sessions;
use crate::{freshness, names};

/// The server's list, as a [`Toolset`].
pub(crate) struct Tools {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) prefix: String,
    pub(crate) allowed: Option<BTreeSet<String>>,
    pub(crate) denied: BTreeSet<String>,
    pub(crate) toolset: Toolset,
    /// What the server last listed, so that the same list again changes nothing.
    pub(crate) listed: Vec<Listed>,
}

impl Tools {
    /// Keeps the list current, across restarts, until the connection ends.
    pub(crate) async fn follow_changes(mut self) {
        let mut restarts = self.sessions.own.subscribe();
        loop {
            let session = restarts.borrow_and_update().clone();
            if session.link.released.load(Relaxed) {
                return;
            }
            if let Ok(remote) = session.remote().await {
                tokio::select! {
                    () = self.follow(&remote) => {}
                    () = remote.link.stopping.cancelled() => {}
                }
            }
            if restarts.changed().await.is_err() {
                return;
            }
        }
    }

    async fn follow(&mut self, remote: &Remote) {
        let link = &remote.link;
        link.lists_unattended.store(true, Relaxed);
        let (mut changes, mut idle_polls) = (link.changes.subscribe(), 0_u32);
        loop {
            let followed = *link.followed.borrow();
            idle_polls = tokio::select! {
                _ = changes.wait_for(|&changes| changes > followed) => 0,
                () = freshness::next_poll(link, idle_polls) => idle_polls.saturating_add(1),
            };
            let listed = timeout(self.sessions.connect_timeout, self.refresh(remote)).await;
            if !matches!(listed, Ok(Ok(()))) {
                tracing::warn!(server = link.label, "cannot list MCP tools: the old list stays");
                freshness::note_failed_listing(link);
            }
            // A server that reports a change at every listing must not keep the thread busy.
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub(crate) async fn refresh(&mut self, remote: &Remote) -> Result<(), McpError> {
        let link = &remote.link;
        let changes = *link.changes.borrow();
        let listed = remote.list_tools().await.map_err(Failure::into_error);
        let replaced = listed.and_then(|(listed, ttl_ms)| {
            freshness::note_listing(link, ttl_ms);
            if listed != self.listed {
                let replaced = self.toolset.replace(self.adopt(listed.clone(), &link.label));
                replaced
                    .map_err(|error| McpError::new(McpErrorKind::Protocol, error.to_string()))?;
                self.listed = listed;
            }
            Ok(())
        });
        link.followed.send_replace(changes);
        replaced
    }

    fn adopt(&self, mut listed: Vec<Listed>, server: &str) -> Vec<Tool> {
        let is_allowed = |name: &str| {
            self.allowed.as_ref().is_none_or(|it| it.contains(name)) && !self.denied.contains(name)
        };
        listed.retain(|tool| is_allowed(&tool.name) && is_for_models(tool));
        let names = BTreeSet::from_iter(listed.iter().map(|tool| &*tool.name));
        let names = Vec::from_iter(names);
        let local = names::assign(&self.prefix, &names);
        let mut taken = BTreeSet::new();
        let tools = listed.iter().filter_map(|tool| {
            let local = &local[names.binary_search(&&*tool.name).ok()?];
            let takes_object = tool.input_schema.get("type").is_none_or(|kind| kind == "object");
            if !takes_object || !taken.insert(local) {
                let why = if takes_object { "its name is taken" } else { "it takes no object" };
                tracing::warn!(server, tool = local, "MCP tool left out: {why}");
                return None;
            }
            Some(self.tool(local, tool))
        });
        tools.collect()
    }

    fn tool(&self, local: &str, listed: &Listed) -> Tool {
        let (calls, name) = (self.calls.clone(), listed.name.clone());
        let description = listed.description.as_deref().or(listed.title.as_deref());
        let schema = Value::Object(JsonObject::clone(&listed.input_schema));
        Tool::with_schema(local, description.unwrap_or(""), schema, move |arguments: JsonObject| {
            let request = CallToolRequestParams::new(name.clone()).with_arguments(arguments);
            calls.clone().run(request)
        })
        .checks_own_patterns()
        .with_annotations(annotations(listed))
    }
}

/// The hints never make a tool [`Tool::idempotent`]: to run one twice is the application's decision.
fn annotations(listed: &Listed) -> ToolAnnotations {
    let hints = listed.annotations.clone().unwrap_or_default();
    let annotations = ToolAnnotations::new()
        .with_read_only(hints.read_only_hint == Some(true))
        .with_destructive(hints.destructive_hint != Some(false))
        .with_idempotent(hints.idempotent_hint == Some(true))
        .with_open_world(hints.open_world_hint != Some(false));
    let title = listed.title.as_deref().or(hints.title.as_deref());
    title.into_iter().fold(annotations, ToolAnnotations::with_title)
}

/// MCP Apps marks the tools that only a server's own user interface may call.
fn is_for_models(tool: &Listed) -> bool {
    let audience = tool.meta.as_ref().and_then(|meta| meta.get("ui")?["visibility"].as_array());
    audience.is_none_or(|audience| audience.iter().any(|it| it == "model"))
}
