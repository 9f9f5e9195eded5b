//! Edits, second tries, reloads and shutdowns: nothing is lost, and no tool runs twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, future};
use http::Response;
use invocant_core::executor::sleep;
use invocant_core::guardrail::{Guardrail, Refusal};
use invocant_core::store::{EntryView, HistoryStore, InMemoryStore, ReadLog, Session};
use invocant_core::{
    Agent, Answer, Executor, Finish, Invocation, ModelError, ModelErrorKind, Reply, Runtime, Tool,
};
use invocant_testing::{ScriptedModel, Simulation, Step};
use invocant_ui::{Body, ChatRequest, Chats, Error, Intent, Protocol};
use serde_json::{Map, Value, json};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

type Posted = Result<Response<Body>, Error>;

/// One replica of a service.
struct Server {
    runtime: Runtime,
    chats: Chats,
    store: Arc<InMemoryStore>,
    refunds: Arc<AtomicUsize>,
}

fn failure() -> Step {
    ModelError::new(ModelErrorKind::Other, "it is down").into()
}

impl Server {
    /// The model of "agent" does what the last message names, and fails once after a refund. Its
    /// guardrail takes a second.
    fn new(simulation: &Simulation, store: Arc<InMemoryStore>, refunds: Arc<AtomicUsize>) -> Self {
        let tries = AtomicUsize::new(0);
        let model = ScriptedModel::from_fn(move |request| {
            match request.messages().iter().rfind(|it| !it.is_note()).unwrap().text() {
                "stall" => Step::stall().after_text("Half"),
                "fail" => failure().after_text("Half"),
                "cut" => Reply::text("Half").with_finish(Finish::Length).into(),
                "decline" => Reply::default().with_finish(Finish::Refused).into(),
                "slow" => Step::from(Reply::text("At last.")).after(MINUTE),
                name @ ("refund" | "scan" | "pay") => {
                    let call = Reply::tool_call(name, "{}").tool_calls().to_vec();
                    Reply::text("Wait.").with_tool_calls(call).into()
                }
                "refunded" if tries.fetch_add(1, SeqCst) == 0 => failure(),
                text => Reply::text(format!("Re {text}")).into(),
            }
        });
        let count = refunds.clone();
        let refund = Tool::new("refund", "Refund", move |_: Map<String, Value>| {
            count.fetch_add(1, SeqCst);
            async { Ok("refunded") }
        });
        let scan = Tool::new("scan", "Scan", |_: Map<String, Value>| async {
            sleep(MINUTE).await;
            Ok("scanned")
        });
        let guardrail = Guardrail::new(async |message| {
            sleep(SECOND).await;
            match message.text() {
                "secret" => Err(Refusal::new("No secrets.")),
                "REFUND" => Ok("refund".into()),
                _ => Ok(message),
            }
        });
        let pay = Tool::new("pay", "Pay", |_: Map<String, Value>| async {
            sleep(SECOND * 10).await;
            Ok("paid")
        });
        let agent =
            Agent::builder("agent", model).tools([refund, scan.idempotent(), pay.needs_approval()]);
        let runtime = Runtime::builder()
            .executor(simulation.executor())
            .history(store.clone())
            .agent(agent.guardrail(guardrail).build().unwrap())
            .agent(Agent::builder("other", says("Other.")).build().unwrap())
            .build()
            .unwrap();
        Self { chats: Chats::new(runtime.clone()).unwrap(), runtime, store, refunds }
    }

    fn replica(&self, simulation: &Simulation) -> Self {
        Self::new(simulation, self.store.clone(), self.refunds.clone())
    }

    async fn post(&self, request: ChatRequest) -> Posted {
        self.chats.send(request, "s", "agent", |invocation| invocation).await
    }

    async fn ask(&self, request: ChatRequest) -> String {
        text(self.post(request).await).await
    }

    async fn messages(&self, protocol: Protocol) -> Vec<Value> {
        serde_json::from_str(&text(self.chats.history(protocol, "s").await).await).unwrap()
    }

