//! What a call keeps when it is stopped or killed, and goes on with.

use invocant::store::{
    Append, AppendLog, Entry, HistoryStore, InMemoryStore, ListSessions, ReadLog, Session,
    SessionHold, StoreError, StoreErrorKind, StoreFuture,
};

use crate::approvals::{asking, refund, refund_of, resume};
use crate::prelude::*;

everywhere!(
    an_earlier_agents_hook_still_runs_after_a_failure,
    a_call_is_refused_if_an_earlier_agent_with_hooks_is_missing,
    another_agent_can_take_over_a_failed_call,
    a_new_call_starts_with_the_agent_that_it_names_unless_it_asks_to_stay,
    a_handoff_beside_a_cancelled_tool_has_happened,
    an_id_hands_back_to_the_calls_own_agent,
    after_a_kill_each_tool_is_where_it_was,
    an_idempotent_tool_runs_again_with_its_key_but_not_for_ever,
    an_idempotent_tool_that_was_cancelled_runs_again_only_at_a_resume,
    a_paused_reply_is_resumed,
    a_damaged_log_is_named_and_left_alone,
    a_store_of_messages_works_as_before_and_says_what_it_lacks,
    a_store_that_spawns_saves_and_releases_after_a_cancel,
    a_turn_with_one_tool_takes_three_writes,
    a_question_that_is_pushed_after_a_failure_is_a_new_call,
    a_killed_call_keeps_its_agent_whichever_is_named,
    an_approval_with_a_message_still_runs_when_it_is_sent_again,
    a_final_result_is_returned_though_a_sibling_was_stopped,
);

fn fails_once(then: Reply) -> ScriptedModel {
    let failed = Signal::default();
    ScriptedModel::from_fn(move |request| match request.messages().len() {
        _ if !failed.is_set() => {
            failed.set();
            Step::from(refusal())
        }
        ..=3 => then.clone().into(),
        _ => done().into(),
    })
}

fn triage(to: impl Into<AgentRef>) -> AgentBuilder {
    let no_refunds = Hook::new(|call| {
        ready(Ok(if call.name() == "refund" { Decision::block("no") } else { Decision::allow() }))
    });
    agent(script![calls(&["transfer_to_b"])]).hook(no_refunds).handoff(to)
}

fn billing(paid: &Log<u32>) -> Agent {
    Agent::builder("b", fails_once(asking([refund_of(80)]))).tool(refund(paid)).build().unwrap()
}

async fn an_earlier_agents_hook_still_runs_after_a_failure(host: Host) {
    for named in ["agent", "b"] {
        for thread in Thread::both(&host) {
            let paid = Log::default();
            let agents = [&triage("b").build().unwrap(), &billing(&paid)];
            thread.call(&agents, go().enable_handoff(true)).await.unwrap_err();
            let output = thread.call(&agents, Invocation::new(named, "")).await.unwrap();
            assert_eq!(
                (output.agent_id(), results(output.conversation())[1]),
                ("b", "blocked: no")
            );
            assert!(paid.take().is_empty());
        }
    }
}

async fn a_call_is_refused_if_an_earlier_agent_with_hooks_is_missing(host: Host) {
    for thread in Thread::both(&host) {
        let b = billing(&Log::default());
        let own = triage(&b).build().unwrap();
        thread.call(&[], Invocation::new(&own, "Go.").enable_handoff(true)).await.unwrap_err();
        // A registered agent that only has the same id is not the one.
        let stranger = agent(script![done()]).build().unwrap();
        let error = thread.call(&[&stranger], Invocation::new(&b, "")).await.unwrap_err();
        assert!(
            error.kind() == InvokeErrorKind::UnknownAgent
                && error.to_string().contains("\"agent\"")
        );
        assert_eq!(thread.call(&[], Invocation::new(&own, "")).await.unwrap().agent_id(), "b");
    }
}

