//! Reaching a session's call from another runtime, through the store's inbox.

use invocant::guardrail::{Guardrail, Refusal};
use invocant::session::SessionErrorKind;
use invocant::store::{FindSessions, HistoryStore, InMemoryStore, Session, SessionStatus};

use crate::durable_children::delegate;
use crate::live_answers::next_request;
use crate::prelude::*;
use crate::refunds::{approve, asking, billing, refund, refund_of, resume, waiting};
use crate::stores::stored;

everywhere!(
    a_follow_up_is_read_back_with_the_bytes_of_its_file,
    a_steer_with_a_key_is_a_repeat_also_once_the_next_call_has_begun,
    an_answer_that_a_stopped_call_never_took_can_be_given_again,
    an_answer_meets_the_guardrails_of_a_child_in_a_toolset,
    a_cancel_stops_the_call_and_its_child_and_never_the_next_one,
    a_cancel_ends_a_call_that_nobody_holds,
    messages_meet_the_guardrails_and_enter_once_also_after_a_kill,
    a_message_that_its_call_never_takes_is_read_back_once,
    an_answer_reaches_a_call_that_waits_whichever_way_it_is_sent,
    an_answer_makes_a_suspended_call_recoverable,
    a_note_enters_once_at_the_next_request,
    deleting_a_session_stops_its_child,
    an_edit_names_a_steering_message_by_its_position,
    what_cannot_be_reached_says_why,
    an_accepted_approval_holds_though_a_message_comes_before_recovery,
    an_approval_that_comes_after_a_cancel_pays_nothing,
    a_call_can_be_stopped_again_after_an_undo,
    a_stop_after_an_undo_is_no_repeat_and_finds_no_call,
    an_edit_keeps_the_notes_of_the_inbox,
    an_answer_for_a_child_needs_the_agent_that_has_its_guardrails,
);

/// Two runtimes over one store.
pub fn replicas(host: &Host, agent: AgentBuilder) -> (Runtime, Runtime, InMemoryStore) {
    let (agent, store) = (agent.build().unwrap(), InMemoryStore::new());
    (stored(host, store.clone(), &agent), stored(host, store.clone(), &agent), store)
}

/// The idempotent tool `gate`, which sets `started` and then waits for `open`.
pub fn gate(started: &Signal, open: &Signal) -> Tool {
    let run = |(started, open): (Signal, Signal)| async move {
        started.set();
        open.wait().map(|()| Ok("open".to_owned())).await
    };
    tool("gate", &(started.clone(), open.clone()), run).idempotent()
}

fn over_a_gate(started: &Signal, open: &Signal) -> AgentBuilder {
    let child =
        Agent::builder("child", script![calls(&["gate"]), done()]).tool(gate(started, open));
    agent(script![asking([delegate("child")]), done()]).tool(child.build().unwrap().as_tool())
}

async fn status(store: &InMemoryStore) -> SessionStatus {
    store.find(FindSessions::one(Session::new("s"))).await.unwrap()[0].status()
}

async fn a_cancel_stops_the_call_and_its_child_and_never_the_next_one(host: Host) {
    let (started, open) = (Signal::default(), Signal::default());
    let (here, there, _) = replicas(&host, over_a_gate(&started, &open));
    let mut call = here.invoke(go().session_id("s").client_message_id("m1"));
    started.drive(&mut call).await;
    assert!(!there.session("s").for_call("m0").cancel().await.unwrap());
    assert!(there.session("s").for_call("m1").cancel().await.unwrap());
    assert_eq!(call.await.unwrap_err().kind(), InvokeErrorKind::Cancelled);

    assert!(!there.session("s").cancel().await.unwrap());
    open.set();
    assert_eq!(here.invoke(resume().session_id("s")).await.unwrap().text(), "Done.");
}

async fn a_cancel_ends_a_call_that_nobody_holds(host: Host) {
    let paid = Log::default();
    let (here, there, store) = replicas(&host, billing(asking([refund_of(80)]), &paid));
    let call = here.invoke(go().session_id("s"));
    call.control().follow_up("Then this.").unwrap();
    let id = &waiting(call.await)[0];
    assert!(there.session("s").cancel().await.unwrap());
    assert_eq!(status(&store).await, SessionStatus::Idle);
    assert_eq!(there.session("s").take_undelivered().await.unwrap(), ["Then this.".into()]);

    let late = here.invoke(approve(id).session_id("s")).await.unwrap_err();
    assert_eq!(late.kind(), InvokeErrorKind::InvalidAnswer);
    let output = here.invoke(go().session_id("s")).await.unwrap();
    assert_eq!((results(output.conversation()), paid.take()), (vec![NOT_RUN], vec![]));
}

