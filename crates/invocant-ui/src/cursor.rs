//! How much of a turn one reader has been sent, and so what it lacks.

use std::mem;

use invocant_core::message::Source;
use serde_json::Value;

use crate::body::Frames;
use crate::turn::{Item, Said, Step, ToolUse, Turn};

/// Writes changes in one protocol.
pub(crate) trait Encoder: Send {
    /// Opens the response, and says what the client has of the turn after that.
    fn begin(&mut self, turn: &Turn, out: &mut Frames) -> Cursor;

    /// `item` is the index of the step or steering message that the change is in.
    fn change(&mut self, turn: &Turn, item: usize, change: Change<'_>, out: &mut Frames);

    /// Tells the page something that is no part of its messages.
    fn aside(&mut self, name: &str, value: Value, out: &mut Frames);

    fn end(&mut self, turn: &Turn, out: &mut Frames);
}

pub(crate) enum Change<'a> {
    ItemStart,
    /// What the client has of this item no longer counts, and the item starts over.
    ItemReset,
    ItemEnd,
    Steering(&'a Said),
    Open(Block),
    Delta(Block, &'a str),
    Close(Block),
    Tool(&'a str, &'a ToolUse, ToolChange<'a>),
    /// The arguments of the tool with this id will never be whole.
    ToolCut(&'a str),
    Sources(&'a [Source]),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Block {
    Reasoning,
    Text,
}

pub(crate) enum ToolChange<'a> {
    Start,
    Arguments(&'a str),
    Ready,
    Progress(&'a Value),
    /// It waits or is done.
    Settled,
}

#[derive(Default)]
pub(crate) struct Cursor {
    item: usize,
    /// `None` until the item has started.
    sent: Option<Sent>,
}

#[derive(Default)]
struct Sent {
    /// `None` if it is not known what the client has.
    revision: Option<u32>,
    reasoning: usize,
    text: usize,
    open: Option<Block>,
    provider_tools: Vec<SentTool>,
    tools: Vec<SentTool>,
    has_sources: bool,
}

#[derive(Default)]
struct SentTool {
    id: String,
    arguments: usize,
    is_ready: bool,
    is_settled: bool,
}

type Emit<'e> = dyn FnMut(Change<'_>) + 'e;

impl Cursor {
    /// For a client that has this many items, of which the last may be out of date.
    pub(crate) fn before_last_of(items: usize, turn: &Turn) -> Self {
        Self {
            item: items.saturating_sub(1).min(turn.items.len()),
            sent: (items > 0).then(Sent::default),
        }
    }

    /// For a client that has the first `items`, but maybe not the results of the last one's tools.
    pub(crate) fn after(items: usize, turn: &Turn) -> Self {
        let mut cursor = Self { item: items.saturating_sub(1), sent: None };
        if items > 0 {
            cursor.send_item(turn, &mut |_| {});
        }
        if let Some(sent) = &mut cursor.sent {
            // This response has opened nothing, so it has nothing to close.
            sent.open = None;
            sent.tools.iter_mut().for_each(|tool| (tool.is_ready, tool.is_settled) = (true, false));
        }
        cursor
    }

    /// Writes all that the reader lacks of the turn's items.
    pub(crate) fn advance(
        &mut self,
        turn: &Turn,
        is_last: bool,
        encoder: &mut dyn Encoder,
        out: &mut Frames,
    ) {
        while self.item < turn.items.len() {
            let item = self.item;
            let emit = &mut |change: Change<'_>| encoder.change(turn, item, change, out);
            self.send_item(turn, emit);
            if item + 1 == turn.items.len() && !is_last {
                break;
            }
            self.sent.take().unwrap_or_default().close(emit);
            emit(Change::ItemEnd);
            self.item += 1;
        }
    }

    fn send_item(&mut self, turn: &Turn, emit: &mut Emit<'_>) {
        let item = &turn.items[self.item];
        let revision = Some(if let Item::Step(step) = item { step.revision } else { u32::MAX });
        let is_new = self.sent.as_ref().is_none_or(|sent| sent.revision != revision);
        if is_new {
            match self.sent.replace(Sent { revision, ..Sent::default() }) {
                None => emit(Change::ItemStart),
                Some(withdrawn) => {
                    withdrawn.close(emit);
                    emit(Change::ItemReset);
                }
            }
        }
        match (item, &mut self.sent) {
            (Item::Step(step), Some(sent)) => {
                sent.send_step(step, &|tool| turn.tool_id(self.item, tool), emit);
            }
            (Item::Steering(said), _) if is_new => emit(Change::Steering(said)),
            _ => {}
        }
    }
}

impl Sent {
    fn send_step(&mut self, step: &Step, id: &dyn Fn(&ToolUse) -> String, emit: &mut Emit<'_>) {
        let is_whole = step.finish.is_some();
        let reasoning = mem::replace(&mut self.reasoning, step.reasoning.len());
        self.send_block(Block::Reasoning, &step.reasoning[reasoning..], emit);
        send_tools(&mut self.provider_tools, &step.provider_tools, true, id, emit);
        let text = mem::replace(&mut self.text, step.text.len());
        self.send_block(Block::Text, &step.text[text..], emit);
        if let Some(block) = self.open.take_if(|_| is_whole) {
            emit(Change::Close(block));
        }
        if is_whole && !mem::replace(&mut self.has_sources, true) && !step.sources.is_empty() {
            emit(Change::Sources(&step.sources));
        }
        send_tools(&mut self.tools, &step.tools, is_whole, id, emit);
    }

    fn send_block(&mut self, block: Block, delta: &str, emit: &mut Emit<'_>) {
        if delta.is_empty() {
            return;
        }
        if self.open != Some(block) {
            if let Some(other) = self.open.replace(block) {
                emit(Change::Close(other));
            }
            emit(Change::Open(block));
        }
        emit(Change::Delta(block, delta));
    }

    /// Ends all that is still open, as both protocols ask.
    fn close(self, emit: &mut Emit<'_>) {
        if let Some(block) = self.open {
            emit(Change::Close(block));
        }
        for tool in self.tools.iter().filter(|tool| !tool.is_ready) {
            emit(Change::ToolCut(&tool.id));
        }
    }
}

fn send_tools(
    all_sent: &mut Vec<SentTool>,
    tools: &[ToolUse],
    is_whole: bool,
    id: &dyn Fn(&ToolUse) -> String,
    emit: &mut Emit<'_>,
) {
    for (index, tool) in tools.iter().enumerate() {
        let is_new = index == all_sent.len();
        if is_new {
            all_sent.push(SentTool { id: id(tool), ..SentTool::default() });
        }
        let sent = &mut all_sent[index];
        let mut emit = |change| emit(Change::Tool(&sent.id, tool, change));
        if is_new {
            emit(ToolChange::Start);
        }
        let arguments = &tool.arguments[mem::replace(&mut sent.arguments, tool.arguments.len())..];
        if !arguments.is_empty() {
            emit(ToolChange::Arguments(arguments));
        }
        if is_whole && !mem::replace(&mut sent.is_ready, true) {
            emit(ToolChange::Ready);
        }
        if !tool.is_open() && !mem::replace(&mut sent.is_settled, true) {
            emit(ToolChange::Settled);
        }
    }
}
