//! What the summarizer is asked, and which of its answers are kept.

use invocant::middleware::{Middleware, NextModel, Summarize};

use crate::long_sessions::{answering, say};
use crate::prelude::*;

tests_on!([smol_own, simulated, bare]:
    compacting_without_a_compactor_asks_no_spare_model,
    each_part_is_summarized_once_wherever_the_conversation_is_kept,
    a_summary_that_was_cut_off_is_not_accepted,
    an_application_can_ask_for_a_summary_now,
    middleware_further_out_also_applies_to_the_summarizer,
);
in_simulated_time!(calls_that_time_out_catch_up_with_a_long_history);

fn transcript(summarizer: &ScriptedModel) -> String {
    summarizer.requests().iter().map(|request| request.messages()[0].text().to_owned()).collect()
}

#[track_caller]
fn assert_each_once(summarizer: &ScriptedModel, messages: usize) {
    let transcript = transcript(summarizer);
    assert!(
        (0..messages).all(|number| transcript.matches(&format!("message {number}.")).count() == 1)
    );
}

async fn each_part_is_summarized_once_wherever_the_conversation_is_kept(host: Host) {
    let summarizing = |by: &ScriptedModel| {
        agent(answering("ok")).middleware(Summarize::new(by.clone(), 1000)).build().unwrap()
    };
    for thread in Thread::both(&host) {
        let summarizer = answering("the gist");
        for number in 0..40 {
            thread.call(&[&summarizing(&summarizer)], say(number)).await.unwrap();
        }
        assert_each_once(&summarizer, 30);
    }
}

fn history(exchanges: usize) -> Conversation {
    let exchange =
        |number| [Message::user(format!("message {number}. {}", "x".repeat(380))), done().into()];
    (0..exchanges).flat_map(exchange).collect()
}

async fn calls_that_time_out_catch_up_with_a_long_history(host: Host) {
    let summarizer =
        ScriptedModel::from_fn(|_| Step::from(Reply::text("gist")).after(SECOND * 3 / 4))
            .recording();
    let runtime =
        host.runtime(agent(answering("ok")).middleware(Summarize::new(summarizer.clone(), 10_000)));
    let mut outcome = runtime.invoke(go().conversation(history(1000)).timeout(2 * SECOND)).await;
    let mut timeouts = 0;
    while let Err(error) = outcome {
        timeouts += 1;
        assert!(error.kind() == InvokeErrorKind::Timeout && timeouts < 10);
        let again = Invocation::resume("agent").conversation(error.into_conversation());
        outcome = runtime.invoke(again.timeout(2 * SECOND)).await;
    }
    // Each timeout loses only the part that was under way.
    assert!(timeouts >= 4 && summarizer.requests().len() <= 11 + timeouts);
}

async fn a_summary_that_was_cut_off_is_not_accepted(host: Host) {
    let cut_off = script![Reply::text("The user wan").with_finish(Finish::Length)];
    let runtime = host.runtime(agent(answering("ok")).middleware(Summarize::new(cut_off, 1000)));
    let error = runtime.invoke(go().conversation(history(20))).await.unwrap_err();
    assert!(
        error.to_string().contains("cut off")
            && !json!(error.conversation()).to_string().contains("The user wan")
    );
}

async fn an_application_can_ask_for_a_summary_now(host: Host) {
    for thread in Thread::both(&host) {
        let (model, summarizer) = (answering("ok"), answering("the gist"));
        let plain = agent(model.clone()).build().unwrap();
        let able = agent(model.clone())
            .middleware(Summarize::new(summarizer.clone(), 100_000).prompt("Be brief."));
        for number in 0..3 {
            thread.call(&[&plain], say(number)).await.unwrap();
        }
        let compact = |agent: &Agent| {
            thread.runtime(&[agent]).compact(thread.join(Invocation::new("agent", "")))
        };
        assert!(compact(&plain).await.unwrap_err().to_string().contains("give it Summarize"));
        let output = thread.keep(compact(&able.build().unwrap()).await).unwrap();
        assert_eq!((output.text(), output.conversation().messages().len()), ("the gist", 6));
        assert_eq!(
            (summarizer.requests()[0].system_prompt(), model.requests().len()),
            ("Be brief.", 3)
        );

        thread.call(&[&plain], go()).await.unwrap();
        let sent = model.requests()[3].messages().to_vec();
        assert!(
            sent.len() == 4
                && sent[0].text().ends_with("the gist")
                && sent[1].text().starts_with("message 2.")
        );
    }
}

struct Redact;

impl Middleware for Redact {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let redact = |message: &Message| match message {
            Message::User { content, .. } => Message::user(content.text().replace('x', "*")),
            other => other.clone(),
        };
        let messages = Vec::from_iter(request.messages().iter().map(redact));
        Box::pin(async move { next.run(request.with_messages(&messages)).await })
    }
}

async fn middleware_further_out_also_applies_to_the_summarizer(host: Host) {
    let ([thread, _], summarizer) = (Thread::both(&host), answering("the gist"));
    let agent = agent(answering("ok"))
        .middleware(Redact)
        .middleware(Summarize::new(summarizer.clone(), 1000));
    let agent = agent.build().unwrap();
    for number in 0..30 {
        thread.call(&[&agent], say(number)).await.unwrap();
    }
    assert_each_once(&summarizer, 20);
    assert!(!transcript(&summarizer).contains("xx"));
}

async fn compacting_without_a_compactor_asks_no_spare_model(host: Host) {
    let spare = script![done()];
    let runtime =
        host.runtime(agent(script![done()]).middleware(middleware::Fallback::new(spare.clone())));
    let conversation = Conversation::from_iter([Message::user("Go."), done().into()]);
    let error =
        runtime.compact(Invocation::new("agent", "").conversation(conversation)).await.unwrap_err();
    assert!(error.to_string().contains("cannot compact"));
    assert_eq!((spare.requests().len(), error.metrics().llm_calls()), (0, 0));
}
