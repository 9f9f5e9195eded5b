//! Checks on what enters a call, and on what the model writes.

use invocant::guardrail::{Guardrail, Refusal};
use invocant::middleware::{Fallback, Middleware, NextModel, RewriteText};
use invocant::store::{HistoryStore, InMemoryStore, Session};

use crate::prelude::*;

everywhere!(
    the_text_of_every_answer_is_checked_before_it_is_stored,
    a_refused_message_reaches_no_model_no_store_and_no_later_turn,
    a_rewritten_message_is_the_only_one_that_is_kept,
    refused_steering_comes_back_and_the_call_goes_on,
    a_message_that_was_being_checked_stays_out_of_a_cancelled_call,
    a_guardrail_stays_on_after_a_handoff_and_runs_once,
    a_card_number_shows_nowhere_however_it_is_split,
    text_that_a_failed_attempt_held_back_is_not_shown,
    a_refused_reply_is_withdrawn_and_not_sent_elsewhere,
);

const CARD: &str = "4111 1111 1111 1111";

fn no_secrets() -> Guardrail {
    Guardrail::new(|message| async move {
        match message.text().contains("secret") {
            true => Err(Refusal::new("No secrets.")),
            false => Ok(message),
        }
    })
}

fn hide_cards() -> RewriteText {
    RewriteText::new(|text| text.replace(CARD, "[card]"))
        .hold_while(|character| character.is_ascii_digit() || character == ' ')
}

fn stored(host: &Host, agent: AgentBuilder) -> (Runtime, Arc<InMemoryStore>) {
    let store = Arc::new(InMemoryStore::new());
    (host.builder().agent(agent.build().unwrap()).history(store.clone()).build().unwrap(), store)
}

fn say(text: &str) -> Invocation {
    Invocation::new("agent", text).session_id("s")
}

async fn a_refused_message_reaches_no_model_no_store_and_no_later_turn(host: Host) {
    let (runtime, store) = stored(&host, agent(script![done()]).guardrail(no_secrets()));
    let error = runtime.invoke(say("A secret.")).await.unwrap_err();
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (InvokeErrorKind::Refused, "refused: No secrets.")
    );
    assert_eq!(error.refusal(), Some(&Refusal::new("No secrets.")));
    assert!(error.conversation().messages().is_empty() && error.unsaved().is_empty());
    assert_eq!(error.metrics().llm_calls(), 0);
    runtime.invoke(say("Hello.")).await.unwrap();
    assert_eq!(texts(&store.read(Session::new("s")).await.unwrap()), ["Hello.", "Done."]);
}

async fn a_rewritten_message_is_the_only_one_that_is_kept(host: Host) {
    let hide = Guardrail::new(|message| ready(Ok(message.text().replace("secret", "").into())));
    let agent = agent(script![done(), done()]).guardrail(hide).guardrail(no_secrets());
    let (runtime, store) = stored(&host, agent);
    let call = runtime.invoke(say("One secret."));
    call.control().follow_up("Two secret.").unwrap();
    call.await.unwrap();
    // Nothing is left of this one, which must not read as a blank message that resumes.
    assert_eq!(runtime.invoke(say("secret")).await.unwrap_err().kind(), InvokeErrorKind::Refused);
    let saved = store.read(Session::new("s")).await.unwrap();
    assert_eq!(texts(&saved), ["One .", "Done.", "Two .", "Done."]);
}

async fn refused_steering_comes_back_and_the_call_goes_on(host: Host) {
    let mut stream =
        host.runtime(agent(script![done()]).guardrail(no_secrets())).invoke_stream(go());
    stream.steer("A secret.").unwrap();
    stream.steer("Be brief.").unwrap();
    stream.follow_up("Another secret.").unwrap();
    let types: Vec<_> = stream.by_ref().map(|event| type_of(&event)).collect().await;
    assert_eq!(types, ["refused", "delivered", "text", "model_reply", "refused", "end"]);
    let output = stream.output().await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "Be brief.", "Done."]);
    assert_eq!(output.undelivered(), ["A secret.".into(), "Another secret.".into()]);
}

