//! A tool runs only while its call is polled, so a reader's pause is not the tool's time.

use crate::prelude::*;

in_simulated_time!(
    a_readers_pause_does_not_time_a_tool_out,
    a_slow_reader_of_progress_does_not_time_a_tool_out,
    a_tool_that_is_slow_itself_times_out_on_time,
);

const LIMIT: Duration = Duration::from_millis(300);
const TIMED_OUT: &str = "timed out after 300ms, may have taken effect";

/// A tool that takes `steps` times 20 ms.
fn working(steps: u32, reports: bool) -> AgentBuilder {
    let work = tool("work", &(), move |()| async move {
        for step in 0..steps {
            sleep(Duration::from_millis(20)).await;
            if reports {
                InvokeContext::current().report_progress(step).await;
            }
        }
        Ok("finished".to_owned())
    });
    calling(work.timeout(LIMIT))
}

async fn a_readers_pause_does_not_time_a_tool_out(host: Host) {
    for pause in [290, 400, 60_000] {
        let mut stream = host.runtime(working(3, false)).invoke_stream(go());
        while stream.next().now_or_never().is_some() {}
        host.executor().sleep(Duration::from_millis(pause)).await;
        assert_eq!(results(stream.output().await.unwrap().conversation()), ["finished"], "{pause}");
    }
}

async fn a_slow_reader_of_progress_does_not_time_a_tool_out(host: Host) {
    for pause in [10, 400] {
        for (steps, result) in [(14, "finished"), (16, TIMED_OUT)] {
            let mut stream = host.runtime(working(steps, true)).invoke_stream(go());
            while stream.next().await.is_some() {
                host.executor().sleep(Duration::from_millis(pause)).await;
            }
            assert_eq!(results(stream.output().await.unwrap().conversation()), [result], "{pause}");
        }
    }
}

async fn a_tool_that_is_slow_itself_times_out_on_time(host: Host) {
    let hanging = || calling(stuck(&Signal::default()).timeout(LIMIT));
    for (agent, pause) in [(working(100, false), 0), (hanging(), 0), (hanging(), 300)] {
        let start = host.executor().now();
        let mut stream = host.runtime(agent).invoke_stream(go());
        while stream.next().now_or_never().is_some() {}
        host.executor().sleep(Duration::from_millis(pause)).await;
        assert_eq!(results(stream.output().await.unwrap().conversation()), [TIMED_OUT]);
        assert_eq!(host.executor().now() - start, LIMIT);
    }
}
