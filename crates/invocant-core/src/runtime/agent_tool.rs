use std::future::ready;
use std::sync::Arc;

use invocant_context::{InvokeContext, InvokeStatus};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Runtime};
use crate::agent::Agent;
use crate::agent::builtin::{leave_order, tool_name};
use crate::call::{InvokeError, InvokeOutput};
use crate::error::{InvokeErrorKind, ModelErrorKind, ToolError};
use crate::log::child_report::{background_name, last_steps};
use crate::message::Finish;
use crate::tool::Tool;
use crate::tool_state;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The task, with all that the agent needs: it sees nothing else of this conversation.
    input: String,
}

impl Agent {
    /// A tool, named and described as this agent is, that runs it as a
    /// [child](Invocation::child_of) on one argument, `input`, and returns its answer.
    ///
    /// If the child fails, declines or is cut off by its token limit, the parent gets a tool error
    /// and goes on. A failure's source is the child's [`InvokeError`](crate::InvokeError), with its
    /// conversation. The child's steps are saved with the parent's, so after an answer, a kill
    /// or a shutdown it goes on where it stopped.
    pub fn as_tool(&self) -> Tool {
        let agent = self.clone();
        Tool::new(tool_name("", self.id()), self.description(), move |Arguments { input }| {
            let child = InvokeContext::try_current().zip(Runtime::try_current()).map(
                |(parent, runtime)| {
                    runtime.invoke(Invocation::new(&agent, input).child_of(&parent))
                },
            );
            async move {
                let child = child.ok_or("an agent runs as a tool only inside a call")?;
                let control = child.control();
                match child.await {
                    Ok(_) if control.status() == InvokeStatus::Yielded => {
                        Err(ToolError::message("the agent goes on in the next turn"))
                    }
                    Ok(output) => answer(&output),
                    Err(error) => {
                        let steps = last_steps(error.conversation().messages());
                        Err(ToolError::message(format!("{}{steps}", explain(&error)))
                            .with_source(error))
                    }
                }
            }
        })
        .running(Arc::new(self.clone()))
    }

    /// Like [`as_tool`](Self::as_tool), but the tool returns an id at once and the child works in the
    /// background. A call can have 32 such children at a time.
    ///
    /// The parent's model also gets `wait_for_agents`, `steer_agent` and `stop_agent`. A child's answer
    /// passes the parent's tool middleware, and enters as marked data before the next request. The call
    /// ends only when its children have. A [timeout](Tool::timeout) on this tool limits the child.
    ///
    /// A steering message cuts a wait for the children short, and a tool that ends the call stops them. The
    /// call suspends only when no child can run. A new message then ends them, and the model is told what
    /// they had done.
    pub fn as_background_tool(&self) -> Tool {
        let name = tool_name("", self.id());
        let description = format!("{} (It works in the background.)", self.description());
        let own_name = name.clone();
        let start = move |Arguments { input }| {
            let context = InvokeContext::try_current();
            let id = context.as_ref().and_then(|context| tool_state::child_id(context)?.get());
            let name = background_name(&own_name, id.copied().unwrap_or_default());
            ready(
                leave_order(input).map(|()| format!("Started as {name}. Its result will follow.")),
            )
        };
        Tool::new(name, description.trim_start(), start).idempotent().starting(self.as_tool())
    }
}

/// The child's answer, unless the parent would wrongly take it for a whole one.
fn answer(output: &InvokeOutput) -> Result<String, ToolError> {
    let text = output.text();
    let why = match output.finish() {
        Finish::Length => {
            "the agent's answer was cut off by its token limit: ask for a shorter one"
        }
        Finish::Refused => "the agent declined the task",
        Finish::Other { reason } => {
            return Ok(format!("{text}\n[the agent's model stopped with: {reason}]"));
        }
        _ if text.trim().is_empty() => return Ok("the agent has ended, and wrote no answer".into()),
        _ => return Ok(text.to_owned()),
    };
    Err(ToolError::message(match text {
        "" => why.to_owned(),
        _ => format!("{why}. It wrote:\n{text}"),
    }))
}

fn explain(error: &InvokeError) -> &'static str {
    let is_unusable =
        error.model_error().is_some_and(|it| it.kind() == ModelErrorKind::InvalidReply);
    match error.kind() {
        _ if is_unusable => {
            "the agent's model gave no usable answer, as when its reasoning takes all its tokens"
        }
        InvokeErrorKind::Cancelled => "the agent was cancelled",
        InvokeErrorKind::Timeout => "the agent timed out",
        InvokeErrorKind::Budget => "the agent's budget is spent",
        InvokeErrorKind::MaxTurns => "the agent ran out of turns: give it a smaller task",
        InvokeErrorKind::MaxDepth => "agents are nested too deep: do the task yourself",
        InvokeErrorKind::InvalidInput => "the input is blank: say what the agent should do",
        _ => "the agent failed",
    }
}
