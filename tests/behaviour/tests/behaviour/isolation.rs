//! Nothing of one call shows in another.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::channel::oneshot;
use invocant::executor::Job;

use crate::prelude::*;

everywhere!(
    each_of_many_concurrent_calls_sees_its_own_session,
    code_beside_a_pending_stream_sees_no_context,
    a_tools_destructor_sees_its_call_when_that_is_cancelled_or_dropped,
    what_a_call_holds_is_dropped_in_its_context_before_the_first_poll,
    a_tool_sees_its_callers_task_local,
    a_call_shows_its_own_id_token_and_options,
);
on_executors!(a_stream_keeps_its_context_in_another_task, only_the_call_that_can_go_on_is_polled);

async fn each_of_many_concurrent_calls_sees_its_own_session(host: Host) {
    let runtime = host.runtime(calling(whoami()));
    let outputs = join_all((0..100).map(|n| runtime.invoke(go().session_id(n.to_string())))).await;
    for (n, output) in outputs.into_iter().map(Result::unwrap).enumerate() {
        assert_eq!(results(output.conversation()), [n.to_string()]);
        assert_eq!((output.metrics().llm_calls(), output.metrics().tool_calls()), (2, 1));
    }
    assert_eq!((runtime.metrics().llm_calls(), runtime.metrics().tool_calls()), (200, 100));
}

async fn code_beside_a_pending_stream_sees_no_context(host: Host) {
    let runtime = host.runtime(agent(script![Step::stall().after_text("Hello")]));
    let mut stream = runtime.invoke_stream(go().session_id("a"));
    assert_eq!((type_of(&stream.next().await.unwrap()), session()), ("text".into(), "none".into()));
    assert!(stream.next().now_or_never().is_none());
    assert_eq!(session(), "none");
    assert!(Runtime::try_current().is_none());
}

async fn a_stream_keeps_its_context_in_another_task(host: Host) {
    let stream = host.runtime(calling(whoami())).invoke_stream(go().session_id("a"));
    let (sender, receiver) = oneshot::channel();
    let read = async { _ = sender.send(stream.output().await) };
    host.executor().spawn(Job::new(read.in_context(context_of("reader"))));
    assert_eq!(results(receiver.await.unwrap().unwrap().conversation()), ["a"]);
}

async fn a_tools_destructor_sees_its_call_when_that_is_cancelled_or_dropped(host: Host) {
    for is_dropped in [false, true] {
        let (log, started) = (Log::<(String, bool)>::default(), Signal::default());
        let holds = tool("holds", &(log.clone(), started.clone()), |(log, started)| async move {
            let _held = OnDrop(|| {
                log.push((session(), InvokeContext::current().token().unwrap().is_cancelled()))
            });
            started.set();
            pending().await
        });
        let mut call = host.runtime(calling(holds)).invoke(go().session_id("a"));
        started.drive(&mut call).await;
        if is_dropped {
            context_of("other").in_scope(|| drop(call));
        } else {
            call.control().cancel();
            call.await.unwrap_err();
        }
        assert_eq!(log.take(), [("a".into(), true)]);
    }
}

async fn what_a_call_holds_is_dropped_in_its_context_before_the_first_poll(host: Host) {
    let (runtime, log) = (host.builder().build().unwrap(), Log::default());
    let start = || {
        let (in_tool, in_callback) = (Arc::new(witness(&log)), witness(&log));
        let agent = calling(tool("holds", &in_tool, |_| pending())).build().unwrap();
        runtime.invoke(
            Invocation::new(agent, "Go.").session_id("a").on_chunk(move |_| _ = &in_callback),
        )
    };
    drop(start());
    let cancelled = start();
    cancelled.control().cancel();
    let error = cancelled.await.unwrap_err();
    assert_eq!(log.take(), ["a"; 3]);
    // The agent is the caller's again, in the error, so that the call can be resumed.
    context_of("caller").in_scope(|| drop(error));
    assert_eq!(log.take(), ["caller"]);
}