    /// Each message's id and text, and any ending.
    async fn history(&self) -> Vec<String> {
        let line = |it: &Value| {
            let words = [&it["id"], &it["content"], &it["metadata"]["ending"]["kind"]];
            Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" ")
        };
        self.messages(Protocol::AgUi).await.iter().map(line).collect()
    }
}

fn start() -> (Simulation, Server) {
    let simulation = Simulation::new(1);
    let server = Server::new(&simulation, Arc::default(), Arc::default());
    (simulation, server)
}

fn says(text: &'static str) -> ScriptedModel {
    ScriptedModel::from_fn(move |_| Reply::text(text))
}

fn ai_sdk(id: &str, text: &str, mut body: Value) -> ChatRequest {
    body["id"] = "chat".into();
    body["messages"] =
        json!([{ "id": id, "role": "user", "parts": [{ "type": "text", "text": text }] }]);
    ChatRequest::parse(Protocol::AiSdk, body.to_string().as_bytes()).unwrap()
}

fn message(id: &str, text: &str) -> ChatRequest {
    ai_sdk(id, text, json!({}))
}

fn edit(id: &str, text: &str) -> ChatRequest {
    ai_sdk(id, text, json!({ "messageId": id }))
}

fn regenerate(id: &str, text: &str) -> ChatRequest {
    ai_sdk(id, text, json!({ "trigger": "regenerate-message" }))
}

/// A run with an id of its own.
fn ag_ui(id: &str, text: &str) -> ChatRequest {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    run(&RUNS.fetch_add(1, SeqCst).to_string(), id, text)
}

fn run(run_id: &str, id: &str, text: &str) -> ChatRequest {
    let body = json!({ "threadId": "chat", "runId": run_id, "messages": [{ "id": id, "role": "user", "content": text }] });
    ChatRequest::parse(Protocol::AgUi, body.to_string().as_bytes()).unwrap()
}

/// What the AI SDK posts for the last of several messages that have had no reply.
fn several(all: &[(&str, &str)]) -> ChatRequest {
    let user = |(id, text): &(&str, &str)| json!({ "id": id, "role": "user", "parts": [{ "type": "text", "text": text }] });
    let body = json!({ "id": "chat", "messages": Vec::from_iter(all.iter().map(user)) });
    ChatRequest::parse(Protocol::AiSdk, body.to_string().as_bytes()).unwrap()
}

fn status(response: Posted) -> u16 {
    response.map_or_else(|error| error.status(), |response| response.status()).as_u16()
}

async fn text(response: Posted) -> String {
    let pieces = response.unwrap().into_body().map(|piece| piece.unwrap().to_vec());
    String::from_utf8(pieces.concat().await).unwrap()
}

#[test]
fn a_regenerate_is_a_new_call_with_its_own_agent_and_model() {
    let (simulation, server) = start();
    simulation.block_on(async {
        let own_model = |invocation: Invocation| invocation.model(says("Own."));
        text(server.chats.send(message("m", "hi"), "s", "agent", own_model).await).await;
        assert_eq!(server.history().await, ["m hi", "m-0 Own."]);
        server.ask(regenerate("m", "hi")).await;
        assert_eq!(server.history().await, ["m hi", "m-0 Re hi"]);
        text(server.chats.send(ag_ui("m", "hi"), "s", "other", |it| it).await).await;
        assert_eq!(server.history().await, ["m hi", "m-0 Other."]);
    });
}

#[test]
fn an_edit_that_a_guardrail_refuses_changes_nothing() {
    let (simulation, server) = start();
    simulation.block_on(async {
        server.ask(message("a", "one")).await;
        server.ask(message("b", "two")).await;
        let before = server.history().await;
        for request in [edit("a", "secret"), ag_ui("a", "secret")] {
            let error = server.post(request).await.unwrap_err();
            assert_eq!((error.status().as_u16(), error.to_string()), (422, "No secrets.".into()));
        }
        assert_eq!(server.history().await, before);
    });
}

#[test]
fn an_edit_whose_request_is_dropped_is_made_whole_or_not_at_all() {
    let (simulation, server) = start();
    simulation.block_on(async {
        server.ask(message("a", "one")).await;
        let _running = server.post(message("b", "stall")).await;
        simulation.executor().sleep(MINUTE).await;
        drop(server.post(edit("a", "new")).now_or_never());
        simulation.executor().sleep(MINUTE).await;
        assert_eq!(server.history().await, ["a new", "a-0 Re new"]);
    });
}

