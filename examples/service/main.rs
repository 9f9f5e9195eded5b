//! An axum service with many tenants. `cargo run --example service`, then open the page.

mod agent;
mod chats;
mod overview;
mod routes;
mod tenants;

use std::env::{self, VarError};
use std::future::ready;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use clap::Parser;
use invocant::executor::TokioExecutor;
use invocant::providers::TokioTransport;
use invocant::store::{HistoryStore, PostgresStore, SqliteStore};
use invocant::{Budget, CancellationToken, Runtime};
use invocant_examples::{Error, ModelFlags};
use tokio::net::TcpListener;

use routes::App;
use tenants::Tenants;

/// How long clients get to read their last events, once the calls have ended.
const LINGER: Duration = Duration::from_secs(5);

/// Serves an agent to the tenants in TENANTS, as NAME:TOKEN,NAME:TOKEN.
#[derive(Parser)]
#[command(name = "service")]
struct Flags {
    /// The address to serve
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// Keep conversations in this SQLite file. Without it they go to POSTGRES_URL, if that is set,
    /// or else to a file in the current directory, service.db
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
    /// The most tokens that each tenant may use, on all replicas together
    #[arg(long, value_name = "TOKENS")]
    cap: Option<u64>,
    /// How long a replica that is dead or cut off keeps its calls from the others
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    lease: u32,
    /// How long running calls may go on after SIGTERM, before they are handed over
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    grace: u32,
    #[command(flatten)]
    model: ModelFlags,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve(Flags::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn serve(flags: Flags) -> Result<(), Error> {
    let logins = match variable("TENANTS")? {
        Some(list) => tenants::parse(&list)?,
        // The demo's tokens are public, so they must guard nothing.
        None if flags.listen.ip().is_loopback() && flags.model.is_scripted() => tenants::demo(),
        None => Err("another address or a real model needs TENANTS=NAME:TOKEN,NAME:TOKEN")?,
    };
    let model = flags.model.build(TokioTransport::new)?;
    let lease = Duration::from_secs(flags.lease.into());
    let store: Arc<dyn HistoryStore> = match (flags.db, variable("POSTGRES_URL")?) {
        (None, Some(url)) => Arc::new(PostgresStore::builder(url).lease(lease).connect().await?),
        (file, _) => {
            let file = file.unwrap_or("service.db".into());
            Arc::new(SqliteStore::builder(file).lease(lease).open().await?)
        }
    };
    let runtime = Runtime::builder()
        .executor(TokioExecutor::current())
        .history(store.clone())
        // Only the scripted model's `/wait` needs this.
        .extension(store.clone())
        .agent(agent::chat(model)?)
        .build()?;
    let budget = flags.cap.into_iter().fold(Budget::new(), Budget::tokens);
    let tenants = Tenants::new(logins, budget, &runtime)?;
    let app = Arc::new(App { runtime: runtime.clone(), store, tenants });

    let stop = stop_signal()?;
    let listener = TcpListener::bind(flags.listen)
        .await
        .map_err(|error| format!("cannot listen on {}: {error}", flags.listen))?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let drained = CancellationToken::new();
    // Otherwise a token can wait 40 ms for the acknowledgement of the one before it.
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    let router = routes::router(app.clone(), chats::router().merge(overview::router()));
    let server = axum::serve(listener, router);
    let server = tokio::spawn(server.with_graceful_shutdown(drained.cancelled()).into_future());

    // Each replica goes on with the calls that another has handed over, or has left by dying.
    let mut recovery = tokio::spawn(runtime.keep_recovering(move |abandoned, call| {
        ready(app.tenants.owner(abandoned.session_id()).map(|tenant| tenant.configure(call)))
    }));
    tokio::select! {
        () = stop => {}
        failed = &mut recovery => failed??,
    }

    // The routes stay up during the drain, so running calls can still be steered and cancelled.
    let shutdown = runtime.shutdown(Duration::from_secs(flags.grace.into()));
    eprintln!("draining for up to {} s", flags.grace);
    let report = shutdown.await;
    drained.cancel();
    _ = tokio::time::timeout(LINGER, server).await;
    let (handed_over, cancelled, left) =
        (report.handed_over().len(), report.cancelled().len(), report.left().len());
    eprintln!("stopped: {handed_over} handed over, {cancelled} cancelled, {left} left");
    Ok(())
}

/// `VarError` would show the value, and these hold secrets.
fn variable(name: &str) -> Result<Option<String>, String> {
    match env::var(name) {
        Ok(value) => Ok(Some(value)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(format!("{name} is not Unicode")),
    }
}

/// Listens from now on, and not only from the first poll.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
