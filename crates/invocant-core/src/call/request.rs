//! One request to the model: the log's projection goes out, and the reply comes into the log.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use serde_json::json;

use super::agent::ActiveAgent;
use super::files;
use super::prepare::real_call;
use super::run::Run;
use crate::BoxFuture;
use crate::error::{Failure, InvokeErrorKind, ModelError, ModelErrorKind};
use crate::event::EventKind;
use crate::log::{BatchId, Checkpoint, Fact, State};
use crate::message::{Finish, Message, Reply};
use crate::middleware::{History, NextModel, cannot_compact};
use crate::model::{Model, ModelLimits, ModelRequest, Purpose, ToolChoice, limits_in};
use crate::reporter::Reporter;
use crate::tool::{Tool, unwrap_arguments};
use crate::tool_state;

const MAX_TOOL_CALLS: usize = 1024;

/// The messages that the model sees, once they differ from the log's, as after a cut. They are kept
/// between turns, and only added to.
#[derive(Default)]
pub(super) struct View {
    checkpoint: Option<Arc<Checkpoint>>,
    messages: Vec<Message>,
    /// How many of the log's messages it accounts for.
    covers: usize,
    /// How many of the messages that it shows have had their text files loaded.
    loaded: usize,
}

impl View {
    /// Takes in the messages and the cut that are new since the last turn.
    fn update(&mut self, messages: &[Message], state: &State) {
        let new = &messages[self.covers..];
        if let Some((at, checkpoint)) = &state.cut {
            if self.checkpoint.as_ref().is_none_or(|seen| !Arc::ptr_eq(seen, checkpoint)) {
                self.messages = checkpoint.cut.project(&messages[..*at]);
                (self.checkpoint, self.covers) = (Some(checkpoint.clone()), *at);
                self.loaded = 0;
            }
        } else if self.messages.is_empty() && new.iter().any(Message::differs_for_model) {
            self.messages = messages.iter().map(Message::for_model).collect();
            self.covers = messages.len();
        }
        if self.is_own_copy() {
            self.messages.extend(messages[self.covers..].iter().map(Message::for_model));
        }
        self.covers = messages.len();
    }

    fn shown<'a>(&'a self, messages: &'a [Message]) -> &'a [Message] {
        if self.is_own_copy() { &self.messages } else { messages }
    }

    fn is_own_copy(&self) -> bool {
        self.checkpoint.is_some() || !self.messages.is_empty()
    }
}

pub(super) async fn ask_model(
    agent: &mut ActiveAgent,
    run: &mut Run,
    view: &mut View,
) -> Result<(), Failure> {
    let is_past = run.journal.state.call.as_ref().is_some_and(|call| call.is_past_last_turn);
    agent.refresh(run, run.output.has_tools() && !is_past)?;
    run.last_reply = None;
    run.upkeep.remote.iter().for_each(|remote| remote.feed.begin_request());
    run.reporter.value_is_wrapped = run.output.value_is_wrapped();
    let reply = send(agent, agent.model(), run, view).await;
    if reply.as_ref().is_err_and(|failure| failure.kind == InvokeErrorKind::Refused) {
        run.reporter.discard();
    }
    accept(agent, run, reply?)
}

/// Sends the request through the middleware. A cut that one of them makes is saved at once, so
/// that a summary is not paid for again however the request ends.
async fn send(
    agent: &ActiveAgent,
    model: &dyn Model,
    run: &mut Run,
    view: &mut View,
) -> Result<Reply, Failure> {
    let (definition, reporter, upkeep) = (&*agent.agent.0, &run.reporter, &mut run.upkeep);
    let (messages, mut ledger) = run.journal.split();
    view.update(messages, ledger.state);
    let shown = view.shown(messages);
    if let Some(loading) = files::load_texts(&reporter.context, &shown[view.loaded..]) {
        loading.await?;
    }
    view.loaded = shown.len();
    let shown = view.shown(messages);
    let mut history = History::new(shown, ledger.state);
    if run.output.is_compaction() {
        history.instructions = run.input.message.take().map(|message| message.text().into());
    }
    let (system_prompt, appendix_at) = agent.prompt();
    let (output_schema, output_schema_json) = run.output.schema().unzip();
    let request = ModelRequest {
        system_prompt,
        appendix_at,
        tools: agent.tools(),
        tool_choice: tool_choice(agent, ledger.state, reporter),
        provider_tools: agent.provider_tools(),
        settings: agent.settings(),
        output_schema,
        output_schema_json,
        purpose: if run.output.is_compaction() { Purpose::Compact } else { Purpose::Turn },
        sink: Some(reporter),
        ..ModelRequest::new(shown)
    };
    let next = NextModel::new(
        &definition.middleware,
        model,
        definition.limits.max_retries,
        reporter,
        &history,
        files::load,
    );
    let (is_turn, mut reply) = (request.purpose == Purpose::Turn, next.run(request));
    poll_fn(|cx| {
        let reply = reply.as_mut().poll(cx);
        for (cut, event) in history.take_new_cuts() {
            let checkpoint = ledger.state.checkpoint(cut.aligned_with(messages));
            ledger.record(checkpoint);
            reporter.emit(|| event);
        }
        if is_turn && (reply.is_pending() || !ledger.state.tree().background.is_empty()) {
            upkeep.poll_news(agent, &mut ledger, reporter, cx);
        }
        if reply.is_pending() {
            // Whether the save is done does not matter here, only whether it has failed.
            let _: Poll<()> = upkeep.poll_save(&mut ledger, reporter, cx)?;
        }
        reply.map_err(Failure::from)
    })
    .await
}

