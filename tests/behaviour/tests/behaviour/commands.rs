//! What a second click, tab or replica does to a session. Each invocation has a runtime of its own.

use invocant::guardrail::{Guardrail, Refusal};
use invocant::middleware::Window;
use invocant::store::{Ending, EntryView, HistoryStore, InMemoryStore, ReadLog, Session};
use invocant::tool::ToolAnnotations;

use crate::long_sessions::answering;
use crate::prelude::*;

everywhere!(
    a_call_that_never_began_is_sent_again_and_not_resumed,
    a_late_repeat_of_what_was_edited_is_a_conflict,
    an_answer_that_never_fitted_its_schema_can_be_tried_again,
    a_repeat_leaves_a_conversation_whole_and_names_its_call,
    a_message_with_no_id_is_known_by_its_calls,
    a_double_click_does_not_undo_a_stop_while_another_request_waits,
    a_regenerate_keeps_a_result_that_came_early,
    an_edit_neither_loses_a_follow_up_nor_brings_one_back,
    a_message_that_meets_a_waiting_call_is_handed_back,
    trying_again_drops_neither_hooks_nor_the_budget,
    an_entry_point_that_is_a_command_takes_no_other,
    an_edit_meets_the_guardrails_of_the_agent_that_takes_it,
    one_message_id_on_two_runtimes_runs_its_tool_once,
    a_repeat_gives_its_own_calls_result_however_late,
    a_repeat_of_a_call_that_failed_gives_its_kind_and_runs_nothing,
    a_second_recovery_leaves_a_stopped_call_ended,
    a_recovery_cannot_lift_a_budget,
    a_blank_message_does_not_undo_a_stop,
    a_regenerate_is_a_new_call_that_keeps_the_tool_results,
    a_regenerate_with_a_key_happens_once,
    a_refused_or_dropped_edit_changes_nothing,
    an_edit_hides_what_followed_and_says_which_tools_ran_there,
    an_edit_from_before_a_cut_makes_the_cut_void,
    trying_again_goes_on_from_a_tools_result,
    a_tab_that_is_behind_changes_nothing,
    the_log_keeps_each_ending_and_the_text_that_had_streamed,
    a_follow_up_waits_with_a_suspended_call,
    data_and_who_answered_are_stored,
    an_old_answer_is_known_after_a_cut,
    what_is_read_from_a_cut_starts_with_the_user,
    a_long_text_that_is_resumed_after_a_cut_has_all_its_parts,
    ids_names_and_data_are_taken_up_to_their_limits,
    a_command_with_parts_that_do_not_fit_changes_nothing,
    an_edit_may_keep_its_id_and_is_a_repeat_only_with_the_same_text_and_request,
    a_regenerate_that_an_edit_took_back_does_not_happen_again,
    trying_again_happens_once_for_each_request_id,
    failures_are_no_deaths_and_a_repeat_goes_on_with_a_retry_that_was_killed,
    a_call_that_has_crashed_is_no_longer_abandoned,
    a_repeat_gives_its_result_after_a_compaction,
    a_regenerate_after_steering_still_answers_the_calls_message,
    a_regenerate_keeps_a_note_and_a_denial,
    an_edit_repeats_no_earlier_note_and_takes_back_its_messages_note_and_steering,
    a_copy_of_a_session_goes_on_only_if_no_tool_call_is_open,
    a_refused_compaction_leaves_a_dropped_call_to_be_recovered,
    a_stop_withdraws_the_requests_and_leaves_the_other_tools_to_a_retry,
    a_stop_also_withdraws_the_requests_of_a_call_that_waits_live,
    a_stop_for_another_try_and_an_answer_to_nothing_leave_a_call_waiting,
);
on_executors!(another_replica_finishes_what_a_shutdown_hands_over);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Count {
    n: u8,
}

/// The session `s` of a store that many runtimes share.
struct Replicas {
    host: Host,
    store: InMemoryStore,
    agent: Agent,
}

impl Replicas {
    fn new(host: &Host, agent: AgentBuilder) -> Self {
        Self { host: host.clone(), store: InMemoryStore::new(), agent: agent.build().unwrap() }
    }

    fn runtime(&self) -> Runtime {
        self.host.builder().agent(self.agent.clone()).history(self.store.clone()).build().unwrap()
    }

    fn call(&self, invocation: Invocation) -> InvokeFuture {
        self.runtime().invoke(invocation.session_id("s"))
    }

    async fn refusal(&self, invocation: Invocation) -> InvokeErrorKind {
        let before = self.log().await.next_position();
        let kind = self.call(invocation).await.unwrap_err().kind();
        assert_eq!(self.log().await.next_position(), before, "{kind:?} changed the log");
        kind
    }

    /// Leaves a call abandoned in its tool `stuck`.
    async fn kill(&self, invocation: Invocation, started: &Signal) {
        started.drive(&mut self.call(invocation)).await;
    }

    async fn log(&self) -> invocant::store::Log {
        self.store.read_log(ReadLog::new(Session::new("s"))).await.unwrap()
    }

    async fn texts(&self) -> Vec<String> {
        Vec::from_iter(texts(&self.log().await.into_conversation()).into_iter().map(str::to_owned))
    }
}

fn say(id: &str, text: &str) -> Invocation {
    Invocation::new("agent", text).client_message_id(id)
}

