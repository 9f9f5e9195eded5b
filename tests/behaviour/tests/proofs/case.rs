//! Runs one interrupted call, and checks every promise against what it left.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use invocant::executor::{BlockingJob, Job};
use invocant::store::{Entry, EntryView, HistoryStore, InMemoryStore, ReadLog, Session};
use invocant::testing::{ScriptedModel, Simulation, check_conversation};
use invocant::*;
use invocant_tests::{INTERRUPTED, Log, NOT_RUN, OnDrop, done, session};

use crate::probe::{Interrupt, Probe, TIMEOUT};
use crate::scenarios::Scenario;
use crate::slow_store::Slow;

type Outcome = Result<InvokeOutput, InvokeError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Future,
    Stream,
    /// To drop this one is to be an executor that dies.
    Task,
}

pub const DRIVERS: [Driver; 3] = [Driver::Future, Driver::Stream, Driver::Task];

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub scenario: Scenario,
    pub driver: Driver,
    pub is_stored: bool,
    pub interrupt: Interrupt,
    pub at: usize,
}

pub struct Ran {
    pub status: InvokeStatus,
    pub metrics: Metrics,
    pub was_interrupted: bool,
}

pub struct Lab {
    pub simulation: Arc<Simulation>,
    runtime: Runtime,
    store: InMemoryStore,
    next_task: Arc<Mutex<Option<Arc<Probe>>>>,
    probes: Log<(Weak<Probe>, Log<String>)>,
}

impl Lab {
    pub fn new(seed: u64) -> Self {
        let (simulation, store, next_task) =
            (Arc::new(Simulation::new(seed)), InMemoryStore::new(), Arc::default());
        let executor = Probing { inner: simulation.executor(), next_task: Arc::clone(&next_task) };
        let runtime =
            Runtime::builder().executor(executor).history(Slow(store.clone())).build().unwrap();
        Self { simulation, runtime, store, next_task, probes: Log::default() }
    }

    pub fn run(&self, case: Case, number: usize) -> impl Future<Output = Ran> + use<> {
        let probe = Arc::new(Probe {
            session: format!("session {number}"),
            interrupt: case.interrupt,
            at: case.at,
            simulation: Arc::downgrade(&self.simulation),
            parent: CancellationToken::new(),
            control: Default::default(),
            seen: Default::default(),
        });
        self.probes.push((Arc::downgrade(&probe), probe.seen.faults.clone()));
        let (runtime, store, next_task) =
            (self.runtime.clone(), self.store.clone(), self.next_task.clone());
        async move {
            let _explain = OnDrop(|| {
                if std::thread::panicking() {
                    eprintln!("in {case:?}");
                }
            });
            *next_task.lock().unwrap() =
                Some(probe.clone()).filter(|_| case.driver == Driver::Task);
            let outcome = drive(&runtime, case, &probe).await;
            let control = probe.control.get().unwrap();
            assert_eq!(session(), "none");
            match &outcome {
                Some(outcome) => check_outcome(case, &probe, outcome),
                None => check_dropped(case, &probe),
            }
            check_session(case, &probe, outcome.as_ref(), &store).await;
            Ran {
                status: control.status(),
                metrics: control.metrics(),
                was_interrupted: probe.has_fired(),
            }
        }
    }

    pub fn check_nothing_is_left(self, sum: Metrics) {
        self.simulation.run_until_idle();
        assert_eq!(self.simulation.tasks(), 0, "a task is left");
        assert_eq!(self.runtime.metrics(), sum);
        let report = self.simulation.block_on(self.runtime.shutdown(Duration::ZERO));
        assert!(report.cancelled().is_empty(), "the runtime still lists a call");
        for (probe, faults) in self.probes.take() {
            assert_eq!((probe.strong_count(), faults.take()), (0, Vec::<String>::new()));
        }
    }
}

fn invocation(case: Case, probe: &Arc<Probe>) -> Invocation {
    let (chunks, tools) = (probe.clone(), probe.clone());
    let invocation = Invocation::new(case.scenario.agent(probe), "Go.")
        .session_id(&probe.session)
        .cancellation_token(probe.parent.clone())
        .extension(probe.clone())
        .enable_handoff(true)
        .child_events(true)
        .on_chunk(move |_| chunks.inside("on_chunk"))
        .on_tool_event(move |_| tools.inside("on_tool_event"));
    let invocation =
        if case.is_stored { invocation } else { invocation.conversation(Conversation::new()) };
    if case.interrupt == Interrupt::TimeOut { invocation.timeout(TIMEOUT) } else { invocation }
}