async fn messages_meet_the_guardrails_and_enter_once_also_after_a_kill(host: Host) {
    let (started, open) = (Signal::default(), Signal::default());
    let polite = Guardrail::new(|it: Content| {
        ready(if it.text().contains("sk-") {
            Err(Refusal::new("No keys."))
        } else {
            Ok(format!("{}!", it.text()).into())
        })
    });
    let top =
        agent(script![calls(&["gate"]), done(), Reply::text("Again.")]).tool(gate(&started, &open));
    let (here, there, _) = replicas(&host, top.guardrail(polite));
    let (mut call, session) = (here.invoke(go().session_id("s")), there.session("s"));
    started.drive(&mut call).await;
    session.follow_up("Later").await.unwrap();
    for _ in 0..2 {
        session.steer("Now").key("k").await.unwrap();
    }
    assert_eq!(session.steer("sk-1").await.unwrap_err().refusal().unwrap().reason(), "No keys.");
    assert!(session.take_undelivered().await.unwrap().is_empty());
    drop(call);

    open.set();
    let output = there.invoke(Invocation::recover("agent").session_id("s")).await.unwrap();
    assert_eq!(
        texts(output.conversation()),
        ["Go.!", "", "open", "Now!", "Done.", "Later!", "Again."]
    );
    session.steer("Now").key("k").await.unwrap();
    assert_eq!(session.steer("Late").await.unwrap_err().kind(), SessionErrorKind::NoCall);
    assert!(session.take_undelivered().await.unwrap().is_empty());
}

async fn a_message_that_its_call_never_takes_is_read_back_once(host: Host) {
    let (started, open) = (Signal::default(), Signal::default());
    let (here, there, _) = replicas(&host, over_a_gate(&started, &open));
    let (mut call, session) = (here.invoke(go().session_id("s")), there.session("s"));
    started.drive(&mut call).await;
    session.steer("Now.").await.unwrap();
    session.cancel().await.unwrap();
    assert!(call.await.unwrap_err().undelivered().is_empty());
    open.set();
    let output = here.invoke(resume().session_id("s")).await.unwrap();
    assert!(!texts(output.conversation()).contains(&"Now."));
    assert_eq!(session.take_undelivered().await.unwrap(), ["Now.".into()]);
    assert!(session.take_undelivered().await.unwrap().is_empty());
}

async fn an_answer_reaches_a_call_that_waits_whichever_way_it_is_sent(host: Host) {
    for by_invocation in [false, true] {
        let paid = Log::default();
        let (here, there, store) = replicas(&host, billing(asking([refund_of(80)]), &paid));
        let (asked, session) = (Signal::default(), there.session("s"));
        let is_asked = asked.clone();
        let call = go().session_id("s").wait_for_answers(SECOND * 600);
        let mut call = here.invoke(
            call.on_event(move |event| _ = (type_of(event) == "request").then(|| is_asked.set())),
        );
        asked.drive(&mut call).await;
        let id = store.read(Session::new("s")).await.unwrap().pending()[0].id().to_owned();
        let answer = async {
            if by_invocation {
                assert_eq!(
                    there.invoke(approve(&id).session_id("s")).await.unwrap().text(),
                    "Done."
                );
            }
            session.answer(&id, Answer::approve()).await.unwrap();
            assert_eq!(
                session.answer(&id, Answer::deny("no")).await.unwrap_err().kind(),
                SessionErrorKind::Invalid
            );
        };
        assert_eq!((join(call, answer).await.0.unwrap().text(), paid.take()), ("Done.", vec![80]));
    }
}

