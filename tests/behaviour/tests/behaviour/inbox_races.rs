//! Faults of the inbox and of recovery that the checker of histories has found, in their shortest form.

use std::any::Any;

use invocant::store::inbox::*;
use invocant::store::{
    Abilities, AppendLog, FindSessions, HistoryStore, InMemoryStore, Log as StoredLog, ReadLog,
    Session, SessionHold, StoreFuture,
};

use crate::durable_children::delegate;
use crate::prelude::*;
use crate::reaching::replicas;
use crate::refunds::{asking, billing, refund, refund_of};
use crate::stores::stored;

everywhere!(
    no_tool_starts_while_a_stop_is_being_read,
    a_denial_in_the_inbox_wins_over_a_later_live_approval,
    a_call_that_fails_and_is_dropped_before_that_is_saved_is_marked_as_dropped,
    a_new_message_starts_no_background_child_of_a_call_that_was_killed,
);

/// A store whose appends and reads of items each take a moment, as across a network.
struct Distant(InMemoryStore);

impl HistoryStore for Distant {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move { Ok(Box::new(DistantHold(self.0.hold(session).await?)) as _) })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, StoredLog> {
        self.0.read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0.abilities().with_inbox(self)
    }
}

struct DistantHold(Box<dyn SessionHold>);

impl SessionHold for DistantHold {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(yield_now().then(move |()| self.0.append_log(append)))
    }

    fn note_dropped(&self) {
        self.0.note_dropped();
    }
}

impl Distant {
    fn inbox(&self) -> &dyn Inbox {
        self.0.abilities().inbox().unwrap()
    }
}

impl Inbox for Distant {
    fn post<'a>(&'a self, post: Post<'a>) -> StoreFuture<'a, Posted> {
        self.inbox().post(post)
    }

    fn read_items<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Items> {
        Box::pin(yield_now().then(move |()| self.inbox().read_items(session)))
    }

    fn remove_items<'a>(&'a self, remove: RemoveItems<'a>) -> StoreFuture<'a, Vec<u64>> {
        self.inbox().remove_items(remove)
    }

    fn listen(&self, listener: Listener<'_>) -> Box<dyn Any + Send + Sync> {
        self.inbox().listen(listener)
    }

    fn publish<'a>(&'a self, publish: Publish<'a>) -> StoreFuture<'a, ()> {
        self.inbox().publish(publish)
    }

    fn read_pieces<'a>(&'a self, read: ReadPieces<'a>) -> StoreFuture<'a, Vec<(u64, String)>> {
        self.inbox().read_pieces(read)
    }
}

async fn no_tool_starts_while_a_stop_is_being_read(host: Host) {
    let (paid, top) = (Log::default(), || agent(script![asking([refund_of(80)]), done()]));
    let (_, there, store) = replicas(&host, top());
    let here = stored(&host, Distant(store.clone()), &top().tool(refund(&paid)).build().unwrap());
    let mut call = here.invoke(go().session_id("s"));
    // The next poll completes the append of the tool's start.
    poll_until_saved(&mut call, &store, "tools_called").await;
    assert!(there.session("s").cancel().await.unwrap());
    assert_eq!((call.await.unwrap_err().kind(), paid.take()), (InvokeErrorKind::Cancelled, vec![]));
}

/// Polls the call until its log has this text, and no further.
async fn poll_until_saved(call: &mut InvokeFuture, store: &InMemoryStore, text: &str) {
    loop {
        assert!((&mut *call).now_or_never().is_none());
        let log = store.read_log(ReadLog::new(Session::new("s"))).await.unwrap();
        if log.entries().iter().any(|entry| entry.encode().contains(text)) {
            return;
        }
    }
}

async fn a_denial_in_the_inbox_wins_over_a_later_live_approval(host: Host) {
    let paid = Log::default();
    let top = || billing(asking([refund_of(80)]), &paid);
    let (_, there, store) = replicas(&host, top());
    let here = stored(&host, Distant(store.clone()), &top().build().unwrap());
    let mut call = here.invoke(go().session_id("s").wait_for_answers(SECOND * 600));
    poll_until_saved(&mut call, &store, "tool_waits").await;
    let request = store.read(Session::new("s")).await.unwrap().pending().remove(0);
    there.session("s").answer(request.id(), Answer::deny("no")).await.unwrap();
    call.control().answer(request.id(), Answer::approve()).unwrap();
    assert_eq!(
        (results(call.await.unwrap().conversation()), paid.take()),
        (vec!["denied: no"], vec![])
    );
}

async fn a_call_that_fails_and_is_dropped_before_that_is_saved_is_marked_as_dropped(host: Host) {
    let (store, down) =
        (InMemoryStore::new(), ModelError::new(ModelErrorKind::Other, "it is down"));
    let runtime = stored(&host, Distant(store.clone()), &agent(script![down]).build().unwrap());
    let mut call = runtime.invoke(go().session_id("s"));
    poll_until_saved(&mut call, &store, "began").await;
    assert_eq!(call.control().status(), InvokeStatus::Failed);
    drop(call);
    assert!(store.find(FindSessions::new(9).recoverable()).await.unwrap().is_empty());
}

async fn a_new_message_starts_no_background_child_of_a_call_that_was_killed(host: Host) {
    let (store, model) = (InMemoryStore::new(), script![done()]);
    let child = Agent::builder("child", model.clone()).build().unwrap();
    let top = agent(script![asking([delegate("child")]), done()]).tool(child.as_background_tool());
    let runtime = stored(&host, Distant(store.clone()), &top.build().unwrap());
    poll_until_saved(&mut runtime.invoke(go().session_id("s")), &store, "tool_started").await;
    let output =
        runtime.invoke(Invocation::new("agent", "Never mind.").session_id("s")).await.unwrap();
    assert_eq!((results(output.conversation()), model.requests().len()), (vec![INTERRUPTED], 0));
}
