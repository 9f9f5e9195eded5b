//! Rig's client for Chat Completions, without its agent.

use bytes::Bytes;
use futures::StreamExt;
use http::{Request, Response};
use invocant_benches::script::{QUESTION, SYSTEM_PROMPT, Said};
use invocant_benches::wire::{self, BASE_URL, Client, Heard, KEY, MODEL, Server};
use rig::Model;
use rig::completion::{CompletionRequest, ToolDefinition};
use rig::http_client::{
    BoxedStream, HttpClientExt, LazyBody, MultipartForm, Result, StreamingResponse,
};
use rig::message::{AssistantContent, CallId, Message, ToolName};
use rig::providers::openai::{self, OpenAIConfig};
use rig::streaming::{Item, StreamEvent};

struct InMemory(&'static Server);

impl HttpClientExt for InMemory {
    fn send<T: Into<Bytes> + Send, U: From<Bytes> + Send + 'static>(
        &self,
        _: Request<T>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
        futures::future::lazy(|_| panic!("the request was to be streamed"))
    }

    fn send_multipart<U: From<Bytes> + Send + 'static>(
        &self,
        _: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
        futures::future::lazy(|_| panic!("the request was to be streamed"))
    }

    async fn send_streaming<T: Into<Bytes> + Send>(
        &self,
        request: Request<T>,
    ) -> Result<StreamingResponse> {
        let response = self.0.answer(request.into_body().into());
        Ok(response.map(|events| Box::pin(events.map(Ok)) as BoxedStream))
    }
}

pub(crate) fn chat_model(
    base_url: &str,
    http: impl HttpClientExt + 'static,
) -> Model<openai::wire::Chat> {
    OpenAIConfig::new(KEY).with_base_url(base_url).connect(http).chat(MODEL)
}

/// The piece of the answer that an item of a stream holds, or `""`.
pub(crate) fn text_of(item: &Item<StreamEvent>) -> &str {
    match item {
        Item::Event(StreamEvent::Text { text, .. }) => text,
        _ => "",
    }
}

pub(crate) struct Chat {
    model: Model<openai::wire::Chat>,
    history: CompletionRequest,
}

impl Chat {
    async fn stream(&self, request: CompletionRequest) -> Heard {
        let (mut stream, mut streamed_bytes) = (self.model.stream(request).unwrap(), 0);
        while let Some(item) = stream.next().await {
            streamed_bytes += text_of(&item.unwrap()).len();
        }
        Heard { streamed_bytes, text: stream.finish().await.unwrap().text() }
    }
}

impl Client for Chat {
    fn build(server: &'static Server) -> Self {
        let name = |name: &str| ToolName::new(name).unwrap();
        let message = |said| match said {
            Said::System(text) => Message::system(text),
            Said::User(text) => Message::user(text),
            Said::Answer(text) => Message::assistant(text),
            Said::Calls(calls) => {
                Message::from(Vec::from_iter(calls.into_iter().map(|(id, tool, arguments)| {
                    AssistantContent::tool_call(id, name(&tool), arguments)
                })))
            }
            Said::Result(id, text) => {
                Message::tool_result(CallId::from_wire(id), name(wire::CALLED), text)
            }
        };
        let tools = wire::tools().into_iter().map(|(tool, description, schema)| {
            ToolDefinition::new(name(&tool), description, schema)
        });
        let history = Vec::from_iter(wire::history().into_iter().map(message));
        let history = CompletionRequest::from(history).tools(tools);
        Self { model: chat_model(BASE_URL, InMemory(server)), history }
    }

    async fn ask(&mut self) -> Heard {
        self.stream(CompletionRequest::new(QUESTION).preamble(SYSTEM_PROMPT)).await
    }

    // The clone shares its messages and tools, as those of Rig's own agent do.
    async fn send_history(&mut self) -> String {
        self.stream(self.history.clone()).await.text
    }
}
