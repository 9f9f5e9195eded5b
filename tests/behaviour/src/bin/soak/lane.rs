//! Makes calls one after another, while another thread steers and cancels them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::{join, join_all};
use futures::{FutureExt, StreamExt};
use invocant::testing::check_conversation;
use invocant::*;
use invocant_tests::yield_now;

use crate::agent::{Act, Order, TALLY, Tasks, check};

type Outcome = Result<InvokeOutput, InvokeError>;

pub struct Soak {
    pub runtime: Runtime,
    pub ends: Mutex<BTreeMap<String, u64>>,
    has_executor: bool,
    parent: CancellationToken,
    next: AtomicU64,
    last: AtomicU64,
    /// Each lane has at most one entry here.
    meddler: mpsc::Sender<Meddle>,
}

struct Meddle {
    control: InvokeControl,
    cancels: bool,
    accepted: oneshot::Sender<[bool; 2]>,
}

const MESSAGES: [&str; 2] = ["Steer.", "Follow up."];

impl Soak {
    pub fn new(runtime: Runtime, has_executor: bool) -> Arc<Self> {
        let (meddler, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for Meddle { control, cancels, accepted } in requests {
                let pushed =
                    [control.steer(MESSAGES[0]).is_ok(), control.follow_up(MESSAGES[1]).is_ok()];
                cancels.then(|| control.cancel());
                accepted.send(pushed).unwrap();
            }
        });
        let (ends, parent, next, last) = Default::default();
        Arc::new(Self { runtime, ends, has_executor, parent, next, last, meddler })
    }

    pub fn allow(&self, calls: u64) {
        self.last.fetch_add(calls, Relaxed);
    }

    pub async fn lane(self: Arc<Self>) {
        let take = |next| (next < self.last.load(Relaxed)).then_some(next + 1);
        while let Ok(number) = self.next.fetch_update(Relaxed, Relaxed, take) {
            self.call(number).await;
            TALLY.ended.fetch_add(1, Relaxed);
        }
    }

    async fn call(&self, number: u64) {
        let below = |limit: u64, purpose: &str| {
            let mut hasher = DefaultHasher::new();
            (number, purpose).hash(&mut hasher);
            hasher.finish() % limit
        };
        let (cancels, times_out) = (below(4, "cancel") == 0, below(8, "timeout") == 0);
        let acts = [Act::Work, Act::Panic, Act::Spawn, Act::Nest, Act::Child, Act::Stall];
        let act = acts[below(5 + u64::from(cancels || times_out), "act") as usize];
        let (session, tasks) = (format!("session {number}"), Tasks::default());
        let (for_chunks, for_tools) = (session.clone(), session.clone());
        let mut invocation = Order { session: session.clone(), act }
            .invocation()
            .cancellation_token(self.parent.clone())
            .extension(tasks.clone())
            .on_chunk(move |_| check(&for_chunks))
            .on_tool_event(move |_| check(&for_tools));
        if times_out {
            invocation = invocation.timeout(Duration::from_millis(below(300, "milliseconds")));
        }

        let (control, call) =
            self.start(invocation, below(2 + u64::from(self.has_executor), "driver"));
        let meddle = async {
            for _ in 0..below(12, "delay") {
                yield_now().await;
                check("none");
            }
            let (accepted, answer) = oneshot::channel();
            self.meddler.send(Meddle { control: control.clone(), cancels, accepted }).unwrap();
            answer.await.unwrap()
        };
        let (outcome, accepted) = join(call, meddle).await;
        join_all(tasks.take()).await;
        TALLY.add(control.metrics());

        let (conversation, undelivered, kind) = match &outcome {
            Ok(output) => (output.conversation(), output.undelivered(), None),
            Err(error) => (error.conversation(), error.undelivered(), Some(error.kind())),
        };
        for (message, accepted) in MESSAGES.into_iter().zip(accepted) {
            let contents = conversation.messages().iter().map(Message::content).chain(undelivered);
            let places = contents.filter(|content| content.text() == message).count();
            TALLY.lost_messages.fetch_add(u64::from(places != usize::from(accepted)), Relaxed);
        }
        let is_expected = match (kind, control.status()) {
            (None, InvokeStatus::Completed) => true,
            (Some(InvokeErrorKind::Cancelled), InvokeStatus::Cancelled) => cancels,
            (Some(InvokeErrorKind::Timeout), InvokeStatus::Failed) => times_out,
            _ => false,
        };
        let mut results = conversation.messages().iter().filter_map(Message::as_tool_result);
        let are_its_own =
            results.all(|result| result.is_error() || result.content().text() == session);
        let is_good = is_expected && are_its_own && check_conversation(conversation).is_ok();
        TALLY.bad_outcomes.fetch_add(u64::from(!is_good), Relaxed);
        let end = kind.map_or("Completed".to_owned(), |kind| format!("{kind:?}"));
        *self.ends.lock().unwrap().entry(end).or_default() += 1;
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
