//! A tool call, from its request to its result, across any questions for the user.

use std::collections::HashMap;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use invocant_core::{BoxFuture, Content, InvokeContext, InvokeStatus, ToolError};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, ElicitResult, ErrorCode,
    ProgressNotificationParam, ServerResult,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::{mpsc, oneshot};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use crate::error::{McpError, McpErrorKind};
use crate::link::{Link, MAX_REQUESTS_AT_ONCE, lock};
use crate::question::{Asked, Asker, Question, Rounds};
use crate::remote::{Failure, Remote};
use crate::sessions::Sessions;
use crate::{content, freshness};

/// How many reports of progress wait for a slow reader. Beyond that the oldest are passed over.
const PROGRESS_KEPT: usize = 64;
/// Each holds a place among the requests in flight, and must leave some for the others.
const MAX_PARKED: usize = MAX_REQUESTS_AT_ONCE / 2;

/// What the log keeps of a tool call while the user is asked.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Waiting {
    /// The server has answered the request with its questions, and it is to be sent again.
    Rounds(Rounds),
    /// The request is still open at the server, and is parked in the process that sent it.
    Parked,
}

/// A request that is under way. Dropping it cancels the request.
struct Request {
    done: BoxFuture<'static, Result<Content, ToolError>>,
    reports: broadcast::Receiver<ProgressNotificationParam>,
    questions: mpsc::Receiver<Asked>,
}

struct Parked {
    request: Request,
    question: Question,
    reply: oneshot::Sender<ElicitResult>,
    /// Dropping it ends the task that would give the request up.
    _watched: oneshot::Sender<()>,
}

pub(crate) struct Calls {
    sessions: Arc<Sessions>,
    /// By their tool calls' idempotency keys.
    parked: Mutex<HashMap<String, Parked>>,
}

impl Calls {
    pub(crate) fn new(sessions: Arc<Sessions>) -> Arc<Self> {
        Arc::new(Self { sessions, parked: Mutex::default() })
    }

    /// One run of a tool. After a question it runs again, and goes on where it was.
    pub(crate) async fn run(
        self: Arc<Self>,
        params: CallToolRequestParams,
    ) -> Result<Content, ToolError> {
        let context = InvokeContext::try_current();
        let mut request = self.take_up(params, context.as_ref())?;
        let report = async |it: ProgressNotificationParam| {
            if let Some(context) = &context {
                let it = json!({"progress": it.progress, "total": it.total, "message": it.message});
                context.report_progress(it).await;
            }
        };
        loop {
            tokio::select! {
                biased;
                done = &mut request.done => {
                    // All of a request's progress comes before its result.
                    while let Some(it) = unconstrained(next_report(&mut request.reports)).now_or_never().flatten() {
                        report(it).await;
                    }
                    return done;
                }
                Some(it) = next_report(&mut request.reports) => report(it).await,
                Some((question, reply)) = request.questions.recv() => {
                    let has_room = lock(&self.parked).len() < MAX_PARKED;
                    if let Some(context) = context.as_ref().filter(|_| has_room && !reply.is_closed()) {
                        let asks = ToolError::ask(json!(question), json!(Waiting::Parked));
                        self.park(context, request, question, reply);
                        return Err(asks);
                    }
                }
            }
        }
    }

    fn take_up(
        &self,
        params: CallToolRequestParams,
        context: Option<&InvokeContext>,
    ) -> Result<Request, ToolError> {
        let key = context.and_then(InvokeContext::idempotency_key);
        let Some(answer) = context.and_then(InvokeContext::tool_answer) else {
            return Ok(self.start(params, Rounds::default(), key.is_some()));
        };
        let (link, reply) = (self.sessions.own().link.clone(), answer.reply().ok());
        if let Ok(Waiting::Rounds(mut rounds)) = Waiting::deserialize(answer.state()) {
            let taken = rounds.take_reply(reply);
            taken.map_err(|page| Failure::NeedsVisit(vec![page]).into_tool_error(&link))?;
            return Ok(self.start(params, rounds, true));
        }
        // Sending it again could repeat what the server did before it asked.
        let parked = key.and_then(|key| lock(&self.parked).remove(key)).ok_or_else(|| {
            let why = "the answer to its question came too late, or to another connection";
            ToolError::message(
                "the tool's question has expired, and the call may have taken effect",
            )
            .with_source(link.report(&McpError::new(McpErrorKind::Timeout, why)))
        })?;
        // If the server has stopped waiting, the request's result says what became of it.
        drop(parked.reply.send(parked.question.result(reply)));
        Ok(parked.request)
    }

