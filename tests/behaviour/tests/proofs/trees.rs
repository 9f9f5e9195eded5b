//! Takes a tree that is three deep, with children in the background and approvals at each depth, and
//! stops or answers it at every point. As in [`durable`](crate::durable), the test plays the application.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;

use futures::FutureExt;
use invocant::store::{Ending, Entry, EntryView, InMemoryStore};
use invocant::testing::{ScriptedModel, Simulation, check_conversation};
use invocant::*;
use invocant_tests::{INTERRUPTED, Log, NOT_RUN, OnDrop, Outcome, calls};

use crate::durable::{Mortal, Stop, TIMEOUT, World, work};

const ASKING: [&str; 4] = ["ask_top", "ask_scout", "ask_in_the_runner", "ask_courier"];
const PLAIN: [&str; 4] = ["in_scout", "in_runner", "last_in_runner", "the_slow_one_in_courier"];

/// How the requests get their answers. What is still open when the call suspends gets an invocation.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Answers {
    Afterwards,
    /// Each through the control, as soon as it is an event.
    AtOnce,
    /// All that are open, before the poll with this number.
    ByControl(usize),
    ByInbox(usize),
}

struct Tree {
    world: Arc<World>,
    answers: Answers,
    /// The text of each reply that a model has given.
    replies: Log<String>,
    polls: Mutex<usize>,
}

