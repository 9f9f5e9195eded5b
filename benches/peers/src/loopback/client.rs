//! The clients. Each runs its tasks on one thread, reads every event, and keeps its connections.

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use invocant_benches::calls::{Side, joined};
use invocant_benches::ours::{self, Invocant};
use invocant_benches::report::instruments::cpu_seconds;
use invocant_benches::script::{ANSWER, Script};
use invocant_benches::wire::{KEY, MODEL};
use invocant_core::{EventKind, Executor, InvokeOutput, Runtime};
use invocant_providers::{OpenAiChat, SmolTransport, TokioTransport, Transport, TransportOptions};
use invocant_smol::SmolExecutor;
use invocant_tokio::TokioExecutor;
use rig::agent::{MultiTurnStreamItem, PromptResponse};
use rig::http_client::ReqwestClient;

use super::Samples;
use super::server::CHECKED;
use crate::rig::{Rig, chat_model, text_of};

const AT_ONCE: usize = 1000;
const ROUNDS: usize = 5;

trait Streams: Sync + 'static {
    type Side: Side;

    /// Gives the length of the text that was streamed, and the call's output.
    fn exchange(&self) -> impl Future<Output = (usize, <Self::Side as Side>::Output)> + Send;
}

impl Streams for Runtime {
    type Side = Invocant;

    async fn exchange(&self) -> (usize, InvokeOutput) {
        let (mut stream, mut streamed) = (self.invoke_stream(ours::invocation()), 0);
        while let Some(event) = stream.next().await {
            if let EventKind::Text { text, .. } = event.kind() {
                streamed += text.len();
            }
        }
        (streamed, stream.output().await.unwrap())
    }
}

impl Streams for Rig {
    type Side = Self;

    async fn exchange(&self) -> (usize, PromptResponse) {
        let (mut stream, mut streamed, mut output) = (self.ask().stream(), 0, None);
        while let Some(item) = stream.next().await {
            match item.unwrap() {
                MultiTurnStreamItem::StreamAssistantItem(item) => streamed += text_of(&item).len(),
                MultiTurnStreamItem::FinalResponse(response) => output = Some(response),
                _ => {}
            }
        }
        (streamed, output.unwrap())
    }
}

fn invocant(
    executor: impl Executor,
    transport: impl Transport,
    base_url: &str,
    script: &'static Script,
) -> Runtime {
    let model = OpenAiChat::new(transport, MODEL).api_key(KEY).base_url(base_url).unwrap();
    // Strict tools have other schemas, and every client must send the same request.
    let model = model.dialect(|dialect| dialect.strict_tools(false));
    Runtime::builder().executor(executor).agent(ours::agent(model, script)).build().unwrap()
}

async fn timed(client: &impl Streams, spawned: Instant) -> f64 {
    assert_eq!(client.exchange().await.0, ANSWER.len());
    spawned.elapsed().as_secs_f64()
}

async fn sample<C: Streams, Task: Future<Output = f64>>(
    origin: &str,
    connect: impl Fn(&str, &'static Script) -> C,
    spawn: impl Fn(&'static C, Instant) -> Task,
) -> Samples {
    let script = super::script();
    let (_, output) = connect(&format!("{origin}{CHECKED}/v1"), script).exchange().await;
    assert_eq!(C::Side::transcript(output), script.transcript());

    let client = &*Box::leak(Box::new(connect(&format!("{origin}/v1"), script)));
    let mut samples = Samples::default();
    for round in 0..=ROUNDS {
        let start = cpu_seconds();
        let mut latencies = Vec::with_capacity(AT_ONCE);
        for task in Vec::from_iter((0..AT_ONCE).map(|_| spawn(client, Instant::now()))) {
            latencies.push(task.await);
        }
        // The first round opens the connections.
        if round > 0 {
            samples.cpu.push((cpu_seconds() - start) / AT_ONCE as f64);
            samples.latencies.extend(latencies);
        }
    }
    samples
}

/// Runs one client against the server at `origin`, and prints its samples as JSON.
pub fn exchange(client: &str, origin: &str) {
    let options = TransportOptions::new().no_proxy();
    let samples = match client {
        "tokio" => invocant_benches::current_thread().block_on(sample(
            origin,
            |url, script| {
                let transport = TokioTransport::with_options(&options).unwrap();
                invocant(TokioExecutor::current(), transport, url, script)
            },
            |client, now| joined(tokio::spawn(timed(client, now))),
        )),
        "smol" => {
            let executor = Arc::new(smol::Executor::new());
            let adapter = || SmolExecutor::new(&executor);
            smol::block_on(executor.run(sample(
                origin,
                |url, script| {
                    let transport = SmolTransport::with_executor(&options, adapter()).unwrap();
                    invocant(adapter(), transport, url, script)
                },
                |client, now| executor.spawn(timed(client, now)),
            )))
        }
        "rig" => invocant_benches::current_thread().block_on(sample(
            origin,
            |url, script| {
                Rig::new(chat_model(url, ReqwestClient::from(crate::http_client())), script)
            },
            |client, now| joined(tokio::spawn(timed(client, now))),
        )),
        other => panic!("there is no client {other}: give tokio, smol or rig"),
    };
    println!("{}", serde_json::to_string(&samples).unwrap());
}
