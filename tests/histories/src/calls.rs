//! Makes one call, and disturbs it while it runs.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use futures::future::{Either, select};
use invocant_core::{
    Content, EventKind, Invocation, InvokeContext, InvokeControl, InvokeError, InvokeOutput,
    Pending,
};

use crate::agent::RUDE;
use crate::commands::Verdict;
use crate::history::{Event, Failure, Moment, Outcome};
use crate::world::{Surroundings, World};

/// Tells the store whose call it serves.
pub(crate) struct OrderNumber(pub(crate) Moment);

impl OrderNumber {
    pub(crate) fn current() -> Moment {
        InvokeContext::current().extension::<Self>().expect("each order has a context").0
    }
}

/// What happens to a call from outside.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Trouble {
    /// How many follow-ups and steering messages it is given.
    messages: usize,
    stop: Option<(Stop, Duration)>,
    /// Whether its caller answers its requests while it runs, and how long it waits for that.
    answer_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stop {
    Cancel,
    Drop,
    Timeout,
}

impl Trouble {
    pub(crate) fn choose(dice: &Surroundings) -> Self {
        let stop = [Stop::Cancel, Stop::Drop, Stop::Timeout].get(dice.below(8));
        Self {
            messages: if dice.one_in(4) { 1 + dice.below(2) } else { 0 },
            stop: stop.map(|stop| (*stop, dice.millis(50))),
            answer_wait: dice.one_in(3).then(|| dice.millis(20) * dice.below(2) as u32),
        }
    }
}

/// The order's number is stored as the call's data, so the log says who began or resumed each call.
pub(crate) async fn call(
    world: &World,
    number: Moment,
    session: &str,
    invocation: Invocation,
    trouble: Trouble,
) -> Outcome {
    let surroundings = &*world.surroundings;
    let mut invocation =
        invocation.session_id(session).data(number.into()).extension(OrderNumber(number));
    if let Some((Stop::Timeout, after)) = trouble.stop {
        surroundings.record(Event::Stopped { number, by: Stop::Timeout });
        invocation = invocation.timeout(after);
    }
    let (asks, requests) = unbounded();
    if let Some(wait) = trouble.answer_wait {
        invocation = invocation.wait_for_answers(wait).on_event(move |event| {
            if let EventKind::Request { request, .. } = event.kind() {
                drop(asks.unbounded_send(request.clone()));
            }
        });
    }
    let call = world.any_runtime().invoke(invocation);
    let control = call.control();
    let call = match trouble.stop {
        Some((Stop::Drop, _)) => Either::Left(call),
        // As a task it is polled in an order that the simulation chooses.
        _ => Either::Right(call.spawn()),
    };
    let disturbing = pin!(disturb(surroundings, number, &control, trouble));
    let answering = pin!(answer(surroundings, (number, session), &control, requests));
    let result = match select(call, select(disturbing, answering)).await {
        Either::Left((result, _)) => Some(result),
        Either::Right(_) => None,
    };

    let (outcome, undelivered) = match result {
        Some(result) => outcome(result),
        None => (Outcome::Dropped, control.take_undelivered()),
    };
    for message in undelivered {
        surroundings.record(Event::HandedBack { text: message.text().to_owned() });
    }
    if let Outcome::Failed(failure) = &outcome {
        let requests = failure.pending.iter().map(|it| (session.to_owned(), it.clone()));
        world.known().requests.extend(requests);
    }
    outcome
}

/// Never ends. Its pauses are as long as the call's wait, so many answers race the suspension.
async fn answer(
    dice: &Surroundings,
    (number, session): (Moment, &str),
    control: &InvokeControl,
    mut requests: UnboundedReceiver<Pending>,
) {
    while let Some(request) = requests.next().await {
        let verdict = Verdict::on(&request, !dice.one_in(4));
        dice.known().requests.push((session.to_owned(), request));
        dice.pause(20).await;
        dice.record(Event::AnswerOffered(verdict.clone()));
        if control.answer(&verdict.request, verdict.answer()).is_ok() {
            dice.record(Event::AnswerAccepted { number, verdict });
        }
    }
    pending().await
}

/// Ends only if the call is to be dropped.
async fn disturb(dice: &Surroundings, number: Moment, control: &InvokeControl, trouble: Trouble) {
    for _ in 0..trouble.messages {
        dice.pause(15).await;
        let text = dice.name(if dice.one_in(10) { RUDE } else { "more" });
        let queued = match dice.one_in(3) {
            true => control.steer(text.as_str()),
            false => control.follow_up(text.as_str()),
        };
        if queued.is_ok() {
            dice.record(Event::Accepted { number, text });
        }
    }
    if let Some((by @ (Stop::Cancel | Stop::Drop), after)) = trouble.stop {
        dice.sleep(after).await;
        dice.record(Event::Stopped { number, by });
        if by == Stop::Drop {
            return;
        }
        control.cancel();
    }
    pending().await
}

fn outcome(result: Result<InvokeOutput, InvokeError>) -> (Outcome, Vec<Content>) {
    match result {
        Ok(output) => (Outcome::Answered(output.text().to_owned()), output.undelivered().to_vec()),
        Err(error) => {
            let failure = Failure {
                kind: error.kind(),
                why: error.to_string(),
                unsaved: error.unsaved().iter().map(|it| it.text().to_owned()).collect(),
                pending: error.pending().to_vec(),
            };
            (Outcome::Failed(failure), error.undelivered().to_vec())
        }
    }
}
