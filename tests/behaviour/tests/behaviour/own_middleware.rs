//! What an application's own middleware can do: cut, filter the stream, and act on each attempt.

use invocant::middleware::{
    Attempt, ConcurrencyLimit, Gate, Middleware, NextModel, Pass, RewriteText,
};
use invocant::model::{Output, OutputSink};

use crate::long_sessions::{answering, breaks, say};
use crate::prelude::*;

tests_on!([smol_own, simulated, bare]:
    the_manuals_compaction_lasts_and_summarizes_each_message_once,
    the_manuals_compaction_can_be_forced_and_its_summary_is_rewritten,
    no_count_makes_a_cut_that_a_model_would_refuse,
    the_manuals_filter_changes_the_stream_and_nothing_is_taken_back,
    a_gate_learns_what_each_attempt_used,
    a_gate_learns_of_an_attempt_that_is_cancelled_or_never_sent,
    a_limit_that_an_agent_has_twice_is_passed_once,
    two_gates_of_no_size_are_both_entered,
);

/// As in docs/compaction.md.
struct Brief<M>(M);

impl<M: Model> Middleware for Brief<M> {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let mut compaction = next.compaction(request);
            let older = &compaction.kept()[..compaction.kept().len() / 2];
            if older.len() >= 20 || (compaction.is_forced() && !older.is_empty()) {
                let texts = compaction.summary().into_iter().chain(older.iter().map(Message::text));
                let transcript = [Message::user(Vec::from_iter(texts).join("\n"))];
                let ask = ModelRequest::new(&transcript).with_system_prompt("Summarize this.");
                let summary = next.with_model(&self.0).run(ask).await?;
                let text = summary.content().text();
                if *summary.finish() != Finish::Stop || text.trim().is_empty() {
                    return Err(ModelError::new(ModelErrorKind::Other, "the summary is not whole"));
                }
                compaction.drop_oldest(older.len(), Some(text.to_owned()));
                compaction.commit();
            }
            if compaction.is_forced() {
                return Ok(Reply::default());
            }
            next.run(request.with_messages(&compaction.messages())).await
        })
    }
}

async fn the_manuals_compaction_lasts_and_summarizes_each_message_once(host: Host) {
    for thread in Thread::both(&host) {
        let (model, summarizer) = (answering("ok"), answering("the gist"));
        let agent = agent(model.clone()).middleware(Brief(summarizer.clone())).build().unwrap();
        for number in 0..45 {
            thread.call(&[&agent], say(number)).await.unwrap();
            assert_eq!(thread.messages().await, 2 * (number + 1));
        }
        let (requests, asked) = (model.requests(), summarizer.requests());
        assert_eq!((breaks(&requests), asked.len()), (3, 3));
        assert!(requests.iter().all(|request| request.messages().len() <= 41));
        assert!(requests[44].messages()[0].text().ends_with("the gist"));
        let read = String::from_iter(asked.iter().map(|request| request.messages()[0].text()));
        assert!((0..30).all(|number| read.matches(&format!("message {number}.")).count() == 1));
    }
}

async fn the_manuals_compaction_can_be_forced_and_its_summary_is_rewritten(host: Host) {
    for thread in Thread::both(&host) {
        let model = answering("ok");
        let agent = agent(model.clone())
            .middleware(RewriteText::new(|text| text.replace("secret", "gist")))
            .middleware(MaskDigits)
            .middleware(Brief(answering("the secret")));
        let agent = agent.build().unwrap();
        for number in 0..4 {
            thread.call(&[&agent], say(number)).await.unwrap();
        }
        let compact = thread.runtime(&[&agent]).compact(thread.join(Invocation::new("agent", "")));
        assert_eq!(thread.keep(compact.await).unwrap().text(), "the gist");
        assert!(model.requests().len() == 4 && !thread.kept().await.contains("secret"));
        thread.call(&[&agent], go()).await.unwrap();
        assert_eq!(model.requests()[4].messages().len(), 6);
    }
}

/// Cuts at every request, wherever its number falls.
struct Careless(usize, Option<&'static str>);

impl Middleware for Careless {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let mut compaction = next.compaction(request);
        compaction.shorten_result(self.0, 0);
        compaction.drop_oldest(self.0, self.1.map(str::to_owned));
        compaction.commit();
        Box::pin(async move { next.run(request.with_messages(&compaction.messages())).await })
    }
}

/// The scripted model refuses a request that starts with a reply, or parts a call from its result.
async fn no_count_makes_a_cut_that_a_model_would_refuse(host: Host) {
    for count in [1, 2, 3, 4, 7, usize::MAX] {
        for (thread, summary) in Thread::both(&host).iter().zip([None, Some("the gist")]) {
            let model = ScriptedModel::from_fn(|request| match request.messages().last() {
                Some(Message::Tool { .. }) => done(),
                _ => calls(&["a", "a"]),
            })
            .recording();
            let agent = agent(model.clone()).tool(named("a")).middleware(Careless(count, summary));
            let agent = agent.build().unwrap();
            for number in 0..4 {
                thread.call(&[&agent], say(number)).await.unwrap();
                assert_eq!(thread.messages().await, 5 * (number + 1));
            }
            let requests = model.requests();
            assert!(breaks(&requests) > 0);
            for (index, request) in requests.iter().enumerate() {
                let question = format!("message {}.", index / 2);
                assert!(request.messages().iter().any(|it| it.text().starts_with(&question)));
            }
        }
    }
}

