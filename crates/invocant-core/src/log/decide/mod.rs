//! Decides what a command does to a log. It does no I/O, and runs while the session is held.
//!
//! To add a command, add it to [`Command`], to [`decide`] and to the table in `tests.rs`.

mod answers;
mod begin;
mod draft;
mod earlier;
mod effects;
mod go_on;
mod posted;
#[cfg(all(test, not(invocant_loom)))]
mod tests;

use self::answers::new_answers;
pub(crate) use self::answers::{recorded as recorded_answer, refusal as invalid_answer};
use self::begin::{begin, begin_after_tools, begin_instead, has_open_tools, state_before};
use self::draft::{Draft, undo_stale};
use self::earlier::Began;
pub(crate) use self::go_on::suspended;
use self::go_on::{deaths, go_on};
use self::posted::stop_for_good;
pub(crate) use self::posted::{end_dropped, take_posted, withdrawal};
use super::command::{Command, Decision, EngineTurn, Past, Request, Then};
use super::{CallRecord, Cause, Fact, Status, key};
use crate::error::{Failure, InvokeErrorKind};

/// The most bytes of a message's id, which stores index, and of the name of who answered.
const MAX_ID_BYTES: usize = 1024;
/// The most bytes of a call's data, which is repeated each time that the call is resumed.
const MAX_DATA_BYTES: usize = 64 * 1024;

/// A call that kills its process must not go on to kill every replica in turn.
const MAX_DEATHS: u8 = 3;

/// Gives a refusal, a recorded result or entries. A refusal changes nothing.
pub(crate) fn decide(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    check_sizes(request)?;
    if past.log.is_copy_of_session && has_open_tools(past.state) {
        return Err(invalid(
            "the conversation is a copy of a stored session whose tool calls are still open, so they \
             could run twice: give the invocation that session's id, and no conversation",
        ));
    }
    let stale = undo_stale(past.state);
    if stale.is_empty() {
        return by_command(past, request);
    }
    let mut draft = Draft::new(past.state);
    stale.iter().for_each(|fact| draft.add(fact.clone()));
    let mut decision = by_command(Past { state: &draft.state, ..past }, request)?;
    if let Decision::Append { takes_back: None, entries, .. } = &mut decision {
        entries.splice(..0, stale.into_iter().map(Into::into));
    }
    Ok(decision)
}

fn by_command(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    let has_message = request.message.is_some() || !request.pushed.is_empty();
    match request.command {
        Command::Send | Command::Resume if has_message => send(past, request),
        Command::Send if !request.answers.is_empty() => answer(past, request),
        Command::Edit { message_id } if request.message.is_some() => {
            edit(past, request, message_id)
        }
        Command::Send | Command::Edit { .. } => Err(invalid(
            "the message is blank: to go on with the last call, use Invocation::resume",
        )),
        Command::Regenerate => regenerate(past, request),
        Command::Resume => resume(past, request),
        Command::Recover => recover(past, request),
        Command::Rejoin => rejoin(past, request),
        Command::Compact => compact(past, request),
        Command::Turn(turn) => match past.state.call.as_ref().filter(|call| turn.is_of(call)) {
            Some(call) => next_turn(past, request, turn, call),
            None => first_turn(past, request, turn),
        },
    }
}

/// Whether the request's message is in the log already, under its id.
pub(crate) fn is_logged(past: Past<'_>, request: &Request<'_>) -> bool {
    let earlier = request.setup.message_id.as_deref().and_then(|id| Began::of_message(past, id));
    earlier.is_some_and(|earlier| earlier.has_message(past, request))
}

/// The call that the command's own would follow. That is the last one, unless an edit takes it back.
pub(crate) fn call_before(past: Past<'_>, command: &Command) -> Option<CallRecord> {
    let Command::Edit { message_id } = command else { return past.state.call.clone() };
    state_before(past.log, replaced_message(past, message_id)?).ok()?.call
}

/// The index of the message that an edit names.
fn replaced_message(past: Past<'_>, id: &str) -> Option<usize> {
    past.named_message.or_else(|| Began::of_message(past, id)?.message_index(past))
}