fn delegate(to: &str) -> ToolCall {
    ToolCall::new("", to, r#"{"input":"Go."}"#)
}

impl Tree {
    fn builder(&self, id: &'static str, script: Vec<Reply>) -> AgentBuilder {
        let (world, replies) = (self.world.clone(), self.replies.clone());
        let model = ScriptedModel::from_fn(move |request| {
            let step = request.messages().iter().filter_map(Message::as_reply).count();
            let text = format!("{id} says {step}.");
            if world.seen().saved.contains(&text) {
                world.seen().faults.push(format!("{text:?} was asked for again"));
            }
            replies.push(text.clone());
            world.point(false);
            let reply = script.get(step).cloned().unwrap_or_default();
            reply.with_text(text).with_usage(Usage::new(0, 1))
        });
        Agent::builder(id, model)
    }

    /// `top` waits for `aide`, which has `courier` in the background. It has `scout` in the background,
    /// which waits for `runner`.
    fn agent(&self) -> Agent {
        let work = |name| work(name, &self.world);
        let [ask_top, ask_scout, ask_runner, ask_courier] =
            ASKING.map(|name| work(name).needs_approval());
        let [in_scout, in_runner, last_in_runner, in_courier] = PLAIN.map(work);
        let agent = |id, script, tools: Vec<Tool>| self.builder(id, script).tools(tools).build();

        let script = vec![calls(&[PLAIN[1], ASKING[2]]), calls(&[PLAIN[2]])];
        let runner = agent("runner", script, vec![in_runner, ask_runner, last_in_runner]).unwrap();
        let script = vec![calls(&[PLAIN[0], ASKING[1]]).with_tool_call(delegate("runner"))];
        let scout = agent("scout", script, vec![in_scout, ask_scout, runner.as_tool()]).unwrap();
        let script = vec![calls(&[ASKING[3], PLAIN[3]])];
        let courier = agent("courier", script, vec![ask_courier, in_courier]).unwrap();
        let script = vec![calls(&["charge"]).with_tool_call(delegate("courier"))];
        let tools = vec![work("charge").idempotent(), courier.as_background_tool()];
        let aide = agent("aide", script, tools).unwrap();
        let first =
            calls(&[ASKING[0]]).with_tool_call(delegate("scout")).with_tool_call(delegate("aide"));
        let tools = vec![ask_top, aide.as_tool(), scout.as_background_tool()];
        agent("top", vec![first, calls(&["wait_for_agents"])], tools).unwrap()
    }

    /// One process. It gives `None` if it dies.
    async fn attempt(&self, invocation: Invocation) -> Option<Outcome> {
        let (world, token) = (&self.world, CancellationToken::new());
        world.seen().is_dead = false;
        world.seen().token = token.clone();
        let runtime = Runtime::builder().executor(world.simulation.executor());
        let runtime = runtime.history(Mortal(world.clone(), ())).build().unwrap();

        let (shown, control) =
            (Log::<Pending>::default(), Arc::<OnceLock<InvokeControl>>::default());
        let (shows, own_control, own_world) = (shown.clone(), control.clone(), world.clone());
        let is_at_once = self.answers == Answers::AtOnce;
        let invocation = invocation.on_event(move |event| match event.kind() {
            EventKind::Request { request, .. } if is_at_once => {
                own_world.seen().approved.insert(request.tool().to_owned());
                drop(own_control.get().unwrap().answer(request.id(), Answer::approve()));
            }
            EventKind::Request { request, .. } => shows.push(request.clone()),
            _ => {}
        });
        let invocation = invocation.session_id("s").cancellation_token(token).timeout(TIMEOUT);
        let mut call = pin!(runtime.invoke(invocation));
        let control = control.get_or_init(|| call.control());

        let mut accepted = Vec::new();
        let outcome = poll_fn(|cx| {
            world.point(false);
            if world.seen().is_dead {
                return Poll::Ready(None);
            }
            accepted.extend(self.answer_if_due(&runtime, control, &shown));
            match call.as_mut().poll(cx) {
                Poll::Pending if world.seen().is_dead => Poll::Ready(None),
                poll => poll.map(Some),
            }
        });
        let outcome = outcome.await;
        if let Some(Err(error)) = &outcome {
            assert!(error.pending().iter().all(|it| !accepted.contains(it)), "an answer is lost");
        }
        outcome
    }

    /// Gives the requests whose answer the control has accepted.
    fn answer_if_due(
        &self,
        runtime: &Runtime,
        control: &InvokeControl,
        shown: &Log<Pending>,
    ) -> Vec<Pending> {
        let mut polls = self.polls.lock().unwrap();
        *polls += 1;
        let is_due = matches!(self.answers, Answers::ByControl(at) | Answers::ByInbox(at) if at + 1 == *polls);
        let mut requests = if is_due { shown.take() } else { Vec::new() };
        requests.retain(|request| {
            self.world.seen().approved.insert(request.tool().to_owned());
            if let Answers::ByControl(_) = self.answers {
                return control.answer(request.id(), Answer::approve()).is_ok();
            }
            let session = runtime.session("s");
            session.answer(request.id(), Answer::approve()).now_or_never().unwrap().unwrap();
            self.world.seen().posted.insert(request.id().to_owned());
            false
        });
        requests
    }

    async fn see_through(&self, is_stored: bool) -> Conversation {
        let mut conversation = Conversation::new();
        for _ in 0..20 {
            if is_stored {
                let log = self.world.stored();
                let is_over = log.entries().last().is_some_and(is_completion);
                conversation = log.into_conversation();
                if is_over {
                    return conversation;
                }
            }
            let mut invocation = match conversation.messages() {
                [] => Invocation::new(self.agent(), "Go."),
                _ => Invocation::resume(self.agent()),
            };
            // What the inbox has accepted is never given again, so a call that lost it would not end.
            let open = conversation.pending();
            let unposted = open.iter().filter(|it| !self.world.seen().posted.contains(it.id()));
            for request in unposted.take(2) {
                self.world.seen().approved.insert(request.tool().to_owned());
                invocation = invocation.answer(request.id(), Answer::approve());
            }
            if !is_stored {
                let json = serde_json::to_string(&conversation).unwrap();
                invocation = invocation.conversation(serde_json::from_str(&json).unwrap());
            }
            match self.attempt(invocation).await {
                Some(Ok(output)) if !is_stored => return output.into_conversation(),
                Some(Err(error)) => {
                    use InvokeErrorKind::{Cancelled, InvalidInput, Suspended, Timeout};
                    // A call that is stopped just as it has its answer leaves nothing to resume.
                    if error.kind() == InvalidInput && is_answered(error.conversation()) {
                        return if is_stored { conversation } else { error.into_conversation() };
                    }
                    assert!(matches!(error.kind(), Suspended | Cancelled | Timeout), "{error}");
                    conversation = error.into_conversation();
                    check_conversation(&conversation).unwrap();
                }
                _ => {}
            }
        }
        panic!("the call never ends");
    }
}

fn is_completion(entry: &Entry) -> bool {
    matches!(entry.view(), EntryView::Ended { ending: Ending::Completed, .. })
}

fn is_answered(conversation: &Conversation) -> bool {
    conversation.messages().last().is_some_and(|last| last.text().starts_with("top says"))
}

/// The text of each message of the tree.
fn texts_of(conversation: &Conversation) -> Vec<String> {
    check_conversation(conversation).unwrap();
    let own = conversation.messages().iter().map(|message| message.text().to_owned());
    own.chain(conversation.children().iter().flat_map(|it| texts_of(it.conversation()))).collect()
}

/// Checks every promise, and gives how many points and how many polls the run had.
fn run(stop: Stop, at: &[usize], answers: Answers, is_stored: bool) -> (usize, usize) {
    let case = format!("{stop:?} at {at:?}, answers {answers:?}, stored: {is_stored}");
    let _explain = OnDrop(|| _ = std::thread::panicking().then(|| eprintln!("{case}")));
    let (simulation, store, seen) = (Simulation::new(7), InMemoryStore::new(), Mutex::default());
    let world = Arc::new(World { stop, at: at.to_vec(), simulation, store, seen });
    let tree = Tree { world: world.clone(), answers, replies: Log::default(), polls: 0.into() };
    let texts = texts_of(&world.simulation.block_on(tree.see_through(is_stored)));
    let times = |text: &str| texts.iter().filter(|other| other.contains(text)).count();
    let (log, seen) = (world.stored(), world.seen());
    assert_eq!(seen.faults, [""; 0]);

    for (name, runs) in &seen.runs {
        assert!(runs.len() == 1 || name == "charge", "{name} ran again");
        assert!(runs.iter().all(|(_, key)| *key == runs[0].1), "{name}: {runs:?}");
    }
    // A child that has started always comes to its own end, and its parent hears of that once.
    assert_eq!(times("Started as"), times("<agent_result"), "{texts:#?}");
    assert_eq!(times("status=\"unfinished\"") + times("had called"), 0, "{texts:#?}");
    let done = ASKING.iter().chain(&PLAIN).map(|name| times(&format!("did {name}"))).sum::<usize>();
    let is_killed = matches!(stop, Stop::KillAfterWrite | Stop::Drop);
    if is_killed || at.is_empty() {
        assert_eq!((done + times(INTERRUPTED), times("did charge")), (8, 1), "{texts:#?}");
        assert_eq!(times(NOT_RUN) + if at.is_empty() { times(INTERRUPTED) } else { 0 }, 0);
    }
    if is_stored && (is_killed || at.is_empty()) {
        let views = || log.entries().iter().map(Entry::view);
        assert_eq!(views().filter(|it| matches!(it, EntryView::Answered { .. })).count(), 4);
        let Some(EntryView::Ended { used: Some(used), .. }) = views().next_back() else {
            panic!("the log does not say what the call used");
        };
        // A reply that a kill has cut is given again, and may or may not have been counted.
        let replies = tree.replies.take();
        let counted = BTreeSet::from_iter(&replies).len()..=replies.len();
        assert!(counted.contains(&(used.output_tokens() as usize)), "{used:?}, not {counted:?}");
    }
    (seen.points, *tree.polls.lock().unwrap())
}

#[test]
fn a_kill_after_any_write_or_any_two_repeats_and_skips_nothing_in_a_tree() {
    for answers in [Answers::Afterwards, Answers::AtOnce] {
        let (writes, _) = run(Stop::KillAfterWrite, &[], answers, true);
        assert!(writes > 10, "{writes}");
        for first in 0..writes {
            for second in first..writes + 3 {
                run(Stop::KillAfterWrite, &[first, second], answers, true);
            }
        }
        println!("{answers:?}: {writes} writes");
    }
}

#[test]
fn a_tree_can_be_stopped_at_any_point() {
    let mut runs = 0;
    for stop in [Stop::Drop, Stop::Cancel, Stop::TimeOut] {
        // With no store a dropped call leaves nothing to go on from.
        for is_stored in [true, false].into_iter().filter(|it| *it || stop != Stop::Drop) {
            for answers in [Answers::Afterwards, Answers::AtOnce] {
                for at in 0..run(stop, &[], answers, is_stored).0 {
                    run(stop, &[at], answers, is_stored);
                    runs += 1;
                }
            }
        }
    }
    println!("{runs} runs");
}

#[test]
fn an_answer_that_races_the_suspension_is_taken_exactly_once() {
    let (_, polls) = run(Stop::Drop, &[], Answers::Afterwards, true);
    for at in 0..polls {
        run(Stop::Drop, &[], Answers::ByControl(at), true);
        run(Stop::Drop, &[], Answers::ByInbox(at), true);
    }
    println!("{polls} polls");
}
