//! Just enough of HTTP/1.1 and of Chat Completions. It writes each event by itself, with no pause.

use std::io;

use bytes::Bytes;
use invocant_benches::script::{
    ANSWER, ARGUMENTS, DESCRIPTION, SYSTEM_PROMPT, Said, Script, TOOLS, USAGE, schema,
};
use invocant_benches::wire;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

/// Under this path the server checks all of each request, which is too slow for a timed round.
pub(super) const CHECKED: &str = "/checked";

struct Replies {
    script: &'static Script,
    call: Vec<Bytes>,
    answer: Vec<Bytes>,
}

fn response(events: Vec<Bytes>) -> Vec<Bytes> {
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\
        transfer-encoding: chunked\r\n\r\n";
    let chunk =
        |event: Bytes| [format!("{:x}\r\n", event.len()).as_bytes(), &event, b"\r\n"].concat();
    let chunks = events.into_iter().chain([Bytes::new()]).map(chunk).map(Bytes::from);
    [head.into()].into_iter().chain(chunks).collect()
}

impl Replies {
    fn new(script: &'static Script) -> Self {
        let (id, name) = script.calls(1, 1).next().unwrap();
        let function = json!({"name": name, "arguments": ""});
        let start = json!({"index": 0, "id": id, "type": "function", "function": function});
        let pieces = ARGUMENTS.split_inclusive([':', ',']);
        let pieces = pieces.map(|piece| json!({"index": 0, "function": {"arguments": piece}}));
        let call = [start].into_iter().chain(pieces).map(|call| json!({"tool_calls": [call]}));
        let answer = ANSWER.split_inclusive(' ').map(|word| json!({"content": word}));
        let (call, answer) =
            (wire::events(call, "tool_calls", USAGE), wire::events(answer, "stop", USAGE));
        Self { script, call: response(call), answer: response(answer) }
    }

    fn check(&self, body: &str, messages: usize) {
        let mut said = vec![Said::System(SYSTEM_PROMPT.into())];
        said.extend(self.script.transcript().into_iter().take(messages));
        let tools = vec![(TOOLS[0].into(), DESCRIPTION.into(), schema())];
        assert_eq!(wire::read_request(body.as_bytes()), (said, tools));
    }

    async fn serve(&self, connection: TcpStream) -> io::Result<()> {
        connection.set_nodelay(true)?;
        let mut connection = BufReader::new(connection);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if connection.read_line(&mut head).await? == 0 {
                    return Ok(());
                }
            }
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.unwrap().parse().unwrap()];
            connection.read_exact(&mut body).await?;
            let body = String::from_utf8(body).unwrap();
            let has_result = body.contains(r#""tool_call_id""#);
            if head.contains(CHECKED) {
                self.check(&body, if has_result { 3 } else { 1 });
            }
            for piece in if has_result { &self.answer } else { &self.call } {
                connection.write_all(piece).await?;
            }
        }
    }
}

/// Prints its origin, then serves until its standard input is closed.
pub fn serve() -> io::Result<()> {
    std::thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
        std::process::exit(0);
    });
    let replies = &*Box::leak(Box::new(Replies::new(super::script())));
    invocant_benches::current_thread().block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(4096)?;
        println!("http://{}", listener.local_addr()?);
        loop {
            tokio::spawn(replies.serve(listener.accept().await?.0));
        }
    })
}
