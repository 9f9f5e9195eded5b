//! A model for trying things by hand. Unlike `ScriptedModel`, it writes slowly enough to interrupt.

use std::time::Duration;

use invocant::executor::sleep;
use invocant::{
    BoxFuture, Finish, InvokeContext, Message, Model, ModelError, ModelErrorKind, ModelRequest,
    Reply, Usage,
};

const PACE: Duration = Duration::from_millis(30);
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
    if let Some(result) = last.and_then(Message::as_tool_result) {
        return Ok(Reply::text(format!("{} says: {}", result.name(), result.content().text())));
    }
    let text = last.map_or("", Message::text).trim();
    let (command, rest) = text.split_once(' ').unwrap_or((text, ""));
    let has_tool = |name: &str| request.tools().iter().any(|tool| tool.name() == name);
    Ok(match command {
        "/count" => Reply::text(String::from_iter((1..=150).map(|number| format!("{number} ")))),
        "/wait" => {
            request.stream_text(WAITING).await;
            while InvokeContext::current().steering().is_empty() {
                sleep(PACE).await;
            }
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
        _ => match numbers(text)[..] {
            [a, b] => Reply::tool_call("add", &format!(r#"{{"a":{a},"b":{b}}}"#)),
            [order] if command.eq_ignore_ascii_case("refund") && has_tool("refund") => {
                Reply::tool_call("refund", &format!(r#"{{"order":{order}}}"#))
            }
            _ => Reply::text(HELP),
        },
    })
}

fn numbers(text: &str) -> Vec<&str> {
    text.split(|character: char| character.is_whitespace() || character == '+')
        .map(|word| word.trim_end_matches(['?', '!', '.', ',']))
        .filter(|word| word.parse::<serde_json::Number>().is_ok())
        .collect()
}
