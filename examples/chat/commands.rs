//! The lines that are not messages: `/compact`, `/undo` and `/sessions`.

use invocant::store::{FindSessions, HistoryStore, Session, SqliteStore};
use invocant::{Conversation, Invocation, Message};
use invocant_examples::Error;

use crate::flags::Flags;
use crate::setup::Chat;

const PAGE: usize = 50;

#[derive(Clone, Copy)]
pub enum Command {
    Compact,
    Undo,
    Sessions,
}

impl Command {
    pub fn parse(line: &str) -> Option<Self> {
        match line.trim() {
            "/compact" => Some(Self::Compact),
            "/undo" => Some(Self::Undo),
            "/sessions" => Some(Self::Sessions),
            _ => None,
        }
    }

    /// Gives what to show. `conversation` is the chat's, unless the database has that.
    pub async fn run(
        self,
        flags: &Flags,
        chat: &Chat,
        conversation: &mut Conversation,
    ) -> Result<String, Error> {
        let session = flags.session.as_deref().filter(|_| flags.is_stored());
        match self {
            Self::Compact => {
                let invocation = Invocation::new(&chat.summarizer, "");
                let invocation = match session {
                    Some(session) => invocation.session_id(session),
                    None => invocation.conversation(conversation.clone()),
                };
                let output = chat.runtime.compact(invocation).await?;
                let shown = match output.text() {
                    "" => "There is nothing to summarize.".to_owned(),
                    summary => format!("Summary: {summary}"),
                };
                *conversation = output.into_conversation();
                Ok(shown)
            }
            Self::Undo => {
                let undone = match chat.store.as_ref().zip(session) {
                    Some((store, session)) => store.undo(Session::new(session)).await?,
                    None => conversation.messages().iter().rposition(is_from_user).map(|index| {
                        let undone = conversation.messages()[index].clone();
                        conversation.rewind(index);
                        undone
                    }),
                };
                Ok(format!("Undone: {}", undone.ok_or("there is nothing to undo")?.text()))
            }
            Self::Sessions => sessions(chat.store.as_ref().ok_or("/sessions needs --db")?).await,
        }
    }
}

fn is_from_user(message: &Message) -> bool {
    matches!(message, Message::User { is_from_loop: false, .. })
}

/// The newest sessions, a line each.
async fn sessions(store: &SqliteStore) -> Result<String, Error> {
    let found = store.find(FindSessions::new(PAGE).newest_first()).await?;
    let lines = found.iter().map(|session| {
        let minutes = session.updated_at().elapsed().unwrap_or_default().as_secs() / 60;
        let (id, messages, status) =
            (session.id(), session.message_count(), session.status().as_str());
        format!("{id}\t{messages} messages\t{status}\t{minutes} min ago")
    });
    Ok(if found.is_empty() {
        "There are no sessions.".into()
    } else {
        Vec::from_iter(lines).join("\n")
    })
}
