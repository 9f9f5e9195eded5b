//! The plain values that pass through a context: what its queues hold, and what its hooks see.

mod annotations;
mod attachment;
mod content;
mod file;
mod opaque;
mod strict_json;
mod tool_answer;
mod tool_call;
mod tool_error;

pub use annotations::ToolAnnotations;
pub use attachment::{Audio, Document, Image};
pub use content::Content;
pub use file::File;
pub use opaque::Opaque;
pub use tool_answer::ToolAnswer;
pub use tool_call::ToolCall;
pub use tool_error::ToolError;