fn refund(runs: &Log<String>) -> Tool {
    tool("refund", runs, |runs| async move {
        yield_now().await;
        runs.push("refund");
        Ok("Refunded.".to_owned())
    })
}

/// Gives each request the next step, whatever its conversation holds.
pub fn one_by_one(steps: impl IntoIterator<Item = Step>) -> ScriptedModel {
    let steps = std::sync::Mutex::new(Vec::from_iter(steps).into_iter());
    ScriptedModel::from_fn(move |_| steps.lock().unwrap().next().unwrap()).recording()
}

macro_rules! in_order {
    ($($step:expr),*) => { one_by_one([$(Step::from($step)),*]) };
}

/// Answers with the number of its request.
fn counting() -> ScriptedModel {
    let count = std::sync::atomic::AtomicU32::new(1);
    let next = move || count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    ScriptedModel::from_fn(move |_| Reply::text(format!("Reply {}.", next()))).recording()
}

/// Talks until the session has been cut several times.
async fn go_far(replicas: &Replicas) {
    for number in 0..30 {
        replicas.call(crate::long_sessions::say(number)).await.unwrap();
    }
}

async fn one_message_id_on_two_runtimes_runs_its_tool_once(host: Host) {
    let runs = Log::default();
    let replicas = Replicas::new(&host, calling(refund(&runs)));
    let (one, other) = join(replicas.call(say("m", "Go.")), replicas.call(say("m", "Go."))).await;
    let (one, other) = (one.unwrap(), other.unwrap());
    assert_eq!((one.text(), other.text(), runs.take().len()), ("Done.", "Done.", 1));
    assert_eq!(one.metrics().llm_calls() + other.metrics().llm_calls(), 2);
    assert_eq!(replicas.texts().await, ["Go.", "", "Refunded.", "Done."]);
    assert_eq!(replicas.refusal(say("m", "Stop.")).await, InvokeErrorKind::Conflict);
}

async fn a_repeat_gives_its_own_calls_result_however_late(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()).middleware(Window::new(1000)));
    replicas.call(say("m", "Go.")).await.unwrap();
    go_far(&replicas).await;
    let before = replicas.log().await.next_position();
    assert_eq!(replicas.call(say("m", "Go.")).await.unwrap().text(), "Reply 1.");
    assert_eq!(replicas.log().await.next_position(), before);
    assert_eq!(replicas.refusal(say("m", "Stop.")).await, InvokeErrorKind::Conflict);
}

async fn a_repeat_of_a_call_that_failed_gives_its_kind_and_runs_nothing(host: Host) {
    let replicas = Replicas::new(&host, agent(in_order![refusal(), done()]));
    let error = replicas.call(say("m", "Go.")).await.unwrap_err();
    assert_eq!(replicas.refusal(say("m", "Go.")).await, InvokeErrorKind::Model);
    replicas.runtime().invoke(error.resume()).await.unwrap();
    assert_eq!(replicas.call(say("m", "Go.")).await.unwrap().text(), "Done.");
}

async fn a_second_recovery_leaves_a_stopped_call_ended(host: Host) {
    let (started, asked) = (Signal::default(), Signal::default());
    let replicas = Replicas::new(&host, calling(stuck(&started)));
    replicas.kill(go(), &started).await;
    let mut first = replicas.call(Invocation::recover("agent").model(stalling(&asked)));
    asked.drive(&mut first).await;
    first.control().cancel();
    let (first, second) = join(first, replicas.call(Invocation::recover("agent"))).await;
    assert_eq!(first.unwrap_err().kind(), InvokeErrorKind::Cancelled);
    assert_eq!(second.unwrap_err().kind(), InvokeErrorKind::Conflict);
    assert_eq!(replicas.texts().await, ["Go.", "", INTERRUPTED]);
}

async fn a_recovery_cannot_lift_a_budget(host: Host) {
    let started = Signal::default();
    let replicas = Replicas::new(&host, calling(stuck(&started)));
    replicas.kill(go().budget(Budget::new().llm_calls(1)), &started).await;
    let recover = || Invocation::recover("agent").budget(Budget::new().llm_calls(9));
    assert_eq!(replicas.call(recover()).await.unwrap_err().kind(), InvokeErrorKind::Budget);
    assert_eq!(replicas.refusal(recover()).await, InvokeErrorKind::Conflict);
    assert_eq!(replicas.call(Invocation::resume("agent")).await.unwrap().text(), "Done.");
}

async fn a_blank_message_does_not_undo_a_stop(host: Host) {
    let started = Signal::default();
    let replicas = Replicas::new(&host, calling(stuck(&started)));
    let mut call = replicas.call(go());
    started.drive(&mut call).await;
    call.control().cancel();
    call.await.unwrap_err();
    for blank in ["", " ", "\n\t", "\u{a0}"] {
        let kind = replicas.refusal(Invocation::new("agent", blank)).await;
        assert_eq!(kind, InvokeErrorKind::InvalidInput);
    }
}

