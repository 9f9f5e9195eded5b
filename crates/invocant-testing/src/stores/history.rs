use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{Either, select, try_join_all};
use invocant_core::store::{AppendLog, Entry, HistoryStore, ListSessions, Session, StoreErrorKind};
use invocant_core::{Content, Finish, Image, Message, Opaque, Reply, ToolCall, ToolResult, Usage};

use super::check::{AWKWARD, Check, promise};
use super::entries::{add, entries, user};

const CONFLICT: Result<(), StoreErrorKind> = Err(StoreErrorKind::Conflict);

async fn read(store: &dyn HistoryStore, id: &str) -> Check<Vec<Message>> {
    Ok(store.read(Session::new(id)).await?.into_messages())
}

async fn append(store: &dyn HistoryStore, id: &str, messages: &[Message]) -> Check {
    let hold = store.hold(Session::new(id)).await?;
    let position = read(store, id).await?.len() as u64;
    let entries = Vec::from_iter(messages.iter().cloned().map(Entry::from));
    hold.append_log(AppendLog::new(position, &entries)).await?;
    hold.release().await;
    Ok(())
}

/// Lets some time pass by holding another session `rounds` times. These checks have no clock, since
/// they must run on any executor.
async fn pass_time(store: &dyn HistoryStore, rounds: usize) -> Check {
    for _ in 0..rounds {
        append(store, "another", &[]).await?;
    }
    Ok(())
}

pub(super) async fn lists_in_byte_order(store: &dyn HistoryStore) -> Check {
    let listed = async |page| -> Check<Vec<String>> {
        let ids = store.list(page).await?.into_iter();
        Ok(ids.filter(|id| id.starts_with("list/")).collect())
    };
    let mut ids = AWKWARD.map(|id| format!("list/{id}"));
    for id in &ids {
        append(store, id, &[Message::user(id)]).await?;
    }
    let empty = store.hold(Session::new("list/no messages")).await?;
    empty.append_log(AppendLog::new(0, &[])).await?;
    ids.sort_unstable();
    let all = ListSessions::new(usize::MAX);
    promise!("sessions with messages are listed in byte order", listed(all).await?, ids);
    for (index, id) in ids.iter().enumerate() {
        let page = listed(ListSessions::new(2).with_after(id)).await?;
        let next = Vec::from_iter(ids.iter().skip(index + 1).take(2).cloned());
        promise!("a page starts after the given id", page, next);
    }
    promise!("a page keeps to its limit", store.list(ListSessions::new(0)).await?.len(), 0);
    for id in &ids {
        store.delete(Session::new(id)).await?;
    }
    promise!("a deleted session is not listed", listed(all).await?.len(), 0);
    Ok(())
}

pub(super) async fn keeps_ids_apart(store: &dyn HistoryStore) -> Check {
    let holds = try_join_all(AWKWARD.map(|id| store.hold(Session::new(id)))).await?;
    for (id, hold) in AWKWARD.into_iter().zip(holds) {
        hold.append_log(AppendLog::new(0, &[user(id)])).await?;
    }
    for id in AWKWARD {
        promise!("a session has its own messages", read(store, id).await?, [Message::user(id)]);
    }
    Ok(())
}

pub(super) async fn keeps_or_refuses_long_ids(store: &dyn HistoryStore) -> Check {
    for length in [333, 30_000] {
        // Text that repeats would be compressed to fit an index.
        let stem = (0..length).map(|n: u64| format!("{:03x}", (n.pow(3) % 4093) ^ (n % 251)));
        let stem = String::from_iter(stem);
        for end in ["a", "b"] {
            let id = format!("{stem}{end}");
            match store.hold(Session::new(&id)).await {
                Err(error) if length > 333 && error.kind() == StoreErrorKind::InvalidInput => {
                    continue;
                }
                hold => hold?.append_log(AppendLog::new(0, &[user(end)])).await?,
            }
            promise!("a long id is not cut", read(store, &id).await?, [Message::user(end)]);
        }
    }
    Ok(())
}

