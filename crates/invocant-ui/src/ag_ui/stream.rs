//! Writes a turn as the events of one run.
//!
//! A snapshot has to repeat every message that the client is to keep, so only a client that is new to
//! the conversation gets one. The protocol has no other event that takes a message back, but an
//! activity can take its place. The message's id is then spent, and what follows has a suffix.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::messages;
use crate::body::{Frames, without_nulls};
use crate::cursor::{Block, Change, Cursor, Encoder, ToolChange};
use crate::request::{Client, Held};
use crate::turn::{End, Item, ToolState, ToolUse, Turn};

const PROGRESS: &str = "tool_progress";
const WITHDRAWN: &str = "withdrawn";
/// A snapshot leaves out the oldest turns that would take it past this.
const MAX_SNAPSHOT_BYTES: usize = 1 << 20;

/// What a run can assume of its client.
pub(crate) enum Start {
    /// It has all but the turn's items.
    NewTurn,
    /// It has what it has posted.
    AsPosted,
    /// Nothing. It is sent these turns, which come before the run's own.
    After(Vec<Turn>),
}

pub(crate) struct Stream {
    thread_id: String,
    run_id: String,
    start: Start,
    client: Client,
    /// The ids of the messages that the client has of the turn, each with its item.
    shown: Vec<(usize, String)>,
    /// Ends the ids of new messages, once those without it may be spent.
    suffix: String,
    /// The ids of the activities that show progress, which last until the run ends.
    progress: BTreeSet<String>,
}

impl Stream {
    pub(crate) fn new(thread_id: String, client: Client, start: Start) -> Self {
        let run_id = client.run_id.clone().unwrap_or_else(|| thread_id.clone());
        Self {
            thread_id,
            run_id,
            start,
            client,
            shown: Vec::new(),
            suffix: String::new(),
            progress: BTreeSet::new(),
        }
    }

    /// Replaces all that the client has with `all` and the turn's finished items, and gives their number.
    fn snapshot(&mut self, mut all: Vec<Value>, turn: &Turn, out: &mut Frames) -> usize {
        let draft = turn.last_step().filter(|step| step.finish.is_none() && turn.end.is_none());
        let items = turn.items.len() - usize::from(draft.is_some());
        all.extend(messages::of_turn(turn, items));
        // The client keeps its reasoning unless a snapshot has some, and the draft's is sent again.
        if draft.is_some_and(|step| !step.reasoning.is_empty()) {
            all.push(messages::reasoning(&turn.item_id(items), ""));
        }
        let (mut first, mut bytes) = (None, 0);
        for (index, message) in all.iter().enumerate().rev() {
            bytes += message.to_string().len();
            if (index == 0 || message["role"] == "user")
                && (bytes <= MAX_SNAPSHOT_BYTES || first.is_none())
            {
                first = Some(index);
            }
        }
        all.drain(..first.unwrap_or(0));
        let others =
            all.iter().filter(|it| it["role"] != "user").filter_map(|it| it["id"].as_str());
        self.shown = others.filter_map(|id| Some((item_of(turn, id)?, id.to_owned()))).collect();
        self.client = Client::default();
        // The client keeps its own order of the messages that it has, so it is emptied first.
        let metadata =
            json!({ "@ag-ui/client": { "authoritativeActivityTypes": [PROGRESS, WITHDRAWN] } });
        for messages in [Vec::new(), all] {
            out.push(
                json!({ "type": "MESSAGES_SNAPSHOT", "metadata": metadata, "messages": messages }),
            );
        }
        items
    }

    /// Takes back what the client has posted of the turn and is out of date, and says how many items it keeps.
    fn compare(&mut self, turn: &Turn, out: &mut Frames) -> usize {
        let item = |held: &Held| item_of(turn, held.result_of.as_ref().unwrap_or(&held.id));
        self.shown =
            self.client.held.iter().filter_map(|it| Some((item(it)?, it.id.clone()))).collect();
        let last =
            self.shown.iter().map(|(item, _)| *item).max().unwrap_or(0).min(turn.items.len());
        let is_same = |held: &Held| match turn.items.get(last) {
            Some(Item::Step(step)) if step.finish.is_some() && item(held) == Some(last) => {
                let tools = step.provider_tools.iter().chain(&step.tools);
                let calls = tools.map(|tool| (turn.tool_id(last, tool), tool.arguments.clone()));
                held.result_of.is_none()
                    && held.text == step.text
                    && calls.eq(held.calls.iter().cloned())
            }
            _ => false,
        };
        let items = last + usize::from(self.client.held.iter().any(is_same));
        self.withdraw(items, out);
        items
    }

