//! A proxy on loopback to the test's own server, which can lose what passes through it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::Database;

#[derive(Default)]
pub(super) struct Faults {
    /// Drops every byte and closes nothing.
    pub(super) is_silent: AtomicBool,
    /// The next request with this text reaches the server, and its connection then closes.
    pub(super) lose_answer_to: Mutex<Option<&'static str>>,
    pub(super) lost_answers: AtomicUsize,
    /// How many requests have come, and how many bytes have passed either way.
    pub(super) requests: AtomicUsize,
    pub(super) bytes: AtomicUsize,
    /// Says no to TLS in the server's place.
    pub(super) refuses_tls: AtomicBool,
}

/// Gives a URL through the proxy, without parameters.
pub(super) fn start(database: &Database) -> (String, Arc<Faults>) {
    let (login, rest) = database.location.split('?').next().unwrap().split_once('@').unwrap();
    let (server, name) = rest.split_once('/').unwrap();
    let (listener, faults) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Faults>::default());
    let url = format!("{login}@{}/{name}", listener.local_addr().unwrap());
    let (server, shared) = (server.to_owned(), faults.clone());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            serve(client, TcpStream::connect(&server).unwrap(), shared.clone());
        }
    });
    (url, faults)
}

fn serve(client: TcpStream, server: TcpStream, faults: Arc<Faults>) {
    const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
    let (client, server, is_doomed) =
        (Arc::new(client), Arc::new(server), Arc::new(AtomicBool::new(false)));
    for (from, to, is_request) in [(client.clone(), server.clone(), true), (server, client, false)]
    {
        let (faults, is_doomed) = (faults.clone(), is_doomed.clone());
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let mut buffer = vec![0; 65_536];
            while let Ok(length @ 1..) = (&*from).read(&mut buffer) {
                let bytes = &buffer[..length];
                faults.requests.fetch_add(is_request.into(), SeqCst);
                faults.bytes.fetch_add(length, SeqCst);
                let is_in = |text: &mut &str| String::from_utf8_lossy(bytes).contains(*text);
                if is_request && faults.lose_answer_to.lock().unwrap().take_if(is_in).is_some() {
                    is_doomed.store(true, SeqCst);
                }
                if !is_request && is_doomed.load(SeqCst) {
                    // ReadyForQuery follows the commit.
                    if bytes.ends_with(b"Z\0\0\0\x05I") {
                        faults.lost_answers.fetch_add(1, SeqCst);
                        break;
                    }
                } else if bytes == TLS_REQUEST && faults.refuses_tls.load(SeqCst) {
                    drop((&*from).write_all(b"N"));
                } else if !faults.is_silent.load(SeqCst) {
                    drop((&*to).write_all(bytes));
                }
            }
            drop(to.shutdown(Shutdown::Both));
        });
    }
}