/// The call's result, or `None` if it was dropped.
async fn drive(runtime: &Runtime, case: Case, probe: &Arc<Probe>) -> Option<Outcome> {
    let watch = |control: InvokeControl| {
        control.follow_up("Follow up.").unwrap();
        probe.seen.accepted.push("Follow up.");
        probe.control.set(control).unwrap();
    };
    match case.driver {
        Driver::Future => {
            let call = runtime.invoke(invocation(case, probe));
            watch(call.control());
            probe.drive(call).await
        }
        Driver::Task => {
            let handle = runtime.invoke_async(invocation(case, probe));
            watch(handle.control());
            Some(handle.await)
        }
        Driver::Stream => {
            let (mut stream, mut events) =
                (runtime.invoke_stream(invocation(case, probe)), Vec::new());
            watch(stream.control());
            while let Some(event) = probe.drive(stream.next()).await? {
                events.push(event);
            }
            let (id, status) = (stream.call_id(), stream.status());
            let outcome = stream.output().await;
            check_events(case, &events, id, status, conversation_of(&outcome));
            Some(outcome)
        }
    }
}

fn conversation_of(outcome: &Outcome) -> &Conversation {
    outcome.as_ref().map_or_else(InvokeError::conversation, InvokeOutput::conversation)
}

fn check_events(
    case: Case,
    events: &[Event],
    id: CallId,
    ended: InvokeStatus,
    conversation: &Conversation,
) {
    let own = || events.iter().filter(|event| event.call_id() == id).map(Event::kind);
    assert_eq!(own().filter(|kind| matches!(kind, EventKind::End { .. })).count(), 1);
    let last = events.last().unwrap();
    assert!(
        last.call_id() == id
            && matches!(last.kind(), EventKind::End { status, .. } if *status == ended)
    );
    let tells_of_a_message = |kind: &&EventKind| {
        matches!(
            kind,
            EventKind::ModelReply { .. }
                | EventKind::ToolResult { .. }
                | EventKind::Delivered { .. }
        )
    };
    // A background child's result is a message of the loop's own, which no event repeats.
    let messages = conversation.messages().iter().filter(|it| !it.text().contains("<agent_result"));
    // Nor has a stand-in one, in the batch that a stopped child keeps open.
    let has_event =
        |id: &str| own().any(|it| matches!(it, EventKind::ToolResult { id: own, .. } if own == id));
    let is_open = case.scenario.has_children() && ended != InvokeStatus::Completed;
    let last_batch = conversation.messages().iter().rev().map_while(Message::as_tool_result);
    let stand_ins = last_batch.filter(|it| is_open && it.is_error() && !has_event(it.id())).count();
    assert_eq!(own().filter(tells_of_a_message).count() + 1 + stand_ins, messages.count());
}

fn check_outcome(case: Case, probe: &Probe, outcome: &Outcome) {
    use InvokeErrorKind::{Cancelled, Model, NoExecutor, Timeout};
    let (control, conversation) = (probe.control.get().unwrap(), conversation_of(outcome));
    check_conversation(conversation).unwrap();

    let kind = outcome.as_ref().err().map(InvokeError::kind);
    let allowed: &[_] = match case.interrupt {
        Interrupt::Cancel | Interrupt::CancelParent if probe.seen.struck.load(Relaxed) => {
            &[Some(Cancelled)]
        }
        // A retry that would pass the deadline fails with the model's own error.
        Interrupt::TimeOut => &[None, Some(Timeout), Some(Model)],
        Interrupt::Drop => &[None, Some(NoExecutor)],
        _ => &[None],
    };
    assert!(allowed.contains(&kind), "{outcome:?}");
    let status = kind.map_or(InvokeStatus::Completed, |kind| match kind {
        Cancelled => InvokeStatus::Cancelled,
        _ => InvokeStatus::Failed,
    });
    assert_eq!(control.status(), status);
    assert_eq!(
        probe.parent.is_cancelled(),
        case.interrupt == Interrupt::CancelParent && probe.has_fired()
    );

    let result = |id: &str| {
        let mut results = conversation.messages().iter().filter_map(Message::as_tool_result);
        results.find(|result| result.id() == id).unwrap().content().text()
    };
    probe.seen.finished.take().iter().for_each(|id| assert_eq!(result(id), "finished"));
    probe.seen.started.take().iter().for_each(|id| assert_ne!(result(id), NOT_RUN));

    let undelivered =
        outcome.as_ref().map_or_else(InvokeError::undelivered, InvokeOutput::undelivered);
    let accepted = probe.seen.accepted.take();
    for message in ["Steer.", "Follow up."] {
        let places = places(message, conversation.messages(), undelivered);
        assert_eq!(
            places,
            usize::from(accepted.iter().any(|accepted| accepted == message)),
            "{message}"
        );
    }
    assert!(control.take_undelivered().is_empty());
    if status == InvokeStatus::Completed {
        assert!(
            undelivered.is_empty()
                && conversation.messages().iter().all(|message| message.text() != INTERRUPTED)
        );
    }
}

