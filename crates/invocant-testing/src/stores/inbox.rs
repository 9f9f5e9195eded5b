//! Items and pieces.

use futures_util::future::try_join_all;
use invocant_core::store::StoreErrorKind::{Conflict, InvalidInput, NotFound};
use invocant_core::store::inbox::{Inbox, Post, Posted, Publish, Pulse, ReadPieces, RemoveItems};
use invocant_core::store::{
    AppendLog, Entry, FindSessions, Fork, HistoryStore, Session, SetMetadata,
};

use super::check::{AWKWARD, Check, promise};
use super::entries::{add, began, began_on, ended, exchange, ids, refusal, suspended, took, user};

/// Posts an item that must be added, and gives its number.
pub(super) async fn post(inbox: &dyn Inbox, id: &str, item: &str) -> Check<u64> {
    let session = Session::new(id);
    promise!("an item is added", inbox.post(Post::new(session, item)).await?, Posted::Added);
    Ok(inbox
        .read_items(session)
        .await?
        .items()
        .last()
        .ok_or("an item that was added is not there")?
        .0)
}

async fn waiting(inbox: &dyn Inbox, id: &str) -> Check<Vec<String>> {
    let items = inbox.read_items(Session::new(id)).await?;
    let numbers = Vec::from_iter(items.items().iter().map(|item| item.0));
    let is_in_range = numbers.iter().all(|number| (1..1 << 53).contains(number));
    promise!("numbers rise", is_in_range && numbers.is_sorted_by(|a, b| a < b), true);
    let last = numbers.last().copied().unwrap_or(0);
    promise!("the pulse has the last item that waits", items.pulse().last_item(), last);
    Ok(items.items().iter().map(|item| item.1.clone()).collect())
}

async fn pieces(inbox: &dyn Inbox, id: &str, after: u64) -> Check<(Vec<u64>, Vec<String>)> {
    Ok(inbox.read_pieces(ReadPieces::new(Session::new(id), after)).await?.into_iter().unzip())
}

pub(super) async fn keeps_items(store: &dyn HistoryStore, inbox: &dyn Inbox) -> Check {
    let (session, other) = (Session::new("items"), Session::new("other items"));
    let hold = store.hold(session).await?;
    let refused = refusal(inbox.post(Post::new(session, "early")).await);
    promise!("a session that is only held takes no item", refused, Some(NotFound));
    promise!("it is not there", inbox.read_items(session).await?.pulse(), Pulse::gone());
    hold.append_log(AppendLog::new(0, &[user("q")])).await?;
    let mut numbers = Vec::new();
    for item in AWKWARD {
        numbers.push(post(inbox, "items", item).await?);
    }
    promise!("items come back whole and in order", waiting(inbox, "items").await?, AWKWARD);
    let pulse = inbox.read_items(session).await?.pulse();
    promise!("the pulse comes with them", (pulse.entries(), pulse.is_held()), (1, true));

    let refused = refusal(hold.append_log(AppendLog::new(9, &[took(numbers[2])])).await);
    promise!("another position is a conflict", refused, Some(Conflict));
    hold.append_log(AppendLog::new(1, &[took(numbers[0]), user("a"), took(numbers[19])])).await?;
    promise!("an append takes its items", waiting(inbox, "items").await?, AWKWARD[1..19]);

    let foreign = [numbers[2]];
    promise!(
        "no session has no items",
        inbox.remove_items(RemoveItems::new(other, &foreign)).await?.len(),
        0
    );
    add(store, other.id(), &[user("q"), took(numbers[2])]).await?;
    promise!(
        "nor has another these",
        inbox.remove_items(RemoveItems::new(other, &foreign)).await?.len(),
        0
    );
    let asked = [numbers[0], numbers[1], numbers[18], u64::MAX];
    let removals =
        try_join_all([(); 3].map(|()| inbox.remove_items(RemoveItems::new(session, &asked))));
    promise!("an item is removed once", removals.await?.concat(), [numbers[1], numbers[18]]);
    promise!("the others still wait", waiting(inbox, "items").await?, AWKWARD[2..18]);
    promise!("no number is used again", post(inbox, "items", "").await? > numbers[19], true);
    Ok(())
}

