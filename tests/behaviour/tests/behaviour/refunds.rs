//! A refund that needs approval, for the tests of calls that wait.

use crate::prelude::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Refund {
    pub euros: u32,
}

/// Logs the euros of each run.
pub fn refund(paid: &Log<u32>) -> Tool {
    let paid = paid.clone();
    Tool::new("refund", "", move |Refund { euros }| {
        paid.push(euros);
        ready(Ok(format!("paid {euros}")))
    })
}

pub fn refund_of(euros: u32) -> ToolCall {
    ToolCall::new("", "refund", &json!({ "euros": euros }).to_string())
}

pub fn asking(calls: impl IntoIterator<Item = ToolCall>) -> Reply {
    Reply::default().with_tool_calls(calls).with_usage(Usage::new(10, 5))
}

pub fn billing(first: Reply, paid: &Log<u32>) -> AgentBuilder {
    agent(script![first, done(), Reply::text("Again.")])
        .tools([refund(paid).needs_approval(), named("a")])
}

pub fn resume() -> Invocation {
    Invocation::resume("agent")
}

pub fn approve(id: &str) -> Invocation {
    resume().answer(id, Answer::approve())
}

/// The ids that a suspended call waits under.
#[track_caller]
pub fn waiting<T>(outcome: Outcome<T>) -> Vec<String> {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Suspended, "{error}");
    assert_eq!(error.conversation().pending(), error.pending());
    error.pending().iter().map(|pending| pending.id().to_owned()).collect()
}
