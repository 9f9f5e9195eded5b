//! The turns that a log's entries, and a watched call's events, add up to.

use std::collections::BTreeMap;
use std::mem;

use invocant_core::store::{CallInfo, Ending, Entry, EntryView, SessionStatus};
use invocant_core::{CallId, Content, EventKind, Message, Metrics, Pending};

use super::{End, Item, Said, Step, ToolUse, Turn, sum};
use crate::error::Error;

/// How the id of a message starts if the log has none for it.
pub(crate) const NO_ID: &str = "entry";

#[derive(Default)]
pub(crate) struct Thread {
    pub(crate) turns: Vec<Turn>,
    /// The last call, where it stands, and the last request that began or resumed it.
    pub(crate) call: Option<CallId>,
    pub(crate) status: SessionStatus,
    pub(crate) request_id: Option<String>,
    pub(crate) is_abandoned: bool,
    /// Its open requests, and whether each of those that have an answer was approved.
    pub(crate) pending: Vec<Pending>,
    pub(crate) answered: BTreeMap<String, bool>,
    pub(crate) last_position: u64,
    /// Whether a tool of the last reply, or a child of one, has had an answer.
    has_had_answer: bool,
    /// The user's last messages. What comes after them says whether they open a turn or join one.
    loose: Vec<Said>,
}

