//! The lines that are not messages: `/retry`, `/compact`, `/undo`, `/sessions` and `/model`.

use invocant::store::{FindSessions, HistoryStore, ReadMessages, Session, SqliteStore};
use invocant::{Conversation, Invocation, Message};
use invocant_examples::Error;

use crate::setup::{Chat, agents};

const PAGE: usize = 50;

/// What is left to do after a command.
pub enum Then {
    Show(String),
    Call(Box<Invocation>),
}

/// Runs `line`, or gives `None` if it is a message. `conversation` is the chat's, unless the database
/// has that.
pub async fn run(
    line: &str,
    chat: &mut Chat,
    conversation: &mut Conversation,
) -> Result<Option<Then>, Error> {
    let session = chat.flags.session.as_deref().filter(|_| chat.flags.is_stored());
    let stored = chat.store.as_ref().zip(session.map(Session::new));
    Ok(Some(match Vec::from_iter(line.split_whitespace())[..] {
        ["/retry"] => {
            let last = match stored {
                Some((store, session)) => {
                    let mut page = store.read_messages(ReadMessages::last(session, 1)).await?;
                    page.pop().map(|last| last.into_message())
                }
                None => conversation.messages().last().cloned(),
            };
            // Either way the results of the turn's tools stay, so none runs again.
            Then::Call(Box::new(match last.ok_or("there is nothing to retry")? {
                last if is_answer(&last) => Invocation::regenerate(&chat.agent),
                _ => Invocation::resume(&chat.agent),
            }))
        }
        ["/compact"] => {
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
            Then::Show(shown)
        }
        ["/undo"] => {
            let undone = match stored {
                Some((store, session)) => store.undo(session).await?,
                None => {
                    conversation.messages().iter().rposition(Message::is_from_user).map(|index| {
                        let undone = conversation.messages()[index].clone();
                        conversation.rewind(index);
                        undone
                    })
                }
            };
            Then::Show(format!("Undone: {}", undone.ok_or("there is nothing to undo")?.text()))
        }
        ["/sessions"] => {
            Then::Show(sessions(chat.store.as_ref().ok_or("/sessions needs --db")?).await?)
        }
        ["/model", name] => {
            let model = chat.flags.model.with_model(name);
            (chat.agent, chat.summarizer) = agents(chat.flags, &model, &chat.servers)?;
            Then::Show(format!("The model is {name}."))
        }
        ["/model", ..] => return Err("/model takes one name, as --model does".into()),
        _ => return Ok(None),
    }))
}

fn is_answer(message: &Message) -> bool {
    matches!(message, Message::Assistant { .. }) && message.tool_calls().is_empty()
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
