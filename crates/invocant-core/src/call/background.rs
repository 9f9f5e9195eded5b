//! Runs a call's background children, inside the call's own future.
//!
//! The log says which children there are. Each one that can run and is not running is launched, so a
//! new child, one that has had an answer and one that a kill has cut short all start in the same way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Context;

use invocant_context::{InvokeContext, with_context};
use tracing::Instrument;

use super::agent::ActiveAgent;
use super::tool_output::for_model;
use crate::agent::Agent;
use crate::call_state::CallState;
use crate::children::{Children, Terms};
use crate::error::ToolError;
use crate::future_set::FutureSet;
use crate::log::child_report::last_steps;
use crate::log::{Child, Conversation, State, Status};
use crate::message::{Content, ToolCall};
use crate::middleware::NextTool;
use crate::tool::Tool;
use crate::tool_state::{self, ToolState};
use crate::{BoxFuture, trace};

/// How many background children one call can have at a time.
pub(super) const MAX_BACKGROUND: usize = 32;

/// What the parent's model reads of a child that has ended: its answer, or why it has none.
pub(super) type Output = Result<Content, Content>;

pub(super) struct Background {
    /// Each gives `None` if its child has only paused.
    futures: FutureSet<'static, Option<Output>>,
    running: [Option<Running>; MAX_BACKGROUND],
    /// For each child that has been launched, how many answers the call had taken by then.
    launched: BTreeMap<u64, u64>,
}

struct Running {
    id: u64,
    context: InvokeContext,
    is_stopped: bool,
    steered: usize,
}

impl Background {
    pub(super) fn new() -> Box<Self> {
        let (running, launched) = Default::default();
        Box::new(Self { futures: FutureSet::new(MAX_BACKGROUND), running, launched })
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.futures.is_empty()
    }

    /// Launches, steers and stops children as the log says, and polls them. It gives those that have
    /// ended, and with `None` those that have paused.
    pub(super) fn poll(
        &mut self,
        (agent, context): (&ActiveAgent, &InvokeContext),
        state: &State,
        (terms, answers): (Terms, u64),
        cx: &Context<'_>,
    ) -> Vec<(u64, Option<Output>)> {
        let mut places = self.futures.take_woken(cx);
        for child in state.background().filter(|_| !context.is_cancelled()) {
            places.extend(self.follow_log(child, (agent, context), (terms, answers)));
        }
        let ended = places.into_iter().filter_map(|place| {
            let output = self.futures.poll(place)?;
            let output = output.unwrap_or_else(|_| Some(Err("the agent failed".into())));
            Some((self.leave(place, output.is_none())?, output))
        });
        ended.collect()
    }

    /// Gives the child's place if it has just been launched.
    fn follow_log(
        &mut self,
        child: &Child,
        (agent, context): (&ActiveAgent, &InvokeContext),
        (terms, answers): (Terms, u64),
    ) -> Option<usize> {
        let (id, is_stopped) = (child.record.id, child.is_stopped || child.is_unread);
        let place = self.running.iter().position(|it| it.as_ref().is_some_and(|it| it.id == id));
        if let Some((place, running)) = place.and_then(|at| Some((at, self.running[at].as_mut()?)))
        {
            if running.is_stopped == is_stopped {
                if std::mem::replace(&mut running.steered, child.steering.len())
                    != child.steering.len()
                {
                    CallState::of(context)?.mail.steer(id, &child.steering);
                }
                return None;
            }
            self.futures.remove(place);
            self.leave(place, true);
        }
        // A child that has paused has nothing to do until an answer has come.
        let has_news = self.launched.get(&id).is_none_or(|seen| *seen < answers);
        if !(is_stopped || has_news && child.can_run()) {
            return None;
        }
        let place = self.running.iter().position(Option::is_none)?;
        CallState::of(context)?.mail.steer(id, &child.steering);
        let (context, future) = launch(child, is_stopped, agent, context, terms)?;
        self.futures.insert(place, future);
        self.running[place] =
            Some(Running { id, context, is_stopped, steered: child.steering.len() });
        self.launched.insert(id, answers);
        Some(place)
    }

    fn leave(&mut self, place: usize, is_stopped: bool) -> Option<u64> {
        let Running { id, context, .. } = self.running[place].take()?;
        tool_state::children(&context)?.end(is_stopped);
        tool_state::end_progress(&context);
        Some(id)
    }
}

impl Drop for Background {
    /// Each child sends its last step as it is dropped, and nothing may follow that.
    fn drop(&mut self) {
        for place in 0..MAX_BACKGROUND {
            self.futures.remove(place);
            self.leave(place, true);
        }
    }
}

fn launch(
    child: &Child,
    is_stopped: bool,
    active: &ActiveAgent,
    context: &InvokeContext,
    terms: Terms,
) -> Option<(InvokeContext, BoxFuture<'static, Option<Output>>)> {
    let record = child.record.background.as_ref()?;
    let arguments = serde_json::json!({ "input": record.task }).to_string();
    let call = ToolCall::new(&record.tool_call_id, &record.tool, &arguments);
    let (agent, tool) = active.background_tool(&record.tool);
    let context = context.for_tool_call(ToolState {
        context: context.clone(),
        call: call.clone(),
        agent_id: Arc::clone(&agent.0.id),
        place: None,
        annotations: tool.map(|tool| tool.annotations().clone()),
        max_output_bytes: agent.0.limits.max_tool_result_bytes,
        is_approved_always: false,
        answer: None,
        so_far: Default::default(),
    });
    tool_state::children(&context)?.begin(terms, vec![child.into()]);
    let has_completed = child.state.status == Status::Completed && !child.is_unread;
    let tool = match tool {
        Some(tool) if !is_stopped || has_completed => Ok(tool.clone()),
        _ => {
            let why = if is_stopped {
                "the agent was stopped"
            } else {
                "the agent is no longer available"
            };
            let steps =
                last_steps(Conversation::of_entries(child.entries.iter().cloned()).messages());
            Err(ToolError::message(format!("{why}{steps}")))
        }
    };
    let span = trace::tool_span(&agent.0.id, &call, &context);
    let future = run_child(agent.clone(), tool, call, context.clone()).instrument(span);
    Some((context.clone(), Box::pin(with_context(context, future))))
}

async fn run_child(
    agent: Agent,
    tool: Result<Tool, ToolError>,
    call: ToolCall,
    context: InvokeContext,
) -> Option<Output> {
    let output = match tool.as_ref().map(|tool| (&tool.0.background, tool.0.timeout.as_ref())) {
        Ok((Some(tool), timeout)) => NextTool { rest: &[], tool, timeout }.run(call.clone()).await,
        Ok((None, _)) => Err(ToolError::message("the agent is no longer available")),
        Err(error) => Err(error.clone()),
    };
    if tool_state::children(&context).is_some_and(Children::is_paused) {
        return None;
    }
    // Middleware sees the result as it sees any other, and may redact it.
    let given = Tool::external::<()>(call.name(), "").returning(output);
    let mut output =
        NextTool { rest: &agent.0.middleware, tool: &given, timeout: None }.run(call).await;
    trace::record_tool(&tracing::Span::current(), &output, &context);
    Some(for_model(&agent, &mut output, true))
}