async fn a_message_that_was_being_checked_stays_out_of_a_cancelled_call(host: Host) {
    for first in ["Slow.", "Go."] {
        let checking = Signal::default();
        let signal = checking.clone();
        let slow = Guardrail::new(move |message| {
            let signal = signal.clone();
            async move {
                if message.text() == "Slow." {
                    signal.set();
                    pending::<()>().await;
                }
                Ok(message)
            }
        });
        let mut call = host.runtime(agent(script![done()]).guardrail(slow)).invoke(say(first));
        call.control().steer("Slow.").unwrap();
        checking.drive(&mut call).await;
        call.control().steer("Later.").unwrap();
        call.control().cancel();
        let error = call.await.unwrap_err();
        assert!(!texts(error.conversation()).contains(&"Slow."));
        assert_eq!(error.undelivered(), ["Slow.".into(), "Later.".into()]);
        assert_eq!(error.unsaved().len(), usize::from(first == "Slow."));
    }
}

async fn a_guardrail_stays_on_after_a_handoff_and_runs_once(host: Host) {
    let mark = Guardrail::new(|message| ready(Ok(format!("{}!", message.text()).into())));
    let model = ScriptedModel::from_fn(|_| done());
    let second = Agent::builder("second", model).guardrail(mark.clone()).build().unwrap();
    let first = agent(script![calls(&["transfer_to_second"])]).handoff(second);
    let (runtime, _) = stored(&host, first.guardrail(mark).guardrail(no_secrets()));
    let call = runtime.invoke(say("Go").enable_handoff(true));
    call.control().follow_up("A secret").unwrap();
    call.control().follow_up("More").unwrap();
    let output = call.await.unwrap();
    assert!(texts(output.conversation()).ends_with(&["Done.", "More!", "Done."]));
    let error = runtime.invoke(say("A secret").resume_agent(true)).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Refused);
}

/// Streams reasoning, text and arguments that each have the card, in pieces of this many bytes.
struct Leaks(usize);

impl Model for Leaks {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            if request.messages().len() > 1 {
                return Ok(done());
            }
            let (text, arguments) =
                (format!("It is {CARD}, or {CARD}"), format!(r#"{{"n":["{CARD}"]}}"#));
            let pieces = |text: &str| {
                Vec::from_iter(
                    text.as_bytes()
                        .chunks(self.0)
                        .map(|it| String::from_utf8_lossy(it).into_owned()),
                )
            };
            for piece in pieces(&text) {
                request.stream_reasoning(&piece).await;
            }
            for piece in pieces(&text) {
                request.stream_text(&piece).await;
            }
            for piece in pieces(&arguments) {
                request.stream_tool_arguments(0, "c", "a", &piece).await;
            }
            let reply =
                Reply::text(&text).with_reasoning(&text).with_opaque(Opaque::new("p", &text));
            Ok(reply.with_tool_call(ToolCall::new("c", "a", &arguments)))
        })
    }
}

async fn a_card_number_shows_nowhere_however_it_is_split(host: Host) {
    for size in 1..30 {
        let outer =
            RewriteText::new(|text| text.replace("It", "That")).hold_while(char::is_alphabetic);
        let agent = agent(Leaks(size)).middleware(outer).middleware(hide_cards());
        let (runtime, store) = stored(&host, agent);
        let stream = runtime.invoke_stream(say("Go.").partial_events(true));
        let events: Vec<Value> = stream.map(|event| json!(event)).collect().await;
        let pieces = |kind: &str| {
            Vec::from_iter(
                events.iter().filter(|it| it["type"] == kind).flat_map(|it| it["text"].as_str()),
            )
        };
        assert_eq!(pieces("reasoning").concat(), "That is [card], or [card]");
        assert_eq!(pieces("text").concat(), "That is [card], or [card]Done.");
        assert!(
            pieces("text").len() > 2
                && pieces("discard").is_empty()
                && pieces("tool_arguments").is_empty()
        );
        let saved = json!(store.read(Session::new("s")).await.unwrap());
        assert!(!format!("{} {saved}", json!(events)).contains("1111 "), "{events:?} {saved}");
    }
}

