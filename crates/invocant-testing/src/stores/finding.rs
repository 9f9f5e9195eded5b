//! Finding sessions, and reading them a page at a time.

use invocant_core::store::StoreErrorKind::{InvalidInput, NotFound};
use invocant_core::store::{
    AppendLog, FindSessions, HistoryStore, ListSessions, ReadMessages, Session, SessionCursor,
    SessionStatus, SetMetadata, StoredMessage,
};
use serde_json::{Value, json};

use super::check::{AWKWARD, Check, promise};
use super::entries::{
    add, began, began_on, ended, exchange, ids, info, messages, refusal, suspended, user,
};

/// All that `find` matches, read in pages of its size, with each cursor passed through text.
async fn in_pages(store: &dyn HistoryStore, find: FindSessions<'_>) -> Check<Vec<String>> {
    let (mut all, mut cursor) = (Vec::new(), None::<SessionCursor>);
    // A store whose pages repeat would never come to an end.
    for _ in 0..100 {
        let page = store.find(cursor.as_ref().map_or(find, |after| find.with_after(after))).await?;
        promise!("a page keeps to its limit", page.len() <= find.limit(), true);
        let Some(last) = page.last() else { break };
        cursor = Some(last.cursor().to_string().parse()?);
        all.extend(page.iter().map(|session| session.id().to_owned()));
    }
    Ok(all)
}

pub(super) async fn finds_by_prefix_and_recency(store: &dyn HistoryStore) -> Check {
    let mut all = AWKWARD.map(|id| format!("find/{id}")).to_vec();
    for id in all.iter().map(String::as_str).chain(["find", "find0", "FIND/a"]) {
        add(store, id, &[user("hello")]).await?;
    }
    let _empty = store.hold(Session::new("find/held")).await?;
    let before = info(store, &all[3]).await?;
    add(store, &all[3], &[user("again")]).await?;
    let after = info(store, &all[3]).await?;
    promise!("an append is an update", after.updated_at() > before.updated_at(), true);
    promise!("the time of creation stays", after.created_at(), before.created_at());
    promise!("a new session has that time", after.created_at().is_some(), true);
    promise!("messages are counted", after.message_count(), 2);

    let updated = all.remove(3);
    all.push(updated);
    all.reverse();
    let newest = FindSessions::new(3).newest_first();
    promise!("the newest come first", in_pages(store, newest.with_prefix("find/")).await?, all);
    let mut of_everybody = in_pages(store, newest).await?;
    of_everybody.retain(|id| id.starts_with("find/"));
    promise!("they do so with no prefix too", of_everybody, all);
    all.sort_unstable();
    for prefix in AWKWARD.iter().chain(&[""]).map(|id| format!("find/{id}")) {
        if prefix.ends_with(|last: char| last.is_ascii_alphanumeric() || !last.is_ascii()) {
            let refused = refusal(store.find(FindSessions::new(7).with_prefix(&prefix)).await);
            promise!("a prefix with no separator is refused", refused, Some(InvalidInput));
            continue;
        }
        let expected = Vec::from_iter(all.iter().filter(|id| id.starts_with(&prefix)).cloned());
        let found = in_pages(store, FindSessions::new(7).with_prefix(&prefix)).await?;
        promise!("a prefix is only text, and ids are in byte order", found, expected);
    }
    let outside = info(store, "FIND/a").await?.cursor();
    let page = ids(store, FindSessions::new(1).with_prefix("find/").with_after(&outside)).await?;
    promise!("no cursor reaches outside the prefix", page, all[..1]);
    let missing = ids(store, FindSessions::one(Session::new("find/"))).await?;
    promise!("one session is found by its whole id", missing.len(), 0);
    Ok(())
}

pub(super) async fn finds_waiting_and_abandoned(store: &dyn HistoryStore) -> Check {
    for id in ["1", "2", "3"] {
        add(store, &format!("status/idle{id}"), &exchange("q", "a")).await?;
        add(store, &format!("status/waits{id}"), &[user("q"), began(), suspended()]).await?;
        add(store, &format!("status/zombie{id}"), &[user("q"), began()]).await?;
    }
    add(store, "status/zombie1", &[user("an entry that sets no status")]).await?;
    let live = store.hold(Session::new("status/live")).await?;
    live.append_log(AppendLog::new(0, &[user("q"), began()])).await?;
    let named = |name: &str| ["1", "2", "3"].map(|id| format!("status/{name}{id}"));
    let find = FindSessions::new(2).with_prefix("status/");
    for (find, name) in [
        (find.with_status(SessionStatus::Idle), "idle"),
        (find.with_status(SessionStatus::Suspended), "waits"),
        (find.abandoned(), "zombie"),
    ] {
        promise!("sessions are found by status", in_pages(store, find).await?, named(name));
        let mut by_time = in_pages(store, find.newest_first()).await?;
        by_time.sort_unstable();
        promise!("they are so by recency too", by_time, named(name));
    }
    let running = store
        .find(FindSessions::new(9).with_prefix("status/").with_status(SessionStatus::Running))
        .await?;
    let abandoned = Vec::from_iter(running.iter().map(|session| session.is_abandoned()));
    promise!("only a call with no holder is abandoned", abandoned, [false, true, true, true]);
    add(store, "status/waits1", &[began(), ended()]).await?;
    let status = info(store, "status/waits1").await?.status();
    promise!("the last status counts", status, SessionStatus::Idle);
    Ok(())
}

