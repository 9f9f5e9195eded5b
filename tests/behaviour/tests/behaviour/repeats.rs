//! A model that repeats a tool call and gets the same result is told so, and then stopped.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use invocant::engine::Turn;
use invocant::middleware::Window;
use invocant::store::InMemoryStore;

use crate::prelude::*;

everywhere!(
    a_model_that_repeats_itself_is_told_the_third_time_and_stopped_at_the_fifth,
    a_model_that_heeds_the_note_goes_on,
    another_layout_of_the_arguments_or_a_circle_of_calls_is_still_a_repeat,
    a_call_is_no_repeat_if_its_arguments_or_its_result_or_the_steps_between_are_new,
    a_polling_tool_may_repeat_however_the_agent_has_it,
    a_repeating_model_can_be_asked_for_a_last_answer,
    a_stopped_call_gets_one_more_turn_when_it_is_tried_again,
    a_call_that_is_read_from_its_log_at_each_turn_ends_as_one_that_is_not,
);

/// A model whose reply depends only on how many requests it has had.
fn counting(reply: impl Fn(usize) -> Reply + Send + Sync + 'static) -> ScriptedModel {
    let asked = AtomicUsize::new(0);
    ScriptedModel::from_fn(move |_| reply(asked.fetch_add(1, Relaxed))).recording()
}

fn look() -> Tool {
    Tool::with_schema("look", "", json!({}), |_: Value| ready(Ok("nothing")))
}

/// Whether each request ended with a note.
fn told(model: &ScriptedModel) -> Vec<bool> {
    model.requests().iter().map(|request| request.messages().last().unwrap().is_note()).collect()
}

async fn a_model_that_repeats_itself_is_told_the_third_time_and_stopped_at_the_fifth(host: Host) {
    for name in ["look", "unknown"] {
        let model = counting(move |turn| calls(&[name]).with_text(format!("Try {turn}.")));
        let error = host.runtime(agent(model.clone()).tool(look())).invoke(go()).await.unwrap_err();
        assert_eq!(told(&model), [false, false, false, true, true]);
        assert_eq!(error.kind(), InvokeErrorKind::MaxTurns);
        let said = error.to_string();
        assert!(said.contains(name) && said.contains("Tool::polling"), "{said}");
        assert_eq!(results(error.conversation()).len(), 5);
    }
}

async fn a_model_that_heeds_the_note_goes_on(host: Host) {
    let model = counting(|turn| match turn {
        3 => calls(&["a"]),
        6 => done(),
        _ => calls(&["look"]),
    });
    host.runtime(agent(model.clone()).tools([look(), named("a")])).invoke(go()).await.unwrap();
    assert_eq!(told(&model), [false, false, false, true, false, false, true]);
}

async fn another_layout_of_the_arguments_or_a_circle_of_calls_is_still_a_repeat(host: Host) {
    let layouts = counting(|turn| {
        let members = [r#""a":1,"b":2"#, r#""b":2,"a":1"#][turn % 2];
        Reply::tool_call("look", &format!("{{{members}{}}}", " ".repeat(turn)))
    });
    let circle = counting(|turn| Reply::tool_call("look", &format!(r#"{{"at":{}}}"#, turn % 3)));
    for (model, requests) in [(layouts, 5), (circle, 7)] {
        host.runtime(agent(model.clone()).tool(look())).invoke(go()).await.unwrap_err();
        assert_eq!(model.requests().len(), requests);
    }
}

async fn a_call_is_no_repeat_if_its_arguments_or_its_result_or_the_steps_between_are_new(
    host: Host,
) {
    let at = |turn: usize| Reply::tool_call("look", &format!(r#"{{"at":{turn}}}"#));
    for model in [
        counting(at),
        counting(|_| calls(&["clock"])),
        counting(|_| calls(&["look", "clock"])),
        counting(move |turn| if turn % 2 == 0 { calls(&["look"]) } else { at(turn) }),
    ] {
        let ticks = Arc::new(AtomicUsize::new(0));
        let clock = tool("clock", &ticks, |it| ready(Ok(it.fetch_add(1, Relaxed).to_string())));
        host.runtime(agent(model.clone()).tools([look(), clock])).invoke(go()).await.unwrap_err();
        assert_eq!(told(&model), [false; 32]);
    }
}

async fn a_polling_tool_may_repeat_however_the_agent_has_it(host: Host) {
    let set = Toolset::new();
    set.replace([look()]).unwrap();
    let wrapped = Reply::tool_call("call_tool", r#"{"name":"look","arguments":"{}"}"#);
    let models = [
        counting(|turn| calls(&[["look", "a"][turn % 2]])),
        counting(|_| calls(&["look"])),
        counting(move |_| wrapped.clone()),
    ];
    let agents = [
        agent(models[0].clone()).tools([look().polling(), named("a")]),
        agent(models[1].clone()).toolset(set.polling(["look"])),
        agent(models[2].clone()).tool(look().polling().deferred()),
    ];
    for (agent, model) in agents.into_iter().zip(models) {
        host.runtime(agent).invoke(go()).await.unwrap_err();
        assert_eq!(told(&model), [false; 32]);
    }
}

async fn a_repeating_model_can_be_asked_for_a_last_answer(host: Host) {
    let model = ScriptedModel::from_fn(|request| match request.tools() {
        [] => done(),
        _ => calls(&["look"]),
    });
    let call = host.runtime(agent(model).tool(look()).answer_at_turn_limit(true)).invoke(go());
    call.control().follow_up("And then?").unwrap();
    let output = call.await.unwrap();
    assert_eq!((output.text(), results(output.conversation()).len()), ("Done.", 5));
    assert_eq!(output.undelivered().len(), 1);
}

async fn a_stopped_call_gets_one_more_turn_when_it_is_tried_again(host: Host) {
    // With five turns it is the turn limit that stops it.
    for turns in [5, 32] {
        let model = counting(|_| calls(&["look"]));
        let runtime = host.runtime(agent(model.clone()).tool(look()).max_turns(turns));
        let error = runtime.invoke(go()).await.unwrap_err();
        let resume = Invocation::resume("agent").conversation(error.into_conversation());
        runtime.invoke(resume).await.unwrap_err();
        assert_eq!(told(&model), [false, false, false, true, true, true]);
    }
}

async fn a_call_that_is_read_from_its_log_at_each_turn_ends_as_one_that_is_not(host: Host) {
    // The smaller windows cut the conversation among the repeats.
    for window in [100_000, 1000, 700, 400] {
        let mut ends = Vec::new();
        for is_by_turn in [false, true] {
            let model = counting(|_| calls(&["look"]).with_text("word ".repeat(200)));
            let agent = agent(model.clone()).tool(look()).middleware(Window::new(window));
            let runtime = host.builder().agent(agent.build().unwrap());
            let runtime = runtime.history(InMemoryStore::new()).build().unwrap();
            let call = || go().session_id("ada");
            let error = loop {
                let ended = match is_by_turn {
                    true => runtime.invoke_turn(call(), Turn::new("engine", "key")).await.err(),
                    false => runtime.invoke(call()).await.err(),
                };
                if let Some(error) = ended {
                    break error;
                }
            };
            ends.push((error.to_string(), told(&model)));
        }
        assert_eq!(ends[0], ends[1], "{window}");
    }
}
