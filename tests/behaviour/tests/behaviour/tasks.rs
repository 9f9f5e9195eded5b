//! `spawn` and `spawn_blocking`.

use futures::channel::oneshot;

use crate::prelude::*;

on_executors!(
    a_task_sees_its_call_and_is_counted,
    a_task_that_panics_gives_an_error_and_the_call_goes_on,
    dropping_a_task_detaches_it,
    the_calls_end_cancels_a_task_inside_its_context,
    a_task_spawned_after_its_call_has_ended_never_runs,
);
everywhere!(a_blocking_closure_sees_its_call, a_blocking_closure_that_panics_gives_an_error);
tests_on!([tokio_threads, tokio_one_thread, smol_global, smol_own, bare]: a_started_closure_outlives_its_call);
tests_on!([bare]: a_task_with_no_executor_fails_and_says_how_to_add_one);

async fn a_task_sees_its_call_and_is_counted(host: Host) {
    let spawns = tool("spawns", &(), |()| async {
        Ok(spawn(async { spawn(async { session() }).await }).await??)
    });
    let output = host.runtime(calling(spawns)).invoke(go().session_id("a")).await.unwrap();
    assert_eq!(results(output.conversation()), ["a"]);
    assert_eq!((output.metrics().tasks_completed(), output.metrics().tasks_failed()), (2, 0));
}

async fn a_task_that_panics_gives_an_error_and_the_call_goes_on(host: Host) {
    let spawns = tool("spawns", &(), |()| async {
        Ok(spawn(async { panic!("oh") }).await.unwrap_err().to_string())
    });
    let output = host.runtime(calling(spawns)).invoke(go()).await.unwrap();
    assert_eq!(results(output.conversation()), ["the task panicked: oh"]);
    assert_eq!((output.metrics().tasks_completed(), output.metrics().tasks_failed()), (0, 1));
}

async fn dropping_a_task_detaches_it(host: Host) {
    let spawns = tool("spawns", &(), |()| async {
        let (sender, receiver) = oneshot::channel();
        drop(spawn(async { sender.send(session()) }));
        Ok(receiver.await?)
    });
    let output = host.runtime(calling(spawns)).invoke(go().session_id("a")).await.unwrap();
    assert_eq!(results(output.conversation()), ["a"]);
}

async fn the_calls_end_cancels_a_task_inside_its_context(host: Host) {
    let (log, tasks) = (Log::default(), Log::<Task<()>>::default());
    let spawns = tool("spawns", &(log.clone(), tasks.clone()), |(log, tasks)| {
        let held = witness(&log);
        tasks.push(spawn(pending().map(move |()| drop(held))));
        ready(Ok(String::new()))
    });
    let runtime = host.runtime(calling(spawns));
    runtime.invoke(go().session_id("a")).await.unwrap();
    assert_eq!(
        (tasks.take().remove(0).await, log.take()),
        (Err(TaskError::Cancelled), vec!["a".into()])
    );
    assert_eq!((runtime.metrics().tasks_completed(), runtime.metrics().tasks_failed()), (0, 0));
}

async fn a_task_spawned_after_its_call_has_ended_never_runs(host: Host) {
    let (kept, log) = (Log::<InvokeContext>::default(), Log::default());
    let keeps = tool("keeps", &kept, |kept| {
        kept.push(InvokeContext::current());
        ready(Ok(String::new()))
    });
    host.runtime(calling(keeps)).invoke(go().session_id("a")).await.unwrap();
    let held = witness(&log);
    let (task, blocking) =
        kept.take()[0].in_scope(|| (spawn(async {}), spawn_blocking(move || drop(held))));
    assert_eq!(
        (task.await, blocking.await),
        (Err(TaskError::Cancelled), Err(TaskError::Cancelled))
    );
    assert_eq!(log.take(), ["a"]);
}

async fn a_blocking_closure_sees_its_call(host: Host) {
    let blocks = tool("blocks", &(), |()| async { Ok(spawn_blocking(session).await?) });
    let output = host.runtime(calling(blocks)).invoke(go().session_id("a")).await.unwrap();
    assert_eq!(
        (results(output.conversation()), output.metrics().tasks_completed()),
        (vec!["a"], 1)
    );
}

async fn a_blocking_closure_that_panics_gives_an_error(host: Host) {
    let blocks = tool("blocks", &(), |()| async {
        Ok(spawn_blocking(|| panic!("oh")).await.unwrap_err().to_string())
    });
    let output = host.runtime(calling(blocks)).invoke(go()).await.unwrap();
    assert_eq!(
        (results(output.conversation()), output.metrics().tasks_failed()),
        (vec!["the task panicked: oh"], 1)
    );
}

async fn a_started_closure_outlives_its_call(host: Host) {
    let (started, ended, tasks) =
        (Signal::default(), Signal::default(), Log::<Task<String>>::default());
    let blocks = tool(
        "blocks",
        &(started.clone(), ended.clone(), tasks.clone()),
        |(started, ended, tasks)| {
            tasks.push(spawn_blocking(move || {
                started.set();
                futures::executor::block_on(ended.wait());
                session()
            }));
            pending()
        },
    );
    let mut call = host.runtime(calling(blocks)).invoke(go().session_id("a"));
    started.drive(&mut call).await;
    drop(call);
    ended.set();
    assert_eq!(tasks.take().remove(0).await.unwrap(), "a");
}

async fn a_task_with_no_executor_fails_and_says_how_to_add_one(host: Host) {
    let spawns =
        tool("spawns", &(), |()| async { Ok(spawn(async {}).await.unwrap_err().to_string()) });
    let output = host.runtime(calling(spawns)).invoke(go()).await.unwrap();
    assert!(results(output.conversation())[0].contains(".executor("));
    assert_eq!(spawn(async {}).await, Err(TaskError::NoExecutor));
    assert_eq!(spawn_blocking(session).await.unwrap(), "none");
}