fn send(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    if let Some(earlier) = same_id(past, request)? {
        return match earlier.has_message(past, request) {
            true => repeat(past, request, &earlier.latest_call(past)),
            false => Err(conflict("another message has that id: give each message its own")),
        };
    }
    check_is_last(past, request)?;
    begin_after_tools(past, request, &new_answers(past, request)?)
}

fn answer(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    check_is_last(past, request)?;
    let (state, answers) = (past.state, new_answers(past, request)?);
    // The same answer again, as after a double click, must undo neither a stop nor a limit. It
    // does try again after a fault. Format 2 does not say which of these ended a call.
    use InvokeErrorKind::{Budget, Cancelled, MaxTurns, Timeout};
    let was_stopped = matches!(state.error, None | Some(Cancelled | Timeout | Budget | MaxTurns));
    match state.status {
        _ if !answers.is_empty() => {}
        Status::Completed => return Ok(last_result(past)),
        Status::Stopped if was_stopped => return Ok(last_result(past)),
        Status::Suspended if state.is_waiting() => return Err(suspended(state)),
        _ => {}
    }
    check_no_engine(past, request)?;
    go_on(past, request, &answers, Then::GoOn)
}

fn edit(past: Past<'_>, request: &Request<'_>, replaced: &str) -> Result<Decision, Failure> {
    let cause = Cause::Edit(replaced.to_owned());
    // Front ends may give the new message the id of the one that it replaces.
    let keeps_id = request.setup.message_id.as_deref() == Some(replaced);
    match same_id(past, request)? {
        Some(earlier)
            if earlier.call.setup.cause == cause
                && earlier.call.setup.request_id == request.setup.request_id
                && earlier.has_message(past, request) =>
        {
            return repeat(past, request, &earlier.latest_call(past));
        }
        Some(_) if !keeps_id => return Err(conflict("another message has the new message's id")),
        _ => {}
    }
    check_is_last(past, request)?;
    let target = replaced_message(past, replaced)
        .ok_or_else(|| conflict("the message to replace is not in the conversation"))?;
    begin_instead(past, request, Some(target), cause)
}

fn regenerate(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    let cause = Cause::Regenerate(request.setup.message_id.clone());
    if let Some(key) = &request.setup.message_id {
        if let Some(earlier) = Began::last(past, |call| call.setup.cause == cause) {
            return repeat(past, request, &earlier);
        }
        check_not_taken_back(past, &key::of_regenerate(key))?;
    }
    check_is_last(past, request)?;
    let messages = &past.log.messages;
    // The results of tools and children stay, so that none has to run again for the new reply.
    let kept = messages.iter().rposition(|it| it.is_from_user() || it.as_tool_result().is_some());
    let entered =
        past.log.facts.iter().rfind(|placed| matches!(placed.fact, Fact::ResultEntered { .. }));
    let kept = kept.max(entered.and_then(|placed| placed.at.checked_sub(1)));
    let kept = kept.ok_or_else(|| invalid("the conversation has no message to answer again"))?;
    let has_run = past.state.batch.slots.iter().any(|slot| slot.starts > 0 || slot.is_finished());
    // Hiding the reply would also hide the steps that children have taken since.
    let has_run = has_run || past.state.awaits_children();
    let reply = (kept + 1..messages.len()).find(|at| !has_run && !messages[*at].is_note());
    begin_instead(past, request, reply, cause)
}

fn resume(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    if !request.answers.is_empty() {
        return answer(past, request);
    }
    check_is_last(past, request)?;
    check_no_engine(past, request)?;
    let ends_with_result = past.log.messages.last().is_some_and(|it| it.as_tool_result().is_some());
    let needs_repair = past.state.error == Some(InvokeErrorKind::InvalidOutput);
    // A result that the application has pushed since the call's end is not that call's answer.
    let end = past.log.facts.iter().rfind(|placed| matches!(placed.fact, Fact::Ended { .. }));
    let has_moved_on = end.is_some_and(|end| end.at < past.log.messages.len());
    let has_answer = past.state.status == Status::Completed && ends_with_result && !has_moved_on;
    let last_request = past.state.call.as_ref().and_then(|call| call.setup.request_id.as_ref());
    let is_repeat = last_request.is_some() && last_request == request.setup.request_id.as_ref();
    match past.state.status {
        Status::Running | Status::Suspended => go_on(past, request, &[], Then::GoOn),
        // The second click on "try again" must not undo a stop that came after the first.
        Status::Stopped if is_repeat => Ok(last_result(past)),
        Status::Stopped if past.state.has_work_left() || needs_repair => {
            go_on(past, request, &[], Then::GoOn)
        }
        _ if past.state.is_unanswered() && !has_answer => {
            Ok(begin(Draft::new(past.state), request))
        }
        // This is the second click on "try again".
        Status::Completed if request.for_call.is_some() => Ok(last_result(past)),
        _ => Err(invalid(
            "there is nothing to resume, since no message lacks its reply: send one, or regenerate",
        )),
    }
}

