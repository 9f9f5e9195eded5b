//! Makes calls one after another and resumes them, while another thread steers and cancels them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::{join, join_all};
use futures::{FutureExt, StreamExt};
use invocant::store::{HistoryStore, InMemoryStore, Session};
use invocant::testing::check_conversation;
use invocant::*;
use invocant_tests::yield_now;

use crate::agent::{Act, Order, TALLY, Tasks, agent, check};
use crate::approver::Approver;
use crate::dice::Dice;

type Outcome = Result<InvokeOutput, InvokeError>;

pub struct Soak {
    pub runtime: Runtime,
    pub ends: Mutex<BTreeMap<String, u64>>,
    pub answers: Mutex<BTreeMap<String, u64>>,
    store: InMemoryStore,
    has_executor: bool,
    parent: CancellationToken,
    next: AtomicU64,
    last: AtomicU64,
    /// Each lane has at most one entry here.
    meddler: mpsc::Sender<Meddle>,
}

struct Meddle {
    control: InvokeControl,
    /// One to steer with, and one to follow up with.
    messages: [String; 2],
    cancels: bool,
    accepted: oneshot::Sender<[bool; 2]>,
}

const ACTS: [Act; 9] = {
    use Act::*;
    [Work, Panic, Spawn, Nest, Child, Ask, AskInChild, External, Stall]
};

/// Far more than a call needs, since each round that is not interrupted takes at least one answer.
const MAX_ROUNDS: u64 = 100;

