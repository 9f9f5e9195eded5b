//! The log of a conversation, and the state that follows from it.
//!
//! A call may have to go on in another process, days later, so nothing that it needs can live only
//! in its future. It writes down what happens instead:
//!
//! - An *entry* is a [`Message`](crate::Message), or a [`Fact`] about the call, such as "this tool
//!   has started".
//! - A [`Conversation`] holds the entries in order. A store holds the same entries, one to a row.
//! - The [`State`] is what the entries add up to. It takes one entry at a time and says what comes
//!   [`Next`]. It does no I/O, so a live call and a resumed one reach it by the same code.
//! - A [`Command`] is what an invocation asks. [`decide`] turns one into entries, or refuses it.
//! - A *batch* is the tool calls of one reply. It is open until each has its result.
//! - A *child's* log is a log like any other, whose entries are inside facts of its parent's.
//! - A [`Cut`] says which part of a long conversation the model still sees.
//!
//! The serde form of all of this is a stored format, which `docs/format.md` describes.

mod answer_form;
mod batch;
mod call_record;
pub(crate) mod child_report;
mod command;
mod conversation;
mod cut;
mod decide;
mod entry;
mod fact;
mod files;
mod item;
pub(crate) mod key;
mod pending;
mod state;
mod stored;
mod tool_filter;
mod transcript;
mod tree;
mod view;
mod waiting;

pub(crate) use batch::{Approval, Progress, Slot};
pub(crate) use call_record::{
    AccountList, AgentRecord, CallRecord, CallSetup, Cause, HookSource, OutputRecord, TurnRecord,
};
pub(crate) use command::{Command, Decision, EngineTurn, Past, Request, Then};
pub use conversation::Conversation;
pub(crate) use conversation::Damage;
pub(crate) use cut::{Cut, Shortened};
pub(crate) use decide::{
    call_before, decide, end_dropped, invalid_answer, is_logged, recorded_answer, suspended,
    take_posted, withdrawal,
};
pub use entry::{Entry, SessionStatus};
pub(crate) use fact::{
    BackgroundRecord, BatchId, Checkpoint, ChildRecord, Fact, Kind, LoadedSkill, PlacedFact,
    Prompted, Status, in_order,
};
pub(crate) use files::files_of;
pub(crate) use item::{Attempt, Item};
pub(crate) use pending::Verdict;
pub use pending::{Answer, Pending};
pub(crate) use state::{Child, Next, State};
pub use stored::Log;
pub(crate) use tool_filter::ToolFilter;
pub use transcript::Transcript;
pub use view::{CallInfo, Ending, EntryView};
