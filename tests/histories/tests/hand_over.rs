//! A shutdown at the one moment when a tool's start is in the log and the tool has not run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::executor::block_on;
use futures::future::join;
use invocant_core::store::{
    Abilities, AppendLog, EntryView, HistoryStore, InMemoryStore, Log, ReadLog, Session,
    SessionHold, StoreFuture,
};
use invocant_core::{
    Agent, Answer, BoxFuture, Invocation, InvokeContext, InvokeErrorKind, Reply, Runtime, Tool,
    ToolError,
};
use invocant_histories::History;
use invocant_testing::ScriptedModel;

/// Tells of a tool's start, and confirms it only once its call has been stopped.
struct Slow<T>(T, UnboundedSender<()>);

impl HistoryStore for Slow<Arc<InMemoryStore>> {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(
            async move { Ok(Box::new(Slow(self.0.hold(session).await?, self.1.clone())) as _) },
        )
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        self.0.read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0.abilities()
    }
}

impl SessionHold for Slow<Box<dyn SessionHold>> {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            if append.entries().iter().any(|it| matches!(it.view(), EntryView::ToolStarted { .. }))
            {
                _ = self.1.unbounded_send(());
                let cancelled = InvokeContext::current().token().unwrap().cancelled();
                cancelled.await;
            }
            self.0.append_log(append).await
        })
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        self.0.release()
    }
}

#[test]
fn an_approved_tool_that_a_shutdown_kept_from_running_runs_once_elsewhere() {
    let (store, paid) = (Arc::new(InMemoryStore::new()), Arc::new(AtomicUsize::new(0)));
    let count = paid.clone();
    let refund = Tool::new("refund", "Pays", move |(): ()| {
        count.fetch_add(1, Relaxed);
        async { Ok::<_, ToolError>("paid") }
    });
    let model = ScriptedModel::new([Reply::tool_call("refund", "{}"), Reply::text("Done.")]);
    let agent = Agent::builder("a", model).tool(refund.needs_approval()).build().unwrap();
    let replica = || Runtime::builder().agent(agent.clone());
    let (tell, mut starts) = unbounded();
    let old = replica().history(Slow(store.clone(), tell)).build().unwrap();
    let new = replica().history(store.clone()).build().unwrap();
    block_on(async {
        let asked = old.invoke(Invocation::new("a", "Pay.").session_id("s")).await.unwrap_err();
        let approve = Invocation::resume("a").answer(asked.pending()[0].id(), Answer::approve());
        let deploy = async {
            starts.next().await;
            old.shutdown(Duration::ZERO).await
        };
        let (call, _) = join(old.invoke(approve.session_id("s")), deploy).await;
        assert_eq!(
            (call.unwrap_err().kind(), paid.load(Relaxed)),
            (InvokeErrorKind::ShuttingDown, 0)
        );

        new.invoke(Invocation::recover("a").session_id("s")).await.unwrap();
        assert_eq!(paid.load(Relaxed), 1);
        let log = store.read_log(ReadLog::new(Session::new("s"))).await.unwrap();
        assert_eq!(History::breaches_of_log("s", log, &[], &["refund"]), [""; 0]);
    });
}
