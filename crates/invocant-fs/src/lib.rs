//! Files for Invocant's calls.
//!
//! An agent that works with files must not reach every file that your process can. A [`Workspace`] is
//! one directory that the file tools cannot leave, and each call can have its own. [`tools`] lets the
//! model read, write, edit and list the files there, and [`search_tools`] lets it search them.
//! [`load_skills`] reads skills from folders that have a `SKILL.md`, and [`load_instructions`] reads
//! a project's `AGENTS.md`.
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
mod instructions;
mod skills;

mod tools;

mod text;
mod walk;

mod workspace;

pub use instructions::load_instructions;
pub use skills::{LoadedSkills, SkillProblem, load_skills};
pub use tools::{search_tools, tools};
pub use workspace::{Workspace, WorkspaceExt};
