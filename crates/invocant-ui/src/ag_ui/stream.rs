//! Writes a turn as the events of one run.
//!
//! The protocol has no event that takes anything back. A snapshot of all messages does that, and
//! it also brings a client that is new or out of date to the server's history.

use std::collections::BTreeSet;
use std::mem;

use serde_json::{Value, json};

use super::messages;
use crate::body::{Frames, without_nulls};
use crate::cursor::{Block, Change, Cursor, Encoder, ToolChange};
use crate::request::Client;
use crate::turn::{End, Notice, ToolState, ToolUse, View};

const PROGRESS: &str = "tool_progress";

pub(crate) struct Stream {
    thread_id: String,
    run_id: String,
    /// Whether the turn starts with this response, so that the client has all there is of it.
    is_new_turn: bool,
    /// The ids of the user's and the assistant's messages that the client has.
    known: BTreeSet<String>,
    /// The steps whose reasoning the client has been sent.
    reasoned: BTreeSet<String>,
}

impl Stream {
    pub(crate) fn new(thread_id: String, client: Client, is_new_turn: bool) -> Self {
        let run_id = client.run_id.unwrap_or_else(|| thread_id.clone());
        Self { thread_id, run_id, is_new_turn, known: client.messages, reasoned: BTreeSet::new() }
    }

    /// Leaves the client with the earlier turns and the first `items` of this one.
    fn snapshot(&mut self, view: &View, items: usize, out: &mut Frames) {
        let mut all = messages::history(&view.earlier);
        all.extend(messages::of_turn(&view.turn, items));
        let has_reasoning = all.iter().any(|message| message["role"] == "reasoning");
        // The client keeps its own order and adds the rest at the end, so it has to start afresh if
        // it lacks a message from before one that it has.
        let spoken = all.iter().filter(|it| it["role"] == "user" || it["role"] == "assistant");
        let ids = Vec::from_iter(spoken.filter_map(|message| message["id"].as_str()));
        let known = mem::replace(&mut self.known, ids.iter().map(|id| (*id).to_owned()).collect());
        if !ids.is_sorted_by_key(|id| !known.contains(*id)) {
            write_snapshot(Vec::from_iter(has_reasoning.then(|| messages::reasoning("", ""))), out);
        }
        // It also keeps its reasoning unless the snapshot has some, so what is withdrawn is emptied.
        if !has_reasoning {
            all.extend(self.reasoned.iter().map(|step| messages::reasoning(step, "")));
        }
        write_snapshot(all, out);
    }

    fn finish(&self, outcome: Value) -> Value {
        json!({ "type": "RUN_FINISHED", "threadId": self.thread_id, "runId": self.run_id, "outcome": outcome })
    }
}

impl Encoder for Stream {
    fn begin(&mut self, view: &View, out: &mut Frames) -> Cursor {
        out.push(json!({
            "type": "RUN_STARTED", "threadId": self.thread_id, "runId": self.run_id, "protocolVersion": "1.0",
        }));
        if self.is_new_turn {
            return Cursor::at_start(view);
        }
        let is_streaming = view.turn.last_step().is_some_and(|step| step.finish.is_none());
        let items = view.turn.items.len() - usize::from(is_streaming);
        if view.end.is_none() {
            // The client may have some of the step that is streaming, which is now sent again.
            if view.turn.last_step().is_some_and(|step| is_streaming && !step.reasoning.is_empty())
            {
                self.reasoned.insert(view.turn.item_id(items));
            }
            self.snapshot(view, items, out);
        }
        Cursor::after(if view.end.is_none() { items } else { view.turn.items.len() }, view)
    }