async fn a_regenerate_is_a_new_call_that_keeps_the_tool_results(host: Host) {
    for thread in Thread::both(&host) {
        let runs = Log::default();
        let first = agent(in_order![refusal()]).tool(refund(&runs)).build().unwrap();
        let other = Agent::builder("other", answering("From the other.")).build().unwrap();
        let agents = [&first, &other];
        thread.call(&agents, go().model(in_order![calls(&["refund"]), done()])).await.unwrap();
        let output = thread.call(&agents, Invocation::regenerate("other")).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "Refunded.", "From the other."]);
        assert_eq!((output.agent_id(), runs.take().len()), ("other", 1));
    }
}

async fn a_regenerate_with_a_key_happens_once(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()));
    replicas.call(say("m", "Go.")).await.unwrap();
    let again = |key| Invocation::regenerate("agent").client_message_id(key).for_call("m");
    for (key, text) in [("one", "Reply 2."), ("one", "Reply 2."), ("two", "Reply 3.")] {
        assert_eq!(replicas.call(again(key)).await.unwrap().text(), text);
    }
    assert_eq!(replicas.refusal(again("one")).await, InvokeErrorKind::Conflict);
    assert_eq!(replicas.call(say("m", "Go.")).await.unwrap().text(), "Reply 3.");
    assert_eq!(replicas.texts().await, ["Go.", "Reply 3."]);
}

async fn a_refused_or_dropped_edit_changes_nothing(host: Host) {
    let checks = Signal::default();
    let signal = checks.clone();
    let guardrail = Guardrail::new(move |message: Content| {
        let signal = signal.clone();
        async move {
            match message.text() {
                "Rude." => Err(Refusal::new("be polite")),
                "Slow." => {
                    signal.set();
                    pending().await
                }
                _ => Ok(message),
            }
        }
    });
    let replicas = Replicas::new(&host, agent(counting()).guardrail(guardrail));
    replicas.call(say("m", "Go.")).await.unwrap();
    assert_eq!(replicas.refusal(say("e", "Rude.").replacing("m")).await, InvokeErrorKind::Refused);
    assert_eq!(replicas.refusal(say("e", "Hi.").replacing("x")).await, InvokeErrorKind::Conflict);
    checks.drive(&mut replicas.call(say("e", "Slow.").replacing("m"))).await;
    assert_eq!(replicas.texts().await, ["Go.", "Reply 1."]);
}

async fn an_edit_hides_what_followed_and_says_which_tools_ran_there(host: Host) {
    let model = in_order![done(), calls(&["refund", "look"]), done(), done(), Reply::text("Anew.")];
    let tools = [
        refund(&Log::default()),
        named("look").with_annotations(ToolAnnotations::new().with_read_only(true)),
    ];
    let replicas = Replicas::new(&host, agent(model.clone()).tools(tools));
    for (id, text) in [("1", "Hello."), ("2", "Refund 7."), ("3", "Thanks.")] {
        replicas.call(say(id, text)).await.unwrap();
    }
    for _ in 0..2 {
        let output = replicas.call(say("4", "Refund 8.").replacing("2")).await.unwrap();
        assert_eq!(output.text(), "Anew.");
    }
    let requests = model.requests();
    let sent = Vec::from_iter(requests[4].messages().iter().map(Message::text));
    assert_eq!((&sent[..3], sent.len()), (&["Hello.", "Done.", "Refund 8."][..], 4));
    assert!(sent[3].ends_with("has not been undone: refund."), "{}", sent[3]);
    let log = replicas.log().await;
    assert!(log.entries().iter().any(|entry| entry.encode().contains("Refund 7.")));
    assert_eq!(replicas.refusal(say("3", "Thanks.")).await, InvokeErrorKind::Conflict);
}

async fn an_edit_from_before_a_cut_makes_the_cut_void(host: Host) {
    let model = counting();
    let replicas = Replicas::new(&host, agent(model.clone()).middleware(Window::new(1000)));
    for id in ["1", "2"] {
        replicas.call(say(id, id)).await.unwrap();
    }
    go_far(&replicas).await;
    replicas.call(say("3", "3").replacing("2")).await.unwrap();
    replicas.call(say("4", "4")).await.unwrap();
    let last = model.requests().pop().unwrap();
    let sent = Vec::from_iter(last.messages().iter().map(Message::text));
    assert_eq!(sent, ["1", "Reply 1.", "3", "Reply 33.", "4"]);
}

async fn trying_again_goes_on_from_a_tools_result(host: Host) {
    for thread in Thread::both(&host) {
        let runs = Log::default();
        let model = in_order![calls(&["refund"]), refusal(), done()];
        let agent = agent(model).tool(refund(&runs)).build().unwrap();
        let error = thread.call(&[&agent], go()).await.unwrap_err();
        let output = thread.runtime(&[&agent]).invoke(error.resume()).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "", "Refunded.", "Done."]);
        assert_eq!(runs.take().len(), 1);
    }
}

async fn a_tab_that_is_behind_changes_nothing(host: Host) {
    let replicas = Replicas::new(&host, agent(in_order![refusal(), refusal()]));
    let old = replicas.call(say("1", "Go.")).await.unwrap_err();
    replicas.call(say("2", "Other.")).await.unwrap_err();
    let edit = say("3", "Hi.").replacing("1").for_call("1");
    for stale in [old.resume(), Invocation::regenerate("agent").for_call("1"), edit] {
        assert_eq!(replicas.refusal(stale).await, InvokeErrorKind::Conflict);
    }
}