async fn text_that_a_failed_attempt_held_back_is_not_shown(host: Host) {
    let failure = overloaded().with_retry_after(Duration::ZERO);
    let step = Step::from(Reply::text("No card."))
        .after_failure(Step::from(failure).after_text("4111 11"));
    let stream = host.runtime(agent(script![step]).middleware(hide_cards())).invoke_stream(go());
    let events: Vec<Value> = stream.map(|event| json!(event)).collect().await;
    let pieces = events.iter().filter(|it| it["type"] == "text").flat_map(|it| it["text"].as_str());
    assert_eq!(String::from_iter(pieces), "No card.");
}

struct RefusesAll;

impl Middleware for RefusesAll {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move { next.run(request).await.and(Err(Refusal::new("Not that.").into())) })
    }
}

async fn a_refused_reply_is_withdrawn_and_not_sent_elsewhere(host: Host) {
    let agent =
        agent(script![done()]).middleware(Fallback::new(script![done()])).middleware(RefusesAll);
    let mut stream = host.runtime(agent).invoke_stream(go());
    let types: Vec<_> = stream.by_ref().map(|event| type_of(&event)).collect().await;
    assert_eq!(types, ["text", "discard", "end"]);
    let error = stream.output().await.unwrap_err();
    assert_eq!((error.kind(), error.text()), (InvokeErrorKind::Refused, ""));
    assert_eq!(error.to_string(), "refused: Not that.");
}

#[test]
fn opaque_data_goes_only_with_the_reasoning_that_it_was_made_for() {
    let reply = done().with_opaque(Opaque::new("p", "signed")).with_reasoning("Old.");
    assert_eq!(reply.clone().with_reasoning("Old.").opaque("p"), Some("signed"));
    assert_eq!(reply.with_reasoning("New.").opaque("p"), None);
}

fn no_keys() -> Guardrail {
    Guardrail::new(|message| async move {
        let text = format!("<user>{}</user>", message.text().replace("sk-1", "[key]"));
        if text.contains("sk-2") {
            Err(Refusal::new("No keys."))
        } else {
            Ok(message.with_text(text))
        }
    })
}

/// The JSON of the conversation after `answer`, and whether the request still waits.
async fn after(runtime: &Runtime, answer: Answer) -> (String, bool) {
    let waiting = runtime.invoke(go()).await.unwrap_err();
    let resume = Invocation::resume("agent").conversation(waiting.conversation().clone());
    match runtime.invoke(resume.answer(waiting.pending()[0].id(), answer)).await {
        Ok(output) => (json!(output.conversation()).to_string(), false),
        Err(error) => {
            assert_eq!(
                (error.kind(), error.pending()),
                (InvokeErrorKind::Refused, waiting.pending())
            );
            (json!(error.conversation()).to_string(), true)
        }
    }
}

async fn the_text_of_every_answer_is_checked_before_it_is_stored(host: Host) {
    let asking = || calling(named("a").needs_approval()).guardrail(no_keys());
    let call_child = Reply::tool_call("agent", r#"{"input":"Go."}"#);
    let parent = agent(script![call_child, done()]).tool(asking().build().unwrap().as_tool());
    for runtime in [host.runtime(asking()), host.runtime(parent)] {
        for (answer, stored, waits) in [
            (Answer::deny("sk-1"), "[key]", false),
            (Answer::result("sk-1"), "[key]", false),
            (Answer::error("sk-1"), "[key]", false),
            (Answer::deny("sk-2"), "the reason cannot be shown", false),
            (Answer::error("sk-2"), "the reason cannot be shown", false),
            (Answer::result("sk-2"), "", true),
            (Answer::approve_with(r#"{"key":"sk-1"}"#), "", true),
            (Answer::approve_with(r#"{"key":"\u0073k-2"}"#), "", true),
            (Answer::approve_with(r#"{ "order": 8 }"#), "order", false),
        ] {
            let (json, still_waits) = after(&runtime, answer).await;
            assert!(json.contains(stored) && !json.contains("k-"), "{json}");
            assert_eq!(still_waits, waits, "{json}");
        }
    }
}