async fn another_agent_can_take_over_a_failed_call(host: Host) {
    for thread in Thread::both(&host) {
        let log = Log::default();
        let first = agent(script![refusal()]).hook(logging_hook(&log, "first")).build().unwrap();
        let backup = Agent::builder("backup", script![calls(&["a"]), done()])
            .tool(named("a"))
            .build()
            .unwrap();
        thread.call(&[&first], go()).await.unwrap_err();
        let output = thread.call(&[&first, &backup], Invocation::new("backup", "")).await.unwrap();
        assert_eq!((output.agent_id(), log.take()), ("backup", vec!["first".to_owned()]));
    }
}

async fn a_new_call_starts_with_the_agent_that_it_names_unless_it_asks_to_stay(host: Host) {
    for thread in Thread::both(&host) {
        let by_last = |request: ModelRequest<'_>| match request.messages().last().unwrap().text() {
            "Go." => calls(&["transfer_to_b"]),
            "Pay." => asking([refund_of(80)]),
            _ => done(),
        };
        let b = Agent::builder("b", ScriptedModel::from_fn(by_last))
            .tool(refund(&Log::default()))
            .build()
            .unwrap();
        let no = Hook::new(|call| {
            ready(Ok(if call.name() == "refund" {
                Decision::block("no")
            } else {
                Decision::allow()
            }))
        });
        let a = agent(ScriptedModel::from_fn(by_last)).handoff("b").hook(no).build().unwrap();
        let say = |text| Invocation::new("agent", text).enable_handoff(true);
        assert_eq!(
            thread.call(&[&a, &b], say("Go.").resume_agent(true)).await.unwrap().agent_id(),
            "b"
        );
        let stayed = thread.call(&[&a, &b], say("Pay.").resume_agent(true)).await.unwrap();
        assert_eq!((stayed.agent_id(), results(stayed.conversation())[1]), ("b", "blocked: no"));
        assert_eq!(thread.call(&[&a, &b], say("Hello.")).await.unwrap().agent_id(), "agent");
    }
}

async fn a_handoff_beside_a_cancelled_tool_has_happened(host: Host) {
    let started = Signal::default();
    let b = Agent::builder("b", ScriptedModel::from_fn(|_| done())).build().unwrap();
    let runtime = host.runtime(
        agent(script![calls(&["transfer_to_b", "stuck"])]).tool(stuck(&started)).handoff(b),
    );
    let mut call = runtime.invoke(go().enable_handoff(true));
    started.drive(&mut call).await;
    call.control().cancel();
    let error = call.await.unwrap_err();
    assert_eq!(
        results(error.conversation()),
        ["The agent b now has the conversation.", INTERRUPTED]
    );
    assert_eq!(error.agent_id(), Some("b"));
    assert_eq!(
        runtime.invoke(resume().conversation(error.into_conversation())).await.unwrap().agent_id(),
        "b"
    );
}

async fn an_id_hands_back_to_the_calls_own_agent(host: Host) {
    let b = Agent::builder("b", ScriptedModel::from_fn(|_| calls(&["transfer_to_agent"])))
        .handoff("agent");
    let own = agent(script![calls(&["transfer_to_b"]), done(), Reply::text("Mine.")]);
    let own = own.handoff(b.build().unwrap()).build().unwrap();
    let stranger = agent(ScriptedModel::from_fn(|_| Reply::text("Another tenant's.")));
    for runtime in [host.builder().build().unwrap(), host.runtime(stranger)] {
        assert_eq!(
            runtime.invoke(Invocation::new(&own, "Go.").enable_handoff(true)).await.unwrap().text(),
            "Mine."
        );
    }
}

fn stored(host: &Host, store: impl HistoryStore, agent: &Agent) -> Runtime {
    host.builder().history(store).agent(agent.clone()).build().unwrap()
}

/// Dropping a call saves nothing more, just as a kill does.
async fn kill_at(signal: &Signal, runtime: &Runtime, invocation: Invocation) {
    signal.drive(&mut runtime.invoke(invocation.session_id("s"))).await;
}

