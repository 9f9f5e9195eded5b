//! Tools: what a model can call.
//!
//! A model can only write. To let it look something up or act, give its agent a [`Tool`], which is an
//! async function with a name and a description. The model is shown the JSON Schema of the function's
//! argument. When it calls the tool, the loop parses the arguments, runs the function and sends the
//! result back. If the arguments are wrong or the function fails, the model is told and can try again.
//!
//! ```
//! use invocant_core::{Agent, Invocation, Reply, Runtime, Tool, ToolError};
//! use invocant_testing::ScriptedModel;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Order { id: u32 }
//!
//! # futures::executor::block_on(async {
//! let lookup = Tool::new("lookup", "Look up an order", |order: Order| async move {
//!     Ok::<_, ToolError>(format!("order {} has shipped", order.id))
//! });
//! let script = [Reply::tool_call("lookup", r#"{"id":7}"#), Reply::text("On its way.")];
//! let agent = Agent::builder("support", ScriptedModel::new(script)).tool(lookup).build()?;
//! let runtime = Runtime::builder().agent(agent).build()?;
//!
//! let output = runtime.invoke(Invocation::new("support", "Where is order 7?")).await?;
//! assert_eq!(output.conversation().messages()[2].text(), "order 7 has shipped");
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```
//!
//! A tool can return text, [`Json`] or anything else that is [`IntoToolOutput`]. A [`Toolset`] holds
//! tools that change while agents use them. A tool runs only with arguments that fit its schema,
//! including the parts that a Rust type cannot express, such as a minimum.

mod arguments;
mod check;
mod function;
mod index;
mod options;
mod output;
pub(crate) mod schema;
mod set;
mod validator;

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use invocant_context::unwind::Contained;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) use arguments::{invalid_arguments, unwrap_arguments};
pub(crate) use check::{Checker, is_same_json};
pub(crate) use index::NameIndex;
pub use invocant_context::ToolAnnotations;
pub use output::{IntoToolOutput, Json};
pub use set::Toolset;
pub(crate) use validator::validate;
pub use validator::{Candidate, Validator};

use crate::BoxFuture;
use crate::error::{BuildError, BuildErrorKind, ToolError};
use crate::message::Content;

pub(crate) const MAX_NAME_LEN: usize = 64;

type Preview = dyn Fn(&str) -> BoxFuture<'static, Result<Value, ToolError>> + Send + Sync;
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
///
/// # Schemas and serde
///
/// Arguments are held to the schema, though a Rust type may read more than its derived schema says.
///
/// | The value has | What happens |
/// |---|---|
/// | a property twice | It is refused. |
/// | null for a field that is not required | It passes. |
/// | a field's `#[serde(alias)]`, or a number in quotes | It is held to the field's bounds. |
/// | a field's alias inside an untagged enum, a variant's alias, or a tag that only `#[serde(other)]` takes | It is refused, unless it fits a looser form of the schema. |
/// | the shape of several forms, as with an untagged variant or a flattened `Option` | It is held to the bounds of the first, which serde reads. |
/// | an unlisted property in a flattened `Option`, or in a variant with a looser one after it | It may be an alias, so it is refused if it breaks a bound of a missing field. |
/// | a number for an `f32` | It is compared as an `f32`. Other numbers are compared with all their digits. |
///
/// serde does not say which variant it has read. So a value can escape a variant's bounds where
/// another form takes it too, and the schema misjudges which is read. That needs a variant's alias,
/// an array for a struct, a field's alias that is another field's name, a `Vec` with
/// `length(equal)`, two variants that are both strings, or a type that reads other values than its
/// schema has. Use a tagged enum there, with no untagged variant. A schema given to
/// [`with_schema`](Self::with_schema) is taken as written, so a value may fit any form of its
/// `anyOf`.
///
/// A map with integer keys, a `Decimal` and a semver `Version` have patterns that are checked
/// without the feature `jsonschema`.
///
/// The model is shown the properties in the order of the struct's fields. In a nested struct, a
/// field with `skip_serializing_if` comes last. A schema from a `serde_json::Value` follows its
/// `required` list.
#[derive(Clone)]
pub struct Tool(pub(crate) Arc<Definition>);

