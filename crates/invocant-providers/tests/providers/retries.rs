//! Retries and timers, in simulated time.

use std::time::Duration;

use invocant_core::{EventKind, InvokeErrorKind, ModelErrorKind};

use crate::support::streams::{answer, text, whole_answer};
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn retrying(protocol: Sse, reply: Canned) -> Scene {
    Scene { retries: 2, ..Scene::new(protocol, [reply]) }
}

fn busy(seconds: &str) -> Canned {
    Canned::ok("{}").status(429).header("retry-after", seconds)
}

#[test]
fn retry_after_is_waited_for_under_a_cap_and_an_event_says_so() {
    let dated =
        busy("Wed, 21 Oct 2015 07:28:09 GMT").header("date", "Wed, 21 Oct 2015 07:28:00 GMT");
    let cases = [
        (busy("7"), 7000),
        (busy("1.5").status(529), 1500),
        (busy("7").header("retry-after-ms", "250"), 250),
        (dated, 9000),
        (busy("86400"), 60_000),
    ];
    for protocol in SSE {
        for (reply, wait) in cases.clone() {
            let played = retrying(protocol, reply).play();
            let EventKind::Retry { attempt: 1, delay_ms, .. } = played.events[0] else {
                panic!("no retry")
            };
            // Up to a quarter is added, so that those who were told the same time do not return at once.
            assert!(
                (wait..=(wait + wait / 4).min(60_000)).contains(&delay_ms),
                "{delay_ms} for {wait}"
            );
            assert!(
                played.text() == "Done."
                    && (played.took.as_millis() as u64).abs_diff(delay_ms) <= 1
            );
        }
    }
}

#[test]
fn a_retry_after_that_makes_no_sense_leaves_the_usual_backoff() {
    for nonsense in ["-1", "NaN", "1e999", "soon"] {
        let played = retrying(Sse::Chat, busy(nonsense)).play();
        assert!(played.text() == "Done." && (SECOND / 4..=SECOND / 2).contains(&played.took));
    }
}

#[test]
fn the_wait_for_a_retry_ends_at_a_cancel_and_does_not_pass_the_deadline() {
    let mut scene = retrying(Sse::Chat, busy("30"));
    scene.cancels_on = |event| matches!(event, EventKind::Retry { .. });
    let played = scene.play();
    assert_eq!(
        (played.result.unwrap_err().kind(), played.took),
        (InvokeErrorKind::Cancelled, Duration::ZERO)
    );

    let scene = retrying(Sse::Chat, busy("30"));
    let played = Scene { call: scene.call.timeout(10 * SECOND), ..scene }.play();
    assert_eq!((played.error().retry_after(), played.took), (Some(30 * SECOND), Duration::ZERO));
}

#[test]
fn what_another_try_cannot_mend_fails_at_once() {
    let quota = Canned::ok(r#"{"error":{"code":"insufficient_quota"}}"#).status(429);
    let told_not_to = Canned::ok("{}").status(500).header("x-should-retry", "false");
    for protocol in SSE {
        for reply in [
            quota.clone(),
            told_not_to.clone(),
            Canned::ok("{}").status(400),
            Canned::ok("{}").status(401),
        ] {
            let played = retrying(protocol, reply).play();
            assert!(played.result.is_err() && played.requests.len() == 1);
        }
    }
}

#[test]
fn text_from_before_a_dropped_connection_is_discarded_and_not_shown_twice() {
    for protocol in SSE {
        let dropped = Canned::steps([Step::send(sse([text(protocol, "Do")])), Step::Break]);
        let played = retrying(protocol, dropped).play();
        assert!(
            played
                .events
                .iter()
                .any(|event| matches!(event, EventKind::Discard { text, .. } if text == "Do"))
        );
        assert_eq!((played.text(), &*played.shown()), ("Done.", "Done."));
        assert_eq!(played.requests[0], played.requests[1]);
    }
}

fn timed(protocol: Sse, streaming: bool, reply: Canned) -> Played {
    let mut scene = Scene::new(protocol, [reply]);
    scene.model = model!(protocol, scene.mock, |model| {
        model.streaming(streaming).idle_timeout(10 * SECOND).content_timeout(60 * SECOND)
    });
    scene.play()
}

#[track_caller]
fn assert_timed_out(played: &Played, seconds: u64, setting: &str) {
    assert_eq!((played.error().kind(), played.took.as_secs()), (ModelErrorKind::Timeout, seconds));
    assert!(played.error().to_string().contains(setting) && played.error().is_retryable());
}

#[test]
fn silence_meets_the_short_timer() {
    for protocol in SSE {
        assert_timed_out(&timed(protocol, true, Canned::silent()), 10, "idle_timeout");
        let stalls = [Step::Wait(7 * SECOND), Step::send(sse([text(protocol, "Hi")])), Step::Hang];
        assert_timed_out(&timed(protocol, true, Canned::steps(stalls)), 17, "idle_timeout");
    }
}

#[test]
fn keep_alives_for_ever_meet_the_long_timer() {
    for protocol in SSE {
        for nothing in [
            ": wait\n\n".into(),
            "\n".into(),
            "data: {\"type\":\"ping\"}\n\n".into(),
            sse([text(protocol, "")]),
        ] {
            let played =
                timed(protocol, true, Canned::steps([Step::Repeat(nothing.into(), 7 * SECOND)]));
            assert_timed_out(&played, 60, "content_timeout");
        }
    }
}

#[test]
fn keep_alives_and_slow_content_keep_a_stream_going() {
    for protocol in SSE {
        let wait = || (0..8).flat_map(|_| [Step::Wait(7 * SECOND), Step::send(": wait\n\n")]);
        let steps = wait().chain([Step::send(sse([text(protocol, "Hi")]))]).chain(wait());
        let played =
            timed(protocol, true, Canned::steps(steps.chain([Step::send(answer(protocol, "!"))])));
        assert_eq!((played.text(), played.took.as_secs()), ("Hi!", 112));
    }
}

#[test]
fn without_streaming_only_the_long_timer_runs() {
    let slow = Canned::steps([Step::Wait(50 * SECOND), Step::send(whole_answer(Sse::Chat, "Hi."))]);
    assert_eq!(timed(Sse::Chat, false, slow).text(), "Hi.");
    assert_timed_out(&timed(Sse::Chat, false, Canned::silent()), 60, "content_timeout");
}

#[test]
fn a_server_that_holds_the_connection_open_delays_neither_an_answer_nor_an_error_for_long() {
    for protocol in SSE {
        let played =
            timed(protocol, true, Canned::steps([Step::send(answer(protocol, "Hi.")), Step::Hang]));
        assert!(played.text() == "Hi." && played.took < SECOND);
    }
    let played = Scene::new(Chat, [Canned::steps([Step::Hang]).status(401)]).play();
    assert_eq!((played.error().kind(), played.took), (ModelErrorKind::Authentication, 10 * SECOND));
}

#[test]
fn a_flood_of_keep_alives_cannot_hold_off_a_timer() {
    let mock =
        Mock::new(Chat, [Canned::steps([Step::Repeat(": wait\n\n".into(), Duration::ZERO)])]);
    let model = model!(Chat, mock, |model| model.content_timeout(SECOND / 50));
    let messages = [invocant_core::Message::user("Go.")];
    let error =
        futures::executor::block_on(model.reply(invocant_core::ModelRequest::new(&messages)))
            .unwrap_err();
    assert_eq!(error.kind(), ModelErrorKind::Timeout);
}