async fn after_a_kill_each_tool_is_where_it_was(host: Host) {
    for (message, third) in [("", "late"), ("And?", NOT_RUN)] {
        let (ran, in_hook, store) =
            (Log::<String>::default(), Signal::default(), InMemoryStore::new());
        let logged = |name: &'static str| {
            tool(name, &ran, move |ran| async move {
                ran.push(name);
                if name == "slow" { pending().await } else { Ok(name.to_owned()) }
            })
        };
        let signal = in_hook.clone();
        let hook = Hook::new(move |call| {
            let waits = call.name() == "late" && !signal.is_set();
            waits.then(|| signal.set());
            async move { if waits { pending().await } else { Ok(Decision::allow()) } }
        });
        let model = script![calls(&["slow", "quick", "late"]), done()];
        let agent = agent(model.clone())
            .tools(["slow", "quick", "late"].map(logged))
            .hook(hook)
            .build()
            .unwrap();
        let runtime = stored(&host, store.clone(), &agent);
        kill_at(&in_hook, &runtime, go()).await;
        assert_eq!(ran.take(), ["slow", "quick"]);

        let output =
            runtime.invoke(Invocation::new("agent", message).session_id("s")).await.unwrap();
        assert_eq!(results(output.conversation()), [INTERRUPTED, "quick", third]);
        assert_eq!(
            (ran.take().len(), model.requests().len()),
            (usize::from(message.is_empty()), 2)
        );
    }
}

/// An idempotent tool that logs its key, and hangs for its first `hangs` runs.
fn charge(keys: &Log<String>, hangs: usize) -> (Agent, impl Fn() -> Signal + use<>) {
    let state = Arc::new(std::sync::Mutex::new((0, Signal::default())));
    let tool = tool("charge", &(keys.clone(), state.clone()), move |(keys, state)| {
        keys.push(InvokeContext::current().idempotency_key().unwrap());
        let (runs, signal) = &mut *state.lock().unwrap();
        *runs += 1;
        signal.set();
        let hangs = *runs <= hangs;
        async move { if hangs { pending().await } else { Ok("charged".to_owned()) } }
    });
    let next_start = move || {
        state.lock().unwrap().1 = Signal::default();
        state.lock().unwrap().1.clone()
    };
    (calling(tool.idempotent()).build().unwrap(), next_start)
}

async fn an_idempotent_tool_runs_again_with_its_key_but_not_for_ever(host: Host) {
    let mut all = std::collections::BTreeSet::new();
    for (kills, message, result, runs) in
        [(2, "", "charged", 3), (1, "And?", "charged", 2), (3, "", INTERRUPTED, 3)]
    {
        let keys = Log::default();
        let (agent, next_start) = charge(&keys, kills);
        let runtime = stored(&host, InMemoryStore::new(), &agent);
        for kill in 0..kills {
            kill_at(&next_start(), &runtime, if kill == 0 { go() } else { resume() }).await;
        }
        let output =
            runtime.invoke(Invocation::new("agent", message).session_id("s")).await.unwrap();
        let keys = keys.take();
        assert_eq!(
            (results(output.conversation()), &keys),
            (vec![result], &vec![keys[0].clone(); runs])
        );
        assert!(all.insert(keys[0].clone()));
    }
}

async fn an_idempotent_tool_that_was_cancelled_runs_again_only_at_a_resume(host: Host) {
    for (message, result) in [("", "charged"), ("Stop that.", INTERRUPTED)] {
        for thread in Thread::both(&host) {
            let (agent, next_start) = charge(&Log::default(), 1);
            let (started, mut call) =
                (next_start(), thread.runtime(&[&agent]).invoke(thread.join(go())));
            started.drive(&mut call).await;
            call.control().cancel();
            assert_eq!(results(thread.keep(call.await).unwrap_err().conversation()), [INTERRUPTED]);
            let output = thread.call(&[&agent], Invocation::new("agent", message)).await.unwrap();
            assert_eq!(results(output.conversation()), [result]);
        }
    }
}

