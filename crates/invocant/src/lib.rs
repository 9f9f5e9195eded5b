//! Invocant runs LLM agents on any async executor, each call in a context of its own.
//!
//! Build an [`Agent`] from a [`Model`] and [`Tool`]s, and give a [`Runtime`] an [`Invocation`] of it.
//! Code inside the call reads its [`InvokeContext`]. However the call ends, its [`InvokeOutput`] or
//! [`InvokeError`] has a [`Conversation`] that can be sent again.
//!
//! ```
//! # #[cfg(all(feature = "smol", feature = "testing"))]
//! # smol::block_on(async {
//! use invocant::executor::SmolExecutor;
//! use invocant::testing::ScriptedModel;
//! use invocant::{Agent, Invocation, InvokeContext, InvokeStatus, Reply, Runtime, Tool, ToolError};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Order { id: u32 }
//!
//! let lookup = Tool::new("lookup", "Look up an order", |order: Order| async move {
//!     let customer = InvokeContext::current().session_id().to_owned();
//!     Ok::<_, ToolError>(format!("order {} of {customer} has shipped", order.id))
//! });
//! let model = ScriptedModel::new([Reply::tool_call("lookup", r#"{"id":7}"#), Reply::text("On its way.")]);
//! let agent = Agent::builder("support", model).system_prompt("You help customers.").tool(lookup).build()?;
//! let runtime = Runtime::builder().executor(SmolExecutor::global()).agent(agent).build()?;
//!
//! let output = runtime.invoke(Invocation::new("support", "Where is order 7?").session_id("alice")).await?;
//! assert_eq!((output.text(), output.metrics().tool_calls()), ("On its way.", 1));
//!
//! let next = Invocation::new("support", "And order 8?").conversation(output.into_conversation());
//! let handle = runtime.invoke_async(next);
//! handle.cancel();
//! assert_ne!(handle.status(), InvokeStatus::Running);
//! if let Err(error) = handle.await {
//!     assert_eq!(error.conversation().messages().len(), 5);
//! }
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```
//!
//! # Where things are
//!
//! The types that most programs need are at the root. The modules have the rest.
//!
//! | To | See |
//! |---|---|
//! | define an agent and call it | [`Agent`], [`Runtime`], [`Invocation`] |
//! | steer or cancel a call, or read its context | [`InvokeControl`], [`InvokeContext`] |
//! | give the model things to call | [`tool`], [`Skill`] |
//! | check input, or ask a person before a tool runs | [`guardrail`], [`Hook`], [`Answer`] |
//! | connect to a model, and set how it answers | `providers`, [`model`] |
//! | trim, limit or rewrite requests | [`middleware`] |
//! | read a conversation, or keep it | [`message`], [`store`] |
//! | count and limit spending | [`Metrics`], [`Budget`], [`cost`] |
//! | run on an executor, or from a workflow engine | [`executor`], [`engine`] |
//!
//! # Features
//!
//! None is on by default. Libraries can depend on `invocant-core` alone.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio`, `smol` | that [`executor`], and with a provider its HTTP transport |
//! | `wasm` | the executor for a browser or a worker, and with a provider `FetchTransport` |
//! | `openai`, `anthropic`, `gemini`, `bedrock` | those models, in `providers` |
//! | `aws-credentials`, `google-credentials` | those clouds' default credentials, for Bedrock and Vertex |
//! | `fs` | a workspace with file tools, and `SKILL.md` folders |
//! | `shell` | a tool that runs commands there, with approval or in a sandbox |
//! | `sqlite`, `postgres` | that [`store`] |
//! | `mcp` | MCP servers as tools |
//! | `mcp-oauth` | signing in to them by OAuth |
//! | `jsonschema` | checks of the patterns in schemas, and `JsonSchemaValidator` for their string formats |
//! | `acp` | serving an agent to an editor, over the Agent Client Protocol |
//! | `ui` | handlers for the AI SDK's `useChat` and for AG-UI |
//! | `testing` | a scripted model, simulated time, recorded exchanges and conformance suites |
//! | `anyhow` | `?` from a [`ToolError`] into `anyhow::Error` |
//! | `opentelemetry-0-33` | `RuntimeBuilder::meter`, and links between the traces of a call that is resumed |
//! | `reqwest-0-13` | `TokioTransport::from_client_builder` |
//! | `tokio-util-0-7` | a bridge to tokio-util's token, on `TokioExecutor` |
#![cfg_attr(docsrs, feature(doc_cfg))]