fn recover(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    check_is_last(past, request)?;
    check_no_engine(past, request)?;
    // This call holds the session, so a call that the log has as running is nobody's.
    match past.state.status {
        Status::Running if deaths(past.state) >= MAX_DEATHS => {
            let mut draft = Draft::new(past.state);
            draft.add(Fact::given_up(InvokeErrorKind::Crashed));
            Ok(draft.then(Then::Crash))
        }
        Status::Running => go_on(past, request, &new_answers(past, request)?, Then::GoOn),
        _ => Err(conflict("there is nothing to recover: the last call is not abandoned")),
    }
}

/// A child that was cancelled was so only because its parent was, and its parent goes on.
fn rejoin(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    match past.state.status {
        Status::Completed => Ok(last_result(past)),
        Status::Stopped
            if past.state.error.is_some_and(|kind| kind != InvokeErrorKind::Cancelled) =>
        {
            Ok(last_result(past))
        }
        Status::None => resume(past, request),
        _ => go_on(past, request, &[], Then::GoOnAgain),
    }
}

fn compact(past: Past<'_>, request: &Request<'_>) -> Result<Decision, Failure> {
    let batch = &past.state.batch;
    if past.state.is_waiting() && past.state.is_under_way() {
        Err(suspended(past.state))
    } else if request.message.is_some_and(|it| *it != it.text().into())
        || !request.answers.is_empty()
    {
        Err(invalid(
            "Runtime::compact takes only text as its instructions: no files, and no answers",
        ))
    } else if batch.is_open() {
        Err(invalid("the last call has tools left to run: resume it first"))
    } else {
        Ok(Draft::new(past.state).then(Then::Compact))
    }
}

/// A turn whose call is not the log's last.
fn first_turn(
    past: Past<'_>,
    request: &Request<'_>,
    turn: &EngineTurn,
) -> Result<Decision, Failure> {
    let was_here = past.log.facts.iter().any(|placed| {
        matches!(&placed.fact, Fact::Began(call) | Fact::Resumed(call) if turn.is_of(call))
    });
    if was_here || turn.steered.is_some() {
        Err(conflict(
            "the call is no longer its session's last: another has begun there, the session was \
             rewound or deleted, or this runtime has another store than the turn before",
        ))
    } else if turn.stops {
        Ok(Draft::new(past.state).then(Then::Stop))
    } else if request.message.is_some() {
        send(past, request)
    } else {
        resume(past, request)
    }
}

fn next_turn(
    past: Past<'_>,
    request: &Request<'_>,
    turn: &EngineTurn,
    call: &CallRecord,
) -> Result<Decision, Failure> {
    if turn.stops {
        return Ok(stop(past, call));
    }
    if call.turn.as_ref().is_some_and(|turn| turn.is_stopped) {
        return Ok(last_result(past));
    }
    let has_steering = call.turn.as_ref().is_some_and(|taken| turn.steer(taken.steered).is_some());
    // Answers that came with the message were for the call before this one.
    let has_answers =
        !request.answers.is_empty() && (request.message.is_none() || turn.steered.is_some());
    let answers = if has_answers { new_answers(past, request)? } else { Vec::new() };
    if past.state.status == Status::Completed && !has_steering {
        return Ok(last_result(past));
    }
    // A turn with answers only saves them, so that whoever gave them soon hears whether they hold.
    go_on(past, request, &answers, if has_answers { Then::Yield } else { Then::GoOnAgain })
}

