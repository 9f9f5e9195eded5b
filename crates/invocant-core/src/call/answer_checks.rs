//! Checks answers before they are recorded. Their text comes from the same people as a message does,
//! and is stored and sent like one, so it goes through the guardrails.

use std::mem;

use serde_json::Value;

use super::agent::ActiveAgent;
use super::files::load_to_check;
use crate::agent::Agent;
use crate::error::{Failure, Refusal};
use crate::guardrail::Guardrail;
use crate::log::{Answer, Slot, State, Verdict, invalid_answer};
use crate::message::Content;
use crate::tool::{Toolset, validate};

/// The guardrails of the call's agents, and of the children that the request `id` has come up through.
/// Theirs run here, since the answer is stored before they get it.
pub(super) fn guardrails_for(top: &ActiveAgent, state: &State, id: &str) -> Vec<Guardrail> {
    let mut agents: Vec<Agent> = Vec::new();
    for child in state.path_to(id) {
        let (above, toolsets) = match agents.last() {
            Some(agent) => (agent, Vec::from_iter(&agent.0.toolsets)),
            None => (&top.agent, top.toolsets().collect()),
        };
        let in_sets = Vec::from_iter(toolsets.into_iter().flat_map(Toolset::tools));
        let tools = above.0.tools.iter().chain(&in_sets);
        let mut as_tools = tools.filter_map(|tool| tool.0.agent.as_ref()?.downcast_ref::<Agent>());
        let registered = top.shared.catalog.agents.get(&*child.record.agent);
        let found =
            as_tools.find(|agent| agent.id() == &*child.record.agent).or(registered).cloned();
        agents.extend(found);
    }
    let of_children = agents.iter().flat_map(|child| &child.0.guardrails);
    top.guardrails().into_iter().chain(of_children).cloned().collect()
}

/// Leaves the answer as the guardrails have it. A reason or an error that they refuse is left out and
/// its refusal given, and the answer stands. So no guardrail can keep a user from saying no.
pub(super) async fn check_answer(
    guardrails: &[Guardrail],
    answer: &mut Answer,
) -> Result<Option<Refusal>, Refusal> {
    match &mut answer.verdict {
        Verdict::Approve => {}
        Verdict::ApproveWith(edit) => check_edit(guardrails, edit).await?,
        Verdict::Result(content) => *content = check(guardrails, content.clone()).await?,
        Verdict::Deny(text) | Verdict::Error(text) => {
            let checked = check(guardrails, mem::take(text).into()).await;
            checked.as_ref().map_or("the reason cannot be shown", Content::text).clone_into(text);
            return Ok(checked.err());
        }
    }
    Ok(None)
}

/// Refuses new arguments that do not fit one of the agent's own tools, so that the request can be
/// answered again. For a child's tool they become that tool's error.
pub(super) fn check_fit(
    agent: &ActiveAgent,
    state: &State,
    id: &str,
    answer: &Answer,
) -> Result<(), Failure> {
    let Verdict::ApproveWith(edit) = &answer.verdict else { return Ok(()) };
    let request =
        state.batch.slots.iter().filter_map(Slot::pending).find(|request| request.id == id);
    let Some(tool) = request.and_then(|request| agent.tool(&request.tool)) else { return Ok(()) };
    tool.check_arguments(edit)
        .and_then(|()| validate(agent.validator(), tool.schema_json(), edit))
        .map_err(|why| invalid_answer(id, &format!("the new arguments do not fit the tool: {why}")))
}

/// An approval is for exactly the arguments that the approver wrote, so they are never rewritten. A
/// guardrail may add to them, as it may to any message, but must leave them in one piece.
async fn check_edit(guardrails: &[Guardrail], edit: &str) -> Result<(), Refusal> {
    // Writing the JSON again undoes any escapes that would hide its text.
    let plain =
        serde_json::from_str::<Value>(edit).map_or_else(|_| edit.into(), |it| it.to_string());
    for text in [edit, &plain] {
        if !check(guardrails, text.into()).await?.text().contains(text) {
            return Err(Refusal::new("These arguments hold something that cannot be used."));
        }
    }
    Ok(())
}

async fn check(guardrails: &[Guardrail], mut content: Content) -> Result<Content, Refusal> {
    if !content.is_blank() {
        load_to_check(&content).await?;
        for guardrail in guardrails {
            content = guardrail.check(content).await?;
        }
    }
    Ok(content)
}
