use futures::executor::block_on;
use invocant_core::{Answer, Invocation, Runtime};
use invocant_fs::{Workspace, WorkspaceExt};
use invocant_shell::Shell;

use crate::support::{Host, Site, agent, call, result, unasked, until};

on_each_executor!(
    a_command_runs_in_the_workspace_and_gives_both_streams_in_order,
    output_is_reported_while_the_command_runs,
);

async fn a_command_runs_in_the_workspace_and_gives_both_streams_in_order(host: Host) {
    let site = Site::new(host);
    std::fs::write(site.inside.join("a.txt"), "one\n").unwrap();
    for (command, expected) in [
        ("cat a.txt; echo two >&2; echo three >/dev/stdout", "one\ntwo\nthree\n"),
        ("printf half; exit 3", "half\n[exit status 3]"),
        ("true", "[no output]"),
        ("", "[no output]"),
        ("cat; read line || echo no input", "no input\n"),
        ("sleep 0 & wait; echo waited", "waited\n"),
        ("kill -9 0", "[exit status 137]"),
        (r"printf 'caf\351\0'", "caf\u{fffd}\u{fffd}"),
    ] {
        assert_eq!(site.result(call(unasked(), command)).await.as_deref(), Ok(expected));
    }
    assert!(site.result(call(unasked(), "--help")).await.unwrap().ends_with("[exit status 127]"));
}

async fn output_is_reported_while_the_command_runs(host: Host) {
    let site = Site::new(host);
    let command = "mkfifo go; echo first; cat go";
    let mut stream = site.runtime.invoke_stream(call(unasked(), command));
    assert_eq!(until(&mut stream, "first\n").await, "first\n");
    std::fs::write(site.inside.join("go"), "last").unwrap();
    assert_eq!(until(&mut stream, "last").await, "last");
    assert_eq!(result(stream.output().await.unwrap().conversation()).unwrap(), "first\nlast");
}

#[test]
fn by_default_nothing_runs_until_it_is_approved() {
    let site = Site::new(Host::Bare);
    let call = Invocation::new(agent(Shell::new(), "touch made"), "Go");
    let waiting = block_on(site.runtime.invoke(call)).unwrap_err();
    assert!(!site.inside.join("made").exists());
    let approved = waiting.resume().answer(waiting.pending()[0].id(), Answer::approve());
    block_on(site.result(approved)).unwrap();
    assert!(site.inside.join("made").exists());
}

#[test]
fn a_long_output_keeps_both_ends_and_counts_the_rest() {
    let output = block_on(Site::new(Host::Bare).result(call(unasked(), "seq 100000"))).unwrap();
    assert!(output.starts_with("1\n2\n") && output.ends_with("\n99999\n100000\n"));
    assert!(output.contains(&format!("[{} bytes are left out here]", 588_895 - 32 * 1024)));
}

#[test]
fn what_cannot_run_is_refused_with_its_cause_and_asks_nobody() {
    let site = Site::new(Host::Bare);
    let refusal = |call| block_on(site.result(call)).unwrap_err();
    let read_only = Workspace::open(&site.inside).unwrap().read_only();
    assert!(refusal(call(Shell::new(), "touch made").workspace(read_only)).contains("read-only"));
    assert!(refusal(call(unasked(), "touch made\0")).contains("NUL"));
    assert!(refusal(call(unasked(), &"touch made;".repeat(20_000))).contains("in a file"));
    std::fs::remove_dir(&site.inside).unwrap();
    assert!(refusal(call(unasked(), "true")).contains("is gone"));

    let output = block_on(Runtime::builder().build().unwrap().invoke(call(unasked(), "true")));
    assert!(result(output.unwrap().conversation()).unwrap_err().contains("no workspace"));
}

#[test]
fn debug_shows_no_value_of_a_variable() {
    let shown = format!("{:?}", Shell::new().env("TOKEN", "hunter2"));
    assert!(shown.contains("TOKEN") && !shown.contains("hunter2"), "{shown}");
}