pub(super) async fn turns_items_away(store: &dyn HistoryStore, inbox: &dyn Inbox) -> Check {
    let session = Session::new("refusals");
    let item = Post::new(session, "item");
    let (keyed, needy) = (item.with_key("k"), item.with_key("k").with_needs_call(true));
    add(store, session.id(), &[user("q")]).await?;
    promise!("an idle session has no call", inbox.post(needy).await?, Posted::Idle);
    add(store, session.id(), &[began(), suspended()]).await?;
    let mut posted = try_join_all([needy; 8].map(|post| inbox.post(post))).await?;
    posted.retain(|posted| *posted != Posted::Repeat);
    promise!("of several with one key, one is added", posted, [Posted::Added]);
    let number = inbox.read_items(session).await?.pulse().last_item();
    add(store, session.id(), &[took(number), ended()]).await?;
    promise!("a key outlasts its item and its call", inbox.post(needy).await?, Posted::Repeat);

    let unused = item.with_key("unused");
    promise!("a post has its own room", inbox.post(unused.with_room(0)).await?, Posted::Full);
    promise!("one that is turned away uses no key", inbox.post(unused).await?, Posted::Added);

    let longest = String::from_iter(('\u{4e00}'..).step_by(29).take(666).chain(['a', 'b']));
    for key in AWKWARD.into_iter().chain(["", &longest]) {
        promise!("keys are kept apart", inbox.post(item.with_key(key)).await?, Posted::Added);
    }
    let refused = refusal(inbox.post(item.with_key(&(longest + "c"))).await);
    promise!("a key has a limit", refused, Some(InvalidInput));

    let room = Post::MAX_ITEMS - waiting(inbox, session.id()).await?.len();
    let mut posted = try_join_all((0..room + 3).map(|_| inbox.post(item))).await?;
    posted.retain(|posted| *posted != Posted::Added);
    promise!("an inbox has a limit", posted, [Posted::Full; 3]);
    for (post, expected) in [
        (keyed, Posted::Repeat),
        (item.with_needs_call(true), Posted::Idle),
        (item.with_key("new"), Posted::Full),
        (item.with_key("new").with_wakes(true), Posted::Added),
    ] {
        promise!("the first outcome that applies counts", inbox.post(post).await?, expected);
    }
    promise!(
        "what was added waits",
        waiting(inbox, session.id()).await?.len(),
        Post::MAX_ITEMS + 1
    );
    Ok(())
}

pub(super) async fn keeps_pieces(store: &dyn HistoryStore, inbox: &dyn Inbox) -> Check {
    let (id, session) = ("pieces", Session::new("pieces"));
    inbox.publish(Publish::new(session, "early", false)).await?;
    let hold = store.hold(session).await?;
    hold.append_log(AppendLog::new(0, &[user("q")])).await?;
    for piece in AWKWARD {
        inbox.publish(Publish::new(session, piece, false)).await?;
    }
    let (numbers, texts) = pieces(inbox, id, 0).await?;
    promise!("pieces come back whole and in order", texts, AWKWARD);
    promise!("a reader goes on where it was", pieces(inbox, id, numbers[4]).await?.1, AWKWARD[5..]);
    promise!("no piece is after the last number", pieces(inbox, id, u64::MAX).await?.0.len(), 0);
    let last_piece = async || inbox.read_items(session).await.map(|it| it.pulse().last_piece());
    promise!("the pulse has the last piece", last_piece().await?, numbers[19]);

    inbox.publish(Publish::new(session, "all", true)).await?;
    promise!("a piece can replace the others", pieces(inbox, id, 0).await?.1, ["all"]);
    let replacing = last_piece().await?;
    promise!("it has a higher number", replacing > numbers[19], true);
    hold.release().await;
    drop(hold);
    let left = (pieces(inbox, id, 0).await?.0, last_piece().await?);
    promise!("pieces go when the holder lets go", left, (Vec::new(), 0));
    let _next = store.hold(session).await?;
    inbox.publish(Publish::new(session, "next", false)).await?;
    promise!("the next holder's are alone", pieces(inbox, id, 0).await?.1, ["next"]);
    promise!("their numbers are higher still", last_piece().await? > replacing, true);
    Ok(())
}