/// A choice that forces a tool binds only an agent's first turn, or it could never answer.
fn tool_choice<'a>(agent: &'a ActiveAgent, state: &State, reporter: &Reporter) -> &'a ToolChoice {
    let is_first_turn = state.call.as_ref().is_none_or(|call| !call.has_replied);
    let own = agent.overrides.as_ref().and_then(|overrides| overrides.tool_choice.as_ref());
    let (choice, tools) = (own.unwrap_or(&agent.agent.0.tool_choice), agent.tools());
    let has_tools = !tools.is_empty() || !agent.provider_tools().is_empty();
    let applies = match choice {
        ToolChoice::Named { name } => is_first_turn && tools.iter().any(|tool| tool.name() == name),
        choice => has_tools && (is_first_turn || *choice == ToolChoice::None),
    };
    let forces = matches!(own, Some(ToolChoice::Required | ToolChoice::Named { .. }));
    if forces && is_first_turn && !applies {
        let why = format!("the agent {:?} has no such tool in this call", agent.id());
        tracing::warn!("the call's tool choice is left out: {why}");
        reporter.emit(|| EventKind::LeftOut { what: "tool_choice".to_owned(), why });
    }
    if applies { choice } else { &ToolChoice::Auto }
}

fn accept(agent: &ActiveAgent, run: &mut Run, mut reply: Reply) -> Result<(), Failure> {
    let calls = reply.tool_calls().len();
    if calls > MAX_TOOL_CALLS {
        let message =
            format!("the reply has {calls} tool calls, and the limit is {MAX_TOOL_CALLS}");
        return Err(ModelError::new(ModelErrorKind::TooLarge, message).into());
    }
    let call = run.open.id();
    let batch = BatchId { call, reply: run.journal.log.messages.len() };
    if calls > 0 {
        complete_calls(&mut reply, batch);
    }
    run.reporter.finish_reply(&reply);
    if run.journal.parent.is_some() {
        report_progress(agent, run, &reply);
    }
    run.last_reply = Some(batch.reply);
    let is_paused = reply.finish() == &Finish::Paused;
    run.journal.push(reply.into());
    if calls > 0 {
        run.journal.record(Fact::ToolsCalled { batch, used: run.used() });
    } else if is_paused || run.journal.state.awaits_children() {
        run.journal.record(Fact::Used { used: run.used() });
    }
    Ok(())
}

/// It has no text and no arguments, which the parent's middleware has not seen.
fn report_progress(agent: &ActiveAgent, run: &Run, reply: &Reply) {
    let calls = reply.tool_calls().iter().map(|call| real_call(agent, call));
    let tools = Vec::from_iter(calls.filter_map(|call| agent.tool(call.name())).map(Tool::name));
    let requests = run.context().meter().total().llm_calls();
    let progress =
        json!({ "child": { "agent": agent.id(), "requests": requests, "tools": tools } });
    tool_state::report_to_parents(run.context(), &progress);
}

/// Gives each call an id of its own, and one object for its arguments.
fn complete_calls(reply: &mut Reply, batch: BatchId) {
    let cut_off =
        (reply.finish() == &Finish::Length).then(|| reply.tool_calls.len().wrapping_sub(1));
    let (mut ids, calls) = (BTreeSet::new(), reply.tool_calls.iter().enumerate());
    let unnamed = calls.filter(|(_, call)| call.id().is_empty() || !ids.insert(call.id()));
    for index in Vec::from_iter(unnamed.map(|(index, _)| index)) {
        let call = &mut reply.tool_calls[index];
        *call = call.clone().with_id(&format!("call_{}_{}_{index}", batch.call, batch.reply));
    }
    for (index, call) in reply.tool_calls.iter_mut().enumerate() {
        if let Some(object) = unwrap_arguments(call.arguments()).filter(|_| cut_off != Some(index))
        {
            *call = call.clone().with_arguments(&object);
        }
    }
}

/// Has the agent's middleware cut the conversation now, and asks its model nothing.
///
/// The request goes down the chain as any other does, so that middleware which redacts messages
/// also does so for the summarizer.
pub(super) async fn compact(agent: &mut ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    agent.refresh(run, true)?;
    let model = NoCompaction(limits_in(run.context(), agent.model()));
    send(agent, &model, run, &mut View::default()).await?;
    run.end_step().await
}

/// The end of a chain in which nothing has answered a request for compaction. It has the limits of
/// the model that the cut is for.
struct NoCompaction(ModelLimits);

impl Model for NoCompaction {
    fn reply<'a>(&'a self, _: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async { Err(cannot_compact()) })
    }

    fn limits(&self) -> ModelLimits {
        self.0
    }
}
