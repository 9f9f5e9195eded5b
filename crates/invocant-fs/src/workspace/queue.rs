//! One write at a time for each file, in the order of arrival. The table is the process's, since
//! two calls may open the same directory, or one inside the other, as two workspaces.
//!
//! What waits is the write itself, and not its caller. So a caller that is no longer polled holds
//! up nobody, and any number of waiting writes take no thread of the executor's blocking pool.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::fault::Fault;

const MAX_WAITING: usize = 65_536;

/// Work on one file. It must not panic, or later jobs for that file would wait for ever.
pub(super) type Job = Box<dyn FnOnce() + Send>;

/// A file has an entry for as long as a job runs on it.
fn waiting() -> MutexGuard<'static, BTreeMap<String, VecDeque<Job>>> {
    static WAITING: Mutex<BTreeMap<String, VecDeque<Job>>> = Mutex::new(BTreeMap::new());
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `job` now if the file is free, and otherwise leaves it to be run in its turn.
pub(super) fn submit(file: &Path, job: Job) -> Result<(), Fault> {
    // On macOS and Windows, names that differ in case are one file.
    let key = file.to_string_lossy().to_lowercase();
    let mut files = waiting();
    match files.get_mut(&key) {
        Some(jobs) if jobs.len() < MAX_WAITING => jobs.push_back(job),
        Some(_) => {
            drop(files);
            return Err(Fault::Refused("too many other writes are waiting for it.".to_owned()));
        }
        None => {
            files.insert(key.clone(), VecDeque::new());
            drop(files);
            job();
            hand_over(key);
        }
    }
    Ok(())
}

/// Other callers' jobs get a thread of their own. This one belongs to the first caller's executor,
/// and has that call's context.
fn hand_over(key: String) {
    let mut files = waiting();
    if files.get(&key).is_none_or(VecDeque::is_empty) {
        files.remove(&key);
        return;
    }
    drop(files);
    let (thread, its_key) = (std::thread::Builder::new().name("invocant-fs".into()), key.clone());
    if thread.spawn(move || run_all(&its_key)).is_err() {
        run_all(&key);
    }
}

fn run_all(key: &str) {
    loop {
        let mut files = waiting();
        let Some(job) = files.get_mut(key).and_then(VecDeque::pop_front) else {
            files.remove(key);
            return;
        };
        drop(files);
        job();
    }
}
