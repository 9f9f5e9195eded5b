//! Files are stored once and read only to be sent, and they travel with an export.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, TryStreamExt, stream};
use invocant::middleware::Window;
use invocant_core::message::File;
use invocant_core::store::{
    Abilities, Export, FileStore, FindSessions, Fork, HistoryStore, InMemoryStore, Log,
    MemoryScope, PutFile, ReadLog, ReadMessages, Recall, Remember, Rewind, Session, SessionHold,
    SessionStatus, SetMetadata, StoreError, StoreErrorKind, StoreFuture, StoredFile, import,
};
use invocant_core::{
    Agent, Content, InvokeErrorKind, Message, ModelRequest, Reply, Runtime, Tool, ToolCall,
};
use invocant_testing::ScriptedModel;

use crate::support::{Database, Setting, read, say, seed, texts, until};

on_every_store!(
    a_file_is_read_only_for_a_request_that_sends_it,
    an_upload_is_named_only_in_its_session_and_repeats_as_its_bytes,
    an_export_goes_into_another_store_whole,
    an_export_goes_on_while_its_sessions_are_deleted,
    an_imported_session_waits_and_forks_as_it_did,
    exports_that_follow_one_another_are_all_imported,
    a_message_cannot_name_more_than_an_upload_may_have,
);
on_both_databases!(
    a_file_is_stored_once_and_goes_with_its_last_name,
    old_files_move_out_of_the_entries
);

/// Counts the files that are read.
#[derive(Clone)]
struct Counting(Arc<dyn HistoryStore>, Arc<AtomicUsize>);

impl Counting {
    fn files(&self) -> &dyn FileStore {
        self.0.abilities().files().unwrap()
    }
}

impl HistoryStore for Counting {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        self.0.hold(session)
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        self.0.read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0.abilities().with_files(self)
    }
}

impl FileStore for Counting {
    fn put_file<'a>(&'a self, put: PutFile<'a>) -> StoreFuture<'a, ()> {
        self.files().put_file(put)
    }

    fn get_file<'a>(
        &'a self,
        session: Session<'a>,
        id: &'a str,
    ) -> StoreFuture<'a, Option<StoredFile>> {
        self.1.fetch_add(1, Relaxed);
        self.files().get_file(session, id)
    }

    fn list_files<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Vec<String>> {
        self.files().list_files(session)
    }
}

fn showing(number: u8) -> Content {
    Content::from("look").with_file(File::new("image/png", [number; 3000]), None)
}

fn send(session: &str, content: Content) -> invocant_core::Invocation {
    invocant_core::Invocation::new("a", content).session_id(session)
}

/// It answers with the number of files whose bytes it got.
fn counter() -> ScriptedModel {
    ScriptedModel::from_fn(|request: ModelRequest<'_>| {
        let files = request.messages().iter().flat_map(|message| message.content().files());
        Reply::text(files.filter(|file| file.is_loaded()).count().to_string())
    })
}

async fn a_file_is_read_only_for_a_request_that_sends_it(setting: Setting) {
    let old =
        (0..20).flat_map(|number| [Message::user(showing(number)), Reply::text("seen").into()]);
    seed(&*setting.store, "s", &Vec::from_iter(old)).await;
    let store = Counting(setting.store.clone(), Arc::default());
    let agent = Agent::builder("a", counter()).middleware(Window::new(6000));
    let runtime = setting.runtime_with(agent, store.clone());
    for _ in 0..2 {
        let sent: usize = runtime.invoke(say("s", "thanks")).await.unwrap().text().parse().unwrap();
        assert!((1..6).contains(&sent), "{sent}");
        assert_eq!(store.1.swap(0, Relaxed), sent);
    }
}

async fn an_upload_is_named_only_in_its_session_and_repeats_as_its_bytes(setting: Setting) {
    let (runtime, content) = (setting.runtime(Agent::builder("a", counter())), showing(1));
    setting.store.upload(Session::new("s"), content.files().next().unwrap()).await.unwrap();
    let error = runtime.invoke(send("other", content.clone().without_bytes())).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::InvalidInput);
    for content in [content.clone().without_bytes(), content] {
        let output = runtime.invoke(send("s", content).client_message_id("m")).await.unwrap();
        assert_eq!(output.text(), "1");
    }
    assert_eq!(read(&*setting.store, "s").await.len(), 2);

    // A session whose file is lost goes on without it.
    seed(&*setting.store, "lost", &[Message::user(showing(2).without_bytes())]).await;
    assert_eq!(runtime.invoke(say("lost", "and?")).await.unwrap().text(), "0");
}

