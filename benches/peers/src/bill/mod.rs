//! The token bill of the other libraries, each on its own Chat Completions client.

mod rig;
mod yoagent;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use invocant_benches::bill::{Provider, Table};

/// Measures every side, and gives a Markdown table.
pub fn table() -> String {
    let mut table = Table::of_invocant();
    for (title, way) in [
        ("Rig: `TokenBudget`", rig::Way::Budget),
        ("Rig: `CompactionPolicy`", rig::Way::Compaction),
    ] {
        table.add(title, None, |provider| rig::Session::new(serve(provider), way));
    }
    table.add("yoagent: `ContextConfig`", None, |provider| yoagent::Session::new(serve(provider)));
    table.markdown().to_owned()
}

/// Puts the provider on loopback, since yoagent takes no other transport. Gives the base URL.
fn serve(provider: Arc<Provider>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    thread::spawn(move || {
        listener.incoming().try_for_each(|connection| answer(&provider, connection?)).unwrap();
    });
    url
}

fn answer(provider: &Provider, connection: TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(&connection);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
    let mut body = vec![0; length.unwrap()];
    reader.read_exact(&mut body)?;
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";
    (&connection).write_all(&[head.as_bytes(), &provider.answer(&body)].concat())
}
