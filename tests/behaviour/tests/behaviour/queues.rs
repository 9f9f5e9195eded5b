//! Steering and follow-up messages.

use crate::prelude::*;

on_executors!(the_messages_of_a_result_that_nobody_takes_go_to_the_control);
everywhere!(
    a_failed_calls_own_queue_takes_nothing_more,
    a_nested_call_given_its_callers_context_leaves_the_callers_messages_alone,
    a_steer_between_two_results_enters_after_both,
    a_steer_from_the_last_chunk_causes_another_turn,
    a_cancel_just_after_a_steer_hands_it_back,
    steering_enters_first_and_each_follow_up_gets_its_own_answer,
    a_message_with_no_turn_left_comes_back,
    a_full_queue_a_blank_message_and_an_ended_call_hand_the_message_back,
    a_supplied_queue_feeds_one_call_with_each_message_and_never_closes,
    a_steer_reaches_its_own_call_only,
    a_message_stays_in_a_supplied_queue_when_the_call_fails,
    a_queue_that_is_first_asked_for_after_the_end_is_closed,
);

/// Answers "Re" and the last message.
fn replying() -> AgentBuilder {
    agent(ScriptedModel::from_fn(|request| {
        Reply::text(format!("Re {}", request.messages().last().unwrap().text()))
    }))
}

fn own_steer(message: &str) {
    InvokeContext::current().steering().push(message).unwrap();
}

async fn a_steer_between_two_results_enters_after_both(host: Host) {
    let steers = tool("steers", &(), |()| {
        own_steer("Wait.");
        ready(Ok("steers".into()))
    });
    let agent = agent(script![calls(&["steers", "whoami"]), done()]).tools([steers, whoami()]);
    let output = host.runtime(agent).invoke(go().session_id("a")).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "", "steers", "a", "Wait.", "Done."]);
    assert_eq!(output.conversation().messages()[4], Message::user("Wait."));
}

async fn a_steer_from_the_last_chunk_causes_another_turn(host: Host) {
    let steering = go().on_chunk(|chunk| {
        if chunk.text() == "Go." {
            own_steer("More.");
        }
    });
    let output = host.runtime(replying()).invoke(steering).await.unwrap();
    assert_eq!(texts(output.conversation()), ["Go.", "Re Go.", "More.", "Re More."]);
    assert_eq!((output.text(), output.undelivered()), ("Re More.", &[][..]));
}

async fn a_cancel_just_after_a_steer_hands_it_back(host: Host) {
    let asked = Signal::default();
    let mut call = host.runtime(agent(stalling(&asked))).invoke(go());
    let control = call.control();
    asked.drive(&mut call).await;
    control.follow_up("Then.").unwrap();
    control.steer("Now.").unwrap();
    control.cancel();
    let error = call.await.unwrap_err();
    assert_eq!(
        (error.undelivered(), texts(error.conversation())),
        (&["Now.".into(), "Then.".into()][..], vec!["Go."])
    );
    assert!(control.take_undelivered().is_empty());
}

async fn steering_enters_first_and_each_follow_up_gets_its_own_answer(host: Host) {
    let stream = host.runtime(replying()).invoke_stream(go());
    stream.follow_up("F1").unwrap();
    stream.steer("S1").unwrap();
    stream.follow_up("F2").unwrap();
    stream.steer("S2").unwrap();
    let output = stream.output().await.unwrap();
    assert_eq!(
        texts(output.conversation()),
        ["Go.", "S1", "S2", "Re S2", "F1", "Re F1", "F2", "Re F2"]
    );
}

async fn a_message_with_no_turn_left_comes_back(host: Host) {
    let call = host.runtime(replying().max_turns(2)).invoke(go());
    ["F1", "F2"].into_iter().for_each(|message| call.control().follow_up(message).unwrap());
    let output = call.await.unwrap();
    assert_eq!((output.text(), output.undelivered()), ("Re F1", &["F2".into()][..]));
}

async fn a_full_queue_a_blank_message_and_an_ended_call_hand_the_message_back(host: Host) {
    let refused =
        |error: QueueError| (error.kind(), error.to_string().len() > 20, error.into_message());
    let kept = Log::<MessageQueue>::default();
    let keeps = kept.clone();
    let call = host
        .runtime(replying())
        .invoke(go().on_chunk(move |_| keeps.push(InvokeContext::current().steering().clone())));
    let control = call.control();
    (0..1024).for_each(|n| control.steer(n.to_string()).unwrap());
    assert_eq!(
        refused(control.steer("extra").unwrap_err()),
        (QueueErrorKind::Full, true, "extra".into())
    );
    assert_eq!(
        refused(control.follow_up(" ").unwrap_err()),
        (QueueErrorKind::Blank, true, " ".into())
    );
    assert_eq!(call.await.unwrap().conversation().messages().len(), 1026);
    assert_eq!(
        refused(control.follow_up("late").unwrap_err()),
        (QueueErrorKind::Closed, true, "late".into())
    );
    assert_eq!(kept.take()[0].push("late").unwrap_err().kind(), QueueErrorKind::Closed);
}

