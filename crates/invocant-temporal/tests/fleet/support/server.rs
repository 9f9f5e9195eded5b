//! Temporal's development server, on loopback.

use std::env;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, Url};
use tokio::process::{Child, Command};

use super::eventually;

pub struct Server {
    pub address: String,
    /// Whether it keeps its data in a file, and not in memory.
    pub is_durable: bool,
    /// The length of a history at which it tells the workflow to continue as new.
    pub max_events: Option<u32>,
    file: PathBuf,
    port: u32,
    process: Option<Child>,
}

impl Server {
    pub fn new(folder: &Path) -> Self {
        // These ports are below those of outgoing connections, so ours stays free during a restart.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let mut ports = std::iter::repeat_with(|| {
            10_000 + (process::id() * 50 + NEXT.fetch_add(1, Ordering::Relaxed)) % 10_000
        });
        let port =
            ports.find(|port| TcpListener::bind(format!("127.0.0.1:{port}")).is_ok()).unwrap();
        let (address, file) = (format!("127.0.0.1:{port}"), folder.join("temporal.db"));
        Self { address, is_durable: false, max_events: None, file, port, process: None }
    }

    pub async fn start(&mut self) {
        let mut command = Command::new(env::var("TEMPORAL").expect("run this with .ci/temporal"));
        command.args(["server", "start-dev", "--headless", "--ip=127.0.0.1", "--log-level=never"]);
        command.arg(format!("--port={}", self.port));
        command.arg("--dynamic-config-value=frontend.enableServerVersionCheck=false");
        if self.is_durable {
            command.arg("--db-filename").arg(&self.file);
        }
        if let Some(events) = self.max_events {
            command.arg(format!(
                "--dynamic-config-value=limit.historyCount.suggestContinueAsNew={events}"
            ));
        }
        command
            .env("TEMPORAL_VERSION_CHECK_DISABLED", "true")
            .stdout(Stdio::null())
            .kill_on_drop(true);
        let process = self.process.insert(command.spawn().unwrap());
        eventually("the server's start", async || {
            // It picks its other ports itself, and ends if another process takes one first.
            if process.try_wait().unwrap().is_some() {
                *process = command.spawn().unwrap();
            }
            let client = try_connect(&self.address).await?;
            client.count_workflows("", Default::default()).await.ok()
        })
        .await;
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }
}

async fn try_connect(address: &str) -> Option<Client> {
    let url = Url::parse(&format!("http://{address}")).unwrap();
    // The default identity has the machine's name, which does not belong in a fixture.
    let options = ConnectionOptions::new(url).identity("test").build();
    Client::new(Connection::connect(options).await.ok()?, ClientOptions::new("default").build())
        .ok()
}

pub async fn connect(address: &str) -> Client {
    eventually("a connection", async || try_connect(address).await).await
}
