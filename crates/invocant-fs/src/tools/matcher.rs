//! A regular expression whose search stops soon after its caller has left.
//!
//! A search cannot be interrupted, and its time can be the text's length times the pattern's size. So
//! it is given only so much text at once, and a line that is longer than that is stepped through here.

use std::io;

use grep_matcher::{ByteSet, LineTerminator, Match, Matcher, NoCaptures};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use regex_automata::nfa::thompson::{NFA, State, WhichCaptures};
use regex_automata::util::syntax;

use crate::workspace::{Caller, Fault};

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 10 << 20;
/// The most bytes times states that one search is given.
const MAX_STEPS: usize = 1 << 22;

pub(super) struct Stoppable<'a> {
    fast: RegexMatcher,
    states: NFA,
    caller: &'a Caller,
}

impl<'a> Stoppable<'a> {
    pub(super) fn new(pattern: &str, ignore_case: bool, caller: &'a Caller) -> Result<Self, Fault> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(Fault::Refused(format!("the pattern is over {MAX_PATTERN_BYTES} bytes.")));
        }
        let invalid = |error: String| {
            let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Fault::Refused(format!(
                "the pattern is not valid: {why}. Put \\ before a literal ( or [."
            ))
        };
        let fast = RegexMatcherBuilder::new()
            .case_insensitive(ignore_case)
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .size_limit(MAX_COMPILED_BYTES)
            .dfa_size_limit(MAX_COMPILED_BYTES)
            .build(pattern)
            .map_err(|error| invalid(error.to_string()))?;
        let syntax = syntax::Config::new().case_insensitive(ignore_case).multi_line(true);
        let config = NFA::config().utf8(false).which_captures(WhichCaptures::None);
        let states = NFA::compiler()
            .syntax(syntax.crlf(true).utf8(false))
            .configure(config.nfa_size_limit(Some(MAX_COMPILED_BYTES)))
            .build(pattern)
            .map_err(|error| invalid(error.to_string()))?;
        Ok(Self { fast, states, caller })
    }

    /// Where the first match ends in the line `text[start..end]`. It follows every state at once.
    fn step_through(&self, text: &[u8], start: usize, end: usize) -> io::Result<Option<usize>> {
        let (mut current, mut next) = (Vec::new(), Vec::new());
        let mut last_seen_at = vec![usize::MAX; self.states.states().len()];
        for at in start..=end {
            self.caller.check()?;
            current.push(self.states.start_anchored());
            while let Some(id) = current.pop() {
                if std::mem::replace(&mut last_seen_at[id.as_usize()], at) == at {
                    continue;
                }
                match self.states.state(id) {
                    State::Match { .. } => return Ok(Some(at)),
                    State::ByteRange { trans } if trans.matches(text, at) => next.push(trans.next),
                    State::Sparse(ranges) => next.extend(ranges.matches(text, at)),
                    State::Dense(table) => next.extend(table.matches(text, at)),
                    State::Look { look, next } => {
                        current.extend(
                            self.states.look_matcher().matches(*look, text, at).then_some(next),
                        );
                    }
                    State::Union { alternates } => current.extend(alternates),
                    State::BinaryUnion { alt1, alt2 } => current.extend([alt1, alt2]),
                    State::Capture { next, .. } => current.push(*next),
                    State::ByteRange { .. } | State::Fail => {}
                }
            }
            std::mem::swap(&mut current, &mut next);
        }
        Ok(None)
    }
}

impl Matcher for Stoppable<'_> {
    type Captures = NoCaptures;
    type Error = io::Error;

    /// No match spans lines, so the text can be searched some lines at a time. A match in a very long
    /// line is given as the place where it ends.
    fn find_at(&self, text: &[u8], mut start: usize) -> io::Result<Option<Match>> {
        let (most, is_break) = (MAX_STEPS / self.states.states().len(), |it: &u8| *it == b'\n');
        loop {
            self.caller.check()?;
            let rest = &text[start..];
            if rest.len() <= most {
                return Ok(self.fast.find_at(text, start)?);
            }
            let (found, end) = if let Some(last) = rest[..most].iter().rposition(is_break) {
                let end = start + last;
                // What matches after the line break belongs to the next line, which is cut off here.
                (self.fast.find_at(&text[..=end], start)?.filter(|it| it.start() <= end), end)
            } else {
                let end = start + rest.iter().position(is_break).unwrap_or(rest.len());
                (self.step_through(text, start, end)?.map(Match::zero), end)
            };
            if found.is_some() || end == text.len() {
                return Ok(found);
            }
            start = end + 1;
        }
    }

    fn new_captures(&self) -> io::Result<NoCaptures> {
        Ok(NoCaptures::new())
    }

    fn non_matching_bytes(&self) -> Option<&ByteSet> {
        self.fast.non_matching_bytes()
    }

    fn line_terminator(&self) -> Option<LineTerminator> {
        self.fast.line_terminator()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stepping_finds_what_the_fast_search_finds() {
        let (caller, _waiting) = Caller::new();
        let lines = ["", "abc\r", "Café au lait", "x = a_b(12)", "語 b"];
        for pattern in ["", "^$", "c$", r"\bau\b", r"\bCaf\b", r"\w+\(\d{2}\)", "É|語 .$", "a*b+?c"]
        {
            let matcher = Stoppable::new(pattern, true, &caller).ok().unwrap();
            for line in lines {
                let text = format!("{line}\n").into_bytes();
                let fast = matcher.fast.find(&text).unwrap().filter(|it| it.start() <= line.len());
                let stepped = matcher.step_through(&text, 0, line.len()).unwrap();
                assert_eq!(stepped.is_some(), fast.is_some(), "{pattern} in {line}");
            }
        }
    }
}