async fn an_export_goes_into_another_store_whole(setting: Setting) {
    let (source, target) = (InMemoryStore::new(), &setting.store);
    let agent = Agent::builder("a", counter()).build().unwrap();
    let runtime = Runtime::builder().agent(agent).history(source.clone()).build().unwrap();
    runtime.invoke(send("ada/1", showing(1)).client_message_id("m")).await.unwrap();
    runtime.invoke(send("ada/1", showing(2)).replacing("m")).await.unwrap();
    runtime.invoke(send("adam/1", showing(3))).await.unwrap();
    let (session, title) = (Session::new("ada/1"), "A title".into());
    source.set_metadata(SetMetadata::new(session, &title)).await.unwrap();
    runtime.session("ada/1").note("It waits.").await.unwrap();
    let scopes =
        [MemoryScope::session("ada/1"), MemoryScope::key("ada"), MemoryScope::session("adam/1")];
    for scope in &scopes {
        invocant_core::store::MemoryStore::remember(&source, Remember::new(scope, "a fact"))
            .await
            .unwrap();
    }

    let export = Export::with_prefix(&source, "ada/").with_memories(&source, &["ada"]);
    let lines: Vec<String> = export.lines().try_collect().await.unwrap();
    let first = |count| stream::iter(lines.clone()).take(count).map(Ok::<_, StoreError>);
    let error = import(target, Some(target), first(3)).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Damaged);
    assert_eq!(read(&**target, "ada/1").await, []);
    for lost in 1..lines.len() {
        let mut rest = lines.clone();
        rest.remove(lost);
        let rest = stream::iter(rest).map(Ok::<_, StoreError>);
        let error = import(&InMemoryStore::new(), None, rest).await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Damaged, "without line {lost}");
    }
    for _ in 0..2 {
        assert_eq!(import(target, Some(target), first(99)).await.unwrap(), 1);
    }

    let again: Vec<String> =
        Export::all(target).with_memories(target, &[]).lines().try_collect().await.unwrap();
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };
    assert_eq!(sorted(again), sorted(lines.clone()));
    assert_eq!(target.find(FindSessions::new(9)).await.unwrap()[0].metadata(), &title);
    let page = target.read_messages(ReadMessages::first(session, 1).with_hidden()).await.unwrap();
    assert_eq!(page[0].message().content().images()[0].url(), showing(1).images()[0].url());
    assert_eq!(target.recall(Recall::new(&scopes[1], "fact", 9)).await.unwrap().len(), 1);

    target.undo(session).await.unwrap();
    seed(&**target, "ada/1", &[Message::user("Another chat.")]).await;
    assert_eq!(import(target, None, first(99)).await.unwrap_err().kind(), StoreErrorKind::Conflict);
}

async fn an_export_goes_on_while_its_sessions_are_deleted(setting: Setting) {
    for session in ["ada/1", "ada/2"] {
        seed(&*setting.store, session, &[Message::user(showing(1))]).await;
    }
    let mut lines = Export::with_prefix(&*setting.store, "ada/").lines();
    // These are the export's start and its first session, whose file is still to be read.
    let mut all: Vec<String> = (&mut lines).take(2).try_collect().await.unwrap();
    for session in ["ada/1", "ada/2"] {
        setting.store.delete(Session::new(session)).await.unwrap();
    }
    all.extend(lines.try_collect::<Vec<_>>().await.unwrap());
    let lines = stream::iter(all).map(Ok::<_, StoreError>);
    assert_eq!(import(&InMemoryStore::new(), None, lines).await.unwrap(), 1);
}

