//! The token bill on each protocol, under the rules of its vendor's cache.

use invocant_benches::bill::TARGET_WITHOUT_LIMIT;
use invocant_benches::bill::protocols::{ROUTES, Session, measure};

/// The table in the manual has 40, which would be slow in a debug build.
const TURNS: usize = 16;

#[test]
fn a_plain_session_is_sent_afresh_about_once_on_every_route() {
    let mut missed = Vec::new();
    for route in &ROUTES {
        for session in Session::PLAIN {
            let afresh = measure(route, session, TURNS, true);
            if !(0.9..=TARGET_WITHOUT_LIMIT).contains(&afresh) {
                missed.push(format!("{route}, {session:?}: {afresh:.2}"));
            }
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn claude_caches_nothing_without_marks() {
    for route in &ROUTES {
        let afresh = measure(route, Session::Dialogue, 6, false);
        assert_eq!(afresh > 2.0, route.needs_marks(), "{route}: {afresh}");
    }
}

#[test]
fn a_pause_empties_a_cache_of_five_minutes_and_no_other() {
    for route in &ROUTES {
        let afresh = measure(route, Session::Pauses, 10, true);
        assert_eq!(afresh < 1.5, route.to_string().starts_with("gpt"), "{route}: {afresh}");
    }
}