async fn a_paused_reply_is_resumed(host: Host) {
    for thread in Thread::both(&host) {
        let paused = || Reply::text("Searching. ").with_finish(Finish::Paused);
        thread
            .call(&[&agent(script![paused(), refusal()]).build().unwrap()], go())
            .await
            .unwrap_err();
        let output =
            thread.call(&[&agent(script![paused(), done()]).build().unwrap()], resume()).await;
        assert_eq!(output.unwrap().text(), "Searching. Done.");
    }
}

async fn a_damaged_log_is_named_and_left_alone(host: Host) {
    let agent = calling(named("a")).build().unwrap();
    let store = InMemoryStore::new();
    let runtime = stored(&host, store.clone(), &agent);
    let mut json = json!(runtime.invoke(go().session_id("s")).await.unwrap().conversation());
    json["facts"][2]["index"] = json!(7);
    let error =
        runtime.invoke(go().conversation(serde_json::from_value(json).unwrap())).await.unwrap_err();
    assert!(
        error.kind() == InvokeErrorKind::InvalidInput && error.to_string().contains("fact 2"),
        "{error}"
    );

    let read =
        async || store.read_log(ReadLog::new(Session::new("s"))).await.unwrap().next_position();
    let (end, stray) =
        (read().await, Entry::decode(0, 2, br#"{"fact":"tool_started","index":0}"#).unwrap());
    store
        .hold(Session::new("s"))
        .await
        .unwrap()
        .append_log(AppendLog::new(end, &[stray]))
        .await
        .unwrap();
    let error = runtime.invoke(go().session_id("s")).await.unwrap_err();
    assert!(
        error.kind() == InvokeErrorKind::Store && error.to_string().contains("none is open"),
        "{error}"
    );
    assert_eq!((read().await, error.unsaved()), (end + 1, &[Message::user("Go.")][..]));
}

/// Logs its writes, each from a blocking task of the call's. It may hide the store's log.
#[derive(Clone)]
pub struct Wrapper<S>(pub S, pub Log<&'static str>, pub bool);

impl HistoryStore for Wrapper<InMemoryStore> {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move {
            Ok(Box::new(Wrapper(self.0.hold(session).await?, self.1.clone(), self.2)) as _)
        })
    }

    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        self.0.read(session)
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, store::Log> {
        let lacking = StoreError::new(StoreErrorKind::Unsupported, "");
        if self.2 { self.0.read_log(read) } else { Box::pin(ready(Err(lacking))) }
    }

    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        self.0.list(page)
    }

    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        self.0.delete(session)
    }
}

impl Wrapper<Box<dyn SessionHold>> {
    async fn note(&self, what: &'static str) {
        let log = self.1.clone();
        spawn_blocking(move || log.push(what)).await.unwrap();
    }
}

impl SessionHold for Wrapper<Box<dyn SessionHold>> {
    fn append<'a>(&'a self, append: Append<'a>) -> StoreFuture<'a, ()> {
        Box::pin(self.note("write").then(move |()| self.0.append(append)))
    }

    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        Box::pin(self.note("write").then(move |()| self.0.append_log(append)))
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.note("release"))
    }
}

async fn a_store_of_messages_works_as_before_and_says_what_it_lacks(host: Host) {
    let (paid, store) = (Log::default(), Wrapper(InMemoryStore::new(), Log::default(), false));
    let model = script![calls(&["a", "a"]), asking([refund_of(80)]), done()];
    let agent = agent(model).tools([named("a"), refund(&paid).needs_approval()]).build().unwrap();
    let runtime = stored(&host, store.clone(), &agent);
    let error = runtime.invoke(go().session_id("s")).await.unwrap_err();
    assert!(
        error.kind() == InvokeErrorKind::Store && error.to_string().contains("read_log"),
        "{error}"
    );
    assert_eq!((store.1.take().len(), error.pending().len()), (6, 0));
    assert_eq!(
        results(runtime.invoke(resume().session_id("s")).await.unwrap().conversation()),
        ["a", "a", NOT_RUN]
    );
    assert!(paid.take().is_empty());
}