    /// Takes back the client's messages from this item on.
    fn withdraw(&mut self, first: usize, out: &mut Frames) {
        for (_, id) in self.shown.extract_if(.., |(item, _)| *item >= first) {
            self.client.held.retain(|held| held.id != id);
            out.push(activity(&id, WITHDRAWN, json!({})));
        }
        let count =
            self.suffix.rsplit('.').next().and_then(|count| count.parse().ok()).unwrap_or(0_u64);
        self.suffix = format!("~{}.{}", self.run_id, count + 1);
    }

    /// The id of a message that the client has from now on.
    fn show(&mut self, item: usize, id: String) -> String {
        let shown = (item, id + &self.suffix);
        if !self.shown.iter().rev().take_while(|(other, _)| *other == item).any(|it| *it == shown) {
            self.shown.push(shown.clone());
        }
        shown.1
    }

    fn tool_event(
        &mut self,
        item: usize,
        step_id: String,
        id: &str,
        tool: &ToolUse,
        change: ToolChange<'_>,
    ) -> Option<Value> {
        Some(match (change, &tool.state) {
            (ToolChange::Start, _) => json!({
                "type": "TOOL_CALL_START",
                "toolCallId": id,
                "toolCallName": messages::name(tool),
                "parentMessageId": self.show(item, step_id),
            }),
            (ToolChange::Arguments(delta), _) => {
                json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": delta })
            }
            (ToolChange::Ready, _) => json!({ "type": "TOOL_CALL_END", "toolCallId": id }),
            (ToolChange::Progress(progress), _) => {
                self.progress.insert(format!("{id}-progress"));
                activity(
                    &format!("{id}-progress"),
                    PROGRESS,
                    json!({ "toolCallId": id, "progress": progress }),
                )
            }
            (ToolChange::Settled, ToolState::Done { content, is_error, .. }) => {
                // A message that the client has for this result is corrected, and not repeated.
                let message_id =
                    match self.client.held.iter().rfind(|it| it.result_of.as_deref() == Some(id)) {
                        Some(held) if held.text == content.text() => return None,
                        Some(held) => held.id.clone(),
                        None => self.show(item, messages::result_id(id)),
                    };
                json!({
                    "type": "TOOL_CALL_RESULT",
                    "messageId": message_id,
                    "toolCallId": id,
                    "content": messages::content(content),
                    "metadata": is_error.then(messages::failed),
                })
            }
            (ToolChange::Settled, _) => return None,
        })
    }
}

impl Encoder for Stream {
    fn begin(&mut self, turn: &Turn, out: &mut Frames) -> Cursor {
        out.push(json!({
            "type": "RUN_STARTED", "threadId": self.thread_id, "runId": self.run_id, "protocolVersion": "1.0",
        }));
        let items = match std::mem::replace(&mut self.start, Start::NewTurn) {
            Start::NewTurn => 0,
            Start::AsPosted => self.compare(turn, out),
            Start::After(earlier) => self.snapshot(messages::history(&earlier), turn, out),
        };
        Cursor::after(items, turn)
    }

