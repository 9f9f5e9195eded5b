//! Streams and callbacks.

use futures::stream::FusedStream;

use crate::prelude::*;

everywhere!(
    a_panic_in_the_destructor_of_on_event_is_contained,
    a_stream_tells_each_step_in_order_and_ends_once,
    events_have_the_documented_serde_form,
    a_slow_reader_slows_the_call,
    every_tool_call_gets_a_result_event_before_a_cancelled_end,
    a_call_refused_at_entry_still_ends_its_stream,
    callbacks_run_in_the_calls_context_and_get_only_their_kind,
    a_callback_that_panics_does_not_stop_the_call,
);

fn types(events: &[Event]) -> String {
    Vec::from_iter(events.iter().map(type_of)).join(" ")
}

async fn a_stream_tells_each_step_in_order_and_ends_once(host: Host) {
    let model = script![calls(&["a"]).with_reasoning("Hm."), Reply::text("All done."), done()];
    let mut stream = host.runtime(agent(model).tool(named("a"))).invoke_stream(go());
    stream.follow_up("More.").unwrap();
    assert!(!stream.is_terminated());
    let events: Vec<Event> = stream.by_ref().collect().await;
    let order = "reasoning model_reply tool_call tool_result text text model_reply delivered text model_reply end";
    assert_eq!(types(&events), order);
    assert!(
        events
            .iter()
            .all(|event| event.call_id() == stream.call_id() && event.parent_id().is_none())
    );
    assert!(stream.is_terminated() && stream.next().await.is_none());
    assert_eq!(stream.output().await.unwrap().text(), "Done.");
}

async fn events_have_the_documented_serde_form(host: Host) {
    let asks = Reply::default()
        .with_tool_call(ToolCall::new("c1", "a", "{}"))
        .with_usage(Usage::new(9, 4));
    let stream =
        host.runtime(agent(script![asks, Reply::text("3")]).tool(named("a"))).invoke_stream(go());
    let events: Vec<Value> = stream.map(|event| json!(event)).collect().await;
    let (tool_calls, usage) = (
        json!([{ "id": "c1", "name": "a", "arguments": "{}" }]),
        json!({ "input_tokens": 9, "output_tokens": 4 }),
    );
    for (index, expected) in [
        (
            0,
            json!({ "type": "model_reply", "text": "", "tool_calls": tool_calls, "finish": "tool_calls", "usage": usage }),
        ),
        (2, json!({ "type": "tool_result", "id": "c1", "name": "a", "is_error": false })),
        (
            4,
            json!({ "type": "model_reply", "text": "3", "tool_calls": [], "finish": "stop", "usage": null }),
        ),
        (5, json!({ "type": "end", "status": "completed", "text": "3", "error": null })),
    ] {
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(events[index].get(key), Some(value)));
    }
    for event in events {
        assert_eq!(json!(serde_json::from_value::<Event>(event.clone()).unwrap()), event);
    }
}

async fn a_slow_reader_slows_the_call(host: Host) {
    let chunks = Log::<()>::default();
    let counted = chunks.clone();
    let model = script![
        Reply::text("word ".repeat(20)).with_tool_call(ToolCall::new("", "a", "{}")),
        done()
    ];
    let mut stream = host
        .runtime(agent(model).tool(named("a")))
        .invoke_stream(go().on_chunk(move |_| counted.push(())));
    for _ in 0..20 {
        stream.next().await.unwrap();
        assert_eq!(chunks.take().len(), 1);
    }
    assert_eq!(
        (type_of(&stream.next().await.unwrap()), stream.metrics().tool_calls()),
        ("model_reply".into(), 0)
    );
    assert_eq!(stream.output().await.unwrap().text(), "Done.");
}

async fn every_tool_call_gets_a_result_event_before_a_cancelled_end(host: Host) {
    let agent = agent(script![calls(&["stuck", "stuck"])])
        .tool(stuck(&Signal::default()))
        .tool_concurrency(1);
    let mut stream = host.runtime(agent).invoke_stream(go());
    let mut events: Vec<Event> = stream.by_ref().take(2).collect().await;
    stream.cancel();
    events.extend(stream.collect::<Vec<_>>().await);
    assert_eq!(types(&events), "model_reply tool_call tool_result tool_result end");
    assert!(matches!(
        events[4].kind(),
        EventKind::End { status: InvokeStatus::Cancelled, error: Some(_), .. }
    ));
}

async fn a_call_refused_at_entry_still_ends_its_stream(host: Host) {
    let events: Vec<Event> = host.builder().build().unwrap().invoke_stream(go()).collect().await;
    assert!(
        matches!(&events[..], [end] if matches!(end.kind(), EventKind::End { status: InvokeStatus::Failed, .. }))
    );
}

async fn callbacks_run_in_the_calls_context_and_get_only_their_kind(host: Host) {
    let log = Log::<String>::default();
    let (chunks, tools) = (log.clone(), log.clone());
    let options = go()
        .session_id("s")
        .on_chunk(move |chunk| chunks.push(format!("{} {}", session(), chunk.text())));
    let options =
        options.on_tool_event(move |event| tools.push(format!("{} {}", session(), type_of(event))));
    let model = script![calls(&["a"]).with_reasoning("Hm."), Reply::text("All done.")];
    host.runtime(agent(model).tool(named("a"))).invoke(options).await.unwrap();
    assert_eq!(log.take(), ["s tool_call", "s tool_result", "s All ", "s done."]);
}

async fn a_callback_that_panics_does_not_stop_the_call(host: Host) {
    let options = go().on_chunk(|_| panic!("oh")).on_tool_event(|_| panic!("oh"));
    let output = host.runtime(calling(named("a"))).invoke(options).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", "a", "Done."]);
}

async fn a_panic_in_the_destructor_of_on_event_is_contained(host: Host) {
    let bomb = OnDrop(|| panic!("in a destructor"));
    let call = go().on_event(move |_| _ = &bomb);
    assert_eq!(host.runtime(agent(script![done()])).invoke(call).await.unwrap().text(), "Done.");
}
