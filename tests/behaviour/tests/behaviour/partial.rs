//! Tool arguments and structured answers as they stream, and `on_event`.

use crate::prelude::*;

everywhere!(
    on_event_gets_what_a_stream_gets_with_any_entry_point,
    tool_arguments_stream_only_to_a_listener_that_asks,
    partial_values_grow_and_a_repair_discards_them,
);

fn watched(invocation: Invocation, log: &Log<Value>) -> Invocation {
    let log = log.clone();
    invocation.on_event(move |event| log.push(json!(event)))
}

fn field(events: &[Value], name: &str) -> Vec<Value> {
    Vec::from_iter(events.iter().filter_map(|event| event.get(name).cloned()))
}

async fn on_event_gets_what_a_stream_gets_with_any_entry_point(host: Host) {
    let (runtime, log) = (host.runtime(calling(named("a"))), Log::default());
    let stream = runtime.invoke_stream(watched(go(), &log));
    let events: Vec<Value> = stream.map(|event| json!(event)).collect().await;
    assert_eq!(log.take(), events);
    runtime.invoke(watched(go(), &log)).await.unwrap();
    assert_eq!(field(&log.take(), "type"), field(&events, "type"));
    runtime.invoke(watched(Invocation::new("nobody", "Go."), &log)).await.unwrap_err();
    assert_eq!(field(&log.take(), "type"), ["end"]);
}

/// Streams a tool call, fails, and then streams it again.
struct Stutters;

impl Model for Stutters {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            request.stream_tool_arguments(0, "", "a", "{").await;
            if request.retries() == 0 {
                return Err(overloaded().with_retry_after(Duration::ZERO));
            }
            request.stream_tool_arguments(0, "", "a", "}").await;
            Ok(calls(&["a"]))
        })
    }
}

async fn tool_arguments_stream_only_to_a_listener_that_asks(host: Host) {
    let (runtime, log) =
        (host.runtime(agent(Stutters).tool(named("a").ends_call())), Log::default());
    runtime.invoke(watched(go().partial_events(true), &log)).await.unwrap();
    let events = log.take();
    let piece = "tool_arguments";
    assert_eq!(
        field(&events, "type")[..6],
        [piece, "retry", "discard", piece, piece, "model_reply"]
    );
    assert_eq!(field(&events[3..5], "text"), ["{", "}"]);
    runtime.invoke(watched(go(), &log)).await.unwrap();
    assert_eq!(field(&log.take(), "type")[..2], ["retry", "model_reply"]);
}

async fn partial_values_grow_and_a_repair_discards_them(host: Host) {
    let (wrong, right) = (r#"{"value": [1, 2]}"#, r#"{"value": ["New York"]}"#);
    let runtime = host.runtime(agent(script![Reply::text(wrong), Reply::text(right)]));
    let log = Log::default();
    let call = runtime.invoke_structured::<Vec<String>>(watched(go().partial_events(true), &log));
    assert_eq!(call.await.unwrap().value(), &["New York"]);
    let events = log.take();
    let discard = events.iter().position(|event| event["type"] == "discard").unwrap();
    assert_eq!(events[discard]["text"], wrong);
    assert_eq!(field(&events[..discard], "value"), [json!([1]), json!([1, 2])]);
    assert_eq!(field(&events[discard..], "value"), [json!(["New "]), json!(["New York"])]);

    runtime.invoke_structured::<Vec<String>>(watched(go(), &log)).await.unwrap();
    assert!(field(&log.take(), "value").is_empty());
}