    fn change(&mut self, turn: &Turn, item: usize, change: Change<'_>, out: &mut Frames) {
        if matches!(change, Change::Steering(said) if self.client.said.contains(&said.id)) {
            return;
        }
        let step_id = turn.item_id(item);
        let mut message_id = |block| match block {
            Block::Text => self.show(item, step_id.clone()),
            Block::Reasoning => self.show(item, messages::reasoning_id(&step_id)),
        };
        let mut write = |kind: &str, id: &str, mut event: Value| {
            (event["type"], event["messageId"]) = (kind.into(), id.into());
            out.push(event);
        };
        match change {
            Change::ItemStart | Change::ItemEnd => {}
            Change::ItemReset => self.withdraw(item, out),

            Change::Steering(said) => {
                write("TEXT_MESSAGE_START", &said.id, json!({ "role": "user" }));
                write("TEXT_MESSAGE_CONTENT", &said.id, json!({ "delta": said.content.text() }));
                write("TEXT_MESSAGE_END", &said.id, json!({}));
            }
            Change::Open(block @ Block::Text) => {
                write("TEXT_MESSAGE_START", &message_id(block), json!({ "role": "assistant" }));
            }
            Change::Delta(block @ Block::Text, delta) => {
                write("TEXT_MESSAGE_CONTENT", &message_id(block), json!({ "delta": delta }));
            }
            Change::Close(block @ Block::Text) => {
                let metadata = match &turn.items[item] {
                    Item::Step(step) => messages::metadata(step),
                    Item::Steering(_) => None,
                };
                write("TEXT_MESSAGE_END", &message_id(block), json!({ "metadata": metadata }));
            }
            Change::Open(block) => {
                write("REASONING_START", &message_id(block), json!({}));
                write(
                    "REASONING_MESSAGE_START",
                    &message_id(block),
                    json!({ "role": "reasoning" }),
                );
            }
            Change::Delta(block, delta) => {
                write("REASONING_MESSAGE_CONTENT", &message_id(block), json!({ "delta": delta }));
            }
            Change::Close(block) => {
                write("REASONING_MESSAGE_END", &message_id(block), json!({}));
                write("REASONING_END", &message_id(block), json!({}));
            }
            Change::Tool(id, tool, change) => {
                self.tool_event(item, step_id, id, tool, change)
                    .into_iter()
                    .for_each(|event| out.push(event));
            }
            Change::ToolCut(id) => out.push(json!({ "type": "TOOL_CALL_END", "toolCallId": id })),
            Change::Sources(sources) => {
                let value = json!({ "messageId": step_id + &self.suffix, "sources": messages::sources(sources) });
                self.aside("sources", value, out);
            }
        }
    }

    fn aside(&mut self, name: &str, value: Value, out: &mut Frames) {
        out.push(json!({ "type": "CUSTOM", "name": name, "value": value }));
    }

    fn end(&mut self, turn: &Turn, out: &mut Frames) {
        self.progress.iter().for_each(|id| out.push(activity(id, WITHDRAWN, json!({}))));
        let usage = turn.usage().map(|usage| [usage]);
        let outcome = match &turn.end {
            None | Some(End::Finished) => outcome(turn),
            Some(End::Stopped) => json!({ "type": "cancelled" }),
            Some(End::Failed(error)) => {
                let (message, code) = (error.to_string(), error.code);
                return out.push(json!({ "type": "RUN_ERROR", "message": message, "code": code, "usage": usage }));
            }
        };
        out.push(json!({
            "type": "RUN_FINISHED", "threadId": self.thread_id, "runId": self.run_id, "outcome": outcome, "usage": usage,
        }));
    }
}

fn activity(id: &str, kind: &str, content: Value) -> Value {
    json!({ "type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": kind, "content": content })
}

/// The item of `turn` that a message or a tool call with this id belongs to.
fn item_of(turn: &Turn, id: &str) -> Option<usize> {
    id.strip_prefix(turn.id())?.strip_prefix('-')?.split(['-', '~']).next()?.parse().ok()
}

/// Approvals are interrupts. A tool of the browser's is a call with no result, as the protocol has
/// it, and is named once no approval is left.
fn outcome(turn: &Turn) -> Value {
    let (calls, approvals): (Vec<_>, Vec<_>) =
        turn.waiting().partition(|(_, pending)| pending.is_external());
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
            "metadata": pending.preview().map(|preview| json!({ "preview": preview })),
            "responseSchema": { "type": "object", "properties": properties, "required": ["approved"] },
        }))
    });
    json!({ "type": "interrupt", "interrupts": Vec::from_iter(interrupts) })
}
