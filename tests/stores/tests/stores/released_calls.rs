//! Calls that the release left unfinished go on to their end, and no tool runs twice.
//!
//! The release itself wrote the fixtures, with the program in `fixtures/released-calls.rs.txt`.

use std::fs;
use std::sync::{Arc, Mutex};

use invocant::middleware::Window;
use invocant_core::engine::{Turn, TurnOutcome};
use invocant_core::store::Session;
use invocant_core::{
    Agent, AgentBuilder, Answer, Conversation, Decision, Hook, Invocation, InvokeContext,
    InvokeErrorKind, Message, Reply, Runtime, Tool, ToolError,
};
use invocant_store_tests::Store;
use invocant_testing::{ScriptedModel, check_conversation};
use serde_json::Value;

use crate::support::{Database, read, say, texts};

/// The key that the Temporal workflow gave its turns.
const KEY: &str = "7c9e6679-7425-40de-944b-e07fc1f90ae7";

/// Each session that waits for the approval of `refund`, and the answer that it then gets.
const WAITING: [(&str, &str); 4] = [
    ("suspended", "charge done; refund done"),
    ("child", "charge done; refund done"),
    ("grandchild", "ship done; charge done; refund done"),
    ("cut", "charge done; refund done"),
];

on_both_databases!(
    a_suspended_call_goes_on_at_any_depth_and_after_a_cut,
    a_killed_call_runs_only_an_idempotent_tool_again,
    a_cancelled_call_runs_its_approved_tool_when_it_is_resumed,
    a_cancelled_calls_approved_tool_stays_unrun_after_a_new_message,
    a_long_text_keeps_its_parts_from_before_the_cut,
    an_old_message_id_or_answer_sent_again_adds_nothing,
    an_engines_call_goes_on_with_its_key_and_its_steering_count,
);

/// The agents that wrote the fixtures, on a store that has one of them.
struct Released {
    runtime: Runtime,
    /// What the writer noted beside this fixture.
    written: Value,
    /// Each run of a tool since the fixture was opened: its name and its idempotency key.
    effects: Arc<Mutex<Vec<String>>>,
}

impl Released {
    async fn open(database: &Database) -> Self {
        if database.is_sqlite() {
            fs::write(&database.location, include_bytes!("../../fixtures/released-calls.db"))
                .unwrap();
        } else {
            database.sql(include_str!("../../fixtures/released-calls.sql"));
        }
        let name = if database.is_sqlite() { "sqlite" } else { "postgres" };
        Self::new(name, Some(database.open().await))
    }

    fn new(name: &str, store: Option<Arc<dyn Store>>) -> Self {
        let effects = Arc::default();
        let grandchild = agent("grandchild", &effects).build().unwrap();
        let child = agent("child", &effects).tool(grandchild.as_tool()).build().unwrap();
        let top = agent("a", &effects)
            .tool(child.as_tool())
            .hook(Hook::new(|_| async { Ok(Decision::allow()) }))
            .middleware(Window::new(400).trim_to(200));
        let mut runtime = Runtime::builder().agent(top.build().unwrap());
        if let Some(store) = store {
            runtime = runtime.history(store);
        }
        let written = include_str!("../../fixtures/released-calls.json");
        let written = serde_json::from_str::<Value>(written).unwrap()[name].take();
        Self { runtime: runtime.build().unwrap(), written, effects }
    }

    async fn stored(&self, session: &str) -> Conversation {
        self.runtime.history().unwrap().read(Session::new(session)).await.unwrap()
    }

    async fn messages(&self, session: &str) -> Vec<Message> {
        check_conversation(&self.stored(session).await).unwrap();
        read(self.runtime.history().unwrap(), session).await
    }

    /// The tools that have run since this was last asked. None may be a run that the release made,
    /// but for one of `ship`, which must then have the key that it had.
    #[track_caller]
    fn ran(&self, session: &str) -> Vec<String> {
        let before = self.written["effects"][session].as_array().cloned().unwrap_or_default();
        let effects = std::mem::take(&mut *self.effects.lock().unwrap());
        Vec::from_iter(effects.into_iter().map(|effect| {
            let tool = effect.split_once(' ').unwrap().0;
            assert_eq!(before.contains(&effect.as_str().into()), tool == "ship", "{effect}");
            tool.to_owned()
        }))
    }
}

