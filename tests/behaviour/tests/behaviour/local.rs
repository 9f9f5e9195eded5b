//! Tools and models that stay on one thread.

use invocant::executor::LocalScope;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::prelude::*;

everywhere!(
    a_local_tool_borrows_and_gets_its_arguments,
    a_cancelled_local_tool_is_dropped_in_its_context,
    a_timeout_drops_a_local_tool_and_the_call_goes_on,
    dropping_run_until_drops_the_tools_of_its_calls,
    a_scope_that_is_gone_gives_errors,
    a_local_tool_can_call_another_of_its_scope,
    a_scope_lets_go_of_a_function_with_its_last_tool,
    a_local_tool_or_model_that_panics_fails_as_any_other,
    a_local_model_reads_the_request_and_streams,
    a_local_model_waits_for_its_reader,
    a_local_model_says_whether_it_takes_settings_and_gets_its_resend_note,
    a_cancelled_local_model_is_dropped_and_counted,
);
on_executors!(
    a_hundred_spawned_calls_meet_in_one_scope_and_each_sees_its_context,
    a_local_tool_takes_no_step_after_its_cancel,
);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Item {
    name: String,
}

async fn a_local_tool_borrows_and_gets_its_arguments(host: Host) {
    let basket = Rc::new(RefCell::new(Vec::new()));
    let scope = LocalScope::new();
    let add = scope.tool("add", "", async |item: Item| basket.borrow_mut().push(item.name));
    let reply = [r#"{"name":"tea"}"#, "{}", r#"{"name":"milk"}"#]
        .map(|arguments| ToolCall::new("", "add", arguments));
    let runtime =
        host.runtime(agent(script![Reply::default().with_tool_calls(reply), done()]).tool(add));
    let output = scope.run_until(runtime.invoke(go())).await.unwrap();
    assert!(results(output.conversation())[1].contains("missing field `name`"));
    assert_eq!(*basket.borrow(), ["tea", "milk"]);
}

async fn a_hundred_spawned_calls_meet_in_one_scope_and_each_sees_its_context(host: Host) {
    let (arrived, all_here) = (Cell::new(0), Signal::default());
    let scope = LocalScope::new();
    let meet = scope.tool("meet", "", async |()| {
        let before = session();
        arrived.set(arrived.get() + 1);
        if arrived.get() == 100 {
            all_here.set();
        }
        all_here.wait().await;
        format!("{before} {}", session())
    });
    let runtime = host.runtime(calling(meet));
    let handles = (0..100).map(|n| runtime.invoke_async(go().session_id(n.to_string())));
    for (n, output) in scope.run_until(join_all(handles)).await.into_iter().enumerate() {
        assert_eq!(results(output.unwrap().conversation()), [format!("{n} {n}")]);
    }
}

/// A tool that never ends, and logs its context when it is dropped.
fn stuck_in<'a>(scope: &LocalScope<'a>, started: &'a Signal, dropped: &'a Log<String>) -> Tool {
    scope.tool("stuck", "", async move |()| {
        let _witness = Rc::new(witness(dropped));
        started.set();
        pending::<()>().await;
    })
}

async fn a_cancelled_local_tool_is_dropped_in_its_context(host: Host) {
    let (started, dropped) = Default::default();
    let scope = LocalScope::new();
    let runtime = host.runtime(calling(stuck_in(&scope, &started, &dropped)));
    let call = runtime.invoke(go().session_id("ada"));
    let control = call.control();
    let cancel = started.wait().map(|()| control.cancel());
    let (result, ()) = scope.run_until(join(call, cancel)).await;
    assert_eq!(results(result.unwrap_err().conversation()), [INTERRUPTED]);
    assert_eq!(dropped.take(), ["ada"]);
}

