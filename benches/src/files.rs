//! One more message to a stored session whose files go with each request, on Chat Completions.

use invocant_core::message::File;
use invocant_core::{Agent, Content, Invocation, Runtime};
use invocant_providers::OpenAiChat;
use invocant_sqlite::SqliteStore;
use invocant_tokio::TokioExecutor;
use tempfile::TempDir;

use crate::script::ANSWER;
use crate::wire::{BASE_URL, KEY, MODEL, Server};
use crate::{Case, Workload, current_thread};

const PDFS: u8 = 5;
const PDF_BYTES: usize = 3_000_000;
/// The size of all the files in a request, which has them in base64.
pub const SENT_BYTES: usize = PDFS as usize * PDF_BYTES / 3 * 4;

/// The workload `five-pdfs`.
pub fn case() -> Case {
    Case::new("invocant", "five-pdfs", Pdfs::new)
}

struct Pdfs {
    runtime: Runtime,
    server: &'static Server,
    tokio: tokio::runtime::Runtime,
    _folder: TempDir,
}

impl Pdfs {
    fn new() -> Self {
        let (server, tokio, folder) =
            (Server::saying(&[ANSWER]), current_thread(), TempDir::new().unwrap());
        let model = OpenAiChat::new(server, MODEL).api_key(KEY).base_url(BASE_URL).unwrap();
        let runtime = tokio.block_on(async {
            let store = SqliteStore::open(folder.path().join("sessions.db")).await.unwrap();
            let runtime = Runtime::builder().executor(TokioExecutor::current()).history(store);
            runtime.agent(Agent::builder("shop", model).build().unwrap()).build().unwrap()
        });
        let this = Self { runtime, server, tokio, _folder: folder };
        for number in 0..PDFS {
            let file = File::new("application/pdf", vec![number; PDF_BYTES]);
            this.send(Content::from("Read this.").with_file(file, None));
        }
        this
    }

    fn send(&self, message: Content) {
        let call = self.runtime.invoke(Invocation::new("shop", message).session_id("ada"));
        self.tokio.block_on(call).unwrap();
    }
}

impl Workload for Pdfs {
    fn run(&mut self, times: usize) {
        (0..times).for_each(|_| self.send("Thanks.".into()));
    }

    fn check(&mut self) {
        self.run(1);
        assert!(self.server.request_bytes() > SENT_BYTES);
    }
}
