pub(crate) mod child;
pub(crate) mod mock;
pub(crate) mod rig;
pub(crate) mod server;
pub(crate) mod streams;
pub(crate) mod talk;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use invocant_core::*;
use invocant_tokio::TokioExecutor;
use serde_json::{Value, json};

pub(crate) use mock::{Canned, Mock, Step};
pub(crate) use streams::{SSE, Sse, sse};

pub(crate) use invocant_strict_mock::Protocol::{self, *};
pub(crate) use talk::*;

pub(crate) const ALL: [Protocol; 5] = [Chat, Responses, Messages, Gemini, Converse];
/// The protocols of OpenAI and Anthropic, which llama.cpp serves too.
pub(crate) const PROTOCOLS: [Protocol; 3] = [Chat, Responses, Messages];
pub(crate) const URL: &str = "http://mock.invalid/v1";

/// A model of `$protocol` on `$transport`, with the same settings whichever it is.
macro_rules! model {
    ($protocol:expr, $transport:expr, $name:expr, |$model:ident| $settings:expr) => {{
        use invocant_providers::{Anthropic, OpenAiChat, OpenAiResponses};
        let made: std::sync::Arc<dyn invocant_core::Model> =
            match $crate::support::Protocol::from($protocol) {
                $crate::support::Chat => {
                    let $model = OpenAiChat::new($transport.clone(), $name);
                    std::sync::Arc::new($settings)
                }
                $crate::support::Responses => {
                    let $model = OpenAiResponses::new($transport.clone(), $name);
                    std::sync::Arc::new($settings)
                }
                $crate::support::Messages => {
                    let $model = Anthropic::new($transport.clone(), $name);
                    std::sync::Arc::new($settings)
                }
                $crate::support::Gemini => {
                    let $model = invocant_providers::Gemini::new($transport.clone(), $name);
                    std::sync::Arc::new($settings)
                }
                $crate::support::Converse => {
                    let $model = invocant_providers::Bedrock::new($transport.clone(), $name);
                    std::sync::Arc::new($settings)
                }
            };
        made
    }};
    ($protocol:expr, $mock:expr, |$model:ident| $settings:expr) => {
        model!($protocol, $mock, "m", |$model| {
            let $model = $model.base_url($crate::support::URL).unwrap();
            $settings
        })
    };
}
pub(crate) use model;

/// One call in the real loop, in simulated time, against canned replies.
pub(crate) struct Scene {
    pub(crate) mock: Mock,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) tools: Vec<String>,
    pub(crate) retries: u32,
    pub(crate) call: Invocation,
    pub(crate) cancels_on: fn(&EventKind) -> bool,
}

pub(crate) struct Played {
    pub(crate) result: Result<InvokeOutput, InvokeError>,
    pub(crate) events: Vec<EventKind>,
    /// The name and the arguments of each tool that ran.
    pub(crate) ran: Vec<(String, Value)>,
    pub(crate) requests: Vec<Value>,
    pub(crate) took: Duration,
}

impl Scene {
    /// After `replies`, the server answers "Done." to everything.
    pub(crate) fn new(
        protocol: impl Into<Protocol>,
        replies: impl IntoIterator<Item = Canned>,
    ) -> Self {
        let protocol = protocol.into();
        let mock = Mock::new(protocol, replies);
        let model = model!(protocol, mock, |model| model);
        let (tools, call) = (vec!["f".into(), "g".into()], Invocation::new("a", "Go."));
        Self { mock, model, tools, retries: 0, call, cancels_on: |_| false }
    }

    pub(crate) fn after(self, earlier: &Conversation) -> Self {
        Self { call: self.call.conversation(earlier.clone()), ..self }
    }

    /// Fails if the mock refuses a request, which it does by a panic.
    pub(crate) fn play(self) -> Played {
        let ran = Arc::new(Mutex::new(Vec::new()));
        let tools = self.tools.iter().map(|name| {
            let (ran, own) = (ran.clone(), name.clone());
            Tool::with_schema(name, "A tool", json!({}), move |arguments: Value| {
                ran.lock().unwrap().push((own.clone(), arguments));
                async { Ok("ok") }
            })
        });
        let agent = Agent::builder("a", self.model).tools(tools).max_retries(self.retries);
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        let tokio = tokio.enable_time().start_paused(true).build().unwrap();
        let (result, events, took) = tokio.block_on(async {
            let runtime = Runtime::builder().executor(TokioExecutor::current());
            let runtime = runtime.agent(agent.build().unwrap()).build().unwrap();
            let (start, mut events) = (tokio::time::Instant::now(), Vec::new());
            let mut stream = runtime.invoke_stream(self.call);
            while let Some(event) = stream.next().await {
                if (self.cancels_on)(event.kind()) {
                    stream.cancel();
                }
                events.push(event.kind().clone());
            }
            (stream.output().await, events, start.elapsed())
        });
        if let Err(error) = &result {
            assert_ne!(error.kind(), InvokeErrorKind::Panicked, "{error}");
        }
        let requests = self.mock.bodies();
        let ran = ran.lock().unwrap().clone();
        Played { result, events, ran, requests, took }
    }
}

pub(crate) fn play(protocol: impl Into<Protocol>, body: impl AsRef<[u8]>) -> Played {
    Scene::new(protocol, [Canned::ok(body)]).play()
}

impl Played {
    pub(crate) fn conversation(&self) -> &Conversation {
        self.result.as_ref().map_or_else(InvokeError::conversation, InvokeOutput::conversation)
    }

    /// The first reply.
    #[track_caller]
    pub(crate) fn reply(&self) -> &Reply {
        let reply = self.conversation().messages().iter().find_map(Message::as_reply);
        reply.unwrap_or_else(|| panic!("no reply: {:?}", self.result.as_ref().err()))
    }

    #[track_caller]
    pub(crate) fn text(&self) -> &str {
        self.reply().content().text()
    }

    #[track_caller]
    pub(crate) fn error(&self) -> &ModelError {
        self.result.as_ref().expect_err("the call should fail").model_error().unwrap()
    }

    /// The tools that ran, as `[[name, arguments], ..]`.
    pub(crate) fn ran(&self) -> Value {
        json!(self.ran)
    }

    /// What a listener shows of the first reply.
    pub(crate) fn shown(&self) -> String {
        let mut shown = String::new();
        for event in &self.events {
            match event {
                EventKind::Text { text, .. } => shown.push_str(text),
                EventKind::Discard { text, .. } => shown.truncate(shown.len() - text.len()),
                EventKind::ModelReply { .. } => break,
                _ => {}
            }
        }
        shown
    }
}
