//! Hooks, run by a loop of one's own.

use futures::executor::block_on;

use crate::prelude::*;

fn logging(log: &Log, label: &'static str, decision: Decision) -> Hook {
    let log = log.clone();
    Hook::new(move |call| {
        log.push(format!("{label} {}", call.arguments()));
        ready(Ok(decision.clone()))
    })
}

#[test]
fn a_hook_that_is_listed_twice_runs_again_only_to_see_other_arguments() {
    let log = Log::default();
    let limit = logging(&log, "limit", Decision::allow());
    let convert = logging(&log, "convert", Decision::rewrite("2"));
    let round = logging(&log, "round", Decision::rewrite("3"));
    let hooks = [&limit, &limit, &convert, &round, &limit, &convert, &limit].map(Hook::clone);
    let checked = block_on(Hook::check_all(&hooks, ToolCall::new("a", "pay", "1"))).unwrap();
    assert_eq!(log.take(), ["limit 1", "convert 1", "round 2", "limit 3"]);
    assert_eq!((checked.call().arguments(), checked.reason_to_ask()), ("3", None));
}

#[test]
fn a_hook_sees_its_tool_call_and_can_ask() {
    let call = ToolCall::new("call_1", "pay", "{}");
    let context = InvokeContext::builder().hooks([Hook::ask_unless_read_only()]).build();
    let inside = context.for_tool_call(call.clone());
    assert_eq!((inside.tool_call_id(), context.tool_call_id()), (Some("call_1"), None));
    let checked = block_on(Hook::check_all(context.hooks(), call).in_context(inside)).unwrap();
    assert!(checked.reason_to_ask().is_some());
}
