//! The token bill of a long session: how much of its requests no prefix cache can serve.
//!
//! A [`Talk`] says what is said, a [`Client`] sends it, and the [`Provider`] reads the bytes of each
//! request. The client restarts before every message, so it keeps only what its store does.
//! That compares ways and libraries under one perfect cache, and [`protocols`] has the vendors' own.

mod ours;
pub mod protocols;
mod provider;
mod talk;

use std::fmt::Write;
use std::sync::Arc;

pub use ours::{Ours, Way};
pub use provider::Provider;
pub use talk::{Talk, Turn, prose};

use crate::current_thread;
use crate::report::Unit::{Count, Times};

/// How many turns a session has.
const TURNS: usize = 300;
/// The size at which each side is told to trim.
pub const LIMIT_TOKENS: usize = 40_000;
/// The most that a window or a summary should send afresh.
pub const TARGET_WITH_LIMIT: f64 = 2.2;
/// The most that a session with no limit should send afresh.
pub const TARGET_WITHOUT_LIMIT: f64 = 1.1;
/// The most that a summarizer should be given.
pub const TARGET_SUMMARIZED: f64 = 1.3;

/// One library's way of keeping a session.
pub trait Client {
    /// Starts from nothing but its store, sends the turn's question, and gives the answer.
    fn restart_and_ask(&mut self, turn: &Turn) -> impl Future<Output = String>;
}

/// What a session cost. *New* bytes are those of its questions, results and answers.
#[derive(Clone, Copy, Debug)]
pub struct Bill {
    /// The bytes that were not at the start of an earlier request, over the new bytes.
    pub afresh: f64,
    /// The bytes that a summarizer was given, over the new bytes.
    pub summarized: f64,
    /// The size of the mean request, which is how much the model gets to see.
    pub mean_tokens: usize,
    /// The size of the largest request.
    pub most_tokens: usize,
}

/// Has a client talk to a new provider, and checks each answer.
pub fn measure<C: Client>(talk: Talk, turns: usize, connect: impl Fn(Arc<Provider>) -> C) -> Bill {
    let provider = Arc::new(Provider::default());
    current_thread().block_on(async {
        let mut client = connect(provider.clone());
        for turn in (0..turns).map(|number| talk.turn(number)) {
            provider.begin(&turn);
            assert_eq!(client.restart_and_ask(&turn).await, turn.answer);
        }
    });
    provider.bill()
}

/// The bills of several ways, as Markdown.
pub struct Table(String);

impl Table {
    /// Measures each of Invocant's ways.
    pub fn of_invocant() -> Self {
        let mut table = Self(
            "| Way | Sent afresh | Given to a summarizer | Mean request, in tokens | Largest | Target |\n\
             |---|--:|--:|--:|--:|---|\n"
                .into(),
        );
        let (limited, unlimited) = (Some(TARGET_WITH_LIMIT), Some(TARGET_WITHOUT_LIMIT));
        for (title, way, target) in [
            ("No limit, with the time in a note", Way::Note, unlimited),
            ("No limit, with the time in the appendix", Way::Appendix, None),
            ("`Window`, trimmed to a half", Way::Trim(LIMIT_TOKENS / 2), limited),
            ("`Window`, trimmed to a quarter", Way::Trim(LIMIT_TOKENS / 4), limited),
            ("`Summarize`", Way::Summarize, limited),
        ] {
            table.add(title, target, |provider| Ours::new(provider, way));
        }
        table
    }

    /// Measures a way on both kinds of talk. Each cell has the dialogue's figure, then the tools'.
    pub fn add<C: Client>(
        &mut self,
        title: &str,
        target: Option<f64>,
        connect: impl Fn(Arc<Provider>) -> C,
    ) {
        eprintln!("{title}");
        let bills = [Talk::Dialogue, Talk::Tools].map(|talk| measure(talk, TURNS, &connect));
        let has_summarizer = bills.iter().any(|bill| bill.summarized > 0.0);
        let cell = |show: fn(Bill) -> String| bills.map(show).join(" / ");
        let cells = [
            cell(|bill| Times.show(bill.afresh)),
            if has_summarizer { cell(|bill| Times.show(bill.summarized)) } else { String::new() },
            cell(|bill| Count.show(bill.mean_tokens as f64)),
            cell(|bill| Count.show(bill.most_tokens as f64)),
        ];
        let verdict = target.map_or(String::new(), |most| {
            let is_met = |bill: &Bill| bill.afresh <= most && bill.summarized <= TARGET_SUMMARIZED;
            let second = has_summarizer.then(|| format!(" and ≤ {TARGET_SUMMARIZED}×"));
            let verdict = if bills.iter().all(is_met) { "met" } else { "**missed**" };
            format!("≤ {most}×{}: {verdict}", second.unwrap_or_default())
        });
        writeln!(self.0, "| {title} | {} | {verdict} |", cells.join(" | ")).unwrap();
    }

    /// The table so far.
    pub fn markdown(&self) -> &str {
        &self.0
    }
}
