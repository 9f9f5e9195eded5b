//! Calls from `InvokeContext::spawn`, and the tasks inside them.

use futures::executor::{ThreadPool, block_on};
use invocant_context::executor::{Executor, Job};

use crate::prelude::*;

struct Pool(ThreadPool);

impl Executor for Pool {
    fn spawn(&self, job: Job) {
        self.0.spawn_ok(job);
    }
}

fn on_threads() -> InvokeContextBuilder {
    InvokeContext::builder().executor(Pool(ThreadPool::builder().pool_size(2).create().unwrap()))
}

#[test]
fn a_thousand_calls_on_two_threads_each_see_only_their_own_context() {
    let all = on_threads().build();
    let calls = (0..1000_u32).map(|number| {
        let own = all.to_builder().session_id(number.to_string()).extension(number).build();
        own.spawn(async move {
            let id = InvokeContext::current().call_id();
            for _ in 0..10 {
                yield_now().await;
                let seen = spawn(async { InvokeContext::current() }).await.unwrap();
                assert_eq!((seen.extension(), seen.call_id()), (Some(&number), id));
            }
            (session(), InvokeContext::current().metrics().tasks_completed())
        })
    });
    for (number, result) in block_on(join_all(calls)).into_iter().enumerate() {
        assert_eq!(result, Ok((number.to_string(), 10)));
    }
}

#[test]
fn a_task_under_a_built_context_sees_it_and_ends_with_its_token() {
    let stop = CancellationToken::new();
    let context = on_threads().session_id("ada").cancellation_token(stop.clone()).build();
    assert_eq!(block_on(context.in_scope(|| spawn(async { session() }))).unwrap(), "ada");
    let stuck = context.in_scope(|| spawn(pending::<()>()));
    stop.cancel();
    assert_eq!(block_on(stuck), Err(TaskError::Cancelled));
}

#[test]
fn cancelling_a_call_drops_its_future_in_its_context_and_leaves_its_neighbour() {
    let (context, log) = (on_threads().session_id("ada").build(), Log::default());
    let (witness, go_on) = (witness(&log), Signal::default());
    let call = context.spawn(async move {
        let _witness = witness;
        pending::<()>().await;
    });
    let waits = go_on.clone();
    let neighbour = context.spawn(async move { waits.wait().await });
    call.cancel();
    assert_eq!(
        (call.status(), neighbour.status()),
        (InvokeStatus::Cancelled, InvokeStatus::Running)
    );
    assert_eq!((block_on(call), log.take()), (Err(TaskError::Cancelled), vec!["ada".into()]));
    go_on.set();
    assert_eq!(block_on(neighbour), Ok(()));
}

#[test]
fn the_tasks_of_a_call_end_with_it_unless_they_are_detached() {
    let go_on = Signal::default();
    let waits = go_on.clone();
    let mut call = on_threads().build().spawn(async {
        let detached = InvokeContext::current().detached();
        (spawn(pending::<()>()), detached.in_scope(|| spawn(async move { waits.wait().await })))
    });
    let (task, detached) = block_on(&mut call).unwrap();
    assert_eq!(
        (call.status(), block_on(task)),
        (InvokeStatus::Completed, Err(TaskError::Cancelled))
    );
    go_on.set();
    assert_eq!(block_on(detached), Ok(()));
}

#[test]
fn a_call_that_a_detached_context_spawns_outlives_the_one_that_spawned_it() {
    let go_on = Signal::default();
    let waits = go_on.clone();
    let call = on_threads().build().spawn(async {
        Some(InvokeContext::current().detached().spawn(async move { waits.wait().await }))
    });
    let detached = block_on(call).unwrap().unwrap();
    go_on.set();
    assert_eq!(block_on(detached), Ok(()));
}

#[test]
fn a_call_fails_if_it_panics_times_out_or_has_no_executor() {
    let panics = on_threads().build().spawn(async { panic!("oh") });
    let late = on_threads().timeout(Duration::from_millis(1)).build().spawn(pending::<()>());
    let nowhere = context_of("ada").spawn(async {});
    for (mut call, why) in [(panics, "panicked: oh"), (late, "timed out"), (nowhere, "no executor")]
    {
        assert!(block_on(&mut call).unwrap_err().to_string().contains(why));
        assert_eq!(call.status(), InvokeStatus::Failed);
    }
}

