//! Where a call's context comes from: the runtime, the caller, or a call around it.

use crate::prelude::*;

everywhere!(
    a_call_takes_the_runtimes_state_when_it_is_made_and_not_when_first_polled,
    wrapping_a_call_in_a_context_does_not_give_it_that_context,
    a_supplied_context_replaces_the_runtimes_state_but_no_hooks,
    calls_that_share_a_context_have_their_own_ids_tokens_and_metrics,
    options_win_over_the_context_and_do_not_change_it,
    a_context_from_the_runtime_starts_with_its_state,
    extensions_come_from_the_call_then_the_context_then_the_runtime,
    a_plain_nested_call_inherits_nothing,
    endless_nested_calls_end_in_an_error,
);

fn describe() -> Tool {
    tool("describe", &(), |()| {
        let context = InvokeContext::current();
        ready(Ok(format!(
            "{} {:?} {}{}",
            context.session_id(),
            context.skills(),
            context.hooks().len(),
            appendix_text()
        )))
    })
}

fn describing(host: &Host) -> Runtime {
    host.runtime(calling(describe()).skills(["x", "y"].map(|id| Skill::new(id, "", ""))))
}

async fn described(call: InvokeFuture) -> String {
    results(call.await.unwrap().conversation()).concat()
}

async fn a_call_takes_the_runtimes_state_when_it_is_made_and_not_when_first_polled(host: Host) {
    let (runtime, hook) = (describing(&host), logging_hook(&Log::default(), ""));
    let unset = runtime.invoke(go());
    runtime.set_session_id("first");
    runtime.set_skills(["x"]);
    runtime.set_hooks([hook]);
    let early = runtime.invoke(go());
    runtime.set_hooks([]);
    runtime.set_skills(["y"]);
    runtime.set_session_id("second");
    assert_eq!(described(runtime.invoke(go())).await, r#"second ["y"] 0"#);
    assert_eq!(described(early).await, r#"first ["x"] 1"#);
    assert_eq!(described(unset).await, "unknown [] 0");
}

async fn wrapping_a_call_in_a_context_does_not_give_it_that_context(host: Host) {
    let runtime = describing(&host);
    let wrapped = async { described(runtime.invoke(go())).await }.in_context(context_of("outer"));
    assert_eq!(wrapped.await, "unknown [] 0");
}

async fn a_supplied_context_replaces_the_runtimes_state_but_no_hooks(host: Host) {
    let log = Log::default();
    let agent = calling(describe()).hook(logging_hook(&log, "agent")).build().unwrap();
    let runtime = host.builder().agent(agent).hook(logging_hook(&log, "runtime")).build().unwrap();
    runtime.set_session_id("runtime");
    runtime.set_skills(["unknown to all"]);
    let context = InvokeContext::builder().hooks([logging_hook(&log, "context")]).build();
    assert_eq!(described(runtime.invoke(go().context(context))).await, "unknown [] 2");
    assert_eq!(log.take(), ["runtime", "context", "agent"]);
}

async fn calls_that_share_a_context_have_their_own_ids_tokens_and_metrics(host: Host) {
    let (runtime, context) = (host.runtime(calling(whoami())), context_of("shared"));
    let [first, second, cancelled] =
        [(); 3].map(|()| runtime.invoke(go().context(context.clone())));
    cancelled.control().cancel();
    let (first, second) = join(first, second).await;
    let (first, second) = (first.unwrap(), second.unwrap());
    assert_ne!(first.call_id(), second.call_id());
    assert_eq!(results(second.conversation()), ["shared"]);
    assert_eq!((first.metrics().llm_calls(), context.metrics().llm_calls()), (2, 4));
    assert_eq!(context.metrics(), first.metrics() + second.metrics());
    assert_eq!(context.metrics(), runtime.metrics());
}

async fn options_win_over_the_context_and_do_not_change_it(host: Host) {
    let runtime = describing(&host);
    let context =
        InvokeContext::builder().session_id("c").skills(["x"]).system_prompt_appendix("C").build();
    let options =
        go().session_id("o").context(context.clone()).skills(["y"]).system_prompt_appendix("O");
    assert_eq!(described(runtime.invoke(options)).await, "o [\"y\"] 0\n\nO");
    assert_eq!(described(runtime.invoke(go().context(context))).await, "c [\"x\"] 0\n\nC");
}

async fn a_context_from_the_runtime_starts_with_its_state(host: Host) {
    let hook = logging_hook(&Log::default(), "");
    let runtime = host.builder().hook(hook.clone()).extension(7_u8).build().unwrap();
    runtime.set_session_id("s");
    runtime.set_skills(["x"]);
    let context = runtime.context().hooks([hook]).build();
    assert_eq!(
        (context.session_id(), context.hooks().len(), context.extension()),
        ("s", 2, Some(&7_u8))
    );
    assert_eq!(context.skills(), ["x"]);
}

async fn extensions_come_from_the_call_then_the_context_then_the_runtime(host: Host) {
    let read = tool("read", &(), |()| {
        let context = InvokeContext::current();
        ready(Ok(format!(
            "{:?}",
            (context.extension::<u8>(), context.extension::<u16>(), context.extension::<u32>())
        )))
    });
    let builder = host.builder().agent(calling(read).build().unwrap());
    let runtime = builder.extension(1_u8).extension(1_u16).extension(1_u32).build().unwrap();
    let context = InvokeContext::builder().extension(2_u16).extension(2_u32).build();
    assert_eq!(
        described(runtime.invoke(go().context(context).extension(3_u32))).await,
        "(Some(1), Some(2), Some(3))"
    );
    assert_eq!(described(runtime.invoke(go())).await, "(Some(1), Some(1), Some(1))");
}

async fn a_plain_nested_call_inherits_nothing(host: Host) {
    let inner = calling(describe()).build().unwrap();
    let nest = tool("nest", &inner, |inner| async move {
        let nested =
            described(Runtime::try_current().unwrap().invoke(Invocation::new(inner, "Go."))).await;
        Ok(format!("{nested}, then {}", session()))
    });
    let runtime = host.runtime(calling(nest));
    let context = InvokeContext::builder()
        .session_id("outer")
        .hooks([logging_hook(&Log::default(), "")])
        .build();
    let output =
        runtime.invoke(go().context(context).system_prompt_appendix("Secret.")).await.unwrap();
    assert_eq!(results(output.conversation()), ["unknown [] 0, then outer"]);
    assert_eq!((output.metrics().llm_calls(), runtime.metrics().llm_calls()), (2, 4));
}

async fn endless_nested_calls_end_in_an_error(host: Host) {
    let errors = Log::<InvokeErrorKind>::default();
    let again = tool("again", &errors, |errors| async move {
        Runtime::try_current()
            .unwrap()
            .invoke(go())
            .await
            .inspect_err(|error| errors.push(error.kind()))?;
        Ok(String::new())
    });
    let runtime = host.runtime(calling(again));
    runtime.invoke(go()).await.unwrap();
    assert_eq!(
        (errors.take(), runtime.metrics().tool_calls()),
        (vec![InvokeErrorKind::MaxDepth], 17)
    );
}
