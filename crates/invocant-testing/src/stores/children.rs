//! Children's entries in a log, and the reads that leave entries out.

use invocant_core::store::{
    Entry, Fork, HistoryStore, Log, ReadEntries, ReadLog, ReadMessages, Rewind, Session,
};

use super::check::{Check, promise};
use super::entries::{
    add, began, child, cut, ended, entries, exchange, info, messages, reply, taken_back, texts,
    user,
};

/// Children's entries alone, in runs, across appends, on both sides of an edit, and at the end.
fn steps() -> [Vec<Entry>; 6] {
    [
        vec![user("1"), began(), child(1)],
        vec![child(2), child(3), reply("2"), ended(), child(4)],
        vec![user("3"), began(), child(5), reply("4"), child(6), ended()],
        vec![taken_back(6), user("edit"), began(), child(7), child(8), taken_back(1)],
        vec![reply("5"), child(9), cut(1), ended()],
        vec![child(10), child(11)],
    ]
}

async fn add_steps(store: &dyn HistoryStore, id: &str) -> Check<Log> {
    for step in steps() {
        add(store, id, &step).await?;
    }
    Ok(Log::new(steps().concat()))
}

fn visible(log: &Log) -> Vec<(u64, Entry)> {
    log.visible_entries().map(|(position, entry)| (position, entry.clone())).collect()
}

/// Checks each way to read a part against the whole. A store may skip less than it could.
async fn check_parts(store: &dyn HistoryStore, id: &str) -> Check {
    let read = ReadLog::new(Session::new(id));
    let whole = store.read_log(read).await?;
    let (all, end) = (visible(&whole), whole.next_position());
    let places = || [0, 1, 3, 5, 8, end.saturating_sub(1), end, u64::MAX];
    for (start, from) in places().into_iter().flat_map(|start| places().map(|from| (start, from))) {
        let part = store.read_log(read.with_start(start).with_children_from(from)).await?;
        promise!("a part of a log counts what was skipped", part.next_position(), end);
        let found = visible(&part);
        let is_needed =
            |(at, entry): &&(u64, Entry)| *at >= start && (*at >= from || !entry.is_of_child());
        let lacking = all.iter().filter(is_needed).find(|entry| !found.contains(entry));
        promise!("a part has all that was asked for, in its place", lacking, None);
        promise!("it has nothing else", found.iter().find(|entry| !all.contains(entry)), None);
    }
    let part = store.read_log(read.with_from_last_cut(true).with_children_from(u64::MAX)).await?;
    let totals = |log: &Log| (log.next_position(), log.version());
    promise!("a read from a cut may skip children too", totals(&part), totals(&whole));
    Ok(())
}

pub(super) async fn skips_what_is_not_needed(store: &dyn HistoryStore) -> Check {
    let log = add_steps(store, "children").await?;
    promise!("children's entries come back", entries(store, "children").await?, log.entries());
    check_parts(store, "children").await?;
    add(store, "only children", &[child(1), child(2)]).await?;
    check_parts(store, "only children").await?;
    check_parts(store, "no children or anything").await
}

pub(super) async fn reads_pages_of_entries(store: &dyn HistoryStore) -> Check {
    let (session, log) = (Session::new("entry pages"), add_steps(store, "entry pages").await?);
    let mut own = visible(&log);
    own.retain(|(_, entry)| !entry.is_of_child());
    for before in (0..=log.next_position()).chain([u64::MAX]) {
        let earlier = &own[..own.partition_point(|(position, _)| *position < before)];
        for limit in [0, 3, usize::MAX] {
            let page = ReadEntries::last(session, limit).with_before(before);
            let expected = &earlier[earlier.len().saturating_sub(limit)..];
            promise!(
                "a page has its own visible entries",
                store.read_entries(page).await?,
                expected
            );
        }
    }
    let none = store.read_entries(ReadEntries::last(Session::new("no entries"), 9)).await?;
    promise!("a session that is not there has an empty page", none, []);

    let all = messages(store, session.id()).await?;
    promise!("children's entries are no messages", texts(&all), ["1", "2", "edit", "5"]);
    for (index, message) in all.iter().enumerate() {
        let page = ReadMessages::first(session, 9).with_after(message.id());
        promise!("each id places a page", store.read_messages(page).await?, all[index + 1..]);
    }
    Ok(())
}

pub(super) async fn edits_children_with_their_session(store: &dyn HistoryStore) -> Check {
    let [source, copy] = ["parent", "parent's copy"].map(Session::new);
    let log = add_steps(store, source.id()).await?;
    store.fork(Fork::new(source, copy)).await?;
    let mut kept = Vec::from_iter(log.visible_entries().map(|(_, entry)| entry.clone()));
    kept.extend(Log::new(kept.clone()).closing_entries());
    promise!("a copy has the visible children's entries", entries(store, copy.id()).await?, kept);
    add(store, copy.id(), &[child(12), user("6")]).await?;
    check_parts(store, copy.id()).await?;

    let edit = messages(store, source.id()).await?.get(2).map_or(0, |edit| edit.id());
    store.rewind(Rewind::new(source, edit)).await?;
    let left = entries(store, source.id()).await?;
    promise!("a rewind erases the later and the hidden ones", left, steps()[..2].concat());
    add(store, source.id(), &[vec![child(13)], exchange("7", "8")].concat()).await?;
    promise!(
        "they are not counted as messages",
        info(store, source.id()).await?.message_count(),
        4
    );
    check_parts(store, source.id()).await?;

    store.delete(source).await?;
    add(store, source.id(), &[user("new")]).await?;
    promise!("a delete takes them", entries(store, source.id()).await?, [user("new")]);
    Ok(())
}
