//! What an edit or a regenerate takes back, in pages, counts, forks and rewinds.

use invocant_core::store::StoreErrorKind::NotFound;
use invocant_core::store::{
    Entry, Fork, HistoryStore, Log, ReadMessages, Rewind, Session, StoredMessage,
};

use super::check::{Check, promise};
use super::entries::{
    add, began, check_end, cut, ended, entries, exchange, info, messages, refusal, reply,
    taken_back, texts,
};

/// A first turn, and a second that is regenerated, edited, and edited again.
fn steps() -> [Vec<Entry>; 5] {
    [
        [exchange("1", "2"), vec![cut(1)]].concat(),
        exchange("3", "4"),
        vec![taken_back(2), began(), reply("again"), ended(), cut(1)],
        [vec![taken_back(9)], exchange("edit", "5")].concat(),
        [vec![taken_back(4)], exchange("last edit", "6")].concat(),
    ]
}

async fn add_steps(store: &dyn HistoryStore, id: &str) -> Check {
    for step in steps() {
        add(store, id, &step).await?;
    }
    Ok(())
}

async fn with_hidden(store: &dyn HistoryStore, id: &str) -> Check<Vec<StoredMessage>> {
    Ok(store.read_messages(ReadMessages::first(Session::new(id), 99).with_hidden()).await?)
}

pub(super) async fn leaves_out_what_was_taken_back(store: &dyn HistoryStore) -> Check {
    add_steps(store, "hidden").await?;
    add(store, "hidden at once", &steps().concat()).await?;
    for id in ["hidden", "hidden at once"] {
        let (visible, all) = (messages(store, id).await?, with_hidden(store, id).await?);
        promise!("a page has only visible messages", texts(&visible), ["1", "2", "last edit", "6"]);
        promise!("only those are counted", info(store, id).await?.message_count(), 4);
        let expected = ["1", "2", "3", "4", "again", "edit", "5", "last edit", "6"];
        promise!("a page can ask for the hidden ones", texts(&all), expected);
        let shown = Vec::from_iter(all.iter().filter(|stored| !stored.is_hidden()).cloned());
        promise!("each message says whether it is hidden", shown, visible);
        check_end(store, id, 2).await?;

        let (session, hidden) = (Session::new(id), all[5].id());
        let two = ReadMessages::last(session, 2);
        for (page, expected) in [
            (two.with_before(visible[3].id()), &visible[1..3]),
            (two.with_after(visible[1].id()), &visible[2..]),
            (two.with_hidden().with_before(hidden), &all[3..5]),
        ] {
            promise!("a page counts what it shows", store.read_messages(page).await?, expected);
        }
        let fork = Fork::new(session, Session::new("never")).with_before(hidden);
        let refusals = [
            refusal(store.read_messages(two.with_before(hidden)).await),
            refusal(store.rewind(Rewind::new(session, hidden)).await),
            refusal(store.fork(fork).await),
        ];
        promise!("a hidden message is not found", refusals, [Some(NotFound); 3]);
    }
    Ok(())
}

pub(super) async fn copies_nothing_hidden(store: &dyn HistoryStore) -> Check {
    let [source, copy] = ["edited source", "edited copy"].map(Session::new);
    add_steps(store, source.id()).await?;
    store.fork(Fork::new(source, copy)).await?;
    let log = Log::new(steps().concat());
    let visible = Vec::from_iter(log.visible_entries().map(|(_, entry)| entry.clone()));
    promise!("a copy has only the visible entries", entries(store, copy.id()).await?, visible);
    let old = messages(store, source.id()).await?;
    promise!("a copy has their ids and times", with_hidden(store, copy.id()).await?, old);
    check_end(store, copy.id(), 2).await?;
    add(store, copy.id(), &exchange("7", "8")).await?;
    let later = store.read_messages(ReadMessages::first(copy, 9).with_after(old[2].id())).await?;
    promise!("those ids place a page of the copy", texts(&later), ["6", "7", "8"]);
    promise!("ids grow in a copy", later.is_sorted_by(|a, b| a.id() < b.id()), true);
    Ok(())
}

pub(super) async fn erases_an_edit_with_what_it_hid(store: &dyn HistoryStore) -> Check {
    let (session, first_turn) = (Session::new("erased edit"), &steps()[0]);
    for is_undo in [true, false] {
        store.delete(session).await?;
        add_steps(store, session.id()).await?;
        add(store, session.id(), &exchange("later", "7")).await?;
        store.undo(session).await?;
        let left = entries(store, session.id()).await?;
        promise!("erasing a later message leaves what is hidden", left, steps().concat());
        promise!("it stays hidden", info(store, session.id()).await?.message_count(), 4);
        let edit = messages(store, session.id()).await?.get(2).map_or(0, StoredMessage::id);
        match is_undo {
            true => drop(store.undo(session).await?),
            false => store.rewind(Rewind::new(session, edit)).await?,
        }
        let left = entries(store, session.id()).await?;
        promise!("erasing an edit of an edit erases all that they hid", &left, first_turn);
        promise!("no page has it", texts(&with_hidden(store, session.id()).await?), ["1", "2"]);
    }
    // The reply is hidden, and the call that was to replace it gave none.
    let unanswered = [exchange("1", "2"), vec![taken_back(2), began(), ended()]].concat();
    add(store, "unanswered", &[unanswered.clone(), exchange("3", "4")].concat()).await?;
    store.undo(Session::new("unanswered")).await?;
    let left = entries(store, "unanswered").await?;
    promise!("a message that is no edit is erased alone", left, unanswered);
    Ok(())
}
