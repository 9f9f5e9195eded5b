//! Cuts follow the size of whichever model answers, and events tell of the context's size.

use invocant::guardrail::{Guardrail, Refusal};
use invocant::message::ProviderToolCall;
use invocant::middleware::{Fallback, Middleware, Summarize, Window};
use invocant::model::{ModelLimits, ModelSettings};

use crate::long_sessions::{answering, cutters};
use crate::prelude::*;

tests_on!([simulated]:
    a_cut_is_sized_by_the_model_of_the_call_and_meets_no_overflow,
    a_cut_leaves_room_for_the_reply_and_keeps_to_a_lower_limit,
    a_model_of_unknown_size_is_cut_for_only_when_it_overflows,
    a_cut_that_only_a_fallback_needs_is_not_saved,
    a_cut_that_the_usual_model_needs_is_saved_beside_a_fallback,
    a_summary_that_a_fallback_wrote_is_saved,
    a_summarizer_of_known_size_gets_parts_that_fit,
    a_reply_tells_the_size_of_its_context_and_the_window_of_its_model,
    a_summary_is_announced_and_its_cut_tells_what_is_left,
    instructions_reach_the_summarizer_and_never_the_conversation,
);

/// So many questions and answers, of about 1,000 tokens for each pair.
fn history(pairs: usize) -> Vec<Message> {
    let pair = |_| [Message::user("word ".repeat(400)), Reply::text("word ".repeat(400)).into()];
    (0..pairs).flat_map(pair).collect()
}

fn after(pairs: usize) -> Invocation {
    go().conversation(history(pairs).into())
}

/// A model that refuses more than `window` tokens, and does not say so beforehand.
fn holding(window: u32) -> ScriptedModel {
    let model = ScriptedModel::from_fn(move |request| match request.estimated_tokens() {
        tokens if tokens <= window.into() => Step::from(done().with_usage(Usage::new(tokens, 2))),
        _ => ModelError::new(ModelErrorKind::ContextOverflow, "too long").into(),
    });
    model.recording()
}

fn sized(window: u32) -> ScriptedModel {
    holding(window).with_limits(ModelLimits::new().with_context_window(window))
}

fn down() -> ScriptedModel {
    ScriptedModel::from_fn(|_| ModelError::new(ModelErrorKind::Quota, "no credit")).recording()
}

fn followers() -> [Arc<dyn Middleware>; 2] {
    [Arc::new(Window::for_model()), Arc::new(Summarize::for_model(answering("the gist")))]
}

async fn call(
    host: &Host,
    agent: AgentBuilder,
    invocation: Invocation,
) -> (Conversation, Vec<Value>) {
    let mut stream = host.runtime(agent).invoke_stream(invocation);
    let events = stream.by_ref().map(|event| json!(event)).collect().await;
    (stream.output().await.unwrap().into_conversation(), events)
}

fn of_type<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).collect()
}

async fn a_cut_is_sized_by_the_model_of_the_call_and_meets_no_overflow(host: Host) {
    for cutter in followers() {
        let (large, small) = (sized(200_000), sized(32_000));
        let agent = || agent(large.clone()).middleware(cutter.clone());
        let (_, events) = call(&host, agent(), after(100)).await;
        assert_eq!(
            (of_type(&events, "compacted").len(), large.requests()[0].messages().len()),
            (0, 201)
        );

        let (_, events) = call(&host, agent(), after(100).model(small.clone())).await;
        assert_eq!(of_type(&events, "compacted")[0]["context_window"], 32_000);
        assert!(small.requests().len() == 1 && small.requests()[0].messages().len() > 15);
    }
}

async fn a_cut_leaves_room_for_the_reply_and_keeps_to_a_lower_limit(host: Host) {
    let window = ModelLimits::new().with_context_window(100_000);
    let long_reply = ModelSettings::new().with_max_output_tokens(50_000);
    for (limits, settings, at_most, fits) in [
        (window, ModelSettings::new(), usize::MAX, 66),
        (window.with_max_output_tokens(4000), ModelSettings::new(), usize::MAX, 85),
        (window.with_max_input_tokens(40_000), ModelSettings::new(), usize::MAX, 35),
        (window, long_reply, usize::MAX, 44),
        (window, ModelSettings::new(), 20_000, 19),
    ] {
        for (pairs, cuts) in [(fits, 0), (fits + 1, 1)] {
            let agent = agent(answering("ok").with_limits(limits))
                .settings(settings.clone())
                .middleware(Window::for_model().at_most(at_most).at_most(usize::MAX));
            let (_, events) = call(&host, agent, after(pairs)).await;
            assert_eq!(of_type(&events, "compacted").len(), cuts, "{limits:?}, {pairs}");
        }
    }
}

async fn a_model_of_unknown_size_is_cut_for_only_when_it_overflows(host: Host) {
    for cutter in followers() {
        for (pairs, cuts) in [(30, 0), (40, 1)] {
            let agent = agent(holding(32_000)).middleware(cutter.clone());
            let (_, events) = call(&host, agent, after(pairs)).await;
            assert_eq!(of_type(&events, "compacted").len(), cuts);
        }
    }
}

fn with_fallback(
    usual: &ScriptedModel,
    spare: &ScriptedModel,
    cutter: &Arc<dyn Middleware>,
    is_first: bool,
) -> AgentBuilder {
    let (agent, fallback) = (agent(usual.clone()), Fallback::new(spare.clone()));
    match is_first {
        true => agent.middleware(fallback).middleware(cutter.clone()),
        false => agent.middleware(cutter.clone()).middleware(fallback),
    }
}