#[derive(Clone)]
pub(crate) struct Definition {
    name: String,
    description: String,
    schema: Value,
    schema_json: String,
    /// `None` for a tool that runs elsewhere.
    run: Option<Arc<Run>>,
    /// Parses arguments as the tool would, and runs nothing.
    parse: fn(&str, bool) -> Result<(), String>,
    /// `None` if the tool reads no arguments, or is one of the loop's own.
    checker: Option<Arc<Checker>>,
    /// Whether a Rust type gives the arguments a shape, which a `serde_json::Value` does not.
    is_typed: bool,
    checks_own_patterns: bool,
    takes_nothing: bool,
    annotations: ToolAnnotations,
    pub(crate) timeout: Option<Duration>,
    pub(crate) sequential: bool,
    pub(crate) needs_approval: bool,
    pub(crate) is_idempotent: bool,
    pub(crate) ends_call: bool,
    pub(crate) is_deferred: bool,
    pub(crate) is_polling: bool,
    /// The `Agent` that it runs as a child. It does nothing else, and so can run again to resume that.
    pub(crate) agent: Option<Arc<dyn Any + Send + Sync>>,
    /// In a tool that starts a background child, the tool that runs that child.
    pub(crate) background: Option<Tool>,
    pub(crate) effect: Option<Effect>,
    pub(crate) preview: Option<Arc<Preview>>,
}

/// Which of the loop's own tools this is. The loop does a part of their work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// Switches to the agent at this index of the current agent's handoffs.
    Handoff(usize),
    LoadSkill,
    ReadSkillFile,
    CallDeferred,
    WaitForChildren,
    SteerChild,
    StopChild,
}