pub use invocant_core::*;

/// The executor trait, its adapters, and the clock that the current call runs on.
///
/// A program may run on tokio, on smol, in a browser or on no async runtime at all. To work on each,
/// Invocant takes its tasks and timers from an [`Executor`] that you give to the runtime. The features
/// `tokio`, `smol` and `wasm` each add one. Your own tools stay just as portable if they wait with
/// [`sleep`](executor::sleep), which follows the executor of the current call.
///
/// ```
/// # #[cfg(feature = "smol")] {
/// use invocant::Runtime;
/// use invocant::executor::SmolExecutor;
///
/// let runtime = Runtime::builder().executor(SmolExecutor::global()).build()?;
/// # }
/// # Ok::<_, invocant::BuildError>(())
/// ```
pub mod executor {
    pub use invocant_core::executor::*;
    pub use invocant_local::LocalScope;
    #[cfg(feature = "smol")]
    pub use invocant_smol::SmolExecutor;
    #[cfg(feature = "tokio")]
    pub use invocant_tokio::TokioExecutor;
    #[cfg(feature = "wasm")]
    pub use invocant_wasm::WasmExecutor;
}

/// Code around an agent's model requests and tool calls.
///
/// Some needs are the same whichever model or tool is used: staying within the context window,
/// surviving an outage, or hiding a secret. A [`Middleware`](middleware::Middleware) meets such a need in one place. It is
/// given each request or tool call together with the rest of the chain, a [`NextModel`](middleware::NextModel) or a
/// [`NextTool`](middleware::NextTool), and decides what to pass on and what to return. You can write your own, or use these:
///
/// | Middleware | Does |
/// |---|---|
/// | [`Window`](middleware::Window) | sends only the newest part of a long conversation |
/// | [`Summarize`](middleware::Summarize) | sends a summary in place of the oldest part |
/// | [`Fallback`](middleware::Fallback) | asks another model when the agent's has failed |
/// | [`ConcurrencyLimit`](middleware::ConcurrencyLimit), [`RateLimit`](middleware::RateLimit) | makes requests wait, so that they stay within a limit |
/// | [`RewriteText`](middleware::RewriteText) | changes what the model writes, even while it streams |
///
/// ```
/// # #[cfg(feature = "testing")] {
/// use invocant::middleware::{Fallback, RewriteText};
/// use invocant::{Agent, Invocation, ModelError, ModelErrorKind, Reply, Runtime};
/// use invocant::testing::ScriptedModel;
///
/// # futures::executor::block_on(async {
/// let broken = ScriptedModel::new([ModelError::new(ModelErrorKind::Quota, "no credit is left")]);
/// let spare = ScriptedModel::new([Reply::text("The password is hunter2.")]);
///
/// // The first middleware is outermost, so it also rewrites the fallback's reply.
/// let agent = Agent::builder("support", broken)
///     .middleware(RewriteText::new(|text| text.replace("hunter2", "***")))
///     .middleware(Fallback::new(spare))
///     .build()?;
/// let runtime = Runtime::builder().agent(agent).build()?;
///
/// let output = runtime.invoke(Invocation::new("support", "What is the password?")).await?;
/// assert_eq!(output.text(), "The password is ***.");
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap(); }
/// ```
pub mod middleware {
    pub use invocant_core::middleware::*;
    pub use invocant_middleware::*;
}