async fn an_answer_makes_a_suspended_call_recoverable(host: Host) {
    let paid = Log::default();
    let (here, there, store) = replicas(&host, billing(asking([refund_of(80)]), &paid));
    let id = &waiting(here.invoke(go().session_id("s")).await)[0];
    let recoverable = async || store.find(FindSessions::new(9).recoverable()).await.unwrap().len();
    assert_eq!(recoverable().await, 0);
    there.session("s").answer(id, Answer::approve().by("grace")).await.unwrap();
    assert_eq!(recoverable().await, 1);
    let other =
        here.invoke(resume().session_id("s").answer(id, Answer::deny("no"))).await.unwrap_err();
    assert_eq!((other.kind(), recoverable().await), (InvokeErrorKind::InvalidAnswer, 1));
    here.invoke(Invocation::recover("agent").session_id("s")).await.unwrap();
    assert_eq!((paid.take(), recoverable().await), (vec![80], 0));
}

async fn a_note_enters_once_at_the_next_request(host: Host) {
    let (here, there, _) = replicas(&host, agent(script![done(), done(), done()]));
    let note = || there.session("s").note("It is paid.").key("refund-7");
    assert_eq!(note().await.unwrap_err().kind(), SessionErrorKind::NoCall);
    let mut last = None;
    for _ in 0..3 {
        last = here.invoke(go().session_id("s")).await.ok();
        note().await.unwrap();
    }
    let conversation = last.unwrap().into_conversation();
    assert_eq!(
        texts(&conversation),
        ["Go.", "Done.", "Go.", "It is paid.", "Done.", "Go.", "Done."]
    );
    assert!(conversation.messages()[3].is_note());
}

async fn deleting_a_session_stops_its_child(host: Host) {
    let started = Signal::default();
    let (here, _, store) = replicas(&host, over_a_gate(&started, &Signal::default()));
    let mut call = here.invoke(go().session_id("s"));
    started.drive(&mut call).await;
    store.delete(Session::new("s")).await.unwrap();
    assert!(call.await.unwrap_err().to_string().contains("the session was deleted"));
    assert!(store.read(Session::new("s")).await.unwrap().messages().is_empty());
}

async fn an_edit_names_a_steering_message_by_its_position(host: Host) {
    let (here, _, store) = replicas(&host, agent(script![done(), done()]));
    let call = here.invoke(go().session_id("s"));
    call.control().follow_up("Wrong.").unwrap();
    call.await.unwrap();
    let entries =
        store.read_entries(store::ReadEntries::last(Session::new("s"), 99)).await.unwrap();
    let at = |text| {
        entries
            .iter()
            .find(|(_, it)| it.as_message().is_some_and(|it| it.text() == text))
            .unwrap()
            .0
    };
    let edit = |text| {
        here.invoke(Invocation::new("agent", "Right.").session_id("s").replacing_entry(at(text)))
    };
    assert_eq!(edit("Done.").await.unwrap_err().kind(), InvokeErrorKind::Conflict);
    assert_eq!(
        texts(edit("Wrong.").await.unwrap().conversation()),
        ["Go.", "Done.", "Right.", "Done."]
    );
}

async fn what_cannot_be_reached_says_why(host: Host) {
    let without_store = host.runtime(agent(script![done()])).session("s").cancel().await;
    assert_eq!(without_store.unwrap_err().kind(), SessionErrorKind::Unsupported);

    let (here, _, _) = replicas(&host, billing(asking([refund_of(80)]), &Log::default()));
    here.invoke_turn(go().session_id("s"), engine::Turn::new("a queue", "job")).await.unwrap();
    assert_eq!(here.session("s").steer("Now.").await.unwrap_err().kind(), SessionErrorKind::Engine);
    assert!(here.session("s").cancel().await.unwrap());
    let late = here.invoke_turn(go().session_id("s"), engine::Turn::new("a queue", "job")).await;
    assert_eq!(late.unwrap_err().kind(), InvokeErrorKind::Cancelled);

    let guarded = billing(asking([refund_of(80)]), &Log::default())
        .guardrail(Guardrail::new(|it| ready(Ok(it))));
    let guarded = guarded.build().unwrap();
    waiting(here.invoke(Invocation::new(&guarded, "Go.").session_id("t")).await);
    assert_eq!(
        here.session("t").steer("Now.").await.unwrap_err().kind(),
        SessionErrorKind::UnknownAgent
    );
    here.session("t").agent(guarded).steer("Now.").await.unwrap();
}