#[test]
fn trying_again_goes_on_from_the_result_of_a_tool_that_has_run() {
    for again in [regenerate, ag_ui] {
        let (simulation, server) = start();
        simulation.block_on(async {
            assert!(server.ask(message("m", "refund")).await.contains("could not answer"));
            // The first resumes the call that failed, and the second replaces its answer.
            for _ in 0..2 {
                assert!(server.ask(again("m", "refund")).await.contains("Re refunded"));
                let turn = ["m refund", "m-0 Wait.", "m-0-0-result refunded", "m-1 Re refunded"];
                assert_eq!(server.history().await, turn);
            }
            assert_eq!(server.refunds.load(SeqCst), 1);
        });
    }
}

#[test]
fn trying_again_in_a_tab_that_is_behind_takes_nothing_back() {
    let (simulation, server) = start();
    let other = server.replica(&simulation);
    simulation.block_on(async {
        server.ask(message("a", "one")).await;
        // This replica cannot know of a message that the other's guardrail is still checking.
        let behind = async {
            simulation.executor().sleep(SECOND / 2).await;
            status(server.post(regenerate("a", "one")).await)
        };
        assert_eq!(future::join(other.ask(message("b", "two")), behind).await.1, 409);
        for again in [regenerate, ag_ui] {
            assert_eq!(server.post(again("a", "one")).await.unwrap_err().status(), 409);
        }
        assert_eq!(server.history().await, ["a one", "a-0 Re one", "b two", "b-0 Re two"]);
    });
}

#[test]
fn a_regenerate_after_steering_stays_in_its_turn() {
    let (simulation, server) = start();
    simulation.block_on(async {
        let running = server.post(message("m", "slow")).await;
        simulation.executor().sleep(2 * SECOND).await;
        server.chats.steer("s", "more").await.unwrap();
        text(running).await;
        let turn = server.history().await[..3].to_vec();
        let id = turn[2].strip_suffix(" more").unwrap();
        for request in [regenerate("m", "slow"), ag_ui(id, "more")] {
            text(server.chats.send(request, "s", "other", |it| it).await).await;
            assert_eq!(server.history().await, [&turn[..], &["m-2 Other.".into()]].concat());
        }
        assert_eq!(status(server.post(ag_ui(id, "secret")).await), 422);
        assert_eq!(server.history().await[..3], turn);
        server.ask(ag_ui(id, "less")).await;
        assert_eq!(server.history().await[2..], [format!("{id} less"), format!("{id}-0 Re less")]);
    });
}

#[test]
fn a_message_that_is_posted_to_two_replicas_is_answered_once() {
    let (simulation, server) = start();
    let other = server.replica(&simulation);
    simulation.block_on(async {
        let (first, second) =
            future::join(server.ask(message("m", "hi")), other.ask(message("m", "hi"))).await;
        assert!(first.contains("Re ") && second.contains("Re "), "{first} {second}");
        assert_eq!(server.history().await, ["m hi", "m-0 Re hi"]);
    });
}

#[test]
fn another_replica_finishes_a_call_that_a_shutdown_has_handed_over() {
    for again in [message, regenerate, ag_ui] {
        let (simulation, server) = start();
        let other = server.replica(&simulation);
        simulation.block_on(async {
            let running = server.post(message("m", "scan")).await;
            assert_eq!(server.runtime.shutdown(5 * SECOND).await.handed_over().len(), 1);
            assert!(text(running).await.contains("shutting down"));
            assert_eq!(other.history().await, ["m scan interrupted", "m-0 Wait."]);
            other.ask(again("m", "scan")).await;
            let turn = ["m scan", "m-0 Wait.", "m-0-0-result scanned", "m-1 Re scanned"];
            assert_eq!(other.history().await, turn);
        });
    }
}

