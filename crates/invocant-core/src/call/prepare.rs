//! The first step of a tool call: whether it runs, waits or is refused.

use std::sync::Arc;

use invocant_context::{Hook, InvokeContext, kept_values};
use serde_json::Value;

use super::agent::ActiveAgent;
use crate::agent::builtin::SkillId;
use crate::agent::search;
use crate::error::ToolError;
use crate::log::{Approval, LoadedSkill, Slot};
use crate::message::{Finish, ToolCall};
use crate::tool::{Effect, Tool, invalid_arguments, is_same_json, validate};

/// The most bytes of a request's preview or question, as JSON.
pub(super) const MAX_SHOWN_BYTES: usize = 256 * 1024;

/// What the hooks and the tool's own settings say of a call, with its final arguments.
pub(super) enum Clearance {
    Run(ToolCall),
    Ask { call: ToolCall, reason: Option<String>, preview: Option<Value> },
}

/// The call that the model means: for a deferred tool, the one inside its `call_tool`. From here
/// on hooks, events and approvals see only that.
pub(super) fn real_call(agent: &ActiveAgent, call: &ToolCall) -> ToolCall {
    let is_wrapped = call.name() == search::CALL_TOOL
        && agent.tool(call.name()).is_some_and(|tool| tool.0.effect == Some(Effect::CallDeferred));
    is_wrapped.then(|| search::unwrap(call)).flatten().unwrap_or_else(|| call.clone())
}

/// The tool for `slots[index]`, or why that call may not run at all.
pub(super) fn admit<'a>(
    agent: &'a ActiveAgent,
    call: &ToolCall,
    tool: Option<&'a Tool>,
    (slots, index): (&[Slot], usize),
    finish: &Finish,
) -> Result<&'a Tool, ToolError> {
    let is_handoff = |tool: &Tool| matches!(tool.0.effect, Some(Effect::Handoff(_)));
    let hands_off =
        |slot: &Slot| agent.tool(real_call(agent, &slot.call).name()).is_some_and(is_handoff);
    let why = match (tool, finish) {
        (_, Finish::Refused) => "not run: the reply was refused".to_owned(),
        // Even arguments that parse may be incomplete: some servers close the JSON themselves.
        (_, Finish::Length) if index + 1 == slots.len() => {
            "not run: the reply met the token limit and this call was cut off. Call it again with \
             shorter arguments."
                .to_owned()
        }
        (None, _) => {
            let names = Vec::from_iter(agent.tools().iter().map(Tool::name));
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            format!("there is no tool {:?} here. The tools are: {known}", call.name())
        }
        (Some(tool), _) if is_handoff(tool) && slots[..index].iter().rev().any(hands_off) => {
            "not run: only the first handoff of a turn counts".to_owned()
        }
        (Some(tool), _) => return Ok(tool),
    };
    Err(ToolError::message(why))
}

/// Whether a tool that has started and has no result may run again.
pub(super) fn can_start_again(slot: &Slot, tool: &Tool) -> bool {
    slot.may_start_again()
        && (tool.0.is_idempotent || slot.keeps_children && tool.0.agent.is_some())
}

/// Runs the hooks. All of them run before anyone is asked, so that a later block saves the asking
/// and the request shows the final arguments.
pub(super) async fn clear(
    agent: &ActiveAgent,
    context: &InvokeContext,
    tool: &Tool,
    mut call: ToolCall,
    approval: Option<Box<Approval>>,
) -> Result<Clearance, ToolError> {
    if let Some(edit) = approval.as_ref().and_then(|approval| approval.edit.as_deref()) {
        call = call.with_arguments(edit);
    } else if let Some(mended) = tool.mend_arguments(call.arguments()) {
        call = call.with_arguments(&mended);
    }
    let hooks = Vec::from_iter(context.hooks().iter().chain(agent.hooks()).cloned());
    let checked = Hook::check_all(&hooks, call).await?;
    let (call, reason) = (checked.call().clone(), checked.reason_to_ask().map(str::to_owned));
    let asks = reason.is_some() || tool.0.needs_approval || approval.is_some();
    if asks || tool.is_external() {
        tool.check_arguments(call.arguments()).map_err(invalid_arguments)?;
    }
    validate(agent.validator(), tool.schema_json(), call.arguments()).map_err(invalid_arguments)?;
    Ok(match approval {
        Some(approval) if is_same_json(&approval.arguments, call.arguments()) => {
            Clearance::Run(call.with_arguments(&approval.arguments))
        }
        // If the hooks now give other arguments than were approved, those need an approval too.
        _ if asks => {
            let preview = match &tool.0.preview {
                Some(preview) => Some(preview(call.arguments()).await?),
                None => None,
            };
            let preview = preview.filter(|preview| kept_values::fits(preview, MAX_SHOWN_BYTES));
            Clearance::Ask { call, reason, preview }
        }
        _ => Clearance::Run(call),
    })
}

/// A skill's files are for when it is active. Otherwise a hook that blocks `load_skill` could be
/// got round by reading the instructions as a file.
pub(super) fn check_skill_is_active(
    agent: &ActiveAgent,
    loaded: &[Arc<LoadedSkill>],
    call: &ToolCall,
) -> Result<(), ToolError> {
    let Ok(SkillId { id }) = serde_json::from_str(call.arguments()) else { return Ok(()) };
    if agent.skills.iter().any(|skill| skill.id() == id)
        || loaded.iter().any(|skill| skill.id == id)
    {
        return Ok(());
    }
    Err(ToolError::message(format!("the skill {id:?} is not loaded: load it first")))
}
