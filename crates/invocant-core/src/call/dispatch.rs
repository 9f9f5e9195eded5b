//! Runs the open batch, concurrently and inside the call's own future.
//!
//! A tool call takes three steps: its hooks run, its start is saved, and it runs. The first and the
//! last are futures that know nothing of the log. Between them the dispatcher records what happened.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use invocant_context::{InvokeContext, Metric, with_context};
use tracing::Instrument;

use super::agent::{ActiveAgent, record_of};
use super::inbox::queue_followups;
use super::prepare::{self, Clearance};
use super::run::{LiveTool, Run, check};
use crate::agent::builtin::SkillId;
use crate::children::Children;
use crate::error::{Failure, ToolError};
use crate::event::EventKind;
use crate::future_set::FutureSet;
use crate::log::{Fact, LoadedSkill, Pending, Progress, Slot, Verdict, suspended};
use crate::message::{Content, Finish, Message, Reply, ToolCall, ToolResult};
use crate::middleware::NextTool;
use crate::reporter::Reporter;
use crate::tool::{Effect, Tool, is_same_json};
use crate::tool_state::{self, ToolState};
use crate::trace;

/// Takes the batch as far as it can go. If some of it has to wait, the call suspends.
pub(super) async fn run_tools(agent: &mut ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    run.journal.deliver_results();
    run.end_step().await?;
    let calls = run.journal.state.batch.slots.len();
    run.tools = (0..calls).map(|_| None).collect();
    let mut dispatch = Dispatch {
        agent,
        run,
        futures: FutureSet::new(calls),
        next: 0,
        last_runs_alone: false,
        first_waiting: None,
        starting: VecDeque::new(),
        failure: None,
    };
    poll_fn(|cx| dispatch.poll(cx)).await?;
    drop(dispatch);
    check(run.context())?;
    if run.journal.state.batch.is_open() {
        queue_followups(agent, run).await?;
        run.journal.record(Fact::Suspended { used: run.used() });
        run.end_step().await?;
        return Err(suspended(&run.journal.state));
    }
    run.journal
        .state
        .call
        .as_ref()
        .map_or(Ok(()), |call| agent.follow_handoff(&call.setup, &run.reporter))
}

