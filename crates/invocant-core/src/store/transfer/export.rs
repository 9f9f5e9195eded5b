use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_core::Stream;
use serde_json::value::RawValue;

use super::line::{Line, SessionLine, microseconds};
use crate::error::{StoreError, StoreErrorKind};
use crate::log::Conversation;
use crate::store::{
    FindSessions, HistoryStore, Log, MemoryScope, MemoryStore, ReadLog, ReadMessages, Recall,
    Session, SessionCursor, SessionInfo, SessionStatus, StoreFuture, files,
};

/// How many sessions or scopes are listed at a time.
const PAGE: usize = 64;

/// Which sessions and memories to take out of a store, as lines of JSON that [`import`](super::import) reads.
///
/// A session comes with its children, its files, its inbox and what was taken back. One session's entries
/// or one file is in memory at a time. Calls may run meanwhile. Each log is as it was at some moment, and
/// a session or a file that is erased before its turn is left out.
#[must_use]
pub struct Export<'a> {
    history: &'a dyn HistoryStore,
    prefix: Option<&'a str>,
    memory: Option<&'a dyn MemoryStore>,
    /// What is still to do, in order.
    work: VecDeque<Work>,
    /// The lines so far, and the files among them since the last session's end.
    lines: u64,
    files: u64,
}

enum Work {
    Write(Line),
    FindSessions(Option<SessionCursor>),
    Session(String),
    File {
        session: String,
        id: String,
    },
    EndSession,
    End,
    /// It lists the scopes from this name on.
    FindScopes(String),
    Scope(MemoryScope),
}

impl<'a> Export<'a> {
    /// Every session of `history`, as for a move to another database.
    pub fn all(history: &'a dyn HistoryStore) -> Self {
        let start = Line::Start { version: Conversation::VERSION };
        let work = [Work::Write(start), Work::FindSessions(None)].into();
        Self { history, prefix: None, memory: None, work, lines: 0, files: 0 }
    }

    /// The sessions whose id starts with `prefix`, which must end with a separator.
    pub fn with_prefix(history: &'a dyn HistoryStore, prefix: &'a str) -> Self {
        Self { prefix: Some(prefix), ..Self::all(history) }
    }

    /// Adds the memories of those sessions, and those under these [keys](MemoryScope::key). An export of
    /// [all](Self::all) has every key's.
    pub fn with_memories(mut self, memory: &'a dyn MemoryStore, keys: &[&str]) -> Self {
        self.work.push_back(Work::FindScopes(self.scope_prefix()));
        let keys = keys.iter().filter(|_| self.prefix.is_some());
        self.work.extend(keys.map(|key| Work::Scope(MemoryScope::key(key))));
        Self { memory: Some(memory), ..self }
    }