pub(super) async fn leaves_a_call_to_its_engine(store: &dyn HistoryStore) -> Check {
    let abandoned = FindSessions::new(9).with_prefix("engine/").abandoned();
    for (step, engine, is_abandoned) in [
        (vec![user("q"), began_on("one")], Some("one"), false),
        (vec![user("an entry that sets no status")], Some("one"), false),
        (vec![suspended()], Some("one"), false),
        (vec![ended()], None, false),
        (vec![began_on("two"), suspended()], Some("two"), false),
        (vec![began()], None, true),
    ] {
        add(store, "engine/1", &step).await?;
        let session = info(store, "engine/1").await?;
        promise!("an engine owns a call until that ends", session.engine(), engine);
        let found = (session.is_abandoned(), !ids(store, abandoned).await?.is_empty());
        promise!("an engine's call is never abandoned", found, (is_abandoned, is_abandoned));
    }
    Ok(())
}

pub(super) async fn marks_a_dropped_call(store: &dyn HistoryStore) -> Check {
    let (id, step) = ("let go", [user("q"), began()]);
    let hold = store.hold(Session::new(id)).await?;
    hold.append_log(AppendLog::new(0, &step)).await?;
    hold.note_dropped();
    drop(hold);
    // A drop does not wait for the session to be free, but the next hold does.
    add(store, id, &[]).await?;
    let session = info(store, id).await?;
    promise!("a dropped call marks its session", session.was_dropped(), true);
    promise!("a dropped call is abandoned", session.is_abandoned(), true);
    let hold = store.hold(Session::new(id)).await?;
    hold.append_log(AppendLog::new(2, &step)).await?;
    drop(hold);
    add(store, id, &[]).await?;
    promise!("the next append clears the mark", info(store, id).await?.was_dropped(), false);
    Ok(())
}

pub(super) async fn keeps_metadata(store: &dyn HistoryStore) -> Check {
    let session = Session::new("titled");
    let title = json!({ "title": AWKWARD.concat(), "pinned": true });
    let hold = store.hold(session).await?;
    let early = refusal(store.set_metadata(SetMetadata::new(session, &title)).await);
    promise!("metadata makes no session unless it is asked to", early, Some(NotFound));
    store.set_metadata(SetMetadata::new(session, &title).or_create()).await?;
    hold.release().await;
    drop(hold);
    let created = info(store, "titled").await?;
    promise!("metadata comes back whole", created.metadata(), &title);
    let listed = store.list(ListSessions::new(usize::MAX)).await?.contains(&"titled".to_owned());
    promise!("`list` has only sessions with messages", listed, false);

    let hold = store.hold(session).await?;
    hold.append_log(AppendLog::new(0, &[user("one")])).await?;
    let before = info(store, "titled").await?;
    promise!("an append keeps the metadata", before.metadata(), &title);
    let deep = (0..200).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    for bad in [json!("x".repeat(65_535)), deep] {
        let refused = refusal(store.set_metadata(SetMetadata::new(session, &bad)).await);
        promise!("metadata has limits", refused, Some(InvalidInput));
    }
    store.set_metadata(SetMetadata::new(session, &Value::Null).or_create()).await?;
    let after = info(store, "titled").await?;
    promise!("nothing changes but the metadata", after, before.with_metadata(Value::Null));
    hold.append_log(AppendLog::new(1, &[user("two")])).await?;
    store.delete(session).await?;
    let late = refusal(store.set_metadata(SetMetadata::new(session, &title)).await);
    promise!("a late title does not bring a session back", late, Some(NotFound));
    Ok(())
}

pub(super) async fn reads_pages_of_messages(store: &dyn HistoryStore) -> Check {
    let session = Session::new("pages");
    promise!("a new session has an empty page", messages(store, "pages").await?.len(), 0);
    for (question, answer) in [("0", "1"), ("2", "3"), ("4", "5")] {
        add(store, "pages", &exchange(question, answer)).await?;
    }
    let all = messages(store, "pages").await?;
    let texts = Vec::from_iter(all.iter().map(|stored| stored.message().text()));
    promise!("a page has messages and no facts", texts, ["0", "1", "2", "3", "4", "5"]);
    promise!("ids grow", all.is_sorted_by(|a, b| a.id() < b.id()), true);
    promise!("times do not fall", all.is_sorted_by_key(StoredMessage::time), true);
    let updated_at = info(store, "pages").await?.updated_at();
    promise!("a message has the time of its append", all[5].time(), Some(updated_at));
    let two = ReadMessages::last(session, 2);
    for (page, range) in [
        (two, 4..6),
        (ReadMessages::first(session, 3), 0..3),
        (ReadMessages::last(session, 0), 0..0),
        (two.with_before(all[4].id()), 2..4),
        (two.with_before(all[1].id()), 0..1),
        (two.with_before(all[0].id()), 0..0),
        (two.with_after(all[0].id()), 1..3),
        (two.with_after(all[5].id()), 0..0),
    ] {
        promise!("a page is placed as asked", store.read_messages(page).await?, all[range]);
    }
    let elsewhere = ReadMessages::last(Session::new("no pages"), 2).with_after(all[0].id());
    for page in [two.with_before(all[5].id() + 1), two.with_after(u64::MAX), elsewhere] {
        promise!(
            "an unknown id is refused",
            refusal(store.read_messages(page).await),
            Some(NotFound)
        );
    }
    Ok(())
}
