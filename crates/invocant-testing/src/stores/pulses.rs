//! What listeners are told.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use futures_util::future::{join, poll_fn};
use futures_util::task::AtomicWaker;
use invocant_core::store::inbox::{
    Inbox, Listener, Post, Posted, Publish, Pulse, RemoveItems, Role,
};
use invocant_core::store::{AppendLog, DeleteSessions, HistoryStore, Session, SetMetadata};

use super::check::{Check, promise};
use super::entries::{add, began, ended, exchange, user};
use super::inbox::post;

/// A listener that keeps all that it is told.
struct Ear {
    heard: Arc<(Mutex<Vec<Pulse>>, AtomicWaker)>,
    _listening: Box<dyn Any + Send + Sync>,
}

impl Ear {
    fn new(inbox: &dyn Inbox, session: Session<'_>, role: Role) -> Self {
        let heard = Arc::<(Mutex<Vec<Pulse>>, AtomicWaker)>::default();
        let own = heard.clone();
        let on_pulse = Arc::new(move |pulse| {
            own.0.lock().unwrap_or_else(PoisonError::into_inner).push(pulse);
            own.1.wake();
        });
        Self { heard, _listening: inbox.listen(Listener::new(session, role, on_pulse)) }
    }

    fn has_heard(&self, is_meant: impl Fn(&Pulse) -> bool) -> bool {
        self.heard.0.lock().unwrap_or_else(PoisonError::into_inner).iter().any(is_meant)
    }

    /// Waits until the last pulse is such a one.
    async fn hear(&self, is_meant: impl Fn(&Pulse) -> bool) -> Pulse {
        poll_fn(|context| {
            self.heard.1.register(context.waker());
            let heard = self.heard.0.lock().unwrap_or_else(PoisonError::into_inner);
            heard.last().copied().filter(&is_meant).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

pub(super) async fn tells_a_reader(store: &dyn HistoryStore, inbox: &dyn Inbox) -> Check {
    let session = Session::new("followed");
    let reader = Ear::new(inbox, session, Role::Reader);
    reader.hear(Pulse::is_gone).await;
    let hold = store.hold(session).await?;
    hold.append_log(AppendLog::new(0, &[user("q"), began()])).await?;
    let first = reader.hear(|pulse| pulse.entries() == 2 && pulse.is_held()).await;
    let item = post(inbox, session.id(), "item").await?;
    reader.hear(|pulse| pulse.last_item() == item).await;
    inbox.remove_items(RemoveItems::new(session, &[item])).await?;
    reader.hear(|pulse| pulse.last_item() == 0).await;
    inbox.publish(Publish::new(session, "piece", false)).await?;
    reader.hear(|pulse| pulse.last_piece() > 0).await;
    hold.append_log(AppendLog::new(2, &[ended()])).await?;
    drop(hold);
    let last = reader.hear(|pulse| !pulse.is_held() && pulse.last_piece() == 0).await;
    promise!("an append erases nothing", last, Pulse::new(3, first.revision()));
    promise!("a reader is no watcher", reader.has_heard(Pulse::is_watched), false);
    Ok(())
}

pub(super) async fn tells_a_holder(store: &dyn HistoryStore, inbox: &dyn Inbox) -> Check {
    let session = Session::new("reached");
    let watcher = Ear::new(inbox, session, Role::Watcher);
    let hold = store.hold(session).await?;
    let holder = Ear::new(inbox, session, Role::Holder);
    holder.hear(Pulse::is_watched).await;
    promise!("a new session was not deleted", holder.has_heard(Pulse::is_gone), false);
    hold.append_log(AppendLog::new(0, &[user("q"), began()])).await?;
    watcher.hear(Pulse::is_watched).await;
    drop(watcher);
    holder.hear(|pulse| !pulse.is_watched()).await;
    let item = post(inbox, session.id(), "item").await?;
    holder.hear(|pulse| pulse.last_item() == item).await;
    drop((holder, hold));

    let _next = store.hold(session).await?;
    Ear::new(inbox, session, Role::Holder).hear(|pulse| pulse.last_item() == item).await;
    Ok(())
}

pub(super) async fn orders_posts_and_appends(store: &dyn HistoryStore, inbox: &dyn Inbox) -> Check {
    let session = Session::new("last moment");
    let hold = store.hold(session).await?;
    let holder = Ear::new(inbox, session, Role::Holder);
    let (stop, end) = (Post::new(session, "stop").with_needs_call(true), [ended()]);
    for round in 0..30 {
        hold.append_log(AppendLog::new(round * 3, &[user("q"), began()])).await?;
        let before = inbox.read_items(session).await?.pulse().last_item();
        let ending = async {
            let appended = hold.append_log(AppendLog::new(round * 3 + 2, &end)).await;
            appended.map(|()| holder.has_heard(|pulse| pulse.last_item() > before))
        };
        let (posted, was_told) = match round % 3 {
            0 => (inbox.post(stop).await, ending.await),
            1 => join(inbox.post(stop), ending).await,
            _ => {
                let (was_told, posted) = join(ending, async { inbox.post(stop).await }).await;
                (posted, was_told)
            }
        };
        let expected = if was_told? { Posted::Added } else { Posted::Idle };
        promise!("a call that ends has been told of all that it was sent", posted?, expected);
    }
    Ok(())
}

pub(super) async fn tells_of_a_delete(store: &dyn HistoryStore, inbox: &dyn Inbox) -> Check {
    for (id, is_by_prefix) in [("doomed/1", false), ("doomed/2", true)] {
        let session = Session::new(id);
        add(store, id, &[exchange("1", "2"), exchange("3", "4")].concat()).await?;
        let hold = store.hold(session).await?;
        let [holder, reader] = [Role::Holder, Role::Reader].map(|it| Ear::new(inbox, session, it));
        let first = reader.hear(|pulse| pulse.entries() == 8).await;
        store.undo(session).await?;
        reader.hear(|pulse| pulse.entries() == 4 && pulse.revision() != first.revision()).await;
        let item = post(inbox, id, "item").await?;
        holder.hear(|pulse| pulse.last_item() == item || pulse.is_gone()).await;
        promise!("a rewind is no delete", holder.has_heard(Pulse::is_gone), false);

        if is_by_prefix {
            store.delete_many(DeleteSessions::with_prefix("doomed/")).await?;
            reader.hear(Pulse::is_gone).await;
        } else {
            store.delete(session).await?;
        }
        store.set_metadata(SetMetadata::new(session, &"anew".into()).or_create()).await?;
        holder.hear(Pulse::is_gone).await;
        reader.hear(|pulse| !pulse.is_gone() && pulse.entries() == 0).await;
        drop((holder, hold));

        let _next = store.hold(session).await?;
        let next = Ear::new(inbox, session, Role::Holder);
        post(inbox, id, "item").await?;
        next.hear(|pulse| pulse.last_item() > 0 || pulse.is_gone()).await;
        promise!("the next holder's session is there", next.has_heard(Pulse::is_gone), false);
    }
    // The delete comes before both the first append and the listener.
    let session = Session::new("doomed/3");
    let _hold = store.hold(session).await?;
    store.delete(session).await?;
    Ear::new(inbox, session, Role::Holder).hear(Pulse::is_gone).await;
    Ok(())
}
