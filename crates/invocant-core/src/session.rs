//! Reaching a session's call from any process, and recovering calls that nobody runs.
//!
//! A service's requests land on any of its replicas, and only one of those runs a given call.
//! [`Runtime::session`](crate::Runtime::session) gives a handle that stops, steers, answers and watches
//! that call wherever it is. The replicas share nothing but their [store](crate::store), which needs an
//! [inbox](crate::store::inbox). The shipped ones have it.
//!
//! ```
//! use invocant_core::store::InMemoryStore;
//! use invocant_core::{Agent, Invocation, Reply, Runtime};
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! let agent = Agent::builder("support", ScriptedModel::new([Reply::text("Hi."), Reply::text("It is paid.")])).build()?;
//! let store = InMemoryStore::new();
//! let here = Runtime::builder().agent(agent.clone()).history(store.clone()).build()?;
//! let there = Runtime::builder().agent(agent).history(store).build()?;
//!
//! here.invoke(Invocation::new("support", "Hello.").session_id("ada")).await?;
//! there.session("ada").note("Refund 7 was paid.").key("refund-7").await?;
//! let output = here.invoke(Invocation::new("support", "Any news?").session_id("ada")).await?;
//! assert!(output.conversation().messages()[3].is_note());
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

pub use crate::error::{SessionError, SessionErrorKind};
pub use crate::runtime::{AbandonedCall, Posting, SessionHandle, Update, Watch};
