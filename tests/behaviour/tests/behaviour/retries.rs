//! Sending a failed request again.

use crate::content::left_out;
use crate::prelude::*;

everywhere!(
    a_retry_withdraws_the_text_of_the_failed_attempt,
    an_error_that_a_retry_cannot_help_fails_at_once,
    each_fallback_is_announced,
    a_call_without_a_key_of_its_own_does_not_fall_back,
    what_is_left_out_is_told_once_whichever_attempt_finds_it,
    a_budget_counts_each_resend,
    a_model_that_always_asks_for_a_resend_gets_eight,
);
in_simulated_time!(
    the_wait_doubles_with_jitter_until_the_retries_are_used_up,
    the_providers_own_wait_is_kept_up_to_a_minute,
    a_wait_that_would_pass_the_deadline_is_not_begun,
    callers_that_are_given_the_same_wait_come_back_apart,
    a_wait_can_be_cancelled,
    a_resend_goes_at_once_and_uses_up_no_retry,
    a_rate_limit_sees_each_resend,
);

fn delays(events: &[Event]) -> Vec<(u32, u64)> {
    let delay = |event: &Event| match event.kind() {
        EventKind::Retry { attempt, delay_ms, .. } => Some((*attempt, *delay_ms)),
        _ => None,
    };
    events.iter().filter_map(delay).collect()
}

async fn a_retry_withdraws_the_text_of_the_failed_attempt(host: Host) {
    let dropped = Step::from(overloaded().with_retry_after(Duration::ZERO)).after_text("Wrong st");
    let shown = Arc::new(std::sync::Mutex::new(String::new()));
    let screen = shown.clone();
    let options = go().on_chunk(move |chunk| {
        let mut screen = screen.lock().unwrap();
        *screen = screen.strip_suffix(chunk.discarded()).unwrap().to_owned() + chunk.text();
    });
    let mut stream = host
        .runtime(agent(script![Step::from(done()).after_failure(dropped)]))
        .invoke_stream(options);
    let types: Vec<String> = stream.by_ref().map(|event| type_of(&event)).collect().await;
    assert_eq!(types.join(" "), "text text retry discard text model_reply end");
    assert_eq!((shown.lock().unwrap().as_str(), stream.metrics().llm_calls()), ("Done.", 2));
}

async fn an_error_that_a_retry_cannot_help_fails_at_once(host: Host) {
    assert_eq!(
        host.runtime(agent(script![refusal()]))
            .invoke(go())
            .await
            .unwrap_err()
            .metrics()
            .llm_calls(),
        1
    );
}

async fn each_fallback_is_announced(host: Host) {
    let model = ScriptedModel::from_fn(|_| refusal());
    let fallback = middleware::Fallback::new(script![calls(&["whoami"]), done()]);
    let stream = host.runtime(agent(model).tool(whoami()).middleware(fallback)).invoke_stream(go());
    let events: Vec<Value> = stream.map(|event| json!(event)).collect().await;
    let fallbacks = events.iter().filter(|event| event["type"] == "fallback");
    let fallbacks = fallbacks.map(|event| json!([event["from"], event["to"], event["error"]]));
    assert_eq!(Vec::from_iter(fallbacks), vec![json!(["scripted", "scripted", "refused"]); 2]);
}

async fn a_call_without_a_key_of_its_own_does_not_fall_back(host: Host) {
    let no_key = ModelError::new(ModelErrorKind::Authentication, "no key").without_fallback();
    let platform = script![done()];
    let agent = agent(script![no_key]).middleware(middleware::Fallback::new(platform.clone()));
    let error = host.runtime(agent).invoke(go()).await.unwrap_err();
    assert_eq!(error.model_error().unwrap().kind(), ModelErrorKind::Authentication);
    assert!(platform.requests().is_empty());
}

async fn the_wait_doubles_with_jitter_until_the_retries_are_used_up(host: Host) {
    let events: Vec<Event> = host
        .runtime(agent(script![overloaded()]).max_retries(40))
        .invoke_stream(go())
        .collect()
        .await;
    let delays = delays(&events);
    assert_eq!(delays.len(), 40);
    for (index, &(attempt, delay)) in delays.iter().enumerate() {
        let most = 500 << index.min(4);
        assert!(attempt as usize == index + 1 && (most / 2..=most).contains(&delay), "{delays:?}");
    }
    assert!(
        delays[4..].iter().any(|(_, delay)| *delay < 6000)
            && delays[4..].iter().any(|(_, delay)| *delay > 6000)
    );
    assert!(
        host.executor().now().as_millis() as u64 >= delays.iter().map(|(_, delay)| delay).sum()
    );
}