async fn an_accepted_approval_holds_though_a_message_comes_before_recovery(host: Host) {
    let paid = Log::default();
    let (here, there, _) = replicas(&host, billing(asking([refund_of(80)]), &paid));
    let id = &waiting(here.invoke(go().session_id("s")).await)[0];
    there.session("s").answer(id, Answer::approve()).await.unwrap();
    here.invoke(go().session_id("s")).await.unwrap();
    assert_eq!(paid.take(), [80]);
}

async fn an_approval_that_comes_after_a_cancel_pays_nothing(host: Host) {
    let (paid, asked) = (Log::default(), Signal::default());
    let (here, there, store) = replicas(&host, billing(asking([refund_of(80)]), &paid));
    let is_asked = asked.clone();
    let call = go().session_id("s").wait_for_answers(SECOND * 600);
    let mut call = here.invoke(
        call.on_event(move |event| _ = (type_of(event) == "request").then(|| is_asked.set())),
    );
    asked.drive(&mut call).await;
    let id = store.read(Session::new("s")).await.unwrap().pending()[0].id().to_owned();
    // The holder is never polled again, like a process that has died with its lease still good.
    assert!(there.session("s").cancel().await.unwrap());
    there.session("s").answer(&id, Answer::approve()).await.unwrap();
    drop(call);
    let output = there.invoke(resume().session_id("s")).await.unwrap();
    assert_eq!((results(output.conversation()), paid.take()), (vec![NOT_RUN], vec![]));
}

async fn a_call_can_be_stopped_again_after_an_undo(host: Host) {
    let stalls = [Signal::default(), Signal::default()];
    let signals = stalls.clone();
    let model = ScriptedModel::from_fn(move |request| {
        if request.messages().len() == 1 {
            return calls(&["a"]).into();
        }
        signals.iter().find(|it| !it.is_set()).unwrap().set();
        Step::stall()
    });
    let (started, open) = (Signal::default(), Signal::default());
    let waits = tool("a", &(started.clone(), open.clone()), |(started, open)| async move {
        started.set();
        open.wait().map(|()| Ok(String::new())).await
    });
    let (here, there, store) = replicas(&host, agent(model).tool(waits));
    let mut call = here.invoke(go().session_id("s"));
    started.drive(&mut call).await;
    call.control().steer("Now.").unwrap();
    open.set();
    for stall in &stalls {
        stall.drive(&mut call).await;
        assert!(there.session("s").cancel().await.unwrap());
        assert_eq!(call.await.unwrap_err().kind(), InvokeErrorKind::Cancelled);
        store.undo(Session::new("s")).await.unwrap();
        call = here.invoke(resume().session_id("s"));
    }
}

async fn a_stop_after_an_undo_is_no_repeat_and_finds_no_call(host: Host) {
    let (started, open) = (Signal::default(), Signal::default());
    let top = agent(script![calls(&["gate"]), asking([refund_of(80)])]).tool(gate(&started, &open));
    let (here, there, store) = replicas(&host, top.tool(refund(&Log::default()).needs_approval()));
    let mut call = here.invoke(go().session_id("s"));
    started.drive(&mut call).await;
    call.control().steer("Now.").unwrap();
    open.set();
    waiting(call.await);
    assert!(there.session("s").cancel().await.unwrap());
    store.undo(Session::new("s")).await.unwrap();
    assert_eq!(status(&store).await, SessionStatus::Idle);
    assert!(!there.session("s").cancel().await.unwrap());
}

async fn an_edit_keeps_the_notes_of_the_inbox(host: Host) {
    let (here, there, _) = replicas(&host, agent(script![done(), done()]));
    let say = |text| Invocation::new("agent", text).session_id("s").client_message_id(text);
    here.invoke(go().session_id("s")).await.unwrap();
    there.session("s").note("It is paid.").await.unwrap();
    here.invoke(say("One.")).await.unwrap();
    for (old, new) in [("One.", "Two."), ("Two.", "Three.")] {
        let output = here.invoke(say(new).replacing(old)).await.unwrap();
        assert_eq!(texts(output.conversation()), ["Go.", "Done.", new, "It is paid.", "Done."]);
    }
}

