//! Watching a session's call, from its own runtime and from another.

use futures::TryStreamExt;
use invocant::session::{Update, Watch};
use invocant::store::inbox::ReadPieces;
use invocant::store::{EntryView, HistoryStore, InMemoryStore, Session};

use crate::commands::one_by_one;
use crate::durable_children::delegate;
use crate::prelude::*;
use crate::reaching::{gate, replicas};
use crate::refunds::{asking, refund, refund_of, waiting};
use crate::stores::{Stale, stored};

everywhere!(
    a_watcher_gets_the_turn_so_far_and_then_text_as_it_streams,
    a_call_that_nobody_watches_from_elsewhere_writes_no_text,
    a_watch_has_a_childs_progress_and_requests_and_ends_at_the_suspension,
    a_watch_ends_with_its_call_however_that_is_left,
);
in_simulated_time!(
    a_watch_follows_its_call_to_another_runtime,
    a_watch_that_begins_during_a_regenerate_tells_the_new_reply,
);

/// Streams "One, " and sets `first`. After `go_on` it streams "two", and after `end` it
/// replies "One, two.".
#[derive(Clone, Default)]
struct Counting {
    first: Signal,
    go_on: Signal,
    end: Signal,
}

impl Model for Counting {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            request.stream_text("One, ").await;
            self.first.set();
            self.go_on.wait().await;
            request.stream_text("two").await;
            self.end.wait().await;
            Ok(Reply::text("One, two."))
        })
    }
}

/// A word for each update. `on` hears each as it comes.
async fn story(watch: Watch, on: impl Fn(&str)) -> Vec<String> {
    let words = watch.try_filter_map(|update| {
        let word = match update {
            Update::Event(EventKind::Text { text, .. }) => Some(text),
            Update::Event(event) => Some(json!(event)["type"].as_str().unwrap().to_owned()),
            Update::Saved { entry, .. } => match entry.view() {
                EntryView::Message(message) => Some(format!("[{}]", message.text())),
                EntryView::Ended { ending, .. } => Some(format!("{ending:?}")),
                _ => None,
            },
            _ => Some("|".to_owned()),
        };
        ready(Ok(word.inspect(|word| on(word))))
    });
    words.try_collect().await.unwrap()
}

async fn a_watcher_gets_the_turn_so_far_and_then_text_as_it_streams(host: Host) {
    for is_elsewhere in [false, true] {
        let model = Counting::default();
        let (here, there, _) = replicas(&host, agent(model.clone()));
        let mut call = here.invoke(go().session_id("s"));
        model.first.drive(&mut call).await;
        let watch = if is_elsewhere { &there } else { &here }.session("s").watch();
        let words = story(watch, |word| match word {
            "One, " => model.go_on.set(),
            "two" => model.end.set(),
            _ => {}
        });
        assert_eq!(
            join(call, words).await.1,
            ["[Go.]", "|", "One, ", "two", ".", "[One, two.]", "Completed"]
        );
        let afterwards = story(there.session("s").watch(), |_| {}).await;
        assert_eq!(afterwards, ["[Go.]", "One, two.", "[One, two.]", "Completed", "|"]);
    }
}

async fn a_call_that_nobody_watches_from_elsewhere_writes_no_text(host: Host) {
    let (model, seen) = (Counting::default(), Signal::default());
    let (here, _, store) = replicas(&host, agent(model.clone()));
    let mut call = here.invoke(go().session_id("s"));
    model.first.drive(&mut call).await;
    let mut both = Box::pin(join(
        call,
        story(here.session("s").watch(), |word| _ = (word == "One, ").then(|| seen.set())),
    ));
    seen.drive(&mut both).await;
    let pieces =
        store.abilities().inbox().unwrap().read_pieces(ReadPieces::new(Session::new("s"), 0)).await;
    assert!(pieces.unwrap().is_empty());
}

