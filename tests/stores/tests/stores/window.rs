use invocant::middleware::Window;
use invocant_core::{
    Agent, Content, Image, Message, ModelError, ModelErrorKind, Reply, ToolCall, ToolResult,
};
use invocant_testing::{ScriptedModel, Step};

use crate::support::{Setting, read, say, seed, texts};

on_every_store!(a_window_changes_what_is_sent_and_not_what_is_stored);
on_both_executors!(
    a_call_and_its_results_stay_or_go_together,
    an_old_question_that_does_not_fit_is_left_out,
    a_long_task_keeps_its_question,
    an_image_counts_towards_the_window,
    an_overflow_is_tried_with_less_while_there_is_less,
);

/// `count` exchanges, each with a batch of three tool calls.
pub(crate) fn exchanges(count: usize) -> Vec<Message> {
    Vec::from_iter((0..count).flat_map(|number| {
        let calls = ["x", "y", "z"].map(|id| ToolCall::new(id, "look", "{}"));
        let results = calls.each_ref().map(|call| ToolResult::new(call, "found ".repeat(9)).into());
        [
            Message::user(format!("question {number}")),
            Reply::default().with_tool_calls(calls).into(),
        ]
        .into_iter()
        .chain(results)
        .chain([Reply::text(format!("answer {number}")).into()])
    }))
}

/// The estimate that the manual gives.
pub(crate) fn tokens(messages: &[Message]) -> usize {
    let one = |message: &Message| {
        let calls = message.as_reply().map_or(&[][..], Reply::tool_calls).iter();
        let calls: usize = calls.map(|call| call.name().len() + call.arguments().len()).sum();
        (message.text().len() + calls).div_ceil(4) + 4
    };
    messages.iter().map(one).sum()
}

/// A model that answers `text`, or reports an overflow for more than `limit` tokens.
pub(crate) fn limited(limit: usize, text: &'static str) -> ScriptedModel {
    let reply = move |request: invocant_core::ModelRequest<'_>| -> Step {
        if tokens(request.messages()) > limit {
            return ModelError::new(ModelErrorKind::ContextOverflow, "too long").into();
        }
        Reply::text(text).into()
    };
    ScriptedModel::from_fn(reply).recording()
}

async fn sent(setting: &Setting, history: &[Message], message: &str, size: usize) -> Vec<Message> {
    let model = limited(usize::MAX, "ok");
    let runtime = setting.runtime(Agent::builder("a", model.clone()).middleware(Window::new(size)));
    let call =
        if message.is_empty() { invocant::Invocation::resume("a") } else { say("s", message) };
    runtime.invoke(call.conversation(history.to_vec().into())).await.unwrap();
    model.requests()[0].messages().to_vec()
}

async fn a_window_changes_what_is_sent_and_not_what_is_stored(setting: Setting) {
    let (history, model) = (exchanges(20), limited(usize::MAX, "ok"));
    seed(&*setting.store, "s", &history).await;
    let runtime = setting.runtime(Agent::builder("a", model.clone()).middleware(Window::new(200)));
    let output = runtime.invoke(say("s", "next")).await.unwrap();
    assert!((50..=100).contains(&tokens(model.requests()[0].messages())));
    let whole = [history, vec![Message::user("next"), Reply::text("ok").into()]].concat();
    assert_eq!(output.conversation().messages(), whole);
    assert_eq!(read(&*setting.store, "s").await, whole);
}

/// The model refuses a call without its results, and a result without its call.
async fn a_call_and_its_results_stay_or_go_together(setting: Setting) {
    let history = exchanges(3);
    let whole = tokens(&history) + 5;
    for size in 0..=whole {
        let sent = sent(&setting, &history, "next", size).await;
        assert_eq!(sent.last().unwrap().text(), "next");
        assert!(tokens(&sent) <= size || sent.len() == 1, "{size}: {:?}", texts(&sent));
        assert_eq!(sent.len() == history.len() + 1, size == whole);
    }
}

async fn an_old_question_that_does_not_fit_is_left_out(setting: Setting) {
    let history = [Message::user("pasted ".repeat(9000)), Reply::text("I have read it.").into()];
    assert_eq!(texts(&sent(&setting, &history, "next", 100).await), ["next"]);
}

async fn a_long_task_keeps_its_question(setting: Setting) {
    let steps = (0..10).flat_map(|page| {
        let calls = ["x", "y", "z"].map(|id| ToolCall::new(id, "look", "{}"));
        let found = |call| ToolResult::new(call, format!("page {page}").repeat(9)).into();
        let results = calls.each_ref().map(found);
        [Reply::default().with_tool_calls(calls).into()].into_iter().chain(results)
    });
    let history = Vec::from_iter([Message::user("question 0")].into_iter().chain(steps));
    let newest = |count: usize| [&history[..1], &history[history.len() - count..]].concat();
    assert_eq!(sent(&setting, &history, "", 0).await, newest(4));
    assert_eq!(sent(&setting, &history, "", 2 * tokens(&newest(8))).await, newest(8));
}

async fn an_image_counts_towards_the_window(setting: Setting) {
    let image = Content::from(Image::from_url("https://example.com/a.png"));
    let history = [Message::user(image), Reply::text("A cat.").into()];
    assert_eq!(sent(&setting, &history, "next", 999).await.len(), 1);
    assert_eq!(sent(&setting, &history, "next", 1100).await.len(), 3);
}

async fn an_overflow_is_tried_with_less_while_there_is_less(setting: Setting) {
    for (exchanges, limit, requests, works) in [
        (exchanges(20), 300, 2, true),
        (exchanges(20), 50, 3, true),
        (exchanges(20), 1, 4, false),
        (vec![], 1, 1, false),
    ] {
        let model = limited(limit, "ok");
        let agent = Agent::builder("a", model.clone()).middleware(Window::new(1000));
        let call = say("s", "next").conversation(exchanges.clone().into());
        let result = setting.runtime(agent).invoke(call).await;
        assert_eq!((model.requests().len(), result.is_ok()), (requests, works));
        if let Err(error) = result {
            assert_eq!(error.model_error().unwrap().kind(), ModelErrorKind::ContextOverflow);
            assert_eq!(error.conversation().messages().len(), exchanges.len() + 1);
        }
    }
}
