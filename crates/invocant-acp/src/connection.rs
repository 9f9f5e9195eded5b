//! Reads the editor's messages, and runs its requests side by side.

use std::collections::HashMap;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Mutex;

use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use invocant_core::context::time::within;
use invocant_core::{BoxFuture, CancellationToken};
use serde_json::Value;

use crate::editor::{Editor, lock};
use crate::methods::Methods;
use crate::pipes::{Line, Pipes};
use crate::rpc::{self, Error, Incoming};
use crate::settings::Settings;

const MAX_REQUESTS_AT_ONCE: usize = 1024;

struct Connection {
    methods: Methods,
    /// The tokens of the requests that are under way, by their ids as JSON.
    requests: Mutex<HashMap<String, CancellationToken>>,
    ending: CancellationToken,
}

pub(crate) async fn serve(settings: Settings, pipes: &Pipes) -> io::Result<()> {
    let connection = Connection {
        methods: Methods::new(settings, Editor::new(pipes.output.clone())),
        requests: Mutex::default(),
        ending: CancellationToken::new(),
    };
    let mut running = FuturesUnordered::new();
    let ended = loop {
        let line = {
            let run_all = async {
                while running.next().await.is_some() {}
                pending().await
            };
            match select(pin!(run_all), pin!(pipes.input.recv())).await {
                Either::Left((line, _)) | Either::Right((line, _)) => line,
            }
        };
        let incoming = match line {
            Ok(Ok(Line::Whole(line))) if line.trim_ascii().is_empty() => continue,
            Ok(Ok(Line::Whole(line))) => Incoming::read(&line),
            Ok(Ok(Line::TooLong(start))) => {
                Incoming::unreadable(&start, "it is over the limit of 64 MiB")
            }
            Ok(Err(error)) => break Err(error),
            Err(_) => break Ok(()),
        };
        let has_room = running.len() < MAX_REQUESTS_AT_ONCE;
        running.extend(connection.take(incoming, has_room));
    };
    connection.ending.cancel_with("the editor has gone");
    let mut end_all = pin!(async { while running.next().await.is_some() {} });
    // A call that waits to send cannot end, and so cannot be saved.
    if within(pipes.give_up_when_stalled(), &mut end_all).await.is_none() {
        end_all.await;
    }
    connection.methods.close_all().await;
    ended
}

impl Connection {
    /// It never waits, so a cancel or an answer is read even while the editor is behind.
    fn take(&self, incoming: Incoming, has_room: bool) -> Option<BoxFuture<'_, ()>> {
        let editor = &self.methods.editor;
        match incoming {
            Incoming::Response { id, result } => editor.take_response(&id, result),
            Incoming::Notification { method, params } => self.notice(&method, &params),
            Incoming::Request { id, .. } | Incoming::Faulty { id, .. } if !has_room => {
                let why =
                    format!("{MAX_REQUESTS_AT_ONCE} requests are under way, which is the limit");
                editor.try_send(&rpc::response(id, Err(Error::failed(why))));
            }
            Incoming::Faulty { id, error } => {
                return Some(editor.send(rpc::response(id, Err(error))).boxed());
            }
            Incoming::Request { id, method, params } => {
                let token = self.ending.child();
                lock(&self.requests).insert(id.to_string(), token.clone());
                let outcome = self.methods.call(&method, params, token);
                return Some(Box::pin(async move {
                    let outcome = outcome.await;
                    lock(&self.requests).remove(&id.to_string());
                    editor.send(rpc::response(id, outcome)).await;
                }));
            }
        }
        None
    }

    fn notice(&self, method: &str, params: &Value) {
        match method {
            "session/cancel" => self.methods.cancel(params),
            "$/cancel_request" => {
                let token = lock(&self.requests).get(&params["requestId"].to_string()).cloned();
                token.inspect(|token| token.cancel());
            }
            _ => {}
        }
    }
}
