//! The conformance suite for history and memory stores.

mod accounts;
mod check;
mod children;
mod editing;
mod entries;
mod files;
mod finding;
mod hiding;
mod history;
mod inbox;
mod log;
mod memory;
mod pulses;

use invocant_core::store::inbox::Inbox;
use invocant_core::store::{
    DeleteSessions, FindSessions, Fork, HistoryStore, MemoryScope, MemoryStore, Remember, Rewind,
    Session,
};

use self::check::{Check, promise};

/// Checks that an empty `store` keeps the promises of [`HistoryStore`], and leaves test data in it.
/// Those are the ones that calls rely on, and those of the [abilities](HistoryStore::abilities) that
/// the store says it has.
///
/// It needs no executor of its own. A store that never frees a session, does not
/// [report a wait](Session::report_wait), leaves a listener without a pulse or forgets a dropped
/// settlement, makes it wait for ever.
///
/// ```
/// # use invocant_core::store::InMemoryStore;
/// # futures::executor::block_on(async {
/// invocant_testing::check_history_store(&InMemoryStore::new()).await
/// # }).unwrap();
/// ```
///
/// # Errors
///
/// Names the first promise that is broken.
pub async fn check_history_store(store: &dyn HistoryStore) -> Result<(), String> {
    named("awkward ids", history::keeps_ids_apart(store).await)?;
    named("long ids", history::keeps_or_refuses_long_ids(store).await)?;
    named("messages", history::returns_what_was_appended(store).await)?;
    named("positions", history::refuses_another_position(store).await)?;
    named("holding", history::has_one_holder(store).await)?;
    named("dropped waits", history::frees_a_dropped_wait(store).await)?;
    named("contention", history::serves_holders_in_turn(store).await)?;
    named("facts", log::keeps_facts_among_messages(store).await)?;
    named("cuts", log::reads_from_the_last_cut(store).await)?;
    named("keys", log::finds_keys(store).await)?;
    named("waiting", log::serves_waiters_in_order(store).await)?;
    named("skipping", children::skips_what_is_not_needed(store).await)?;
    if let Some(ability) = store.abilities().files() {
        named("files", files::keeps_files_apart(store, ability).await)?;
    }
    if store.abilities().chats().is_some() {
        check_chat_store(store).await?;
    }
    if let Some(ability) = store.abilities().accounts() {
        named("reserving", accounts::reserves_and_settles(ability).await)?;
        named("limits of accounts", accounts::keeps_to_each_limit(ability).await)?;
        named("keys of accounts", accounts::keeps_keys_apart(ability).await)?;
        named("dropped reservations", accounts::settles_for_a_dropped_call(ability).await)?;
    }
    match store.abilities().inbox() {
        Some(inbox) => check_inbox(store, inbox).await,
        None => Ok(()),
    }
}

async fn check_inbox(store: &dyn HistoryStore, inbox: &dyn Inbox) -> Result<(), String> {
    named("items", inbox::keeps_items(store, inbox).await)?;
    named("refused items", inbox::turns_items_away(store, inbox).await)?;
    named("pieces", inbox::keeps_pieces(store, inbox).await)?;
    named("readers", pulses::tells_a_reader(store, inbox).await)?;
    named("holders", pulses::tells_a_holder(store, inbox).await)?;
    named("posting as a call ends", pulses::orders_posts_and_appends(store, inbox).await)?;
    if store.abilities().chats().is_none() {
        return Ok(());
    }
    let earlier = named("finding", entries::ids(store, FindSessions::new(usize::MAX)).await)?;
    named("items under edits", inbox::is_edited_with_its_session(store, inbox).await)?;
    named("recovering", inbox::finds_what_is_recoverable(store, inbox).await)?;
    named("deleting under listeners", pulses::tells_of_a_delete(store, inbox).await)?;
    named("deleting", delete_all_but(store, &earlier).await)
}

/// The part of [`check_history_store`] that is about the ability to list, page and edit sessions.
///
/// It is for a store that holds only test data. If it passes, it deletes the sessions that it made.
///
/// # Errors
///
/// Names the first promise that is broken, or says that the store lacks the ability.
pub async fn check_chat_store(store: &dyn HistoryStore) -> Result<(), String> {
    let earlier = named("finding", entries::ids(store, FindSessions::new(usize::MAX)).await)?;
    named("listing", history::lists_in_byte_order(store).await)?;
    named("deleting", history::deletes_under_a_holder(store).await)?;
    named("deleting under waiters", log::fails_the_waiters_of_a_deleted_session(store).await)?;
    named("finding", finding::finds_by_prefix_and_recency(store).await)?;
    named("statuses", finding::finds_waiting_and_abandoned(store).await)?;
    named("engines", finding::leaves_a_call_to_its_engine(store).await)?;
    named("dropped calls", finding::marks_a_dropped_call(store).await)?;
    named("metadata", finding::keeps_metadata(store).await)?;
    named("pages", finding::reads_pages_of_messages(store).await)?;
    named("pages of entries", children::reads_pages_of_entries(store).await)?;
    named("rewinding", editing::rewinds(store).await)?;
    named("forking", editing::forks(store).await)?;
    named("forking an open call", editing::closes_a_copy(store).await)?;
    named("refilling", editing::keeps_a_new_conversation_from_the_old(store).await)?;
    named("taking back", hiding::leaves_out_what_was_taken_back(store).await)?;
    named("forking an edit", hiding::copies_nothing_hidden(store).await)?;
    named("erasing an edit", hiding::erases_an_edit_with_what_it_hid(store).await)?;
    named("editing children", children::edits_children_with_their_session(store).await)?;
    named("usage", accounts::adds_up_what_a_session_used(store).await)?;
    if store.abilities().files().is_some() {
        named("erasing files", files::erases_what_nothing_names(store).await)?;
    }
    named("deleting what is idle", files::deletes_only_what_is_idle(store).await)?;
    named("deleting by prefix", editing::deletes_by_prefix(store).await)?;
    named("deleting", delete_all_but(store, &earlier).await)
}