    fn start(&self, params: CallToolRequestParams, rounds: Rounds, can_wait: bool) -> Request {
        let (progress, reports) = broadcast::channel(PROGRESS_KEPT);
        let (asker, mut questions) = Asker::new();
        if !(can_wait && self.sessions.own().link.takes_questions) {
            questions.close();
        }
        let sessions = self.sessions.clone();
        let done = Box::pin(async move {
            let done = sessions.run(move |remote| {
                call(
                    Remote { progress: Some(progress), asker: Some(asker), ..remote },
                    params,
                    rounds,
                )
            });
            done.await.map_err(|failed| failed.into_tool_error())?
        });
        Request { done, reports, questions }
    }

    /// Keeps a request open until its tool runs again, its call ends for good or its time is up.
    fn park(
        self: &Arc<Self>,
        context: &InvokeContext,
        request: Request,
        question: Question,
        reply: oneshot::Sender<ElicitResult>,
    ) {
        let (Some(key), Some(thread)) = (context.idempotency_key(), self.sessions.thread.upgrade())
        else {
            return;
        };
        let (_watched, taken_up) = oneshot::channel();
        lock(&self.parked).insert(key.to_owned(), Parked { request, question, reply, _watched });
        let (calls, key, token) = (self.clone(), key.to_owned(), context.token().cloned());
        let link = self.sessions.own().link.clone();
        thread.spawn(async move {
            let has_ended = async {
                let Some(token) = token else { return pending().await };
                token.cancelled().await;
                // The token of a call that suspends fires too.
                if matches!(token.status(), InvokeStatus::Suspended | InvokeStatus::Yielded) {
                    pending().await
                }
            };
            tokio::select! {
                biased;
                _ = taken_up => return,
                () = has_ended => {}
                () = link.stopped.cancelled() => {}
                () = sleep(calls.sessions.request_timeout) => {}
            }
            let given_up = lock(&calls.parked).remove(&key);
            drop(given_up);
        });
    }
}

async fn next_report(
    reports: &mut broadcast::Receiver<ProgressNotificationParam>,
) -> Option<ProgressNotificationParam> {
    loop {
        match reports.recv().await {
            Err(RecvError::Lagged(_)) => {}
            report => return report.ok(),
        }
    }
}

/// The outer error is the request's, and the inner one the tool's own.
async fn call(
    remote: Remote,
    params: CallToolRequestParams,
    mut rounds: Rounds,
) -> Result<Result<Content, ToolError>, Failure> {
    let finished = remote.go_on(&mut rounds, |answers, state| {
        let mut request = params.clone();
        (request.input_responses, request.request_state) = (answers, state);
        CallToolRequest::new(request).into()
    });
    let finished = finished.await;
    // Such a refusal often means that the tool is gone, or takes other arguments.
    let is_outdated = matches!(&finished, Err(Failure::Refused(error))
        if [ErrorCode::METHOD_NOT_FOUND, ErrorCode::INVALID_PARAMS].contains(&error.code));
    if is_outdated || freshness::is_stale(&remote.link) {
        remote.link.note_change();
    }
    if finished.is_ok() || is_outdated {
        catch_up(&remote.link).await;
    }
    let Some(result) = finished? else {
        let question = json!(rounds.open.front().map(|(_, question)| question));
        return Ok(Err(ToolError::ask(question, json!(Waiting::Rounds(rounds)))));
    };
    Ok(outcome(as_tool_result(result)?, &remote.link))
}

fn as_tool_result(result: ServerResult) -> Result<CallToolResult, Failure> {
    match result {
        ServerResult::CallToolResult(result) => Ok(result),
        // rmcp reads a result that has no content as one of these.
        ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_) => Ok(Default::default()),
        ServerResult::CustomResult(result)
            if result.0.as_object().is_some_and(|it| it.keys().all(|key| key == "_meta")) =>
        {
            Ok(Default::default())
        }
        _ => Err(Failure::unexpected()),
    }
}

fn outcome(result: CallToolResult, link: &Link) -> Result<Content, ToolError> {
    let is_error = result.is_error == Some(true);
    let content = content::convert(result.content, result.structured_content);
    match (is_error, content.text().trim()) {
        (true, "") => Err(ToolError::message("the tool failed")),
        (true, text) => Err(ToolError::message(link.redact(text))),
        (false, _) if content.is_blank() => Ok("done".into()),
        (false, _) => Ok(content),
    }
}

/// A tool that switches other tools on reports the change before it answers, and the model's next
/// request should have them. A tenant's list is not followed, so there is nothing to wait for.
async fn catch_up(link: &Link) {
    if link.tenant.is_none() {
        let (changes, mut followed) = (*link.changes.borrow(), link.followed.subscribe());
        drop(timeout(Duration::from_secs(1), followed.wait_for(|&it| it >= changes)).await);
    }
}
