//! What both transports do when connections die, pile up or never fall silent.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use invocant_core::*;
use invocant_providers::*;

use crate::support::rig::{Rig, on_both_transports};
use crate::support::server::*;
use crate::support::streams::{self, Sse};
use crate::transports::{ask, connect, hello};

on_both_transports![
    a_pool_of_dead_connections_fails_no_call_and_each_resend_is_counted,
    a_request_that_a_new_connection_drops_is_not_sent_again,
    endless_interim_responses_end_at_the_timeout,
    a_long_reply_after_a_few_interim_responses_is_read_whole,
    the_pool_keeps_no_more_idle_connections_than_it_is_told,
    an_idle_connection_is_closed_when_its_time_is_up,
    idle_connections_leave_most_of_the_descriptors_free,
];

const CROWD: usize = 12;

/// Answers only once `CROWD` requests are there, so that each has a connection of its own.
fn waiting_for_a_crowd() -> Server {
    let all_there = Arc::new(Barrier::new(CROWD));
    Server::start(Some(&LOOPBACK), move |out| {
        all_there.wait();
        hello(out)
    })
}

fn fill_the_pool(runtime: &Runtime) {
    let calls = [(); CROWD].map(|()| runtime.invoke_async(Invocation::new("a", "Hi.")));
    assert!(block_on(join_all(calls)).iter().all(Result::is_ok));
}

fn a_pool_of_dead_connections_fails_no_call_and_each_resend_is_counted(rig: &Rig) {
    // The server has a thread for each connection. Like a NAT that has forgotten the crowd's, it
    // closes one of those only when the next request comes on it.
    thread_local!(static IS_NEW: std::cell::Cell<bool> = const { std::cell::Cell::new(true) });
    let all_there = Arc::new(Barrier::new(CROWD));
    let (requests, dropped) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counted = dropped.clone();
    let server = Server::start(Some(&LOOPBACK), move |out| {
        if !IS_NEW.replace(false) {
            counted.fetch_add(1, SeqCst);
            return Err(io::ErrorKind::Other.into());
        }
        if requests.fetch_add(1, SeqCst) < CROWD {
            all_there.wait();
        }
        hello(out)
    });
    let runtime = connect(rig, &trusting(), &server.origin);
    fill_the_pool(&runtime);
    let attempts = [(); CROWD].map(|()| ask(&runtime).unwrap().metrics().llm_calls() as usize);
    assert!(attempts.iter().all(|&attempts| attempts <= 2), "{attempts:?}");
    assert_eq!(attempts.iter().sum::<usize>(), CROWD + dropped.load(SeqCst));
    assert!(dropped.load(SeqCst) > 0);
}

fn a_request_that_a_new_connection_drops_is_not_sent_again(rig: &Rig) {
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let server = Server::start(None, move |out| match counted.fetch_add(1, SeqCst) {
        0 => out.write_all(b"HTTP/1.1 400 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"),
        _ => Err(io::ErrorKind::Other.into()),
    });
    let runtime = connect(rig, &trusting(), &server.origin);
    let kinds = [(); 2].map(|()| ask(&runtime).unwrap_err().model_error().unwrap().kind());
    assert_eq!(kinds, [ModelErrorKind::InvalidRequest, ModelErrorKind::Network]);
    assert_eq!(requests.load(SeqCst), 2);
}

fn endless_interim_responses_end_at_the_timeout(rig: &Rig) {
    let server = Server::start(None, |out| {
        let flood = "HTTP/1.1 100 Continue\r\n\r\n".repeat(4096);
        loop {
            out.write_all(flood.as_bytes())?;
        }
    });
    let model = Anthropic::new(rig.transport(&trusting()), "m").base_url(&server.origin).unwrap();
    let model = model.idle_timeout(Duration::from_millis(200));
    let runtime = rig.runtime(Agent::builder("a", model).max_retries(0).build().unwrap());
    let call = runtime.invoke_async(Invocation::new("a", "Hi."));
    wait_for_closes(&server, 1);
    assert_eq!(block_on(call).unwrap_err().model_error().unwrap().kind(), ModelErrorKind::Timeout);
}

fn the_pool_keeps_no_more_idle_connections_than_it_is_told(rig: &Rig) {
    let server = waiting_for_a_crowd();
    let runtime = connect(rig, &trusting().max_idle_connections(2), &server.origin);
    fill_the_pool(&runtime);
    wait_for_closes(&server, CROWD - 2);
}

fn an_idle_connection_is_closed_when_its_time_is_up(rig: &Rig) {
    let server = Server::start(None, hello);
    let options = trusting().idle_connection_timeout(Duration::from_millis(100));
    let runtime = connect(rig, &options, &server.origin);
    ask(&runtime).unwrap();
    wait_for_closes(&server, 1);
}

fn idle_connections_leave_most_of_the_descriptors_free(rig: &Rig) {
    #[cfg(unix)]
    if crate::support::child::is_child_with(Vec::new) {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        // The limit is low only while the transport is made, since the server needs files too.
        let (usual, options) = (getrlimit(Resource::Nofile), trusting());
        setrlimit(Resource::Nofile, Rlimit { current: Some(32), ..usual }).unwrap();
        let transport = rig.transport(&options);
        setrlimit(Resource::Nofile, usual).unwrap();
        let server = waiting_for_a_crowd();
        let runtime = rig.runtime(crate::transports::agent(transport, &server.origin));
        fill_the_pool(&runtime);
        wait_for_closes(&server, CROWD - 32 / 4);
    }
}

/// The server gives up before the pool's default time is over.
fn wait_for_closes(server: &Server, count: usize) {
    let seen = std::iter::repeat_with(|| server.next());
    seen.filter(|seen| matches!(seen, Seen::Closed(_))).take(count).for_each(drop);
}

fn a_long_reply_after_a_few_interim_responses_is_read_whole(rig: &Rig) {
    let server = Server::start(Some(&LOOPBACK), |out| {
        out.write_all("HTTP/1.1 102 Processing\r\n\r\n".repeat(100).as_bytes())?;
        start_stream(out)?;
        for _ in 0..40 {
            chunk(out, &format!(":{}\n\n", " ".repeat(50_000)))?;
        }
        chunk(out, &streams::answer(Sse::Messages, "Hello."))?;
        chunk(out, "")
    });
    let runtime = connect(rig, &trusting(), &server.origin);
    for _ in 0..2 {
        assert_eq!(ask(&runtime).unwrap().text(), "Hello.");
    }
}