async fn another_replica_finishes_what_a_shutdown_hands_over(host: Host) {
    let started = Signal::default();
    let replicas = Replicas::new(&host, calling(stuck(&started)));
    let runtime = replicas.runtime();
    let handle = runtime.invoke_async(go().session_id("s"));
    started.wait().await;
    let report = runtime.shutdown(Duration::from_millis(1)).await;
    assert_eq!((report.handed_over(), report.cancelled()), (&[handle.call_id()][..], &[][..]));
    assert_eq!(handle.await.unwrap_err().kind(), InvokeErrorKind::ShuttingDown);
    let output = replicas.call(Invocation::recover("agent")).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", INTERRUPTED, "Done."]);
}

async fn the_log_keeps_each_ending_and_the_text_that_had_streamed(host: Host) {
    let model = in_order![done(), refusal(), Step::stall().after_text("So far")];
    let replicas = Replicas::new(&host, agent(model));
    replicas.call(go()).await.unwrap();
    replicas.call(go()).await.unwrap_err();
    let mut stream = replicas.runtime().invoke_stream(go().session_id("s"));
    let pieces = stream.by_ref().filter(|event| ready(type_of(event) == "text"));
    assert_eq!(pieces.take(2).count().await, 2);
    stream.control().cancel();
    stream.output().await.unwrap_err();
    let log = replicas.log().await;
    let endings = log.entries().iter().filter_map(|entry| match entry.view() {
        EntryView::Ended { ending, text, .. } => Some((ending, text)),
        _ => None,
    });
    let failed = Ending::Failed(InvokeErrorKind::Model);
    let expected = [(Ending::Completed, ""), (failed, ""), (Ending::Cancelled, "So far")];
    assert_eq!(Vec::from_iter(endings), expected);
    assert_eq!(replicas.texts().await, ["Go.", "Done.", "Go.", "Go."]);
}

async fn a_follow_up_waits_with_a_suspended_call(host: Host) {
    for thread in Thread::both(&host) {
        let model = in_order![calls(&["a"]), done(), Reply::text("That too.")];
        let agent = agent(model).tool(named("a").needs_approval()).build().unwrap();
        let call = thread.runtime(&[&agent]).invoke(thread.join(go()));
        call.control().follow_up("And this.").unwrap();
        let error = thread.keep(call.await).unwrap_err();
        assert_eq!(error.undelivered(), []);
        let answer = Invocation::resume("agent").answer(error.pending()[0].id(), Answer::approve());
        let output = thread.call(&[&agent], answer).await.unwrap();
        assert_eq!(
            texts(output.conversation()),
            ["Go.", "", "a", "Done.", "And this.", "That too."]
        );
    }
}

async fn data_and_who_answered_are_stored(host: Host) {
    let replicas = Replicas::new(&host, calling(named("a").needs_approval()));
    let too_large = go().data(json!("x".repeat(70_000)));
    assert_eq!(replicas.refusal(too_large).await, InvokeErrorKind::InvalidInput);
    let error = replicas.call(go().data(json!({"user": 7}))).await.unwrap_err();
    let answer = error.resume().answer(error.pending()[0].id(), Answer::approve().by("ada"));
    replicas.call(answer).await.unwrap();
    let log = replicas.log().await;
    let given_by = log.entries().iter().find_map(|entry| match entry.view() {
        EntryView::Answered { answer, .. } => answer.given_by().map(str::to_owned),
        _ => None,
    });
    assert_eq!(given_by.as_deref(), Some("ada"));
    assert_eq!(log.into_conversation().last_call().unwrap().data(), Some(json!({"user": 7})));
}

async fn an_old_answer_is_known_after_a_cut(host: Host) {
    let model = ScriptedModel::from_fn(|request| match request.messages().len() {
        1 if request.messages()[0].text() == "Go." => calls(&["a"]),
        _ => done(),
    });
    let agent = agent(model).tool(named("a").needs_approval()).middleware(Window::new(1000));
    let replicas = Replicas::new(&host, agent);
    let error = replicas.call(go()).await.unwrap_err();
    let answer = |answer| Invocation::resume("agent").answer(error.pending()[0].id(), answer);
    replicas.call(answer(Answer::approve())).await.unwrap();
    go_far(&replicas).await;
    for (given, why) in
        [(Answer::approve(), "has had that answer"), (Answer::deny(""), "first one wins")]
    {
        let error = replicas.call(answer(given)).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}

async fn what_is_read_from_a_cut_starts_with_the_user(host: Host) {
    let model = ScriptedModel::from_fn(|request| match request.messages().last().unwrap().text() {
        "Go." | "a" => calls(&["a"]).with_text("step ".repeat(80)),
        _ => done(),
    });
    let agent = agent(model).tool(named("a").polling()).max_turns(30).middleware(Window::new(1000));
    let replicas = Replicas::new(&host, agent);
    replicas.call(go()).await.unwrap_err();
    let conversation = replicas.call(say("m", "Stop.")).await.unwrap().into_conversation();
    assert_eq!((conversation.is_whole(), texts(&conversation)[0]), (false, "Go."));
    invocant::testing::check_conversation(&conversation).unwrap();
}

async fn a_long_text_that_is_resumed_after_a_cut_has_all_its_parts(host: Host) {
    let parts = Vec::from_iter((0..4).map(|number| format!("{number} ").repeat(500)));
    let cut_off =
        parts.iter().map(|part| Step::from(Reply::text(part).with_finish(Finish::Length)));
    let model = one_by_one(cut_off.chain([refusal().into(), done().into()]));
    let replicas = Replicas::new(&host, agent(model).middleware(Window::new(700)));
    let error = replicas.runtime().invoke_generate(go().session_id("s")).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Model);
    let output = replicas.runtime().invoke_generate(error.resume()).await.unwrap();
    assert_eq!(output.text(), parts.concat() + "Done.");
}