#[test]
fn calls_count_towards_their_context_and_share_its_budget() {
    let tenant = on_threads().budget(Budget::new().llm_calls(3)).build();
    let calls =
        (0..10).map(|_| tenant.spawn(async { InvokeContext::current().meter().reserve_request() }));
    let results = block_on(join_all(calls));
    assert_eq!(results.iter().filter(|result| matches!(result, Ok(Ok(())))).count(), 3);
    assert_eq!(tenant.metrics().llm_calls(), 3);
}

#[test]
fn a_call_has_its_own_queues_unless_its_context_was_given_some() {
    let shared = MessageQueue::new();
    let context = on_threads().followup(shared.clone()).build();
    let [first, second] = [(); 2].map(|()| context.spawn(pending::<()>()));
    first.context().steering().push("Steer.").unwrap();
    shared.push("Later.").unwrap();
    assert_eq!((second.context().steering().len(), second.context().followup().len()), (0, 1));
    first.cancel();
    assert_eq!(
        first.context().steering().push("Late.").unwrap_err().kind(),
        QueueErrorKind::Closed
    );
    assert_eq!(first.context().steering().drain(), ["Steer.".into()]);
}

#[test]
fn dropping_an_open_call_cancels_it() {
    let context = InvokeContext::builder().begin_call().context().clone();
    assert_eq!(context.token().unwrap().status(), InvokeStatus::Cancelled);
}

#[test]
fn a_blocking_closure_does_not_start_after_the_deadline() {
    let late = on_threads().timeout(Duration::ZERO).build();
    assert_eq!(block_on(late.in_scope(|| spawn_blocking(|| ()))), Err(TaskError::TimedOut));
}

#[test]
fn a_loop_that_an_open_call_runs_takes_each_message_and_ends_as_its_result_says() {
    let call = InvokeContext::builder().session_id("ada").begin_call();
    call.context().followup().push("later").unwrap();
    call.context().steering().push("now").unwrap();
    let heard = block_on(call.run(async {
        assert_eq!(InvokeContext::current().session_id(), "ada");
        let heard = Vec::from_iter(std::iter::from_fn(|| call.next_message()));
        call.context().followup().push("too late").unwrap_err();
        Ok::<_, TaskError>(heard)
    }));
    assert_eq!(heard.unwrap(), ["now".into(), "later".into()]);
    assert_eq!(call.token().status(), InvokeStatus::Completed);

    let end = |builder: InvokeContextBuilder, work: BoxFuture<'static, Result<(), TaskError>>| {
        let call = builder.begin_call();
        (block_on(call.run(work)).unwrap_err(), call.token().status())
    };
    let fails = Box::pin(async { Err(TaskError::NoExecutor) });
    assert_eq!(end(on_threads(), fails), (TaskError::NoExecutor, InvokeStatus::Failed));
    let late = on_threads().timeout(Duration::from_millis(1));
    assert_eq!(end(late, Box::pin(pending())), (TaskError::TimedOut, InvokeStatus::Failed));
    assert_eq!(end(on_threads(), Box::pin(async { panic!("oh") })).1, InvokeStatus::Failed);
    let cancels = Box::pin(async {
        InvokeContext::current().token().unwrap().cancel();
        Ok(())
    });
    assert_eq!(end(on_threads(), cancels), (TaskError::Cancelled, InvokeStatus::Cancelled));
}

#[test]
fn a_child_has_its_parents_settings_budget_and_token() {
    let tenant = on_threads().extension(7_u32).budget(Budget::new().llm_calls(1)).build();
    let user = tenant.child().session_id("ada").build();
    assert_eq!((user.extension(), user.meter().reserve_request().is_ok()), (Some(&7_u32), true));
    tenant.child().build().meter().reserve_request().unwrap_err();
    tenant.token().unwrap().cancel();
    assert_eq!(block_on(user.spawn(async {})), Err(TaskError::Cancelled));

    let late = tenant.detached().for_tool_call(ToolCall::new("1", "audit", "{}"));
    assert_eq!(block_on(late.in_scope(|| spawn(async {}))), Ok(()));
}
