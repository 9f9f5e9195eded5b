//! A worker in a process of its own, so that it can be killed. The process is this test program.

use std::env;
use std::io;
use std::process::{self, Stdio};
use std::time::Duration;

use invocant::Budget;
use invocant_temporal::{Client, Worker};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, Span, SpanData, SpanProcessor};
use serde_json::json;
use temporalio_sdk::WorkerOptions;
use tokio::process::{Child, Command};
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use super::{Notes, QUEUE, Setup, connect, runtime};

pub struct Process(Child);

impl Process {
    pub fn start(setup: &Setup) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "--nocapture", "support::worker::process"]);
        command.env("FLEET_SETUP", json!(setup).to_string());
        Self(
            command.stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap(),
        )
    }

    pub async fn kill(mut self) {
        self.0.kill().await.unwrap();
    }

    /// Tells it to stop by closing its input, and waits for that.
    pub async fn stop(mut self) {
        assert!(self.0.wait().await.unwrap().success());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "not a test: `Process` runs it"]
async fn process() {
    let setup: Setup = serde_json::from_str(&env::var("FLEET_SETUP").unwrap()).unwrap();
    let notes = Notes::new(&setup.folder);
    if setup.traces {
        tracing::subscriber::set_global_default(otel(&notes)).unwrap();
    }
    let (is_new, events) = (setup.is_new, notes.clone());
    let worker = Worker::new(runtime(&setup).await)
        .unwrap()
        .grace(Duration::from_millis(setup.grace_ms))
        .invocation(move |call, mut invocation| async move {
            if let Some(requests) = call.data()? {
                invocation = invocation.budget(Budget::new().llm_calls(requests));
            }
            if call.session().starts_with("capped") {
                invocation = invocation.account("team", Budget::new().llm_calls(7));
            }
            Ok(if is_new { invocation.timeout(Duration::from_secs(600)) } else { invocation })
        })
        .on_event(move |call, event| {
            if call.session().starts_with("watched") {
                events.add(&format!("events-{}", call.session()), json!(event));
            }
        });
    let stop = tokio::task::spawn_blocking(|| io::read_to_string(io::stdin()).unwrap());
    let client = connect(&setup.address).await;
    notes.add("workers", process::id());
    if setup.has_defaults {
        return worker.run(&Client::new(client, QUEUE), stop).await.unwrap();
    }

    let mut options = WorkerOptions::new(QUEUE).build();
    options.sticky_queue_schedule_to_start_timeout = Duration::from_secs(1);
    options.register_workflow::<crate::calls::Parent>().unwrap();
    worker.register(&mut options).unwrap();
    let runtime = temporalio_sdk::Runtime::from_current_tokio(Default::default()).unwrap();
    let mut worker = temporalio_sdk::Worker::new(&runtime, client, options).unwrap();
    let shut_down = worker.shutdown_handle();
    let stop = async {
        stop.await.unwrap();
        shut_down();
    };
    tokio::join!(worker.run(), stop).0.unwrap();
}

/// A subscriber that notes each span as it ends.
pub fn otel(notes: &Notes) -> impl Subscriber + Send + Sync + use<> {
    let provider = SdkTracerProvider::builder().with_span_processor(Spans(notes.clone())).build();
    tracing_subscriber::registry()
        .with(Targets::new().with_target("invocant", Level::INFO))
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")))
}

#[derive(Debug)]
struct Spans(Notes);

impl SpanProcessor for Spans {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        let trace = span.span_context.trace_id().to_string();
        self.0.add("spans", json!({"name": span.name, "trace": trace, "process": process::id()}));
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
