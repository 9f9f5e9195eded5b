//! Files for Invocant's calls: a [`Workspace`] with its [`tools`] and [`search_tools`], and
//! [`load_skills`].
//!
//! ```
//! use invocant_core::{Agent, Invocation, Reply, Runtime};
//! use invocant_fs::{Workspace, WorkspaceExt};
//! use invocant_testing::ScriptedModel;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! let write = Reply::tool_call("write_file", r#"{"path":"notes.txt","content":"milk"}"#);
//! let model = ScriptedModel::new([write, Reply::text("Noted.")]);
//! let agent = Agent::builder("clerk", model).tools(invocant_fs::tools()).build()?;
//! let runtime = Runtime::builder().agent(agent).build()?;
//!
//! let call = Invocation::new("clerk", "Note: milk").workspace(Workspace::open(folder)?);
//! futures::executor::block_on(runtime.invoke(call))?;
//! assert_eq!(std::fs::read_to_string(folder.join("notes.txt"))?, "milk");
//! # Ok(()) }
//! ```

// Imports run down this list and never up it.
mod skills;

mod tools;

mod walk;

mod workspace;

pub use skills::{LoadedSkills, SkillProblem, load_skills};
pub use tools::{search_tools, tools};
pub use workspace::{Workspace, WorkspaceExt};