async fn a_repeat_leaves_a_conversation_whole_and_names_its_call(host: Host) {
    let runtime = host.runtime(agent(in_order![Reply::text(r#"{"n":1}"#), done()]));
    let first = runtime.invoke_structured::<Count>(say("1", "Count.")).await.unwrap();
    let second = runtime.invoke(say("2", "Go.").conversation(first.conversation().clone()));
    let mut conversation = second.await.unwrap().into_conversation();
    conversation.push(Message::user("Next."));
    let again = say("1", "Count.").conversation(conversation.clone());
    let again = runtime.invoke_structured::<Count>(again).await.unwrap();
    assert_eq!((again.value().n, again.call_id()), (1, first.call_id()));
    assert_eq!(texts(again.conversation()), texts(&conversation));
    let last = runtime.invoke(say("2", "Go.").conversation(conversation)).await.unwrap();
    assert_eq!(last.text(), "Done.");
}

async fn a_message_with_no_id_is_known_by_its_calls(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()).middleware(Window::new(1000)));
    let id = replicas.call(go()).await.unwrap().call_id().to_string();
    go_far(&replicas).await;
    assert_eq!(replicas.call(say(&id, "Go.")).await.unwrap().text(), "Reply 1.");
}

async fn a_double_click_does_not_undo_a_stop_while_another_request_waits(host: Host) {
    let started = Signal::default();
    let tools = [stuck(&started).idempotent().needs_approval(), named("b").needs_approval()];
    let replicas = Replicas::new(&host, agent(in_order![calls(&["stuck", "b"])]).tools(tools));
    let error = replicas.call(go()).await.unwrap_err();
    let click = || error.resume().answer(error.pending()[0].id(), Answer::approve());
    let mut first = replicas.call(click());
    started.drive(&mut first).await;
    first.control().cancel();
    first.await.unwrap_err();
    assert_eq!(replicas.refusal(click()).await, InvokeErrorKind::Suspended);
}

async fn a_regenerate_keeps_a_result_that_came_early(host: Host) {
    let tools = [named("ask").needs_approval(), refund(&Log::default())];
    let model = in_order![calls(&["ask", "refund"]), done()];
    let replicas = Replicas::new(&host, agent(model).tools(tools));
    replicas.call(go()).await.unwrap_err();
    replicas.call(Invocation::regenerate("agent")).await.unwrap();
    assert_eq!(replicas.texts().await, ["Go.", "", NOT_RUN, "Refunded.", "Done."]);
}

async fn an_edit_neither_loses_a_follow_up_nor_brings_one_back(host: Host) {
    for is_delivered in [false, true] {
        let model =
            ScriptedModel::from_fn(|request| match request.messages().last().unwrap().text() {
                "Go." => calls(&["a"]),
                _ => done(),
            });
        let model = model.recording();
        let replicas = Replicas::new(&host, agent(model.clone()).tool(named("a").needs_approval()));
        let call = replicas.call(say("1", "Go."));
        call.control().follow_up("And this.").unwrap();
        let error = call.await.unwrap_err();
        if is_delivered {
            let denial = say("2", "No.").answer(error.pending()[0].id(), Answer::deny("no"));
            replicas.call(denial).await.unwrap();
        }
        let edit = say("3", "Other.").replacing(if is_delivered { "2" } else { "1" });
        replicas.call(edit).await.unwrap();
        let requests = model.requests();
        let asked =
            requests.iter().filter(|it| it.messages().last().unwrap().text() == "And this.");
        assert_eq!(asked.count(), 1);
    }
}

async fn a_message_that_meets_a_waiting_call_is_handed_back(host: Host) {
    let replicas = Replicas::new(&host, calling(named("a").needs_approval()));
    replicas.call(say("1", "Go.")).await.unwrap_err();
    assert_eq!(replicas.call(say("1", "Go.")).await.unwrap_err().unsaved(), []);
    let error = replicas.call(say("2", "And?")).await.unwrap_err();
    assert_eq!(error.unsaved(), [Message::user("And?")]);
    replicas
        .call(say("2", "And?").answer(error.pending()[0].id(), Answer::approve()))
        .await
        .unwrap();
    assert_eq!(replicas.texts().await, ["Go.", "", "a", "And?", "Done."]);
    assert_eq!(replicas.refusal(say("1", "Go.")).await, InvokeErrorKind::Cancelled);
}

async fn trying_again_drops_neither_hooks_nor_the_budget(host: Host) {
    let replicas =
        Replicas::new(&host, agent(in_order![refusal(), calls(&["a"]), done()]).tool(named("a")));
    let guarded = InvokeContext::builder().hooks([logging_hook(&Log::default(), "hook")]).build();
    let call = go().context(guarded.clone()).budget(Budget::new().llm_calls(1));
    let error = replicas.call(call).await.unwrap_err();
    assert_eq!(replicas.refusal(error.resume()).await, InvokeErrorKind::InvalidInput);
    let again = || replicas.call(error.resume().context(guarded.clone()));
    assert_eq!(again().await.unwrap_err().kind(), InvokeErrorKind::Budget);
    for _ in 0..2 {
        assert_eq!(again().await.unwrap().text(), "Done.");
    }
}

async fn an_entry_point_that_is_a_command_takes_no_other(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()));
    replicas.call(say("1", "Go.")).await.unwrap();
    let (edit, turn) =
        (say("2", "Hi.").replacing("1"), invocant::engine::Turn::new("a queue", "job"));
    let error = replicas.runtime().invoke_turn(edit.session_id("s"), turn).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::InvalidInput);
    assert_eq!(replicas.texts().await, ["Go.", "Reply 1."]);
}