async fn a_local_tool_takes_no_step_after_its_cancel(host: Host) {
    let (started, go_on, went_on) = (Signal::default(), Signal::default(), Cell::new(false));
    let scope = LocalScope::new();
    let step = scope.tool("step", "", async |()| {
        started.set();
        go_on.wait().await;
        went_on.set(true);
    });
    let handle = host.runtime(calling(step)).invoke_async(go());
    scope.run_until(started.wait()).await;
    handle.cancel();
    go_on.set();
    let error = scope.run_until(handle).await.unwrap_err();
    assert_eq!((results(error.conversation()), went_on.get()), (vec![INTERRUPTED], false));
}

async fn a_timeout_drops_a_local_tool_and_the_call_goes_on(host: Host) {
    let (started, dropped) = Default::default();
    let scope = LocalScope::new();
    let runtime = host.runtime(calling(stuck_in(&scope, &started, &dropped).timeout(SECOND / 100)));
    let output = scope.run_until(runtime.invoke(go())).await.unwrap();
    assert!(results(output.conversation())[0].starts_with("timed out"));
    assert_eq!(dropped.take().len(), usize::from(started.is_set()));
}

async fn dropping_run_until_drops_the_tools_of_its_calls(host: Host) {
    let (started, dropped) = Default::default();
    let scope = LocalScope::new();
    let runtime = host.runtime(calling(stuck_in(&scope, &started, &dropped)));
    let mut running = Box::pin(scope.run_until(runtime.invoke(go().session_id("ada"))));
    started.drive(&mut running).await;
    drop(running);
    assert_eq!(dropped.take(), ["ada"]);
}

async fn a_scope_that_is_gone_gives_errors(host: Host) {
    let (started, dropped) = Default::default();
    let scope = LocalScope::new();
    let (tool, model) =
        (stuck_in(&scope, &started, &dropped), scope.model("local", async |_| Ok(done())));
    let runtime = host.runtime(calling(tool));
    let (mut running, mut waiting) = (runtime.invoke(go().session_id("ada")), runtime.invoke(go()));
    scope.run_until(started.drive(&mut running)).await;
    assert!((&mut waiting).now_or_never().is_none());
    drop(scope);
    assert_eq!(dropped.take(), ["ada"]);

    let not_run = "not run: its LocalScope has been dropped";
    let interrupted = "interrupted, may have taken effect: its LocalScope was dropped";
    for (call, text) in
        [(running, interrupted), (waiting, not_run), (runtime.invoke(go()), not_run)]
    {
        assert_eq!(results(call.await.unwrap().conversation()), [text]);
    }
    let error = host.runtime(agent(model)).invoke(go()).await.unwrap_err();
    assert!(error.model_error().unwrap().to_string().contains(not_run), "{error}");
}

async fn a_local_tool_can_call_another_of_its_scope(host: Host) {
    let scope = Rc::new(LocalScope::new());
    let weak = Rc::downgrade(&scope);
    let outer = scope.tool("outer", "", async move |()| {
        let scope = weak.upgrade().unwrap();
        let inner = scope.tool("inner", "", async |()| session());
        scope.run_until(inner.call("{}")).await
    });
    let call = host.runtime(calling(outer)).invoke(go().session_id("ada"));
    assert_eq!(results(scope.run_until(call).await.unwrap().conversation()), ["ada"]);
}

async fn a_scope_lets_go_of_a_function_with_its_last_tool(_: Host) {
    let (scope, state) = (LocalScope::new(), Rc::new(7));
    let captured = state.clone();
    let tool = scope.tool("read", "", async move |()| *captured);
    let copy = tool.clone();
    drop(tool);
    assert_eq!(scope.run_until(copy.call("{}")).await.unwrap().text(), "7");
    drop(copy);
    scope.run_until(ready(())).await;
    assert_eq!(Rc::strong_count(&state), 1);
}

