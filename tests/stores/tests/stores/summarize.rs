use std::sync::{Arc, Mutex};

use invocant::middleware::Summarize;
use invocant_core::store::Session;
use invocant_core::{
    Agent, Finish, InvokeContext, Message, ModelError, ModelErrorKind, Reply, Runtime,
};
use invocant_testing::{ScriptedModel, Step};

use crate::support::{Setting, read, say, seed};
use crate::window::{exchanges, limited, tokens};

on_every_store!(a_summary_changes_what_is_sent_and_not_what_is_stored);
on_both_executors!(
    a_summary_ends_between_steps_at_any_size,
    a_summary_is_reused_and_extended,
    a_summary_never_reaches_another_conversation,
    an_overflow_is_tried_with_a_summary_while_there_is_more_to_summarize,
    a_summarizer_that_overflows_is_given_smaller_parts,
    a_failed_summary_fails_the_call_and_loses_nothing,
);

fn runtime(setting: &Setting, model: &ScriptedModel, by: &ScriptedModel, size: usize) -> Runtime {
    setting.runtime(Agent::builder("a", model.clone()).middleware(Summarize::new(by.clone(), size)))
}

fn transcript(summarizer: &ScriptedModel) -> String {
    summarizer.requests().iter().map(|request| request.messages()[0].text().to_owned()).collect()
}

async fn a_summary_changes_what_is_sent_and_not_what_is_stored(setting: Setting) {
    let (model, summarizer) = (limited(usize::MAX, "ok"), limited(usize::MAX, "the gist"));
    let (history, streamed) = (exchanges(10), Arc::new(Mutex::new(String::new())));
    seed(&*setting.store, "s", &history).await;
    let sink = streamed.clone();
    let call = say("s", "next").on_chunk(move |chunk| sink.lock().unwrap().push_str(chunk.text()));
    let output = runtime(&setting, &model, &summarizer, 400).invoke(call).await.unwrap();

    let whole = [history, vec![Message::user("next"), Reply::text("ok").into()]].concat();
    assert_eq!(output.conversation().messages(), whole);
    assert_eq!(read(&*setting.store, "s").await, whole);
    let request = &model.requests()[0];
    let (summary, kept) = request.messages().split_first().unwrap();
    assert!(summary.text().ends_with("the gist"));
    assert!(whole[..whole.len() - 1].ends_with(kept) && (100..=200).contains(&tokens(kept)));
    assert!(
        transcript(&summarizer).starts_with("User: question 0\nAssistant:  [calls look with {}]")
    );
    assert_eq!(output.metrics().llm_calls(), 1 + summarizer.requests().len() as u64);
    assert_eq!(*streamed.lock().unwrap(), "ok");
}

/// The model refuses a call without its results, and a result without its call.
async fn a_summary_ends_between_steps_at_any_size(setting: Setting) {
    let history = exchanges(3);
    for size in 0..tokens(&history) + 10 {
        let (model, summarizer) = (limited(usize::MAX, "ok"), limited(usize::MAX, "the gist"));
        let call = say("s", "next").conversation(history.clone().into());
        runtime(&setting, &model, &summarizer, size).invoke(call).await.unwrap();
        assert_eq!(summarizer.requests().is_empty(), size >= tokens(&history) + 5);
        let kept = format!("{:?}", model.requests()[0].messages());
        let seen = (transcript(&summarizer) + &kept).matches("found ").count();
        assert_eq!(seen, 3 * 3 * 9, "each result is summarized or sent, and not both");
    }
}

async fn a_summary_is_reused_and_extended(setting: Setting) {
    let (model, summarizer) = (limited(190, "ok"), limited(usize::MAX, "the gist"));
    let runtime = runtime(&setting, &model, &summarizer, 190);
    for number in 0..60 {
        runtime.invoke(say("s", &format!("message {number}."))).await.unwrap();
    }
    assert_eq!(model.requests().len(), 60);
    assert!((3..10).contains(&summarizer.requests().len()));
    let transcript = transcript(&summarizer);
    assert!((0..40).all(|number| transcript.matches(&format!("message {number}.")).count() == 1));
    assert_eq!(transcript.matches("the gist").count(), summarizer.requests().len() - 1);
}

async fn a_summary_never_reaches_another_conversation(setting: Setting) {
    let summarizer = ScriptedModel::from_fn(|_| {
        Reply::text(format!("secret of {}", InvokeContext::current().session_id()))
    });
    let model = limited(usize::MAX, "ok");
    let runtime = runtime(&setting, &model, &summarizer, 400);
    for session in ["alice", "bob"] {
        seed(&*setting.store, session, &exchanges(10)).await;
        runtime.invoke(say(session, "next")).await.unwrap();
        let request = model.requests().pop().unwrap();
        assert!(request.messages()[0].text().ends_with(&format!("secret of {session}")));
    }
    setting.store.delete(Session::new("alice")).await.unwrap();
    let fresh = vec![Message::user("new"); 70];
    seed(&*setting.store, "alice", &fresh).await;
    runtime.invoke(say("alice", "next")).await.unwrap();
    assert_eq!(model.requests().pop().unwrap().messages()[..70], fresh);
}

async fn an_overflow_is_tried_with_a_summary_while_there_is_more_to_summarize(setting: Setting) {
    for (history, limit, requests, works) in [
        (exchanges(10), 400, 2, true),
        (exchanges(10), 30, 3, true),
        (exchanges(10), 10, 4, false),
        (vec![], 1, 1, false),
    ] {
        let (model, summarizer) = (limited(limit, "ok"), limited(usize::MAX, "the gist"));
        let call = say("s", "next").conversation(history.into());
        let result = runtime(&setting, &model, &summarizer, 100_000).invoke(call).await;
        assert_eq!((model.requests().len(), result.is_ok()), (requests, works));
        if let Err(error) = result {
            assert_eq!(error.model_error().unwrap().kind(), ModelErrorKind::ContextOverflow);
        }
    }
}

async fn a_summarizer_that_overflows_is_given_smaller_parts(setting: Setting) {
    let (model, summarizer) = (limited(usize::MAX, "ok"), limited(1500, "the gist"));
    let call = say("s", "next").conversation(exchanges(200).into());
    runtime(&setting, &model, &summarizer, 10_000).invoke(call).await.unwrap();
    let accepted =
        summarizer.requests().into_iter().filter(|request| tokens(request.messages()) <= 1500);
    let read: String = accepted.map(|request| request.messages()[0].text().to_owned()).collect();
    assert!(read.contains("question 0\n") && read.contains("question 130\n"));
}

async fn a_failed_summary_fails_the_call_and_loses_nothing(setting: Setting) {
    let failures: [(Step, _); 4] = [
        (Reply::text(" ").into(), ModelErrorKind::InvalidReply),
        (
            Reply::text("I cannot.").with_finish(Finish::Refused).into(),
            ModelErrorKind::InvalidReply,
        ),
        (ModelError::new(ModelErrorKind::Other, "down").into(), ModelErrorKind::Other),
        (
            ModelError::new(ModelErrorKind::ContextOverflow, "").into(),
            ModelErrorKind::ContextOverflow,
        ),
    ];
    for (step, kind) in failures {
        let (model, summarizer) = (limited(usize::MAX, "ok"), ScriptedModel::new([step]));
        let call = say("s", "next").conversation(exchanges(10).into());
        let error = runtime(&setting, &model, &summarizer, 400).invoke(call).await.unwrap_err();
        assert_eq!(error.model_error().unwrap().kind(), kind);
        assert_eq!((error.conversation().messages().len(), model.requests().len()), (61, 0));
    }
}