async fn a_watch_has_a_childs_progress_and_requests_and_ends_at_the_suspension(host: Host) {
    let (started, open, paying) = (Signal::default(), Signal::default(), Signal::default());
    let tools = [gate(&started, &open), refund(&Log::default()).needs_approval()];
    let is_seen = paying.clone();
    let hook = Hook::new(move |call| {
        let seen = (call.name() == "refund").then(|| is_seen.clone());
        async move {
            if let Some(seen) = seen {
                seen.wait().await;
            }
            Ok(Decision::allow())
        }
    });
    let clerk = Agent::builder("clerk", script![calls(&["gate"]), asking([refund_of(80)])])
        .tools(tools)
        .hook(hook);
    let (here, there, _) = replicas(
        &host,
        agent(script![asking([delegate("clerk")])]).tool(clerk.build().unwrap().as_tool()),
    );
    let mut call = here.invoke(go().session_id("s"));
    started.drive(&mut call).await;
    let words = story(there.session("s").watch(), |word| {
        _ = (word == "tool_progress").then(|| paying.set())
    });
    // The call has to hear of its watcher before its child goes on.
    let opens = async {
        for _ in 0..8 {
            yield_now().await;
        }
        open.set();
    };
    let (outcome, (words, ())) = join(call, join(words, opens)).await;
    assert_eq!(
        (waiting(outcome).len(), words),
        (1, ["[Go.]", "[]", "|", "tool_progress", "request"].map(String::from).into())
    );
}

async fn a_watch_ends_with_its_call_however_that_is_left(host: Host) {
    for (how, last) in [("cancel", "Cancelled"), ("drop", "One, "), ("delete", "One, ")] {
        let (model, seen) = (Counting::default(), Signal::default());
        let (here, there, store) = replicas(&host, agent(model.clone()));
        let mut call = here.invoke(go().session_id("s"));
        model.first.drive(&mut call).await;
        let words =
            story(there.session("s").watch(), |word| _ = (word == "One, ").then(|| seen.set()));
        let ends = async {
            seen.drive(&mut call).await;
            match how {
                "cancel" => assert!(there.session("s").cancel().await.unwrap()),
                "delete" => store.delete(Session::new("s")).await.unwrap(),
                _ => return drop(call),
            }
            call.await.unwrap_err();
        };
        assert_eq!(join(words, ends).await.0.last().unwrap(), last);
    }
    let (here, _, _) = replicas(&host, agent(script![done()]));
    assert!(story(here.session("none").watch(), |_| {}).await.is_empty());
}

async fn a_watch_follows_its_call_to_another_runtime(host: Host) {
    let (model, seen) = (Counting::default(), Signal::default());
    let (old, new, _) = replicas(&host, agent(model.clone()));
    let mut call = old.invoke(go().session_id("s"));
    model.first.drive(&mut call).await;
    let words = story(new.session("s").watch(), |word| match word {
        "One, " if seen.is_set() => [&model.go_on, &model.end].into_iter().for_each(Signal::set),
        "One, " => seen.set(),
        _ => {}
    });
    let deploy = async {
        drop(join(call, seen.wait().then(|()| old.shutdown(SECOND))).await);
        host.executor().sleep(SECOND).await;
        new.invoke(Invocation::recover("agent").session_id("s")).await.unwrap();
    };
    let words = join(words, deploy).await.0;
    assert_eq!(words[..5], ["[Go.]", "|", "One, ", "discard", "One, "]);
    assert_eq!(words[4..words.len() - 2].concat(), "One, two.");
}

async fn a_watch_that_begins_during_a_regenerate_tells_the_new_reply(host: Host) {
    let top = agent(one_by_one([done().into(), Reply::text("Again.").into()])).build().unwrap();
    let store = InMemoryStore::new();
    let here = stored(&host, store.clone(), &top);
    let there = stored(&host, Stale(store, host.executor()), &top);
    here.invoke(go().session_id("s")).await.unwrap();

    let again = Invocation::regenerate("agent").session_id("s");
    let again = host.executor().sleep(SECOND / 2).then(|()| here.invoke(again));
    let (words, _) = join(story(there.session("s").watch(), |_| {}), again).await;
    assert_eq!(words, ["[Go.]", "Again.", "[Again.]", "Completed", "|"]);
}
