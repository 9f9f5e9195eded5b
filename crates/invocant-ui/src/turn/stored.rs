//! The turns that a stored log adds up to.

use invocant_core::store::{
    Ending, EntryView, FindSessions, HistoryStore, Log, ReadLog, Session, SessionInfo,
    SessionStatus, StoreError,
};
use invocant_core::{CallId, Content, Message, Pending, ToolResult};

use super::{End, Item, Step, ToolState, Turn};
use crate::error::Error;

pub(crate) struct Stored {
    /// The last one does not yet show what is `pending`, or what its call left half done.
    pub(crate) turns: Vec<Turn>,
    pub(crate) pending: Vec<Pending>,
    pub(crate) activity: Activity,
    /// The last call.
    pub(crate) call: Option<CallId>,
    /// How many items of the last turn a regenerate keeps: up to its last tool result or steering.
    pub(crate) settled_items: usize,
    /// Where each of the user's messages is.
    marks: Vec<Mark>,
}

/// Whether a call is at work in a session, on any replica.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activity {
    Idle,
    Running,
    /// One was, and its process has died or shut down.
    Abandoned,
}

#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) id: String,
    pub(crate) content: Content,
    /// Its index among the session's messages.
    pub(crate) index: usize,
    pub(crate) turn: usize,
    /// Its place in the turn, if it is a steering message.
    pub(crate) item: Option<usize>,
    /// False for steering, for stored format 1, and for a message that the application appended.
    pub(crate) began_call: bool,
}

impl Stored {
    pub(crate) async fn info(
        store: &dyn HistoryStore,
        session: &str,
    ) -> Result<Option<SessionInfo>, StoreError> {
        Ok(store.find(FindSessions::one(Session::new(session))).await?.pop())
    }

    pub(crate) async fn read(store: &dyn HistoryStore, session: &str) -> Result<Self, StoreError> {
        let info = Self::info(store, session).await?;
        let log = store.read_log(ReadLog::new(Session::new(session))).await?;
        let activity = match info {
            // A call has written between the two reads.
            _ if info.as_ref().map_or(0, SessionInfo::message_count) != log.version() => {
                Activity::Running
            }
            Some(info) if info.is_abandoned() => Activity::Abandoned,
            Some(info) if info.status() == SessionStatus::Running => Activity::Running,
            _ => Activity::Idle,
        };
        Ok(Self::fold(log, activity))
    }

    /// The user's message with this id.
    pub(crate) fn find(&self, id: &str) -> Option<&Mark> {
        self.marks.iter().rfind(|mark| mark.id == id)
    }

    /// Whether the user has written nothing after the message with this id.
    pub(crate) fn is_last(&self, id: &str) -> bool {
        self.marks.last().is_some_and(|mark| mark.id == id)
    }

    /// The turns, with what waits for an answer.
    pub(crate) fn into_turns(mut self) -> Vec<Turn> {
        if let Some(turn) = self.turns.last_mut().filter(|_| self.activity != Activity::Running) {
            turn.suspend(&self.pending);
            // Whoever recovers a call gives its tools their results.
            if self.activity == Activity::Idle {
                turn.close();
            }
        }
        self.turns
    }

