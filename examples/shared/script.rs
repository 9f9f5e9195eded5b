//! A model for trying things by hand. Unlike `ScriptedModel`, it writes slowly enough to interrupt.

use std::sync::Arc;
use std::time::Duration;

use invocant::executor::sleep;
use invocant::store::{HistoryStore, Session};
use invocant::{
    BoxFuture, Finish, InvokeContext, Message, Model, ModelError, ModelErrorKind, ModelRequest,
    Reply, Usage,
};

const PACE: Duration = Duration::from_millis(30);
const INBOX_PACE: Duration = Duration::from_millis(250);
const WAITING: &str = "Waiting to be steered or cancelled.";
const HELP: &str = "I am a script. Give me two numbers to add, or try /count, /wait, /stall, \
                    /retry, /fail, /cut, /refuse, /history, /prompt or /tool NAME JSON.";

pub(crate) struct Script {
    pub(crate) streams: bool,
}

impl Model for Script {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let request = if self.streams { request } else { request.without_streaming() };
            let reply = choose(request).await?;
            let text = reply.content().text();
            // `/wait` has streamed its text already.
            if self.streams && text != WAITING {
                for word in text.split_inclusive(' ') {
                    request.stream_text(word).await;
                    sleep(PACE).await;
                }
            }
            // It has no tokens, so it counts words.
            let words = |text: &str| text.split_whitespace().count() as u64;
            let read =
                request.messages().iter().map(Message::text).chain([request.system_prompt()]);
            let usage =
                Usage::new(read.map(words).sum(), words(text) + reply.tool_calls().len() as u64);
            Ok(reply.with_usage(usage))
        })
    }
}

async fn choose(request: ModelRequest<'_>) -> Result<Reply, ModelError> {
    let last = request.messages().iter().rfind(|message| !message.is_note());
    let has_tool = |name: &str| request.tools().iter().any(|tool| tool.name() == name);
    if has_tool("read_page") {
        return Ok(match request.messages().iter().filter_map(Message::as_tool_result).count() {
            read @ 0..4 => Reply::tool_call("read_page", &format!(r#"{{"page":{}}}"#, read + 1)),
            read => Reply::text(format!("I have read {read} pages.")),
        });
    }
    if let Some(result) = last.and_then(Message::as_tool_result) {
        return Ok(Reply::text(format!("{} says: {}", result.name(), result.content().text())));
    }
    let text = last.map_or("", Message::text).trim();
    let (command, rest) = text.split_once(' ').unwrap_or((text, ""));
    Ok(match command {
        "/count" => Reply::text(String::from_iter((1..=150).map(|number| format!("{number} ")))),
        "/wait" => {
            request.stream_text(WAITING).await;
            until_steered(InvokeContext::current()).await;
            Reply::text(WAITING)
        }
        "/stall" => {
            request.stream_text("Stalling until cancelled.").await;
            std::future::pending().await
        }
        "/retry" if request.retries() == 0 => {
            request.stream_text("This reply will be cut o").await;
            return Err(ModelError::new(ModelErrorKind::CutOff, "the script dropped its reply"));
        }
        "/retry" => Reply::text("This reply is whole."),
        "/fail" => return Err(ModelError::new(ModelErrorKind::Other, "the script was told to")),
        "/cut" => Reply::text("This reply met the token lim").with_finish(Finish::Length),
        "/refuse" => Reply::default().with_finish(Finish::Refused),
        "/history" => {
            let said = request.messages().iter().filter(|m| matches!(m, Message::User { .. }));
            Reply::text(format!(
                "You said: {}",
                Vec::from_iter(said.map(Message::text)).join(" | ")
            ))
        }
        "/prompt" => Reply::text(request.system_prompt()),
        "/tool" => {
            let (name, arguments) = rest.split_once(' ').unwrap_or((rest, "{}"));
            Reply::tool_call(name, arguments)
        }
        _ if command.eq_ignore_ascii_case("research") && has_tool("research") => {
            Reply::tool_call("research", &serde_json::json!({ "input": text }).to_string())
        }
        _ => match numbers(text)[..] {
            [a, b] => Reply::tool_call("add", &format!(r#"{{"a":{a},"b":{b}}}"#)),
            [order] if command.eq_ignore_ascii_case("refund") && has_tool("refund") => {
                Reply::tool_call("refund", &format!(r#"{{"order":{order}}}"#))
            }
            _ => Reply::text(HELP),
        },
    })
}

/// A real model never waits for this. Steering from a control is in the context's queue, and that
/// from a session's handle is in the store, which `service` gives as an extension.
async fn until_steered(context: InvokeContext) {
    let store = context.extension::<Arc<dyn HistoryStore>>();
    let inbox = store.and_then(|store| store.abilities().inbox());
    while context.steering().is_empty() {
        let Some(inbox) = inbox else {
            sleep(PACE).await;
            continue;
        };
        let waiting = inbox.read_items(Session::new(context.session_id())).await;
        sleep(INBOX_PACE).await;
        if waiting.is_ok_and(|waiting| !waiting.items().is_empty()) {
            // The item may be a cancel, which the call must hear of before this reply ends it.
            return sleep(INBOX_PACE).await;
        }
    }
}

fn numbers(text: &str) -> Vec<&str> {
    text.split(|character: char| character.is_whitespace() || character == '+')
        .map(|word| word.trim_end_matches(['?', '!', '.', ',']))
        .filter(|word| word.parse::<serde_json::Number>().is_ok())
        .collect()
}
