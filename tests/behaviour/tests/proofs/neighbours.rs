//! A noisy neighbour: one call is stalled or dropped at each point in turn, while others share its
//! runtime, its agent, its store and its limits. Every other call must end, and with its own answer.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join, join_all};
use invocant::middleware::{ConcurrencyLimit, RateLimit};
use invocant::store::InMemoryStore;
use invocant::testing::{ScriptedModel, Simulation, Step};
use invocant::*;
use invocant_tests::*;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// It is kept, and never polled again.
    Stalled,
    Dropped,
}

/// The session `ada/1` is one of the tenant `ada`.
fn tenant(context: &InvokeContext) -> String {
    context.session_id().split('/').next().unwrap().to_owned()
}

/// Calls `tool` after a retry, and then answers with the session.
fn model(tool: Reply) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| match request.messages().last().unwrap() {
        Message::Tool { .. } => Step::from(Reply::text(format!("For {}", session()))).after(SECOND),
        _ => Step::from(tool.clone().with_usage(Usage::new(50, 50)))
            .after_failure(Step::from(overloaded().with_retry_after(SECOND)).after_text("Wr")),
    })
}

/// There are two places for a tenant, and a stalled call may keep one of them.
fn runtime(simulation: &Simulation) -> Runtime {
    let places = [ConcurrencyLimit::new(2), ConcurrencyLimit::new(2).keyed_by(tenant)];
    let rates =
        [RateLimit::requests_per_minute(10), RateLimit::tokens_per_minute(300).keyed_by(tenant)];
    let limited = |agent| {
        let agent = places.iter().cloned().fold(agent, AgentBuilder::middleware);
        rates.iter().cloned().fold(agent, AgentBuilder::middleware).build().unwrap()
    };
    let child = limited(Agent::builder("child", model(calls(&["whoami"]))).tool(whoami()));
    let asks_child = Reply::tool_call("child", r#"{"input":"Go."}"#);
    let parent = limited(agent(model(asks_child)).tool(child.as_tool()));
    let builder = Runtime::builder().executor(simulation.executor()).history(InMemoryStore::new());
    builder.agent(parent).build().unwrap()
}

/// Polls `call` as often as it asks, but at most `polls` times, and says whether it has ended.
async fn poll_at_most(polls: usize, mut call: Pin<&mut impl Future>) -> bool {
    let mut polled = 0;
    poll_fn(|cx| {
        polled += 1;
        if polled > polls { Poll::Ready(false) } else { call.as_mut().poll(cx).map(|_| true) }
    })
    .await
}

/// Says whether the neighbour ended before its fate could meet it.
fn run(simulation: &Simulation, fate: Fate, is_stream: bool, polls: usize) -> bool {
    let runtime = runtime(simulation);
    let others = ["ada/1", "ada/2", "bob/1", "bob/2"].map(|session| {
        let call = runtime.invoke_async(go().session_id(session).timeout(SECOND * 3600));
        async move { assert_eq!(call.await.unwrap().text(), format!("For {session}")) }
    });
    let mut neighbour = Some(Box::pin(async {
        let call = go().session_id("ada/noisy");
        match is_stream {
            true => runtime.invoke_stream(call).for_each(|_| yield_now()).await,
            false => drop(runtime.invoke(call).await.unwrap()),
        }
    }));
    // The others run as tasks meanwhile, so each poll here is one that the neighbour asked for.
    let has_ended = simulation.block_on(poll_at_most(polls, neighbour.as_mut().unwrap().as_mut()));
    if fate == Fate::Dropped {
        neighbour = None;
    }
    let newcomer = runtime.invoke(go().session_id("ada/new").timeout(SECOND * 3600));
    simulation.block_on(join(join_all(others), newcomer)).1.unwrap();

    // Once it is gone, it has left every place free: two requests run side by side again.
    drop(neighbour);
    simulation.block_on(simulation.executor().sleep(SECOND * 600));
    let began = simulation.executor().now();
    let pair = ["ada/3", "ada/4"].map(|session| {
        let answered = [
            Message::user("Go."),
            done().with_tool_call(ToolCall::new("c1", "whoami", "{}")).into(),
        ];
        runtime.invoke(
            Invocation::resume("agent")
                .session_id(session)
                .conversation(Conversation::from_iter(answered)),
        )
    });
    assert!(simulation.block_on(join_all(pair)).iter().all(Result::is_ok));
    assert_eq!(simulation.executor().now() - began, SECOND);
    has_ended
}

fn at_every_point(fate: Fate) {
    Simulation::explore(5, |seeds| {
        let seed = seeds.executor().random();
        for is_stream in [false, true] {
            let ends = |&polls: &usize| run(&Simulation::new(seed), fate, is_stream, polls);
            let points = (0..).find(ends).unwrap();
            assert!(points > 8, "the neighbour had only {points} points");
        }
    });
}

#[test]
fn every_other_call_ends_wherever_one_is_stalled() {
    at_every_point(Fate::Stalled);
}

#[test]
fn every_other_call_ends_wherever_one_is_dropped() {
    at_every_point(Fate::Dropped);
}
