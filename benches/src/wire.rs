//! The workloads that speak OpenAI Chat Completions to a server in memory.

use std::hint::black_box;
use std::sync::Mutex;

use bytes::Bytes;
use futures_util::Stream;
use http::Response;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::script::{ANSWER, QUESTION, SYSTEM_PROMPT, Said, USAGE};
use crate::{Case, Workload, current_thread};

/// The model that is asked for.
pub const MODEL: &str = "gpt-4.1";
/// A key that opens nothing.
pub const KEY: &str = "benchmark";
/// Where a client of the server in memory thinks that it sends its requests.
pub const BASE_URL: &str = "http://127.0.0.1:9/v1";
/// The tool that [`history`] calls.
pub const CALLED: &str = "search_1";
/// How many chunks of text the long stream has.
pub const CHUNKS: usize = 2000;

/// One event, with the members that OpenAI's have and of the same lengths.
fn event(choices: &str, usage: &str) -> Bytes {
    let event = format!(
        concat!(
            r#"data: {{"id":"chatcmpl-Cq4Xe8TnB2rLw6YdJ0uVh5MkZs7Pa","#,
            r#""object":"chat.completion.chunk","created":1760000000,"#,
            r#""model":"gpt-4.1-2025-04-14","service_tier":"default","#,
            r#""system_fingerprint":"fp_71c0d9e4a2","choices":[{}],"usage":{},"#,
            r#""obfuscation":"r8Qz"}}"#,
            "\n\n"
        ),
        choices, usage
    );
    // Static bytes are handed out with no count of references, so the server costs next to nothing.
    Bytes::from_static(event.leak().as_bytes())
}

/// The events of a streamed reply: one with the role, the deltas, the finish and the usage.
pub fn events(
    deltas: impl IntoIterator<Item = Value>,
    finish: &str,
    tokens: (u64, u64),
) -> Vec<Bytes> {
    let chunk = |delta: Value, finish: Option<&str>| {
        let finish = json!(finish);
        let choice =
            format!(r#"{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{finish}}}"#);
        event(&choice, "null")
    };
    let usage = json!({"prompt_tokens": tokens.0, "completion_tokens": tokens.1,
        "total_tokens": tokens.0 + tokens.1});
    let mut events =
        vec![chunk(json!({"role": "assistant", "content": "", "refusal": null}), None)];
    events.extend(deltas.into_iter().map(|delta| chunk(delta, None)));
    events.push(chunk(json!({}), Some(finish)));
    events.push(event("", &usage.to_string()));
    events.push(Bytes::from_static(b"data: [DONE]\n\n"));
    events
}

/// Prose with the usual share of quotes, line ends and letters outside ASCII.
const PROSE: &str = "The parcel left the depot in Zürich at nine, and the driver's note says \
    \"no one at home\". It goes out again on Friday, unless you choose another day or a shop \
    nearby.\nIf it has not come by Monday, write to us and we will send a new one at no charge.\n";

/// A system prompt and 99 more messages: rounds of a question, a call, its result and an answer.
pub fn history() -> Vec<Said> {
    let round = |round: usize| {
        let id = format!("call_{round:024}");
        let arguments = json!({"query": format!("order {round}"), "limit": 10});
        [
            Said::User(PROSE.into()),
            Said::Calls(vec![(id.clone(), CALLED.into(), arguments)]),
            Said::Result(id, PROSE.repeat(3)),
            Said::Answer(PROSE.into()),
        ]
    };
    let system = Said::System(SYSTEM_PROMPT.into());
    [system].into_iter().chain((0..).flat_map(round)).take(100).collect()
}

/// The name, description and schema of 20 tools.
pub fn tools() -> Vec<(String, String, Value)> {
    let description = "Searches the shop's records, and gives those that match best.";
    let schema = json!({"type": "object", "required": ["query"], "properties": {
        "query": {"type": "string", "description": "What to look for"},
        "limit": {"type": "integer", "description": "The most results to give"}}});
    (1..=20)
        .map(|number| (format!("search_{number}"), description.into(), schema.clone()))
        .collect()
}

/// The messages and tools in the body of a streamed request, whichever client wrote it.
pub fn read_request(body: &[u8]) -> (Vec<Said>, Vec<(String, String, Value)>) {
    let body: Value = serde_json::from_slice(body).unwrap();
    assert_eq!((&body["model"], &body["stream"]), (&json!(MODEL), &json!(true)));
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let string = |value: &Value| value.as_str().unwrap().to_owned();
    let call = |call: &Value| {
        let function = &call["function"];
        let arguments = string(&function["arguments"]).parse().unwrap();
        (string(&call["id"]), string(&function["name"]), arguments)
    };
    let message = |message: &Value| {
        let text = match &message["content"] {
            Value::String(text) => text.clone(),
            parts => list(parts).iter().map(|part| string(&part["text"])).collect(),
        };
        match (message["role"].as_str().unwrap(), &list(&message["tool_calls"])[..]) {
            ("system" | "developer", _) => Said::System(text),
            ("user", _) => Said::User(text),
            ("tool", _) => Said::Result(string(&message["tool_call_id"]), text),
            (_, []) => Said::Answer(text),
            (_, calls) => Said::Calls(calls.iter().map(call).collect()),
        }
    };
    let tool = |tool: &Value| {
        let tool = &tool["function"];
        (string(&tool["name"]), string(&tool["description"]), tool["parameters"].clone())
    };
    let (messages, tools) = (list(&body["messages"]), list(&body["tools"]));
    (messages.iter().map(message).collect(), tools.iter().map(tool).collect())
}

/// Gives every request the same reply, an event at a time, and keeps the last request.
pub struct Server {
    events: Vec<Bytes>,
    request: Mutex<Bytes>,
}

impl Server {
    /// A server that streams these pieces of text. It lives as long as the process.
    pub fn saying(pieces: &[&str]) -> &'static Self {
        let events = events(pieces.iter().map(|piece| json!({"content": piece})), "stop", USAGE);
        Box::leak(Box::new(Self { events, request: Mutex::default() }))
    }

    /// The length of the last request's body.
    pub fn request_bytes(&self) -> usize {
        self.request.lock().unwrap().len()
    }

    /// Answers one request.
    pub fn answer(&'static self, body: Bytes) -> Response<impl Stream<Item = Bytes> + Send + Sync> {
        *self.request.lock().unwrap() = body;
        let events = futures_util::stream::iter(self.events.iter().cloned());
        Response::builder().header("content-type", "text/event-stream").body(events).unwrap()
    }
}

