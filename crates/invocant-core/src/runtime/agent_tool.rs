use std::sync::Arc;

use invocant_context::InvokeContext;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Runtime};
use crate::agent::Agent;
use crate::agent::builtin::tool_name;
use crate::call::{InvokeError, InvokeOutput};
use crate::error::{InvokeErrorKind, ModelErrorKind, ToolError};
use crate::message::Finish;
use crate::tool::Tool;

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
    /// conversation. If the child suspends, so does the parent, and the answer resumes the child
    /// where it stopped.
    pub fn as_tool(&self) -> Tool {
        let agent = self.clone();
        Tool::new(tool_name("", self.id()), self.description(), move |Arguments { input }| {
            let child = InvokeContext::try_current().zip(Runtime::try_current()).map(
                |(parent, runtime)| {
                    runtime.invoke(Invocation::new(&agent, input).child_of(&parent))
                },
            );
            async move {
                match child.ok_or("an agent runs as a tool only inside a call")?.await {
                    Ok(output) => answer(&output),
                    Err(error) => Err(ToolError::message(explain(&error)).with_source(error)),
                }
            }
        })
        .running(Arc::new(self.clone()))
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
