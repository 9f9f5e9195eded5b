//! Entries to store, and short ways to store and read them.

use invocant_core::store::{
    AppendLog, Entry, FindSessions, HistoryStore, Log, ReadLog, ReadMessages, Session, SessionInfo,
    StoreError, StoreErrorKind, StoredMessage,
};
use invocant_core::{Conversation, Message, Reply, ToolCall, ToolResult};

use super::check::{Check, promise};

fn fact(json: &str) -> Entry {
    Entry::decode(0, Conversation::VERSION.into(), json.as_bytes()).expect("a fact of this format")
}

pub(super) fn began() -> Entry {
    fact(r#"{"fact":"began","id":"0000000000000001","agent":{"id":"a"},"turns_left":9}"#)
}

/// The start of a call whose message has an id, and so a key.
pub(super) fn began_with_id(message_id: &str) -> Entry {
    began_with(&format!(r#""message_id":{}"#, serde_json::Value::from(message_id)))
}

pub(super) fn began_on(engine: &str) -> Entry {
    began_with(&format!(r#""turn":{{"engine":"{engine}","key":"1","steered":0}}"#))
}

fn began_with(field: &str) -> Entry {
    fact(&began().encode().replacen(',', &format!(",{field},"), 1))
}

pub(super) fn taken_back(entries: u64) -> Entry {
    fact(&format!(r#"{{"fact":"taken_back","entries":{entries}}}"#))
}

pub(super) fn child(id: u64) -> Entry {
    fact(&format!(r#"{{"fact":"child","id":{id},"entries":[]}}"#))
}

pub(super) fn took(item: u64) -> Entry {
    fact(&format!(r#"{{"fact":"took","item":{item}}}"#))
}

pub(super) fn suspended() -> Entry {
    fact(r#"{"fact":"suspended","used":{}}"#)
}

pub(super) fn ended() -> Entry {
    fact(r#"{"fact":"ended","is_completed":true}"#)
}

pub(super) fn cut(keeps: u64) -> Entry {
    fact(&format!(r#"{{"fact":"cut","cut":{{"keeps":{keeps}}},"status":"completed"}}"#))
}

pub(super) fn user(text: &str) -> Entry {
    Message::user(text).into()
}

pub(super) fn reply(text: &str) -> Entry {
    Message::from(Reply::text(text)).into()
}

/// A whole call of two messages and two facts.
pub(super) fn exchange(question: &str, answer: &str) -> Vec<Entry> {
    vec![user(question), began(), reply(answer), ended()]
}

/// A reply that calls a tool, and the result.
pub(super) fn tool_turn() -> Vec<Entry> {
    let call = ToolCall::new("c1", "tool", "{}");
    let reply = Message::from(Reply::text("calling").with_tool_call(call.clone()));
    vec![reply.into(), Message::from(ToolResult::new(&call, "result")).into()]
}

pub(super) async fn add(store: &dyn HistoryStore, id: &str, entries: &[Entry]) -> Check {
    let hold = store.hold(Session::new(id)).await?;
    let position = store.read_log(ReadLog::new(Session::new(id))).await?.next_position();
    hold.append_log(AppendLog::new(position, entries)).await?;
    hold.release().await;
    Ok(())
}

pub(super) async fn entries(store: &dyn HistoryStore, id: &str) -> Check<Vec<Entry>> {
    Ok(store.read_log(ReadLog::new(Session::new(id))).await?.entries().to_vec())
}

pub(super) async fn messages(store: &dyn HistoryStore, id: &str) -> Check<Vec<StoredMessage>> {
    Ok(store.read_messages(ReadMessages::first(Session::new(id), usize::MAX)).await?)
}

pub(super) async fn info(store: &dyn HistoryStore, id: &str) -> Check<SessionInfo> {
    let found = store.find(FindSessions::one(Session::new(id))).await?.pop();
    Ok(found.ok_or_else(|| format!("the session {id:?} is not found"))?)
}

pub(super) async fn ids(store: &dyn HistoryStore, find: FindSessions<'_>) -> Check<Vec<String>> {
    Ok(store.find(find).await?.iter().map(|session| session.id().to_owned()).collect())
}

/// Checks a read from the last cut against the whole log. A store may skip less than it could.
pub(super) async fn check_end(store: &dyn HistoryStore, id: &str, may_skip: usize) -> Check {
    let read = ReadLog::new(Session::new(id));
    let (whole, end) =
        (store.read_log(read).await?, store.read_log(read.with_from_last_cut(true)).await?);
    let totals = |log: &Log| (log.next_position(), log.version());
    promise!("a part of a log counts what was skipped", totals(&end), totals(&whole));
    let skipped = whole.entries().len().saturating_sub(end.entries().len());
    promise!("a part of a log is its end", end.entries(), &whole.entries()[skipped..]);
    promise!("a read has all that the last visible cut keeps", skipped.min(may_skip), skipped);
    Ok(())
}

pub(super) fn texts(messages: &[StoredMessage]) -> Vec<String> {
    messages.iter().map(|stored| stored.message().text().to_owned()).collect()
}

/// The kind of the error, if there is one.
pub(super) fn refusal<T>(result: Result<T, StoreError>) -> Option<StoreErrorKind> {
    result.err().map(|error| error.kind())
}
