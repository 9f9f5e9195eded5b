//! Rewinding, forking and deleting by prefix.

use futures_util::future::try_join_all;
use invocant_core::store::StoreErrorKind::{Conflict, InvalidInput, NotFound};
use invocant_core::store::{
    AppendLog, DeleteSessions, FindSessions, Fork, HistoryStore, Log, Rewind, Session,
    SessionStatus, SetMetadata,
};
use serde_json::json;

use super::check::{AWKWARD, Check, promise};
use super::entries::{
    add, began, began_with_id, check_end, cut, ended, entries, exchange, ids, info, messages,
    refusal, reply, suspended, texts, tool_turn, user,
};

async fn undoes(store: &dyn HistoryStore) -> Check {
    let (id, kept) = ("undo far back", exchange("1", "2"));
    let replies = (0..120).map(|number| reply(&number.to_string()));
    let all = Vec::from_iter(kept.iter().cloned().chain([user("3")]).chain(replies));
    add(store, id, &all).await?;
    let undone = store.undo(Session::new(id)).await?.map(|message| message.text().to_owned());
    promise!("an undo gives the user's last message", undone.as_deref(), Some("3"));
    promise!("all before that message stays", entries(store, id).await?, kept);
    promise!("there may be nothing to undo", store.undo(Session::new("no undo")).await?, None);

    let turns = ["1", "2", "3", "4", "5", "6"];
    add(store, "undo at once", &turns.map(|turn| exchange(turn, "a")).concat()).await?;
    let undone = try_join_all((0..5).map(|_| store.undo(Session::new("undo at once")))).await?;
    let mut undone = Vec::from_iter(undone.iter().flatten().map(|message| message.text()));
    undone.sort_unstable();
    promise!("undos at once take one turn each", undone, turns[1..]);
    promise!("they take no more", texts(&messages(store, "undo at once").await?), ["1", "a"]);
    Ok(())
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
    check_end(store, "undo", 2).await?;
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
    check_end(store, "undo", 0).await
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
    check_end(store, "whole", 6).await?;
    store.fork(Fork::new(source, part).with_before(old[3].id())).await?;
    let closed = [&settled[..6], &Log::new(settled[..6].to_vec()).closing_entries()].concat();
    promise!(
        "a copy ends before the message, and is closed",
        entries(store, "part").await?,
        closed
    );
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
    let expected = [closed, vec![reply("another")]].concat();
    promise!("a copy goes on by itself", entries(store, "part").await?, expected);
    Ok(())
}

pub(super) async fn closes_a_copy(store: &dyn HistoryStore) -> Check {
    // The call ended with a tool call open, so that the session is idle and a fork copies it.
    let open = vec![cut(2), user("3"), began_with_id("m"), tool_turn().remove(0), ended()];
    let log = [exchange("1", "2"), open].concat();
    add(store, "open", &log).await?;
    store.fork(Fork::new(Session::new("open"), Session::new("closed"))).await?;
    let closed = [log.clone(), Log::new(log.clone()).closing_entries()].concat();
    promise!("a copy ends with its closing entries", entries(store, "closed").await?, closed);
    promise!("the source stays open", entries(store, "open").await?, log);
    let copy = messages(store, "closed").await?;
    promise!("a closing result is counted", info(store, "closed").await?.message_count(), 5);
    promise!("ids grow in a copy", copy.is_sorted_by(|a, b| a.id() < b.id()), true);
    // The first look-up may be the one that builds an index.
    for key in [&log[6]; 2].into_iter().filter_map(|entry| entry.key()) {
        promise!("a copy has the keys", store.has_key(Session::new("closed"), &key).await?, true);
    }
    Ok(())
}

pub(super) async fn keeps_a_new_conversation_from_the_old(store: &dyn HistoryStore) -> Check {
    let [session, other] = ["refilled", "refill"].map(Session::new);
    add(store, other.id(), &exchange("other", "chat")).await?;
    for (is_deleted, is_forked_to) in [(false, true), (true, true), (true, false), (false, false)] {
        store.delete(session).await?;
        add(store, session.id(), &exchange("1", "2")).await?;
        let (old, hold) = (messages(store, session.id()).await?, store.hold(session).await?);
        match is_deleted {
            true => store.delete(session).await?,
            false => drop(store.undo(session).await?),
        }
        if is_forked_to {
            store.fork(Fork::new(other, session)).await?;
        }
        for position in [4, 0] {
            let late = refusal(hold.append_log(AppendLog::new(position, &[reply("late")])).await);
            promise!(
                "the holder of a session that was emptied can add nothing",
                late,
                Some(Conflict)
            );
        }
        drop(hold);
        add(store, session.id(), &exchange("new", "chat")).await?;
        for stale in old {
            let refused = refusal(store.rewind(Rewind::new(session, stale.id())).await);
            promise!("an erased message's id names nothing later", refused, Some(NotFound));
        }
    }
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
