//! What a call returns and how it is run are two choices.

use crate::prelude::*;

on_executors!(
    a_structured_call_can_be_streamed_and_spawned,
    a_long_text_can_be_streamed_and_spawned,
    a_call_that_is_under_way_can_be_spawned,
    a_context_from_the_runtime_spawns_tasks_and_its_token_cancels_its_calls,
    a_call_that_a_tool_spawns_cannot_get_round_the_agents_hooks,
);
in_simulated_time!(a_built_contexts_timeout_ends_its_calls);

async fn a_structured_call_can_be_streamed_and_spawned(host: Host) {
    let runtime = host.runtime(agent(script![Reply::text(r#"{"value":7}"#)]));
    let mut stream = runtime.invoke_structured::<u8>(go().partial_events(true)).stream();
    let types = Vec::from_iter(stream.by_ref().collect::<Vec<_>>().await.iter().map(type_of));
    assert_eq!(types, ["text", "partial_value", "model_reply", "end"]);
    assert_eq!(*stream.output().await.unwrap().value(), 7);
    assert_eq!(*runtime.invoke_structured::<u8>(go()).spawn().await.unwrap().value(), 7);
}

async fn a_long_text_can_be_streamed_and_spawned(host: Host) {
    let runtime =
        host.runtime(agent(script![Reply::text("One").with_finish(Finish::Length), done()]));
    let text = |event: Event| {
        ready(
            (type_of(&event) == "text").then(|| json!(event)["text"].as_str().unwrap().to_owned()),
        )
    };
    let streamed: String = runtime.invoke_generate(go()).stream().filter_map(text).collect().await;
    assert_eq!(streamed, "OneDone.");
    assert_eq!(runtime.invoke_generate(go()).spawn().await.unwrap().text(), "OneDone.");
}

async fn a_call_that_is_under_way_can_be_spawned(host: Host) {
    let [started, go_on, ended] = <[Signal; 3]>::default();
    let waits = tool("waits", &(started.clone(), go_on.clone()), |(started, go_on)| async move {
        started.set();
        go_on.wait().await;
        Ok(session())
    });
    let at_end = ended.clone();
    let call = go().session_id("a").on_event(move |event| {
        if type_of(event) == "end" {
            at_end.set()
        }
    });
    let mut call = host.runtime(calling(waits)).invoke(call);
    started.drive(&mut call).await;
    let handle = call.spawn();
    go_on.set();
    ended.wait().await;
    assert_eq!(results(handle.await.unwrap().conversation()), ["a"]);
}

async fn a_context_from_the_runtime_spawns_tasks_and_its_token_cancels_its_calls(host: Host) {
    let asked = Signal::default();
    let runtime = host.runtime(agent(stalling(&asked)));
    let context = runtime.context().session_id("ada").build();
    let task = with_context(context.clone(), async { spawn(async { session() }).await });
    assert_eq!(task.await.unwrap(), "ada");

    let mut call = runtime.invoke(go().context(context.clone()));
    asked.drive(&mut call).await;
    context.token().unwrap().cancel();
    assert_eq!(call.await.unwrap_err().kind(), InvokeErrorKind::Cancelled);
    assert!(!runtime.context().build().is_cancelled());
}

async fn a_call_that_a_tool_spawns_cannot_get_round_the_agents_hooks(host: Host) {
    let clerk = Agent::builder("clerk", script![calls(&["pay"]), done()])
        .tool(named("pay"))
        .build()
        .unwrap();
    let delegates = tool("delegates", &clerk, |clerk| async move {
        let call = InvokeContext::current().spawn(async move {
            let child = Invocation::new(clerk, "Go.").child_of(&InvokeContext::current());
            Runtime::try_current().unwrap().invoke(child).await
        });
        Ok(results(call.await??.conversation()).concat())
    });
    let hook = Hook::new(|call| {
        ready(Ok(if call.name() == "pay" { Decision::block("no") } else { Decision::allow() }))
    });
    let output = host.runtime(calling(delegates).hook(hook)).invoke(go()).await.unwrap();
    assert_eq!(results(output.conversation()), ["blocked: no"]);
}

async fn a_built_contexts_timeout_ends_its_calls(host: Host) {
    let runtime = host.runtime(agent(stalling(&Signal::default())));
    let context = runtime.context().timeout(SECOND * 5).build();
    let error = runtime.invoke(go().context(context).timeout(SECOND * 60)).await.unwrap_err();
    assert_eq!((error.kind(), host.executor().now().as_secs()), (InvokeErrorKind::Timeout, 5));
}

#[test]
fn the_types_have_the_promised_bounds() {
    fn shared<T: Clone + Send + Sync + 'static>() -> usize {
        size_of::<T>()
    }
    fn movable<T: Send + Unpin + 'static>() {}
    movable::<(
        InvokeFuture,
        InvokeHandle,
        InvokeStream,
        Invocation,
        WithContext<std::future::Ready<()>>,
    )>();
    shared::<(InvokeControl, CancellationToken, MessageQueue, Tool, Hook)>();
    assert_eq!(
        [shared::<Runtime>(), shared::<Agent>(), shared::<InvokeContext>()],
        [size_of::<usize>(); 3]
    );
}
