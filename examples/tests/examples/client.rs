//! A client of `service`. It speaks HTTP/1.0, whose bodies have no chunks to decode.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::process::{PATIENCE, Process, example};

pub const ALICE: &str = "token-of-alice-0123";
pub const BOB: &str = "token-of-bob-456789";

pub fn command(arguments: &[&str]) -> Command {
    let mut command = example("service", &["--listen", "127.0.0.1:0"]);
    command.args(arguments).env("TENANTS", format!("alice:{ALICE},bob:{BOB}"));
    command
}

pub struct Service {
    pub process: Process,
    address: String,
    _directory: tempfile::TempDir,
}

impl Service {
    pub fn start(command: &mut Command) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut process = Process::start(command.current_dir(&directory));
        process.stderr.wait_for("listening on http://");
        let address = process.stderr.wait_for("\n");
        Self { process, address, _directory: directory }
    }

    fn open(&self, token: &str, route: &str, body: &Value) -> (u16, BufReader<TcpStream>) {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let headers = format!("authorization: Bearer {token}\r\ncontent-type: application/json");
        let length = body.len();
        let request =
            format!("{route} HTTP/1.0\r\n{headers}\r\ncontent-length: {length}\r\n\r\n{body}");
        socket.write_all(request.as_bytes()).unwrap();
        let mut socket = BufReader::new(socket);
        let lines = socket.by_ref().lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        (head[0].split(' ').nth(1).unwrap().parse().unwrap(), socket)
    }

    /// The status, and the body if it is JSON.
    pub fn request(&self, token: &str, route: &str, body: Value) -> (u16, Value) {
        let (status, socket) = self.open(token, route, &body);
        let mut values = serde_json::Deserializer::from_reader(socket).into_iter();
        (status, values.next().and_then(Result::ok).unwrap_or_default())
    }

    /// The whole body, whatever the status.
    pub fn text(&self, token: &str, route: &str, body: Value) -> String {
        std::io::read_to_string(self.open(token, route, &body).1).unwrap()
    }

    /// The chunks of one of the AI SDK's streams.
    pub fn chunks(
        &self,
        token: &str,
        route: &str,
        body: Value,
    ) -> impl Iterator<Item = Value> + use<> {
        let (status, socket) = self.open(token, route, &body);
        assert_eq!(status, 200);
        // Keep-alives would hold off the read timeout for ever. There is one every 15 s.
        let mut keep_alives = 0;
        socket.lines().map(Result::unwrap).filter_map(move |line| {
            keep_alives += u64::from(line.starts_with(':'));
            assert!(keep_alives * 15 < PATIENCE.as_secs(), "the call hangs");
            let data = line.strip_prefix("data: ").filter(|data| *data != "[DONE]")?;
            Some(serde_json::from_str(data).unwrap())
        })
    }

    pub fn send(&self, token: &str, chat: &str, text: &str) -> impl Iterator<Item = Value> + use<> {
        self.chunks(token, "POST /ai-sdk", posted(chat, text))
    }

    pub fn watch(&self, token: &str, chat: &str) -> impl Iterator<Item = Value> + use<> {
        self.chunks(token, &format!("GET /ai-sdk/{chat}/stream"), Value::Null)
    }

    /// Sends `/wait` or `/stall`, and returns the rest of the chunks once the model has begun.
    pub fn begun(
        &self,
        token: &str,
        chat: &str,
        text: &str,
    ) -> impl Iterator<Item = Value> + use<> {
        let mut chunks = self.send(token, chat, text);
        chunks.find(|chunk| chunk["type"] == "text-delta").unwrap();
        chunks
    }

    pub fn ask(&self, token: &str, chat: &str, text: &str) -> String {
        answer(self.send(token, chat, text))
    }

    pub fn steer(&self, token: &str, chat: &str, message: &str) -> u16 {
        self.request(token, &format!("POST /chats/{chat}/steer"), json!({ "message": message })).0
    }

    pub fn cancel(&self, token: &str, chat: &str) -> u16 {
        self.request(token, &format!("POST /chats/{chat}/cancel"), Value::Null).0
    }
}

/// What the AI SDK posts for a new message.
pub fn posted(chat: &str, text: &str) -> Value {
    static SENT: AtomicUsize = AtomicUsize::new(0);
    let id = format!("m{}", SENT.fetch_add(1, Ordering::Relaxed));
    let parts = [json!({ "type": "text", "text": text })];
    json!({ "id": chat, "messages": [{ "id": id, "role": "user", "parts": parts }] })
}

/// The text of the stream's last step.
pub fn answer(chunks: impl IntoIterator<Item = Value>) -> String {
    chunks.into_iter().fold(String::new(), |text, chunk| match chunk["type"].as_str() {
        Some("start-step") => String::new(),
        Some("text-delta") => text + chunk["delta"].as_str().unwrap(),
        _ => text,
    })
}

pub fn is_handed_over(chunks: impl IntoIterator<Item = Value>) -> bool {
    let last = chunks.into_iter().last().unwrap();
    last["errorText"] == "The server is shutting down. Try again in a moment."
}

pub fn is_cancelled(chunks: impl IntoIterator<Item = Value>) -> bool {
    chunks.into_iter().filter(|chunk| chunk["type"] == "abort").count() == 1
}