/// History and memory, kept by session.
///
/// A model remembers nothing between requests. Give the runtime a [`HistoryStore`](store::HistoryStore),
/// and calls with the same session id continue one conversation. A
/// [`MemoryStore`](store::MemoryStore) keeps facts that the model chooses to remember.
///
/// Each store here is both. [`InMemoryStore`](store::InMemoryStore) lasts as long as the process. The
/// feature `sqlite` adds a store for one machine, and `postgres` adds one for many replicas.
///
/// ```
/// use invocant::store::InMemoryStore;
/// use invocant::{Agent, Invocation, Model, Runtime};
///
/// async fn chat(model: impl Model) -> Result<(), Box<dyn std::error::Error>> {
///     let agent = Agent::builder("support", model).build()?;
///     let runtime = Runtime::builder().agent(agent).history(InMemoryStore::new()).build()?;
///
///     runtime.invoke(Invocation::new("support", "I am Ada.").session_id("ada")).await?;
///     let output = runtime.invoke(Invocation::new("support", "Who am I?").session_id("ada")).await?;
///     println!("{}", output.text());
///     Ok(())
/// }
/// ```
pub mod store {
    pub use invocant_core::store::*;
    #[cfg(feature = "postgres")]
    pub use invocant_postgres::{PostgresStore, PostgresStoreBuilder};
    #[cfg(feature = "sqlite")]
    pub use invocant_sqlite::{SqliteStore, SqliteStoreBuilder};

    pub use crate::memory_tools::memory_tools;
}

/// Tools: what a model can call.
///
/// A model can only write. To let it look something up or act, give its agent a [`Tool`], which is an
/// async function with a name and a description. The model is shown the JSON Schema of the function's
/// argument. If its arguments are wrong or the function fails, it is told and can try again.
///
/// ```
/// use invocant::{Tool, ToolError};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Order { id: u32 }
///
/// let lookup = Tool::new("lookup", "Look up an order", |order: Order| async move {
///     Ok::<_, ToolError>(format!("order {} has shipped", order.id))
/// });
/// ```
///
/// A tool runs only with arguments that fit its schema, including the parts that a Rust type cannot
/// express, such as a minimum. A schema with a `pattern` needs the feature `jsonschema`.
pub mod tool {
    pub use invocant_core::tool::*;
    #[cfg(feature = "jsonschema")]
    pub use invocant_jsonschema::JsonSchemaValidator;
}

#[cfg(feature = "acp")]
#[doc(inline)]
pub use invocant_acp as acp;
#[cfg(feature = "fs")]
#[doc(inline)]
pub use invocant_fs as fs;
#[cfg(feature = "mcp")]
#[doc(inline)]
pub use invocant_mcp as mcp;
#[cfg(feature = "shell")]
#[doc(inline)]
pub use invocant_shell as shell;
#[cfg(feature = "ui")]
#[doc(inline)]
pub use invocant_ui as ui;

/// Models that speak the providers' protocols, and the transports that carry them.
///
/// To reach a provider, a model needs that provider's protocol and an HTTP client that works on your
/// executor, which is its [`Transport`](providers::Transport). You name both. Neither is guessed from
/// features, because another crate in your program can turn a feature on.
///
/// ```no_run
/// # #[cfg(all(feature = "smol", feature = "openai"))]
/// # fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use invocant::Agent;
/// use invocant::providers::{self, SmolTransport};
///
/// let model = providers::model(SmolTransport::new()?, "openai/gpt-6.2-sol")?;
/// let agent = Agent::builder("support", model).build()?;
/// # Ok(()) }
/// ```
#[cfg(any(feature = "openai", feature = "anthropic", feature = "gemini", feature = "bedrock"))]
pub mod providers {
    pub use invocant_providers::*;

    #[cfg(feature = "wasm")]
    pub use crate::fetch::FetchTransport;
}

#[cfg(all(
    feature = "wasm",
    any(feature = "openai", feature = "anthropic", feature = "gemini", feature = "bedrock")
))]
mod fetch;
mod memory_tools;
#[cfg(feature = "testing")]
pub mod testing;