async fn a_store_that_spawns_saves_and_releases_after_a_cancel(host: Host) {
    let (started, store) = (Signal::default(), Wrapper(InMemoryStore::new(), Log::default(), true));
    let mut call = stored(&host, store.clone(), &calling(stuck(&started)).build().unwrap())
        .invoke(go().session_id("s"));
    started.drive(&mut call).await;
    store.1.take();
    call.control().cancel();
    assert!(call.await.unwrap_err().unsaved().is_empty());
    assert_eq!(store.1.take(), ["write", "release"]);
}

async fn a_turn_with_one_tool_takes_three_writes(host: Host) {
    for turns in [0, 1, 5] {
        let store = Wrapper(InMemoryStore::new(), Log::default(), true);
        let model = ScriptedModel::new(vec![calls(&["a"]); turns].into_iter().chain([done()]));
        let agent =
            agent(model).tool(named("a")).hook(logging_hook(&Log::default(), "")).build().unwrap();
        stored(&host, store.clone(), &agent).invoke(go().session_id("s")).await.unwrap();
        assert_eq!(store.1.take().iter().filter(|what| **what == "write").count(), 2 + 3 * turns);
    }
}

async fn a_question_that_is_pushed_after_a_failure_is_a_new_call(host: Host) {
    let runtime = host.runtime(agent(fails_once(done())));
    let mut conversation =
        runtime.invoke_structured::<u8>(go()).await.unwrap_err().into_conversation();
    conversation.push(Message::user("Something else."));
    assert_eq!(runtime.invoke(resume().conversation(conversation)).await.unwrap().text(), "Done.");
}

async fn a_killed_call_keeps_its_agent_whichever_is_named(host: Host) {
    let (asked, store) = (Signal::default(), InMemoryStore::new());
    kill_at(&asked, &stored(&host, store.clone(), &agent(stalling(&asked)).build().unwrap()), go())
        .await;
    let runtime = stored(&host, store, &agent(script![done()]).build().unwrap());
    let other = Agent::builder("other", script![done()]).build().unwrap();
    assert_eq!(
        runtime.invoke(Invocation::new(other, "").session_id("s")).await.unwrap().agent_id(),
        "agent"
    );
}

async fn an_approval_with_a_message_still_runs_when_it_is_sent_again(host: Host) {
    struct Dies;
    let (paid, in_hook) = (Log::default(), Signal::default());
    let signal = in_hook.clone();
    let hook = Hook::new(move |_| {
        let dies = InvokeContext::current().extension::<Dies>().inspect(|_| signal.set()).is_some();
        async move { if dies { pending().await } else { Ok(Decision::allow()) } }
    });
    let agent = agent(script![asking([refund_of(80)]), done()])
        .tool(refund(&paid).needs_approval())
        .hook(hook);
    let runtime = stored(&host, InMemoryStore::new(), &agent.build().unwrap());
    let error = runtime.invoke(go().session_id("s")).await.unwrap_err();
    let both = || go().session_id("s").answer(error.pending()[0].id(), Answer::approve());
    kill_at(&in_hook, &runtime, both().extension(Dies)).await;
    assert_eq!(
        texts(runtime.invoke(both()).await.unwrap().conversation()),
        ["Go.", "", "paid 80", "Go.", "Done."]
    );
}

async fn a_final_result_is_returned_though_a_sibling_was_stopped(host: Host) {
    let started = Signal::default();
    let runtime = host.runtime(
        agent(script![calls(&["final", "stuck"])])
            .tools([named("final").ends_call(), stuck(&started)]),
    );
    let mut call = runtime.invoke(go());
    started.drive(&mut call).await;
    call.control().cancel();
    let resumed = resume().conversation(call.await.unwrap_err().into_conversation());
    assert_eq!(runtime.invoke(resumed).await.unwrap().text(), "final");
}
