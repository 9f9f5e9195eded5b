//! Facts and cuts in a log, and the queue for a session.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures_util::future::{poll_fn, try_join_all};
use invocant_core::Message;
use invocant_core::store::StoreErrorKind::Conflict;
use invocant_core::store::{AppendLog, Entry, HistoryStore, Session, SessionHold, StoreFuture};

use super::check::{AWKWARD, Check, promise};
use super::entries::{
    add, began, began_with_id, check_end, cut, ended, entries, exchange, refusal, reply,
    taken_back, user,
};

pub(super) async fn keeps_facts_among_messages(store: &dyn HistoryStore) -> Check {
    let session = Session::new("log");
    promise!("a new session's log is empty", entries(store, "log").await?.len(), 0);
    let hold = store.hold(session).await?;
    hold.append_log(AppendLog::new(0, &[user("q"), began()])).await?;
    hold.append_log(AppendLog::new(2, &[user("more")])).await?;
    hold.append_log(AppendLog::new(3, &[ended()])).await?;
    hold.append_log(AppendLog::new(4, &[])).await?;
    for position in [0, 2, 3, 5, u64::MAX] {
        let refused = refusal(hold.append_log(AppendLog::new(position, &[user("no")])).await);
        promise!("another position is a conflict", refused, Some(Conflict));
    }
    let expected = [user("q"), began(), user("more"), ended()];
    promise!("entries come back whole and in order", entries(store, "log").await?, expected);
    let messages = store.read(session).await?.into_messages();
    promise!("`read` has the log's messages", messages, ["q", "more"].map(Message::user));
    Ok(())
}

pub(super) async fn reads_from_the_last_cut(store: &dyn HistoryStore) -> Check {
    let mut log = Vec::new();
    // Each step, and how many entries lie before the messages that are then needed.
    for (step, may_skip) in [
        ([exchange("1", "2"), exchange("3", "4")].concat(), 0),
        (vec![cut(9)], 0),
        (vec![cut(3), cut(2), user("5")], 4),
        (vec![began(), reply("6"), ended()], 4),
        (vec![cut(1)], 13),
        // A cut that was taken back is void, and a later one counts only visible messages.
        (vec![taken_back(5), user("7"), began()], 4),
        (vec![cut(2)], 6),
        (vec![user("8"), cut(1), taken_back(2)], 6),
    ] {
        add(store, "cuts", &step).await?;
        log.extend(step);
        check_end(store, "cuts", may_skip).await?;
        promise!("neither a cut nor taking back erases", entries(store, "cuts").await?, log);
    }
    let messages = store.read(Session::new("cuts")).await?.into_messages();
    let texts = Vec::from_iter(messages.iter().map(Message::text));
    promise!("`read` leaves out what was taken back", texts, ["1", "2", "3", "4", "7"]);
    Ok(())
}

pub(super) async fn finds_keys(store: &dyn HistoryStore) -> Check {
    let long = "long".repeat(2000);
    let calls = Vec::from_iter(AWKWARD.into_iter().chain([&*long]).map(began_with_id));
    for call in &calls {
        add(store, "keys", &[user("q"), call.clone(), ended()]).await?;
    }
    add(store, "keys", &[taken_back(6), user("edited"), began(), cut(1)]).await?;
    for key in calls.iter().filter_map(Entry::key) {
        let is_found = store.has_key(Session::new("keys"), &key).await?;
        promise!("each entry's key is found, hidden or not", is_found, true);
    }
    Ok(())
}

/// A wait for a session that has been polled until the store has put it in the queue.
async fn queued<'a>(
    store: &'a dyn HistoryStore,
    session: Session<'a>,
    is_waiting: &AtomicBool,
) -> Check<StoreFuture<'a, Box<dyn SessionHold>>> {
    let mut wait = store.hold(session);
    let has_ended = poll_fn(|context| match wait.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if is_waiting.swap(false, Ordering::Relaxed) => Poll::Ready(false),
        Poll::Pending => Poll::Pending,
    });
    promise!("a second holder waits", has_ended.await, false);
    Ok(wait)
}

pub(super) async fn serves_waiters_in_order(store: &dyn HistoryStore) -> Check {
    let is_waiting = AtomicBool::new(false);
    let on_wait = || is_waiting.store(true, Ordering::Relaxed);
    let session = Session::new("queue").with_on_wait(&on_wait);
    let first = store.hold(session).await?;
    promise!("a free session is not waited for", is_waiting.load(Ordering::Relaxed), false);
    let mut waits = Vec::new();
    for number in 0..9 {
        waits.push((number.to_string(), queued(store, session, &is_waiting).await?));
    }
    drop((waits.remove(4), waits.remove(0)));
    let order = Vec::from_iter(waits.iter().map(|(name, _)| user(name)));
    // A call that arrives just as the session is freed must not overtake those that are waiting.
    drop(first);
    waits.push(("late".to_owned(), store.hold(session)));
    try_join_all(waits.into_iter().rev().map(async |(name, wait)| -> Check {
        let hold = wait.await?;
        let position = entries(store, "queue").await?.len() as u64;
        Ok(hold.append_log(AppendLog::new(position, &[user(&name)])).await?)
    }))
    .await?;
    let order = [order, vec![user("late")]].concat();
    promise!("the first to come is the first served", entries(store, "queue").await?, order);
    Ok(())
}

pub(super) async fn fails_the_waiters_of_a_deleted_session(store: &dyn HistoryStore) -> Check {
    let is_waiting = AtomicBool::new(false);
    let on_wait = || is_waiting.store(true, Ordering::Relaxed);
    let session = Session::new("erased").with_on_wait(&on_wait);
    for stored in [vec![user("secret")], Vec::new()] {
        let hold = store.hold(session).await?;
        hold.append_log(AppendLog::new(0, &stored)).await?;
        let mut waits = Vec::new();
        for _ in 0..3 {
            waits.push(queued(store, session, &is_waiting).await?);
        }
        store.delete(session).await?;
        drop(hold);
        for wait in waits {
            promise!("a delete ends every wait", refusal(wait.await), Some(Conflict));
        }
    }
    add(store, "erased", &[user("new")]).await?;
    promise!("a later call starts anew", entries(store, "erased").await?, [user("new")]);
    Ok(())
}
