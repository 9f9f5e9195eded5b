//! A small session on a real server, by that server's own count of cached tokens.

use std::fmt::Write;
use std::future::ready;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use invocant_benches::bill::prose;
use invocant_benches::report::Unit::{Count, Milliseconds, Times};
use invocant_benches::report::instruments::quantile;
use invocant_middleware::{Summarize, Window};
use invocant_core::store::InMemoryStore;
use invocant_core::{Agent, AgentBuilder, BoxFuture, Invocation, Runtime};
use invocant_core::model::ModelSettings;
use invocant_core::{Model, ModelError, ModelRequest, Reply};
use invocant_providers::{OpenAiChat, TokioTransport, TransportOptions};
use invocant_tokio::TokioExecutor;

const TURNS: usize = 30;
const QUESTION_BYTES: usize = 60;
const REPLY_TOKENS: u32 = 4;
/// About ten turns, against thirteen in the full-size sessions.
const LIMIT_TOKENS: usize = 400;

/// The server's model is too small to keep a summary short.
struct Summarizer;

impl Model for Summarizer {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let read = request.messages()[0].text().len();
        Box::pin(ready(Ok(Reply::text(prose("Summary", read, 40)))))
    }
}

struct Session {
    title: &'static str,
    agent: Agent,
    store: InMemoryStore,
    afresh_tokens: u64,
    /// For each turn, the milliseconds until its first token.
    waits: Vec<f64>,
}

impl Session {
    fn new(origin: &str, title: &'static str, way: fn(AgentBuilder) -> AgentBuilder) -> Self {
        let transport = TokioTransport::with_options(&TransportOptions::new().no_proxy()).unwrap();
        let model = OpenAiChat::new(transport, "local").base_url(&format!("{origin}/v1")).unwrap();
        // This server's template moves every system message to the front, which would end the prefix.
        let model = model.dialect(|dialect| dialect.system_notes(false));
        let settings = ModelSettings::default().with_max_output_tokens(REPLY_TOKENS);
        // The prompts differ, so that no session is served from another's cache.
        let agent = Agent::builder("shop", model).system_prompt(title).settings(settings);
        let (agent, store) = (way(agent).build().unwrap(), InMemoryStore::new());
        Self { title, agent, store, afresh_tokens: 0, waits: Vec::new() }
    }

    async fn restart_and_ask(&mut self, turn: usize) {
        let runtime = Runtime::builder().executor(TokioExecutor::current());
        let runtime =
            runtime.history(self.store.clone()).agent(self.agent.clone()).build().unwrap();
        let (start, wait) = (Instant::now(), Arc::new(OnceLock::new()));
        let heard = wait.clone();
        let call = Invocation::new("shop", prose("Question", turn, QUESTION_BYTES))
            .session_id("ada")
            .note(format!("It is 9:{turn:02}."))
            .on_chunk(move |_| _ = heard.set(start.elapsed()));
        let usage = runtime.invoke(call).await.unwrap().metrics();
        self.afresh_tokens += usage.input_tokens() - usage.cached_tokens();
        self.waits.push(wait.get().expect("the model said nothing").as_secs_f64() * 1e3);
    }
}

/// Talks to the llama.cpp server at `origin`, one session after another. Gives a Markdown table.
pub fn table(origin: &str) -> String {
    let sessions = invocant_benches::current_thread().block_on(async {
        let mut sessions = [
            Session::new(origin, "No limit", |agent| agent),
            Session::new(origin, "`Window`, trimmed to a half", |agent| {
                agent.middleware(Window::new(LIMIT_TOKENS).trim_to(LIMIT_TOKENS / 2))
            }),
            Session::new(origin, "`Summarize`", |agent| {
                agent.middleware(Summarize::new(Summarizer, LIMIT_TOKENS))
            }),
        ];
        // The server has one slot, and would time its swapping of caches if the sessions took turns.
        for session in &mut sessions {
            for turn in 0..TURNS {
                session.restart_and_ask(turn).await;
            }
        }
        sessions
    });
    let mut table = String::from(
        "| Way | Tokens that were not cached | Against no limit | Wait for the first token: median | Mean |\n\
         |---|--:|--:|--:|--:|\n",
    );
    for Session { title, afresh_tokens, waits, .. } in &sessions {
        let cells = [
            Count.show(*afresh_tokens as f64),
            Times.show(*afresh_tokens as f64 / sessions[0].afresh_tokens as f64),
            Milliseconds.show(quantile(waits, 0.5)),
            Milliseconds.show(waits.iter().sum::<f64>() / TURNS as f64),
        ];
        writeln!(table, "| {title} | {} |", cells.join(" | ")).unwrap();
    }
    table
}
