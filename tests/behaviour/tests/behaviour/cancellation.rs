//! Handles, tokens, and what a cancelled or dropped call leaves.

use crate::prelude::*;

everywhere!(
    cancelling_among_three_tools_keeps_finished_results_and_can_be_resumed,
    cancelling_a_stream_of_text_keeps_the_text_out_of_the_conversation,
    cancelling_stops_a_model_whose_chunks_never_wait,
    an_answer_that_loses_to_a_cancel_stays_in_the_conversation,
    cancelling_a_call_that_has_ended_does_nothing,
    a_given_token_is_a_parent,
    a_cancelled_token_stops_a_call_before_any_request,
    dropping_a_future_or_a_stream_ends_the_call_there_and_then,
);
on_executors!(
    the_status_changes_at_cancel_and_the_first_reason_stays,
    dropping_a_handle_leaves_the_call_running,
    cancel_on_drop_cancels,
    a_handle_shows_metrics_while_the_call_runs,
    a_handle_refused_at_entry_has_failed_at_once,
);
tests_on!([bare]: a_handle_with_no_executor_has_failed_and_says_how_to_add_one);

async fn cancelling_among_three_tools_keeps_finished_results_and_can_be_resumed(host: Host) {
    let started = Signal::default();
    let model = script![calls(&["a", "stuck", "a"]), done()];
    let runtime =
        host.runtime(agent(model).tools([named("a"), stuck(&started)]).tool_concurrency(1));
    let mut call = runtime.invoke(go());
    started.drive(&mut call).await;
    call.control().cancel();
    let error = call.await.unwrap_err();
    assert_eq!(
        (error.kind(), results(error.conversation())),
        (InvokeErrorKind::Cancelled, vec!["a", INTERRUPTED, NOT_RUN])
    );
    assert_eq!(
        runtime.invoke(go().conversation(error.into_conversation())).await.unwrap().text(),
        "Done."
    );
}

async fn cancelling_a_stream_of_text_keeps_the_text_out_of_the_conversation(host: Host) {
    let model = ScriptedModel::from_fn(|request| match request.messages().len() {
        1 => Step::stall().after_text("Let me"),
        _ => done().into(),
    });
    let runtime = host.runtime(agent(model));
    let mut stream = runtime.invoke_stream(go());
    assert_eq!(stream.by_ref().take(2).count().await, 2);
    stream.cancel();
    let error = stream.output().await.unwrap_err();
    assert_eq!((error.text(), texts(error.conversation())), ("Let me", vec!["Go."]));
    assert_eq!(
        runtime.invoke(go().conversation(error.into_conversation())).await.unwrap().text(),
        "Done."
    );
}

struct Endless;

impl Model for Endless {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            for _ in 0..100_000 {
                request.stream_text("x").await;
            }
            Ok(done())
        })
    }
}

async fn cancelling_stops_a_model_whose_chunks_never_wait(host: Host) {
    let runtime = host.runtime(agent(Endless));
    let mut call = runtime.invoke(go());
    assert!((&mut call).now_or_never().is_none(), "it must give way to whoever would cancel it");
    call.control().cancel();
    assert_eq!(call.await.unwrap_err().text().len(), 128);
    let cancels_itself = go().on_chunk(|_| InvokeContext::current().token().unwrap().cancel());
    assert_eq!(runtime.invoke(cancels_itself).await.unwrap_err().text(), "x");
}

struct CancelsAsItAnswers;

impl Model for CancelsAsItAnswers {
    fn reply<'a>(&'a self, _: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        InvokeContext::current().token().unwrap().cancel();
        Box::pin(ready(Ok(done())))
    }
}

async fn an_answer_that_loses_to_a_cancel_stays_in_the_conversation(host: Host) {
    let error = host.runtime(agent(CancelsAsItAnswers)).invoke(go()).await.unwrap_err();
    assert_eq!((error.kind(), error.text()), (InvokeErrorKind::Cancelled, "Done."));
    assert_eq!(texts(error.conversation()), ["Go.", "Done."]);
}

async fn cancelling_a_call_that_has_ended_does_nothing(host: Host) {
    let call = host.runtime(agent(script![done()])).invoke(go());
    let (control, output) = (call.control(), call.await.unwrap());
    control.cancel();
    assert_eq!((control.status(), control.call_id()), (InvokeStatus::Completed, output.call_id()));
}

