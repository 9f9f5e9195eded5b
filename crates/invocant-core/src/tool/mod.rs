//! Tools: what a model can call.

mod output;
pub(crate) mod schema;
mod set;

use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use output::{Json, ToolOutput};
pub use set::Toolset;

use crate::BoxFuture;
use crate::error::{BuildError, BuildErrorKind, ToolError};
use crate::message::Content;

pub(crate) const MAX_NAME_LEN: usize = 64;

type Run = dyn Fn(&str) -> BoxFuture<'static, Result<Content, ToolError>> + Send + Sync;

/// A function that a model can call. Cloning it is cheap.
///
/// It runs inside the call's context and the call's own future. An error, a panic or a timeout
/// becomes a result that the model reads, and the call goes on. Cancelling the call drops the
/// tool's future.
///
/// ```
/// # use invocant_core::{Json, Tool, ToolError};
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Sum { a: i64, b: i64 }
///
/// let add = Tool::new("add", "Add two integers", |Sum { a, b }| async move {
///     a.checked_add(b).map(Json).ok_or_else(|| ToolError::message("the sum is too large"))
/// });
/// let sum = futures::executor::block_on(add.call(r#"{"a":17,"b":25}"#));
/// assert_eq!(sum.unwrap().text(), "42");
/// ```
#[derive(Clone)]
pub struct Tool(pub(crate) Arc<Definition>);

#[derive(Clone)]
pub(crate) struct Definition {
    name: String,
    description: String,
    schema: Value,
    schema_json: String,
    run: Arc<Run>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) sequential: bool,
    pub(crate) effect: Option<Effect>,
}

/// What the loop does once one of its own tools has succeeded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// Switches to the agent at this index of the current agent's handoffs.
    Handoff(usize),
    LoadSkill,
}

impl Tool {
    /// A tool whose schema comes from its argument's type: a struct, or `()` for no arguments.
    ///
    /// The name must be 1 to 64 ASCII letters, digits, `_` or `-`. Building the agent checks that.
    pub fn new<A, O, F, Fut>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: F,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        O: Into<ToolOutput>,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        Self::with_schema(name, description, schema::of::<A>(), run)
    }

    /// A tool whose JSON Schema is known only at run time. The arguments are checked by parsing
    /// them as `A`, which may be a `serde_json::Value`, and not against the schema.
    pub fn with_schema<A, O, F, Fut>(
        name: impl Into<String>,
        description: impl Into<String>,
        mut schema: Value,
        run: F,
    ) -> Self
    where
        A: DeserializeOwned,
        O: Into<ToolOutput>,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let takes_nothing = schema["type"] == "null";
        if takes_nothing {
            schema = json!({});
        }
        schema::complete_object(&mut schema);
        let run: Arc<Run> = Arc::new(move |arguments| match parse(arguments, takes_nothing) {
            Ok(arguments) => Box::pin(output::Converted { future: run(arguments) }),
            Err(error) => Box::pin(ready(Err(error))),
        });
        Self(Arc::new(Definition {
            name: name.into(),
            description: description.into(),
            schema_json: schema.to_string(),
            schema,
            run,
            timeout: None,
            sequential: false,
            effect: None,
        }))
    }

    /// Limits how long each run may take, in place of the agent's
    /// [`tool_timeout`](crate::AgentBuilder::tool_timeout). Time in hooks does not count.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        Arc::make_mut(&mut self.0).timeout = Some(timeout);
        self
    }

    /// Runs this tool alone: after the turn's earlier calls have finished, and before its later ones.
    #[must_use]
    pub fn sequential(mut self) -> Self {
        Arc::make_mut(&mut self.0).sequential = true;
        self
    }

    /// The name that the model calls it by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the model is told that it does.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The JSON Schema of its arguments.
    pub fn schema(&self) -> &Value {
        &self.0.schema
    }

    /// [`schema`](Self::schema) as JSON text, prepared once.
    pub fn schema_json(&self) -> &str {
        &self.0.schema_json
    }

    /// Runs the tool directly, as a test would: with no hooks, middleware or timeout, and in
    /// whichever context the future is polled.
    pub async fn call(&self, arguments: &str) -> Result<Content, ToolError> {
        self.start(arguments).await
    }

    pub(crate) fn start(&self, arguments: &str) -> BoxFuture<'static, Result<Content, ToolError>> {
        (self.0.run)(arguments)
    }

    pub(crate) fn with_effect(mut self, effect: Effect) -> Self {
        Arc::make_mut(&mut self.0).effect = Some(effect);
        self
    }

    /// Checks that providers would accept these tools together.
    pub(crate) fn check_all(tools: &[Self]) -> Result<(), BuildError> {
        tools.iter().enumerate().try_for_each(|(index, tool)| tool.check(&tools[..index]))
    }

    fn check(&self, others: &[Self]) -> Result<(), BuildError> {
        let name = self.name();
        let (kind, why) = if !(1..=MAX_NAME_LEN).contains(&name.len())
            || !name.chars().all(fits_name)
        {
            (
                BuildErrorKind::InvalidTool,
                "its name must be 1 to 64 ASCII letters, digits, `_` or `-`",
            )
        } else if self.schema()["type"] != "object" {
            (BuildErrorKind::InvalidTool, "its arguments must be an object: take a struct, or `()`")
        } else if others.iter().any(|other| other.name() == name) {
            (BuildErrorKind::Duplicate, "another tool has that name: rename one of them")
        } else {
            return Ok(());
        };
        Err(BuildError::new(kind, format!("the tool {name:?} cannot be used: {why}")))
    }
}

pub(crate) fn fits_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

fn parse<A: DeserializeOwned>(arguments: &str, takes_nothing: bool) -> Result<A, ToolError> {
    let parsed = if takes_nothing {
        schema::parse_object::<serde::de::IgnoredAny>(arguments).and_then(|_| schema::parse("null"))
    } else {
        schema::parse_object(arguments)
    };
    parsed.map_err(|why| {
        ToolError::message(format!(
            "invalid arguments: {why}. Correct them and call the tool again."
        ))
    })
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.name()).finish()
    }
}
