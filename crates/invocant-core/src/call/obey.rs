//! Has a command decided, and carries out the decision.

use std::collections::BTreeSet;
use std::sync::Arc;

use invocant_context::{Budget, kept_values};

use super::agent::ActiveAgent;
use super::answer_checks::check_fit;
use super::dispatch::run_tools;
use super::output::Judgement;
use super::pause::{let_children_rest, pause};
use super::reading::damaged;
use super::run::{Run, check};
use crate::call_state::CallState;
use crate::children::{Pace, Terms};
use crate::error::{Failure, InvokeErrorKind};
use crate::log::{
    CallRecord, CallSetup, Cause, Decision, Entry, Fact, Kind, OutputRecord, Request, Status, Then,
    ToolFilter, call_before, decide, is_logged, suspended,
};
use crate::telemetry::TraceParent;

/// What is left to do once a command has been obeyed.
pub(super) enum Left {
    /// The log has a running call, and the agent is that call's.
    Call,
    Compaction,
    /// The call had its answer already.
    Nothing,
    /// The engine's turn is over.
    NextTurn,
}

pub(super) async fn obey(agent: &mut ActiveAgent, run: &mut Run) -> Result<Left, Failure> {
    loop {
        match decide_and_append(agent, run)? {
            Obeyed::Recorded => return Ok(Left::Nothing),
            Obeyed::Appended(then) => return go_on(run, then).await,
            Obeyed::AfterTools(mut last) => Box::pin(finish_tools(&mut last, run)).await?,
        }
    }
}

/// Settles what the last call has left open, before a new message.
async fn finish_tools(last: &mut ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    let state = &run.journal.state;
    let used = state.call.as_ref().and_then(|call| call.used.clone());
    // The last call may well suspend again, and the result is then that call's. Its children must also
    // keep to its budget.
    let has_budget = state.call.as_ref().is_some_and(|call| call.setup.budget != Budget::new());
    let counts_on = state.is_waiting() || has_budget;
    if counts_on {
        run.count_on();
    } else if run.journal.carried.is_none() {
        run.journal.carried = used.clone();
    }
    prepare_for_children(run, Pace::ToItsEnd);
    loop {
        run_tools(last, run).await?;
        let_children_rest(last, run).await?;
        if !run.journal.state.batch.is_open() && !run.journal.state.is_waiting() {
            // The message is taken, and its call starts with counts and a budget of its own.
            if counts_on {
                run.context().meter().start_anew();
                (run.told, run.journal.carried) = (Default::default(), used);
            }
            run.input.answers.clear();
            return Ok(());
        }
        pause(last, run).await?;
    }
}

/// Gives the tools and children of the call what they need of its log.
fn prepare_for_children(run: &mut Run, pace: Pace) {
    let Some(call) = CallState::of(&run.reporter.context) else { return };
    call.mail.count_from(run.journal.state.tree().last_child);
    kept_values::restore(&call.values, &run.journal.state.tree().values);
    let is_durable = run.journal.session.is_some();
    let own = Terms {
        can_resume: call.depth == 0,
        is_durable,
        is_under_engine: run.turn().is_some(),
        pace,
    };
    run.upkeep.terms = run.journal.parent.as_ref().map_or(own, |parent| parent.terms);
}

enum Obeyed {
    Recorded,
    Appended(Then),
    /// The command is decided again once this agent, the last call's, has run its open tools.
    AfterTools(Box<ActiveAgent>),
}

