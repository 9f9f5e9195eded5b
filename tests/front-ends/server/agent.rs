//! An agent that does what the user's last message names. Where a test has to see a reply half
//! done, the agent waits until the test tells it to go on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use invocant::guardrail::{Guardrail, Refusal};
use invocant::message::{Citation, ProviderToolCall, Source};
use invocant::*;
use serde_json::{Map, Value, json};
use tokio::sync::Notify;

/// What a test controls and sees of one session.
#[derive(Default)]
pub struct Probe {
    pub gate: Notify,
    pub refunds: Mutex<Vec<Value>>,
}

pub fn probe(session: &str) -> Arc<Probe> {
    static PROBES: Mutex<BTreeMap<String, Arc<Probe>>> = Mutex::new(BTreeMap::new());
    PROBES.lock().unwrap().entry(session.to_owned()).or_default().clone()
}

async fn pause() {
    probe(InvokeContext::current().session_id()).gate.notified().await;
}

type Arguments = Map<String, Value>;

pub fn build() -> Result<Agent, BuildError> {
    let refund = Tool::new("refund", "Refund", |order: Arguments| async move {
        probe(InvokeContext::current().session_id()).refunds.lock().unwrap().push(order.into());
        Ok::<_, ToolError>("refunded")
    });
    let scan = Tool::new("scan", "Scan", |_: Arguments| async {
        InvokeContext::current().report_progress(json!({ "done": 1 })).await;
        pause().await;
        Ok::<_, ToolError>(r#"{"files":2}"#)
    });
    let quick = Tool::new("quick", "Be quick", |_: Arguments| async { Ok::<_, ToolError>("done") });
    let broken = Tool::new("broken", "Fail", |_: Arguments| async {
        Err::<String, ToolError>(std::io::Error::other("rack 12 is down").into())
    });
    let ask = Hook::new(async |call| {
        Ok(if matches!(call.name(), "refund" | "camera") {
            Decision::ask("It costs money.")
        } else {
            Decision::allow()
        })
    });
    let guardrail = Guardrail::new(async |message| match message.text().contains("secret") {
        true => Err(Refusal::new("No secrets.")),
        false => Ok(message),
    });
    let clerk = Agent::builder("clerk", Script).tool(refund.clone()).hook(ask.clone()).build()?;
    let scout = Agent::builder("scout", Script).tool(scan.clone()).build()?;
    let runner = Agent::builder("runner", Script).tools([scan.clone(), quick.clone()]).build()?;
    Agent::builder("agent", Script)
        .tools([
            refund,
            scan,
            quick,
            broken,
            clerk.as_tool(),
            scout.as_tool(),
            runner.as_background_tool(),
        ])
        .tool(Tool::external::<Arguments>("camera", "Ask the browser, once that is approved"))
        .tool(Tool::external::<Arguments>("locate", "Ask the browser"))
        .hook(ask)
        .guardrail(guardrail)
        .build()
}

struct Script;

impl Model for Script {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(reply(request))
    }

    fn supports_attachments(&self) -> bool {
        true
    }
}

async fn reply(request: ModelRequest<'_>) -> Result<Reply, ModelError> {
    let messages = Vec::from_iter(request.messages().iter().filter(|message| !message.is_note()));
    let results = messages.iter().rev().take_while(|message| message.as_tool_result().is_some());
    let mut results = Vec::from_iter(results.map(|result| result.text()));
    results.reverse();
    if !results.is_empty() {
        return Ok(Reply::text(format!("Got {}", results.join(" and "))));
    }
    let content = messages[messages.len() - 1].content();
    Ok(match content.text() {
        "slow" => {
            request.stream_reasoning("Hm.").await;
            request.stream_text("One, ").await;
            pause().await;
            Reply::text("One, two.").with_reasoning("Hm.")
        }
        "retry" if request.retries() == 0 => {
            request.stream_reasoning("Wrong thought.").await;
            request.stream_text("Wrong text.").await;
            request.stream_tool_arguments(0, "c", "refund", r#"{"ord"#).await;
            pause().await;
            let error = ModelError::new(ModelErrorKind::CutOff, "rack 12 is down");
            return Err(error.with_retry_after(Duration::ZERO));
        }
        "retry" => {
            request.stream_text("Right").await;
            pause().await;
            Reply::text("Right text.")
        }
        "scan" => {
            request.stream_tool_arguments(0, "", "scan", r#"{"path":"/ho"#).await;
            pause().await;
            request.stream_tool_arguments(0, "", "scan", r#"me"}"#).await;
            Reply::tool_call("scan", r#"{"path":"/home"}"#)
        }
        "search" => {
            let source = Source::new().with_url("https://example.com/").with_title("Example");
            let search = ProviderToolCall::new("s", "web_search", r#"{"query":"x"}"#);
            Reply::text("Found.")
                .with_provider_tool_call(search.with_sources([source.clone()]))
                .with_citation(Citation::new(source))
        }
        "files" => {
            let document = &content.documents()[0];
            let (images, name, text) = (content.images().len(), document.name(), document.text());
            Reply::text(format!("{images} image, and {name:?} says {text:?}"))
        }
        "late" => {
            pause().await;
            Reply::tool_call("scan", "{}")
        }
        "count" => Reply::text("Counted.").with_usage(Usage::new(30, 4)),
        "history" => Reply::text(Vec::from_iter(messages.iter().map(|it| it.text())).join(" | ")),
        "fail" => return Err(ModelError::new(ModelErrorKind::Other, "rack 12 is down")),
        "cut" => Reply::text("Cut o").with_finish(Finish::Length),
        "id" => Reply::text(InvokeContext::current().call_id().unwrap().to_string()),
        text => match text.strip_prefix("call ") {
            // Every reply uses the same ids, as some servers do.
            Some(names) => Reply::default().with_tool_calls(names.split(' ').enumerate().map(
                |(index, name)| {
                    let arguments = match name {
                        "clerk" => r#"{"input":"call refund"}"#,
                        "scout" => r#"{"input":"call scan"}"#,
                        "runner" => r#"{"input":"late"}"#,
                        _ => r#"{"order":7}"#,
                    };
                    ToolCall::new(&format!("call_{index}"), name, arguments)
                },
            )),
            None => Reply::text(format!("Echo {text}")),
        },
    })
}
