use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;

use crate::request::Request;
use crate::script::answer;

type Log = Mutex<Vec<Result<(String, Request), String>>>;

/// The scripted model on a port of its own, for as long as the process runs.
pub struct Loopback {
    /// Such as `http://127.0.0.1:4000`.
    pub origin: String,
    log: Arc<Log>,
}

impl Loopback {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server =
            Self { origin: format!("http://{}", listener.local_addr()?), log: Arc::default() };
        let log = server.log.clone();
        // A cancelled call may leave at any point, which is no failure.
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|socket| _ = serve(socket, &log))
        });
        Ok(server)
    }

    /// Takes each request so far, with its head.
    ///
    /// # Panics
    ///
    /// If one was refused, even if its client got over that.
    pub fn take_requests(&self) -> Vec<(String, Request)> {
        self.log
            .lock()
            .unwrap()
            .drain(..)
            .map(|request| request.unwrap_or_else(|rule| panic!("refused: {rule}")))
            .collect()
    }
}

fn serve(socket: TcpStream, log: &Log) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    let lines = socket.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)?];
    socket.read_exact(&mut body)?;

    let request = Request::parse(head[0].split(' ').nth(1).unwrap_or_default(), &body);
    let request = request.and_then(|request| request.check().map(|()| request));
    let (status, reply) = match &request {
        Ok(request) => (200, answer(request).render(request.protocol, request.streams)),
        Err(rule) => (400, json!({"error": {"message": rule}}).to_string().into_bytes()),
    };
    log.lock().unwrap().push(request.map(|request| (head.join("\n"), request)));
    write!(
        socket.get_mut(),
        "HTTP/1.1 {status} X\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        reply.len()
    )?;
    socket.get_mut().write_all(&reply)
}
