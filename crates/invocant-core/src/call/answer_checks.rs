//! Puts the text of answers through the guardrails. It comes from the same people as a message does,
//! and is stored and sent like one.

use std::mem;

use serde_json::Value;

use super::agent::ActiveAgent;
use super::run::Run;
use crate::agent::Agent;
use crate::error::{Failure, Refusal};
use crate::event::EventKind;
use crate::guardrail::Guardrail;
use crate::log::{ChildLog, Fact, PlacedFact, Verdict};
use crate::message::Content;

/// A reason or an error that is refused is left out, and its answer stands. So no guardrail can keep
/// a user from saying no.
pub(super) async fn check_answers(named: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    // A denial must also get a session going if its agents are gone.
    let last = run.journal.state.call.as_ref();
    let restored = last.and_then(|last| named.restore(&last.setup).ok());
    let agent = restored.as_ref().unwrap_or(named);
    for (id, answer) in &mut run.input.answers {
        let children = children_that_ask(agent, &run.journal.log.facts, id);
        let mut guardrails = agent.guardrails();
        guardrails.extend(children.iter().flat_map(|child| &child.0.guardrails));
        match &mut answer.verdict {
            Verdict::Approve => {}
            Verdict::ApproveWith(edit) => check_edit(&guardrails, edit).await?,
            Verdict::Result(content) => *content = check(&guardrails, content.clone()).await?,
            Verdict::Deny(text) | Verdict::Error(text) => {
                *text = match check(&guardrails, mem::take(text).into()).await {
                    Ok(content) => content.text().to_owned(),
                    Err(refusal) => {
                        run.reporter.emit(|| EventKind::Refused { reason: refusal.to_string() });
                        "the reason cannot be shown".to_owned()
                    }
                };
            }
        }
    }
    Ok(())
}

/// An approval is for exactly the arguments that the approver wrote, so they are never rewritten. A
/// guardrail may add to them, as it may to any message, but must leave them in one piece.
async fn check_edit(guardrails: &[&Guardrail], edit: &str) -> Result<(), Refusal> {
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

async fn check(guardrails: &[&Guardrail], mut content: Content) -> Result<Content, Refusal> {
    if !content.is_blank() {
        for guardrail in guardrails {
            content = guardrail.check(content).await?;
        }
    }
    Ok(content)
}

/// The agents of the children that the request `id` has come up through. Their guardrails run here,
/// since the answer is stored before they get it.
fn children_that_ask(top: &ActiveAgent, mut facts: &[PlacedFact], id: &str) -> Vec<Agent> {
    let mut agents: Vec<Agent> = Vec::new();
    while let Some(child) = child_that_asks(facts, id) {
        let tools = agents.last().unwrap_or(&top.agent).0.tools.iter();
        let mut as_tools = tools.filter_map(|tool| tool.0.agent.as_ref()?.downcast_ref::<Agent>());
        let registered = top.shared.catalog.agents.get(&*child.agent);
        let found = as_tools.find(|agent| agent.id() == &*child.agent).or(registered).cloned();
        agents.extend(found);
        facts = &child.conversation.facts;
    }
    agents
}

fn child_that_asks<'a>(facts: &'a [PlacedFact], id: &str) -> Option<&'a ChildLog> {
    facts.iter().rev().find_map(|placed| match &placed.fact {
        Fact::ChildrenWait { children, .. } => {
            children.iter().find(|child| child.pending.iter().any(|asked| asked.id == id))
        }
        _ => None,
    })
}
