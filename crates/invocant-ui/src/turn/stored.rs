//! The turns that a stored log adds up to.

use invocant_core::store::{
    Entry, FindSessions, HistoryStore, Log, ReadLog, Session, SessionInfo, SessionStatus,
    StoreError,
};
use invocant_core::{Content, Message, Pending};

use super::{Item, Step, ToolState, Turn};

pub(crate) struct Stored {
    /// The last one does not yet show what is `pending`.
    pub(crate) turns: Vec<Turn>,
    pub(crate) pending: Vec<Pending>,
    pub(crate) activity: Activity,
    /// How many messages there are.
    pub(crate) messages: usize,
    /// Where each of the user's messages is.
    marks: Vec<Mark>,
}

/// Whether a call is at work in a session, on any replica.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activity {
    Idle,
    Running,
    /// One was, and its process has died.
    Abandoned,
}

pub(crate) struct Mark {
    id: String,
    pub(crate) content: Content,
    /// Its index among the session's messages.
    pub(crate) index: usize,
    pub(crate) turn: usize,
    /// Its place in the turn, if it is a steering message.
    pub(crate) item: Option<usize>,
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

    /// The index of the message that opens a turn.
    pub(crate) fn start_of_turn(&self, turn: usize) -> Option<usize> {
        self.marks.iter().find(|mark| mark.turn == turn).map(|mark| mark.index)
    }

    /// The turns, with what waits for an answer.
    pub(crate) fn into_turns(mut self) -> Vec<Turn> {
        if let Some(turn) = self.turns.last_mut().filter(|_| self.activity != Activity::Running) {
            turn.suspend(&self.pending);
        }
        self.turns
    }

    fn fold(log: Log, activity: Activity) -> Self {
        let mut stored =
            Self { turns: vec![], pending: vec![], activity, messages: 0, marks: vec![] };
        let (mut index, mut is_in_call) = (0, false);
        for (position, entry) in log.entries().iter().enumerate() {
            is_in_call = entry.status().map_or(is_in_call, |now| now == SessionStatus::Running);
            match entry.as_message() {
                Some(Message::User { content, is_from_loop: false, .. }) => {
                    let id = turn_id(&log.entries()[position + 1..], is_in_call, index);
                    stored.add_message(id, content, index);
                }
                Some(Message::Assistant { reply, .. }) => {
                    stored.last_turn().items.push(Item::Step(Step::of(reply)));
                }
                _ => {}
            }
            if let Some(result) = entry.as_tool_result()
                && let Some(step) = stored.last_turn().last_step_mut()
            {
                let (content, is_error) = (result.content().clone(), result.is_error());
                let denial = result.denial().map(str::to_owned);
                let done = ToolState::Done { content, is_error, denial };
                step.finish_tool(result.id(), done, result.changed_arguments());
            }
            index += usize::from(entry.as_message().is_some());
        }
        stored.messages = index;
        stored.pending = log.into_conversation().pending();
        stored
    }

    fn add_message(&mut self, turn_id: Option<String>, content: &Content, index: usize) {
        let (id, item) = match turn_id {
            Some(id) => {
                self.turns.push(Turn::new(id.clone(), Some(content.clone())));
                (id, None)
            }
            None => {
                let turn = self.last_turn();
                let item = turn.items.len();
                turn.items.push(Item::Steering(content.clone()));
                (turn.item_id(item), Some(item))
            }
        };
        let turn = self.turns.len() - 1;
        self.marks.push(Mark { id, content: content.clone(), index, turn, item });
    }

    fn last_turn(&mut self) -> &mut Turn {
        if self.turns.is_empty() {
            self.turns.push(Turn::new("start".to_owned(), None));
        }
        let last = self.turns.len() - 1;
        &mut self.turns[last]
    }
}

/// The id of the turn that a user's message opens, or `None` if it joined a call that was under way.
fn turn_id(after: &[Entry], is_in_call: bool, index: usize) -> Option<String> {
    let is_users = |entry: &&Entry| matches!(entry.as_message(), Some(Message::User { .. }));
    // A follow-up comes after its call's end, and the call then resumes.
    let resumes = || {
        let next = after.iter().find(|entry| !is_users(entry));
        next.is_some_and(|next| {
            next.status() == Some(SessionStatus::Running) && next.client_message_id().is_none()
        })
    };
    match after.first().and_then(Entry::client_message_id) {
        None if is_in_call || resumes() => None,
        // The message is from stored format 1, or the application appended it.
        None => Some(format!("message{index}")),
        id => id,
    }
}
