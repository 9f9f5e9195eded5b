//! How much of a turn one reader has been sent, and so what it lacks.

use std::mem;

use invocant_core::Content;
use invocant_core::message::Source;
use serde_json::Value;

use crate::body::Frames;
use crate::turn::{End, Item, Notice, Step, ToolState, ToolUse, View};

/// Writes changes in one protocol.
pub(crate) trait Encoder: Send {
    /// Opens the response, and says what the client has of the turn after that.
    fn begin(&mut self, view: &View, out: &mut Frames) -> Cursor;

    /// `item` is the index of the step or steering message that the change is in.
    fn change(&mut self, view: &View, item: usize, change: Change<'_>, out: &mut Frames);

    fn notice(&mut self, notice: &Notice, out: &mut Frames);

    fn end(&mut self, view: &View, end: &End, out: &mut Frames);
}

pub(crate) enum Change<'a> {
    ItemStart,
    /// What the client has of this item no longer counts, and the item starts over.
    ItemReset,
    ItemEnd,
    Steering(&'a Content),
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
    notices: usize,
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
    progress: Option<Value>,
    is_settled: bool,
}

type Emit<'e> = dyn FnMut(Change<'_>) + 'e;

impl Cursor {
    /// For a client that has nothing of the turn.
    pub(crate) fn at_start(view: &View) -> Self {
        // Once the turn has a step, earlier notices may be out of date, so a new reader skips them.
        // Those of a turn that has ended say how it did.
        let skips = !view.turn.items.is_empty() && view.end.is_none();
        let notices = if skips { view.notice_count() } else { 0 };
        Self { notices, ..Self::default() }
    }

    /// For a client that has this many items, of which the last may be out of date.
    pub(crate) fn before_last_of(items: usize, view: &View) -> Self {
        let item = items.saturating_sub(1).min(view.turn.items.len());
        Self { item, sent: (items > 0).then(Sent::default), notices: 0 }
    }

    /// For a client that has the first `items` exactly as they are.
    pub(crate) fn after(items: usize, view: &View) -> Self {
        let mut cursor = Self::at_start(view);
        if let Some(last) = items.checked_sub(1) {
            cursor.item = last;
            cursor.send_item(view, &mut |_| {});
        }
        cursor
    }

    /// Writes all that the reader lacks.
    pub(crate) fn advance(&mut self, view: &View, encoder: &mut dyn Encoder, out: &mut Frames) {
        let notices = view.notices.iter().filter(|(number, _)| *number >= self.notices);
        // While the turn runs, notices are sent before the changes that followed them. Once it has
        // ended they are sent last, because they then say how it ended.
        let (mut notices, is_last) = (Vec::from_iter(notices), view.end.is_some());
        self.notices = view.notice_count();
        if !is_last {
            notices.drain(..).for_each(|(_, notice)| encoder.notice(notice, out));
        }
        while self.item < view.turn.items.len() {
            let item = self.item;
            let emit = &mut |change: Change<'_>| encoder.change(view, item, change, out);
            self.send_item(view, emit);
            if item + 1 == view.turn.items.len() && !is_last {
                break;
            }
            self.sent.take().unwrap_or_default().close(emit);
            emit(Change::ItemEnd);
            self.item += 1;
        }
        let Some(end) = &view.end else { return };
        notices.into_iter().for_each(|(_, notice)| encoder.notice(notice, out));
        for message in &view.undelivered {
            encoder.notice(&Notice { kind: "undelivered", message: message.clone() }, out);
        }
        encoder.end(view, end, out);
    }

    fn send_item(&mut self, view: &View, emit: &mut Emit<'_>) {
        let item = &view.turn.items[self.item];
        let revision = Some(if let Item::Step(step) = item { step.revision } else { 0 });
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
                sent.send_step(step, &|tool| view.turn.tool_id(self.item, tool), emit);
            }
            (Item::Steering(content), _) if is_new => emit(Change::Steering(content)),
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
        match (&tool.state, &tool.progress) {
            (ToolState::Open, Some(progress)) if sent.progress != tool.progress => {
                emit(ToolChange::Progress(progress));
                sent.progress.clone_from(&tool.progress);
            }
            (ToolState::Open, _) => {}
            _ if !mem::replace(&mut sent.is_settled, true) => emit(ToolChange::Settled),
            _ => {}
        }
    }
}
