//! A client of `service`. It speaks HTTP/1.0, whose bodies have no chunks to decode.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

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

    /// Starts a call, and returns its path.
    pub fn call(&self, token: &str, session: &str, message: &str) -> String {
        let body = json!({ "session": session, "message": message });
        let (status, call) = self.request(token, "POST /calls", body);
        assert_eq!(status, 201);
        format!("/calls/{}", call["id"].as_str().unwrap())
    }

    pub fn events(&self, token: &str, call: &str) -> impl Iterator<Item = Value> + use<> {
        let (status, socket) = self.open(token, &format!("GET {call}/events"), &Value::Null);
        assert_eq!(status, 200);
        // Keep-alives would hold off the read timeout for ever. There is one every 15 s.
        let mut keep_alives = 0;
        socket.lines().map(Result::unwrap).filter_map(move |line| {
            keep_alives += u64::from(line.starts_with(':'));
            assert!(keep_alives * 15 < PATIENCE.as_secs(), "the call hangs");
            Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap())
        })
    }

    /// Starts a call that waits, and returns its path and the rest of its events.
    pub fn waiting(
        &self,
        token: &str,
        session: &str,
    ) -> (String, impl Iterator<Item = Value> + use<>) {
        let call = self.call(token, session, "/wait");
        let mut events = self.events(token, &call);
        events.find(|event| event["type"] == "text").unwrap();
        (call, events)
    }

    /// Runs a call, and returns its last event.
    pub fn ask(&self, token: &str, session: &str, message: &str) -> Value {
        self.events(token, &self.call(token, session, message)).last().unwrap()
    }

    pub fn status(&self, token: &str, call: &str) -> Value {
        self.request(token, &format!("GET {call}"), Value::Null).1["status"].take()
    }

    pub fn steer(&self, token: &str, call: &str, message: &str) -> u16 {
        self.request(token, &format!("POST {call}/steer"), json!({ "message": message })).0
    }

    pub fn cancel(&self, token: &str, call: &str) -> u16 {
        self.request(token, &format!("POST {call}/cancel"), Value::Null).0
    }
}