fn decide_and_append(agent: &mut ActiveAgent, run: &mut Run) -> Result<Obeyed, Failure> {
    let (past, request) = (run.journal.past(), request(agent, run));
    let (is_logged, decision) = (is_logged(past, &request), decide(past, &request));
    run.input.is_logged = is_logged;
    let (takes_back, entries, then) = match decision? {
        Decision::Recorded { facts } => {
            return give_recorded(agent, run, facts).map(|()| Obeyed::Recorded);
        }
        Decision::Append { takes_back, entries, then } => (takes_back, entries, then),
    };
    // Finding the agents can still refuse the command, so it comes before any change.
    let call = entries.iter().rev().find_map(record).cloned();
    let call = call.filter(|_| !matches!(then, Then::Wait | Then::Stop | Then::Crash));
    let mut active = call.as_ref().map(|call| activate(agent, run, call)).transpose()?;
    let last_output = run.journal.state.call.as_ref().map(|last| last.setup.output.clone());
    if let Some((call, last)) = call.as_ref().zip(run.journal.state.call.as_ref())
        && call.setup.lasting_id() == last.setup.lasting_id()
    {
        last.setup.traceparent.link();
    }
    append(run, takes_back, entries)?;
    match then {
        Then::Begin | Then::GoOn | Then::GoOnAgain | Then::FinishTools => {
            run.charge_logged(agent)?
        }
        _ => run.charge_own(agent)?,
    }

    if let Some(last) = active.take_if(|_| then == Then::FinishTools) {
        return Ok(Obeyed::AfterTools(Box::new(last)));
    }
    if then != Then::Wait && then != Then::Compact {
        (run.input.message, run.journal.held_back) = (None, Vec::new());
    }
    if then == Then::GoOnAgain {
        run.input.notes.clear();
    }
    if let Some((active, call)) = active.zip(call) {
        *agent = active;
        if then != Then::Begin {
            let output = &call.setup.output;
            run.output.resume(output, last_output.as_ref() == Some(output), agent.model());
        }
    }
    Ok(Obeyed::Appended(then))
}

async fn go_on(run: &mut Run, then: Then) -> Result<Left, Failure> {
    if then != Then::Compact && (then != Then::Stop || run.has_begun()) {
        run.count_on();
    }
    prepare_for_children(run, if run.turn().is_some() { Pace::OneTurn } else { Pace::ToItsEnd });
    match then {
        Then::Begin | Then::GoOn | Then::GoOnAgain | Then::FinishTools => Ok(Left::Call),
        Then::Compact => Ok(Left::Compaction),
        Then::Yield => Ok(Left::NextTurn),
        Then::Wait => run.end_step().await.and(Err(suspended(&run.journal.state))),
        Then::Crash => run.end_step().await.and(Err(InvokeErrorKind::Crashed.because(
            "the call's process has died three times in a row with nothing done, so it is not recovered \
             again: look for what kills it, and then use Invocation::resume",
        ))),
        Then::Stop => {
            run.end_step().await?;
            run.open.token().cancel_with("it was told to stop");
            check(run.context()).map(|()| Left::Nothing)
        }
    }
}

fn request<'a>(named: &ActiveAgent, run: &'a Run) -> Request<'a> {
    let (input, state) = (&run.input, &run.journal.state);
    let needs_last = run.options.resumes_agent || state.batch.is_open() || state.awaits_children();
    let last = needs_last.then(|| call_before(run.journal.past(), &input.command)).flatten();
    let last = last.and_then(|last| {
        let mut restored = named.restore(&last.setup).ok()?;
        restored.configure(&last.setup).ok().map(|()| restored)
    });
    let taker = last.as_ref().filter(|_| run.options.resumes_agent).unwrap_or(named);
    Request {
        command: &input.command,
        message: input.message.as_ref(),
        pushed: &run.journal.held_back,
        answers: &input.answers,
        for_call: input.for_call.as_deref(),
        setup: setup(named, run),
        max_turns: taker.agent.0.limits.max_turns,
        resumes_agent: run.options.resumes_agent,
        has_last_agents: last.is_some(),
        waits_for_answers: !run.options.answer_wait.is_zero() && run.journal.parent.is_none(),
    }
}

