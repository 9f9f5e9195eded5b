//! Files that are kept apart from the entries, and the duties that go by whole sessions.

use std::time::Duration;

use invocant_core::message::{Audio, Document, File};
use invocant_core::store::StoreErrorKind::NotFound;
use invocant_core::store::{
    DeleteIdle, Entry, FileStore, FindSessions, Fork, HistoryStore, Rewind, Session,
};
use invocant_core::{Content, Conversation, Image, Message};
use serde_json::json;

use super::check::{AWKWARD, Check, promise};
use super::entries::{
    add, began_on, entries, exchange, ids, info, messages, refusal, reply, taken_back, user,
};

fn picture(number: u8) -> File {
    File::new("image/png", [0, 255, number])
}

fn showing(number: u8) -> Content {
    Content::from("look").with_file(picture(number), None)
}

fn shown(number: u8) -> Entry {
    Message::user(showing(number)).into()
}

/// Which of the first ten pictures the session has.
async fn kept(store: &dyn HistoryStore, session: Session<'_>) -> Check<Vec<u8>> {
    let mut kept = Vec::new();
    for number in 0..10 {
        match store.read_file(session, picture(number).id()).await {
            Err(error) if error.kind() == NotFound => {}
            found => {
                promise!("a file comes back as it was", File::from(found?), picture(number));
                kept.push(number);
            }
        }
    }
    Ok(kept)
}

pub(super) async fn keeps_files_apart(store: &dyn HistoryStore, files: &dyn FileStore) -> Check {
    let session = Session::new("files/apart");
    let all = showing(0)
        .with_document(Document::from_text("é\0"))
        .with_audio(Audio::from_bytes("audio/wav", []));
    let all = all.with_image(Image::from_base64("image/png", "no base64"));
    let facts = [
        json!({"fact": "queued", "message": showing(1)}),
        json!({"fact": "answered", "id": "r", "answer": {"result": showing(2)}}),
        json!({"fact": "child", "id": 1, "entries": [Message::user(showing(3))]}),
        json!({"fact": "child_ended", "id": 1, "result": showing(4)}),
        json!({"fact": "tool_finished", "index": 1, "result": {"id": "c", "name": "t", "content": showing(5)}}),
        json!({"fact": "cut", "status": "completed", "queued": [showing(6)], "results": [showing(7)],
            "cut": {"keeps": 1, "request": [Message::user(showing(8)), Message::user(showing(0))]}}),
    ];
    let mut log = vec![Entry::from(Message::user(all))];
    for fact in facts {
        log.push(Entry::decode(0, Conversation::VERSION.into(), fact.to_string().as_bytes())?);
    }
    add(store, session.id(), &log).await?;
    promise!(
        "every entry's files are kept",
        kept(store, session).await?,
        [0, 1, 2, 3, 4, 5, 6, 7, 8]
    );
    promise!("a file is listed once", files.list_files(session).await?.len(), 11);
    let whole = store.read(session).await?;
    promise!(
        "a conversation has its bytes",
        serde_json::to_string(&whole)?.contains("\"file\""),
        false
    );
    let read = entries(store, session.id()).await?;
    promise!("entries are equal without their bytes", read, log);
    promise!("a log has no bytes", read.iter().flat_map(Entry::files).any(File::is_loaded), false);
    promise!(
        "an id works in no other session",
        kept(store, Session::new("files/other")).await?.len(),
        0
    );
    for id in AWKWARD {
        promise!("an id is only text", refusal(store.read_file(session, id).await), Some(NotFound));
    }
    Ok(())
}

pub(super) async fn erases_what_nothing_names(store: &dyn HistoryStore) -> Check {
    let [session, copy] = ["files/erased", "files/copy"].map(Session::new);
    for number in [1, 9, 9] {
        store.upload(session, &picture(number)).await?;
    }
    let log = [
        shown(0),
        shown(2),
        taken_back(2),
        shown(0),
        reply("a"),
        shown(1).without_bytes(),
        shown(0),
        shown(3),
    ];
    add(store, session.id(), &log).await?;
    store.fork(Fork::new(session, copy)).await?;
    promise!("a fork has the files that it names", kept(store, copy).await?, [0, 1, 3]);
    let undone = store.undo(session).await?.map(|message| Entry::from(message).encode());
    promise!("an undo gives its message with the bytes", undone, Some(shown(3).encode()));
    promise!("an undo erases its files", kept(store, session).await?, [0, 1, 2, 9]);
    let upload = messages(store, session.id()).await?.get(2).map_or(0, |it| it.id());
    store.rewind(Rewind::new(session, upload)).await?;
    promise!(
        "a rewind leaves what is still named, or only uploaded",
        kept(store, session).await?,
        [0, 2, 9]
    );
    store.delete(session).await?;
    add(store, session.id(), &[user("anew")]).await?;
    promise!("a delete erases all files", kept(store, session).await?.len(), 0);
    promise!("a fork outlives its source", kept(store, copy).await?, [0, 1, 3]);
    store.undo(copy).await?;
    promise!("a fork erases its own files", kept(store, copy).await?, [0, 1]);
    store.delete(session).await?;
    Ok(store.delete(copy).await?)
}

pub(super) async fn deletes_only_what_is_idle(store: &dyn HistoryStore) -> Check {
    let old = Vec::from_iter((0..=DeleteIdle::BATCH).map(|number| format!("idle/{number}")));
    add(store, "idle/engine", &[user("q"), began_on("an engine")]).await?;
    for id in ["idler", "idle/back", "idle/held", "idle/upload"]
        .into_iter()
        .chain(old.iter().map(|id| &**id))
    {
        add(store, id, &exchange("q", "a")).await?;
    }
    let last = info(store, &old[DeleteIdle::BATCH]).await?.updated_at();
    let time = last + Duration::from_micros(1);
    // A store's clock may be coarse.
    while info(store, "idle/back").await?.updated_at() < time {
        add(store, "idle/back", &exchange("q", "a")).await?;
    }
    match store.abilities().files() {
        Some(_) => store.upload(Session::new("idle/upload"), &picture(0)).await?,
        None => add(store, "idle/upload", &exchange("q", "a")).await?,
    }
    let hold = store.hold(Session::new("idle/held")).await?;
    let deleted = store.delete_idle(DeleteIdle::since(time).with_prefix("idle/")).await?;
    hold.release().await;
    promise!("all idle sessions go", deleted, old.len() as u64);
    let left = ids(store, FindSessions::new(99).with_prefix("idle/")).await?;
    promise!("those in use stay", left, ["idle/back", "idle/engine", "idle/held", "idle/upload"]);
    info(store, "idler").await.map(drop)
}
