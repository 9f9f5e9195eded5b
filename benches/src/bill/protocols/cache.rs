//! A vendor's prompt cache. It keeps prefixes that end at a block, each for a time.

use std::collections::HashMap;
use std::time::Duration;

use super::prompt::Block;

const BYTES_PER_TOKEN: usize = 4;
/// Claude refuses a request with more marks, and GPT writes no more breakpoints.
const MAX_MARKS: usize = 4;
/// How many blocks Claude's cache looks at, from each mark backwards.
const LOOKBACK_BLOCKS: usize = 20;

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) keeps: Keeps,
    /// No shorter prefix is kept.
    pub(super) least_tokens: usize,
    /// From the last write or read.
    pub(super) lifetime: Duration,
    /// Whether the `instructions` of Responses are read after the input, and so never cached.
    pub(super) instructions_come_last: bool,
    pub(super) hoists_system_messages: bool,
}

/// Which prefixes of a request are kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeps {
    All,
    /// The whole, and those that end at its last breakpoints. Any later request finds them.
    Breakpoints,
    /// Those that end at a mark. A later request finds one only from a mark at or shortly after it.
    Marks,
}

pub(super) struct Cache {
    pub(super) rules: Rules,
    /// When each prefix expires, by its hash.
    prefixes: HashMap<u64, Duration>,
}

impl Cache {
    pub(super) fn new(rules: Rules) -> Self {
        Self { rules, prefixes: HashMap::new() }
    }

    /// Takes a request at the time `now`, and says how many of its bytes were served.
    pub(super) fn serve(&mut self, blocks: &[Block], now: Duration) -> usize {
        let Rules { keeps, least_tokens, lifetime, .. } = self.rules;
        let marks = Vec::from_iter((0..blocks.len()).filter(|at| blocks[*at].is_marked));
        assert!(keeps != Keeps::Marks || marks.len() <= MAX_MARKS, "too many marks");
        let is_in_reach = |at: usize| {
            keeps != Keeps::Marks || marks.iter().any(|it| (at..at + LOOKBACK_BLOCKS).contains(it))
        };
        let is_kept = |at: usize| self.prefixes.get(&blocks[at].hash).is_some_and(|end| *end > now);
        let found = (0..blocks.len()).rfind(|at| is_in_reach(*at) && is_kept(*at));

        let written = match keeps {
            Keeps::All => Vec::from_iter(0..blocks.len()),
            Keeps::Breakpoints => {
                let implicit = blocks.len().checked_sub(1);
                implicit.into_iter().chain(marks.into_iter().rev()).take(MAX_MARKS).collect()
            }
            Keeps::Marks => marks,
        };
        for block in written.into_iter().chain(found).map(|at| &blocks[at]) {
            if block.end >= least_tokens * BYTES_PER_TOKEN {
                self.prefixes.insert(block.hash, now + lifetime);
            }
        }
        found.map_or(0, |at| blocks[at].end)
    }
}
