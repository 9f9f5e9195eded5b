//! One prompt: its call, that call's requests, and why it stopped.

use std::collections::HashMap;
use std::future::poll_fn;
use std::path::Path;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, Abortable, Either, select};
use futures_util::stream::FuturesUnordered;
use invocant_core::{
    Answer, AnswerErrorKind, CancellationToken, Content, EventKind, Finish, Invocation,
    InvokeError, InvokeErrorKind, InvokeOutput, InvokeStream, Message, Metrics, ModelErrorKind,
    Pending, Usage,
};
use serde_json::{Value, json};

use crate::always;
use crate::editor::Editor;
use crate::refused::{LastTurn, Refused, ends_with_attachment, last_message};
use crate::requests::{self, Choice};
use crate::rpc::Error;
use crate::session::{Session, State};
use crate::settings::Settings;
use crate::transcript::Transcript;

/// A dialog may stay open over a holiday. Closing the editor ends the wait.
const WAIT_FOR_ANSWERS: Duration = Duration::from_secs(365 * 24 * 60 * 60);

type Outcome = Result<InvokeOutput, InvokeError>;

pub(crate) struct Turn<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) editor: &'a Editor,
    pub(crate) session: &'a Session,
    pub(crate) token: CancellationToken,
}

impl Turn<'_> {
    pub(crate) async fn run(self, message: Content) -> Result<Value, Error> {
        let mut state = self.session.state.lock().await;
        let mut transcript = Transcript::new(self.session.about.cwd());
        let problems = std::mem::take(&mut state.servers.problems);
        self.update(problems.iter().map(|why| transcript.remark(why)).collect()).await;

        let outcome = self.call(&message, &mut state, &mut transcript).await;
        self.update(transcript.end()).await;
        let mut response = match outcome {
            Ok(outcome) => self.conclude(outcome, &mut state, &mut transcript).await,
            Err(error) => Err(error),
        };
        // The protocol wants this reason after a cancel, whatever became of the call.
        if self.token.is_cancelled() {
            let mut cancelled = response.unwrap_or_default();
            cancelled["stopReason"] = "cancelled".into();
            response = Ok(cancelled);
        }
        self.token.cancel();
        response
    }

    async fn update(&self, updates: Vec<Value>) {
        self.editor.update(self.session.about.id(), updates).await;
    }

    async fn call(
        &self,
        message: &Content,
        state: &mut State,
        transcript: &mut Transcript<'_>,
    ) -> Result<Outcome, Error> {
        let left_open = match self.call_after_last_turn(message, state, transcript).await? {
            Err(error)
                if error.kind() == InvokeErrorKind::Suspended && !error.unsaved().is_empty() =>
            {
                error.pending().to_vec()
            }
            outcome => return Ok(outcome),
        };
        // An earlier process was killed while it asked, and its dialogs went with it.
        let deny = |it: Invocation, request: &Pending| {
            it.answer(request.id(), Answer::deny("the user has moved on"))
        };
        let invocation =
            left_open.iter().fold(self.invocation(message, state, transcript).await?, deny);
        Ok(self.follow(invocation, state, transcript).await)
    }

    /// Runs the call in the place of the session's last turn if that was refused, and else after it.
    async fn call_after_last_turn(
        &self,
        message: &Content,
        state: &mut State,
        transcript: &mut Transcript<'_>,
    ) -> Result<Outcome, Error> {
        let invocation = self.invocation(message, state, transcript).await?;
        let last = self.last_turn(state).await?;
        let invocation = match &last {
            LastTurn::Refused(turn) => turn.replace(invocation, turn.call),
            LastTurn::Doubtful(turn) => invocation.for_call(turn.call),
            LastTurn::Stays => invocation,
        };
        let error = match self.follow(invocation, state, transcript).await {
            Err(error) => error,
            outcome => return Ok(outcome),
        };
        let (call, conversation) = (error.call_id(), error.conversation());
        let has_begun = conversation.last_call().is_some_and(|last| last.id() == call);
        let is_unanswered = last_message(conversation).is_some_and(Message::is_from_user);
        let invocation = match last {
            // Another window has had a turn meanwhile, which must stay.
            LastTurn::Refused(_) | LastTurn::Doubtful(_)
                if error.kind() == InvokeErrorKind::Conflict && !has_begun =>
            {
                self.invocation(message, state, transcript).await?
            }
            LastTurn::Doubtful(turn) if has_begun && is_unanswered && is_rejected(&error) => {
                let why =
                    "The provider may reject the prompt before this one, so that is left out.";
                self.update(vec![transcript.remark(why)]).await;
                turn.replace(self.invocation(message, state, transcript).await?, call)
            }
            _ => return Ok(Err(error)),
        };
        Ok(self.follow(invocation, state, transcript).await)
    }

    async fn last_turn(&self, state: &State) -> Result<LastTurn, Error> {
        let Some(store) = self.settings.runtime.history() else {
            return Ok(state.refused.clone().map_or(LastTurn::Stays, LastTurn::Refused));
        };
        Ok(match LastTurn::read(store, self.session.about.id()).await.map_err(Error::failed)? {
            LastTurn::Doubtful(turn) if state.refused.as_ref() == Some(&turn) => {
                LastTurn::Refused(turn)
            }
            last => last,
        })
    }

    async fn invocation(
        &self,
        message: &Content,
        state: &State,
        transcript: &Transcript<'_>,
    ) -> Result<Invocation, Error> {
        let (Settings { runtime, agent, prepare, .. }, about) =
            (self.settings, &self.session.about);
        let mut invocation = Invocation::new(agent.clone(), message.clone())
            .context(
                runtime
                    .context()
                    .hooks([always::hook(about.cwd.clone()), transcript.hook()])
                    .build(),
            )
            .session_id(about.id())
            .cancellation_token(self.token.clone())
            .wait_for_answers(WAIT_FOR_ANSWERS)
            .child_events(true);
        if runtime.history().is_none() {
            invocation = invocation.conversation(state.conversation.clone());
        }
        let prepared = prepare(about.clone(), state.servers.add_tools(invocation));
        match select(self.token.cancelled(), prepared).await {
            Either::Left(_) => Err(Error::cancelled()),
            Either::Right((prepared, _)) => prepared.map_err(Error::failed),
        }
    }

    /// Runs the call, shows what it does, and puts its requests to the user as they come.
    async fn follow(
        &self,
        invocation: Invocation,
        state: &mut State,
        transcript: &mut Transcript<'_>,
    ) -> Outcome {
        let mut events = self.settings.runtime.invoke_stream(invocation);
        let (mut asking, mut handles) = (FuturesUnordered::new(), HashMap::new());
        let mut was_refused = false;
        loop {
            let next = poll_fn(|cx| match asking.poll_next_unpin(cx) {
                Poll::Ready(Some(chosen)) => Poll::Ready(Either::Left(chosen)),
                _ => events.poll_next_unpin(cx).map(Either::Right),
            });
            let event = match next.await {
                Either::Left(chosen) => {
                    let chosen: Result<(String, Choice), _> = chosen;
                    chosen
                        .into_iter()
                        .for_each(|(id, choice)| self.answer(&events, &id, choice, state));
                    continue;
                }
                Either::Right(Some(event)) => event,
                Either::Right(None) => return events.output().await,
            };
            let is_own = event.call_id() == events.call_id();
            self.update(transcript.event(&event, is_own)).await;
            match event.kind() {
                // Asking again for an answer that a guardrail refuses could go on for ever.
                EventKind::Request { request, .. }
                    if was_refused && handles.contains_key(request.id()) =>
                {
                    self.token.cancel_with("a guardrail has refused the user's answer");
                }
                EventKind::Request { request, .. } if !handles.contains_key(request.id()) => {
                    let (handle, registration) = AbortHandle::new_pair();
                    handles.insert(request.id().to_owned(), handle);
                    if is_always_allowed(request, self.session.about.cwd(), state) {
                        self.update(transcript.wait(request).0).await;
                        self.answer(
                            &events,
                            request.id(),
                            Choice::Answer(Answer::approve()),
                            state,
                        );
                    } else {
                        let (updates, tool_call) = transcript.wait(request);
                        self.update(updates).await;
                        asking.push(Abortable::new(
                            self.ask(request.clone(), tool_call),
                            registration,
                        ));
                    }
                }
                EventKind::RequestEnded { id, .. } => {
                    handles.remove(id).iter().for_each(AbortHandle::abort)
                }
                EventKind::Refused { reason, .. } => {
                    was_refused = true;
                    self.update(vec![transcript.remark(reason)]).await;
                }
                EventKind::ModelReply { usage: Some(usage), context_window, .. } if is_own => {
                    let cost = state.cost.saturating_add(events.metrics().cost());
                    self.update(Vec::from_iter(self.gauge(usage, *context_window, cost))).await;
                }
                _ => {}
            }
        }
    }

    async fn ask(&self, request: Pending, tool_call: Value) -> (String, Choice) {
        let choice = requests::ask(self.editor, &self.session.about, &request, tool_call).await;
        (request.id().to_owned(), choice)
    }

    fn answer(&self, call: &InvokeStream, id: &str, choice: Choice, state: &mut State) {
        let answer = match choice {
            Choice::Answer(answer) => answer,
            Choice::Always(key) => {
                state.allowed.insert(key);
                Answer::approve().always()
            }
            Choice::Cancel => return self.token.cancel_with("the user has cancelled it"),
        };
        // After any other error the request is over. After this one it would wait for ever.
        if call.answer(id, answer).is_err_and(|error| error.kind() == AnswerErrorKind::Invalid) {
            self.token.cancel_with("the editor's answer does not fit its request");
        }
    }

    fn gauge(&self, usage: &Usage, window: Option<u64>, cost: u64) -> Option<Value> {
        let size = window.or(self.settings.context_window)?;
        let used = usage.context_tokens().saturating_add(usage.output_tokens());
        let mut update = json!({"sessionUpdate": "usage_update", "used": used, "size": size});
        if let Some((currency, units)) = &self.settings.currency {
            update["cost"] = json!({"amount": cost as f64 / *units as f64, "currency": currency});
        }
        Some(update)
    }

    /// Keeps what the next prompt needs, and gives the response to this one.
    async fn conclude(
        &self,
        outcome: Outcome,
        state: &mut State,
        transcript: &mut Transcript<'_>,
    ) -> Result<Value, Error> {
        let mut rejects_attachment = false;
        let (reason, metrics, call, conversation) = match outcome {
            Ok(output) => {
                let reason = match output.finish() {
                    Finish::Length => "max_tokens",
                    Finish::Refused => "refusal",
                    _ => "end_turn",
                };
                (Ok(reason), output.metrics(), output.call_id(), output.into_conversation())
            }
            Err(error) => {
                self.update(Vec::from_iter(
                    error.refusal().map(|it| transcript.remark(it.reason())),
                ))
                .await;
                let reason = match error.kind() {
                    InvokeErrorKind::Cancelled => Ok("cancelled"),
                    InvokeErrorKind::MaxTurns => Ok("max_turn_requests"),
                    InvokeErrorKind::Refused => Ok("refusal"),
                    _ => Err(Error::failed(&error)),
                };
                // A provider that rejects a broken image does so in every later request too, and an
                // editor has no way to take a message back.
                rejects_attachment =
                    is_rejected(&error) && ends_with_attachment(error.conversation());
                (reason, error.metrics(), error.call_id(), error.into_conversation())
            }
        };
        state.cost = state.cost.saturating_add(metrics.cost());
        // A call that never began has changed nothing, and may not even have read the session.
        if let Some(begun) = conversation.last_call().filter(|last| last.id() == call) {
            let is_refused = matches!(reason, Ok("refusal")) && !self.token.is_cancelled();
            state.refused = (is_refused || rejects_attachment).then(|| Refused::of(begun));
            state.conversation = conversation;
        }
        Ok(json!({"stopReason": reason?, "usage": usage(&metrics)}))
    }
}

fn is_rejected(error: &InvokeError) -> bool {
    error.model_error().is_some_and(|error| error.kind() == ModelErrorKind::InvalidRequest)
}

fn is_always_allowed(request: &Pending, cwd: &Path, state: &State) -> bool {
    let key =
        always::key(cwd, request.tool(), request.arguments()).filter(|_| !request.is_external());
    key.is_some_and(|key| state.allowed.contains(&key) || state.conversation.value(&key).is_some())
}

fn usage(metrics: &Metrics) -> Value {
    json!({
        "totalTokens": metrics.input_tokens().saturating_add(metrics.output_tokens()),
        "inputTokens": metrics.input_tokens(),
        "outputTokens": metrics.output_tokens(),
        "thoughtTokens": metrics.reasoning_tokens(),
        "cachedReadTokens": metrics.cached_tokens(),
        "cachedWriteTokens": metrics.cache_write_tokens(),
    })
}