/// The set-up of a call that would begin now.
fn setup(agent: &ActiveAgent, run: &Run) -> CallSetup {
    let (context, mut seen) = (run.context(), BTreeSet::new());
    let tools = agent.overrides.as_ref().map(|overrides| &overrides.tools);
    CallSetup {
        id: run.open.id(),
        first_id: None,
        retries: 0,
        agent: agent.record(),
        cause: Cause::Message,
        data: run.input.data.clone(),
        request_id: run.input.request_id.clone(),
        hidden_effects: Vec::new(),
        message_id: run.input.message_id.clone(),
        earlier_agents: Vec::new(),
        handoffs: 0,
        hooks: run.options.hooks,
        replaced_extensions: run.options.replaced_extensions,
        handoff_enabled: run.options.handoff_enabled,
        tools: tools.filter(|tools| **tools != ToolFilter::default()).cloned().map(Arc::new),
        has_own_model: agent.own_model().is_some(),
        skills: context.skills().iter().filter(|id| seen.insert(*id)).cloned().collect(),
        output: run.output.record(),
        budget: context.meter().budget(),
        traceparent: TraceParent::current(),
        accounts: run.input.accounts.clone(),
    }
}

fn record(entry: &Entry) -> Option<&CallRecord> {
    match &entry.0 {
        Kind::Fact(Fact::Began(call) | Fact::Resumed(call)) => Some(call),
        _ => None,
    }
}

/// The agents that `call` names, with its prompt and its tools ready.
fn activate(named: &ActiveAgent, run: &Run, call: &CallRecord) -> Result<ActiveAgent, Failure> {
    let batch = &run.journal.state.batch;
    let mut agent = named.restore(&call.setup)?;
    agent.configure(&call.setup)?;
    agent.refresh(run, batch.is_open() || call.setup.output != OutputRecord::LongText)?;
    for (id, answer) in &run.input.answers {
        check_fit(&agent, &run.journal.state, id, answer)?;
    }
    Ok(agent)
}

fn append(run: &mut Run, takes_back: Option<usize>, entries: Vec<Entry>) -> Result<(), Failure> {
    if let Some(index) = takes_back {
        run.journal.take_back(index).map_err(damaged)?;
    }
    if run.journal.log.messages.is_empty() {
        // A service may have many first calls waiting, and most will hold a question and an answer.
        run.journal.log.messages.reserve_exact(2);
        run.journal.log.facts.reserve_exact(2);
    }
    for entry in entries {
        run.is_admitted = true;
        run.journal.parent.iter_mut().for_each(|parent| parent.is_open = true);
        run.add(entry);
    }
    Ok(())
}

/// Gives the result that the call had when the log had so many facts.
fn give_recorded(agent: &ActiveAgent, run: &mut Run, facts: usize) -> Result<(), Failure> {
    run.journal.look_back(facts).map_err(damaged)?;
    // Without a message of its own, the invocation repeats the one that was pushed.
    if run.input.message.take().is_none() {
        run.journal.held_back.clear();
    }
    run.is_repeat = true;
    run.count_on();
    run.told = run.context().meter().total();
    let state = &run.journal.state;
    if state.status != Status::Completed {
        let kind = state.error.unwrap_or(InvokeErrorKind::Cancelled);
        let how = "to go on with it, use Invocation::resume with no message and no answers";
        return Err(
            kind.because(format_args!("this call has ended before, as {}: {how}", kind.label()))
        );
    }
    run.last_reply = state.answer;
    let answer = state.answer.and_then(|index| run.journal.log.messages.get(index));
    let judgement = answer.zip(state.call.as_ref()).map(|(answer, call)| {
        run.output.judge(answer, call, &agent.agent.0.limits, agent.validator())
    });
    if !matches!(judgement.transpose()?, Some(Judgement::Done)) && run.output.schema().is_some() {
        return Err(
            InvokeErrorKind::InvalidOutput.because("the recorded answer does not fit the schema")
        );
    }
    Ok(())
}
