use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use invocant::Conversation;
use invocant::store::{
    Abilities, AppendLog, Entry, HistoryStore, Log, ReadLog, Session, SessionHold, StoreError,
    StoreErrorKind, StoreFuture,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// One append: the session, the format's version, and the entries.
type Line = (String, u32, Vec<String>);

pub(crate) struct JsonLines(Arc<Mutex<State>>);

struct State {
    file: File,
    /// Where the last whole line ends.
    length: u64,
    logs: HashMap<String, Vec<Entry>>,
    /// Tokio's mutex serves its waiters in order, and works on any executor.
    locks: HashMap<String, Arc<Mutex<()>>>,
}

struct Hold {
    state: Arc<Mutex<State>>,
    session: String,
    _lock: OwnedMutexGuard<()>,
}

impl JsonLines {
    pub(crate) fn open(path: &Path) -> Result<Self, Box<dyn Error>> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        file.try_lock()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let (mut length, mut logs) = (0, HashMap::<_, Vec<_>>::new());
        // A line with no end is an append that a kill cut short. It was never confirmed.
        for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|it| it.ends_with(b"\n")) {
            let (session, format, entries): Line = serde_json::from_slice(line)?;
            let log = logs.entry(session).or_default();
            for json in entries {
                log.push(Entry::decode(log.len() as u64, format.into(), json.as_bytes())?);
            }
            length += line.len() as u64;
        }
        Ok(Self(Arc::new(Mutex::new(State { file, length, logs, locks: HashMap::new() }))))
    }
}

impl State {
    fn write(&mut self, line: &Line) -> io::Result<()> {
        let text = serde_json::to_string(line)? + "\n";
        self.file.set_len(self.length)?;
        self.file.write_all(text.as_bytes())?;
        self.file.sync_data()?;
        self.length += text.len() as u64;
        Ok(())
    }
}

impl HistoryStore for JsonLines {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move {
            session.check_id()?;
            let lock = self.0.lock().await.locks.entry(session.id().into()).or_default().clone();
            if lock.try_lock().is_err() {
                session.report_wait();
            }
            let (state, session) = (self.0.clone(), session.id().into());
            Ok(Box::new(Hold { state, session, _lock: lock.lock_owned().await }) as _)
        })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        Box::pin(async move {
            let entries = self.0.lock().await.logs.get(read.session().id()).cloned();
            Ok(Log::new(entries.unwrap_or_default()))
        })
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities::none()
    }
}

impl SessionHold for Hold {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let mut state = self.state.lock().await;
            if state.logs.get(&self.session).map_or(0, Vec::len) as u64 != append.position() {
                return Err(StoreError::new(StoreErrorKind::Conflict, "the log ends elsewhere"));
            }
            let entries = append.entries().iter().map(Entry::encode).collect();
            let written = state.write(&(self.session.clone(), Conversation::VERSION, entries));
            written.map_err(|it| StoreError::new(StoreErrorKind::Unavailable, it.to_string()))?;
            state.logs.entry(self.session.clone()).or_default().extend_from_slice(append.entries());
            Ok(())
        })
    }
}