fn check_dropped(case: Case, probe: &Probe) {
    let control = probe.control.get().unwrap();
    assert!(control.token().is_cancelled() && control.steer("Late.").is_err());
    let (undelivered, sent) = (control.take_undelivered(), probe.seen.last_request.lock().unwrap());
    for message in probe.seen.accepted.take() {
        // A message can be in the dropped conversation alone while a store or a reader is awaited.
        let least = usize::from(case.driver == Driver::Future && !case.is_stored);
        assert!((least..=1).contains(&places(&message, &sent, &undelivered)), "{message}");
    }
}

fn places(text: &str, messages: &[Message], undelivered: &[Content]) -> usize {
    messages
        .iter()
        .map(Message::content)
        .chain(undelivered)
        .filter(|content| content.text() == text)
        .count()
}

/// A child that is stopped can go on, so its parent's batch stays open in the log. The results that
/// stand in for the batch's are errors, or else the log has them as early ones.
fn without_stand_ins<'a>(
    case: Case,
    whole: &'a Conversation,
    stored: &Conversation,
    log: &[Entry],
) -> &'a [Message] {
    let is_stand_in = |result: &ToolResult| {
        result.is_error()
            || case.interrupt == Interrupt::Drop
            || log.iter().any(|it| matches!(it.view(), EntryView::ToolFinished(it) if it == result))
    };
    let mut messages = whole.messages();
    while let [rest @ .., Message::Tool { result, .. }] = messages
        && case.scenario.has_children()
        && rest.len() >= stored.messages().len()
        && is_stand_in(result)
    {
        messages = rest;
    }
    messages
}

/// The session is free at once, holds what the call returned, and a strict provider goes on from it.
async fn check_session(
    case: Case,
    probe: &Probe,
    outcome: Option<&Outcome>,
    store: &InMemoryStore,
) {
    let session = Session::new(&probe.session);
    drop(store.hold(session).now_or_never().expect("the session is still held"));
    let stored = store.read(session).await.unwrap();
    let log = store.read_log(ReadLog::new(session)).await.unwrap();
    let whole =
        outcome.map(|it| without_stand_ins(case, conversation_of(it), &stored, log.entries()));
    if let Some((Err(error), whole)) = outcome.zip(whole) {
        let unconfirmed = whole.len() - stored.messages().len();
        // An executor that dies may leave a step stored and not confirmed.
        let most = if case.interrupt == Interrupt::Drop { usize::MAX } else { unconfirmed };
        let expected = if case.is_stored { unconfirmed..=most } else { 0..=0 };
        assert!(expected.contains(&error.unsaved().len()));
    }
    match whole {
        _ if !case.is_stored => assert!(stored.messages().is_empty()),
        Some(whole) if case.interrupt == Interrupt::Drop => {
            assert!(whole.starts_with(stored.messages()))
        }
        // A call that stops before it has loaded the session has stored nothing.
        Some(whole) if stored.messages().is_empty() => assert_eq!(whole.len(), 1),
        Some(whole) => assert_eq!(whole, stored.messages()),
        None => {}
    }
    let agent = Agent::builder("next", ScriptedModel::from_fn(|_| done())).build().unwrap();
    let runtime = Runtime::builder().history(store.clone()).build().unwrap();
    runtime
        .invoke(Invocation::new(agent, "Go on.").session_id(&probe.session))
        .now_or_never()
        .unwrap()
        .unwrap();
}

/// Lets a probe drive the next task that is spawned.
struct Probing<E> {
    inner: E,
    next_task: Arc<Mutex<Option<Arc<Probe>>>>,
}

impl<E: Executor> Executor for Probing<E> {
    fn spawn(&self, job: Job) {
        self.inner.spawn(match self.next_task.lock().unwrap().take() {
            Some(probe) => Job::new(async move { _ = probe.drive(job).await }),
            None => job,
        });
    }

    fn spawn_blocking(&self, job: BlockingJob) {
        self.inner.spawn_blocking(job);
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.inner.sleep(duration)
    }

    fn now(&self) -> Duration {
        self.inner.now()
    }

    fn random(&self) -> u64 {
        self.inner.random()
    }
}
