use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use bytes::Bytes;
use http::{Request, Response};
use invocant_core::*;
use invocant_providers::{HttpModel, ResponseBody, Transport};
use invocant_strict_mock as strict;

/// The model's server. It answers from memory, so no vendor's URL is ever opened.
#[derive(Clone, Default)]
pub(crate) struct Vendor(Arc<Mutex<Vec<Request<Bytes>>>>);

impl Transport for Vendor {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let parsed = strict::Request::parse(&request.uri().to_string(), request.body()).unwrap();
        parsed.check().unwrap();
        self.0.lock().unwrap().push(request);
        let body = Bytes::from(strict::answer(&parsed).render(parsed.protocol, parsed.streams));
        Box::pin(async { Ok(Response::new(body.into())) })
    }
}

/// A model that is made from one string and the environment.
pub(crate) struct Asked {
    vendor: Vendor,
    pub(crate) model: HttpModel,
}

impl Asked {
    pub(crate) fn new(name: &str) -> Self {
        let vendor = Vendor::default();
        Self { model: invocant_providers::model(vendor.clone(), name).unwrap(), vendor }
    }

    /// Makes three calls at once, and gives the URL and the headers of the last request.
    pub(crate) fn ask(&self) -> Result<String, ModelError> {
        let agent = Agent::builder("a", self.model.clone()).max_retries(0).build().unwrap();
        let runtime = Runtime::builder().agent(agent).build().unwrap();
        let calls = (0..3).map(|_| runtime.invoke(Invocation::new("a", "Go.")));
        for result in futures::executor::block_on(futures::future::join_all(calls)) {
            result.map_err(|error| {
                error.model_error().unwrap_or_else(|| panic!("{error}")).clone()
            })?;
        }
        let request = self.vendor.0.lock().unwrap().pop().unwrap();
        let headers = request.headers().iter();
        let headers = headers.map(|(name, value)| format!("\n{name}: {}", value.to_str().unwrap()));
        Ok(request.uri().to_string() + &String::from_iter(headers))
    }
}

/// A server that issues credentials. It starts in the parent process, and the child gets its address.
///
/// `answer` gets how many requests came before, and the whole request.
pub(crate) fn issuer(answer: impl Fn(usize, &str) -> (u16, String) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for (number, socket) in listener.incoming().flatten().enumerate() {
            let mut socket = BufReader::new(socket);
            let lines = socket.by_ref().lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            socket.read_exact(&mut body).unwrap();
            let (status, body) =
                answer(number, &(head.join("\n") + &String::from_utf8_lossy(&body)));
            let length = body.len();
            _ = write!(
                socket.get_mut(),
                "HTTP/1.1 {status} X\r\nmetadata-flavor: Google\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
            );
        }
    });
    address
}

/// A new home for this test, with these files in it.
pub(crate) fn home(files: &[(&str, &str)]) -> String {
    let test = thread::current().name().unwrap().replace(':', "-");
    let home = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(test);
    _ = fs::remove_dir_all(&home);
    fs::create_dir_all(&home).unwrap();
    for (name, text) in files {
        fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
        fs::write(home.join(name), text).unwrap();
    }
    home.to_str().unwrap().to_owned()
}
