//! `invoke_generate`.

use crate::prelude::*;

everywhere!(
    the_parts_of_a_long_text_are_joined_and_no_tool_is_shown,
    the_cap_ends_the_text_and_says_that_it_is_cut,
    a_budget_or_a_cancel_keeps_the_text_so_far,
    a_follow_up_starts_a_new_text,
    a_continuation_that_only_thinks_does_not_lose_the_text,
);

fn cut(text: &str) -> Reply {
    Reply::text(text).with_finish(Finish::Length)
}

async fn the_parts_of_a_long_text_are_joined_and_no_tool_is_shown(host: Host) {
    let model = script![cut("Once up"), cut("on a "), Reply::text("time.")];
    let runtime = host.runtime(agent(model.clone()).tool(named("a")).max_turns(1));
    let output = runtime.invoke_generate(go()).await.unwrap();
    assert_eq!((output.text(), output.finish()), ("Once upon a time.", &Finish::Stop));
    assert!(model.requests().iter().all(|request| request.tools().is_empty()));
    assert_eq!(runtime.invoke(go()).await.unwrap().text(), "Once up");
}

async fn the_cap_ends_the_text_and_says_that_it_is_cut(host: Host) {
    let runtime = host.runtime(agent(ScriptedModel::from_fn(|_| cut("la"))).max_continuations(2));
    let output = runtime.invoke_generate(go()).await.unwrap();
    assert_eq!((output.text(), output.finish()), ("lalala", &Finish::Length));
}

async fn a_budget_or_a_cancel_keeps_the_text_so_far(host: Host) {
    let runtime = host.runtime(agent(script![cut("Once up"), Step::stall().after_text("on")]));
    let error = runtime.invoke_generate(go().budget(Budget::new().llm_calls(1))).await.unwrap_err();
    assert_eq!((error.kind(), error.text()), (InvokeErrorKind::Budget, "Once up"));
    let mut call = runtime.invoke_generate(go());
    assert!((&mut call).now_or_never().is_none());
    call.control().cancel();
    assert_eq!(call.await.unwrap_err().text(), "Once upon");
}

async fn a_follow_up_starts_a_new_text(host: Host) {
    let call = host
        .runtime(agent(script![cut("On"), Reply::text("e."), cut("Tw"), Reply::text("o.")]))
        .invoke_generate(go());
    call.control().follow_up("Another.").unwrap();
    assert_eq!(call.await.unwrap().text(), "Two.");
}

async fn a_continuation_that_only_thinks_does_not_lose_the_text(host: Host) {
    let runtime = host.runtime(agent(script![cut("On"), cut(""), Reply::text("e.")]));
    assert_eq!(runtime.invoke_generate(go()).await.unwrap().text(), "One.");
}
