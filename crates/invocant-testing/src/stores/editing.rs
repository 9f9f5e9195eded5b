//! Rewinding, forking and deleting by prefix.

use invocant_core::store::StoreErrorKind::{Conflict, InvalidInput, NotFound};
use invocant_core::store::{
    AppendLog, DeleteSessions, FindSessions, Fork, HistoryStore, ReadLog, Rewind, Session,
    SessionStatus, SetMetadata,
};
use serde_json::json;

use super::check::{AWKWARD, Check, promise};
use super::entries::{
    add, began, cut, entries, exchange, ids, info, messages, refusal, reply, suspended, tool_turn,
    user,
};

async fn length_from_last_cut(store: &dyn HistoryStore, id: &str) -> Check<usize> {
    let read = ReadLog::new(Session::new(id)).with_from_last_cut(true);
    Ok(store.read_log(read).await?.entries().len())
}

async fn undoes(store: &dyn HistoryStore) -> Check {
    let (id, kept) = ("undo far back", exchange("1", "2"));
    let replies = (0..120).map(|number| reply(&number.to_string()));
    let all = Vec::from_iter(kept.iter().cloned().chain([user("3")]).chain(replies));
    add(store, id, &all).await?;
    let undone = store.undo(Session::new(id)).await?.map(|message| message.text().to_owned());
    promise!("an undo gives the user's last message", undone.as_deref(), Some("3"));
    promise!("all before that message stays", entries(store, id).await?, kept);
    promise!("there may be nothing to undo", store.undo(Session::new("no undo")).await?, None);
    Ok(store.delete(Session::new(id)).await?)
}

pub(super) async fn rewinds(store: &dyn HistoryStore) -> Check {
    undoes(store).await?;
    let session = Session::new("undo");
    let kept = [exchange("1", "2"), vec![cut(1)]].concat();
    let undone = [vec![user("3"), began(), cut(1)], tool_turn(), vec![suspended()]].concat();
    add(store, "undo", &[kept.clone(), undone].concat()).await?;
    store.set_metadata(SetMetadata::new(session, &json!("title"))).await?;
    let (old, before) = (messages(store, "undo").await?, info(store, "undo").await?);
    for (session, id, kind) in [
        (session, old[4].id(), InvalidInput),
        (session, u64::MAX, NotFound),
        (Session::new("no undo"), old[0].id(), NotFound),
    ] {
        let refused = refusal(store.rewind(Rewind::new(session, id)).await);
        promise!("a rewind goes to a user's message or a reply", refused, Some(kind));
    }
    promise!("a refused rewind changes nothing", info(store, "undo").await?, before);

    let running = store.hold(session).await?;
    store.rewind(Rewind::new(session, old[2].id())).await?;
    let late = refusal(running.append_log(AppendLog::new(11, &[reply("late")])).await);
    promise!("a call that was running can save no more", late, Some(Conflict));
    drop(running);
    promise!("all before the message stays", entries(store, "undo").await?, kept);
    promise!("it keeps its ids and times", messages(store, "undo").await?, old[..2]);
    promise!("the cut that is left counts", length_from_last_cut(store, "undo").await?, 3);
    let after = info(store, "undo").await?;
    promise!("a rewind is an update", after.updated_at() > before.updated_at(), true);
    promise!(
        "the session is idle",
        (after.status(), after.message_count()),
        (SessionStatus::Idle, 2)
    );

    add(store, "undo", &exchange("edited", "answer")).await?;
    let stale = refusal(store.rewind(Rewind::new(session, old[2].id())).await);
    promise!("an id is never used again", stale, Some(NotFound));
    promise!("ids go on growing", messages(store, "undo").await?[2].id() > old[4].id(), true);
    store.rewind(Rewind::new(session, old[0].id())).await?;
    add(store, "undo", &[]).await?;
    let empty = info(store, "undo").await?;
    promise!(
        "metadata outlasts every message",
        (empty.message_count(), empty.metadata()),
        (0, &json!("title"))
    );
    add(store, "undo", &kept[..4]).await?;
    promise!("no cut is left", length_from_last_cut(store, "undo").await?, 4);
    Ok(())
}