/// Its model answers with the last tools' results. It calls no tool, since each call here has
/// called its tools already.
fn agent(id: &str, effects: &Arc<Mutex<Vec<String>>>) -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| {
        let results = request.messages().iter().rev().map_while(Message::as_tool_result);
        let mut results = Vec::from_iter(results.map(|result| result.content().text()));
        results.reverse();
        Reply::text(if results.is_empty() { "The end.".to_owned() } else { results.join("; ") })
    });
    let tool = |name: &'static str| {
        let effects = effects.clone();
        Tool::new(name, "Has an effect", move |(): ()| {
            let key = InvokeContext::current().idempotency_key().unwrap().to_owned();
            effects.lock().unwrap().push(format!("{name} {key}"));
            async move { Ok::<_, ToolError>(format!("{name} done")) }
        })
    };
    let tools = [tool("charge"), tool("ship").idempotent(), tool("refund").needs_approval()];
    Agent::builder(id, model).description("Helps").tools(tools).max_continuations(9)
}

fn resume(session: &str) -> Invocation {
    Invocation::resume("a").session_id(session)
}

fn approve(conversation: &Conversation) -> Invocation {
    let [request] = &conversation.pending()[..] else { panic!("one request waits") };
    assert_eq!(request.tool(), "refund");
    Invocation::new("a", "").answer(request.id(), Answer::approve())
}

async fn a_suspended_call_goes_on_at_any_depth_and_after_a_cut(database: &Database) {
    let released = Released::open(database).await;
    for (session, answer) in WAITING {
        let waiting = released.stored(session).await;
        // The second time is a second click.
        for tools in [&["refund"][..], &[]] {
            let output = released.runtime.invoke(approve(&waiting).session_id(session)).await;
            assert_eq!(output.unwrap().text(), answer, "{session}");
            assert_eq!(released.ran(session), tools, "{session}");
        }
        assert_eq!(texts(&released.messages(session).await).last(), Some(&answer));
    }
}

#[test]
fn a_conversations_json_goes_on_as_a_stored_session_does() {
    let released = Released::new("none", None);
    let conversation = |session: &str| -> Conversation {
        serde_json::from_value(released.written["conversations"][session].clone()).unwrap()
    };
    let approved = WAITING.map(|(name, answer)| (name, approve(&conversation(name)), answer));
    let resumed = ("cancelled", Invocation::resume("a"), "charge done; refund done");
    for (session, invocation, answer) in approved.into_iter().chain([resumed]) {
        let call = released.runtime.invoke(invocation.conversation(conversation(session)));
        let output = futures::executor::block_on(call).unwrap();
        assert_eq!((output.text(), released.ran(session)), (answer, vec!["refund".to_owned()]));
        check_conversation(output.conversation()).unwrap();
    }
}

async fn a_killed_call_runs_only_an_idempotent_tool_again(database: &Database) {
    let released = Released::open(database).await;
    let cases = [
        ("killed-in-ship", "charge done; ship done", &["ship"][..]),
        ("killed-in-charge", "interrupted, may have taken effect; ship done", &[]),
        ("killed-between-steps", "charge done; ship done", &[]),
    ];
    for (session, answer, tools) in cases {
        let output =
            released.runtime.invoke(Invocation::recover("a").session_id(session)).await.unwrap();
        assert_eq!(output.text(), answer, "{session}");
        assert_eq!(released.ran(session), tools, "{session}");
        assert_eq!(released.messages(session).await.len(), 5, "{session}");
    }
}

async fn a_cancelled_call_runs_its_approved_tool_when_it_is_resumed(database: &Database) {
    let released = Released::open(database).await;
    let output = released.runtime.invoke(resume("cancelled")).await.unwrap();
    assert_eq!(output.text(), "charge done; refund done");
    assert_eq!(released.ran("cancelled"), ["refund"]);
}

async fn a_cancelled_calls_approved_tool_stays_unrun_after_a_new_message(database: &Database) {
    let released = Released::open(database).await;
    released.runtime.invoke(say("cancelled", "Never mind.")).await.unwrap();
    assert_eq!(
        texts(&released.messages("cancelled").await[2..]),
        ["charge done", "not run", "Never mind.", "The end."]
    );
    assert!(released.ran("cancelled").is_empty());
}

