//! One tenant's calls, each driven by a task that passes its events on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use invocant::{
    CallId, Content, Event, EventKind, Invocation, InvokeControl, InvokeErrorKind, InvokeStatus,
    InvokeStream, Runtime,
};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Receiver, Sender};

pub const MAX_RUNNING: usize = 8;
/// A new call pushes out the oldest finished one past this number.
const MAX_KEPT: usize = 100;
/// With this many events unread a call waits, and after `PATIENCE` it is cancelled.
const MAX_UNREAD: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(30);
/// An ended call keeps its steering messages in its events and its status, so they count in all.
pub const MAX_STEERED_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Calls(Mutex<Vec<Arc<Call>>>);

pub struct Call {
    pub control: InvokeControl,
    events: Mutex<Option<Receiver<Value>>>,
    /// The `end` event. The task does not hold the `Call`, so forgetting one closes its `events`.
    end: Arc<OnceLock<Value>>,
    steered_bytes: AtomicUsize,
}

pub enum Refusal {
    TooMany,
    ShuttingDown,
}

impl Calls {
    pub fn start(&self, runtime: &Runtime, invocation: Invocation) -> Result<Arc<Call>, Refusal> {
        let is_running = |call: &Arc<Call>| call.control.status() == InvokeStatus::Running;
        let mut calls = lock(&self.0);
        if calls.iter().filter(|call| is_running(call)).count() >= MAX_RUNNING {
            return Err(Refusal::TooMany);
        }
        let stream = runtime.invoke_stream(invocation);
        // A runtime that is shutting down fails a call at its entry.
        if stream.status() != InvokeStatus::Running {
            return Err(Refusal::ShuttingDown);
        }
        if calls.len() >= MAX_KEPT
            && let Some(oldest) = calls.iter().position(|call| !is_running(call))
        {
            calls.remove(oldest);
        }
        let (sender, receiver) = mpsc::channel(MAX_UNREAD);
        let (control, events) = (stream.control(), Mutex::new(Some(receiver)));
        let call = Arc::new(Call { control, events, end: Arc::default(), steered_bytes: 0.into() });
        tokio::spawn(drive(stream, sender, call.end.clone()));
        calls.push(call.clone());
        Ok(call)
    }

    pub fn find(&self, id: CallId) -> Option<Arc<Call>> {
        lock(&self.0).iter().find(|call| call.control.call_id() == id).cloned()
    }
}

impl Call {
    /// All events from the first, for one reader. Dropping the receiver cancels the call.
    pub fn take_events(&self) -> Option<Receiver<Value>> {
        lock(&self.events).take()
    }

    /// Counts a steering message against the limit, unless it would pass that.
    pub fn has_room_for(&self, message: &str) -> bool {
        let add =
            |bytes: usize| Some(bytes + message.len()).filter(|sum| *sum <= MAX_STEERED_BYTES);
        self.steered_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }

    pub fn status(&self) -> Value {
        // In this order, so that a status with an end is never `running`.
        let (end, call) = (self.end.get(), &self.control);
        json!({ "id": call.call_id(), "status": call.status(), "metrics": call.metrics(), "end": end })
    }
}

async fn drive(mut call: InvokeStream, events: Sender<Value>, end: Arc<OnceLock<Value>>) {
    loop {
        let event = tokio::select! {
            event = call.next() => event,
            () = events.closed() => None,
        };
        let Some(event) = event.filter(|event| !matches!(event.kind(), EventKind::End { .. }))
        else {
            break;
        };
        if events.send_timeout(for_tenant(&event), PATIENCE).await.is_err() {
            break;
        }
    }
    // This does nothing to a call that has ended. Awaited, and not dropped, it saves its last step.
    call.token().cancel_with("its client left or stopped reading");
    let control = call.control();
    let outcome = call.output().await;

    let (text, undelivered, error) = match &outcome {
        Ok(output) => (output.text(), output.undelivered(), None),
        Err(error) => (error.text(), error.undelivered(), Some(error)),
    };
    let event = json!({
        "type": "end",
        "call_id": control.call_id(),
        "status": control.status(),
        "text": text,
        "error": error.map(|error| format!("{:?}", error.kind())),
        "undelivered": Vec::from_iter(undelivered.iter().map(Content::text)),
    });
    if let Some(error) = error.filter(|error| error.kind() != InvokeErrorKind::Cancelled) {
        eprintln!("{error:?}");
    }
    let event = end.get_or_init(|| event).clone();
    drop(outcome);
    _ = events.send_timeout(event, PATIENCE).await;
}

/// An event without its `error`, which can name the service's hosts and files.
fn for_tenant(event: &Event) -> Value {
    let mut event = json!(event);
    if let Some(fields) = event.as_object_mut() {
        fields.remove("error");
    }
    event
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