async fn the_providers_own_wait_is_kept_up_to_a_minute(host: Host) {
    let after = |seconds| overloaded().with_retry_after(SECOND * seconds);
    let model = script![Step::from(done()).after_failure(after(7)).after_failure(after(9000))];
    let events: Vec<Event> = host.runtime(agent(model)).invoke_stream(go()).collect().await;
    let delays = delays(&events);
    assert!(matches!(delays[..], [(1, 7000..=7900), (2, 60_000)]), "{delays:?}");
    assert_eq!(host.executor().now().as_secs(), 67);
}

async fn callers_that_are_given_the_same_wait_come_back_apart(host: Host) {
    let busy = overloaded().with_retry_after(SECOND * 2);
    let runtime = host.runtime(agent(script![Step::from(done()).after_failure(busy)]));
    let calls = (0..1000).map(|_| runtime.invoke_stream(go()).collect::<Vec<Event>>());
    let mut by_tenth = [0; 6];
    for events in join_all(calls).await {
        by_tenth[(delays(&events)[0].1 as usize - 2000) / 100] += 1;
    }
    assert!(by_tenth.iter().all(|&callers| callers < 350), "{by_tenth:?}");
}

async fn a_wait_that_would_pass_the_deadline_is_not_begun(host: Host) {
    let runtime = host.runtime(agent(script![overloaded().with_retry_after(SECOND * 30)]));
    let error = runtime.invoke(go().timeout(SECOND * 40)).await.unwrap_err();
    assert_eq!(
        (error.model_error().unwrap().kind(), host.executor().now().as_secs()),
        (ModelErrorKind::Overloaded, 30)
    );
}

async fn a_wait_can_be_cancelled(host: Host) {
    let handle =
        host.runtime(agent(script![overloaded().with_retry_after(SECOND * 30)])).invoke_async(go());
    host.executor().sleep(SECOND).await;
    handle.cancel();
    assert_eq!(
        (handle.await.unwrap_err().kind(), host.executor().now().as_secs()),
        (InvokeErrorKind::Cancelled, 1)
    );
}

async fn what_is_left_out_is_told_once_whichever_attempt_finds_it(host: Host) {
    let model = ScriptedModel::from_fn(|request| {
        request.report_left_out("temperature", "there is none");
        if request.retries() > 0 {
            request.report_left_out("an image", "it was refused");
        }
        let busy = || overloaded().with_retry_after(Duration::ZERO);
        Step::from(done()).after_failure(busy()).after_failure(busy())
    });
    let mut stream = host.runtime(agent(model)).invoke_stream(go());
    assert_eq!(left_out(&mut stream).await, ["temperature", "an image"]);
}

fn always_resends() -> ScriptedModel {
    ScriptedModel::from_fn(|_| refusal().with_resend(())).recording()
}

async fn a_budget_counts_each_resend(host: Host) {
    let model = always_resends();
    let call = host.runtime(agent(model.clone())).invoke(go().budget(Budget::new().llm_calls(3)));
    assert_eq!(
        (call.await.unwrap_err().kind(), model.requests().len()),
        (InvokeErrorKind::Budget, 3)
    );
}

async fn a_model_that_always_asks_for_a_resend_gets_eight(host: Host) {
    let error = host.runtime(agent(always_resends())).invoke(go()).await.unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::Model, 9));
}

async fn a_resend_goes_at_once_and_uses_up_no_retry(host: Host) {
    let model = ScriptedModel::from_fn(|request| match request.retries() {
        0 => Step::from(overloaded().with_retry_after(SECOND).with_resend(1_u8)),
        1 => refusal().with_resend("other").into(),
        2 => refusal().with_resend(2_u8).into(),
        3 => overloaded().with_retry_after(Duration::ZERO).into(),
        _ => {
            let notes = (request.resend_note::<u8>(), request.resend_note::<&str>());
            Reply::text(format!("{notes:?}")).into()
        }
    });
    let output = host.runtime(agent(model).max_retries(1)).invoke(go()).await.unwrap();
    assert_eq!(output.text(), r#"(Some(2), Some("other"))"#);
    assert_eq!((output.metrics().llm_calls(), host.executor().now()), (5, Duration::ZERO));
}

async fn a_rate_limit_sees_each_resend(host: Host) {
    let model = script![Step::from(done()).after_failure(refusal().with_resend(()))];
    let limit = middleware::RateLimit::requests_per_minute(1);
    host.runtime(agent(model).middleware(limit)).invoke(go()).await.unwrap();
    assert_eq!(host.executor().now().as_secs(), 60);
}