async fn an_edit_meets_the_guardrails_of_the_agent_that_takes_it(host: Host) {
    let strict = Guardrail::new(|message: Content| async move {
        if message.text() == "Rude." { Err(Refusal::new("be polite")) } else { Ok(message) }
    });
    let strict = agent(counting()).guardrail(strict).build().unwrap();
    let lax = Agent::builder("lax", counting()).build().unwrap();
    for thread in Thread::both(&host) {
        let agents = [&strict, &lax];
        thread.call(&agents, say("1", "Go.")).await.unwrap();
        thread.call(&agents, Invocation::new("lax", "Go.").client_message_id("2")).await.unwrap();
        let edit = Invocation::new("lax", "Rude.").replacing("2").resume_agent(true);
        assert_eq!(thread.call(&agents, edit).await.unwrap_err().kind(), InvokeErrorKind::Refused);
    }
}

async fn a_call_that_never_began_is_sent_again_and_not_resumed(host: Host) {
    for thread in Thread::both(&host) {
        let agent = agent(in_order![refusal(), done()]).build().unwrap();
        thread.call(&[&agent], say("1", "One.")).await.unwrap_err();
        let cancelled = CancellationToken::new();
        cancelled.cancel();
        let call = say("2", "Two.").cancellation_token(cancelled);
        let error = thread.call(&[&agent], call).await.unwrap_err();
        let resumed = thread.runtime(&[&agent]).invoke(error.resume()).await;
        assert_eq!(resumed.unwrap_err().kind(), InvokeErrorKind::Conflict);
        let output = thread.call(&[&agent], say("2", "Two.")).await.unwrap();
        assert_eq!(texts(output.conversation()), ["One.", "Two.", "Done."]);
    }
}

async fn a_late_repeat_of_what_was_edited_is_a_conflict(host: Host) {
    for thread in Thread::both(&host) {
        let agent = agent(counting()).build().unwrap();
        for call in [say("0", "Hi."), say("1", "One."), say("2", "Two.").replacing("1")] {
            thread.call(&[&agent], call).await.unwrap();
        }
        thread.call(&[&agent], say("3", "Three.").replacing("0")).await.unwrap();
        let error = thread.call(&[&agent], say("1", "One.")).await.unwrap_err();
        assert_eq!(error.kind(), InvokeErrorKind::Conflict);
    }
}

async fn an_answer_that_never_fitted_its_schema_can_be_tried_again(host: Host) {
    let model = in_order![done(), done(), done(), Reply::text(r#"{"n":1}"#)];
    let runtime = host.runtime(agent(model));
    let error = runtime.invoke_structured::<Count>(go()).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::InvalidOutput);
    assert_eq!(runtime.invoke_structured::<Count>(error.resume()).await.unwrap().value().n, 1);
}

async fn ids_names_and_data_are_taken_up_to_their_limits(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()));
    let text = |bytes| "x".repeat(bytes);
    // The quotes of a JSON string count towards the limit.
    let sized = |over: usize| {
        let (id, data) = (text(1024 + over), json!(text(64 * 1024 - 2 + over)));
        [go().client_message_id(&id), go().request_id(&id), go().data(data)]
    };
    let deep = (0..128).fold(json!(0), |inner, _| json!([inner]));
    for call in sized(1).into_iter().chain([go().client_message_id(""), go().data(deep)]) {
        assert_eq!(replicas.refusal(call).await, InvokeErrorKind::InvalidInput);
    }
    for call in sized(0) {
        replicas.call(call).await.unwrap();
    }

    let replicas = Replicas::new(&host, calling(named("a").needs_approval()));
    let error = replicas.call(go()).await.unwrap_err();
    let by = |name| error.resume().answer(error.pending()[0].id(), Answer::approve().by(name));
    assert_eq!(replicas.refusal(by(text(1025))).await, InvokeErrorKind::InvalidInput);
    assert_eq!(replicas.call(by(text(1024))).await.unwrap().text(), "Done.");
}

