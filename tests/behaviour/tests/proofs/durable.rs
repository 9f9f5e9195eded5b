//! Takes one long call through approvals, a handoff and a child, and stops it at every point.
//!
//! The test plays the application. It answers what is pending, and resumes whatever has stopped,
//! each time in a new runtime. Tools note their runs outside the log.

use std::collections::{BTreeMap, BTreeSet};
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use invocant::executor::sleep;
use invocant::store::{
    Abilities, AppendLog, HistoryStore, InMemoryStore, Log, ReadLog, Session, SessionHold,
    StoreFuture,
};
use invocant::testing::{ScriptedModel, Simulation, check_conversation};
use invocant::*;
use invocant_tests::{INTERRUPTED, NOT_RUN, Outcome, calls, done, results, tool, yield_now};

pub const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The process dies once a write has reached the store, and never learns that it has.
    KillAfterWrite,
    Drop,
    Cancel,
    TimeOut,
}

#[derive(Default)]
pub struct Seen {
    pub points: usize,
    pub is_dead: bool,
    pub token: CancellationToken,
    pub approved: BTreeSet<String>,
    /// The requests whose answer the session's inbox has accepted.
    pub posted: BTreeSet<String>,
    /// The hooks that have seen each tool in this process.
    checked: BTreeMap<String, String>,
    /// Each run of each tool: the hooks before it, and its idempotency key.
    pub runs: BTreeMap<String, Vec<(String, String)>>,
    /// The JSON of all that the store has.
    pub saved: String,
    pub faults: Vec<String>,
}

pub struct World {
    pub stop: Stop,
    pub at: Vec<usize>,
    pub simulation: Simulation,
    pub store: InMemoryStore,
    pub seen: Mutex<Seen>,
}

impl World {
    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }

    pub fn point(&self, is_write: bool) {
        if is_write != (self.stop == Stop::KillAfterWrite) {
            return;
        }
        let mut seen = self.seen();
        seen.points += 1;
        if self.at.contains(&(seen.points - 1)) {
            seen.is_dead = matches!(self.stop, Stop::KillAfterWrite | Stop::Drop);
            let token = seen.token.clone();
            drop(seen);
            match self.stop {
                Stop::Cancel => token.cancel(),
                Stop::TimeOut => self.simulation.advance(TIMEOUT),
                _ => {}
            }
        }
    }

    pub fn stored(&self) -> Log {
        self.store.read_log(ReadLog::new(Session::new("s"))).now_or_never().unwrap().unwrap()
    }
}

pub fn work(name: &'static str, world: &Arc<World>) -> Tool {
    tool(name, world, move |world| async move {
        let key = InvokeContext::current().idempotency_key().unwrap().to_owned();
        let is_saved = world.seen().saved.contains(&format!("did {name}"));
        {
            let mut seen = world.seen();
            let hooks = seen.checked.get(name).cloned().unwrap_or_default();
            seen.runs.entry(name.to_owned()).or_default().push((hooks, key));
            if is_saved || (name.starts_with("ask") && !seen.approved.contains(name)) {
                seen.faults.push(format!("{name} ran, with a saved result: {is_saved}"));
            }
        }
        world.point(false);
        sleep(Duration::from_millis(name.len() as u64)).await;
        world.point(false);
        Ok(format!("did {name}"))
    })
}

fn hook(label: &'static str, world: &Arc<World>) -> Hook {
    let world = world.clone();
    Hook::new(move |call| {
        world.seen().checked.entry(call.name().to_owned()).or_default().push_str(label);
        world.point(false);
        yield_now().map(move |()| match (label, call.name()) {
            ("first ", "forbidden") => Ok(Decision::block("no")),
            ("first ", "ask_by_hook") => Ok(Decision::ask("")),
            _ => Ok(Decision::allow()),
        })
    })
}

fn agent(id: &'static str, script: Vec<Reply>, world: &Arc<World>) -> AgentBuilder {
    let watching = world.clone();
    let model = ScriptedModel::from_fn(move |request| {
        let count = |messages: &[Message]| messages.iter().filter_map(Message::as_reply).count();
        let replies = count(request.messages());
        if id != "child" && count(watching.stored().into_conversation().messages()) > replies {
            watching.seen().faults.push(format!("reply {replies} was asked for again"));
        }
        watching.point(false);
        script.get(replies).cloned().unwrap_or_else(done)
    });
    Agent::builder(id, model).hook(hook(if id == "first" { "first " } else { "own " }, world))
}

