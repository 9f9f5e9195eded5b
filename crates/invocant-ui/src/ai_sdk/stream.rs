//! Writes a turn as chunks of one message.

use std::mem;

use invocant_core::Finish;
use serde_json::{Value, json};

use super::parts;
use crate::body::Frames;
use crate::cursor::{Block, Change, Cursor, Encoder, ToolChange};
use crate::turn::{End, ToolState, ToolUse, Turn};

pub(crate) struct Stream {
    /// How many items the client has of the message that this response adds to.
    continues: usize,
    has_started: bool,
}

impl Stream {
    pub(crate) fn new(continues: usize) -> Self {
        Self { continues, has_started: false }
    }

    /// The client shows a message from this chunk on, so a call that fails first leaves none.
    fn start(&mut self, turn: &Turn, out: &mut Frames) {
        if !mem::replace(&mut self.has_started, true) {
            out.push(json!({ "type": "start", "messageId": parts::reply_id(turn.id()) }));
        }
    }
}

impl Encoder for Stream {
    fn begin(&mut self, turn: &Turn, _: &mut Frames) -> Cursor {
        Cursor::before_last_of(self.continues, turn)
    }

    fn change(&mut self, turn: &Turn, item: usize, change: Change<'_>, out: &mut Frames) {
        self.start(turn, out);
        let id = turn.item_id(item);
        let kind = |block, event| match block {
            Block::Reasoning => format!("reasoning-{event}"),
            Block::Text => format!("text-{event}"),
        };
        let chunk = match change {
            Change::ItemStart => json!({ "type": "start-step" }),
            Change::ItemReset => json!({ "type": "reset-step" }),
            Change::ItemEnd => json!({ "type": "finish-step" }),
            Change::Steering(said) => parts::steering(said),
            Change::Open(block) => json!({ "type": kind(block, "start"), "id": id }),
            Change::Delta(block, delta) => {
                json!({ "type": kind(block, "delta"), "id": id, "delta": delta })
            }
            Change::Close(block) => json!({ "type": kind(block, "end"), "id": id }),
            Change::Tool(id, tool, change) => return write_tool(id, tool, change, out),
            Change::ToolCut(id) => {
                json!({ "type": "tool-output-error", "toolCallId": id, "errorText": "not run" })
            }
            Change::Sources(sources) => {
                return parts::sources(&id, sources).for_each(|chunk| out.push(chunk));
            }
        };
        out.push(chunk);
    }

    fn aside(&mut self, name: &str, value: Value, out: &mut Frames) {
        out.push(json!({ "type": format!("data-{name}"), "data": value, "transient": true }));
    }

    fn end(&mut self, turn: &Turn, out: &mut Frames) {
        let reason = match turn.last_step().and_then(|step| step.finish.as_ref()) {
            Some(Finish::Stop) => "stop",
            Some(Finish::ToolCalls) => "tool-calls",
            Some(Finish::Length) => "length",
            Some(Finish::Refused) => "content-filter",
            _ => "other",
        };
        match turn.end.as_ref().unwrap_or(&End::Finished) {
            End::Finished => out.push(json!({ "type": "finish", "finishReason": reason })),
            End::Stopped => {
                out.push(json!({ "type": "abort" }));
                // This finish reason keeps the client from sending another request automatically.
                out.push(json!({ "type": "finish", "finishReason": "interrupted" }));
            }
            End::Failed(error) => {
                out.push(json!({ "type": "error", "errorText": error.to_string() }))
            }
        }
        out.0.push_str("data: [DONE]\n\n");
    }
}

/// The client runs `onToolCall` for each tool that is not `providerExecuted`. So a tool of the
/// browser's loses that mark only when it waits, which is after its hooks and any approval.
fn write_tool(id: &str, tool: &ToolUse, change: ToolChange<'_>, out: &mut Frames) {
    let ready = |is_servers: bool| {
        let input = parts::input(tool);
        json!({ "type": "tool-input-available", "toolName": tool.name, "input": input, "providerExecuted": is_servers, "toolMetadata": parts::question(tool) })
    };
    let mut chunk = match (change, &tool.state) {
        (ToolChange::Start, _) => {
            json!({ "type": "tool-input-start", "toolName": tool.name, "providerExecuted": true })
        }
        (ToolChange::Arguments(delta), _) => {
            json!({ "type": "tool-input-delta", "inputTextDelta": delta })
        }
        (ToolChange::Ready, _) | (ToolChange::Settled, ToolState::Open) => ready(true),
        (ToolChange::Progress(progress), ToolState::Done { content, .. }) => {
            let (output, metadata) = (parts::output(content), json!({ "progress": progress }));
            json!({ "type": "tool-output-available", "output": output, "toolMetadata": metadata })
        }
        (ToolChange::Progress(progress), _) => {
            let output = json!({ "progress": progress });
            json!({ "type": "tool-output-available", "output": output, "preliminary": true })
        }
        (_, ToolState::Waiting(pending)) if pending.is_external() => ready(false),
        (_, ToolState::Waiting(pending)) => {
            json!({ "type": "tool-approval-request", "approvalId": pending.id(), "reason": pending.reason(), "approvalDescriptor": pending.preview() })
        }
        (_, ToolState::Done { content, is_error: false, .. }) => {
            json!({ "type": "tool-output-available", "output": parts::output(content) })
        }
        (_, ToolState::Done { content, denial, .. }) => {
            match denial {
                // A denied part is valid only with its approval, whose own id the log does not give out.
                Some(reason) => {
                    out.push(json!({ "type": "tool-approval-request", "toolCallId": id, "approvalId": id }));
                    out.push(json!({ "type": "tool-approval-response", "approvalId": id, "approved": false, "reason": reason }));
                    json!({ "type": "tool-output-denied" })
                }
                None => json!({ "type": "tool-output-error", "errorText": content.text() }),
            }
        }
    };
    chunk["toolCallId"] = id.into();
    out.push(chunk);
}