impl Thread {
    pub(crate) fn of<'a>(entries: impl Iterator<Item = (u64, &'a Entry)>) -> Self {
        let mut thread = Self::default();
        entries.for_each(|(position, entry)| thread.take_entry(position, entry));
        thread.settle();
        thread
    }

    /// Turns that are at rest.
    pub(crate) fn with_turns(turns: Vec<Turn>) -> Self {
        Self { turns, ..Self::default() }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.status == SessionStatus::Running && !self.is_abandoned
    }

    /// Whether tools still run for which somebody has given an answer.
    pub(crate) fn acts_on_answer(&self) -> bool {
        let step = self.turns.last().and_then(Turn::last_step);
        self.has_had_answer && step.is_some_and(|step| step.tools.iter().any(ToolUse::is_open))
    }

    pub(crate) fn last_id(&self) -> Option<&str> {
        self.turns.last().map(Turn::id)
    }

    /// The user's message with this id, and the index of its turn.
    pub(crate) fn find(&self, id: &str) -> Option<(usize, &Said)> {
        let mut turns = self.turns.iter().enumerate().rev();
        turns.find_map(|(index, turn)| Some((index, turn.said().rfind(|said| said.id == id)?)))
    }

    pub(crate) fn take_entry(&mut self, position: u64, entry: &Entry) {
        self.last_position = position;
        match entry.view() {
            EntryView::Message(Message::User { content, is_from_loop: false, .. }) => {
                let (id, content) = (made_id(position, content), content.clone());
                self.loose.push(Said { id, position, content, ..Said::default() });
            }
            EntryView::Message(Message::Assistant { reply, .. }) => {
                self.has_had_answer = false;
                let turn = self.turn();
                turn.end = None;
                turn.draft().into_iter().for_each(|step| step.replace(Step::of(reply)));
                if let Some(it) = reply.usage() {
                    let used = [
                        it.input_tokens(),
                        it.output_tokens(),
                        it.cached_tokens(),
                        it.reasoning_tokens(),
                    ];
                    turn.used[1] = sum([turn.used[1], used]);
                }
            }
            EntryView::Message(Message::Tool { result, .. }) | EntryView::ToolFinished(result) => {
                self.turn().last_step_mut().into_iter().for_each(|step| step.finish_tool(result));
            }
            EntryView::ChildStarted { index, is_background: true, .. } => {
                let tool = self.turn().last_step_mut().and_then(|step| step.tools.get_mut(index));
                tool.into_iter().for_each(|tool| tool.has_background_child = true);
            }
            EntryView::Began(call) => self.begin(call),
            EntryView::Resumed(call) => {
                // A child's answer is not among its parent's entries.
                self.has_had_answer |= self.status == SessionStatus::Suspended;
                self.go_on(call, false);
            }
            EntryView::Answered { id, answer, .. } => {
                self.answered.insert(id.to_owned(), answer.is_approval());
                self.has_had_answer = true;
            }
            EntryView::Suspended { used, .. } => {
                // The count has the children's tokens, but can lack the last reply before a kill.
                let turn = self.turn();
                turn.used[1] = turn.used[1].max(tokens(used));
            }
            EntryView::Ended { ending, text, used, .. } => {
                let turn = self.turn();
                turn.end = Some(match ending {
                    Ending::Completed => End::Finished,
                    Ending::Failed(kind) => End::Failed(Error::of_kind(kind, None)),
                    _ => End::Stopped,
                });
                if let Some(step) = (!text.is_empty()).then(|| turn.draft()).flatten() {
                    step.text.push_str(text.strip_prefix(&step.text).unwrap_or_default());
                }
                turn.used[1] = used.map_or(turn.used[1], tokens);
            }
            _ => {}
        }
        self.status = entry.status().unwrap_or(self.status);
    }

    /// Takes what streams of a reply.
    pub(crate) fn take_event(&mut self, event: &EventKind) {
        let mut stream =
            |change: &dyn Fn(&mut Step)| self.turn().draft().into_iter().for_each(change);
        match event {
            EventKind::Text { text, .. } => stream(&|step| step.text.push_str(text)),
            EventKind::Reasoning { text, .. } => stream(&|step| step.reasoning.push_str(text)),
            EventKind::ToolArguments { index, id, name, text, .. } => {
                stream(&|step| step.add_arguments(*index, id, name, text));
            }
            EventKind::ProviderToolCall { call, .. } => {
                stream(&|step| step.add_provider_tool(call))
            }
            EventKind::Discard { .. } => stream(&Step::discard),
            EventKind::Request { request, .. } => self.pending.push(request.clone()),
            EventKind::RequestEnded { id, .. } => self.pending.retain(|request| request.id() != id),
            _ => {}
        }
    }

    /// Places the loose messages: in the turn while its call is under way, and otherwise each in its own.
    pub(crate) fn settle(&mut self) {
        for said in mem::take(&mut self.loose) {
            match self.turns.last_mut().filter(|_| self.status != SessionStatus::Idle) {
                Some(turn) => {
                    turn.items
                        .pop_if(|item| matches!(item, Item::Step(step) if step.finish.is_none()));
                    turn.items.push(Item::Steering(said));
                }
                None => self.open(said),
            }
        }
    }

    /// Shows the last turn as it stands while nobody runs its call.
    pub(crate) fn rest(&mut self) {
        let Some(turn) = self.turns.last_mut() else { return };
        match self.status {
            SessionStatus::Suspended => turn.suspend(&self.pending),
            // Whoever recovers a call gives its tools their results.
            _ if self.is_abandoned => turn.end = Some(End::Failed(Error::interrupted())),
            _ => turn.close(),
        }
    }

    fn begin(&mut self, call: CallInfo<'_>) {
        // A regenerate can begin right after steering, and is for the turn's own message.
        if self.last_id() != Some(&call.message_id())
            && let Some(said) = self.loose.pop()
        {
            mem::take(&mut self.loose).into_iter().for_each(|earlier| self.open(earlier));
            let (id, request_id) = (call.message_id(), call.request_id().map(str::to_owned));
            self.open(Said { id, request_id, began_call: !call.is_regenerate(), ..said });
        }
        self.answered.clear();
        self.go_on(call, true);
    }

    fn go_on(&mut self, call: CallInfo<'_>, is_new: bool) {
        (self.call, self.request_id) = (Some(call.id()), call.request_id().map(str::to_owned));
        self.status = SessionStatus::Running;
        let turn = self.turn();
        // A call that was stopped or has failed counts from zero, and writes its last reply anew.
        if !matches!(turn.end.take(), None | Some(End::Finished)) || is_new {
            turn.used = [sum(turn.used), [0; 4]];
            turn.last_step_mut()
                .into_iter()
                .filter(|step| step.finish.is_none())
                .for_each(Step::discard);
        }
    }

    fn open(&mut self, opening: Said) {
        self.turns.last_mut().into_iter().for_each(Turn::close);
        self.turns.push(Turn { opening, ..Turn::default() });
    }

    /// The turn that the next entry belongs to.
    fn turn(&mut self) -> &mut Turn {
        self.settle();
        if self.turns.is_empty() {
            self.open(Said { id: "start".to_owned(), ..Said::default() });
        }
        let last = self.turns.len() - 1;
        &mut self.turns[last]
    }
}

fn tokens(used: Metrics) -> [u64; 4] {
    [used.input_tokens(), used.output_tokens(), used.cached_tokens(), used.reasoning_tokens()]
}

/// A rewind or a delete frees a position for another message, so the id also has a hash of the text (FNV-1a).
fn made_id(position: u64, content: &Content) -> String {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{NO_ID}{position}-{:08x}", content.text().bytes().fold(0x811c_9dc5, mix))
}