async fn a_command_with_parts_that_do_not_fit_changes_nothing(host: Host) {
    use InvokeErrorKind::{Conflict, InvalidInput};
    let replicas = Replicas::new(&host, calling(named("a").needs_approval()));
    let error = replicas.call(say("1", "Go.")).await.unwrap_err();
    let approving = |call: Invocation| call.answer(error.pending()[0].id(), Answer::approve());
    for (call, kind) in [
        (say("2", " ").replacing("1"), InvalidInput),
        (approving(say("2", "Hi.").replacing("1")), InvalidInput),
        (approving(say("2", "Hi.").for_call("0")), Conflict),
        (approving(Invocation::resume("agent").for_call("0")), Conflict),
    ] {
        assert_eq!(replicas.refusal(call).await, kind);
    }
    let clash = replicas.call(say("1", "Other.")).await.unwrap_err();
    assert_eq!((clash.kind(), clash.unsaved()), (Conflict, &[Message::user("Other.")][..]));

    replicas.call(approving(error.resume())).await.unwrap();
    let compaction = approving(Invocation::new("agent", "")).session_id("s");
    let error = replicas.runtime().compact(compaction).await.unwrap_err();
    assert!(error.to_string().contains("no answers"), "{error}");
}

async fn an_edit_may_keep_its_id_and_is_a_repeat_only_with_the_same_text_and_request(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()));
    for id in ["0", "1"] {
        replicas.call(say(id, "Go.").request_id("a")).await.unwrap();
    }
    for (text, request, reply) in
        [("Go.", "a", 3), ("Go.", "a", 3), ("Go.", "b", 4), ("Other.", "b", 5)]
    {
        let output = replicas.call(say("1", text).replacing("1").request_id(request)).await;
        assert_eq!(output.unwrap().text(), format!("Reply {reply}."));
    }
    assert_eq!(replicas.refusal(say("0", "Hi.").replacing("1")).await, InvokeErrorKind::Conflict);
}

async fn a_regenerate_that_an_edit_took_back_does_not_happen_again(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()));
    let again = || Invocation::regenerate("agent").client_message_id("key");
    for call in [say("1", "One."), again(), say("2", "Two.").replacing("1")] {
        replicas.call(call).await.unwrap();
    }
    assert_eq!(replicas.refusal(again()).await, InvokeErrorKind::Conflict);
}

async fn trying_again_happens_once_for_each_request_id(host: Host) {
    let replicas = Replicas::new(&host, agent(in_order![refusal(), refusal(), done()]));
    let error = replicas.call(go()).await.unwrap_err();
    replicas.call(error.resume().request_id("a")).await.unwrap_err();
    assert_eq!(replicas.refusal(error.resume().request_id("a")).await, InvokeErrorKind::Model);
    assert_eq!(replicas.call(error.resume().request_id("b")).await.unwrap().text(), "Done.");
}

async fn failures_are_no_deaths_and_a_repeat_goes_on_with_a_retry_that_was_killed(host: Host) {
    for last in [Invocation::recover("agent"), say("m", "Go.")] {
        let (replicas, asked) = (Replicas::new(&host, agent(counting())), Signal::default());
        let error = replicas.call(say("m", "Go.").model(script![refusal()])).await.unwrap_err();
        replicas.call(error.resume().model(script![refusal()])).await.unwrap_err();
        replicas.kill(error.resume().model(stalling(&asked)), &asked).await;
        assert_eq!(replicas.call(last.model(script![done()])).await.unwrap().text(), "Done.");
    }
}

async fn a_call_that_has_crashed_is_no_longer_abandoned(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()));
    let recover = || Invocation::recover("agent");
    for call in [say("m", "Go."), recover(), recover()] {
        let asked = Signal::default();
        replicas.kill(call.model(stalling(&asked)), &asked).await;
    }
    assert_eq!(replicas.call(recover()).await.unwrap_err().kind(), InvokeErrorKind::Crashed);
    assert_eq!(replicas.refusal(recover()).await, InvokeErrorKind::Conflict);
    assert_eq!(replicas.refusal(say("m", "Go.")).await, InvokeErrorKind::Crashed);
}

async fn a_repeat_gives_its_result_after_a_compaction(host: Host) {
    let summarize = middleware::Summarize::new(answering("A summary."), 100_000);
    let model = ScriptedModel::from_fn(|_| Reply::text("Done. ".repeat(100)));
    let replicas = Replicas::new(&host, agent(model).middleware(summarize));
    for id in ["1", "2", "3"] {
        replicas.call(say(id, "Go.")).await.unwrap();
    }
    replicas.runtime().compact(Invocation::new("agent", "").session_id("s")).await.unwrap();
    let before = replicas.log().await.next_position();
    assert!(replicas.call(say("3", "Go.")).await.unwrap().text().starts_with("Done."));
    assert_eq!(replicas.log().await.next_position(), before);
}

async fn a_regenerate_after_steering_still_answers_the_calls_message(host: Host) {
    let (replicas, asked) = (Replicas::new(&host, agent(counting())), Signal::default());
    let mut call = replicas.call(say("m", "Go.").model(stalling(&asked)));
    call.control().steer("Left.").unwrap();
    asked.drive(&mut call).await;
    drop(call);
    replicas.call(Invocation::regenerate("agent")).await.unwrap();
    assert_eq!(replicas.call(say("m", "Go.")).await.unwrap().text(), "Reply 1.");
}