/// As in docs/guardrails.md.
fn mask(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "#")
}

struct Masked<'a>(ModelRequest<'a>);

impl OutputSink for Masked<'_> {
    fn write(&self, output: Output<'_>) {
        match output {
            Output::Text(text) => self.0.write(Output::Text(&mask(text))),
            other => self.0.write(other),
        }
    }

    fn wrapped(&self) -> Option<&dyn OutputSink> {
        Some(&self.0)
    }
}

struct MaskDigits;

impl Middleware for MaskDigits {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let reply = next.run(request.with_sink(&Masked(request))).await?;
            let text = mask(reply.content().text());
            Ok(reply.with_text(text))
        })
    }
}

async fn the_manuals_filter_changes_the_stream_and_nothing_is_taken_back(host: Host) {
    let reply = Reply::text("Call 555 01.");
    let runtime = host.runtime(agent(script![reply]).middleware(MaskDigits));
    let mut stream = runtime.invoke_stream(go());
    let events: Vec<Value> = stream.by_ref().map(|event| json!(event)).collect().await;
    let pieces = events.iter().filter(|it| it["type"] == "text").flat_map(|it| it["text"].as_str());
    let pieces = Vec::from_iter(pieces);
    assert!(pieces.len() > 1 && events.iter().all(|it| it["type"] != "discard"), "{events:?}");
    assert_eq!(pieces.concat(), "Call ### ##.");
    assert_eq!(stream.output().await.unwrap().text(), "Call ### ##.");
}

/// Logs the number of each attempt, and its output tokens.
struct Audit(Log<(u32, Option<u64>)>);

impl Gate for Audit {
    fn enter<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<Pass<'a>, ModelError>> {
        let number = attempt.request().retries();
        let log =
            move |used: Option<Usage>| self.0.push((number, used.map(|it| it.output_tokens())));
        Box::pin(ready(Ok(Pass::new(log))))
    }
}

impl Middleware for Audit {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        next.run_gated(request, self)
    }
}

async fn a_gate_learns_what_each_attempt_used(host: Host) {
    let failure = Step::from(overloaded().with_retry_after(Duration::ZERO)).after_text("12345678");
    let step = Step::from(done().with_usage(Usage::new(9, 4))).after_failure(failure);
    let log = Log::default();
    host.runtime(agent(script![step]).middleware(Audit(log.clone()))).invoke(go()).await.unwrap();
    assert_eq!(log.take(), [(0, Some(2)), (1, Some(4))]);
}

async fn a_gate_learns_of_an_attempt_that_is_cancelled_or_never_sent(host: Host) {
    let (log, asked) = (Log::default(), Signal::default());
    let runtime = host.runtime(agent(stalling(&asked)).middleware(Audit(log.clone())));
    let mut call = runtime.invoke(go());
    asked.drive(&mut call).await;
    assert_eq!(log.take(), []);
    call.control().cancel();
    call.await.unwrap_err();
    assert_eq!(log.take(), [(0, Some(0))]);

    let error = runtime.invoke(go().budget(Budget::new().llm_calls(0))).await.unwrap_err();
    assert_eq!((error.kind(), log.take()), (InvokeErrorKind::Budget, vec![(0, None)]));
}

async fn a_limit_that_an_agent_has_twice_is_passed_once(host: Host) {
    let limit = ConcurrencyLimit::new(1);
    let runtime = host.runtime(agent(script![done()]).middleware(limit.clone()).middleware(limit));
    assert_eq!(runtime.invoke(go()).await.unwrap().text(), "Done.");
}

struct Door<const IS_OPEN: bool>;

impl<const IS_OPEN: bool> Gate for Door<IS_OPEN> {
    fn enter<'a>(&'a self, _: Attempt<'a>) -> BoxFuture<'a, Result<Pass<'a>, ModelError>> {
        Box::pin(ready(if IS_OPEN { Ok(Pass::new(|_| {})) } else { Err(refusal()) }))
    }

    fn rank(&self) -> Option<u64> {
        Some(1)
    }
}

impl<const IS_OPEN: bool> Middleware for Door<IS_OPEN> {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        next.run_gated(request, self)
    }
}

async fn two_gates_of_no_size_are_both_entered(host: Host) {
    let model = script![done()];
    let agent = agent(model.clone()).middleware(Door::<true>).middleware(Door::<false>);
    let error = host.runtime(agent).invoke(go()).await.unwrap_err();
    assert_eq!((error.kind(), model.requests().len()), (InvokeErrorKind::Model, 0));
}