async fn a_long_text_keeps_its_parts_from_before_the_cut(database: &Database) {
    let released = Released::open(database).await;
    let output =
        released.runtime.invoke(Invocation::recover("a").session_id("long-text")).await.unwrap();
    let parts = String::from_iter((1..=4).map(|part| format!("Part {part}. ").repeat(80)));
    assert_eq!(output.text(), parts + "The end.");
}

async fn an_old_message_id_or_answer_sent_again_adds_nothing(database: &Database) {
    let released = Released::open(database).await;
    let first = || say("cut", "do refund").client_message_id("m1");
    let answered = released.written["answered"].as_str().unwrap();
    let before = released.stored("cut").await;

    // The message and its answer are both from before the cut.
    assert_eq!(released.runtime.invoke(first()).await.unwrap().text(), "refund done");
    let refused = [
        (say("cut", "").answer(answered, Answer::approve()), InvokeErrorKind::InvalidAnswer),
        (say("cut", "Other words.").client_message_id("m1"), InvokeErrorKind::Conflict),
        (say("cut", "do charge refund").client_message_id("m6"), InvokeErrorKind::Suspended),
    ];
    for (invocation, kind) in refused {
        assert_eq!(released.runtime.invoke(invocation).await.unwrap_err().kind(), kind);
    }
    assert_eq!(released.stored("cut").await, before);
    assert!(released.ran("cut").is_empty());

    // A repeat goes on with a call that was killed, and then gives its result.
    for tools in [&["ship"][..], &[]] {
        let repeat = say("killed-in-ship", "do charge ship").client_message_id("m1");
        assert_eq!(released.runtime.invoke(repeat).await.unwrap().text(), "charge done; ship done");
        assert_eq!(released.ran("killed-in-ship"), tools);
        assert_eq!(released.messages("killed-in-ship").await.len(), 5);
    }
}

async fn an_engines_call_goes_on_with_its_key_and_its_steering_count(database: &Database) {
    let released = Released::open(database).await;
    let answer = approve(&released.stored("turn-waits").await).session_id("turn-waits");
    let direct = approve(&released.stored("turn-waits").await).session_id("turn-waits");
    let recover = Invocation::recover("a").session_id("turn-goes-on");
    for invocation in [direct, recover, resume("turn-goes-on")] {
        let error = released.runtime.invoke(invocation).await.unwrap_err();
        assert_eq!(error.kind(), InvokeErrorKind::Conflict);
    }

    let first = || Turn::new("Temporal", KEY);
    let next = || first().after(Some(1));
    // The engine never heard of the killed turn, so it gives the message and the steering again.
    let again = (say("turn-killed-in-ship", "do charge ship"), first().steering(["Quickly."]));
    let turns = [
        ("turn-killed-in-ship", again, &["ship"][..]),
        ("turn-waits", (answer, next()), &[]),
        ("turn-waits", (say("turn-waits", ""), next()), &["refund"]),
    ];
    for (session, (invocation, turn), tools) in turns {
        let output = released.runtime.invoke_turn(invocation, turn).await.unwrap();
        assert_eq!((output.value(), output.steering_taken()), (&TurnOutcome::GoesOn, Some(1)));
        assert_eq!(released.ran(session), tools, "{session}");
    }

    for (session, answer) in [
        ("turn-goes-on", "charge done"),
        ("turn-waits", "charge done; refund done"),
        ("turn-killed-in-ship", "charge done; ship done"),
    ] {
        let output = released.runtime.invoke_turn(say(session, ""), next()).await.unwrap();
        assert_eq!((output.value(), output.text()), (&TurnOutcome::Completed, answer));
        assert_eq!((output.steering_taken(), output.total_metrics().llm_calls()), (Some(1), 2));
        assert!(released.ran(session).is_empty());
        let messages = released.messages(session).await;
        let said = messages.iter().filter(|message| matches!(message, Message::User { .. }));
        assert_eq!(Vec::from_iter(said.map(Message::text))[1..], ["Quickly."], "{session}");
    }
}
