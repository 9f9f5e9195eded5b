//! What becomes of the tools of a call that is killed.

use invocant::store::InMemoryStore;

use crate::prelude::*;
use crate::refunds::{asking, refund, refund_of, resume};
use crate::stores::stored;

everywhere!(
    after_a_kill_each_tool_is_where_it_was,
    an_idempotent_tool_runs_again_with_its_key_but_not_for_ever,
    an_idempotent_tool_that_was_cancelled_runs_again_only_at_a_resume,
    a_killed_call_keeps_its_agent_whichever_is_named,
    an_approval_with_a_message_still_runs_when_it_is_sent_again,
);

/// Dropping a call saves nothing more, just as a kill does.
async fn kill_at(signal: &Signal, runtime: &Runtime, invocation: Invocation) {
    signal.drive(&mut runtime.invoke(invocation.session_id("s"))).await;
}

fn send_or_resume(message: &str) -> Invocation {
    if message.is_empty() { Invocation::resume("agent") } else { Invocation::new("agent", message) }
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

        let output = runtime.invoke(send_or_resume(message).session_id("s")).await.unwrap();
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
        let output = runtime.invoke(send_or_resume(message).session_id("s")).await.unwrap();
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
            let output = thread.call(&[&agent], send_or_resume(message)).await.unwrap();
            assert_eq!(results(output.conversation()), [result]);
        }
    }
}

async fn a_killed_call_keeps_its_agent_whichever_is_named(host: Host) {
    let (asked, store) = (Signal::default(), InMemoryStore::new());
    kill_at(&asked, &stored(&host, store.clone(), &agent(stalling(&asked)).build().unwrap()), go())
        .await;
    let runtime = stored(&host, store, &agent(script![done()]).build().unwrap());
    let other = Agent::builder("other", script![done()]).build().unwrap();
    assert_eq!(
        runtime.invoke(Invocation::resume(other).session_id("s")).await.unwrap().agent_id(),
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
