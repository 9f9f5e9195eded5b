//! Checks an invocation's answers against the log, before any of them is recorded.

use crate::error::{Failure, InvokeErrorKind};
use crate::log::command::{Past, Request};
use crate::log::{Answer, Conversation, Fact, Verdict};

/// The answers that are new. One that this call has already had is left out.
///
/// It fails if any answer is for nothing that waits, since the others may rest on the same mistake.
pub(super) fn new_answers(
    past: Past<'_>,
    request: &Request<'_>,
) -> Result<Vec<(String, Answer)>, Failure> {
    let mut new: Vec<(String, Answer)> = Vec::new();
    let open = if request.answers.is_empty() { Vec::new() } else { past.state.pending() };
    for given @ (id, Answer { verdict: answer, .. }) in request.answers {
        let pending = open.iter().find(|pending| pending.id == *id);
        let earlier = match new.iter().find(|(other, _)| other == id) {
            Some((_, earlier)) => Some((&earlier.verdict, true)),
            // In format 2, a child that could not take its answer asked again under the same id.
            None if pending.is_some() => None,
            None => recorded(past.log, id),
        };
        let why = match (earlier, pending, answer) {
            (Some((earlier, true)), ..) if earlier == answer => continue,
            (Some((earlier, _)), ..) if earlier == answer => {
                "it has had that answer, and the conversation has moved on"
            }
            (Some(_), ..) => "it has had another answer, and the first one wins",
            (None, None, _) => "nothing in this conversation waits under that id",
            (None, Some(pending), _) => {
                let Some(why) = pending.misfit(&given.1) else {
                    new.push(given.clone());
                    continue;
                };
                why
            }
        };
        return Err(refusal(id, why));
    }
    Ok(new)
}

/// The answer that the log has for `id`, and whether it was given in the last call.
pub(crate) fn recorded<'a>(log: &'a Conversation, id: &str) -> Option<(&'a Verdict, bool)> {
    let mut is_in_last_call = true;
    log.facts.iter().rev().find_map(|placed| match &placed.fact {
        Fact::Answered { id: answered, answer, .. } if answered == id => {
            Some((&**answer, is_in_last_call))
        }
        fact => {
            is_in_last_call &= !matches!(fact, Fact::Began(_));
            None
        }
    })
}

pub(crate) fn refusal(id: &str, why: &str) -> Failure {
    // The id may come from a client, so it is quoted and kept short.
    let id = &id[..id.floor_char_boundary(100)];
    InvokeErrorKind::InvalidAnswer.because(format_args!("the answer to {id:?} is refused: {why}"))
}
