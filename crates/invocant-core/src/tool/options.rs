//! How the loop treats a tool.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use invocant_context::ToolAnnotations;

use invocant_context::unwind::Contained;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Tool, arguments};
use crate::error::ToolError;

impl Tool {
    /// Limits how long each run may take, in place of the agent's
    /// [`tool_timeout`](crate::AgentBuilder::tool_timeout). Time in hooks does not count, and a
    /// pause of a stream's reader costs it a sixteenth of the limit at most.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|tool| tool.timeout = Some(timeout))
    }

    /// Runs this tool alone: after the turn's earlier calls have finished, and before its later
    /// ones. That order also holds when one of them waits for an answer.
    #[must_use]
    pub fn sequential(self) -> Self {
        self.with(|tool| tool.sequential = true)
    }

    /// Suspends the call before each run, until someone [answers](crate::Invocation::answer). To
    /// ask only about some calls, use a hook with [`Decision::ask`](crate::Decision::ask).
    #[must_use]
    pub fn needs_approval(self) -> Self {
        self.with(|tool| tool.needs_approval = true)
    }

    /// Gives each request for approval a [preview](crate::Pending::preview) of what the tool would do,
    /// such as a diff. One of over 256 KiB as JSON is left out.
    ///
    /// `preview` runs after the hooks, and only if someone is about to be asked. It must change nothing.
    /// If it fails, the model reads that error and nobody is asked.
    #[must_use]
    pub fn with_preview<A, F, Fut>(self, preview: F) -> Self
    where
        A: DeserializeOwned,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        let (takes_nothing, preview) = (self.0.takes_nothing, Contained::new(preview));
        self.with(|tool| {
            tool.preview =
                Some(Arc::new(move |json| match arguments::parse(json, takes_nothing) {
                    Ok(arguments) => Box::pin(preview(arguments)),
                    Err(why) => Box::pin(ready(Err(arguments::invalid_arguments(why)))),
                }));
        })
    }

    /// Promises that running the tool again does no harm, as long as it has the same
    /// [`idempotency_key`](crate::InvokeContext::idempotency_key).
    ///
    /// If its call is killed or stopped while it runs, the call that resumes runs it again, up to
    /// three starts in all. Any other tool would read "interrupted, may have taken effect". It also
    /// lets a [child](crate::Invocation::child_of) that the tool starts wait for an answer and go on after
    /// a kill, since that runs the tool again. A start in which a child got further is not counted.
    ///
    /// A start that a shutdown cut short is not counted either. If a new message comes first, the tool
    /// runs again after a kill, but not after a cancel or a timeout.
    #[must_use]
    pub fn idempotent(self) -> Self {
        self.with(|tool| tool.is_idempotent = true)
    }

    /// Lets the model call the tool again and again with the same arguments and the same result, as
    /// when it waits for a job or turns a page.
    ///
    /// Otherwise the model is told so the third time, and at the fifth the call ends as it does at
    /// [`max_turns`](crate::AgentBuilder::max_turns).
    #[must_use]
    pub fn polling(self) -> Self {
        self.with(|tool| tool.is_polling = true)
    }

    /// Makes the tool's result the call's answer, with no further request to the model. The turn's
    /// other tools finish first. If the tool fails, the model reads the error and goes on.
    ///
    /// A structured call parses the result as it would a reply.
    #[must_use]
    pub fn ends_call(self) -> Self {
        self.with(|tool| tool.ends_call = true)
    }

    /// Keeps the tool out of the request until the model needs it, which pays off with dozens of
    /// tools.
    ///
    /// An agent that has such tools gets two more: `search_tools` describes the ones that fit a
    /// query, and `call_tool` calls one. Hooks, filters, approvals and tool events see the real
    /// tool's name and arguments.
    #[must_use]
    pub fn deferred(self) -> Self {
        self.with(|tool| tool.is_deferred = true)
    }

    /// Promises that the tool checks the patterns in its schema itself, as an MCP server does. It
    /// can then be used without the feature `jsonschema`, or with a pattern in another dialect. The
    /// rest of its schema is checked as usual.
    #[must_use]
    pub fn checks_own_patterns(self) -> Self {
        self.with(|tool| tool.checks_own_patterns = true)
    }

    /// Says what the tool does, for [hooks](crate::InvokeContext::tool_annotations).
    #[must_use]
    pub fn with_annotations(self, annotations: ToolAnnotations) -> Self {
        self.with(|tool| tool.annotations = annotations)
    }

    /// Marks one of our own tools as changing nothing outside its call.
    pub(crate) fn read_only(self) -> Self {
        self.with_annotations(ToolAnnotations::new().with_read_only(true).with_open_world(false))
    }
}
