//! The loop's part of the tools that start, wait for, steer and stop background children.

use std::sync::Arc;

use super::background::MAX_BACKGROUND;
use super::inbox::has_steering;
use super::run::{LiveTool, Run};
use crate::agent::Agent;
use crate::agent::builtin::{ChildId, ChildIds};
use crate::call_state::CallState;
use crate::error::ToolError;
use crate::log::{BackgroundRecord, Child, ChildRecord, Fact, State, key};
use crate::message::ToolCall;
use crate::tool::{Effect, Tool};
use crate::tool_state;

/// Refuses a call that names no running child, or that would start one too many. It gives the child
/// that is to start its id.
pub(super) fn admit(
    run: &Run,
    index: usize,
    tool: &Tool,
    call: &ToolCall,
) -> Result<(), ToolError> {
    let state = &run.journal.state;
    if matches!(tool.0.effect, Some(Effect::SteerChild | Effect::StopChild))
        && named(state, call).is_none()
    {
        let running = listed(state.background());
        return Err(ToolError::message(format!(
            "no agent runs under that id. These run: {running}"
        )));
    }
    let Some(live) = run.tools[index].as_ref().filter(|_| tool.0.background.is_some()) else {
        return Ok(());
    };
    let has_id =
        |live: &&LiveTool| tool_state::child_id(&live.context).is_some_and(|id| id.get().is_some());
    if state.tree().background.len() + run.tools.iter().flatten().filter(has_id).count()
        >= MAX_BACKGROUND
    {
        return Err(ToolError::message(format!(
            "not run: {MAX_BACKGROUND} agents work in the background, which is the limit. Wait for one or \
             stop one, and then try again."
        )));
    }
    if let Some((id, call)) = tool_state::child_id(&live.context).zip(CallState::of(run.context()))
    {
        id.get_or_init(|| call.mail.next_id());
    }
    Ok(())
}

/// The result of a wait, once it is over: its children have ended, or the user has something to say.
pub(super) fn end_of_wait(run: &Run, arguments: &str) -> Option<String> {
    let ids = serde_json::from_str(arguments).map_or(Vec::new(), |ChildIds { ids }| ids);
    let state = &run.journal.state;
    let is_awaited = |child: &Child| ids.is_empty() || ids.contains(&child.record.name());
    if !has_steering(run) && state.background().any(is_awaited) {
        return None;
    }
    let (results, running) = (state.tree().results.len(), listed(state.background()));
    Some(format!("Results that follow: {results}. Agents that still run: {running}."))
}

/// What the success of one of these tools changes in the log.
pub(super) fn effect(state: &State, index: usize, tool: &Tool, live: &LiveTool) -> Option<Fact> {
    let order = || tool_state::order(&live.context)?.lock().take();
    match tool.0.effect {
        Some(Effect::StopChild) => Some(Fact::ChildStopped { id: named(state, &live.call)? }),
        Some(Effect::SteerChild) => {
            Some(Fact::ChildSteered { id: named(state, &live.call)?, message: order()?.into() })
        }
        _ => {
            let (id, task) = (*tool_state::child_id(&live.context)?.get()?, order()?);
            let agent = Arc::clone(&tool.0.agent.as_ref()?.downcast_ref::<Agent>()?.0.id);
            let input = key::fingerprint(&task.as_str().into());
            let (tool, tool_call_id) = (tool.name().to_owned(), live.call.id().to_owned());
            let background = Some(BackgroundRecord { tool, tool_call_id, task });
            Some(Fact::ChildStarted(Arc::new(ChildRecord { id, index, agent, input, background })))
        }
    }
}

fn named(state: &State, call: &ToolCall) -> Option<u64> {
    let ChildId { id } = serde_json::from_str(call.arguments()).ok()?;
    Some(state.background().find(|child| child.record.name() == id)?.record.id)
}

fn listed<'a>(children: impl Iterator<Item = &'a Child>) -> String {
    let names = Vec::from_iter(children.map(|child| child.record.name()));
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