async fn a_local_tool_or_model_that_panics_fails_as_any_other(host: Host) {
    let scope = LocalScope::new();
    let tool = scope.tool("panics", "", async |()| -> String { panic!("secret") });
    let output = scope.run_until(host.runtime(calling(tool)).invoke(go())).await.unwrap();
    assert_eq!(results(output.conversation()), ["the tool failed"]);

    let model = scope.model("local", async |_| panic!("oh"));
    let error = scope.run_until(host.runtime(agent(model)).invoke(go())).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Panicked);
}

async fn a_local_model_reads_the_request_and_streams(host: Host) {
    let seen = RefCell::new(Vec::new());
    let scope = LocalScope::new();
    let model = scope.model("local", async |request| {
        let parts =
            [request.system_prompt(), request.messages()[0].text(), request.tools()[0].name()];
        seen.borrow_mut().extend(parts.map(str::to_owned).into_iter().chain([session()]));
        request.report_left_out("an image", "this model is blind");
        request.stream_reasoning("Hm.").await;
        request.stream_text("Do").await;
        request.stream_text("ne.").await;
        Ok(done())
    });
    let agent = agent(model).system_prompt("Be brief.").list_tools(false).tool(named("a"));
    let events = host.runtime(agent).invoke_stream(go().session_id("ada"));
    let events: Vec<Event> = scope.run_until(events.collect()).await;
    assert_eq!(*seen.borrow(), ["Be brief.", "Go.", "a", "ada"]);
    let types = Vec::from_iter(events.iter().map(type_of));
    let streamed = ["left_out", "reasoning", "text", "text"];
    assert!(types.windows(4).any(|window| window == streamed), "{types:?}");
    assert!(!types.contains(&"discard".to_owned()), "{types:?}");
}

async fn a_local_model_waits_for_its_reader(host: Host) {
    let sent = Cell::new(0);
    let scope = LocalScope::new();
    let model = scope.model("local", async |request| {
        for _ in 0..2000 {
            request.stream_text("x").await;
            sent.set(sent.get() + 1);
        }
        Ok(Reply::text("x".repeat(2000)))
    });
    let (mut events, mut read) = (host.runtime(agent(model)).invoke_stream(go()), 0);
    while let Some(event) = scope.run_until(events.next()).await {
        read += usize::from(type_of(&event) == "text");
        assert!(sent.get() <= read + 257, "{} were sent and {read} read", sent.get());
    }
    assert_eq!(read, 2000);
}

async fn a_cancelled_local_model_is_dropped_and_counted(host: Host) {
    let (started, dropped) = (Signal::default(), Log::default());
    let scope = LocalScope::new();
    let model = scope.model("local", async |request| {
        let _witness = witness(&dropped);
        request.report_usage(Usage::new(70, 7));
        started.set();
        pending().await
    });
    let mut call = host.runtime(agent(model)).invoke(go().session_id("ada"));
    scope.run_until(started.drive(&mut call)).await;
    call.control().cancel();
    let error = scope.run_until(call).await.unwrap_err();
    assert_eq!(error.metrics().input_tokens(), 70);
    assert_eq!(dropped.take(), ["ada"]);
}

async fn a_local_model_says_whether_it_takes_settings_and_gets_its_resend_note(host: Host) {
    async fn reply(request: ModelRequest<'_>) -> Result<Reply, ModelError> {
        let note = request.resend_note::<&str>();
        note.map(|note| Reply::text(*note)).ok_or_else(|| refusal().with_resend("Noted."))
    }
    let scope = LocalScope::new();
    for (model, expected) in [
        (scope.model("local", reply), &["temperature"][..]),
        (scope.model_with_settings("local", reply), &[]),
    ] {
        let settings = invocant::model::ModelSettings::new().with_temperature(0.5);
        let mut stream = host.runtime(agent(model)).invoke_stream(go().settings(settings));
        assert_eq!(scope.run_until(crate::content::left_out(&mut stream)).await, expected);
        assert_eq!(stream.output().await.unwrap().text(), "Noted.");
    }
}
