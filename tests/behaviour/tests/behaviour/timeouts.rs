//! Deadlines for calls and tools.

use invocant::executor::{now, sleep};

use crate::prelude::*;

everywhere!(
    a_call_times_out_and_has_failed,
    a_tool_times_out_and_the_call_goes_on,
    the_longest_timeout_is_no_timeout
);
in_simulated_time!(
    a_deadline_runs_from_entry_and_keeps_finished_work,
    a_call_that_is_not_polled_sees_its_deadline_at_the_next_poll,
    a_tools_own_timeout_wins_over_the_agents,
    a_tool_reads_the_time_that_is_left,
);

const BRIEF: Duration = Duration::from_millis(5);

async fn a_call_times_out_and_has_failed(host: Host) {
    let call = host.runtime(agent(script![Step::stall()])).invoke(go().timeout(BRIEF));
    let (control, error) = (call.control(), call.await.unwrap_err());
    assert_eq!((error.kind(), control.status()), (InvokeErrorKind::Timeout, InvokeStatus::Failed));
}

async fn a_tool_times_out_and_the_call_goes_on(host: Host) {
    let agent = agent(script![calls(&["stuck", "a"]), done()])
        .tools([stuck(&Signal::default()), named("a")]);
    let output = host.runtime(agent.tool_timeout(BRIEF)).invoke(go()).await.unwrap();
    assert_eq!(results(output.conversation()), ["timed out after 5ms, may have taken effect", "a"]);
}

async fn the_longest_timeout_is_no_timeout(host: Host) {
    let runtime = host.runtime(calling(whoami().timeout(Duration::MAX)));
    assert_eq!(
        results(runtime.invoke(go().timeout(Duration::MAX)).await.unwrap().conversation()),
        ["unknown"]
    );
}

async fn a_deadline_runs_from_entry_and_keeps_finished_work(host: Host) {
    let agent =
        agent(script![calls(&["a", "stuck"])]).tools([named("a"), stuck(&Signal::default())]);
    let call = host.runtime(agent).invoke(go().timeout(SECOND * 10));
    host.executor().sleep(SECOND * 4).await;
    assert_eq!(results(call.await.unwrap_err().conversation()), ["a", INTERRUPTED]);
    assert_eq!(host.executor().now().as_secs(), 10);
}

async fn a_call_that_is_not_polled_sees_its_deadline_at_the_next_poll(host: Host) {
    let call = host.runtime(agent(script![done()])).invoke(go().timeout(SECOND));
    host.executor().sleep(SECOND * 2).await;
    let error = call.now_or_never().unwrap().unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::Timeout, 0));
}

async fn a_tools_own_timeout_wins_over_the_agents(host: Host) {
    let year = SECOND * 365 * 24 * 3600;
    let slow = tool("slow", &(), move |()| sleep(year * 2).map(|()| Ok("slept".into())));
    let runtime = host.runtime(calling(slow.timeout(SECOND * 7)).tool_timeout(SECOND));
    assert!(
        results(runtime.invoke(go()).await.unwrap().conversation())[0]
            .starts_with("timed out after 7s")
    );
    assert_eq!(host.executor().now().as_secs(), 7);
}

async fn a_tool_reads_the_time_that_is_left(host: Host) {
    let reads = tool("reads", &(), |()| async {
        sleep(SECOND * 3).await;
        Ok(format!("{:?} {:?}", now(), InvokeContext::current().deadline().unwrap().remaining()))
    });
    let output = host.runtime(calling(reads)).invoke(go().timeout(SECOND * 10)).await.unwrap();
    assert_eq!(results(output.conversation()), ["3s 7s"]);
}

#[test]
fn a_sleep_is_cut_to_a_year() {
    let simulation = Simulation::new(0);
    let sleeps = tool("sleeps", &(), |()| sleep(Duration::MAX).map(|()| Ok(String::new())));
    simulation
        .block_on(Host::on(simulation.executor()).runtime(calling(sleeps)).invoke(go()))
        .unwrap();
    assert_eq!(simulation.executor().now().as_secs(), 31_536_000);
}
