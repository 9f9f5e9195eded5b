//! Runs the tool calls of one reply, concurrently and inside the call's own future.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tracing::Instrument;

use super::record::result_event;
use super::{Record, Stage};
use crate::context::with_context;
use crate::error::ToolError;
use crate::event::EventKind;
use crate::message::{Content, Finish, ToolCall, ToolResult};
use crate::metrics::Count;
use crate::middleware::NextTool;
use crate::tool::{Effect, Tool};
use crate::trace;
use crate::unwind::catch_future;

/// Leaves a result in each open call, unless the call is cancelled first.
pub(super) fn dispatch(stage: &Stage, record: &Record) -> impl Future<Output = ()> {
    let calls = record.open_tool_calls();
    let mut running = Running { futures: Vec::new(), spare: None };
    let (mut next, mut last_runs_alone) = (0, false);
    poll_fn(move |cx| {
        running.poll(cx);
        while let Some(call) = calls.get(next) {
            let tool = stage.tool(call.name());
            let runs_alone = tool.is_some_and(|tool| tool.0.sequential);
            let limit = if runs_alone || last_runs_alone {
                1
            } else {
                stage.agent.0.limits.tool_concurrency
            };
            if running.futures.len() >= limit {
                break;
            }
            let context = record.context().for_tool_call(call.id.clone());
            running.start(with_context(context, answer(stage, record, next, tool)), cx);
            (next, last_runs_alone) = (next + 1, runs_alone);
        }
        if running.futures.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
}

struct Running<F> {
    futures: Vec<Pin<Box<F>>>,
    /// The box of a future that finished at once, which serves the next.
    spare: Option<Pin<Box<F>>>,
}

impl<F: Future<Output = ()>> Running<F> {
    fn poll(&mut self, cx: &mut Context<'_>) {
        self.futures.retain_mut(|future| future.as_mut().poll(cx).is_pending());
    }

    fn start(&mut self, future: F, cx: &mut Context<'_>) {
        let mut future = match self.spare.take() {
            Some(mut boxed) => {
                boxed.set(future);
                boxed
            }
            None => Box::pin(future),
        };
        match future.as_mut().poll(cx) {
            Poll::Ready(()) => self.spare = Some(future),
            Poll::Pending => self.futures.push(future),
        }
    }
}

async fn answer(stage: &Stage, record: &Record, index: usize, tool: Option<&Tool>) {
    let (context, call) = (record.context(), &record.open_tool_calls()[index]);
    if context.is_cancelled() {
        return;
    }
    context.parts().meter.add(Count::ToolCalls, 1);
    record.reporter.emit_tool(|| EventKind::ToolCall {
        id: call.id().to_owned(),
        name: call.name().to_owned(),
        arguments: call.arguments().to_owned(),
    });
    record.reporter.read().await;

    let running = run(stage, record, index, tool).instrument(trace::tool_span(call, context));
    let mut running = pin!(running);
    let output = match catch_future(running.as_mut()).await {
        Ok(Ok(None)) => return,
        Ok(Ok(Some(content))) => Ok(content),
        Ok(Err(error)) => Err(error),
        Err(panic) => Err(ToolError::panicked(panic)),
    };
    trace::record_tool(running.span(), &output, context);

    let limit = stage.agent.0.limits.max_tool_result_bytes;
    let (result, error) = match output {
        Ok(content) => (ToolResult::new(call, cut(content, limit)), None),
        Err(error) => (ToolResult::error(call, cut(error.model_text().into(), limit)), Some(error)),
    };
    record.reporter.emit_tool(|| result_event(&result, error));
    *record.open_calls[index].result.lock() = Some(result);
}

/// The tool's output, or `None` if the call was cancelled before the tool could start.
async fn run(
    stage: &Stage,
    record: &Record,
    index: usize,
    tool: Option<&Tool>,
) -> Result<Option<Content>, ToolError> {
    let tool = admit(stage, record, index, tool)?;
    let (context, call) = (record.context(), &record.open_tool_calls()[index]);
    let mut checked: Option<ToolCall> = None;
    for hook in context.hooks().iter().chain(&stage.earlier_hooks).chain(&stage.agent.0.hooks) {
        checked = Some(Box::pin(hook.check(checked.unwrap_or_else(|| call.clone()))).await?);
    }
    if context.is_cancelled() {
        return Ok(None);
    }
    record.open_calls[index].started.store(true, Relaxed);
    let call = checked.as_ref().unwrap_or(call);
    if let Some(effect) = tool.0.effect {
        stage.pending_effects.lock().push((index, effect, call.clone()));
    }
    let timeout = tool.0.timeout.as_ref().or(stage.agent.0.limits.tool_timeout.as_ref());
    NextTool { rest: &stage.agent.0.middleware, tool, timeout }.start(call).await.map(Some)
}

/// The tool, or why this call may not run at all.
fn admit<'a>(
    stage: &Stage,
    record: &Record,
    index: usize,
    tool: Option<&'a Tool>,
) -> Result<&'a Tool, ToolError> {
    let calls = record.open_tool_calls();
    let is_handoff = |tool: Option<&Tool>| {
        tool.is_some_and(|tool| matches!(tool.0.effect, Some(Effect::Handoff(_))))
    };
    let why = match (tool, record.finish()) {
        (_, Finish::Refused) => "not run: the reply was refused".to_owned(),
        // Even arguments that parse may be incomplete: some servers close the JSON themselves.
        (_, Finish::Length) if index + 1 == calls.len() => {
            "not run: the reply met the token limit and this call was cut off. Call it again with \
             shorter arguments."
                .to_owned()
        }
        (None, _) => {
            let names = Vec::from_iter(stage.tools().iter().map(Tool::name));
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            format!("there is no tool {:?} here. The tools are: {known}", calls[index].name())
        }
        _ if is_handoff(tool)
            && calls[..index].iter().any(|call| is_handoff(stage.tool(call.name()))) =>
        {
            "not run: only the first handoff of a turn counts".to_owned()
        }
        (Some(tool), _) => return Ok(tool),
    };
    Err(ToolError::message(why))
}

fn cut(mut content: Content, limit: usize) -> Content {
    let (whole, text) = (content.text.len(), &mut content.text);
    if whole > limit {
        let shown = &text[..text.floor_char_boundary(limit)];
        *text = format!("{shown}\n[cut: this is the first {} of {whole} bytes]", shown.len());
    }
    content
}