fn first_agent(world: &Arc<World>) -> Agent {
    let work = |name| work(name, world);
    let child = agent("child", vec![calls(&["in_child", "ask_in_child"])], world)
        .tools([work("in_child"), work("ask_in_child").needs_approval()]);
    let turn = calls(&["ask_by_hook", "forbidden", "filtered", "locate", "ask_denied"])
        .with_tool_call(ToolCall::new("", "child", r#"{"input":"Go."}"#))
        .with_tool_call(ToolCall::new("", "alone", "{}"));
    let second = agent("second", vec![done(), turn], world)
        .tools(["ask_by_hook", "forbidden", "filtered"].map(work))
        .tools([Tool::external::<()>("locate", ""), work("ask_denied").needs_approval()])
        .tools([child.build().unwrap().as_tool(), work("alone").sequential()]);
    let turn = calls(&["the_slow_one", "ask_first", "transfer_to_second", "charge", "fast"])
        .with_tool_call(ToolCall::new("", "load_skill", r#"{"id":"s"}"#));
    let allowed = ["ask_by_hook", "forbidden", "locate", "ask_denied", "child", "alone"];
    let first = agent("first", vec![turn], world)
        .tools([work("the_slow_one"), work("ask_first").needs_approval()])
        .tools([work("charge").idempotent(), work("fast")])
        .skills([Skill::new("s", "", "Skill.").allow_tools(allowed)]);
    first.offer_skills(true).handoff(second.build().unwrap()).build().unwrap()
}

/// One process. It gives `None` if it dies.
async fn attempt(world: &Arc<World>, invocation: Invocation, is_stream: bool) -> Option<Outcome> {
    let token = CancellationToken::new();
    {
        let mut seen = world.seen();
        (seen.is_dead, seen.token, seen.checked) = (false, token.clone(), BTreeMap::new());
    }
    let runtime =
        Runtime::builder().executor(world.simulation.executor()).hook(hook("runtime ", world));
    let runtime = runtime.history(Mortal(world.clone(), ())).build().unwrap();
    let invocation = invocation.session_id("s").cancellation_token(token).timeout(TIMEOUT);
    let mut call = pin!(async {
        if !is_stream {
            return runtime.invoke(invocation).await;
        }
        let mut stream = runtime.invoke_stream(invocation);
        while futures::StreamExt::next(&mut stream).await.is_some() {
            yield_now().await;
        }
        stream.output().await
    });
    poll_fn(|cx| {
        world.point(false);
        if world.seen().is_dead {
            return Poll::Ready(None);
        }
        let poll = call.as_mut().poll(cx);
        if poll.is_pending() && world.seen().is_dead { Poll::Ready(None) } else { poll.map(Some) }
    })
    .await
}

async fn see_through(world: &Arc<World>, is_stored: bool, is_stream: bool) -> Conversation {
    let mut conversation = Conversation::new();
    for _ in 0..20 {
        if is_stored {
            conversation = world.stored().into_conversation();
        }
        if conversation.messages().last().and_then(Message::as_reply) == Some(&done()) {
            return conversation;
        }
        let invocation = match conversation.messages() {
            [] => Invocation::new(first_agent(world), "Go."),
            _ => Invocation::resume(first_agent(world)),
        };
        let mut invocation = invocation.enable_handoff(true);
        // Two at a time, so that some answers come while others are missing.
        for request in conversation.pending().iter().take(2) {
            let answer = match request.tool() {
                "locate" => Answer::result("Oslo"),
                "ask_denied" => Answer::deny("no"),
                tool => {
                    world.seen().approved.insert(tool.to_owned());
                    Answer::approve()
                }
            };
            invocation = invocation.answer(request.id(), answer);
        }
        if !is_stored {
            let json = serde_json::to_string(&conversation).unwrap();
            invocation = invocation.conversation(serde_json::from_str(&json).unwrap());
        }
        conversation = match attempt(world, invocation, is_stream).await {
            Some(Ok(output)) => output.into_conversation(),
            Some(Err(error)) => {
                use InvokeErrorKind::{Cancelled, Suspended, Timeout};
                assert!(matches!(error.kind(), Suspended | Cancelled | Timeout), "{error}");
                error.into_conversation()
            }
            None => continue,
        };
        check_conversation(&conversation).unwrap();
    }
    panic!("the call never ends");
}

/// Checks every promise, and gives the number of points that the run had.
fn run(stop: Stop, at: &[usize], is_stored: bool, is_stream: bool) -> usize {
    let case = format!("{stop:?} at {at:?}, stored: {is_stored}, stream: {is_stream}");
    let _explain =
        invocant_tests::OnDrop(|| _ = std::thread::panicking().then(|| eprintln!("{case}")));
    let (simulation, store, seen) = (Simulation::new(7), InMemoryStore::new(), Mutex::default());
    let world = Arc::new(World { stop, at: at.to_vec(), simulation, store, seen });
    let conversation = world.simulation.block_on(see_through(&world, is_stored, is_stream));
    let (seen, texts) = (world.seen(), results(&conversation));
    assert_eq!(seen.faults, [""; 0]);

    for (name, runs) in &seen.runs {
        assert!(!["forbidden", "ask_denied"].contains(&&**name), "{name} ran");
        assert!(runs.len() == 1 || name == "charge", "{name} ran again");
        let hooks = match &**name {
            "in_child" | "ask_in_child" => "runtime first own own ",
            "ask_by_hook" | "alone" | "filtered" => "runtime first own ",
            _ => "runtime first ",
        };
        assert!(
            runs.iter().all(|run| *run == (hooks.to_owned(), runs[0].1.clone())),
            "{name}: {runs:?}"
        );
        let mut results = conversation.messages().iter().filter_map(Message::as_tool_result);
        assert!(results.all(|result| result.name() != name || result.content().text() != NOT_RUN));
    }
    assert!(!(texts.contains(&"Skill.") && seen.runs.contains_key("filtered")));
    assert!(!texts.contains(&"waiting for an answer"));
    if matches!(stop, Stop::KillAfterWrite | Stop::Drop) {
        assert!(!texts.contains(&NOT_RUN) && texts.contains(&"did charge"), "{texts:?}");
    }
    if at.is_empty() {
        assert!(seen.runs.len() == 8 && texts.contains(&"Oslo") && !texts.contains(&INTERRUPTED));
    }
    seen.points
}

#[test]
fn a_kill_after_any_write_or_any_two_repeats_and_skips_nothing() {
    let writes = run(Stop::KillAfterWrite, &[], true, false);
    assert!(writes > 15, "{writes}");
    for first in 0..writes {
        for second in first..writes + 3 {
            run(Stop::KillAfterWrite, &[first, second], true, false);
        }
    }
    println!("{writes} writes");
}

#[test]
fn a_call_that_suspends_can_be_stopped_at_any_point() {
    let mut runs = 0;
    for stop in [Stop::Drop, Stop::Cancel, Stop::TimeOut] {
        // With no store a dropped call leaves nothing to go on from.
        for is_stored in
            [true, false].into_iter().filter(|is_stored| *is_stored || stop != Stop::Drop)
        {
            for is_stream in [false, true] {
                for at in 0..run(stop, &[], is_stored, is_stream) {
                    run(stop, &[at], is_stored, is_stream);
                    runs += 1;
                }
            }
        }
    }
    println!("{runs} runs");
}

/// A store whose process can die right after a write.
pub struct Mortal<H>(pub Arc<World>, pub H);

impl HistoryStore for Mortal<()> {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move {
            Ok(Box::new(Mortal(self.0.clone(), self.0.store.hold(session).await?)) as _)
        })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        self.0.store.read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0.store.abilities()
    }
}

impl SessionHold for Mortal<Box<dyn SessionHold>> {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            yield_now().await;
            self.1.append_log(append).await?;
            self.0.seen().saved.extend(append.entries().iter().map(|entry| entry.encode()));
            self.0.point(true);
            if self.0.seen().is_dead {
                pending::<()>().await;
            }
            yield_now().await;
            Ok(())
        })
    }
}
