//! async-openai, with its own types for requests and chunks. Its `_byot` method lets it borrow
//! a request, so it is not charged for a copy of the history.

use std::convert::Infallible;

use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use async_openai::types::chat::{ChatCompletionResponseStream, CreateChatCompletionRequest};
use bytes::Bytes;
use futures::StreamExt;
use invocant_benches::script::{QUESTION, SYSTEM_PROMPT, Said};
use invocant_benches::wire::{self, BASE_URL, Client, Heard, KEY, MODEL, Server};
use serde_json::{Value, json};

pub(crate) struct Chat {
    client: async_openai::Client<OpenAIConfig>,
    question: CreateChatCompletionRequest,
    history: CreateChatCompletionRequest,
}

fn request(said: Vec<Said>, tools: Vec<(String, String, Value)>) -> CreateChatCompletionRequest {
    let call = |(id, name, arguments): (String, String, Value)| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        json!({"type": "function", "id": id, "function": function})
    };
    let message = |said| match said {
        Said::System(text) => json!({"role": "system", "content": text}),
        Said::User(text) => json!({"role": "user", "content": text}),
        Said::Answer(text) => json!({"role": "assistant", "content": text}),
        Said::Calls(calls) => {
            json!({"role": "assistant", "tool_calls": Vec::from_iter(calls.into_iter().map(call))})
        }
        Said::Result(id, text) => json!({"role": "tool", "tool_call_id": id, "content": text}),
    };
    let tool = |(name, description, schema): (String, String, Value)| {
        let function = json!({"name": name, "description": description, "parameters": schema});
        json!({"type": "function", "function": function})
    };
    let tools = Some(Vec::from_iter(tools.into_iter().map(tool))).filter(|tools| !tools.is_empty());
    let request = json!({"model": MODEL, "stream": true, "stream_options": {"include_usage": true},
        "messages": Vec::from_iter(said.into_iter().map(message)), "tools": tools});
    serde_json::from_value(request).unwrap()
}

impl Chat {
    async fn stream(&self, request: &CreateChatCompletionRequest) -> Heard {
        let mut stream: ChatCompletionResponseStream =
            self.client.chat().create_stream_byot(request).await.unwrap();
        let mut text = String::new();
        while let Some(chunk) = stream.next().await {
            text.extend(
                chunk.unwrap().choices.into_iter().filter_map(|choice| choice.delta.content),
            );
        }
        Heard { streamed_bytes: text.len(), text }
    }
}

impl Client for Chat {
    fn build(server: &'static Server) -> Self {
        let in_memory = tower::service_fn(move |request: HttpRequestFactory| async move {
            let body = Owned(request.build().await?.body_mut().take().unwrap());
            let response = server.answer(Bytes::from_owner(body));
            let body =
                |events| reqwest::Body::wrap_stream(StreamExt::map(events, Ok::<_, Infallible>));
            Ok::<_, OpenAIError>(reqwest::Response::from(response.map(body)))
        });
        let config = OpenAIConfig::new().with_api_base(BASE_URL).with_api_key(KEY);
        let client = async_openai::Client::build(crate::http_client(), config);
        let question = vec![Said::System(SYSTEM_PROMPT.into()), Said::User(QUESTION.into())];
        Self {
            client: client.with_http_service(in_memory),
            question: request(question, Vec::new()),
            history: request(wire::history(), wire::tools()),
        }
    }

    async fn ask(&mut self) -> Heard {
        self.stream(&self.question).await
    }

    async fn send_history(&mut self) -> String {
        self.stream(&self.history).await.text
    }
}

/// Hands a request's body to the server without a copy, as the other clients do.
struct Owned(reqwest::Body);

impl AsRef<[u8]> for Owned {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes().unwrap()
    }
}