pub(super) async fn is_edited_with_its_session(
    store: &dyn HistoryStore,
    inbox: &dyn Inbox,
) -> Check {
    let [session, copy] = ["mail", "mail's copy"].map(Session::new);
    let keyed = |session| Post::new(session, "item").with_key("k");
    let revision = async || inbox.read_items(session).await.map(|items| items.pulse().revision());
    add(store, session.id(), &[exchange("1", "2"), exchange("3", "4")].concat()).await?;
    inbox.post(keyed(session)).await?;
    let mut revisions = vec![revision().await?];
    store.undo(session).await?;
    revisions.push(revision().await?);
    promise!("a rewind leaves items alone", waiting(inbox, session.id()).await?, ["item"]);

    inbox.publish(Publish::new(session, "piece", false)).await?;
    store.set_metadata(SetMetadata::new(copy, &"title".into()).or_create()).await?;
    post(inbox, copy.id(), "own").await?;
    store.fork(Fork::new(session, copy)).await?;
    promise!("a fork copies no item, and loses none", waiting(inbox, copy.id()).await?, ["own"]);
    promise!("it copies no piece", pieces(inbox, copy.id(), 0).await?.0.len(), 0);
    promise!("it copies no key", inbox.post(keyed(copy)).await?, Posted::Added);

    store.delete(session).await?;
    add(store, session.id(), &exchange("1", "2")).await?;
    promise!("a delete takes the items", waiting(inbox, session.id()).await?.len(), 0);
    promise!("it takes the pieces", pieces(inbox, session.id(), 0).await?.0.len(), 0);
    promise!("it takes the keys", inbox.post(keyed(session)).await?, Posted::Added);
    revisions.push(revision().await?);
    revisions.sort_unstable();
    revisions.dedup();
    promise!("a rewind and a new session each change the revision", revisions.len(), 3);
    Ok(())
}

pub(super) async fn finds_what_is_recoverable(
    store: &dyn HistoryStore,
    inbox: &dyn Inbox,
) -> Check {
    let (running, waits) = (vec![began()], vec![began(), suspended()]);
    let sessions: [(&str, Vec<Entry>, Option<bool>); 10] = [
        ("recover/abandoned", running.clone(), None),
        ("recover/answered", waits.clone(), Some(true)),
        ("recover/dropped", running.clone(), Some(true)),
        ("recover/engine", vec![began_on("temporal")], None),
        ("recover/engine answered", vec![began_on("temporal"), suspended()], Some(true)),
        ("recover/held", running, None),
        ("recover/held answered", waits.clone(), Some(true)),
        ("recover/idle", vec![began(), ended()], Some(true)),
        ("recover/noted", waits.clone(), Some(false)),
        ("recover/waiting", waits, None),
    ];
    let mut holds = Vec::new();
    for (id, log, wakes) in sessions {
        let hold = store.hold(Session::new(id)).await?;
        hold.append_log(AppendLog::new(0, &[vec![user("q")], log].concat())).await?;
        if let Some(wakes) = wakes {
            inbox.post(Post::new(Session::new(id), "item").with_wakes(wakes)).await?;
        }
        match id {
            "recover/held" | "recover/held answered" => holds.push(hold),
            "recover/dropped" => hold.note_dropped(),
            _ => hold.release().await,
        }
    }
    // Getting the session shows that the dropped hold has been freed.
    store.hold(Session::new("recover/dropped")).await?.release().await;
    let find = |limit| FindSessions::new(limit).with_prefix("recover/").recoverable();
    let expected = ["recover/abandoned", "recover/answered"];
    promise!("only these are recoverable", ids(store, find(9)).await?, expected);
    promise!("a limit counts only them", ids(store, find(1).newest_first()).await?, expected[1..]);
    let cursor = store.find(find(1)).await?.pop().ok_or("nothing is recoverable")?.cursor();
    promise!("they come in pages", ids(store, find(9).with_after(&cursor)).await?, expected[1..]);

    let answered = Session::new(expected[1]);
    let answer = [inbox.read_items(answered).await?.pulse().last_item()];
    inbox.remove_items(RemoveItems::new(answered, &answer)).await?;
    promise!("an item wakes only while it waits", ids(store, find(9)).await?, expected[..1]);
    Ok(())
}
