//! What is recorded when a run of a tool has ended: its result, or what it waits for.

use std::sync::Arc;

use invocant_context::kept_values;

use super::Dispatch;
use crate::agent::builtin::SkillId;
use crate::call::agent::record_of;
use crate::call::child_tools;
use crate::call::prepare::MAX_SHOWN_BYTES;
use crate::call::run::LiveTool;
use crate::call::tool_output::for_model;
use crate::call_state::is_over;
use crate::children::Pause;
use crate::error::ToolError;
use crate::log::{Fact, LoadedSkill, Pending, Progress};
use crate::message::{Content, ToolResult};
use crate::tool::Effect;
use crate::{tool_state, trace};

/// How many requests one tool call can make.
const MAX_REQUESTS: u32 = 32;

impl Dispatch<'_, '_> {
    pub(super) fn finish(&mut self, index: usize, mut output: Result<Content, ToolError>) {
        let Some(live) = &self.run.tools[index] else { return };
        let paused = tool_state::children(&live.context).map(|children| children.end(false));
        self.run.take_mail();
        if let Some(paused) = paused.filter(|paused| !paused.is_empty()) {
            return self.wait_for_children(index, &paused);
        }
        let has_children = !self.slot(index).children.is_empty();
        // Its children may have failed only because this call was stopped, so the exit decides.
        if output.is_err() && has_children && is_over(self.run.context()) {
            return;
        }
        if let Some(asks) = output.as_ref().err().and_then(|error| self.question(index, error)) {
            self.run.journal.record(asks);
            return self.park(index);
        }
        if let Some(live) = &mut self.run.tools[index] {
            live.timing.finish(&live.context, || output.is_err().then(|| "ToolError".to_owned()));
        }
        let (Some(live), slot, state) =
            (&self.run.tools[index], self.slot(index), &self.run.journal.state)
        else {
            return;
        };
        trace::record_tool(&live.span, &output, &live.context);
        let result = match for_model(&self.agent.agent, &mut output, live.has_started) {
            Ok(content) => ToolResult::new(&slot.call, content),
            // That it may not run again says nothing of its first run.
            Err(_) if slot.progress == Progress::Started && !live.has_started => {
                state.result_if_given_up(slot)
            }
            Err(text) => state.with_childrens_work(slot, ToolResult::error(&slot.call, text)),
        };
        if let Some(effect) = output.is_ok().then(|| self.effect(index, live)).flatten() {
            self.run.journal.record(effect);
        }
        if has_children {
            self.run.journal.record(Fact::Used { used: self.run.used() });
        }
        self.run.finish_tool(index, result, output.err());
    }

    fn wait_for_children(&mut self, index: usize, paused: &[(u64, Pause)]) {
        let children = &self.run.journal.state.tree().children;
        if paused.iter().any(|(_, why)| *why == Pause::Yields) {
            self.run.journal.record(Fact::ChildrenYield { index });
            self.yielded.insert(index);
        } else if paused.iter().filter_map(|(id, _)| children.get(id)).any(|child| child.can_run())
        {
            // The answer came just after the child had stopped listening.
            self.is_scan_stale = true;
        } else {
            self.run.journal.record(Fact::ChildrenWait { index, children: Vec::new() });
        }
        self.park(index);
    }

    /// The fact that asks the user, if the tool has a question that can be asked.
    fn question(&self, index: usize, error: &ToolError) -> Option<Fact> {
        let (question, state) = error.question()?;
        let live = self.run.tools[index].as_ref().filter(|live| live.has_started)?;
        let fits = [question, state].iter().all(|value| kept_values::fits(value, MAX_SHOWN_BYTES));
        let request = self
            .request(index, &live.call)
            .filter(|_| fits && self.slot(index).waits < MAX_REQUESTS)?;
        let pending =
            Pending { is_external: true, question: Some(Arc::new(question.clone())), ..request };
        Some(Fact::ToolAsks { index, pending: Arc::new(pending), state: Arc::new(state.clone()) })
    }

    /// What a tool's success changes in the call itself.
    fn effect(&self, index: usize, live: &LiveTool) -> Option<Fact> {
        let (agent, tool) = (self.agent, live.tool.as_ref()?);
        match tool.0.effect.filter(|_| live.has_started) {
            Some(Effect::Handoff(target)) => {
                let to = agent.handoff_target(agent.agent.0.handoffs.get(target)?).ok()?;
                Some(Fact::Handoff { to: record_of(to, agent.shared.catalog.has(to)) })
            }
            Some(Effect::LoadSkill) => {
                let SkillId { id } = serde_json::from_str(live.call.arguments()).ok()?;
                let allowed_tools =
                    agent.offered_skills().find(|skill| skill.id() == id)?.allowed_tools();
                let allowed_tools = allowed_tools.map(<[String]>::to_vec);
                Some(Fact::SkillLoaded(Arc::new(LoadedSkill { id, allowed_tools })))
            }
            Some(Effect::SteerChild | Effect::StopChild) => {
                child_tools::effect(&self.run.journal.state, index, tool, live)
            }
            _ if tool.0.background.is_some() => {
                child_tools::effect(&self.run.journal.state, index, tool, live)
            }
            _ => tool.0.ends_call.then_some(Fact::FinalResult { index }),
        }
    }
}