struct Dispatch<'a, 'r> {
    agent: &'a ActiveAgent,
    run: &'r mut Run,
    futures: FutureSet<'a, Result<Step<'a>, ToolError>>,
    /// The index of the next call to take up.
    next: usize,
    last_runs_alone: bool,
    /// The index of the first call that waits for an answer.
    first_waiting: Option<usize>,
    /// The calls whose start is recorded and not yet saved.
    starting: VecDeque<(usize, &'a Tool)>,
    /// After a failure nothing more starts, and what is running may finish.
    failure: Option<Failure>,
}

/// What one of a tool call's futures ends with, unless it fails.
enum Step<'a> {
    Cleared(&'a Tool, Clearance),
    Finished(Content),
}

impl<'a> Dispatch<'a, '_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        for index in self.futures.take_woken(cx) {
            self.advance(index);
        }
        loop {
            self.start_saved();
            while self.take_up_next() {
                self.start_saved();
            }
            if self.futures.is_empty() && self.starting.is_empty() {
                return Poll::Ready(self.failure.take().map_or(Ok(()), Err));
            }
            if self.is_saved() || self.failure.is_some() {
                return Poll::Pending;
            }
            match self.run.journal.split().1.poll_save(&self.run.reporter, cx) {
                Poll::Ready(result) => self.failure = result.err(),
                Poll::Pending => return Poll::Pending,
            }
        }
    }

    fn is_saved(&self) -> bool {
        let session = self.run.journal.session.as_ref();
        session.is_none_or(|session| session.is_saved())
    }

    fn is_stopping(&self) -> bool {
        self.failure.is_some() || self.run.context().is_cancelled()
    }

    fn slot(&self, index: usize) -> &Slot {
        &self.run.journal.state.batch.slots[index]
    }

    /// Takes up the next call, unless there is none or it has to let others finish first.
    fn take_up_next(&mut self) -> bool {
        let (index, limits) = (self.next, &self.agent.agent.0.limits);
        let Some(slot) = self.run.journal.state.batch.slots.get(index) else { return false };
        if slot.is_finished() {
            self.next += 1;
            return true;
        }
        let call = prepare::real_call(self.agent, &slot.call);
        let tool = self.agent.tool(call.name());
        let runs_alone = limits.tool_concurrency == 1 || tool.is_some_and(|tool| tool.0.sequential);
        // The order that such a tool is promised also holds across a wait for an answer.
        let busy = self.futures.len() + self.starting.len();
        let is_held_up = if runs_alone || self.last_runs_alone {
            busy > 0 || self.first_waiting.is_some()
        } else {
            busy >= limits.tool_concurrency
        };
        if is_held_up || self.is_stopping() {
            return false;
        }
        (self.next, self.last_runs_alone) = (index + 1, runs_alone);
        if slot.is_waiting() {
            self.first_waiting.get_or_insert(index);
        } else {
            self.take_up(index, call, tool);
        }
        true
    }

    fn take_up(&mut self, index: usize, call: ToolCall, tool: Option<&'a Tool>) {
        let (agent, journal) = (self.agent, &self.run.journal);
        let (slots, slot) = (&journal.state.batch.slots[..], self.slot(index));
        let reply = journal.state.answer.and_then(|at| journal.log.messages.get(at));
        let finish = reply.and_then(Message::as_reply).map_or(&Finish::Stop, Reply::finish);
        let tool = prepare::admit(agent, &call, tool, (slots, index), finish);
        let goes_on = match &slot.progress {
            Progress::Started => {
                slot.may_start_again() && tool.as_ref().is_ok_and(|tool| tool.0.is_idempotent)
            }
            Progress::Answered(answer) => matches!(**answer, Verdict::Result(_)),
            _ => true,
        };
        if !goes_on {
            let result = slot.result_so_far();
            return self.run.finish_tool(index, result, None);
        }
        if slot.starts == 0 && slot.waits == 0 {
            self.run.context().meter().add(Metric::ToolCalls, 1);
        }
        self.run.reporter.emit_tool(|| EventKind::ToolCall {
            id: call.id().to_owned(),
            name: call.name().to_owned(),
            arguments: call.arguments().to_owned(),
        });

        let (approval, context) = (slot.approval.clone(), self.context_for(index, &call, &tool));
        let span = trace::tool_span(&call, &context);
        let live = LiveTool {
            context: context.clone(),
            span,
            call: call.clone(),
            tool: tool.as_ref().ok().copied().cloned(),
            is_starting: false,
            has_started: false,
        };
        self.run.tools[index] = Some(live);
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
        let (tool, slot) = (tool.as_ref().ok(), self.slot(index));
        // Resuming a child means running its tool again, which only some tools can bear.
        let resumes_children =
            tool.is_some_and(|tool| tool.0.is_idempotent || tool.0.agent.is_some());
        let children =
            (resumes_children && tool_state::can_suspend(self.run.context())).then(|| {
                let logs = match &slot.progress {
                    Progress::ChildrenWait(logs) => logs.clone(),
                    _ => Vec::new(),
                };
                Children::new(self.path(index), logs)
            });
        self.run.context().for_tool_call(ToolState {
            context: self.run.context().clone(),
            call: call.clone(),
            agent_id: self.agent.agent.0.id.clone(),
            place: self.run.journal.state.batch.id.map(|batch| (batch, index)),
            annotations: tool.map(|tool| tool.annotations().clone()),
            max_output_bytes: self.agent.agent.0.limits.max_tool_result_bytes,
            children,
            so_far: Default::default(),
        })
    }

    /// Tells this attempt at a tool call from every other in the log, children's included.
    fn path(&self, index: usize) -> String {
        let reply = self.run.journal.state.batch.id.map_or(0, |batch| batch.reply);
        let above = tool_state::siblings(self.run.context()).map_or("", Children::path);
        format!("{above}-{reply}-{index}-{}", self.slot(index).waits)
    }

    /// Polls one of a tool call's futures for the first time, inside its context and span.
    fn launch(
        &mut self,
        index: usize,
        step: impl Future<Output = Result<Step<'a>, ToolError>> + Send + 'a,
    ) {
        let Some(live) = &self.run.tools[index] else { return };
        let (context, span) = (live.context.clone(), live.span.clone());
        self.futures.insert(index, Box::pin(with_context(context, step.instrument(span))));
        self.advance(index);
    }

    /// Polls a tool call's future, and acts on what it ends with.
    fn advance(&mut self, index: usize) {
        let Some(step) = self.futures.poll(index) else { return };
        match step.map_err(|panic| ToolError::from(format!("panicked: {panic}"))).flatten() {
            Ok(Step::Cleared(..)) if self.is_stopping() => {}
            Ok(Step::Cleared(tool, clearance)) => self.act_on(index, tool, clearance),
            Ok(Step::Finished(content)) => self.finish(index, Ok(content)),
            Err(error) => self.finish(index, Err(error)),
        }
    }

    fn act_on(&mut self, index: usize, tool: &'a Tool, clearance: Clearance) {
        let (asks, reason, call) = match clearance {
            Clearance::Run(call) => (false, None, call),
            Clearance::Ask { call, reason } => (true, reason, call),
        };
        if let Progress::Answered(answer) = &self.slot(index).progress
            && let Verdict::Result(content) = &**answer
        {
            // Middleware sees a result that was given as it sees any other, and may redact it.
            let (given, middleware) =
                (tool.returning(content.clone()), &self.agent.agent.0.middleware);
            return self.launch(index, async move {
                let next = NextTool { rest: middleware, tool: &given, timeout: None };
                next.run(call).await.map(Step::Finished)
            });
        }
        // A tool whose children wait has long since started, so it is too late to ask about that.
        let slot = self.slot(index);
        let is_under_way =
            matches!(slot.progress, Progress::ChildrenWait(_)) && slot.approval.is_none();
        if asks && !is_under_way || tool.is_external() {
            return self.ask(index, &call, reason, !asks);
        }
        if tool.0.effect == Some(Effect::ReadSkillFile)
            && let Err(error) =
                prepare::check_skill_is_active(self.agent, &self.run.journal.state.skills, &call)
        {
            return self.finish(index, Err(error));
        }
        let changed_arguments = self.changed_arguments(index, &call);
        let deferred =
            (self.slot(index).call.name() != call.name()).then(|| call.name().to_owned());
        let is_read_only = tool.annotations().is_read_only();
        if let Some(live) = &mut self.run.tools[index] {
            (live.call, live.is_starting) = (call, true);
        }
        self.run.journal.record(Fact::ToolStarted {
            index,
            deferred,
            is_read_only,
            changed_arguments,
        });
        self.starting.push_back((index, tool));
    }

    /// The arguments of the cleared `call`, unless they say the same as the model's.
    fn changed_arguments(&self, index: usize, call: &ToolCall) -> Option<Arc<str>> {
        let written = self.run.tools[index].as_ref()?.call.arguments();
        (!is_same_json(written, call.arguments())).then(|| call.arguments().into())
    }

    fn ask(&mut self, index: usize, call: &ToolCall, reason: Option<String>, is_external: bool) {
        let context = self.run.context();
        let Some(call_id) = context.call_id().filter(|_| tool_state::can_suspend(context)) else {
            let why = "blocked: this tool call needs an answer from outside, and a nested call \
                       cannot wait for one";
            return self.finish(index, Err(ToolError::message(why)));
        };
        let pending = Pending {
            id: format!("{call_id}{}", self.path(index)),
            tool: call.name().to_owned(),
            arguments: call.arguments().to_owned(),
            reason,
            is_external,
            tool_call_id: call.id().to_owned(),
        };
        let (pending, changed_arguments) = (Arc::new(pending), self.changed_arguments(index, call));
        self.wait(index, Fact::ToolWaits { index, pending, changed_arguments });
    }

    fn wait(&mut self, index: usize, fact: Fact) {
        self.run.journal.record(fact);
        self.run.tools[index] = None;
        self.first_waiting.get_or_insert(index);
    }

    /// Runs the tools whose start the store has confirmed.
    fn start_saved(&mut self) {
        if self.starting.is_empty() || !(self.is_saved() || self.is_stopping()) {
            return;
        }
        let agent = &*self.agent.agent.0;
        while let Some((index, tool)) = self.starting.pop_front() {
            let is_stopping = self.is_stopping();
            let Some(live) = self.run.tools[index].as_mut().filter(|_| !is_stopping) else {
                continue;
            };
            live.has_started = true;
            let timeout = tool.0.timeout.as_ref().or(agent.limits.tool_timeout.as_ref());
            let next = NextTool { rest: &agent.middleware, tool, timeout };
            let call = live.call.clone();
            self.launch(index, async move { next.run(call).await.map(Step::Finished) });
        }
    }

    fn finish(&mut self, index: usize, output: Result<Content, ToolError>) {
        let Some(live) = &self.run.tools[index] else { return };
        if let Some(children) =
            tool_state::children(&live.context).and_then(Children::take_if_suspended)
        {
            return self.wait(index, Fact::ChildrenWait { index, children });
        }
        trace::record_tool(&live.span, &output, &live.context);
        let (slot, limit) = (self.slot(index), self.agent.agent.0.limits.max_tool_result_bytes);
        let (result, error) = match output {
            Ok(content) => (ToolResult::new(&slot.call, cut(content, limit)), None),
            // That it may not run again says nothing of its first run.
            Err(error) if slot.progress == Progress::Started && !live.has_started => {
                (ToolResult::interrupted(&slot.call), Some(error))
            }
            Err(error) => {
                let text = match self.agent.agent.0.shows_tool_errors && live.has_started {
                    true => error.whole_text(),
                    false => error.model_text().to_owned(),
                };
                (ToolResult::error(&slot.call, cut(text.into(), limit)), Some(error))
            }
        };
        if let Some(effect) = self.effect(index, live).filter(|_| error.is_none()) {
            self.run.journal.record(effect);
        }
        self.run.finish_tool(index, result, error);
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
            _ => tool.0.ends_call.then_some(Fact::FinalResult { index }),
        }
    }
}

/// Takes the middle out of a long text. Its start says what it is, and its end how it went.
fn cut(content: Content, limit: usize) -> Content {
    let (whole, text) = (content.text().len(), content.text());
    if whole <= limit {
        return content;
    }
    let start = text.floor_char_boundary(limit / 2);
    let end = text.ceil_char_boundary(whole - (limit - start));
    let marker = format!("\n[cut: {} of {whole} bytes are left out here]\n", end - start);
    let text = [&text[..start], &marker, &text[end..]].concat();
    content.with_text(text)
}
