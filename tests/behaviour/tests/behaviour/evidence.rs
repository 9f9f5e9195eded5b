//! A cut is saved for good, so one is made only on evidence that the conversation is too long.

use invocant::message::{Document, ProviderToolCall};
use invocant::middleware::Middleware;

use crate::long_sessions::{answering, cutters};
use crate::prelude::*;

tests_on!([simulated]:
    an_overflow_that_no_cut_cures_leaves_the_conversation_whole,
    a_switch_to_a_much_smaller_model_cuts_until_it_fits_and_saves_that_once,
    usage_that_is_summed_over_a_providers_own_steps_causes_no_cut,
    a_document_is_estimated_by_its_size,
    a_guess_at_a_new_document_waits_for_the_providers_count,
);

/// So many questions and answers, of about 1,000 tokens for each pair.
fn history(pairs: usize) -> Vec<Message> {
    let pair = |_| [Message::user("word ".repeat(400)), Reply::text("word ".repeat(400)).into()];
    (0..pairs).flat_map(pair).collect()
}

fn overflow() -> Step {
    ModelError::new(ModelErrorKind::ContextOverflow, "too long").into()
}

/// Makes a call, and gives its conversation, whether it completed, and how many cuts it announced.
async fn call(
    host: &Host,
    (model, cutter): (&ScriptedModel, &Arc<dyn Middleware>),
    invocation: Invocation,
) -> (Conversation, bool, usize) {
    let runtime = host.runtime(agent(model.clone()).middleware(cutter.clone()));
    let mut stream = runtime.invoke_stream(invocation);
    let cuts = stream.by_ref().filter(|event| ready(type_of(event) == "compacted")).count().await;
    match stream.output().await {
        Ok(output) => (output.into_conversation(), true, cuts),
        Err(error) => (error.into_conversation(), false, cuts),
    }
}

async fn an_overflow_that_no_cut_cures_leaves_the_conversation_whole(host: Host) {
    for cutter in cutters(&answering("the gist"), 100_000) {
        let always = ScriptedModel::from_fn(|_| overflow()).recording();
        let then_another_error = ScriptedModel::from_fn(|request| match request.messages().len() {
            ..40 => refusal().into(),
            _ => overflow(),
        });
        for model in [always, then_another_error.recording()] {
            let first = go().conversation(history(20).into());
            let (conversation, is_completed, cuts) = call(&host, (&model, &cutter), first).await;
            assert_eq!((is_completed, cuts), (false, 0));
            assert!((2..=7).contains(&model.requests().len()));

            let mended = answering("ok");
            call(&host, (&mended, &cutter), go().conversation(conversation)).await;
            assert!(mended.requests()[0].messages().starts_with(&history(20)));
        }
    }
}

async fn a_switch_to_a_much_smaller_model_cuts_until_it_fits_and_saves_that_once(host: Host) {
    let small = || {
        ScriptedModel::from_fn(|request| match request.estimated_tokens() {
            ..=32_000 => done().into(),
            _ => overflow(),
        })
    };
    for cutter in cutters(&small(), 200_000) {
        let (model, first) = (small().recording(), go().conversation(history(190).into()));
        let (conversation, is_completed, cuts) = call(&host, (&model, &cutter), first).await;
        assert_eq!((is_completed, cuts, model.requests().len()), (true, 1, 3));

        call(&host, (&model, &cutter), go().conversation(conversation)).await;
        let [.., fitted, next] = &model.requests()[..] else { panic!() };
        assert!(next.messages().starts_with(fitted.messages()) && fitted.messages().len() > 20);
        assert_eq!(model.requests().len(), 4);
    }
}

async fn usage_that_is_summed_over_a_providers_own_steps_causes_no_cut(host: Host) {
    let searched = |searches: u64| {
        let calls = (0..searches).map(|_| ProviderToolCall::new("s", "web_search", "{}"));
        done().with_provider_tool_calls(calls).with_usage(Usage::new((searches + 1) * 20_000, 5))
    };
    let in_silence = done().with_usage(Usage::new(200_000, 5));
    let compacted = done().with_usage(Usage::new(60_000, 5).with_context_tokens(20_000));
    for reply in [searched(9), searched(2), in_silence, compacted] {
        for cutter in cutters(&answering("the gist"), 50_000) {
            let earlier = [history(20), vec![Message::user("Search."), reply.clone().into()]];
            let next = go().conversation(earlier.concat().into());
            assert_eq!(call(&host, (&answering("ok"), &cutter), next).await.2, 0);
        }
    }
}

fn pdf(bytes: usize) -> Content {
    Document::from_bytes("application/pdf", vec![0; bytes]).into()
}

async fn a_document_is_estimated_by_its_size(host: Host) {
    for (bytes, cuts) in [(10_000, 0), (1_200_000, 1)] {
        for cutter in cutters(&answering("the gist"), 50_000) {
            let next = go().conversation(vec![Message::user(pdf(bytes)), done().into()].into());
            assert_eq!(call(&host, (&answering("ok"), &cutter), next).await.2, cuts);
        }
    }
}

/// One scanned page is as large as a book.
async fn a_guess_at_a_new_document_waits_for_the_providers_count(host: Host) {
    for (counted, later_cuts) in [(22_000, 0), (150_000, 1)] {
        for cutter in cutters(&answering("the gist"), 50_000) {
            let model = ScriptedModel::from_fn(move |_| done().with_usage(Usage::new(counted, 5)));
            let last = done().with_usage(Usage::new(20_000, 5));
            let earlier = [history(20), vec![Message::user("Hello."), last.into()]].concat();
            let scan = Invocation::new("agent", pdf(3_000_000)).conversation(earlier.into());
            let (conversation, is_completed, cuts) = call(&host, (&model, &cutter), scan).await;
            assert_eq!((is_completed, cuts), (true, 0));
            let next = go().conversation(conversation);
            assert_eq!(call(&host, (&model, &cutter), next).await.2, later_cuts);
        }
    }
}