async fn a_given_token_is_a_parent(host: Host) {
    let (runtime, token) = (host.runtime(agent(script![Step::stall()])), CancellationToken::new());
    let [first, second] = [(); 2].map(|()| runtime.invoke(go().cancellation_token(token.clone())));
    first.control().cancel();
    first.await.unwrap_err();
    assert!(!token.is_cancelled() && second.control().status() == InvokeStatus::Running);
    token.cancel_with("the tenant left");
    assert_eq!(second.control().status(), InvokeStatus::Cancelled);
    assert_eq!(second.await.unwrap_err().to_string(), "the call was cancelled: the tenant left");
}

async fn a_cancelled_token_stops_a_call_before_any_request(host: Host) {
    let token = CancellationToken::new();
    token.cancel();
    let error = host
        .runtime(agent(script![done()]))
        .invoke(go().cancellation_token(token))
        .await
        .unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::Cancelled, 0));
    assert_eq!(texts(error.conversation()), ["Go."]);
}

async fn dropping_a_future_or_a_stream_ends_the_call_there_and_then(host: Host) {
    let runtime = host.runtime(agent(script![Step::stall()]));
    let (mut future, mut stream) = (runtime.invoke(go()), runtime.invoke_stream(go()));
    assert!((&mut future).now_or_never().is_none() && stream.next().now_or_never().is_none());
    let controls = [future.control(), stream.control()];
    controls.iter().for_each(|control| control.steer("waiting").unwrap());
    assert!(controls[0].take_undelivered().is_empty(), "a running call keeps its messages");
    drop((future, stream));
    for control in controls {
        assert!(control.status() == InvokeStatus::Cancelled && control.token().is_cancelled());
        assert_eq!(control.steer("late").unwrap_err().kind(), QueueErrorKind::Closed);
        assert_eq!(control.take_undelivered(), ["waiting".into()]);
    }
}

async fn the_status_changes_at_cancel_and_the_first_reason_stays(host: Host) {
    let asked = Signal::default();
    let handle = host.runtime(agent(stalling(&asked))).invoke_async(go());
    asked.wait().await;
    assert_eq!(handle.status(), InvokeStatus::Running);
    handle.token().cancel_with("first");
    assert_eq!(handle.status(), InvokeStatus::Cancelled);
    handle.cancel();
    assert_eq!(handle.await.unwrap_err().to_string(), "the call was cancelled: first");
}

async fn dropping_a_handle_leaves_the_call_running(host: Host) {
    let dropped = Signal::default();
    let waits = tool("waits", &dropped, |dropped| async move {
        dropped.wait().map(|()| Ok(String::new())).await
    });
    let control = host.runtime(calling(waits)).invoke_async(go()).control();
    dropped.set();
    control.token().cancelled().await;
    assert_eq!(control.status(), InvokeStatus::Completed);
}

async fn cancel_on_drop_cancels(host: Host) {
    let control =
        host.runtime(agent(script![Step::stall()])).invoke_async(go()).cancel_on_drop().control();
    assert_eq!(control.status(), InvokeStatus::Cancelled);
}

async fn a_handle_shows_metrics_while_the_call_runs(host: Host) {
    let started = Signal::default();
    let model = script![calls(&["stuck"]).with_usage(Usage::new(9, 4).with_cached_tokens(2))];
    let runtime = host.runtime(agent(model).tool(stuck(&started)));
    let handle = runtime.invoke_async(go()).cancel_on_drop();
    started.wait().await;
    let metrics = handle.metrics();
    assert_eq!((metrics.llm_calls(), metrics.tool_calls(), runtime.metrics()), (1, 1, metrics));
    assert_eq!(
        (metrics.input_tokens(), metrics.output_tokens(), metrics.cached_tokens()),
        (9, 4, 2)
    );
}

async fn a_handle_refused_at_entry_has_failed_at_once(host: Host) {
    let handle = host.builder().build().unwrap().invoke_async(go());
    assert_eq!(handle.status(), InvokeStatus::Failed);
    assert_eq!(handle.now_or_never().unwrap().unwrap_err().kind(), InvokeErrorKind::UnknownAgent);
}

async fn a_handle_with_no_executor_has_failed_and_says_how_to_add_one(host: Host) {
    let handle = host.runtime(agent(script![done()])).invoke_async(go());
    assert_eq!(handle.status(), InvokeStatus::Failed);
    let error = handle.await.unwrap_err();
    assert!(
        error.kind() == InvokeErrorKind::NoExecutor && error.to_string().contains(".executor(")
    );
}
