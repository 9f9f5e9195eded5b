use std::time::Duration;

use futures::executor::block_on;

use crate::support::{Host, Site, call, result, unasked, until};

on_each_executor!(
    a_cancel_kills_every_process_and_keeps_both_ends_of_the_output,
    dropping_the_call_kills_every_process,
);

/// A child in the background, one in a group of its own and one in front, none of which heed SIGTERM.
const FAMILY: &str = "exec 9>alive; trap '' TERM; sleep 999 & set -m; sleep 999 & set +m; \
                      seq 100000; echo ready; sleep 999";

async fn a_cancel_kills_every_process_and_keeps_both_ends_of_the_output(host: Host) {
    let site = Site::new(host);
    let all_have_died = site.watch_for_death();
    let mut stream = site.runtime.invoke_stream(call(unasked(), FAMILY));
    until(&mut stream, "ready\n").await;
    stream.cancel();
    let text = result(stream.output().await.unwrap_err().conversation()).unwrap_err();
    assert!(text.contains("interrupted") && text.contains("\n1\n2\n3\n"), "{text}");
    assert!(text.ends_with("100000\nready\n"), "{text}");
    all_have_died();
}

async fn dropping_the_call_kills_every_process(host: Host) {
    let site = Site::new(host);
    let all_have_died = site.watch_for_death();
    let mut stream = site.runtime.invoke_stream(call(unasked(), FAMILY));
    until(&mut stream, "ready\n").await;
    drop(stream);
    all_have_died();
}

#[test]
fn a_cancel_kills_even_while_nobody_reads_the_stream() {
    let site = Site::new(Host::Bare);
    let all_have_died = site.watch_for_death();
    let mut stream = site.runtime.invoke_stream(call(unasked(), FAMILY));
    block_on(until(&mut stream, "ready\n"));
    stream.cancel();
    all_have_died();
}

#[test]
fn a_timeout_kills_even_while_nobody_reads_the_stream_and_keeps_the_output() {
    let site = Site::new(Host::Bare);
    let all_have_died = site.watch_for_death();
    let shell = unasked().timeout(Duration::from_secs(3));
    let mut stream = site.runtime.invoke_stream(call(shell, "exec 9>alive; echo ready; sleep 999"));
    block_on(until(&mut stream, "ready\n"));
    all_have_died();
    let text = result(block_on(stream.output()).unwrap().conversation()).unwrap_err();
    assert!(text.starts_with("ready\n[killed after 3s"), "{text}");
}

#[test]
fn what_is_left_in_the_background_is_killed_and_not_waited_for() {
    let site = Site::new(Host::Bare);
    let all_have_died = site.watch_for_death();
    let command = "exec 9>alive; sleep 999 & echo left";
    assert_eq!(block_on(site.result(call(unasked(), command))).unwrap(), "left\n");
    all_have_died();
}

#[test]
fn a_daemon_that_keeps_writing_does_not_hold_up_the_result() {
    // It dies of SIGPIPE once nobody reads.
    let command = "mkfifo up; setsid sh -c 'echo >up; exec yes' & cat up; exit 4";
    let output = block_on(Site::new(Host::Bare).result(call(unasked(), command))).unwrap();
    assert!(output.ends_with("[exit status 4]"));
}