async fn delete_all_but(store: &dyn HistoryStore, kept: &[String]) -> Check {
    for id in entries::ids(store, FindSessions::new(usize::MAX)).await? {
        if !kept.contains(&id) {
            store.delete(Session::new(&id)).await?;
        }
    }
    Ok(())
}

/// Checks that an empty `store` keeps the promises of [`MemoryStore`], and leaves test data in it.
///
/// # Errors
///
/// Names the first promise that is broken.
pub async fn check_memory_store(store: &dyn MemoryStore) -> Result<(), String> {
    named("ranking", memory::ranks_by_shared_words(store).await)?;
    named("scopes", memory::keeps_scopes_apart(store).await)?;
    named("ranking beside other scopes", memory::ranks_without_other_scopes_words(store).await)?;
    named("query syntax", memory::takes_queries_as_text(store).await)?;
    named("scripts", memory::finds_every_script(store).await)?;
    named("long texts", memory::takes_long_texts(store).await)?;
    named("forgetting", memory::forgets(store).await)
}

/// [`check_history_store`] and [`check_memory_store`] for an empty store that is both. It also
/// checks that deleting a session takes its memories, and no others, and that a rewind or a fork
/// leaves them alone, if the store has that ability.
///
/// # Errors
///
/// Names the first promise that is broken.
pub async fn check_store(store: &(impl HistoryStore + MemoryStore)) -> Result<(), String> {
    check_history_store(store).await?;
    check_memory_store(store).await?;
    if store.abilities().chats().is_none() {
        return Ok(());
    }
    named("deleting memories", deletes_memories(store).await)?;
    named("memories under edits", edits_only_what_it_deletes(store).await)
}

async fn deletes_memories(store: &(impl HistoryStore + MemoryStore)) -> Check {
    entries::add(store, "talked", &[entries::user("hello")]).await?;
    for id in ["talked", "silent"] {
        let scopes = [
            MemoryScope::session(id),
            MemoryScope::key(id),
            MemoryScope::session(&format!("{id}2")),
        ];
        for scope in &scopes {
            store.remember(Remember::new(scope, "a fact")).await?;
        }
        store.delete(Session::new(id)).await?;
        for query in ["", "fact"] {
            let mut left = Vec::new();
            for scope in &scopes {
                left.push(memory::recall(store, scope, query).await?.len());
            }
            promise!("only the session's memories go with it", left, [0, 1, 1]);
        }
    }
    Ok(())
}

async fn edits_only_what_it_deletes(store: &(impl HistoryStore + MemoryStore)) -> Check {
    let [session, copy] = ["edited/1", "edited/copy"].map(Session::new);
    entries::add(store, session.id(), &entries::exchange("q", "a")).await?;
    let scopes = [
        MemoryScope::session(copy.id()),
        MemoryScope::session(session.id()),
        MemoryScope::session("edited/silent"),
        MemoryScope::session("edited"),
        MemoryScope::key(session.id()),
    ];
    for scope in &scopes[1..] {
        store.remember(Remember::new(scope, "a fact")).await?;
    }
    let counts = async || -> Check<Vec<usize>> {
        let mut counts = Vec::new();
        for scope in &scopes {
            counts.push(memory::recall(store, scope, "fact").await?.len());
        }
        Ok(counts)
    };
    store.fork(Fork::new(session, copy)).await?;
    let first = entries::messages(store, session.id()).await?.first().map_or(0, |first| first.id());
    store.rewind(Rewind::new(session, first)).await?;
    promise!("a fork and a rewind leave memories alone", counts().await?, [0, 1, 1, 1, 1]);
    store.delete_many(DeleteSessions::with_prefix("edited/")).await?;
    promise!("only the sessions' memories go with them", counts().await?, [0, 0, 0, 1, 1]);
    Ok(())
}

fn named<T>(name: &str, check: Check<T>) -> Result<T, String> {
    check.map_err(|error| format!("{name}: {error}"))
}
