//! Lists a server's tools, keeps the list current, and calls them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use invocant_core::tool::ToolAnnotations;
use invocant_core::{Content, InvokeContext, Tool, ToolError, Toolset};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, JsonObject, ProgressNotificationParam,
    ServerResult, Tool as Listed,
};
use serde_json::{Value, json};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::{sleep, timeout};

use crate::error::{McpError, McpErrorKind};
use crate::link::Link;
use crate::remote::{Failure, Remote};
use crate::sessions::{Failed, Sessions};
use crate::{content, names};

/// How many reports of progress wait for a slow reader. Beyond that the oldest are passed over.
const PROGRESS_KEPT: usize = 64;

/// The server's list, as a [`Toolset`].
pub(crate) struct Tools {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) prefix: String,
    pub(crate) allowed: Option<BTreeSet<String>>,
    pub(crate) toolset: Toolset,
}

impl Tools {
    /// Lists the tools again after each change, until the connection ends.
    pub(crate) async fn follow_changes(self, remote: Remote) {
        let link = &remote.link;
        let mut changes = link.changes.subscribe();
        let follow = async {
            loop {
                let followed = *link.followed.borrow();
                drop(changes.wait_for(|&changes| changes > followed).await);
                let listed = timeout(self.sessions.connect_timeout, self.refresh(&remote)).await;
                if !matches!(listed, Ok(Ok(()))) {
                    tracing::warn!(
                        server = link.label,
                        "cannot list MCP tools: the old list stays"
                    );
                }
                // A server that reports a change at every listing must not keep the thread busy.
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            () = follow => {}
            () = link.stopping.cancelled() => {}
        }
    }

    pub(crate) async fn refresh(&self, remote: &Remote) -> Result<(), McpError> {
        let changes = *remote.link.changes.borrow();
        let listed = remote.list_tools().await.map_err(Failure::into_error).and_then(|listed| {
            let replaced = self.toolset.replace(self.adopt(listed, &remote.link.label));
            replaced.map_err(|error| McpError::new(McpErrorKind::Protocol, error.to_string()))
        });
        remote.link.followed.send_replace(changes);
        listed
    }

    fn adopt(&self, mut listed: Vec<Listed>, server: &str) -> Vec<Tool> {
        let is_allowed = |name: &str| self.allowed.as_ref().is_none_or(|it| it.contains(name));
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
        let (sessions, name) = (self.sessions.clone(), listed.name.clone());
        let description = listed.description.as_deref().or(listed.title.as_deref());
        let schema = Value::Object(JsonObject::clone(&listed.input_schema));
        Tool::with_schema(local, description.unwrap_or(""), schema, move |arguments: JsonObject| {
            let request = CallToolRequestParams::new(name.clone()).with_arguments(arguments);
            call(sessions.clone(), request)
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

async fn call(
    sessions: Arc<Sessions>,
    request: CallToolRequestParams,
) -> Result<Content, ToolError> {
    let (sender, mut reports) = broadcast::channel(PROGRESS_KEPT);
    let called = sessions.run(move |remote| async move {
        let remote = Remote { progress: Some(sender), ..remote };
        let result = send(&remote, request).await?;
        catch_up(&remote.link).await;
        Ok(outcome(result, &remote.link))
    });
    let report_all = async {
        loop {
            match (reports.recv().await, InvokeContext::try_current()) {
                (Ok(report), Some(context)) => context.report_progress(progress(report)).await,
                (Err(RecvError::Closed), _) => return,
                _ => {}
            }
        }
    };
    // The reports end when the request does, so the last of them comes before the result.
    let (called, ()) = join(called, report_all).await;
    called.map_err(Failed::into_tool_error)?
}

fn progress(report: ProgressNotificationParam) -> Value {
    json!({"progress": report.progress, "total": report.total, "message": report.message})
}

async fn send(remote: &Remote, first: CallToolRequestParams) -> Result<CallToolResult, Failure> {
    let finished = remote.finish(|answers, state| {
        let mut request = first.clone();
        (request.input_responses, request.request_state) = (answers, state);
        CallToolRequest::new(request).into()
    });
    match finished.await? {
        ServerResult::CallToolResult(result) => Ok(result),
        // rmcp reads a result that has no content as one of these.
        ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_) => Ok(Default::default()),
        ServerResult::CustomResult(result)
            if result.0.as_object().is_some_and(|it| it.keys().all(|key| key == "_meta")) =>
        {
            Ok(Default::default())
        }
        _ => Err(Failure::unexpected()),
    }
}

fn outcome(result: CallToolResult, link: &Link) -> Result<Content, ToolError> {
    let is_error = result.is_error == Some(true);
    let content = content::convert(result.content, result.structured_content);
    match (is_error, content.text().trim()) {
        (true, "") => Err(ToolError::message("the tool failed")),
        (true, text) => Err(ToolError::message(link.redact(text))),
        (false, _) if content.is_blank() => Ok("done".into()),
        (false, _) => Ok(content),
    }
}

/// A tool that switches other tools on reports the change before it answers, and the model's next
/// request should have them. A tenant's list is not followed, so there is nothing to wait for.
async fn catch_up(link: &Link) {
    if link.tenant.is_none() {
        let (changes, mut followed) = (*link.changes.borrow(), link.followed.subscribe());
        drop(timeout(Duration::from_secs(1), followed.wait_for(|&it| it >= changes)).await);
    }
}