    fn change(&mut self, view: &View, item: usize, change: Change<'_>, out: &mut Frames) {
        let id = view.turn.item_id(item);
        let mut write = |kind: &str, id: &str, more: Option<(&str, &str)>| {
            let mut event = json!({ "type": kind, "messageId": id });
            if let Some((name, value)) = more {
                event[name] = value.into();
            }
            out.push(event);
        };
        let reasoning = || messages::reasoning_id(&id);
        match change {
            Change::ItemStart | Change::ItemEnd => {}
            Change::ItemReset => self.snapshot(view, item, out),
            Change::Steering(_) => self.snapshot(view, item + 1, out),
            Change::Open(Block::Text) => {
                write("TEXT_MESSAGE_START", &id, Some(("role", "assistant")))
            }
            Change::Delta(Block::Text, delta) => {
                write("TEXT_MESSAGE_CONTENT", &id, Some(("delta", delta)))
            }
            Change::Close(Block::Text) => write("TEXT_MESSAGE_END", &id, None),
            Change::Open(Block::Reasoning) => {
                write("REASONING_START", &reasoning(), None);
                write("REASONING_MESSAGE_START", &reasoning(), Some(("role", "reasoning")));
                self.reasoned.insert(id);
            }
            Change::Delta(Block::Reasoning, delta) => {
                write("REASONING_MESSAGE_CONTENT", &reasoning(), Some(("delta", delta)));
            }
            Change::Close(Block::Reasoning) => {
                write("REASONING_MESSAGE_END", &reasoning(), None);
                write("REASONING_END", &reasoning(), None);
            }
            Change::Tool(tool_id, tool, change) => write_tool(&id, tool_id, tool, change, out),
            Change::ToolCut(id) => out.push(json!({ "type": "TOOL_CALL_END", "toolCallId": id })),
            Change::Sources(sources) => {
                let value = json!({ "messageId": id, "sources": messages::sources(sources) });
                out.push(json!({ "type": "CUSTOM", "name": "sources", "value": value }));
            }
        }
    }

    fn notice(&mut self, Notice { kind, message }: &Notice, out: &mut Frames) {
        let value = json!({ "kind": kind, "message": message });
        out.push(json!({ "type": "CUSTOM", "name": "notice", "value": value }));
    }

    fn end(&mut self, view: &View, end: &End, out: &mut Frames) {
        self.snapshot(view, view.turn.items.len(), out);
        out.push(match end {
            End::Finished => self.finish(outcome(view)),
            End::Stopped => self.finish(json!({ "type": "cancelled" })),
            End::Failed(error) => {
                json!({ "type": "RUN_ERROR", "message": error.to_string(), "code": error.code })
            }
        });
    }
}

/// Approvals are interrupts. A tool of the browser's is a call with no result, as the protocol has
/// it, and is named once no approval is left.
fn outcome(view: &View) -> Value {
    let (calls, approvals): (Vec<_>, Vec<_>) =
        view.turn.waiting().partition(|(_, pending)| pending.is_external());
    if approvals.is_empty() {
        let ids = Vec::from_iter(calls.into_iter().map(|(id, _)| id));
        return without_nulls(
            json!({ "type": "success", "pendingToolCallIds": (!ids.is_empty()).then_some(ids) }),
        );
    }
    let properties = json!({
        "approved": { "type": "boolean" }, "reason": { "type": "string" }, "editedArgs": { "type": "object" },
    });
    let interrupts = approvals.into_iter().map(|(tool_id, pending)| {
        without_nulls(json!({
            "id": pending.id(),
            "reason": "tool_call",
            "message": pending.reason(),
            "toolCallId": tool_id,
            "responseSchema": { "type": "object", "properties": properties, "required": ["approved"] },
        }))
    });
    json!({ "type": "interrupt", "interrupts": Vec::from_iter(interrupts) })
}

fn write_tool(step_id: &str, id: &str, tool: &ToolUse, change: ToolChange<'_>, out: &mut Frames) {
    out.push(match (change, &tool.state) {
        (ToolChange::Start, _) => json!({
            "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool.name, "parentMessageId": step_id,
        }),
        (ToolChange::Arguments(delta), _) => json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": delta }),
        (ToolChange::Ready, _) => json!({ "type": "TOOL_CALL_END", "toolCallId": id }),
        (ToolChange::Progress(progress), _) => json!({
            "type": "ACTIVITY_SNAPSHOT",
            "messageId": format!("{id}-progress"),
            "activityType": PROGRESS,
            "content": { "toolCallId": id, "progress": progress },
        }),
        (ToolChange::Settled, ToolState::Done { content, .. }) => json!({
            "type": "TOOL_CALL_RESULT",
            "messageId": messages::result_id(id),
            "toolCallId": id,
            "content": messages::content(content),
        }),
        (ToolChange::Settled, _) => return,
    });
}

fn write_snapshot(messages: Vec<Value>, out: &mut Frames) {
    // This tells the client to drop the progress that it shows.
    let metadata = json!({ "@ag-ui/client": { "authoritativeActivityTypes": [PROGRESS] } });
    let mut event = json!({ "type": "MESSAGES_SNAPSHOT", "metadata": metadata });
    event["messages"] = messages.into();
    out.push(event);
}