#[test]
fn after_a_reload_each_turn_keeps_its_text_and_its_ending() {
    let stopped_tool = "m-0-0-result stopped before it had a result";
    for (asked, turn, told) in [
        ("stall", &["m stall stopped", "m-0 Half"][..], ["abort", "cancelled"]),
        ("fail", &["m fail model", "m-0 Half"], ["could not answer"; 2]),
        ("cut", &["m cut cut", "m-0 Half"], ["length limit"; 2]),
        ("decline", &["m decline declined"], ["The model declined"; 2]),
        (
            "scan",
            &["m scan stopped", "m-0 Wait.", stopped_tool],
            ["tool-output-error", "cancelled"],
        ),
    ] {
        let (simulation, server) = start();
        simulation.block_on(async {
            let running = server.post(message("m", asked)).await;
            simulation.executor().sleep(5 * SECOND).await;
            server.replica(&simulation).chats.cancel("s").await.unwrap();
            assert!(text(running).await.contains(told[0]), "{asked}");
            assert_eq!(server.history().await, turn);
            assert_eq!(status(server.chats.resume_stream(Protocol::AiSdk, "s", "chat").await), 204);
            let stream = text(server.chats.resume_stream(Protocol::AgUi, "s", "chat").await).await;
            assert!(stream.contains(told[1]), "{stream}");
            assert_eq!(stream.contains("Half"), turn.contains(&"m-0 Half"), "{stream}");
            server.ask(message("n", "next")).await;
            let kept = turn.len().min(2);
            assert_eq!(server.history().await[..kept], turn[..kept]);
            let opening = server.messages(Protocol::AiSdk).await.remove(0);
            assert!(turn[0].ends_with(opening["metadata"]["ending"]["kind"].as_str().unwrap()));
        });
    }
}

#[test]
fn quick_messages_whose_readers_leave_are_all_stored() {
    let (simulation, server) = start();
    simulation.block_on(async {
        let sent = [("a", "slow"), ("b", "slow"), ("c", "hi")];
        for count in 1..=3 {
            drop(server.replica(&simulation).post(several(&sent[..count])).now_or_never());
            simulation.executor().sleep(SECOND / 10).await;
        }
        simulation.executor().sleep(10 * SECOND).await;
        let all = ["a slow stopped", "b slow stopped", "c hi", "c-0 Re hi"];
        assert_eq!(server.history().await, all);
    });
}

#[test]
fn an_edit_does_not_take_back_a_message_that_was_sent_after_it() {
    let (simulation, server) = start();
    simulation.block_on(async {
        server.ask(message("a", "one")).await;
        for request in [message("b", "slow"), edit("a", "new"), message("c", "hi")] {
            drop(server.post(request).now_or_never());
            simulation.executor().sleep(SECOND / 10).await;
        }
        simulation.executor().sleep(10 * SECOND).await;
        assert_eq!(server.history().await, ["a new", "a-0 Re new", "c hi", "c-0 Re hi"]);
    });
}

#[test]
fn each_new_message_of_a_request_enters_unless_it_is_refused() {
    let (simulation, server) = start();
    simulation.block_on(async {
        let request = || several(&[("a", "refund"), ("b", "secret"), ("c", "hi")]);
        let running = server.post(request()).await;
        assert_eq!(server.history().await[..2], ["a refund stopped", "c hi"]);
        assert!(text(running).await.contains("No secrets."));
        server.ask(request()).await;
        assert_eq!(server.history().await, ["a refund stopped", "c hi", "c-0 Re hi"]);
        assert_eq!(server.refunds.load(SeqCst), 0);
    });
}

#[test]
fn the_same_run_of_ag_ui_again_is_a_repeat_however_late() {
    let (simulation, server) = start();
    let other = server.replica(&simulation);
    simulation.block_on(async {
        // The guardrail rewrites this message, and the first reply after the refund fails.
        let runs = [
            ("1", "a", "REFUND"),
            ("2", "a", "refund"),
            ("3", "b", "one"),
            ("4", "b", "two"),
            ("5", "b", "two"),
        ];
        for count in 1..=runs.len() {
            let (run_id, id, text) = runs[count - 1];
            server.ask(run(run_id, id, text)).await;
            let read = || server.store.read_log(ReadLog::new(Session::new("s")));
            let before = read().await.unwrap();
            for (run_id, id, text) in &runs[..count] {
                other.ask(run(run_id, id, text)).await;
            }
            assert_eq!(read().await.unwrap().entries(), before.entries());
        }
        assert_eq!(server.history().await[3..], ["a-1 Re refunded", "b two", "b-0 Re two"]);
        assert_eq!(server.refunds.load(SeqCst), 1);
    });
}