async fn a_regenerate_keeps_a_note_and_a_denial(host: Host) {
    let replicas = Replicas::new(&host, agent(counting()));
    replicas.call(go().note("Noon.")).await.unwrap();
    replicas.call(Invocation::regenerate("agent")).await.unwrap();
    assert_eq!(replicas.texts().await, ["Go.", "Noon.", "Reply 2."]);

    let model = in_order![calls(&["a", "a"]), done()];
    let replicas = Replicas::new(&host, agent(model).tool(named("a").needs_approval()));
    let error = replicas.call(go()).await.unwrap_err();
    let denial = error.resume().answer(error.pending()[1].id(), Answer::deny("no"));
    replicas.call(denial).await.unwrap_err();
    replicas.call(Invocation::regenerate("agent")).await.unwrap();
    assert_eq!(replicas.texts().await, ["Go.", "", NOT_RUN, "denied: no", "Done."]);
}

async fn an_edit_repeats_no_earlier_note_and_takes_back_its_messages_note_and_steering(host: Host) {
    let model = in_order![done(), done(), calls(&["a"]), done(), done()];
    let read_only = ToolAnnotations::new().with_read_only(true);
    let tool = named("a").with_annotations(read_only).needs_approval();
    let replicas = Replicas::new(&host, agent(model).tool(tool));
    let session = replicas.runtime().session("s");
    replicas.call(say("1", "One.")).await.unwrap();
    session.note("Paid.").await.unwrap();
    replicas.call(say("2", "Two.")).await.unwrap();
    let error = replicas.call(say("3", "Three.").note("Noon.")).await.unwrap_err();
    session.steer("Left.").await.unwrap();
    replicas.call(error.resume().answer(error.pending()[0].id(), Answer::approve())).await.unwrap();
    replicas.call(say("4", "Four.").replacing("3")).await.unwrap();
    assert_eq!(
        replicas.texts().await,
        ["One.", "Done.", "Two.", "Paid.", "Done.", "Four.", "Done."]
    );
}

async fn a_copy_of_a_session_goes_on_only_if_no_tool_call_is_open(host: Host) {
    let model = in_order![calls(&["a"]), done(), done()];
    let replicas = Replicas::new(&host, agent(model).tool(named("a").needs_approval()));
    let on = |copy: &Conversation| replicas.runtime().invoke(go().conversation(copy.clone()));
    let error = replicas.call(go()).await.unwrap_err();
    assert_eq!(on(error.conversation()).await.unwrap_err().kind(), InvokeErrorKind::InvalidInput);
    let approval = error.resume().answer(error.pending()[0].id(), Answer::approve());
    let output = replicas.call(approval).await.unwrap();
    assert_eq!(on(output.conversation()).await.unwrap().text(), "Done.");
}

async fn a_refused_compaction_leaves_a_dropped_call_to_be_recovered(host: Host) {
    let started = Signal::default();
    let replicas = Replicas::new(&host, calling(stuck(&started)));
    replicas.kill(go(), &started).await;
    let error = replicas.runtime().compact(Invocation::new("agent", "").session_id("s")).await;
    assert!(error.unwrap_err().to_string().contains("resume it first"));
    assert_eq!(replicas.call(Invocation::recover("agent")).await.unwrap().text(), "Done.");
}

async fn a_stop_withdraws_the_requests_and_leaves_the_other_tools_to_a_retry(host: Host) {
    let tools = [named("a").needs_approval(), named("last").sequential()];
    let replicas = Replicas::new(&host, agent(script![calls(&["a", "last"]), done()]).tools(tools));
    let error = replicas.call(go()).await.unwrap_err();
    assert!(replicas.runtime().session("s").cancel().await.unwrap());
    let output = replicas.call(error.resume()).await.unwrap();
    assert_eq!(results(output.conversation()), [NOT_RUN, "last"]);
}

async fn a_stop_also_withdraws_the_requests_of_a_call_that_waits_live(host: Host) {
    let replicas = Replicas::new(&host, calling(named("a").needs_approval()));
    let call = go().session_id("s").wait_for_answers(SECOND * 600);
    let mut stream = replicas.runtime().invoke_stream(call);
    let id = crate::live_answers::next_request(&mut stream).await;
    assert!(replicas.runtime().session("s").cancel().await.unwrap());
    let late = stream.output().await.unwrap_err().resume().answer(id, Answer::approve());
    assert_eq!(replicas.refusal(late).await, InvokeErrorKind::InvalidAnswer);
}

async fn a_stop_for_another_try_and_an_answer_to_nothing_leave_a_call_waiting(host: Host) {
    let replicas = Replicas::new(&host, calling(named("a").needs_approval()));
    let error = replicas.call(go()).await.unwrap_err();
    let id = replicas.log().await.into_conversation().last_call().unwrap().id();
    // Only a race leaves such items behind, so they are posted in their stored form.
    for item in [
        json!({"item": "cancel", "call": {"id": id, "retries": 1}}),
        json!({"item": "answer", "call": {"id": id}, "id": "gone", "answer": {"approve": true}}),
    ] {
        let item = item.to_string();
        let post = store::inbox::Post::new(Session::new("s"), &item).with_wakes(true);
        replicas.store.abilities().inbox().unwrap().post(post).await.unwrap();
    }
    let approval = error.resume().answer(error.pending()[0].id(), Answer::approve());
    assert_eq!(results(replicas.call(approval).await.unwrap().conversation()), ["a"]);
}