impl Tool {
    /// A tool whose schema comes from its argument's type: a struct, or `()` for no arguments.
    ///
    /// The name must be 1 to 64 ASCII letters, digits, `_` or `-`. Building the agent checks that,
    /// and refuses a schema that has a `pattern` unless the feature `jsonschema` is on.
    ///
    /// `run` returns a `Result` with a [`ToolError`], so `?` and `Ok(..)` need no annotation. For
    /// any other output, or an `async move` closure with captures, use [`from_fn`](Self::from_fn).
    pub fn new<A, O, F, Fut>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: F,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        O: IntoToolOutput,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        Self::built_in(name, description, schema::of::<A>(), run).derived_from::<A>()
    }

    /// A tool whose JSON Schema is known only at run time. The arguments are held to the schema,
    /// and then parsed as `A`, which may be a `serde_json::Value`.
    ///
    /// Building the agent fails if the schema is not valid, or has a `$ref` to another document.
    pub fn with_schema<A, O, F, Fut>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        run: F,
    ) -> Self
    where
        A: DeserializeOwned,
        O: IntoToolOutput,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        Self::built_in(name, description, schema, run).with(|tool| {
            tool.checker =
                (!tool.takes_nothing).then(|| Checker::hand_written(&tool.schema).into());
            tool.is_typed = schema::is_struct::<A>();
        })
    }

    /// One of the loop's own tools. These are made for each call, and check their own arguments.
    pub(crate) fn built_in<A, O, F, Fut>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        run: F,
    ) -> Self
    where
        A: DeserializeOwned,
        O: IntoToolOutput,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let mut definition = Definition::new::<A>(name.into(), description.into(), schema);
        let (takes_nothing, run) = (definition.takes_nothing, Contained::new(run));
        definition.run = Some(Arc::new(move |json| match arguments::parse(json, takes_nothing) {
            Ok(arguments) => Box::pin(output::Converted { future: run(arguments) }),
            Err(why) => Box::pin(ready(Err(invalid_arguments(why)))),
        }));
        Self(Arc::new(definition))
    }

    /// A tool that runs elsewhere, such as in a browser, with arguments of the type `A`.
    ///
    /// When the model calls it the call suspends, and goes on with the [`Answer`](crate::Answer)
    /// that has its result. Its hooks run before the request is shown and again before the result
    /// is taken, and middleware sees the result as it sees any other.
    ///
    /// ```
    /// # use invocant_core::Tool;
    /// let locate = Tool::external::<()>("locate", "Ask the browser where the user is");
    /// ```
    pub fn external<A: DeserializeOwned + JsonSchema>(
        name: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        let definition = Definition::new::<A>(name.into(), description.into(), schema::of::<A>());
        Self(Arc::new(definition)).derived_from::<A>()
    }

    fn derived_from<A: DeserializeOwned + JsonSchema>(self) -> Self {
        self.with(|tool| {
            tool.checker = (!tool.takes_nothing).then(|| Checker::new(&tool.schema).into());
            tool.schema_json = schema::text_of::<A>(&tool.schema);
            tool.is_typed = true;
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Definition)) -> Self {
        change(Arc::make_mut(&mut self.0));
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

    /// What it says of its own effects.
    pub fn annotations(&self) -> &ToolAnnotations {
        &self.0.annotations
    }

    /// Runs the tool directly, as a test would: with no hooks, approval, middleware or timeout, and
    /// in whichever context the future is polled. The arguments must still fit the schema. An
    /// [external](Self::external) tool fails.
    pub async fn call(&self, arguments: &str) -> Result<Content, ToolError> {
        self.start(arguments).await
    }

    pub(crate) fn start(&self, arguments: &str) -> BoxFuture<'static, Result<Content, ToolError>> {
        // The check is here so that it also holds for arguments that a middleware has changed.
        let error = match (&self.0.run, self.check_schema(arguments)) {
            (Some(run), Ok(())) => return run(arguments),
            // The type's own complaint comes first, since it lists fields and variants.
            (Some(_), Err(why)) => invalid_arguments(self.parse(arguments).err().unwrap_or(why)),
            (None, _) => ToolError::message("this tool runs elsewhere"),
        };
        Box::pin(ready(Err(error)))
    }

    pub(crate) fn is_external(&self) -> bool {
        self.0.run.is_none()
    }

    /// Checks the arguments as a run would, and runs nothing.
    pub(crate) fn check_arguments(&self, arguments: &str) -> Result<(), String> {
        self.parse(arguments).and_then(|()| self.check_schema(arguments))
    }

    /// A model's arguments with their slips put right, if they have any whose meaning is plain.
    pub(crate) fn mend_arguments(&self, arguments: &str) -> Option<String> {
        self.0.checker.as_ref()?.mend(arguments, |text| self.check_arguments(text).is_ok())
    }

    fn parse(&self, arguments: &str) -> Result<(), String> {
        (self.0.parse)(arguments, self.0.takes_nothing)
    }

    fn check_schema(&self, arguments: &str) -> Result<(), String> {
        let Some(checker) = &self.0.checker else { return Ok(()) };
        if let Some(flaw) = self.schema_flaw() {
            return Err(format!("the tool cannot check them, since {flaw}"));
        }
        let parse = |arguments: &str| self.parse(arguments);
        checker.check(arguments, self.0.is_typed.then_some(&parse))
    }

    /// Why its arguments cannot be held to its schema, if they cannot.
    pub(crate) fn schema_flaw(&self) -> Option<&str> {
        self.0.checker.as_ref()?.flaw(!self.0.checks_own_patterns)
    }

    /// This tool, with `output` in place of running.
    pub(crate) fn returning(&self, output: Result<Content, ToolError>) -> Self {
        let run: Arc<Run> = Arc::new(move |_| Box::pin(ready(output.clone())));
        self.clone().with(|tool| (tool.run, tool.checker) = (Some(run), None))
    }

    pub(crate) fn with_effect(self, effect: Effect) -> Self {
        self.with(|tool| tool.effect = Some(effect))
    }

    pub(crate) fn running(self, agent: Arc<dyn Any + Send + Sync>) -> Self {
        self.with(|tool| tool.agent = Some(agent))
    }

    pub(crate) fn starting(self, child: Self) -> Self {
        self.with(|tool| (tool.agent, tool.background) = (child.0.agent.clone(), Some(child)))
    }

    /// Checks that providers would accept these tools together.
    pub(crate) fn check_all(tools: &[Self]) -> Result<(), BuildError> {
        let mut names = BTreeSet::new();
        tools.iter().try_for_each(|tool| tool.check(names.insert(tool.name())))
    }

    fn check(&self, is_name_free: bool) -> Result<(), BuildError> {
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
        } else if !is_name_free {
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

impl Definition {
    fn new<A: DeserializeOwned>(name: String, description: String, mut schema: Value) -> Self {
        let takes_nothing = schema["type"] == "null";
        if takes_nothing {
            schema = json!({});
        }
        schema::complete_object(&mut schema);
        Self {
            name,
            description,
            schema_json: schema::text(&schema),
            schema,
            run: None,
            checker: None,
            is_typed: false,
            checks_own_patterns: false,
            parse: |json, takes_nothing| arguments::parse::<A>(json, takes_nothing).map(drop),
            takes_nothing,
            annotations: ToolAnnotations::new(),
            timeout: None,
            sequential: false,
            needs_approval: false,
            is_idempotent: false,
            ends_call: false,
            is_deferred: false,
            is_polling: false,
            agent: None,
            background: None,
            effect: None,
            preview: None,
        }
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.name()).finish()
    }
}