#[test]
fn an_earlier_turn_that_was_edited_can_be_regenerated() {
    let (simulation, server) = start();
    simulation.block_on(async {
        for request in
            [message("a", "one"), edit("a", "new"), message("b", "two"), edit("a", "new")]
        {
            server.ask(request).await;
        }
        assert_eq!(server.history().await, ["a new", "a-0 Re new", "b two", "b-0 Re two"]);
        let named =
            ai_sdk("a", "new", json!({ "trigger": "regenerate-message", "messageId": "a-reply" }));
        text(server.chats.send(named, "s", "other", |it| it).await).await;
        assert_eq!(server.history().await, ["a new", "a-0 Other."]);
    });
}

#[test]
fn a_second_click_on_try_again_does_not_undo_a_stop() {
    let (simulation, server) = start();
    let other = server.replica(&simulation);
    simulation.block_on(async {
        let running = server.post(message("m", "slow")).await;
        other.chats.cancel("s").await.unwrap();
        text(running).await;
        let _both =
            future::join(server.post(regenerate("m", "slow")), other.post(regenerate("m", "slow")))
                .await;
        assert!(other.chats.cancel("s").await.unwrap());
        simulation.executor().sleep(2 * MINUTE).await;
        assert_eq!(server.history().await, ["m slow stopped"]);
    });
}

#[test]
fn a_recovered_call_is_watched_and_stopped_like_any_other() {
    let (simulation, server) = start();
    let (second, third) = (server.replica(&simulation), server.replica(&simulation));
    simulation.block_on(async {
        drop(server.post(message("m", "stall")).await);
        let watched = text(third.chats.resume_stream(Protocol::AiSdk, "s", "chat").await);
        let deploy = async {
            server.runtime.shutdown(SECOND).await;
            let _recovered =
                second.runtime.invoke_async(Invocation::recover("agent").session_id("s"));
            simulation.executor().sleep(5 * SECOND).await;
            assert!(third.chats.cancel("s").await.unwrap());
        };
        let (stream, ()) = future::join(watched, deploy).await;
        assert!(stream.contains("Half") && stream.contains("abort"), "{stream}");
        assert_eq!(third.history().await, ["m stall stopped", "m-0 Half"]);
    });
}

#[test]
fn a_reader_of_a_call_that_nobody_recovers_is_told_so() {
    let (simulation, server) = start();
    let other = server.replica(&simulation);
    simulation.block_on(async {
        drop(server.post(message("m", "stall")).await);
        server.runtime.shutdown(SECOND).await;
        for (replica, told) in [(&server, "shutting down"), (&other, "The server stopped")] {
            assert!(
                text(replica.chats.resume_stream(Protocol::AiSdk, "s", "chat").await)
                    .await
                    .contains(told)
            );
        }
    });
}

#[test]
fn only_whom_the_application_names_may_answer_and_the_log_says_who_did() {
    let (simulation, server) = start();
    simulation.block_on(async {
        server.ask(message("m", "pay")).await;
        let mut reply = server.messages(Protocol::AiSdk).await.remove(1);
        reply["parts"][2]["state"] = "approval-responded".into();
        reply["parts"][2]["approval"]["approved"] = true.into();
        let body = json!({ "id": "chat", "message": reply }).to_string();
        let approval = || ChatRequest::parse(Protocol::AiSdk, body.as_bytes()).unwrap();
        assert_eq!(status(server.post(approval()).await), 403);
        assert_eq!(
            status(
                server.post(approval().answered_by("ada", |request| request.tool() != "pay")).await
            ),
            403
        );

        let mut allowed = approval().answered_by("boss", |_| true);
        assert_eq!(server.chats.intent(&mut allowed, "s").await.unwrap(), Intent::Answer);
        assert!(server.ask(allowed).await.contains("Re paid"));
        let log = server.store.read_log(ReadLog::new(Session::new("s"))).await.unwrap();
        let by = log.entries().iter().filter_map(|entry| match entry.view() {
            EntryView::Answered { answer, .. } => answer.given_by().map(str::to_owned),
            _ => None,
        });
        assert_eq!(Vec::from_iter(by), ["boss"]);
    });
}