async fn an_imported_session_waits_and_forks_as_it_did(setting: Setting) {
    let model = ScriptedModel::from_fn(|request: ModelRequest<'_>| {
        match request.messages().last().unwrap().text() {
            "Pay." => Reply::default().with_tool_calls([ToolCall::new("c", "pay", "{}")]),
            _ => Reply::text("Hello."),
        }
    });
    let pay = Tool::new("pay", "", |(): ()| async { Ok("paid") }).needs_approval();
    let (source, target) = (InMemoryStore::new(), &setting.store);
    let agent = Agent::builder("a", model).tool(pay).build().unwrap();
    let runtime = Runtime::builder().agent(agent).history(source.clone()).build().unwrap();
    for (session, message) in [("waits", "Hi."), ("waits", "Pay."), ("rewound", "Hi.")] {
        drop(runtime.invoke(say(session, message)).await);
    }
    let rewound = Session::new("rewound");
    let reply = source.read_messages(ReadMessages::first(rewound, 2)).await.unwrap()[1].id();
    source.rewind(Rewind::new(rewound, reply)).await.unwrap();

    import(target, None, Export::all(&source).lines()).await.unwrap();
    assert_eq!(target.find(FindSessions::new(9).recoverable()).await.unwrap().len(), 0);
    let suspended = FindSessions::new(9).with_status(SessionStatus::Suspended);
    assert_eq!(target.find(suspended).await.unwrap()[0].id(), "waits");
    target.fork(Fork::new(Session::new("waits"), Session::new("copy"))).await.unwrap();
    assert_eq!(texts(&read(&**target, "copy").await), ["Hi.", "Hello."]);
}

async fn exports_that_follow_one_another_are_all_imported(setting: Setting) {
    let (source, mut text) = (InMemoryStore::new(), "\u{feff}".to_owned());
    for user in ["ada/", "bob/"] {
        seed(&source, &format!("{user}1"), &[Message::user("Hi.")]).await;
        text += &Export::with_prefix(&source, user).lines().try_collect::<String>().await.unwrap();
    }
    let text = text.replace('\n', "\r\n");
    let lines = || stream::iter(text.split('\n')).map(|it| Ok::<_, StoreError>(it.to_owned()));
    assert_eq!(import(&setting.store, None, lines()).await.unwrap(), 2);

    setting.store.undo(Session::new("bob/1")).await.unwrap();
    seed(&*setting.store, "bob/1", &[Message::user("Another chat.")]).await;
    let error = import(&setting.store, None, lines()).await.unwrap_err();
    assert!(error.to_string().starts_with(r#"line 6, for "bob/1": "#), "{error}");
}

async fn a_message_cannot_name_more_than_an_upload_may_have(setting: Setting) {
    let name =
        serde_json::json!({"id": "0".repeat(64), "media_type": "image/png", "size": 60 << 20});
    let large: File = serde_json::from_value(name).unwrap();
    let both = Content::from("").with_file(large.clone(), None).with_file(large, None);
    let runtime = setting.runtime(Agent::builder("a", counter()));
    let error = runtime.invoke(send("s", both)).await.unwrap_err();
    assert!(error.to_string().contains("over 100 MiB together"), "{error}");
}

fn count(database: &Database, table: &str) -> i64 {
    database.number(
        &format!("SELECT count(*) FROM {table}"),
        &format!("SELECT count(*) FROM invocant_{table}"),
    )
}

async fn a_file_is_stored_once_and_goes_with_its_last_name(database: &Database) {
    let (store, [session, copy]) = (database.open().await, ["s", "copy"].map(Session::new));
    store.upload(session, showing(1).files().next().unwrap()).await.unwrap();
    seed(&*store, "s", &[1, 2, 1, 2].map(|number| Message::user(showing(number)))).await;
    store.fork(Fork::new(session, copy)).await.unwrap();
    assert_eq!(
        (count(database, "files"), count(database, "entries WHERE length(entry) > 999")),
        (2, 0)
    );
    let (one, other) = futures::join!(store.delete(session), store.delete(copy));
    one.and(other).unwrap();
    assert_eq!(count(database, "files"), 0);
}

async fn old_files_move_out_of_the_entries(database: &Database) {
    database.load_fixture(1);
    let store = database.open().await;
    let before = serde_json::to_string(&read(&*store, "alice").await).unwrap();
    until(|| count(database, "file_move") == 0);
    assert_eq!(
        (count(database, "files"), count(database, "entries WHERE entry LIKE '%base64%'")),
        (1, 0)
    );
    assert!(before.contains("base64"));
    assert_eq!(serde_json::to_string(&read(&*store, "alice").await).unwrap(), before);
    store.delete(Session::new("alice")).await.unwrap();
    assert_eq!(count(database, "files"), 0);
}