pub(super) async fn returns_what_was_appended(store: &dyn HistoryStore) -> Check {
    promise!("a new session has no messages", read(store, "messages").await?.len(), 0);
    let text = AWKWARD.concat();
    let content = Content::from(&text).with_image(Image::from_bytes("image/png", [0, 255]));
    let call = ToolCall::new(&text, &text, &text).with_opaque(Opaque::new("one", &text));
    let reply = Reply::text(&text)
        .with_reasoning(&text)
        .with_tool_call(call.clone())
        .with_finish(Finish::from("a provider's word"))
        .with_usage(Usage::new(9, 4).with_cached_tokens(3))
        .with_opaque(Opaque::new("two", &text));
    let mut messages = vec![
        Message::user(content.clone()),
        reply.into(),
        ToolResult::error(&call, content).into(),
        Message::user("long ".repeat(200_000)),
    ];
    messages.extend((0..300).map(|number| Message::user(number.to_string())));
    for step in [&messages[..1], &messages[1..4], &[], &messages[4..]] {
        append(store, "messages", step).await?;
    }
    promise!("messages come back whole and in order", read(store, "messages").await?, messages);
    Ok(())
}

pub(super) async fn refuses_another_position(store: &dyn HistoryStore) -> Check {
    let hold = store.hold(Session::new("positions")).await?;
    let step = [user("one"), user("two")];
    let early = hold.append_log(AppendLog::new(1, &step)).await.map_err(|error| error.kind());
    promise!("a new session is at position 0", early, CONFLICT);
    hold.append_log(AppendLog::new(0, &step)).await?;
    for (position, entries) in [(0, &step[..]), (1, &step), (3, &step), (u64::MAX, &step), (0, &[])]
    {
        let result = hold.append_log(AppendLog::new(position, entries)).await;
        promise!("another position is a conflict", result.map_err(|error| error.kind()), CONFLICT);
    }
    promise!("a refused append stores nothing", entries(store, "positions").await?, step);
    Ok(())
}

pub(super) async fn has_one_holder(store: &dyn HistoryStore) -> Check {
    let mut hold = store.hold(Session::new("held")).await?;
    for (position, is_released) in [(0, true), (1, false), (2, true)] {
        let mut next = store.hold(Session::new("held"));
        match select(&mut next, pin!(pass_time(store, 5))).await {
            Either::Left((second, _)) => {
                promise!("a session has one holder", second.map(|_| 2)?, 1)
            }
            Either::Right((passed, _)) => passed?,
        }
        hold.append_log(AppendLog::new(position, &[user("mine")])).await?;
        let seen = read(store, "held").await?.len() as u64;
        promise!("a reader does not wait for the holder", seen, position + 1);
        if is_released {
            hold.release().await;
        }
        drop(hold);
        hold = next.await?;
    }
    Ok(())
}

pub(super) async fn frees_a_dropped_wait(store: &dyn HistoryStore) -> Check {
    let session = Session::new("dropped");
    for rounds in 0..4 {
        drop(store.hold(session));
        drop(store.hold(session).now_or_never());
        let hold = store.hold(session).await?;
        let mut wait = store.hold(session);
        let is_early = (&mut wait).now_or_never().is_some();
        promise!("a second holder waits", is_early, false);
        drop(hold);
        // The wait may have been granted by now, without having been polled.
        pass_time(store, rounds).await?;
        drop(wait);
        append(store, "dropped", &[Message::user("free")]).await?;
    }
    promise!("a dropped wait leaves the session free", read(store, "dropped").await?.len(), 4);
    Ok(())
}

pub(super) async fn serves_holders_in_turn(store: &dyn HistoryStore) -> Check {
    let exchange = async |holder: usize| -> Check {
        let hold = store.hold(Session::new("busy")).await?;
        let position = read(store, "busy").await?.len() as u64;
        for position in position..position + 2 {
            hold.append_log(AppendLog::new(position, &[user(&holder.to_string())])).await?;
        }
        Ok(())
    };
    try_join_all((0..16).map(exchange)).await?;
    let messages = read(store, "busy").await?;
    let runs = Vec::from_iter(messages.chunk_by(PartialEq::eq).map(<[_]>::len));
    promise!("holders never interleave", runs, [2; 16]);
    Ok(())
}

pub(super) async fn deletes_under_a_holder(store: &dyn HistoryStore) -> Check {
    let (session, step) = (Session::new("deleted"), [user("secret")]);
    store.delete(session).await?;
    for stored in [&step[..], &[]] {
        let hold = store.hold(session).await?;
        hold.append_log(AppendLog::new(0, stored)).await?;
        store.delete(session).await?;
        for position in [0, 1] {
            let result = hold.append_log(AppendLog::new(position, &step)).await;
            promise!("a delete ends the hold", result.map_err(|error| error.kind()), CONFLICT);
        }
        promise!("a deleted session has no messages", read(store, "deleted").await?.len(), 0);
    }
    add(store, "deleted", &step).await?;
    promise!("a deleted session starts again", entries(store, "deleted").await?, step);
    Ok(())
}