impl Soak {
    pub fn new(executor: Option<Arc<dyn Executor>>) -> Arc<Self> {
        let (has_executor, store) = (executor.is_some(), InMemoryStore::new());
        let builder = executor.into_iter().fold(Runtime::builder(), RuntimeBuilder::executor);
        let runtime = builder.agent(agent()).history(store.clone()).build().unwrap();
        let (meddler, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for Meddle { control, messages: [steer, follow_up], cancels, accepted } in requests {
                let pushed = [control.steer(steer).is_ok(), control.follow_up(follow_up).is_ok()];
                cancels.then(|| control.cancel());
                accepted.send(pushed).unwrap();
            }
        });
        let (ends, answers, parent, next, last) = Default::default();
        Arc::new(Self { runtime, ends, answers, store, has_executor, parent, next, last, meddler })
    }

    pub fn allow(&self, calls: u64) {
        self.last.fetch_add(calls, Relaxed);
    }

    pub async fn lane(self: Arc<Self>) {
        let take = |next| (next < self.last.load(Relaxed)).then_some(next + 1);
        while let Ok(number) = self.next.fetch_update(Relaxed, Relaxed, take) {
            self.converse(number).await;
            TALLY.ended.fetch_add(1, Relaxed);
        }
    }

    /// Makes the call `number`, and resumes it for as long as it waits for answers.
    async fn converse(&self, number: u64) {
        let dice = Dice { number, round: 0 };
        // A tool that stalls is only for a call that something will stop.
        let acts = ACTS.len() as u64 - u64::from(!dice.interrupts());
        let order = Order::new(format!("session {number}"), ACTS[dice.below(acts, "act") as usize]);
        let session = Session::new(&order.session);
        let is_stored = order.act.suspends() && dice.below(2, "store") == 0;
        let (mut invocation, mut conversation) = (order.invocation(), Conversation::new());
        let (mut approver, mut sent) = (Approver::default(), Sent::default());
        for round in 0.. {
            assert!(round < MAX_ROUNDS, "the call {number} never stops waiting");
            let dice = Dice { number, round };
            invocation = invocation.extension(approver.runs());
            if !is_stored {
                invocation = invocation.conversation(conversation);
            }
            let (outcome, metrics) = self.call(invocation, &order, dice, &mut sent).await;
            approver.check_runs();
            TALLY.add(metrics);
            conversation = match outcome {
                _ if is_stored => self.store.read(session).await.unwrap(),
                Ok(output) => output.into_conversation(),
                Err(error) => error.into_conversation(),
            };
            let pending = conversation.pending();
            if pending.is_empty() {
                if !(0..=round).any(|round| Dice { number, round }.interrupts()) {
                    approver.check_all_have_run();
                }
                sent.check(&conversation);
                break;
            }
            // Some requests are left for later, so that the call suspends again.
            let answered = 1 + dice.below(pending.len() as u64, "answers") as usize;
            invocation = Invocation::resume("soak").session_id(&order.session);
            for request in pending.iter().rev().take(answered) {
                let answer = approver.answer(request, &order.session);
                *self.answers.lock().unwrap().entry(format!("{answer:?}")).or_default() += 1;
                invocation = invocation.answer(request.id(), answer);
            }
        }
        if is_stored {
            self.store.delete(session).await.unwrap();
        }
    }

    async fn call(
        &self,
        invocation: Invocation,
        order: &Order,
        dice: Dice,
        sent: &mut Sent,
    ) -> (Outcome, Metrics) {
        let (session, tasks) = (&order.session, Tasks::default());
        let (for_chunks, for_tools) = (session.clone(), session.clone());
        let mut invocation = invocation
            .cancellation_token(self.parent.clone())
            .extension(tasks.clone())
            .on_chunk(move |_| check(&for_chunks))
            .on_tool_event(move |_| check(&for_tools));
        if dice.times_out() {
            invocation = invocation.timeout(Duration::from_millis(dice.below(300, "milliseconds")));
        }

        let (control, call) =
            self.start(invocation, dice.below(2 + u64::from(self.has_executor), "driver"));
        // A resumed call has the messages of its earlier rounds in its conversation.
        let messages =
            ["Steer", "Follow up"].map(|text| format!("{text} in round {}.", dice.round));
        let meddle = async {
            for _ in 0..dice.below(12, "delay") {
                yield_now().await;
                check("none");
            }
            let (accepted, answer) = oneshot::channel();
            let (control, messages) = (control.clone(), messages.clone());
            let meddle = Meddle { control, messages, cancels: dice.cancels(), accepted };
            self.meddler.send(meddle).unwrap();
            answer.await.unwrap()
        };
        let (outcome, accepted) = join(call, meddle).await;
        join_all(tasks.take()).await;

        let (conversation, undelivered, kind) = match &outcome {
            Ok(output) => (output.conversation(), output.undelivered(), None),
            Err(error) => (error.conversation(), error.undelivered(), Some(error.kind())),
        };
        sent.messages.extend(messages.into_iter().zip(accepted));
        sent.undelivered.extend_from_slice(undelivered);
        let waits = || !conversation.pending().is_empty();
        let is_expected = match (kind, control.status()) {
            (None, InvokeStatus::Completed) => !waits() && (dice.round > 0) == order.act.suspends(),
            (Some(InvokeErrorKind::Suspended), InvokeStatus::Suspended) => waits(),
            (Some(InvokeErrorKind::Cancelled), InvokeStatus::Cancelled) => dice.cancels(),
            (Some(InvokeErrorKind::Timeout), InvokeStatus::Failed) => dice.times_out(),
            _ => false,
        };
        let mut results = conversation.messages().iter().filter_map(Message::as_tool_result);
        let are_its_own =
            results.all(|result| result.is_error() || result.content().text() == session);
        let is_good = is_expected && are_its_own && check_conversation(conversation).is_ok();
        TALLY.bad_outcomes.fetch_add(u64::from(!is_good), Relaxed);
        let end = kind.map_or("Completed".to_owned(), |kind| format!("{kind:?}"));
        *self.ends.lock().unwrap().entry(end).or_default() += 1;
        (outcome, control.metrics())
    }

    fn start(
        &self,
        invocation: Invocation,
        driver: u64,
    ) -> (InvokeControl, BoxFuture<'static, Outcome>) {
        match driver {
            0 => {
                let call = self.runtime.invoke(invocation);
                (call.control(), call.boxed())
            }
            1 => {
                let mut stream = self.runtime.invoke_stream(invocation);
                (
                    stream.control(),
                    Box::pin(
                        async move { (stream.by_ref().count().await, stream.output().await).1 },
                    ),
                )
            }
            _ => {
                let handle = self.runtime.invoke_async(invocation);
                (handle.control(), handle.boxed())
            }
        }
    }
}

/// The messages for one call, in all of its rounds, since a follow-up waits with a suspended call.
#[derive(Default)]
struct Sent {
    /// Each with whether its queue accepted it.
    messages: Vec<(String, bool)>,
    undelivered: Vec<Content>,
}

impl Sent {
    fn check(&self, conversation: &Conversation) {
        for (message, is_accepted) in &self.messages {
            let contents = conversation.messages().iter().map(Message::content);
            let places =
                contents.chain(&self.undelivered).filter(|it| it.text() == message).count();
            TALLY.lost_messages.fetch_add(u64::from(places != usize::from(*is_accepted)), Relaxed);
        }
    }
}
