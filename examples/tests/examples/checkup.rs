//! `checkup`, against servers on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::{env, fs, thread};

use invocant_strict_mock::{Loopback, Protocol, Request, Said, answer, frame};
use serde_json::{Value, json};

use crate::mock::{PROVIDERS, mock};
use crate::process::{Ended, Process, example};

const KEY: &str = "secret-key-1234";

fn checkup(model: &str, url: &str, flags: &[&str]) -> Ended {
    let mut command = example("checkup", &[model, "--base-url", url]);
    let keys =
        ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"];
    Process::start(command.args(flags).envs(keys.map(|name| (name, KEY)))).finish()
}

/// The column of results.
fn results(ended: &Ended) -> Vec<&str> {
    let rows = ended.stdout.lines().skip(3).take_while(|line| !line.is_empty());
    rows.filter_map(|row| row.split_whitespace().nth(1)).collect()
}

/// The strict mock, with a model that gives the right answers to a request that has all they need.
fn able_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().flatten().for_each(serve));
    origin
}

fn serve(socket: TcpStream) {
    let mut socket = BufReader::new(socket);
    let lines = socket.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    socket.read_exact(&mut body).unwrap();
    let request = Request::parse(head[0].split(' ').nth(1).unwrap(), &body).unwrap();
    request.check().unwrap();
    let mut reply = able_answer(&request).render(request.protocol, request.streams);
    // This model caches only the longer of the two prompts.
    if ["Good night.", "Rule 400"].iter().all(|text| request.body.to_string().contains(text)) {
        reply = with_cache_hit(reply, request.protocol);
    }
    let head =
        format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", reply.len());
    // A cancelled call may leave at any point.
    _ = socket.get_mut().write_all(&[head.as_bytes(), &reply].concat());
}

fn able_answer(request: &Request) -> Said {
    let (mut said, body) = (answer(request), request.body.to_string());
    for (_, _, arguments) in &mut said.calls {
        *arguments = json!({ "city": "Oslo" });
    }
    // These are how a PNG and a PDF start in base64.
    let known = [("iVBORw0K", "Red."), ("JVBERi0", "A walrus."), ("Norway", r#"{"city":"Oslo"}"#)];
    if let Some((_, text)) = known.iter().find(|(sign, _)| body.contains(sign)) {
        said.text = (*text).to_owned();
    }
    said
}

/// A streamed `reply`, which says that most of its input was cached.
fn with_cache_hit(reply: Vec<u8>, protocol: Protocol) -> Vec<u8> {
    let (count, cached) = match protocol {
        Protocol::Chat => ("prompt_tokens", r#""prompt_tokens_details":{"cached_tokens":9}"#),
        Protocol::Responses => ("input_tokens", r#""input_tokens_details":{"cached_tokens":9}"#),
        Protocol::Messages => ("input_tokens", r#""cache_read_input_tokens":90"#),
        Protocol::Gemini => ("promptTokenCount", r#""cachedContentTokenCount":9"#),
        Protocol::Converse => {
            let usage = |cached: Value| {
                let mut usage = json!({ "inputTokens": 10, "outputTokens": 5 });
                usage.as_object_mut().unwrap().extend(cached.as_object().cloned().unwrap());
                let headers = [(":message-type", "event"), (":event-type", "metadata")];
                frame(&headers, &json!({ "usage": usage }))
            };
            let start = reply.strip_suffix(&usage(json!({}))[..]).unwrap();
            return [start, &usage(json!({ "cacheReadInputTokens": 90 }))].concat();
        }
    };
    let count = format!("\"{count}\":10");
    String::from_utf8(reply).unwrap().replace(&count, &format!("{cached},{count}")).into()
}

#[test]
fn every_check_works_on_every_protocol_and_the_recording_has_no_key() {
    let (origin, folder) = (able_server(), tempfile::tempdir().unwrap());
    let file = folder.path().join("report.jsonl");
    for (provider, model, _, path) in PROVIDERS {
        let (model, url) = (format!("{provider}/{model}"), format!("{origin}{path}"));
        let ended = checkup(&model, &url, &["--record", file.to_str().unwrap()]);
        let mut expected = ["works"; 8];
        if provider == "openai-chat" {
            // OpenAI shows no reasoning on this protocol.
            expected[2] = "unsure";
        }
        assert_eq!((results(&ended), ended.code), (expected.into(), 0), "{}", ended.stdout);
        assert!(ended.stdout.contains("cap of 60000") && ended.stdout.contains("in 14 requests"));
        let recording = fs::read_to_string(&file).unwrap();
        assert!(recording.lines().count() == 14 && !recording.contains(KEY), "{recording}");
    }
}

#[test]
fn a_model_that_misses_the_point_passes_no_check_that_needs_it() {
    let server = Loopback::start().unwrap();
    let ended = checkup("openai-chat/gpt-5.5", &format!("{}/v1", server.origin), &[]);
    let expected = ["works", "unsure", "unsure", "unsure", "unsure", "unsure", "works", "unsure"];
    assert_eq!((results(&ended), ended.code), (expected.into(), 0), "{}", ended.stdout);
}

#[test]
fn a_refused_key_is_tried_once_and_shown_nowhere() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.jsonl");
    let (url, requests) = mock(401, json!({ "error": { "message": format!("bad key {KEY}") } }));
    let ended = checkup("openai/gpt-5.5", &url, &["--record", file.to_str().unwrap()]);
    assert_eq!((&results(&ended)[..2], ended.code), (&["FAILED", "skipped"][..], 1));
    let recording = fs::read_to_string(&file).unwrap();
    assert!(recording.contains("bad key") && !format!("{recording}{ended:?}").contains(KEY));
    assert_eq!(requests.try_iter().count(), 1);
}

#[test]
fn no_request_is_sent_that_might_pass_the_cap() {
    let choice = json!({ "message": { "content": "Hello." }, "finish_reason": "stop" });
    let usage = json!({ "prompt_tokens": 11_000, "completion_tokens": 4000 });
    let (url, requests) = mock(200, json!({ "choices": [choice], "usage": usage }));
    let ended = checkup("openai-chat/gpt-5.5", &url, &["--cap", "40000"]);
    assert_eq!((&results(&ended)[2..], ended.code), (&["skipped"; 6][..], 1));
    assert!(ended.stdout.contains("Spent 30000 tokens") && requests.try_iter().count() == 2);
}

#[test]
#[ignore = "needs the model server in MODEL_SERVER"]
fn a_real_model_streams_calls_a_tool_stops_and_hits_its_cache() {
    let url = env::var("MODEL_SERVER").expect("MODEL_SERVER is not set") + "/v1";
    let ended = checkup("llama.cpp/smollm2-135m", &url, &[]);
    // This model neither reasons nor sees.
    let expected = ["works", "works", "unsure", "works", "unsure", "unsure", "works", "works"];
    assert_eq!((results(&ended), ended.code), (expected.into(), 0), "{}", ended.stdout);
}
