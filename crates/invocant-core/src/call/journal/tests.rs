//! Any prefix of a stored log, read back from its JSON, folds to the state that the live call had.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::{pending, ready};
use std::sync::Mutex;

use futures::FutureExt;
use proptest::prelude::*;

use crate::log::State;
use crate::middleware::{Middleware, NextModel};
use crate::store::{
    Abilities, Entry, HistoryStore, InMemoryStore, Log, ReadLog, Session, SessionHold, StoreFuture,
};
use crate::*;

thread_local! {
    /// The live state at each length of the log. What was never saved is overwritten later.
    static LIVE: RefCell<BTreeMap<u64, State>> = RefCell::default();
}

pub(super) fn observe(entries: u64, state: &State) {
    LIVE.with_borrow_mut(|live| live.insert(entries, state.clone()));
}

const TOOLS: [&str; 12] = [
    "plain",
    "ask",
    "external",
    "hangs",
    "again",
    "final",
    "child",
    "helper",
    "wait_for_agents",
    "transfer_to_b",
    "load_skill",
    "none",
];

/// Each reply is a list of indices into `TOOLS`. With none, the number chooses how it ends.
struct Replies(Mutex<std::vec::IntoIter<(Vec<usize>, u8)>>);

impl Model for Replies {
    fn reply<'a>(&'a self, _: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let (tools, ending) = self.0.lock().unwrap().next().unwrap_or_default();
        let calls =
            tools.iter().map(|tool| ToolCall::new("", TOOLS[*tool], r#"{"id":"s","input":"Go."}"#));
        let reply =
            Reply::text("word ".repeat(40)).with_tool_calls(calls).with_usage(Usage::new(9, 4));
        Box::pin(ready(match ending {
            1 => Ok(reply.with_finish(Finish::Paused)),
            2 => Ok(reply.with_finish(Finish::Length)),
            3 => Err(ModelError::new(ModelErrorKind::Other, "down")),
            _ => Ok(reply),
        }))
    }
}

/// Makes both kinds of cut, and often.
struct Cutter;

impl Middleware for Cutter {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let mut compaction = next.compaction(request);
        if request.estimated_tokens() > 900 {
            compaction.drop_oldest(compaction.kept().len() / 2, None);
            (0..3).for_each(|index| compaction.shorten_result(index, 0));
            compaction.commit();
        }
        Box::pin(async move { next.run(request.with_messages(&compaction.messages())).await })
    }
}

/// Always gives the whole log, so that the live state has the indices of a prefix's.
struct Whole(InMemoryStore);

impl HistoryStore for Whole {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        self.0.hold(session)
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        self.0.read_log(read.with_from_last_cut(false).with_children_from(0))
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities::none()
    }
}

fn runtime(replies: Vec<(Vec<usize>, u8)>, store: &InMemoryStore) -> Runtime {
    let model = std::sync::Arc::new(Replies(Mutex::new(replies.into_iter())));
    let quick = |name| Tool::new(name, "", |(): ()| ready(Ok("result ".repeat(90))));
    let hanging = |name| Tool::new(name, "", |(): ()| pending::<Result<(), ToolError>>());
    let agent = |id| {
        Agent::builder(id, model.clone())
            .tools([quick("plain"), quick("ask").needs_approval(), quick("final").ends_call()])
            .tools([
                Tool::external::<()>("external", ""),
                hanging("hangs"),
                hanging("again").idempotent(),
            ])
            .skills([Skill::new("s", "", "A skill.")])
            .offer_skills(true)
            .middleware(Cutter)
            .max_turns(4)
            .answer_at_turn_limit(true)
    };
    let child = agent("child").build().unwrap().as_tool();
    let helper = agent("helper").tool(child.clone()).build().unwrap().as_background_tool();
    let first =
        agent("a").tools([child, helper]).handoff(agent("b").build().unwrap()).build().unwrap();
    Runtime::builder().agent(first).history(Whole(store.clone())).build().unwrap()
}

fn fold(log: Log) -> State {
    log.into_conversation().repair().unwrap()
}

proptest! {
    #[test]
    fn any_prefix_of_a_log_folds_to_the_live_state(
        replies in prop::collection::vec((prop::collection::vec(0..TOOLS.len(), 0..4), 0..8_u8), 0..25),
        calls in prop::collection::vec((any::<bool>(), 0..6_u8, 0..3_u8, any::<bool>()), 1..14),
    ) {
        LIVE.take();
        let store = InMemoryStore::new();
        let runtime = runtime(replies, &store);
        let read = |from_cut| {
            let read = ReadLog::new(Session::new("s")).with_from_last_cut(from_cut);
            store.read_log(read).now_or_never().unwrap().unwrap()
        };
        for (has_message, answer, entry, is_killed) in calls {
            let call = if has_message { Invocation::new("a", "Go.") } else { Invocation::resume("a") };
            let mut call = call.session_id("s").enable_handoff(true).note("Noon.");
            let answers = [Answer::approve(), Answer::approve_with("{}"), Answer::result("Oslo"), Answer::deny("no")];
            if let (Some(asked), Some(answer)) = (read(false).into_conversation().pending().last(), answers.get(answer as usize)) {
                call = call.answer(asked.id(), answer.clone());
            }
            let token = CancellationToken::new();
            let call = call.cancellation_token(token.clone());
            let mut call = match entry {
                0 => runtime.invoke(call).map(drop).boxed(),
                1 => runtime.invoke_generate(call).map(drop).boxed(),
                _ => runtime.invoke_structured::<u8>(call).map(drop).boxed(),
            };
            if (0..10).all(|_| (&mut call).now_or_never().is_none()) && !is_killed {
                token.cancel();
                prop_assert!(call.now_or_never().is_some());
            }
        }

        let decode = |entry: &Entry| Entry::decode(0, 3, entry.encode().as_bytes()).unwrap();
        let (entries, live) = (Vec::from_iter(read(false).entries().iter().map(decode)), LIVE.take());
        for length in 1..=entries.len() {
            prop_assert_eq!(&fold(Log::new(entries[..length].to_vec())), &live[&(length as u64)]);
        }
        // From the last cut the indices differ, and nothing else does.
        let what_counts = |state: State| {
            let waits = Vec::from_iter(state.pending().into_iter().cloned());
            (state.next(), state.last_cut().cloned(), waits, state.status, state.call, state.skills)
        };
        // A call reads again from further back if a child that began before the cut is still open.
        if fold(read(true)).tree().children.values().all(|child| !child.is_unread) {
            prop_assert_eq!(what_counts(fold(read(true))), what_counts(fold(read(false))));
        }
    }
}
