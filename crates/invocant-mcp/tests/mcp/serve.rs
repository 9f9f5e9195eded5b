//! The mock as a child process, which is this test binary again, and as an HTTP server.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use crate::mock::{Mock, Output, text_of};

/// Further settings: `stubborn` outlives its input, `launcher` has a child, `broken` exits, and
/// `farewell` writes to both outputs as it ends.
pub(crate) fn command(settings: Value) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "serve::as_a_child", "--ignored", "--nocapture"]);
    command.env("MOCK_SETTINGS", settings.to_string());
    command
}

#[test]
#[ignore = "the mock server, which other tests start"]
fn as_a_child() {
    let settings: Value = std::env::var("MOCK_SETTINGS").unwrap().parse().unwrap();
    // The harness has printed to standard output, as careless servers do. End its line.
    writeln!(std::io::stdout()).unwrap();
    if settings["broken"] == true {
        std::process::exit(7);
    }
    let _child = (settings["launcher"] == true).then(|| Command::new("sleep").arg("900").spawn());
    let mock = Mock::new(settings.clone());
    let output: Output =
        Arc::new(|message| drop(writeln!(std::io::stdout(), "{}", text_of(message))));
    for line in std::io::stdin().lines() {
        let (mock, output) = (mock.clone(), output.clone());
        thread::spawn(move || mock.handle(&line.unwrap().parse().unwrap(), &output));
    }
    if settings["stubborn"] == true {
        thread::sleep(std::time::Duration::from_secs(900));
    }
    if settings["farewell"] == true && writeln!(std::io::stdout(), "bye").is_ok() {
        write!(std::io::stderr(), "input closed").unwrap();
    }
    std::process::exit(0);
}

/// Further settings: `raw` is the answer to every request, `json` answers without a stream,
/// `session` is the one session id that is known, `unknown_session` is the answer to another,
/// `sessionless` gives out none, `tokens` are the only ones accepted, and `routes` has the answers
/// to paths outside MCP. A request whose body has the text `spent` gets `invalid_grant`.
pub(crate) struct Http {
    pub(crate) url: String,
    pub(crate) mock: Arc<Mock>,
    /// Each request's headers, with its first line under `""` and its body under `"body"`.
    pub(crate) requests: Arc<Mutex<Vec<BTreeMap<String, String>>>>,
    streams: Arc<Mutex<Vec<TcpStream>>>,
}

impl Http {
    pub(crate) fn start(settings: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let (requests, streams) = Default::default();
        let http = Self { url, mock: Mock::new(settings), requests, streams };
        let (mock, requests) = (http.mock.clone(), http.requests.clone());
        let streams = Arc::downgrade(&http.streams);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(streams) = streams.upgrade() else { continue };
                streams.lock().unwrap().push(stream.try_clone().unwrap());
                let (mock, requests) = (mock.clone(), requests.clone());
                thread::spawn(move || {
                    drop(answer(&stream, &mock, &requests));
                    drop(stream.shutdown(Shutdown::Both));
                });
            }
        });
        http
    }

    pub(crate) fn set(&self, setting: &str, value: Value) {
        self.mock.state.lock().unwrap().settings[setting] = value;
    }

    /// The requests whose first line or body has `text`.
    pub(crate) fn requests_with(&self, text: &str) -> Vec<BTreeMap<String, String>> {
        let mut requests = self.requests.lock().unwrap().clone();
        requests.retain(|head| {
            head.get("").is_some_and(|it| it.contains(text)) || head["body"].contains(text)
        });
        requests
    }
}

/// From here on it hangs up on everyone. It keeps its port, so that no other test's server gets it.
impl Drop for Http {
    fn drop(&mut self) {
        for stream in self.streams.lock().unwrap().iter() {
            drop(stream.shutdown(Shutdown::Both));
        }
    }
}

fn answer(
    mut stream: &TcpStream,
    mock: &Mock,
    requests: &Mutex<Vec<BTreeMap<String, String>>>,
) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let mut head = BTreeMap::from_iter(lines.map(|line| {
        let (name, value) = line.split_once(": ").unwrap_or(("", &line));
        (name.to_lowercase(), value.to_owned())
    }));
    let mut body = vec![0; head.get("content-length").map_or(0, |size| size.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let first = head.get("").cloned().unwrap_or_default();
    head.insert("body".to_owned(), String::from_utf8_lossy(&body).into_owned());
    requests.lock().unwrap().push(head.clone());

    let settings = mock.state.lock().unwrap().settings.clone();
    let session = settings["session"].as_str().unwrap_or("s1");
    let token = head.get("authorization").and_then(|it| it.strip_prefix("Bearer "));
    let path = first.split([' ', '?']).nth(1).unwrap_or_default();
    // As a proxy it is asked for whole URLs, and answers for itself.
    let path = path.strip_prefix("http://").map_or(path, |it| &it[it.find('/').unwrap()..]);
    let raw = if settings["spent"].as_str().is_some_and(|it| head["body"].contains(it)) {
        Some("400 No\r\ncontent-type: application/json|{\"error\": \"invalid_grant\"}")
    } else if settings["routes"].is_object() && path != "/mcp" {
        settings["routes"][path].as_str().or(Some("404 No|"))
    } else if settings["tokens"].as_array().is_some_and(|it| !it.contains(&token.into())) {
        Some("401 No\r\nwww-authenticate: Bearer|")
    } else if head.get("mcp-session-id").is_some_and(|id| id != session) {
        settings["unknown_session"].as_str()
    } else {
        settings["raw"].as_str()
    };
    let mut start = |status: &str| write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n");
    if let Some((head, body)) = raw.and_then(|raw| raw.split_once('|')) {
        start(head)?;
        return stream.write_all(body.as_bytes());
    } else if first.starts_with("POST /moved") {
        return start("307 Moved\r\nlocation: /mcp");
    } else if !first.starts_with("POST") {
        return start("405 No");
    }
    let message: Value = serde_json::from_slice(&body)?;
    let (kind, before, after) = match settings["json"] == true {
        true => ("application/json", "", ""),
        false => ("text/event-stream", "data: ", "\n\n"),
    };
    match message["id"].is_null() || message["method"].is_null() {
        true => start("202 Accepted")?,
        false if settings["sessionless"] == true => {
            start(&format!("200 OK\r\ncontent-type: {kind}"))?
        }
        false => start(&format!("200 OK\r\nmcp-session-id: {session}\r\ncontent-type: {kind}"))?,
    }
    let writer = stream.try_clone()?;
    let output: Output = Arc::new(move |message| {
        drop((&writer).write_all(format!("{before}{}{after}", text_of(message)).as_bytes()));
    });
    mock.handle(&message, &output);
    Ok(())
}
