//! Exchanges are recorded without their keys, and replayed without a server.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use bytes::Bytes;
use futures::executor::block_on;
use futures::{StreamExt, stream};
use http::{Request, Response};
use invocant::providers::{OpenAiChat, ResponseBody, Transport};
use invocant::testing::{RecordingTransport, ReplayTransport};
use invocant::*;

const CALLS_TIME: &str = r#"data: {"choices":[{"delta":{"tool_calls":[{"function":{"name":"time","arguments":"{}"}}]},"finish_reason":"tool_calls"}]}

data: [DONE]

"#;
const SAYS_NOON: &str =
    r#"{"choices":[{"message":{"content":"It is noon. 🕛"},"finish_reason":"stop"}]}"#;

/// Gives these statuses and bodies in turn, a byte at a time. A body that ends in `!` breaks there.
struct Server(Mutex<VecDeque<(u16, &'static [u8])>>);

fn server<const N: usize>(answers: [(u16, &'static str); N]) -> Server {
    Server(Mutex::new(answers.map(|(status, body)| (status, body.as_bytes())).into()))
}

impl Transport for Server {
    fn send(&self, _: Request<Bytes>) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let (status, body) = self.0.lock().unwrap().pop_front().unwrap();
        let pieces = body.chunks(1).map(|byte| match byte {
            b"!" => Err(ModelError::new(ModelErrorKind::CutOff, "broken")),
            _ => Ok(Bytes::from_static(byte)),
        });
        let response = Response::builder().status(status).header("retry-after", "0");
        let response = response.header("set-cookie", "secret-cookie");
        Box::pin(async {
            Ok(response.body(ResponseBody::from_stream(stream::iter(pieces))).unwrap())
        })
    }
}

fn ask(model: OpenAiChat, message: &str) -> Result<InvokeOutput, InvokeError> {
    let time = Tool::new("time", "Tell the time", |(): ()| async { Ok("12:00") });
    let agent = Agent::builder("clock", model).tool(time).build().unwrap();
    block_on(Runtime::builder().build().unwrap().invoke(Invocation::new(agent, message)))
}

fn recording(server: Server, path: &Path) -> OpenAiChat {
    OpenAiChat::new(RecordingTransport::create(server, path).unwrap(), "m").api_key("secret-key")
}

#[test]
fn a_tool_loop_with_a_retry_and_a_broken_stream_is_replayed_as_it_happened() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("new/clock.jsonl");
    let broken = "data: {\"choices\":[{\"delta\":{\"content\":\"It\"}}]}\n\n!";
    let answers = server([(429, "{}"), (200, CALLS_TIME), (200, broken), (200, SAYS_NOON)]);
    let live = ask(recording(answers, path), "What time is it?").unwrap();

    let replay = ReplayTransport::open(path).unwrap();
    assert_eq!(replay.unused(), 4);
    let again = ask(OpenAiChat::new(replay.clone(), "m"), "What time is it?").unwrap();
    assert_eq!(
        (again.text(), again.metrics(), replay.unused()),
        ("It is noon. 🕛", live.metrics(), 0)
    );
    assert_eq!(live.metrics().llm_calls(), 4);
}

#[test]
fn no_key_reaches_the_file_even_if_the_server_repeats_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let echo = r#"{"error":{"message":"Bad: secret-key, secret/query, secret-header"}}"#;
    let model = recording(server([(401, echo)]), file.path());
    let model = model.base_url("https://secret-host.invalid/secret-path/v1").unwrap();
    let model =
        model.query("sig", "secret/query").unwrap().header("x-gate", "secret-header").unwrap();
    ask(model, "Hi.").unwrap_err();
    let text = fs::read_to_string(file.path()).unwrap();
    assert!(
        text.contains("Bad: [hidden], [hidden], [hidden]") && !text.contains("secret"),
        "{text}"
    );
}

#[test]
fn answers_are_found_by_their_request_and_a_new_request_is_told_where_it_differs() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let model = recording(server([(200, SAYS_NOON), (400, "{}")]), file.path());
    ask(model.clone(), "First.").unwrap();
    ask(model, "Second.").unwrap_err();

    let model = OpenAiChat::new(ReplayTransport::open(file.path()).unwrap(), "m");
    let error = |message| ask(model.clone(), message).unwrap_err().to_string();
    assert!(error("Third.").contains(r#"differs at "/messages/1/content""#), "{}", error("Third."));
    assert!(error("Second.").contains("HTTP 400"));
    ask(model.clone(), "First.").unwrap();
    assert!(error("First.").contains("all are used"));
}

#[test]
fn a_body_that_is_not_text_comes_back_byte_for_byte() {
    let (file, frame) = (tempfile::NamedTempFile::new().unwrap(), &[0, 0xff, 0xfe, 7][..]);
    let read = |transport: &dyn Transport| {
        let body = block_on(transport.send(Request::default())).unwrap().into_body();
        block_on(body.map(|piece| piece.unwrap().to_vec()).concat())
    };
    let server = Server(Mutex::new([(200, frame)].into()));
    assert_eq!(read(&RecordingTransport::create(server, file.path()).unwrap()), frame);
    assert_eq!(read(&ReplayTransport::open(file.path()).unwrap()), frame);
}

#[test]
fn a_damaged_or_newer_file_is_refused_by_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, why) in
        [("\n{\"version\":1", "line 2: EOF"), (r#"{"version":2}"#, "upgrade Invocant")]
    {
        fs::write(file.path(), text).unwrap();
        let error = ReplayTransport::open(file.path()).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn a_file_of_the_first_format_is_replayed() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recording-1.jsonl");
    let request = Request::post("https://example.com/v1/messages").body(r#"{"model":"m"}"#.into());
    let replay = ReplayTransport::open(path).unwrap();
    let response = block_on(replay.send(request.unwrap())).unwrap();
    assert_eq!((response.status().as_u16(), &response.headers()["retry-after"]), (529, &3.into()));
    let pieces: Vec<_> = block_on(response.into_body().map(Result::ok).collect());
    assert_eq!(pieces, [Some("Busy".into()), None]);
}
