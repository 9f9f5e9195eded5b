//! A server on loopback that stands in for a provider, and the ways to point an example at one.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use serde_json::Value;

/// Each provider, a current model of its vendor, the variable for its URL, and that URL's path.
pub const PROVIDERS: [(&str, &str, &str, &str); 5] = [
    ("openai-chat", "gpt-5.5", "OPENAI_BASE_URL", "/v1"),
    ("openai-responses", "gpt-6.2-sol", "OPENAI_BASE_URL", "/v1"),
    ("anthropic", "claude-sonnet-5-6", "ANTHROPIC_BASE_URL", "/v1"),
    ("gemini", "gemini-3.8-flash", "GOOGLE_GEMINI_BASE_URL", ""),
    ("bedrock", "global.anthropic.claude-sonnet-5-6", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ""),
];

/// Gives every request one answer. Returns its base URL, and each request's head and body.
pub fn mock(status: u16, answer: Value) -> (String, Receiver<(String, Value)>) {
    mock_with(status, move || answer.clone())
}

/// The same, with an answer of its own for each request.
pub fn mock_with(
    status: u16,
    mut answer: impl FnMut() -> Value + Send + 'static,
) -> (String, Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let (sender, requests) = channel();
    thread::spawn(move || {
        for socket in listener.incoming() {
            let mut socket = BufReader::new(socket.unwrap());
            let lines = socket.by_ref().lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            // A cancelled call may leave at any point.
            _ = socket.read_exact(&mut body);
            _ = sender.send((head.join("\n"), serde_json::from_slice(&body).unwrap_or_default()));
            let headers = "content-type: application/json\r\nconnection: close";
            _ = write!(socket.get_mut(), "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{}", answer());
        }
    });
    (url, requests)
}
