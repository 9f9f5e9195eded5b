//! `Runtime::shutdown`.

use crate::prelude::*;

everywhere!(
    shutdown_refuses_new_calls_and_waits_for_those_that_run,
    a_running_call_can_start_children_during_the_grace
);
on_executors!(shutdown_cancels_what_outlasts_the_grace);
in_simulated_time!(
    shutdown_reports_a_call_that_nobody_polls_after_a_bounded_wait,
    shutdown_ends_with_the_last_call
);

const HOUR: Duration = Duration::from_secs(3600);

async fn shutdown_refuses_new_calls_and_waits_for_those_that_run(host: Host) {
    let runtime = host.runtime(calling(whoami()));
    let (running, stopping) = (runtime.invoke(go()), runtime.shutdown(HOUR));
    let refused = runtime.invoke(go()).await.unwrap_err();
    assert_eq!(
        (refused.kind(), texts(refused.conversation())),
        (InvokeErrorKind::ShuttingDown, vec!["Go."])
    );
    let (report, output) = join(stopping, running).await;
    assert!(output.is_ok() && report.cancelled().is_empty() && report.left().is_empty());
}

async fn a_running_call_can_start_children_during_the_grace(host: Host) {
    let child = Agent::builder("child", script![Reply::text("From the child.")]).build().unwrap();
    let runtime = host.runtime(
        agent(script![Reply::tool_call("child", r#"{"input":"Go."}"#), done()])
            .tool(child.as_tool()),
    );
    let running = runtime.invoke(go());
    let (_, output) = join(runtime.shutdown(HOUR), running).await;
    assert_eq!(results(output.unwrap().conversation()), ["From the child."]);
}

async fn shutdown_cancels_what_outlasts_the_grace(host: Host) {
    let started = Signal::default();
    let runtime = host.runtime(calling(stuck(&started)));
    let handle = runtime.invoke_async(go());
    started.wait().await;
    let report = runtime.shutdown(Duration::from_millis(1)).await;
    assert_eq!((report.cancelled(), report.left()), (&[handle.call_id()][..], &[][..]));
    let error = handle.await.unwrap_err();
    assert!(
        error.to_string().ends_with("the runtime shut down")
            && results(error.conversation()) == [INTERRUPTED]
    );
}

async fn shutdown_reports_a_call_that_nobody_polls_after_a_bounded_wait(host: Host) {
    let runtime = host.runtime(agent(script![done()]));
    let forgotten = runtime.invoke(go());
    let report = runtime.shutdown(SECOND * 10).await;
    assert_eq!(
        (report.left(), host.executor().now().as_secs()),
        (&[forgotten.control().call_id()][..], 16)
    );
}

async fn shutdown_ends_with_the_last_call(host: Host) {
    let slow =
        ScriptedModel::from_fn(|_| Step::from(done()).after(SECOND * session().parse().unwrap()));
    let runtime = host.runtime(agent(slow));
    (1..=100).for_each(|seconds| drop(runtime.invoke_async(go().session_id(seconds.to_string()))));
    let report = runtime.shutdown(HOUR).await;
    assert_eq!((report.cancelled().len(), host.executor().now().as_secs()), (0, 100));
}