async fn a_cut_that_only_a_fallback_needs_is_not_saved(host: Host) {
    let fixed = cutters(&answering("the gist"), 200_000);
    for (index, cutter) in followers().iter().chain(&fixed).enumerate() {
        for (is_first, is_known) in [(true, true), (true, false), (false, true), (false, false)] {
            let spare = if is_known { sized(16_000) } else { holding(16_000) };
            let outage = || with_fallback(&down(), &spare, cutter, is_first);
            let (conversation, events) = call(&host, outage(), after(150)).await;
            assert!(of_type(&events, "compacted").is_empty());
            assert_eq!(of_type(&events, "left_out").len(), 1);
            let (conversation, _) = call(&host, outage(), go().conversation(conversation)).await;
            let tries = if !is_known {
                3
            } else if is_first && index < 2 {
                1
            } else {
                2
            };
            assert_eq!(spare.requests().len(), 2 * tries, "{index} {is_first} {is_known}");

            let usual = sized(1_000_000);
            let mended = with_fallback(&usual, &spare, cutter, is_first);
            call(&host, mended, go().conversation(conversation)).await;
            assert!(usual.requests()[0].messages().starts_with(&history(150)));
        }
    }
}

async fn a_cut_that_the_usual_model_needs_is_saved_beside_a_fallback(host: Host) {
    for cutter in followers() {
        for is_first in [true, false] {
            let usual = holding(100_000);
            let agent = with_fallback(&usual, &sized(8000), &cutter, is_first);
            let (_, events) = call(&host, agent, after(150)).await;
            assert_eq!(of_type(&events, "compacted").len(), 1);
            // The fallback's smaller size has had no say in it.
            assert!(usual.requests()[1].messages().len() > 60);
        }
    }
}

async fn a_summary_that_a_fallback_wrote_is_saved(host: Host) {
    let agent = agent(sized(32_000))
        .middleware(Summarize::for_model(down()))
        .middleware(Fallback::new(answering("the gist")));
    let (_, events) = call(&host, agent, after(30)).await;
    assert_eq!(of_type(&events, "compacted")[0]["summary"], "the gist");
}

async fn a_summarizer_of_known_size_gets_parts_that_fit(host: Host) {
    let summarizer = sized(8000);
    let agent = agent(sized(64_000)).middleware(Summarize::for_model(summarizer.clone()));
    let (_, events) = call(&host, agent, after(60)).await;
    let parts = of_type(&events, "compacted").len();
    assert!(parts > 4 && parts == summarizer.requests().len());
}

async fn a_reply_tells_the_size_of_its_context_and_the_window_of_its_model(host: Host) {
    let search = [ProviderToolCall::new("s", "web_search", "{}")];
    let searched = done().with_provider_tool_calls(search);
    for (reply, tokens) in [
        (done().with_usage(Usage::new(900, 50)), 950..951),
        (done(), 10_000..10_200),
        (searched.clone().with_usage(Usage::new(90_000, 50)), 10_000..10_200),
        (searched.with_usage(Usage::new(90_000, 50).with_context_tokens(12_000)), 12_050..12_051),
    ] {
        let spare = ScriptedModel::from_fn(move |_| reply.clone())
            .with_limits(ModelLimits::new().with_context_window(64_000));
        let (_, events) =
            call(&host, agent(down()).middleware(Fallback::new(spare)), after(10)).await;
        let event = of_type(&events, "model_reply")[0];
        assert!(tokens.contains(&event["context_tokens"].as_u64().unwrap()), "{event}");
        assert_eq!(event["context_window"], 64_000);
    }
}

async fn a_summary_is_announced_and_its_cut_tells_what_is_left(host: Host) {
    let agent = agent(sized(32_000)).middleware(Summarize::for_model(answering("the gist")));
    let (_, events) = call(&host, agent, after(30)).await;
    let (start, cut) = (&events[0], of_type(&events, "compacted")[0]);
    assert_eq!((&start["type"], &start["messages"]), (&json!("summarizing"), &cut["dropped"]));
    let counted = &of_type(&events, "model_reply")[0]["usage"]["input_tokens"];
    assert_eq!(&cut["context_tokens"], counted);
}

async fn instructions_reach_the_summarizer_and_never_the_conversation(host: Host) {
    let told = || Invocation::new("agent", "Keep the names.").conversation(history(3).into());
    let summarizer = answering("the gist");
    let summarizing =
        || agent(answering("ok")).middleware(Summarize::for_model(summarizer.clone()));
    let output = host.runtime(summarizing()).compact(told()).await.unwrap();
    assert_eq!((output.text(), output.conversation().messages()), ("the gist", &history(3)[..]));
    assert!(summarizer.requests()[0].system_prompt().ends_with("\nKeep the names."));

    let with_image = Content::from("Keep it.").with_image(Image::from_bytes("image/png", [0; 4]));
    let with_image = Invocation::new("agent", with_image).conversation(history(3).into());
    for (agent, invocation) in [
        (agent(answering("ok")), told()),
        (summarizing(), with_image),
        (summarizing().guardrail(Guardrail::new(|_| ready(Err(Refusal::new("No."))))), told()),
    ] {
        let error = host.runtime(agent).compact(invocation).await.unwrap_err();
        assert_eq!(error.conversation().messages(), history(3));
    }
    assert_eq!(summarizer.requests().len(), 1);
}
