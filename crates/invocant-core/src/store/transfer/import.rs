use std::collections::BTreeMap;
use std::error::Error;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_core::Stream;

use super::line::{Line, SessionLine, time};
use crate::error::{StoreError, StoreErrorKind};
use crate::log::{Conversation, Entry, Item};
use crate::store::inbox::Post;
use crate::store::{
    AppendLog, HistoryStore, MemoryScope, MemoryStore, PutFile, ReadLog, Recall, Remember, Restore,
    Session, SessionHold, SessionInfo, SetMetadata, StoredFile,
};

/// Puts the lines of an [`Export`](super::Export) into these stores, and says how many sessions they had.
/// With no `memory`, memories are left out.
///
/// Sessions keep their ids and times, and their messages and memories get new ids. Each log is stored
/// whole or not at all, so an import that failed or was dropped can be run again. An export says what was
/// approved, so import none that your users could change.
///
/// # Errors
///
/// `Conflict` if a session is there with other entries, `Damaged` for a line that is no export's or an
/// export that was cut short, and `Incompatible` for one of a newer release. What came before stays.
pub async fn import<E: Into<Box<dyn Error + Send + Sync>>>(
    history: &dyn HistoryStore,
    memory: Option<&dyn MemoryStore>,
    lines: impl Stream<Item = Result<String, E>>,
) -> Result<u64, StoreError> {
    let (mut lines, mut open, mut sessions) = (pin!(lines), None::<OpenImport>, 0);
    for number in 1_u64.. {
        let line =
            poll_fn(|cx| lines.as_mut().poll_next(cx).map(|it| it.map(|it| parse(number, it))));
        let Some(line) = line.await else { break };
        match (line?, &open) {
            (Line::Start { version }, _) if version > Conversation::VERSION => {
                let message = format!("the export has format version {version}: upgrade Invocant");
                return Err(StoreError::new(StoreErrorKind::Incompatible, message));
            }
            (Line::Start { .. }, None) => {}
            _ if number == 1 => return Err(damaged(number)),
            (Line::Session(line), None) => open = Some(OpenImport::start(history, *line).await?),
            (Line::File { id, media_type, base64 }, Some(session)) => {
                let bytes = BASE64_STANDARD.decode(base64).map_err(|_| damaged(number))?;
                session.add_file(history, &id, StoredFile::new(media_type, bytes)).await?;
            }
            (Line::SessionEnd {}, Some(session)) => {
                session.finish(history).await?;
                (open, sessions) = (None, sessions + 1);
            }
            (Line::Memories { scope, texts }, None) => {
                if let Some(memory) = memory {
                    add_memories(memory, &MemoryScope(scope), texts).await?;
                }
            }
            (Line::End {}, None) => return Ok(sessions),
            _ => return Err(damaged(number)),
        }
    }
    Err(StoreError::new(StoreErrorKind::Damaged, "the export was cut short: make it again"))
}

fn parse<E: Into<Box<dyn Error + Send + Sync>>>(
    number: u64,
    line: Result<String, E>,
) -> Result<Line, StoreError> {
    let line = line.map_err(|error| {
        let error: Box<dyn Error + Send + Sync> = error.into();
        let message = format!("line {number} of the export could not be read: {error}");
        StoreError::new(StoreErrorKind::Unavailable, message).with_source(error)
    })?;
    serde_json::from_str(&line).map_err(|_| damaged(number))
}

/// It does not quote the line, which may hold a message.
fn damaged(number: u64) -> StoreError {
    let message = format!("line {number} is not what an export has there: make the export again");
    StoreError::new(StoreErrorKind::Damaged, message)
}

/// A session whose files are still to come. Its entries are stored after them, in one append.
struct OpenImport {
    line: SessionLine,
    entries: Vec<Entry>,
    hold: Box<dyn SessionHold>,
    /// How many entries the store has, from an earlier import and from calls since.
    stored: usize,
}

impl OpenImport {
    async fn start(store: &dyn HistoryStore, mut line: SessionLine) -> Result<Self, StoreError> {
        let entries = (0..).zip(mem::take(&mut line.entries)).map(|(position, json)| {
            Entry::decode(position, Conversation::VERSION.into(), json.get().as_bytes())
        });
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        let session = Session::new(&line.id);
        let hold = store.hold(session).await?;
        let log = store.read_log(ReadLog::new(session)).await?;
        if !log.entries().is_empty() && !log.entries().starts_with(&entries) {
            let message =
                format!("the session {:?} is there with other entries: delete it first", line.id);
            return Err(StoreError::new(StoreErrorKind::Conflict, message));
        }
        Ok(Self { line, entries, hold, stored: log.entries().len() })
    }

    async fn add_file(
        &self,
        store: &dyn HistoryStore,
        id: &str,
        file: StoredFile,
    ) -> Result<(), StoreError> {
        match store.abilities().files() {
            _ if self.stored > 0 && !self.entries.is_empty() => {}
            Some(files) => {
                files.put_file(PutFile::new(Session::new(&self.line.id), id, &file)).await?
            }
            None => {
                let named = self.entries.iter().flat_map(Entry::files).filter(|it| it.id() == id);
                named.for_each(|named| file.clone().load_into(named));
            }
        }
        Ok(())
    }

    async fn finish(&self, store: &dyn HistoryStore) -> Result<(), StoreError> {
        if self.stored == 0 && !self.entries.is_empty() {
            self.hold
                .append_log(AppendLog::new(0, &self.entries).with_used(self.line.used))
                .await?;
        }
        if self.stored <= self.entries.len() {
            self.restore(store).await?;
        }
        self.hold.release().await;
        Ok(())
    }

    async fn restore(&self, store: &dyn HistoryStore) -> Result<(), StoreError> {
        let (line, session) = (&self.line, Session::new(&self.line.id));
        if let Some(chats) = store.abilities().chats() {
            chats.write_metadata(SetMetadata::new(session, &line.metadata()).or_create()).await?;
            let info = SessionInfo::new(&line.id, 0, time(line.updated_us))
                .with_created_at(line.created_us.map(time))
                .with_was_dropped(line.was_dropped);
            let times = Vec::from_iter(line.times.iter().map(|(at, stored)| (*at, time(*stored))));
            chats.restore_session(Restore { info: &info, times: &times }).await?;
        }
        let Some(inbox) = store.abilities().inbox() else { return Ok(()) };
        for (number, item) in line.items.iter().enumerate() {
            let wakes = serde_json::from_str::<Item>(item).is_ok_and(|item| item.wakes());
            let key = format!("import:{number}");
            inbox.post(Post::new(session, item).with_key(&key).with_wakes(wakes)).await?;
        }
        Ok(())
    }
}

/// Leaves out those that an earlier import has stored.
async fn add_memories(
    store: &dyn MemoryStore,
    scope: &MemoryScope,
    texts: Vec<String>,
) -> Result<(), StoreError> {
    let mut known = BTreeMap::<String, usize>::new();
    for memory in store.recall(Recall::new(scope, "", usize::MAX)).await? {
        *known.entry(memory.text().to_owned()).or_default() += 1;
    }
    for text in texts {
        match known.get_mut(&text).filter(|count| **count > 0) {
            Some(count) => *count -= 1,
            None => drop(store.remember(Remember::new(scope, &text)).await?),
        }
    }
    Ok(())
}