    fn fold(log: Log, activity: Activity) -> Self {
        let (turns, pending, call, settled_items, marks) = Default::default();
        let mut stored = Self { turns, pending, activity, call, settled_items, marks };
        let entries = Vec::from_iter(log.visible_entries().map(|(_, entry)| entry.view()));
        let (mut index, mut is_in_call) = (0, false);
        for (position, entry) in entries.iter().enumerate() {
            match entry {
                EntryView::Message(message) => {
                    stored.add_message(message, index, &entries[position + 1..], is_in_call);
                    index += 1;
                }
                EntryView::ToolFinished(result) => stored.add_result(result),
                EntryView::Began(call) | EntryView::Resumed(call) => {
                    (stored.call, is_in_call) = (Some(call.id()), true);
                }
                EntryView::Suspended => {
                    stored.end_turn(None, "");
                    is_in_call = false;
                }
                EntryView::Ended { ending, text, .. } => {
                    let end = match ending {
                        Ending::Completed => End::Finished,
                        Ending::Failed(kind) => End::Failed(Error::of_kind(*kind, None)),
                        _ => End::Stopped,
                    };
                    stored.end_turn(Some(end), text);
                    is_in_call = false;
                }
                _ => {}
            }
        }
        if is_in_call {
            let is_abandoned = activity == Activity::Abandoned;
            stored.end_turn(is_abandoned.then(|| End::Failed(Error::interrupted())), "");
        } else {
            // The log was read after the session's state, so it knows better.
            stored.activity = Activity::Idle;
        }
        stored.pending = log.into_conversation().pending();
        stored
    }

    fn add_message(
        &mut self,
        message: &Message,
        index: usize,
        after: &[EntryView<'_>],
        is_in_call: bool,
    ) {
        match message {
            Message::User { content, is_from_loop: false, .. } => {
                let (id, item, began_call) = self.add_from_user(content, index, after, is_in_call);
                let (content, turn) = (content.clone(), self.turns.len() - 1);
                self.marks.push(Mark { id, content, index, turn, item, began_call });
            }
            Message::Assistant { reply, .. } => {
                self.add_item(Item::Step(Step::of(reply)));
                return;
            }
            Message::Tool { result, .. } => self.add_result(result),
            _ => return,
        }
        self.settled_items = self.last_turn().items.len();
    }

    /// Gives the message's id, its place if it joins a turn, and whether it began a call.
    fn add_from_user(
        &mut self,
        content: &Content,
        index: usize,
        after: &[EntryView<'_>],
        is_in_call: bool,
    ) -> (String, Option<usize>, bool) {
        let began = match after.first() {
            Some(EntryView::Began(call)) => Some(call.message_id()),
            _ => None,
        };
        let joins = match &began {
            // A regenerate can begin right after steering, and is for the turn's own message.
            Some(id) => self.turns.last().is_some_and(|turn| turn.id == *id),
            // A follow-up comes after its call's end, and the call then resumes.
            None => {
                let is_users =
                    |it: &&EntryView<'_>| matches!(it, EntryView::Message(Message::User { .. }));
                is_in_call
                    || matches!(after.iter().find(|it| !is_users(it)), Some(EntryView::Resumed(_)))
            }
        };
        if joins {
            let item = self.add_item(Item::Steering(content.clone()));
            return (self.last_turn().item_id(item), Some(item), false);
        }
        self.turns.last_mut().into_iter().for_each(Turn::close);
        let id = began.clone().unwrap_or_else(|| format!("message{index}"));
        self.turns.push(Turn::new(id.clone(), Some(content.clone())));
        (id, None, began.is_some())
    }

    /// Gives the item's place. The turn goes on with it, so an earlier end no longer counts.
    fn add_item(&mut self, item: Item) -> usize {
        self.end_turn(None, "");
        let items = &mut self.last_turn().items;
        items.push(item);
        items.len() - 1
    }

    fn add_result(&mut self, result: &ToolResult) {
        let (content, is_error) = (result.content().clone(), result.is_error());
        let done =
            ToolState::Done { content, is_error, denial: result.denial().map(str::to_owned) };
        if let Some(step) = self.last_turn().last_step_mut() {
            step.finish_tool(result.id(), done, result.changed_arguments());
        }
    }

    fn end_turn(&mut self, end: Option<End>, unfinished: &str) {
        if let Some(turn) = self.turns.last_mut() {
            (turn.end, turn.unfinished) = (end, unfinished.to_owned());
        }
    }

    fn last_turn(&mut self) -> &mut Turn {
        if self.turns.is_empty() {
            self.turns.push(Turn::new("start".to_owned(), None));
        }
        let last = self.turns.len() - 1;
        &mut self.turns[last]
    }
}
