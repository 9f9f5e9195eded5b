//! What a call writes to its store, and what it makes of a store that is damaged.

use invocant::store::{
    Abilities, AppendLog, Entry, HistoryStore, InMemoryStore, ReadLog, Session, SessionHold,
    StoreFuture,
};

use crate::prelude::*;

everywhere!(
    a_damaged_log_is_named_and_left_alone,
    a_store_that_spawns_saves_and_releases_after_a_cancel,
    a_turn_with_one_tool_takes_three_writes,
);

pub fn stored(host: &Host, store: impl HistoryStore, agent: &Agent) -> Runtime {
    host.builder().history(store).agent(agent.clone()).build().unwrap()
}

async fn a_damaged_log_is_named_and_left_alone(host: Host) {
    let agent = calling(named("a")).build().unwrap();
    let store = InMemoryStore::new();
    let runtime = stored(&host, store.clone(), &agent);
    let mut json = json!(runtime.invoke(go().session_id("s")).await.unwrap().conversation());
    json["facts"][2]["index"] = json!(7);
    let error =
        runtime.invoke(go().conversation(serde_json::from_value(json).unwrap())).await.unwrap_err();
    assert!(
        error.kind() == InvokeErrorKind::InvalidInput && error.to_string().contains("fact 2"),
        "{error}"
    );

    let read =
        async || store.read_log(ReadLog::new(Session::new("s"))).await.unwrap().next_position();
    let (end, stray) =
        (read().await, Entry::decode(0, 2, br#"{"fact":"tool_started","index":0}"#).unwrap());
    store
        .hold(Session::new("s"))
        .await
        .unwrap()
        .append_log(AppendLog::new(end, &[stray]))
        .await
        .unwrap();
    let error = runtime.invoke(go().session_id("s")).await.unwrap_err();
    assert!(
        error.kind() == InvokeErrorKind::Store && error.to_string().contains("none is open"),
        "{error}"
    );
    assert_eq!((read().await, error.unsaved()), (end + 1, &[Message::user("Go.")][..]));
}

/// Logs its writes, each from a blocking task of the call's.
#[derive(Clone)]
pub struct Wrapper<S>(pub S, pub Log<&'static str>);

impl HistoryStore for Wrapper<InMemoryStore> {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(
            async move { Ok(Box::new(Wrapper(self.0.hold(session).await?, self.1.clone())) as _) },
        )
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, store::Log> {
        self.0.read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0.abilities()
    }
}

impl Wrapper<Box<dyn SessionHold>> {
    async fn note(&self, what: &'static str) {
        let log = self.1.clone();
        spawn_blocking(move || log.push(what)).await.unwrap();
    }
}

impl SessionHold for Wrapper<Box<dyn SessionHold>> {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(self.note("write").then(move |()| self.0.append_log(append)))
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.note("release"))
    }
}

async fn a_store_that_spawns_saves_and_releases_after_a_cancel(host: Host) {
    let (started, store) = (Signal::default(), Wrapper(InMemoryStore::new(), Log::default()));
    let mut call = stored(&host, store.clone(), &calling(stuck(&started)).build().unwrap())
        .invoke(go().session_id("s"));
    started.drive(&mut call).await;
    store.1.take();
    call.control().cancel();
    assert!(call.await.unwrap_err().unsaved().is_empty());
    assert_eq!(store.1.take(), ["write", "release"]);
}

async fn a_turn_with_one_tool_takes_three_writes(host: Host) {
    for turns in [0, 1, 5] {
        let store = Wrapper(InMemoryStore::new(), Log::default());
        let model = ScriptedModel::new(vec![calls(&["a"]); turns].into_iter().chain([done()]));
        let agent = agent(model)
            .tool(named("a").polling())
            .hook(logging_hook(&Log::default(), ""))
            .build()
            .unwrap();
        stored(&host, store.clone(), &agent).invoke(go().session_id("s")).await.unwrap();
        assert_eq!(store.1.take().iter().filter(|what| **what == "write").count(), 2 + 3 * turns);
    }
}

/// Each of its appends takes effect after a second.
#[derive(Clone)]
pub struct Late<S>(S, Arc<dyn Executor>);

impl Late<InMemoryStore> {
    pub fn new(host: &Host) -> Self {
        Self(InMemoryStore::new(), host.executor())
    }
}

impl HistoryStore for Late<InMemoryStore> {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(self.0.hold(session).map(|hold| Ok(Box::new(Late(hold?, self.1.clone())) as _)))
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, store::Log> {
        self.0.read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0.abilities()
    }
}

impl SessionHold for Late<Box<dyn SessionHold>> {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(self.1.sleep(SECOND).then(move |()| self.0.append_log(append)))
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        self.0.release()
    }
}

/// What it reads of a log arrives a second later.
pub struct Stale(pub InMemoryStore, pub Arc<dyn Executor>);

impl HistoryStore for Stale {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        self.0.hold(session)
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, store::Log> {
        Box::pin(self.0.read_log(read).then(|log| self.1.sleep(SECOND).map(|()| log)))
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0.abilities()
    }
}
