//! A server and a proxy on loopback, on plain threads.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use invocant_providers::TransportOptions;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Identity {
    pub(crate) root: String,
    config: Arc<ServerConfig>,
}

impl Identity {
    pub(crate) fn new(host: &str) -> Self {
        let mut root = rcgen::CertificateParams::default();
        root.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        root.distinguished_name.push(rcgen::DnType::CommonName, "Test root");
        let root =
            rcgen::CertifiedIssuer::self_signed(root, rcgen::KeyPair::generate().unwrap()).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let leaf = rcgen::CertificateParams::new([host.to_owned()])
            .unwrap()
            .signed_by(&key, &root)
            .unwrap();
        #[allow(deprecated)]
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(
                    vec![leaf.der().clone()],
                    PrivateKeyDer::Pkcs8(key.serialize_der().into()),
                )
                .unwrap();
        Self { root: root.pem(), config: config.into() }
    }
}

pub(crate) static LOOPBACK: LazyLock<Identity> = LazyLock::new(|| Identity::new("127.0.0.1"));

/// Trusts [`LOOPBACK`], and ignores the machine's proxy.
pub(crate) fn trusting() -> TransportOptions {
    TransportOptions::new().add_root_certificates(&LOOPBACK.root).unwrap().no_proxy()
}

#[derive(Debug, PartialEq)]
pub(crate) enum Seen {
    /// The connection's number, and the request's head in lower case.
    Request(usize, String),
    Closed(usize),
}

pub(crate) struct Server {
    pub(crate) origin: String,
    seen: Receiver<Seen>,
}

trait Socket: Read + Write {}

impl<T: Read + Write> Socket for T {}

impl Server {
    /// `respond` writes what it likes to each request. An error from it closes the connection.
    pub(crate) fn start(
        tls: Option<&Identity>,
        respond: impl Fn(&mut dyn Write) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let config = tls.map(|identity| identity.config.clone());
        Self::listen(if tls.is_some() { "https" } else { "http" }, move |tcp, report| {
            let socket: Box<dyn Socket> = match config.clone() {
                Some(config) => {
                    Box::new(StreamOwned::new(ServerConnection::new(config).unwrap(), tcp))
                }
                None => Box::new(tcp),
            };
            let mut socket = BufReader::new(socket);
            loop {
                let head = read_head(&mut socket)?;
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
                let length = length.map_or(0, |length| length.parse().unwrap());
                socket.read_exact(&mut vec![0; length])?;
                report(head);
                respond(socket.get_mut())?;
                socket.get_mut().flush()?;
            }
        })
    }

    /// A proxy that tunnels to `target`, and nowhere else.
    pub(crate) fn tunnel_to(target: &Self) -> Self {
        let target = target.address().to_owned();
        Self::listen("http", move |mut client, report| {
            report(read_head(&mut BufReader::new(&client))?);
            let mut server = TcpStream::connect(&target)?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(&mut client, &mut server)?;
            server.shutdown(Shutdown::Both)
        })
    }

    fn listen(
        scheme: &str,
        serve: impl Fn(TcpStream, &dyn Fn(String)) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("{scheme}://{}", listener.local_addr().unwrap());
        let (sender, seen) = channel();
        thread::spawn(move || {
            for (number, tcp) in listener.incoming().flatten().enumerate() {
                let (serve, sender) = (serve.clone(), sender.clone());
                thread::spawn(move || {
                    _ = tcp.set_nodelay(true);
                    _ = serve(tcp, &|head| _ = sender.send(Seen::Request(number, head)));
                    _ = sender.send(Seen::Closed(number));
                });
            }
        });
        Self { origin, seen }
    }

    pub(crate) fn address(&self) -> &str {
        self.origin.split_once("//").unwrap().1
    }

    pub(crate) fn next(&self) -> Seen {
        self.seen.recv_timeout(PATIENCE).expect("the server saw nothing more")
    }

    pub(crate) fn next_request(&self) -> (usize, String) {
        loop {
            if let Seen::Request(connection, head) = self.next() {
                return (connection, head);
            }
        }
    }

    pub(crate) fn has_had_no_request(&self) -> bool {
        self.seen.try_iter().all(|seen| matches!(seen, Seen::Closed(_)))
    }
}

fn read_head(socket: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if socket.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head.to_lowercase())
}

pub(crate) fn start_stream(out: &mut dyn Write) -> io::Result<()> {
    out.write_all(
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
    )
}

/// An empty chunk ends the body.
pub(crate) fn chunk(out: &mut dyn Write, text: &str) -> io::Result<()> {
    out.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes())?;
    out.flush()
}
