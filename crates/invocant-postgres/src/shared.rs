//! Lets operations of one kind that are waiting share a statement, and so the cost of planning it
//! and of syncing the server's disk. An operation that finds nothing under way goes at once.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use crate::error::{Result, unavailable};

/// Shared statements of one kind that are under way at once. While they are, the next gather.
const MAX_STATEMENTS: usize = 3;
const MAX_OPERATIONS_IN_ONE: usize = 128;

/// What became of an operation. Unless it is done, its sender has to run it alone.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Done,
    LeftOut,
    /// The statement failed, and may have taken effect.
    Unknown,
}

struct Waiting<T> {
    operation: Arc<T>,
    deadline: Instant,
    answer: oneshot::Sender<Result<Outcome>>,
}

/// The way to a task that gathers operations. Its channel has one at most for each hold or reservation.
pub(crate) struct Shared<T>(mpsc::UnboundedSender<Waiting<T>>);

impl<T: Send + Sync + 'static> Shared<T> {
    /// `run` tries some operations once, before a deadline, and says of each whether it is done.
    pub(crate) fn start<F>(
        runtime: &Handle,
        run: impl Fn(Vec<Arc<T>>, Instant) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<bool>>> + Send + 'static,
    {
        let (sender, mut inbox) = mpsc::unbounded_channel::<Waiting<T>>();
        runtime.spawn(async move {
            let places = Arc::new(Semaphore::new(MAX_STATEMENTS));
            while let Ok(place) = places.clone().acquire_owned().await {
                let mut batch = Vec::new();
                inbox.recv_many(&mut batch, MAX_OPERATIONS_IN_ONE).await;
                let Some(deadline) = batch.iter().map(|waiting| waiting.deadline).min() else {
                    return;
                };
                let statement =
                    run(batch.iter().map(|one| one.operation.clone()).collect(), deadline);
                tokio::spawn(async move {
                    answer(batch, &statement.await);
                    drop(place);
                });
            }
        });
        Self(sender)
    }

    /// Runs `operation` in a statement that it shares with others. It returns an error only if that
    /// statement failed and there is no time left to retry the operation by itself.
    pub(crate) async fn send(&self, operation: Arc<T>, deadline: Instant) -> Result<Outcome> {
        let (answer, outcome) = oneshot::channel();
        drop(self.0.send(Waiting { operation, deadline, answer }));
        // This wait needs no timer, because the operations ahead in the queue have earlier
        // deadlines and so end first.
        outcome.await.unwrap_or(Ok(Outcome::Unknown))
    }
}

fn answer<T>(batch: Vec<Waiting<T>>, result: &Result<Vec<bool>>) {
    for (index, waiting) in batch.into_iter().enumerate() {
        drop(waiting.answer.send(match result {
            Ok(done) if done[index] => Ok(Outcome::Done),
            Ok(_) => Ok(Outcome::LeftOut),
            Err(_) if Instant::now() < waiting.deadline => Ok(Outcome::Unknown),
            Err(error) => Err(unavailable(error.to_string())),
        }));
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