#[test]
fn a_request_does_what_its_handler_was_told_or_nothing() {
    let (simulation, server) = start();
    simulation.block_on(async {
        let mut late = ag_ui("m", "other");
        assert_eq!(server.chats.intent(&mut late, "s").await.unwrap(), Intent::Send);
        server.ask(run("first", "m", "hi")).await;
        assert_eq!(status(server.post(late).await), 409);
        for (mut request, intent) in [
            (ag_ui("m", "other"), Intent::Edit),
            (ag_ui("m", "hi"), Intent::Regenerate),
            (run("first", "m", "hi"), Intent::Watch),
        ] {
            assert_eq!(server.chats.intent(&mut request, "s").await.unwrap(), intent);
        }
        assert_eq!(server.history().await, ["m hi", "m-0 Re hi"]);
    });
}

#[test]
fn a_stop_that_names_its_turn_stops_no_other() {
    let (simulation, server) = start();
    simulation.block_on(async {
        server.ask(message("a", "hi")).await;
        let stalled = server.post(message("b", "stall")).await;
        // It knows at once that the turn has ended.
        assert_eq!(
            server.chats.cancel_turn("s", "a").now_or_never().map(Result::ok),
            Some(Some(false))
        );
        assert!(!server.chats.cancel_turn("s", "never sent").await.unwrap());
        assert_eq!(server.chats.cancel_turn("s", "").await.unwrap_err().status(), 400);
        assert!(server.chats.cancel_turn("s", "b").await.unwrap());
        assert!(text(stalled).await.contains(r#""type":"abort""#));

        server.ask(message("c", "slow")).await;
        let again = server.post(regenerate("c", "slow")).await;
        assert!(server.chats.cancel_turn("s", "c").await.unwrap());
        assert!(text(again).await.contains(r#""type":"abort""#));
    });
}

#[test]
fn a_stop_that_overtakes_its_message_stops_that_turn() {
    let (simulation, server) = start();
    let other = server.replica(&simulation);
    simulation.block_on(async {
        let (stop, post) = (other.chats.cancel_turn("s", "m"), server.ask(message("m", "stall")));
        assert!(future::join(stop, post).await.0.unwrap());
        assert_eq!(server.history().await[0], "m stall stopped");
    });
}

#[test]
fn a_new_message_does_not_cut_off_a_tool_that_somebody_has_approved() {
    let (simulation, server) = start();
    simulation.block_on(async {
        server.ask(message("m", "pay")).await;
        let log = server.store.read(Session::new("s")).await.unwrap();
        let approval = Invocation::resume("agent").answer(log.pending()[0].id(), Answer::approve());
        let _call = server.runtime.invoke_async(approval.session_id("s"));
        simulation.executor().sleep(SECOND).await;
        server.ask(several(&[("m", "pay"), ("n", "Any news?")])).await;
        let messages = server.store.read(Session::new("s")).await.unwrap();
        let texts = Vec::from_iter(messages.messages().iter().map(|it| it.text()));
        assert_eq!((texts[2], *texts.last().unwrap()), ("paid", "Re Any news?"));
    });
}

#[test]
fn another_tabs_message_waits_through_a_deploy_and_gets_its_own_answer() {
    let (simulation, old) = start();
    let new = old.replica(&simulation);
    simulation.block_on(async {
        old.post(message("m", "slow")).await.unwrap();
        let recovering = new.runtime.keep_recovering(|_, call| future::ready(Some(call)));
        let both = future::join(new.ask(message("n", "And?")), old.runtime.shutdown(SECOND * 5));
        let answered = future::select(Box::pin(recovering), Box::pin(both)).await;
        let future::Either::Right(((answer, _), _)) = answered else { panic!("it never answered") };
        assert!(answer.contains("Re And?"), "{answer}");
        assert_eq!(new.history().await, ["m slow", "m-0 At last.", "n And?", "n-0 Re And?"]);
    });
}