/// Gives up the open tool calls of an engine's call, and ends it for good.
fn stop(past: Past<'_>, call: &CallRecord) -> Decision {
    let mut draft = Draft::new(past.state);
    if call.turn.as_ref().is_some_and(|turn| !turn.is_stopped)
        && matches!(past.state.status, Status::Running | Status::Suspended | Status::Stopped)
    {
        stop_for_good(&mut draft, call.clone());
        draft.add(Fact::given_up(past.state.error.unwrap_or(InvokeErrorKind::Cancelled)));
    }
    draft.then(Then::Stop)
}

/// Decides a command that has begun a call before.
fn repeat(past: Past<'_>, request: &Request<'_>, earlier: &Began<'_>) -> Result<Decision, Failure> {
    match (earlier.end(past), past.state.status) {
        (Some(facts), _) => Ok(Decision::Recorded { facts }),
        (None, _) if !earlier.is_last(past) => {
            Err(conflict("that call never ended, and the conversation has moved on"))
        }
        (None, Status::Suspended) => Err(suspended(past.state)),
        (None, _) => {
            check_no_engine(past, request).and_then(|()| go_on(past, request, &[], Then::GoOnAgain))
        }
    }
}

fn last_result(past: Past<'_>) -> Decision {
    Decision::Recorded { facts: past.log.facts.len() }
}

/// The call that a message with the request's id began.
fn same_id<'a>(past: Past<'a>, request: &Request<'_>) -> Result<Option<Began<'a>>, Failure> {
    let Some(id) = &request.setup.message_id else { return Ok(None) };
    match Began::of_message(past, id) {
        None => check_not_taken_back(past, &key::of_message(id)).map(|()| None),
        found => Ok(found),
    }
}

fn check_not_taken_back(past: Past<'_>, key: &str) -> Result<(), Failure> {
    match past.taken_back.contains(key) {
        true => Err(conflict("this was done before, and an edit has taken it back since")),
        false => Ok(()),
    }
}

fn check_is_last(past: Past<'_>, request: &Request<'_>) -> Result<(), Failure> {
    let Some(meant) = request.for_call else { return Ok(()) };
    let is_meant = past.state.call.as_ref().is_some_and(|call| call.setup.is_called(meant));
    match is_meant {
        true => Ok(()),
        false => Err(conflict(
            "that call is not the conversation's last: another has begun since, or it never began",
        )),
    }
}

fn check_no_engine(past: Past<'_>, request: &Request<'_>) -> Result<(), Failure> {
    // A job that was lost cannot end its call, so the engine's next job may take that over.
    if matches!(request.command, Command::Turn(_)) {
        return Ok(());
    }
    match past
        .state
        .call
        .as_ref()
        .and_then(CallRecord::engine)
        .filter(|_| past.state.is_under_way())
    {
        Some(engine) => Err(InvokeErrorKind::Conflict.because(format_args!(
            "the last call runs on {engine}: answer it or cancel it through its handle there"
        ))),
        None => Ok(()),
    }
}

fn check_sizes(request: &Request<'_>) -> Result<(), Failure> {
    let (id, data) = (request.setup.message_id.as_deref(), request.setup.data.as_deref());
    let is_unfit = |data: &str| {
        data.len() > MAX_DATA_BYTES || serde_json::from_str::<serde_json::Value>(data).is_err()
    };
    if id.is_some_and(|id| id.is_empty() || id.len() > MAX_ID_BYTES) {
        Err(invalid("a message's id must have 1 to 1,024 bytes"))
    } else if request.setup.request_id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES) {
        Err(invalid("a request's id must have at most 1,024 bytes"))
    } else if request
        .answers
        .iter()
        .filter_map(|(_, it)| it.given_by())
        .any(|by| by.len() > MAX_ID_BYTES)
    {
        Err(invalid("the name of who gave an answer must have at most 1,024 bytes"))
    } else if data.is_some_and(is_unfit) {
        Err(invalid("a call's data must have at most 64 KiB as JSON, and at most 127 levels"))
    } else {
        Ok(())
    }
}

fn conflict(why: &str) -> Failure {
    InvokeErrorKind::Conflict.because(why)
}

fn invalid(why: &str) -> Failure {
    InvokeErrorKind::InvalidInput.because(why)
}
