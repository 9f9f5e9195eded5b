//! Durable steps a second on SQLite, beside LangGraph. A step is a reply of the model's or a tool's
//! result, and is synced to the disk before the next one starts.

use std::fmt::Write;
use std::future::ready;
use std::io::{BufRead, BufReader, Write as _};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use invocant_benches::report::Unit::{Count, Microseconds, Times};
use invocant_benches::report::instruments::{cpu_seconds, quantile};
use invocant_benches::script::{ANSWER, ARGUMENTS, QUESTION, Script, TOOLS};
use invocant_benches::{current_thread, ours};
use invocant_core::store::{AppendLog, Entry, HistoryStore, Session};
use invocant_core::{BoxFuture, Message, Model, ModelError, ModelRequest, Reply, Runtime};
use invocant_sqlite::SqliteStore;
use invocant_tokio::TokioExecutor;
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

/// How many messages each session starts with, and how many sessions are each called once.
const WORK: [(usize, usize); 3] = [(0, 100), (500, 10), (5000, 2)];
/// LangGraph's ways of storing messages: its default, and one that stores only what a step adds.
const CHANNELS: [&str; 2] = ["messages", "delta"];
const STEPS_PER_CALL: usize = 3;
const RESULT_BYTES: usize = 1024;
const ROUNDS: usize = 5;

/// The seconds that some calls took.
#[derive(Deserialize)]
struct Spent {
    wall: f64,
    cpu: f64,
}

/// Calls the tool, and then answers.
struct OneTool;

impl Model for OneTool {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(ready(Ok(match request.messages().last().and_then(Message::as_tool_result) {
            Some(_) => Reply::text(ANSWER),
            None => Reply::tool_call(TOOLS[0], ARGUMENTS),
        })))
    }
}

async fn invocant(file: &Path, history: usize, sessions: usize) -> Spent {
    let store = SqliteStore::open(file).await.unwrap();
    let exchange = [Message::user(QUESTION), Reply::text(ANSWER).into()];
    let earlier = Vec::from_iter(exchange.into_iter().map(Entry::from).cycle().take(history));
    let ids = Vec::from_iter((0..sessions).map(|number| number.to_string()));
    for id in ids.iter().filter(|_| history > 0) {
        let hold = store.hold(Session::new(id)).await.unwrap();
        hold.append_log(AppendLog::new(0, &earlier)).await.unwrap();
        hold.release().await;
    }
    let agent = ours::agent(OneTool, Script::new(2, 1, RESULT_BYTES).leak());
    let runtime = Runtime::builder().executor(TokioExecutor::current()).history(store);
    let runtime = runtime.agent(agent).build().unwrap();

    let (start, cpu) = (Instant::now(), cpu_seconds());
    for id in &ids {
        let output = runtime.invoke(ours::invocation().session_id(id)).await.unwrap();
        assert_eq!(output.conversation().messages().len(), history + 1 + STEPS_PER_CALL);
    }
    Spent { wall: start.elapsed().as_secs_f64(), cpu: cpu_seconds() - cpu }
}

/// Measures both, with LangGraph in `python`, and gives a Markdown table.
pub fn table(python: &str) -> String {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("langgraph/steps.py");
    let mut child = Command::new(python);
    let mut child = child.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut replies = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut langgraph = |file: &Path, channel: &str, history: usize, sessions: usize| -> Spent {
        let work = json!({"file": file, "channel": channel, "history": history, "sessions": sessions,
            "question": QUESTION, "answer": ANSWER, "result_bytes": RESULT_BYTES});
        writeln!(child.stdin.as_ref().unwrap(), "{work}").unwrap();
        serde_json::from_str(&replies.next().expect("LangGraph failed").unwrap()).unwrap()
    };

    let mut table = String::from(
        "| Messages in the session | Measure | Invocant | LangGraph | With `DeltaChannel` | Against the better |\n\
         |--:|---|--:|--:|--:|--:|\n",
    );
    for (history, sessions) in WORK {
        eprintln!("Durable steps after {history} messages");
        let rounds = [(); ROUNDS].map(|()| {
            let folder = TempDir::new().unwrap();
            let file = |name| folder.path().join(name);
            let ours = current_thread().block_on(invocant(&file("invocant"), history, sessions));
            let [first, second] = CHANNELS.map(|it| langgraph(&file(it), it, history, sessions));
            [ours, first, second]
        });
        let steps = (sessions * STEPS_PER_CALL) as f64;
        let medians = |of: fn(&Spent) -> f64| {
            [0, 1, 2].map(|side| quantile(&rounds.each_ref().map(|round| of(&round[side])), 0.5))
        };
        let rates = medians(|spent| spent.wall).map(|seconds| steps / seconds);
        let cells = rates.map(|rate| Count.show(rate.round())).join(" | ");
        let ratio = Times.show(rates[0] / rates[1].max(rates[2]));
        writeln!(table, "| {history} | steps a second | {cells} | {ratio} |").unwrap();
        let cpu = medians(|spent| spent.cpu).map(|seconds| seconds / steps * 1e6);
        let cells = cpu.map(|cpu| Microseconds.show(cpu)).join(" | ");
        let part = cpu[1].min(cpu[2]) / cpu[0];
        writeln!(table, "| | CPU for a step | {cells} | 1/{part:.1} |").unwrap();
    }
    // This closes its input, which ends it.
    child.wait().unwrap();
    table
}