    /// The lines, each with its line feed. The stream ends after an error.
    pub fn lines(mut self) -> ExportLines<'a> {
        self.work.push_back(Work::End);
        ExportLines(Some(Box::pin(self.next_line())))
    }

    fn scope_prefix(&self) -> String {
        self.prefix.map(|prefix| MemoryScope::session(prefix).as_str().into()).unwrap_or_default()
    }

    async fn next_line(mut self) -> Result<Option<(String, Self)>, StoreError> {
        while let Some(work) = self.work.pop_front() {
            match work {
                Work::Write(line) => {
                    let mut json = serde_json::to_string(&line).map_err(unwritable)?;
                    json.push('\n');
                    self.lines += 1;
                    self.files = if let Line::File { .. } = line { self.files + 1 } else { 0 };
                    return Ok(Some((json, self)));
                }
                work => {
                    let parts = self.divide(work).await?;
                    parts.into_iter().rev().for_each(|part| self.work.push_front(part));
                }
            }
        }
        Ok(None)
    }

    /// Reads what `work` needs, and gives the work that takes its place.
    async fn divide(&self, work: Work) -> Result<Vec<Work>, StoreError> {
        Ok(match (work, self.memory) {
            (Work::FindSessions(after), _) => {
                let find = self
                    .prefix
                    .into_iter()
                    .fold(FindSessions::new(PAGE), FindSessions::with_prefix);
                let page =
                    self.history.find(after.iter().fold(find, FindSessions::with_after)).await?;
                let next = page.last().map(|last| Work::FindSessions(Some(last.cursor())));
                page.iter().map(|info| Work::Session(info.id().into())).chain(next).collect()
            }
            (Work::Session(id), _) => self
                .session(&id)
                .await
                .map_err(|error| error.about(format_args!("the session {id:?}")))?,
            (Work::File { session, id }, _) => {
                // An undo or a delete may have erased it since it was listed.
                let files = self.history.abilities().files();
                let file = files::required(files)?.get_file(Session::new(&session), &id).await?;
                Vec::from_iter(file.map(|file| {
                    let (media_type, base64) =
                        (file.media_type().into(), BASE64_STANDARD.encode(file.bytes()));
                    Work::Write(Line::File { id, media_type, base64 })
                }))
            }
            (Work::EndSession, _) => vec![Work::Write(Line::SessionEnd { files: self.files })],
            (Work::End, _) => vec![Work::Write(Line::End { lines_before: self.lines })],
            (Work::FindScopes(first), Some(memory)) => {
                let (mut page, prefix) =
                    (memory.list_scopes(&first, PAGE).await?, self.scope_prefix());
                page.retain(|name| name.starts_with(&prefix));
                let next = page.last().map(|last| Work::FindScopes(format!("{last}\0")));
                page.into_iter().map(|name| Work::Scope(MemoryScope(name))).chain(next).collect()
            }
            (Work::Scope(scope), Some(memory)) => {
                let newest_first = memory.recall(Recall::new(&scope, "", usize::MAX)).await;
                let newest_first = newest_first
                    .map_err(|error| error.about(format_args!("the memories of {:?}", scope.0)))?;
                let texts = newest_first.iter().rev().map(|it| it.text().to_owned()).collect();
                vec![Work::Write(Line::Memories { scope: scope.0, texts })]
            }
            _ => Vec::new(),
        })
    }

    async fn session(&self, id: &str) -> Result<Vec<Work>, StoreError> {
        let (store, session) = (self.history, Session::new(id));
        // An item that a call takes meanwhile is then in the log, and is not lost between the two.
        let inbox = match store.abilities().inbox() {
            Some(inbox) => Some(inbox.read_items(session).await?),
            None => None,
        };
        let Some((log, info)) = read_with_info(store, session).await? else {
            return Ok(Vec::new());
        };
        let page = ReadMessages::first(session, usize::MAX).with_hidden().without_bytes();
        let messages = store.read_messages(page).await?;
        let positions = (0..).zip(log.entries()).filter(|(_, entry)| entry.as_message().is_some());
        let times = positions
            .zip(&messages)
            .filter_map(|((at, _), it)| Some((at, microseconds(it.time()?))));
        let entries = log.entries().iter().map(|entry| RawValue::from_string(entry.encode()));
        let mut line = SessionLine {
            id: info.id().to_owned(),
            created_us: info.created_at().map(microseconds),
            updated_us: microseconds(info.updated_at()),
            was_dropped: info.was_dropped(),
            is_idle: info.status() == SessionStatus::Idle,
            metadata: info.metadata().to_string(),
            used: info.metrics(),
            entries: entries.collect::<Result<_, _>>().map_err(unwritable)?,
            times: times.collect(),
            items: Vec::new(),
        };
        if let Some(inbox) = inbox {
            let since =
                (0..).zip(log.entries()).skip_while(|(at, _)| *at < inbox.pulse().entries());
            let taken = BTreeSet::from_iter(since.filter_map(|(_, entry)| entry.taken_item()));
            let waiting = inbox.items.into_iter().filter(|(number, _)| !taken.contains(number));
            line.items.extend(waiting.map(|(_, item)| item));
        }
        let mut work = vec![Work::Write(Line::Session(line.into()))];
        if let Some(files) = store.abilities().files() {
            let ids = files.list_files(session).await?.into_iter();
            work.extend(ids.map(|id| Work::File { session: info.id().to_owned(), id }));
        }
        work.push(Work::EndSession);
        Ok(work)
    }
}

/// It is `None` if the session has been deleted since it was found.
async fn read_with_info(
    store: &dyn HistoryStore,
    session: Session<'_>,
) -> Result<Option<(Log, SessionInfo)>, StoreError> {
    let mut before = store.find(FindSessions::one(session)).await?.pop();
    while let Some(updated_at) = before.as_ref().map(SessionInfo::updated_at) {
        let log = store.read_log(ReadLog::new(session)).await?;
        before = store.find(FindSessions::one(session)).await?.pop();
        // If a call has ended meanwhile, the log may lack that end, and must not be marked as idle.
        let fits = |info: &mut SessionInfo| {
            info.status() != SessionStatus::Idle || info.updated_at() == updated_at
        };
        if let Some(info) = before.take_if(fits) {
            return Ok(Some((log, info)));
        }
    }
    Ok(None)
}

fn unwritable(error: serde_json::Error) -> StoreError {
    StoreError::new(StoreErrorKind::Damaged, "a session cannot be written as JSON")
        .with_source(error)
}

impl fmt::Debug for Export<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

/// The stream of an [`Export`].
#[must_use = "nothing is read until this is polled"]
pub struct ExportLines<'a>(Option<StoreFuture<'a, Option<(String, Export<'a>)>>>);

impl Stream for ExportLines<'_> {
    type Item = Result<String, StoreError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(next) = &mut self.0 else { return Poll::Ready(None) };
        let next = ready!(next.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(next.transpose().map(|next| {
            let (line, rest) = next?;
            self.0 = Some(Box::pin(rest.next_line()));
            Ok(line)
        }))
    }
}

impl fmt::Debug for ExportLines<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExportLines").finish_non_exhaustive()
    }
}
