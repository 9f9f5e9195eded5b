//! From taking up a tool call to running it.

use std::sync::Arc;

use invocant_context::{InvokeContext, Metric};

use super::{Dispatch, Step};
use crate::call::child_tools;
use crate::call::prepare::{self, Clearance};
use crate::call::run::LiveTool;
use crate::children::{Pace, Terms};
use crate::error::ToolError;
use crate::event::EventKind;
use crate::log::{Fact, Pending, Progress, Verdict};
use crate::message::{Finish, Message, Reply, ToolCall};
use crate::middleware::NextTool;
use crate::reporter::Reporter;
use crate::telemetry::Timing;
use crate::tool::{Effect, Tool, is_same_json};
use crate::tool_state::{self, ToolState};
use crate::trace;

impl<'a> Dispatch<'a, '_> {
    pub(super) fn take_up(&mut self, index: usize, call: ToolCall, tool: Option<&'a Tool>) {
        let (agent, journal) = (self.agent, &self.run.journal);
        let (slots, slot) = (&journal.state.batch.slots[..], self.slot(index));
        let reply = journal.state.answer.and_then(|at| journal.log.messages.get(at));
        let finish = reply.and_then(Message::as_reply).map_or(&Finish::Stop, Reply::finish);
        let tool = prepare::admit(agent, &call, tool, (slots, index), finish);
        let goes_on = match &slot.progress {
            _ if journal.state.children(&slot.children).any(|child| child.is_unread) => false,
            // A new message waits for these tools, and would then have to wait for the whole child.
            Progress::Started
                if journal.carried.is_some()
                    && tool.as_ref().is_ok_and(|tool| tool.0.background.is_some()) =>
            {
                false
            }
            Progress::Started => {
                tool.as_ref().is_ok_and(|tool| prepare::can_start_again(slot, tool))
            }
            Progress::Answered(answer) => matches!(**answer, Verdict::Result(_)),
            _ => true,
        };
        if !goes_on {
            return self.give_up(index);
        }
        if slot.starts == 0 && slot.waits == 0 {
            self.run.context().meter().add(Metric::ToolCalls, 1);
        }
        let was_parked = self.was_parked(index);
        if !was_parked {
            self.run.reporter.emit_tool(|| EventKind::ToolCall {
                id: call.id().to_owned(),
                name: call.name().to_owned(),
                arguments: call.arguments().to_owned(),
            });
        }
        // The hooks have let it start, and it has only paused since. A new invocation may have others.
        let is_cleared = match slot.progress {
            Progress::ChildrenYield => true,
            Progress::Started | Progress::ChildrenWait | Progress::Replied => was_parked,
            _ => false,
        };
        let cleared = is_cleared.then(|| {
            call.clone().with_arguments(slot.changed_arguments().unwrap_or(call.arguments()))
        });

        let (approval, context) = (slot.approval.clone(), self.context_for(index, &call, &tool));
        let span = trace::tool_span(agent.id(), &call, &context);
        let live = LiveTool {
            context: context.clone(),
            span,
            timing: Timing::of_tool(
                &context,
                agent.id(),
                tool.as_ref().ok().map(|tool| tool.name()),
            ),
            call: call.clone(),
            tool: tool.as_ref().ok().copied().cloned(),
            is_starting: false,
            has_started: false,
        };
        self.run.tools[index] = Some(live);
        if let (Some(call), Ok(tool)) = (cleared, &tool) {
            return self.act_on(index, tool, Clearance::Run(call));
        }
        self.launch(index, async move {
            Reporter::of(&context).read().await;
            let tool = tool?;
            Ok(Step::Cleared(tool, prepare::clear(agent, &context, tool, call, approval).await?))
        });
    }

    fn context_for(
        &self,
        index: usize,
        call: &ToolCall,
        tool: &Result<&Tool, ToolError>,
    ) -> InvokeContext {
        let slot = self.slot(index);
        self.run.context().for_tool_call(ToolState {
            context: self.run.context().clone(),
            call: call.clone(),
            agent_id: self.agent.agent.0.id.clone(),
            place: self.run.journal.state.batch.id.map(|batch| (batch, index)),
            annotations: tool.as_ref().ok().map(|tool| tool.annotations().clone()),
            max_output_bytes: self.agent.agent.0.limits.max_tool_result_bytes,
            is_approved_always: slot.approval.as_ref().is_some_and(|approval| approval.always),
            answer: slot.answer.clone(),
            so_far: Default::default(),
        })
    }

    pub(super) fn act_on(&mut self, index: usize, tool: &'a Tool, clearance: Clearance) {
        let (asks, reason, preview, call) = match clearance {
            Clearance::Run(call) => (false, None, None, call),
            Clearance::Ask { call, reason, preview } => (true, reason, preview, call),
        };
        if let Progress::Answered(answer) = &self.slot(index).progress
            && let Verdict::Result(content) = &**answer
        {
            // Middleware sees a result that was given as it sees any other, and may redact it.
            return self.launch_returning(index, tool.returning(Ok(content.clone())), call);
        }
        // A tool that has children or has asked a question is under way, so it is too late to ask about it.
        let slot = self.slot(index);
        let has_begun = !slot.children.is_empty()
            || slot.answer.is_some()
            || slot.progress == Progress::ChildrenWait;
        if asks && !(has_begun && slot.approval.is_none()) || tool.is_external() {
            let Some(request) = self.request(index, &call) else {
                let why = "blocked: this tool call needs an answer from outside, and a nested call \
                           cannot wait for one";
                return self.finish(index, Err(ToolError::message(why)));
            };
            let (preview, approves_external) = (preview.map(Arc::new), asks && tool.is_external());
            let pending =
                Pending { reason, is_external: !asks, approves_external, preview, ..request };
            let (pending, changed_arguments) =
                (Arc::new(pending), self.changed_arguments(index, &call));
            self.run.journal.record(Fact::ToolWaits { index, pending, changed_arguments });
            return self.park(index);
        }
        if let Err(error) = self.check_own_tool(index, tool, &call) {
            return self.finish(index, Err(error));
        }
        let runs_agent = tool.0.agent.is_some() && tool.0.background.is_none();
        let started = Fact::ToolStarted {
            index,
            deferred: (slot.call.name() != call.name()).then(|| call.name().to_owned()),
            is_read_only: tool.annotations().is_read_only(),
            changed_arguments: self.changed_arguments(index, &call),
            keeps_children: runs_agent && self.run.upkeep.terms.can_resume
                || !slot.children.is_empty(),
        };
        if let Some(live) = &mut self.run.tools[index] {
            (live.call, live.is_starting) = (call, true);
        }
        self.run.journal.record(started);
        self.starting.push_back((index, tool));
    }

    /// Some of the loop's own tools may run only if the log allows it.
    fn check_own_tool(&self, index: usize, tool: &Tool, call: &ToolCall) -> Result<(), ToolError> {
        match tool.0.effect {
            Some(Effect::ReadSkillFile) => {
                prepare::check_skill_is_active(self.agent, &self.run.journal.state.skills, call)
            }
            _ => child_tools::admit(self.run, index, tool, call),
        }
    }

    /// The arguments of the cleared `call`, unless they say the same as the model's.
    fn changed_arguments(&self, index: usize, call: &ToolCall) -> Option<Arc<str>> {
        let written = self.run.tools[index].as_ref()?.call.arguments();
        (!is_same_json(written, call.arguments())).then(|| call.arguments().into())
    }

    /// A plain request about `call`, unless nobody would learn of it.
    pub(super) fn request(&self, index: usize, call: &ToolCall) -> Option<Pending> {
        let reply =
            self.run.journal.state.batch.id.filter(|_| self.run.upkeep.terms.can_resume)?.reply;
        Some(Pending {
            id: format!("{}-{reply}-{index}-{}", self.run.open.id(), self.slot(index).waits),
            tool: call.name().to_owned(),
            arguments: call.arguments().to_owned(),
            reason: None,
            is_external: false,
            approves_external: false,
            tool_call_id: call.id().to_owned(),
            preview: None,
            question: None,
        })
    }

    /// Runs the tools whose start the store has confirmed, once the call knows that no cancel came first.
    pub(super) fn start_saved(&mut self) {
        let is_reading = self.run.upkeep.remote.as_ref().is_some_and(|remote| remote.is_reading());
        if self.starting.is_empty()
            || !(self.run.journal.split().1.is_saved() && !is_reading || self.is_stopping())
        {
            return;
        }
        while let Some((index, tool)) = self.starting.pop_front() {
            if !self.is_stopping() {
                self.start(index, tool);
            }
        }
    }

    fn start(&mut self, index: usize, tool: &'a Tool) {
        let (agent, terms) = (&*self.agent.agent.0, self.terms_for(tool));
        let Some(live) = &mut self.run.tools[index] else { return };
        let (state, call) = (&self.run.journal.state, live.call.clone());
        let earlier =
            state.children(&state.batch.slots[index].children).filter(|_| terms.can_resume);
        tool_state::children(&live.context)
            .inspect(|children| children.begin(terms, earlier.map(Into::into).collect()));
        live.has_started = true;
        if tool.0.effect == Some(Effect::WaitForChildren)
            && tool.check_arguments(call.arguments()).is_ok()
        {
            let Some(text) = child_tools::end_of_wait(self.run, call.arguments()) else {
                self.run.journal.record(Fact::ChildrenWait { index, children: Vec::new() });
                self.scan.awaits_children = true;
                return self.park(index);
            };
            return self.launch_returning(index, tool.returning(Ok(text.into())), call);
        }
        let timeout = tool.0.timeout.as_ref().or(agent.limits.tool_timeout.as_ref());
        let next = NextTool { rest: &agent.middleware, tool, timeout };
        self.launch(index, async move { next.run(call).await.map(Step::Finished) });
    }

    /// Resuming a child means running its tool again, which only some tools can bear. Only an agent's
    /// own tool is run again for each of an engine's turns.
    fn terms_for(&self, tool: &Tool) -> Terms {
        let (own, runs_agent) = (self.run.upkeep.terms, tool.0.agent.is_some());
        let can_resume = own.can_resume && (runs_agent || tool.0.is_idempotent);
        let pace = if runs_agent { own.pace } else { Pace::ToItsEnd };
        Terms { can_resume, is_durable: own.is_durable && can_resume, pace, ..own }
    }

    fn launch_returning(&mut self, index: usize, given: Tool, call: ToolCall) {
        let middleware = &self.agent.agent.0.middleware;
        self.launch(index, async move {
            let next = NextTool { rest: middleware, tool: &given, timeout: None };
            next.run(call).await.map(Step::Finished)
        });
    }
}