async fn a_supplied_queue_feeds_one_call_with_each_message_and_never_closes(host: Host) {
    let (runtime, context) = (host.runtime(replying()), context_of("shared"));
    for _ in 0..2 {
        context.steering().push("S").unwrap();
        context.followup().push("F").unwrap();
        let outputs =
            join_all([(); 3].map(|()| runtime.invoke(go().context(context.clone())))).await;
        let all = Vec::from_iter(
            outputs.iter().flat_map(|output| texts(output.as_ref().unwrap().conversation())),
        );
        assert_eq!(
            ["S", "F"].map(|message| all.iter().filter(|text| **text == message).count()),
            [1, 1]
        );
    }
}

async fn a_steer_reaches_its_own_call_only(host: Host) {
    let (runtime, context) = (host.runtime(replying()), context_of("shared"));
    let [other, steered] = [(); 2].map(|()| runtime.invoke(go().context(context.clone())));
    steered.control().steer("Mine.").unwrap();
    assert_eq!(other.await.unwrap().text(), "Re Go.");
    assert_eq!(steered.await.unwrap().text(), "Re Mine.");
}

async fn a_message_stays_in_a_supplied_queue_when_the_call_fails(host: Host) {
    let context = InvokeContext::builder().followup(MessageQueue::with_capacity(1)).build();
    context.followup().push("F").unwrap();
    let error = host
        .runtime(agent(script![refusal()]))
        .invoke(go().context(context.clone()))
        .await
        .unwrap_err();
    assert_eq!(
        (error.undelivered().len(), context.followup().len(), context.followup().is_empty()),
        (0, 1, false)
    );
    assert_eq!(context.followup().push("G").unwrap_err().kind(), QueueErrorKind::Full);
}

async fn a_nested_call_given_its_callers_context_leaves_the_callers_messages_alone(host: Host) {
    let nests = tool("nests", &replying().build().unwrap(), |inner| async move {
        own_steer("For the caller.");
        let nested = Invocation::new(inner, "Inner.").context(InvokeContext::current());
        Ok(Runtime::try_current().unwrap().invoke(nested).await?.text().to_owned())
    });
    let output = host.runtime(calling(nests)).invoke(go()).await.unwrap();
    assert_eq!(texts(output.conversation())[2..], ["Re Inner.", "For the caller.", "Done."]);
}

async fn the_messages_of_a_result_that_nobody_takes_go_to_the_control(host: Host) {
    let runtime = host.runtime(agent(script![Step::stall()]));
    let (mut stream, handle) = (runtime.invoke_stream(go()), runtime.invoke_async(go()));
    let controls = [stream.control(), handle.control()];
    controls.iter().for_each(|control| control.follow_up("Waiting.").unwrap());
    drop(handle);
    stream.cancel();
    stream.by_ref().count().await;
    assert!(
        controls.iter().all(|control| control.take_undelivered().is_empty()),
        "both may yet go elsewhere"
    );
    drop(stream);
    controls[1].cancel();
    runtime.shutdown(SECOND * 3600).await;
    assert!(controls.iter().all(|control| control.take_undelivered() == ["Waiting.".into()]));
}

async fn a_failed_calls_own_queue_takes_nothing_more(host: Host) {
    let kept = Log::<MessageQueue>::default();
    let keeps = kept.clone();
    let model = ScriptedModel::from_fn(move |_| {
        keeps.push(InvokeContext::current().steering().clone());
        refusal()
    });
    host.runtime(agent(model)).invoke(go()).await.unwrap_err();
    assert_eq!(kept.take()[0].push("Late.").unwrap_err().kind(), QueueErrorKind::Closed);
}

async fn a_queue_that_is_first_asked_for_after_the_end_is_closed(host: Host) {
    for step in [Step::from(done()), refusal().into()] {
        let contexts = Log::<InvokeContext>::default();
        let kept = contexts.clone();
        let model = ScriptedModel::from_fn(move |_| {
            kept.push(InvokeContext::current());
            step.clone()
        });
        let _ = host.runtime(agent(model)).invoke(go()).await;
        let context = &contexts.take()[0];
        for queue in [context.steering(), context.followup()] {
            assert_eq!(queue.push("Late.").unwrap_err().kind(), QueueErrorKind::Closed);
        }
    }
}
