//! The other end of the connection: what it is sent, and what it is asked.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_channel::Sender;
use asyncband::oneshot;
use serde_json::{Value, json};

pub(crate) struct Editor {
    output: Sender<String>,
    last_id: AtomicU64,
    awaited: Mutex<HashMap<u64, oneshot::Sender<Value>>>,
    /// The kinds of question that it can put to the user.
    elicitation: Mutex<Value>,
}

impl Editor {
    pub(crate) fn new(output: Sender<String>) -> Self {
        Self {
            output,
            last_id: AtomicU64::new(0),
            awaited: Mutex::default(),
            elicitation: Mutex::default(),
        }
    }

    pub(crate) fn set_capabilities(&self, capabilities: &Value) {
        *lock(&self.elicitation) = capabilities["elicitation"].clone();
    }

    /// `mode` is `form` or `url`.
    pub(crate) fn can_ask(&self, mode: &str) -> bool {
        lock(&self.elicitation)[mode].is_object()
    }

    /// Waits while the editor is behind. If it has gone, the connection is ending anyway.
    pub(crate) async fn send(&self, message: Value) {
        drop(self.output.send(format!("{message}\n")).await);
    }

    /// For a message that is not worth waiting for.
    pub(crate) fn try_send(&self, message: &Value) {
        drop(self.output.try_send(format!("{message}\n")));
    }

    pub(crate) async fn update(&self, session: &str, updates: Vec<Value>) {
        for update in updates {
            let params = json!({"sessionId": session, "update": update});
            self.send(json!({"jsonrpc": "2.0", "method": "session/update", "params": params}))
                .await;
        }
    }

    /// `None` if the editor answers with an error. Dropping the future takes the request back.
    pub(crate) async fn request(&self, method: &str, params: Value) -> Option<Value> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let (sender, result) = oneshot::channel();
        lock(&self.awaited).insert(id, sender);
        let _open = OpenRequest { editor: self, id };
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await;
        result.await.ok()
    }

    pub(crate) fn take_response(&self, id: &Value, result: Option<Value>) {
        let sender = id.as_u64().and_then(|id| lock(&self.awaited).remove(&id));
        if let Some((sender, result)) = sender.zip(result) {
            drop(sender.send(result));
        }
    }
}

struct OpenRequest<'a> {
    editor: &'a Editor,
    id: u64,
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        if lock(&self.editor.awaited).remove(&self.id).is_some() {
            let params = json!({"requestId": self.id});
            self.editor.try_send(
                &json!({"jsonrpc": "2.0", "method": "$/cancel_request", "params": params}),
            );
        }
    }
}

/// No code that can panic runs under this crate's locks, so a poisoned one is still whole.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
