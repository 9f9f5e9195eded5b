//! Rare histories in their shortest form, so that no change to the dice can lose them.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::executor::block_on;
use invocant_core::store::{InMemoryStore, ReadLog, Session};
use invocant_core::{
    Agent, Answer, Budget, Decision, Hook, Invocation, InvokeError, InvokeErrorKind, InvokeOutput,
    Message, Reply, Runtime, Tool, ToolCall,
};
use invocant_testing::{ScriptedModel, Simulation, Step};

const SOON: Duration = Duration::from_secs(1);

/// One session. Its model asks for `pay` the first time, stalls on `stall`, and otherwise answers.
/// The hook stalls the second time, which is when `pay` has just been approved.
struct Chat {
    simulation: Simulation,
    runtime: Runtime,
    other_runtime: Runtime,
    payments: Arc<AtomicUsize>,
}

impl Chat {
    fn new() -> Self {
        let [requests, checks, payments] = [(); 3].map(|()| Arc::new(AtomicUsize::new(0)));
        let model = ScriptedModel::from_fn(move |request| match requests.fetch_add(1, Relaxed) {
            0 => Reply::tool_call("pay", "{}").into(),
            _ if request.messages().last().unwrap().text() == "stall" => Step::stall(),
            _ => Reply::text("answer").into(),
        });
        let hook = Hook::new(move |_| {
            let stalls = checks.fetch_add(1, Relaxed) == 1;
            async move { if stalls { pending().await } else { Ok(Decision::allow()) } }
        });
        let paid = payments.clone();
        let pay = Tool::new("pay", "Pays", move |(): ()| {
            paid.fetch_add(1, Relaxed);
            async { Ok("paid") }
        });
        let agent = Agent::builder("a", model).tool(pay.needs_approval()).hook(hook);
        let (agent, store) = (agent.build().unwrap(), InMemoryStore::new());
        let simulation = Simulation::new(0);
        let [runtime, other_runtime] = [(); 2].map(|()| {
            let runtime = Runtime::builder().executor(simulation.executor());
            runtime.history(store.clone()).agent(agent.clone()).build().unwrap()
        });
        Self { simulation, runtime, other_runtime, payments }
    }

    fn call(&self, invocation: Invocation) -> Result<InvokeOutput, InvokeError> {
        self.simulation.block_on(self.runtime.invoke(invocation.session_id("s").timeout(SOON)))
    }

    /// Sends the first message with a follow-up, and gives the id of the request that then waits.
    fn suspend_with_follow_up(&self) -> String {
        let call = self.runtime.invoke(say("first").session_id("s"));
        call.control().follow_up("more").unwrap();
        self.simulation.block_on(call).unwrap_err().pending()[0].id().to_owned()
    }

    /// Leaves the first message's call timed out, with `pay` approved and not yet run.
    fn time_out_after_approval(&self) -> String {
        let request = self.call(say("first")).unwrap_err().pending()[0].id().to_owned();
        let error = self.call(Invocation::resume("a").answer(&request, Answer::approve()));
        assert_eq!(error.unwrap_err().kind(), InvokeErrorKind::Timeout);
        request
    }
}

fn say(text: &str) -> Invocation {
    Invocation::new("a", text).client_message_id(text)
}

fn follow_ups(output: &InvokeOutput) -> usize {
    output.conversation().messages().iter().filter(|it| **it == Message::user("more")).count()
}

#[test]
fn a_follow_up_that_waits_outlasts_an_edit_and_a_regenerate() {
    for taking_back in [say("second").replacing("first"), Invocation::regenerate("a")] {
        let chat = Chat::new();
        chat.suspend_with_follow_up();
        assert_eq!(follow_ups(&chat.call(taking_back).unwrap()), 1);
    }
}

#[test]
fn an_edit_does_not_bring_back_a_follow_up_that_was_handed_back() {
    let chat = Chat::new();
    let request = chat.suspend_with_follow_up();
    let error = chat.call(say("stall").answer(request, Answer::deny("no"))).unwrap_err();
    assert_eq!(error.undelivered(), ["more".into()]);
    assert_eq!(follow_ups(&chat.call(say("second").replacing("stall")).unwrap()), 0);
}

#[test]
fn undoing_an_edit_erases_what_it_hid_though_a_follow_up_waited() {
    let chat = Chat::new();
    chat.suspend_with_follow_up();
    chat.call(say("stall").replacing("first")).unwrap_err();
    let (store, session) = (chat.runtime.history().unwrap(), Session::new("s"));
    chat.simulation.block_on(store.undo(session)).unwrap();
    let log = chat.simulation.block_on(store.read_log(ReadLog::new(session))).unwrap();
    assert_eq!(log.entries(), []);
}

#[test]
fn an_approval_that_comes_again_with_a_message_undoes_no_stop() {
    let chat = Chat::new();
    let request = chat.time_out_after_approval();
    chat.call(say("second").answer(request, Answer::approve())).unwrap();
    assert_eq!(chat.payments.load(Relaxed), 0);
}

#[test]
fn a_repeat_gives_its_error_after_a_later_message_has_closed_its_tool_calls() {
    let chat = Chat::new();
    chat.time_out_after_approval();
    chat.call(say("second")).unwrap();
    assert_eq!(chat.call(say("first")).unwrap_err().kind(), InvokeErrorKind::Timeout);
}

#[test]
fn a_message_that_is_turned_away_leaves_the_waiting_call_its_budget() {
    let calls = ["x", "y"].map(|id| ToolCall::new(id, "pay", "{}"));
    let model =
        ScriptedModel::new([Reply::default().with_tool_calls(calls), Reply::text("answer")]);
    let pay = Tool::new("pay", "Pays", |(): ()| async { Ok("paid") }).needs_approval();
    let agent = Agent::builder("a", model).tool(pay).build().unwrap();
    let runtime = Runtime::builder().history(InMemoryStore::new()).agent(agent).build().unwrap();
    let fail = |call: Invocation| block_on(runtime.invoke(call.session_id("s"))).unwrap_err();
    let budget = |requests| Budget::new().llm_calls(requests);

    let waiting = fail(say("first").budget(budget(1)));
    let [x, y] = [0, 1].map(|index| waiting.pending()[index].id());
    let turned_away = fail(say("second").budget(budget(9)).answer(x, Answer::approve()));
    assert_eq!(turned_away.kind(), InvokeErrorKind::Suspended);
    let last = fail(Invocation::resume("a").answer(y, Answer::approve()));
    assert_eq!(last.kind(), InvokeErrorKind::Budget);
}

#[test]
fn a_message_that_is_handed_over_leaves_the_waiting_call_what_it_had_used() {
    let chat = Chat::new();
    let waiting = chat.call(say("first").budget(Budget::new().llm_calls(1))).unwrap_err();
    let second = say("second").answer(waiting.pending()[0].id(), Answer::approve());
    let _stalled = chat.runtime.invoke_async(second.session_id("s"));
    chat.simulation.run_until_idle();
    chat.simulation.block_on(chat.runtime.shutdown(Duration::ZERO));

    let recovery = chat.other_runtime.invoke(Invocation::recover("a").session_id("s"));
    assert_eq!(chat.simulation.block_on(recovery).unwrap_err().kind(), InvokeErrorKind::Budget);
}