async fn an_answer_for_a_child_needs_the_agent_that_has_its_guardrails(host: Host) {
    let child = billing(asking([refund_of(80)]), &Log::default()).guardrail(Guardrail::new(
        |it: Content| {
            ready(if it.text().contains("sk-") { Err(Refusal::new("No keys.")) } else { Ok(it) })
        },
    ));
    let top = Agent::builder("top", script![asking([delegate("agent")]), done()]);
    let top = top.tool(child.build().unwrap().as_tool()).build().unwrap();
    let (here, _, _) = replicas(&host, agent(script![done()]));
    let id = &waiting(here.invoke(Invocation::new(&top, "Go.").session_id("s")).await)[0];
    let unchecked = here.session("s").answer(id, Answer::deny("sk-1")).await.unwrap_err();
    assert_eq!(unchecked.kind(), SessionErrorKind::UnknownAgent);
    here.session("s").agent(top.clone()).answer(id, Answer::deny("sk-1")).await.unwrap();
    let output = here.invoke(Invocation::recover(&top).session_id("s")).await.unwrap();
    let saved = json!(output.conversation()).to_string();
    assert!(saved.contains("the reason cannot be shown") && !saved.contains("sk-1"));
}

async fn a_follow_up_is_read_back_with_the_bytes_of_its_file(host: Host) {
    let (here, there, _) = replicas(&host, billing(asking([refund_of(80)]), &Log::default()));
    let (call, image) = (here.invoke(go().session_id("s")), Image::from_bytes("image/png", [1, 2]));
    call.control().follow_up(image.clone()).unwrap();
    waiting(call.await);
    there.session("s").cancel().await.unwrap();
    let back = there.session("s").take_undelivered().await.unwrap();
    assert_eq!(back[0].images()[0].url(), image.url());
}

async fn a_steer_with_a_key_is_a_repeat_also_once_the_next_call_has_begun(host: Host) {
    let (started, open) = (Signal::default(), Signal::default());
    let top = agent(script![calls(&["gate"]), done(), done()]).tool(gate(&started, &open));
    let (here, there, _) = replicas(&host, top);
    let mut call = here.invoke(go().session_id("s").client_message_id("m1"));
    started.drive(&mut call).await;
    let session = there.session("s").for_call("m1");
    session.steer("Now").key("k").await.unwrap();
    open.set();
    call.await.unwrap();
    here.invoke(go().session_id("s")).await.unwrap();

    session.steer("Now").key("k").await.unwrap();
    for _ in 0..2 {
        let late = session.steer("Late").key("other").await.unwrap_err();
        assert_eq!(late.kind(), SessionErrorKind::NoCall);
    }
    assert!(session.take_undelivered().await.unwrap().is_empty());
}

async fn an_answer_that_a_stopped_call_never_took_can_be_given_again(host: Host) {
    let paid = Log::default();
    let (here, there, _) = replicas(&host, billing(asking([refund_of(80)]), &paid));
    let mut stream = here.invoke_stream(go().session_id("s").wait_for_answers(SECOND * 600));
    let id = next_request(&mut stream).await;
    there.session("s").answer(&id, Answer::approve()).await.unwrap();
    stream.cancel();
    stream.output().await.unwrap_err();

    let mut stream = here.invoke_stream(resume().session_id("s").wait_for_answers(SECOND * 600));
    assert_eq!(next_request(&mut stream).await, id);
    there.session("s").answer(&id, Answer::approve()).await.unwrap();
    assert_eq!((stream.output().await.unwrap().text(), paid.take()), ("Done.", vec![80]));
}

async fn an_answer_meets_the_guardrails_of_a_child_in_a_toolset(host: Host) {
    let no_keys = Guardrail::new(|it: Content| {
        ready(if it.text().contains("sk-") { Err(Refusal::new("No keys.")) } else { Ok(it) })
    });
    let child = billing(asking([refund_of(80)]), &Log::default()).guardrail(no_keys);
    let set = invocant::Toolset::new();
    set.replace([child.build().unwrap().as_tool()]).unwrap();
    let top = Agent::builder("top", script![asking([delegate("agent")]), done()]).toolset(set);
    let (here, _, _) = replicas(&host, top);
    let id = &waiting(here.invoke(Invocation::new("top", "Go.").session_id("s")).await)[0];
    let denial = Invocation::resume("top").session_id("s").answer(id, Answer::deny("sk-1"));
    let saved = json!(here.invoke(denial).await.unwrap().conversation()).to_string();
    assert!(saved.contains("the reason cannot be shown") && !saved.contains("sk-1"));
}