async fn a_tool_sees_its_callers_task_local(host: Host) {
    tokio::task_local!(static CALLER: usize);
    let runtime = host.runtime(calling(tool("caller", &(), |()| async {
        yield_now().await;
        Ok(CALLER.get().to_string())
    })));
    let outputs = join_all((0..100).map(|n| CALLER.scope(n, runtime.invoke(go())))).await;
    for (n, output) in outputs.into_iter().enumerate() {
        assert_eq!(results(output.unwrap().conversation()), [n.to_string()]);
    }
}

async fn a_call_shows_its_own_id_token_and_options(host: Host) {
    let seen = Log::<InvokeContext>::default();
    let look = tool("look", &seen, |seen| {
        seen.push(InvokeContext::current());
        ready(Ok(format!(
            "{} {}",
            InvokeContext::current().metrics().llm_calls(),
            Runtime::try_current().is_some()
        )))
    });
    let runtime = host.runtime(calling(look).skills([Skill::new("s", "", "")]));
    let options =
        go().session_id("a").system_prompt_appendix("Late.").skills(["s"]).extension(7_u8);
    let output = runtime.invoke(options.timeout(SECOND * 3600)).await.unwrap();
    let context = seen.take().remove(0);
    assert_eq!(results(output.conversation()), ["1 true"]);
    assert_eq!((context.call_id(), context.parent_id()), (Some(output.call_id()), None));
    assert_eq!(
        context.tool_call_id(),
        Some(output.conversation().messages()[2].as_tool_result().unwrap().id())
    );
    assert_eq!(
        (context.system_prompt_appendix(), context.extension()),
        (Some("Late."), Some(&7_u8))
    );
    assert_eq!(context.skills(), ["s"]);
    assert!(context.deadline().unwrap().remaining() > SECOND * 3000);
    assert!(context.token().unwrap().is_cancelled(), "a call's token fires at its end");
    drop(runtime);
    assert!(context.in_scope(Runtime::try_current).is_none(), "a context holds its runtime weakly");
}

/// Counts the polls of all that is spawned on it.
struct Counting(Arc<dyn Executor>, Arc<AtomicUsize>);

impl Executor for Counting {
    fn spawn(&self, mut job: Job) {
        let polls = self.1.clone();
        self.0.spawn(Job::new(std::future::poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            job.poll_unpin(cx)
        })));
    }
}

async fn only_the_call_that_can_go_on_is_polled(host: Host) {
    const CALLS: usize = 10_000;
    let (polls, parent) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
    let (sender, waiting) = futures::channel::mpsc::unbounded();
    let wait = tool("wait", &sender, |sender| async move {
        let (release, released) = oneshot::channel::<String>();
        sender.unbounded_send((session(), release))?;
        Ok(released.await?)
    });
    let model = ScriptedModel::new([calls(&["wait"]), done()]);
    let runtime =
        Host::on(Counting(host.executor(), polls.clone())).runtime(agent(model).tool(wait));
    let start = |n: usize| {
        runtime.invoke_async(go().session_id(n.to_string()).cancellation_token(parent.clone()))
    };
    let mut handles = Vec::from_iter((0..CALLS).map(start));
    let mut waiting: Vec<_> = waiting.take(CALLS).collect().await;
    assert_eq!(polls.load(Relaxed), CALLS);

    let (session, release) = waiting.swap_remove(0);
    release.send("released".into()).unwrap();
    handles.swap_remove(session.parse().unwrap()).await.unwrap();
    assert_eq!(polls.load(Relaxed), CALLS + 1);
    parent.cancel();
    assert!(join_all(handles).await.iter().all(Result::is_err));
}

#[test]
fn an_executor_ticked_inside_a_context_shows_it_to_no_job() {
    let executor = Arc::new(smol::Executor::new());
    let host = Host::on(executor::SmolExecutor::new(&executor));
    let (sender, job_saw) = oneshot::channel();
    host.executor().spawn(Job::new(async { _ = sender.send(session()) }));
    let handle = host.runtime(calling(whoami())).invoke_async(go().session_id("own"));
    let both = executor.run(join(job_saw, handle)).in_context(context_of("outer"));
    let (job_saw, output) = smol::block_on(both);
    assert_eq!(
        (job_saw.unwrap(), results(output.unwrap().conversation())),
        ("none".into(), vec!["own"])
    );
}
