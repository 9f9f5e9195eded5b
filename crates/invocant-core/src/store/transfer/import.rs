use std::collections::BTreeMap;
use std::error::Error;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_core::Stream;

use super::line::{Line, SessionLine, time};
use crate::error::{StoreError, StoreErrorKind};
use crate::log::{Conversation, Entry, Fact, Item, Kind};
use crate::message::Message;
use crate::store::inbox::Post;
use crate::store::{
    AppendLog, HistoryStore, MemoryScope, MemoryStore, PutFile, ReadLog, Recall, Remember, Restore,
    Session, SessionHold, SessionInfo, SessionStatus, SetMetadata, StoredFile,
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
/// export that lacks lines, and `Incompatible` for one of a newer release. What came before stays.
pub async fn import<E: Into<Box<dyn Error + Send + Sync>>>(
    history: &dyn HistoryStore,
    memory: Option<&dyn MemoryStore>,
    lines: impl Stream<Item = Result<String, E>>,
) -> Result<u64, StoreError> {
    let (mut lines, mut open, mut sessions) = (pin!(lines), None::<OpenImport>, 0);
    let (mut has_started, mut has_ended) = (false, false);
    let (mut lines_read, mut files_read) = (0, 0);
    for number in 1_u64.. {
        let line =
            poll_fn(|cx| lines.as_mut().poll_next(cx).map(|it| it.map(|it| parse(number, it))));
        let Some(line) = line.await else { break };
        let Some(line) = line? else { continue };
        // Several exports may follow one another.
        let starts = mem::replace(&mut has_ended, matches!(line, Line::End { .. }))
            | !mem::replace(&mut has_started, true);
        lines_read = if starts { 0 } else { lines_read + 1 };
        let about = |id: &str| {
            let id = id[..id.floor_char_boundary(100)].to_owned();
            move |error: StoreError| error.about(format_args!("line {number}, for {id:?}"))
        };
        match (line, &open) {
            (Line::Start { version }, _) if version > Conversation::VERSION => {
                let message = format!("the export has format version {version}: upgrade Invocant");
                return Err(StoreError::new(StoreErrorKind::Incompatible, message));
            }
            (Line::Start { .. }, None) if starts => {}
            _ if starts => return Err(damaged(number)),
            (Line::Session(line), None) => {
                let about = about(&line.id);
                open = Some(OpenImport::start(history, *line).await.map_err(about)?);
            }
            (Line::File { id, media_type, base64 }, Some(session)) => {
                let bytes = BASE64_STANDARD.decode(base64).map_err(|_| damaged(number))?;
                let added = session.add_file(history, &id, StoredFile::new(media_type, bytes));
                added.await.map_err(about(&session.line.id))?;
                files_read += 1;
            }
            (Line::SessionEnd { files }, Some(session)) => {
                check_count(files, mem::take(&mut files_read), number)?;
                session.finish(history).await.map_err(about(&session.line.id))?;
                (open, sessions) = (None, sessions + 1);
            }
            (Line::Memories { scope, texts }, None) => {
                if let Some(memory) = memory {
                    let about = about(&scope);
                    add_memories(memory, &MemoryScope(scope), texts).await.map_err(about)?;
                }
            }
            (Line::End { lines_before }, None) => check_count(lines_before, lines_read, number)?,
            _ => return Err(damaged(number)),
        }
    }
    let cut_short =
        || StoreError::new(StoreErrorKind::Damaged, "the export was cut short: make it again");
    has_ended.then_some(sessions).ok_or_else(cut_short)
}

/// A blank line gives `None`.
fn parse<E: Into<Box<dyn Error + Send + Sync>>>(
    number: u64,
    line: Result<String, E>,
) -> Result<Option<Line>, StoreError> {
    let line = line.map_err(|error| {
        let error: Box<dyn Error + Send + Sync> = error.into();
        let message = format!("line {number} of the export could not be read: {error}");
        StoreError::new(StoreErrorKind::Unavailable, message).with_source(error)
    })?;
    // An editor may have saved the file with a byte order mark.
    let line = line.trim_start_matches('\u{feff}').trim();
    (!line.is_empty()).then(|| serde_json::from_str(line).map_err(|_| damaged(number))).transpose()
}

fn check_count(written: u64, read: u64, number: u64) -> Result<(), StoreError> {
    let message =
        || format!("lines are missing or repeated before line {number}: make the export again");
    (written == read)
        .then_some(())
        .ok_or_else(|| StoreError::new(StoreErrorKind::Damaged, message()))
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
            let message = "the session is there with other entries: delete it first";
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

    /// How many entries the call that is under way has added, with its message.
    fn unsettled(&self) -> u64 {
        let entries = &self.entries;
        let ended = entries.iter().rposition(|it| it.status() == Some(SessionStatus::Idle));
        let began = entries.iter().rposition(|it| matches!(it.0, Kind::Fact(Fact::Began(_))));
        let is_from_user = |entry: &Entry| entry.as_message().is_some_and(Message::is_from_user);
        let asked = entries[..began.unwrap_or(0)].iter().rposition(is_from_user);
        let settled = ended.map(|at| at + 1).max(asked).unwrap_or(0);
        let is_idle =
            self.line.is_idle || entries[settled..].iter().all(|it| it.status().is_none());
        if is_idle { 0 } else { (entries.len() - settled) as u64 }
    }

    async fn restore(&self, store: &dyn HistoryStore) -> Result<(), StoreError> {
        let (line, session) = (&self.line, Session::new(&self.line.id));
        if let Some(chats) = store.abilities().chats() {
            chats.write_metadata(SetMetadata::new(session, &line.metadata()).or_create()).await?;
            let info = SessionInfo::new(&line.id, 0, time(line.updated_us))
                .with_created_at(line.created_us.map(time))
                .with_was_dropped(line.was_dropped);
            let times = Vec::from_iter(line.times.iter().map(|(at, stored)| (*at, time(*stored))));
            chats
                .restore_session(Restore {
                    info: &info,
                    times: &times,
                    unsettled: self.unsettled(),
                })
                .await?;
        }
        let Some(inbox) = store.abilities().inbox() else { return Ok(()) };
        for (number, item) in line.items.iter().enumerate() {
            let known = serde_json::from_str::<Item>(item).ok();
            let wakes = known.as_ref().is_some_and(Item::wakes);
            let key = known.and_then(|it| it.key()).unwrap_or_else(|| format!("import:{number}"));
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
