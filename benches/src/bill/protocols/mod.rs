//! The token bill of a session with no limit, on each protocol and under its vendor's own cache.
//!
//! A [`Route`] names a model and the rules of its `cache`. The `server` reads each request into
//! the blocks of its `prompt`, and charges for those that the cache does not serve.

mod cache;
mod prompt;
mod route;
mod server;

use std::fmt::Write;
use std::future::ready;
use std::time::Duration;

use invocant_core::{Agent, Conversation, Invocation, Runtime, Tool, ToolError};
use invocant_tokio::TokioExecutor;
pub use route::{ROUTES, Route};
use server::Server;

use super::{TARGET_WITHOUT_LIMIT, Talk, prose};
use crate::current_thread;
use crate::report::Unit::Times;
use crate::script::{Arguments, DESCRIPTION, TOOLS, schema};

/// How many turns a session in the table has.
const TURNS: usize = 40;
const SYSTEM_PROMPT_BYTES: usize = 8000;
/// With their results, these are more blocks than Claude's cache looks back over.
const WIDE_CALLS: usize = 12;
const MINUTE: Duration = Duration::from_secs(60);

/// What is said in a session, and when. A message comes every minute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Session {
    /// Questions and answers.
    Dialogue,
    /// Each turn has one tool call.
    Tools,
    /// Each turn has twelve tool calls at once, and there are a fifth as many turns.
    Wide,
    /// A dialogue in which the user is away for ten minutes before every tenth message.
    Pauses,
}

impl Session {
    /// Those that are held to [`TARGET_WITHOUT_LIMIT`].
    pub const PLAIN: [Self; 3] = [Self::Dialogue, Self::Tools, Self::Wide];
}

/// The bytes that the route's cache did not serve, over those of the system prompt, the questions,
/// the results and the answers. Without `prompt_caching`, the model is told to set no marks.
pub fn measure(route: &Route, session: Session, turns: usize, prompt_caching: bool) -> f64 {
    let (talk, calls) = match session {
        Session::Dialogue | Session::Pauses => (Talk::Dialogue, 0),
        Session::Tools => (Talk::Tools, 1),
        Session::Wide => (Talk::Tools, WIDE_CALLS),
    };
    // A wide turn is eleven times as long as the others.
    let turns = if session == Session::Wide { turns / 5 } else { turns };
    let (server, mut new_bytes) = (Server::new(route.rules), SYSTEM_PROMPT_BYTES);
    current_thread().block_on(async {
        let mut conversation = Conversation::new();
        for turn in (0..turns).map(|number| talk.turn(number)) {
            let is_away = session == Session::Pauses && turn.number % 10 == 9;
            server.begin(&turn, calls, if is_away { 10 * MINUTE } else { MINUTE });
            let result = turn.result.clone().unwrap_or_default();
            new_bytes += turn.question.len() + calls * result.len() + turn.answer.len();

            let run = move |_: Arguments| ready(Ok::<_, ToolError>(result.clone()));
            let agent = Agent::builder("shop", route.model(&server).prompt_caching(prompt_caching))
                .system_prompt(prose("Rules", 0, SYSTEM_PROMPT_BYTES))
                .tool(Tool::with_schema(TOOLS[0], DESCRIPTION, schema(), run));
            let runtime = Runtime::builder().executor(TokioExecutor::current()).build().unwrap();
            let call = Invocation::new(agent.build().unwrap(), turn.question.as_str());
            let call = call.note(turn.time()).conversation(conversation);
            let output = runtime.invoke(call).await.unwrap();
            assert_eq!(output.text(), turn.answer);
            conversation = output.into_conversation();
        }
    });
    server.afresh_bytes() as f64 / new_bytes as f64
}

/// Measures every route, and gives a Markdown table.
pub fn table() -> String {
    let mut table = format!(
        "| Protocol | Model | Dialogue | One tool | Twelve at once | ≤ {TARGET_WITHOUT_LIMIT}× | \
         With pauses |\n|---|---|--:|--:|--:|---|--:|\n"
    );
    for route in &ROUTES {
        eprintln!("{route}");
        let plain = Session::PLAIN.map(|session| measure(route, session, TURNS, true));
        let is_met = plain.iter().all(|afresh| *afresh <= TARGET_WITHOUT_LIMIT);
        let verdict = if is_met { "met" } else { "**missed**" };
        let paused = Times.show(measure(route, Session::Pauses, TURNS, true));
        let plain = plain.map(|afresh| Times.show(afresh)).join(" | ");
        writeln!(table, "| {} | `{}` | {plain} | {verdict} | {paused} |", route.title, route.name)
            .unwrap();
    }
    table
}