/// What a client got from a stream.
#[derive(Debug, Default, PartialEq)]
pub struct Heard {
    /// The length of the pieces that it was handed one by one.
    pub streamed_bytes: usize,
    /// The whole answer.
    pub text: String,
}

/// A client for Chat Completions. Both methods stream, and panic on failure.
pub trait Client: 'static {
    /// Connects to `server`, and puts [`history`] and [`tools`] into the client's own types.
    fn build(server: &'static Server) -> Self;

    /// Sends the system prompt and the question.
    fn ask(&mut self) -> impl Future<Output = Heard>;

    /// Sends the history and the tools, and gives the answer.
    fn send_history(&mut self) -> impl Future<Output = String>;
}

/// Every workload of one client.
pub fn cases<C: Client>(side: &str) -> Vec<Case> {
    let words = || Vec::from_iter(PROSE.split_inclusive(' ').cycle().take(CHUNKS));
    vec![
        Case::new(side, "decode", move || Decode(Exchange::<C>::new(&words()))),
        Case::new(side, "encode", || Encode(Exchange::<C>::new(&[ANSWER]))),
    ]
}

struct Exchange<C> {
    client: C,
    server: &'static Server,
    answer: String,
    tokio: Runtime,
}

impl<C: Client> Exchange<C> {
    fn new(pieces: &[&str]) -> Self {
        let (server, tokio) = (Server::saying(pieces), current_thread());
        let client = tokio.block_on(async { C::build(server) });
        Self { client, server, answer: pieces.concat(), tokio }
    }

    fn sent(&self) -> (Vec<Said>, Vec<(String, String, Value)>) {
        read_request(&self.server.request.lock().unwrap())
    }
}

struct Decode<C>(Exchange<C>);

impl<C: Client> Workload for Decode<C> {
    fn run(&mut self, times: usize) {
        for _ in 0..times {
            black_box(self.0.tokio.block_on(self.0.client.ask()));
        }
    }

    fn check(&mut self) {
        let text = self.0.answer.clone();
        let heard = self.0.tokio.block_on(self.0.client.ask());
        assert_eq!(heard, Heard { streamed_bytes: text.len(), text });
        let asked = vec![Said::System(SYSTEM_PROMPT.into()), Said::User(QUESTION.into())];
        assert_eq!(self.0.sent(), (asked, Vec::new()));
    }
}

struct Encode<C>(Exchange<C>);

impl<C: Client> Workload for Encode<C> {
    fn run(&mut self, times: usize) {
        for _ in 0..times {
            black_box(self.0.tokio.block_on(self.0.client.send_history()));
        }
    }

    fn check(&mut self) {
        assert_eq!(self.0.tokio.block_on(self.0.client.send_history()), self.0.answer);
        assert_eq!(self.0.sent(), (history(), tools()));
    }
}
