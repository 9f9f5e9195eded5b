//! What is particular to a target with no threads and no clock of its own.

use futures::future::{Either, select};
use invocant::store::InMemoryStore;

use crate::prelude::*;

tests_on!([smol_own]:
    the_event_loop_passes_the_executors_suite,
    a_wait_longer_than_the_hosts_timers_does_not_end_at_once,
    a_task_that_keeps_waking_itself_lets_timers_fire,
    with_no_executor_nothing_asks_for_a_clock_or_a_thread,
    with_no_executor_a_failed_request_is_not_retried,
);

async fn the_event_loop_passes_the_executors_suite(host: Host) {
    testing::check_executor(host.executor()).await.unwrap();
}

async fn a_wait_longer_than_the_hosts_timers_does_not_end_at_once(host: Host) {
    let executor = host.executor();
    let month = executor.sleep(Duration::from_millis(1 << 31));
    assert!(matches!(select(month, executor.sleep(SECOND / 50)).await, Either::Right(_)));
}

async fn a_task_that_keeps_waking_itself_lets_timers_fire(host: Host) {
    let spins = tool("spins", &(), |()| async {
        loop {
            yield_now().await;
        }
    });
    let call = host.runtime(calling(spins)).invoke_async(go().timeout(SECOND / 50));
    assert_eq!(call.await.unwrap_err().kind(), InvokeErrorKind::Timeout);
}

async fn with_no_executor_nothing_asks_for_a_clock_or_a_thread(_: Host) {
    let blocks = tool("blocks", &(), |()| async { Ok(spawn_blocking(session).await?) });
    let agent = calling(blocks.timeout(SECOND)).build().unwrap();
    let runtime = Runtime::builder().history(InMemoryStore::new()).agent(agent).build().unwrap();
    let output = runtime.invoke(go().session_id("ada")).await.unwrap();
    assert_eq!(results(output.conversation()), ["ada"]);
    // A call's timeout could never fire here, so it is refused.
    let error = runtime.invoke(go().timeout(SECOND)).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::NoExecutor);
}

async fn with_no_executor_a_failed_request_is_not_retried(_: Host) {
    let agent = agent(ScriptedModel::from_fn(|_| overloaded())).build().unwrap();
    let error = Runtime::builder().agent(agent).build().unwrap().invoke(go()).await.unwrap_err();
    assert_eq!(error.model_error().unwrap().kind(), ModelErrorKind::Overloaded);
    assert_eq!(error.metrics().llm_calls(), 1);
}