pub(super) async fn forks(store: &dyn HistoryStore) -> Check {
    let [source, whole, part, new] = ["source", "whole", "part", "new"].map(Session::new);
    let settled = [exchange("1", "2"), exchange("3", "4"), vec![cut(1)]].concat();
    add(store, "source", &settled).await?;
    store.set_metadata(SetMetadata::new(source, &json!("old"))).await?;
    store.set_metadata(SetMetadata::new(part, &json!("own")).or_create()).await?;
    let running = store.hold(source).await?;
    running.append_log(AppendLog::new(9, &[user("5"), began()])).await?;
    running.append_log(AppendLog::new(11, &tool_turn())).await?;
    let (old, before) = (messages(store, "source").await?, info(store, "source").await?);

    store.fork(Fork::new(source, whole)).await?;
    promise!("a call that has not ended is left out", entries(store, "whole").await?, settled);
    promise!("a copy has the ids and times", messages(store, "whole").await?, old[..4]);
    promise!("a copy has the cut", length_from_last_cut(store, "whole").await?, 3);
    store.fork(Fork::new(source, part).with_before(old[3].id())).await?;
    promise!("a copy ends before the message", entries(store, "part").await?, settled[..6]);
    for (id, messages, metadata) in [("whole", 4, json!("old")), ("part", 3, json!("own"))] {
        let copy = info(store, id).await?;
        promise!(
            "a copy is idle",
            (copy.status(), copy.message_count()),
            (SessionStatus::Idle, messages)
        );
        promise!("a copy has its own metadata, or else the source's", copy.metadata(), &metadata);
    }
    for (fork, kind) in [
        (Fork::new(source, part), Conflict),
        (Fork::new(source, source), Conflict),
        (Fork::new(Session::new("no source"), new), NotFound),
        (Fork::new(source, new).with_before(u64::MAX), NotFound),
        (Fork::new(source, new).with_before(old[6].id()), InvalidInput),
    ] {
        promise!("a bad fork is refused", refusal(store.fork(fork).await), Some(kind));
    }
    promise!("a refused fork makes nothing", ids(store, FindSessions::one(new)).await?.len(), 0);
    promise!("the source is as it was", info(store, "source").await?, before);
    running.append_log(AppendLog::new(13, &[reply("goes on")])).await?;

    store.delete(source).await?;
    add(store, "part", &[reply("another")]).await?;
    let expected = [&settled[..6], &[reply("another")]].concat();
    promise!("a copy goes on by itself", entries(store, "part").await?, expected);
    Ok(())
}

pub(super) async fn deletes_by_prefix(store: &dyn HistoryStore) -> Check {
    let mut left = AWKWARD.map(|id| format!("erase/{id}")).to_vec();
    left.sort_unstable();
    for id in &left {
        add(store, id, &[user("secret")]).await?;
    }
    for prefix in ["", "erase", "erase/a"] {
        let refused = refusal(store.delete_many(DeleteSessions::with_prefix(prefix)).await);
        promise!("a prefix with no separator is refused", refused, Some(InvalidInput));
    }
    let holds = [
        store.hold(Session::new("erase/a")).await?,
        store.hold(Session::new("erase/a new")).await?,
    ];
    for prefix in ["erase/%", "erase/a_", "erase/a\0", "erase/none/", "erase/a ", "erase/"] {
        let expected = left.extract_if(.., |id| id.starts_with(prefix)).count() as u64;
        let deleted = store.delete_many(DeleteSessions::with_prefix(prefix)).await?;
        promise!("the deleted sessions are counted", deleted, expected);
        let found = ids(store, FindSessions::new(99).with_prefix("erase/")).await?;
        promise!("only sessions with the prefix go", found, left);
    }
    for hold in holds {
        let late = refusal(hold.append_log(AppendLog::new(0, &[user("late")])).await);
        promise!("a delete ends the holds", late, Some(Conflict));
    }
    Ok(())
}
