//! What depends on the application's process. Each test runs itself again as that process.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use futures::StreamExt;
use futures::executor::block_on;
use invocant_fs::{Workspace, WorkspaceExt};
use invocant_shell::{Sandbox, Shell};

use crate::support::{Host, Site, call, result, unasked, until};

/// The command that runs the current test again, or `None` in that second run.
fn again() -> Option<Command> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env("IS_SECOND_RUN", "1");
    std::env::var_os("IS_SECOND_RUN").is_none().then_some(command)
}

fn passes(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[test]
fn a_command_inherits_no_keys() {
    if let Some(mut command) = again() {
        return passes(
            command.env("OPENAI_API_KEY", "hunter2").env("ANY", "hunter2").env("TZ", "X"),
        );
    }
    let output = block_on(Site::new(Host::Bare).result(call(unasked().env("CI", "1"), "env")));
    let output = output.unwrap();
    assert!(!output.contains("hunter2") && output.contains("TZ=X") && output.contains("CI=1"));
}

#[test]
fn a_command_has_a_session_of_its_own_and_so_no_terminal() {
    let command = "cut -d' ' -f6,7 /proc/self/stat; echo $PPID 0";
    let output = block_on(Site::new(Host::Bare).result(call(unasked(), command))).unwrap();
    let (session_and_terminal, launcher_and_none) = output.trim().split_once('\n').unwrap();
    assert_eq!(session_and_terminal, launcher_and_none);
}

#[test]
fn without_bubblewrap_nothing_runs_and_one_in_the_workspace_does_not_count() {
    let Some(mut command) = again() else {
        let workspace = Workspace::open(std::env::var_os("PATH").unwrap()).unwrap();
        let call = call(Shell::sandboxed(Sandbox::new()), ": >made").workspace(workspace);
        let error = block_on(Site::new(Host::Bare).result(call)).unwrap_err();
        return assert!(error.contains("`bwrap` is not on PATH"), "{error}");
    };
    let site = Site::new(Host::Bare);
    std::os::unix::fs::symlink("/bin/true", site.inside.join("bwrap")).unwrap();
    passes(command.env("PATH", &site.inside));
    assert!(!site.inside.join("made").exists());
}

#[test]
fn a_sandbox_that_cannot_be_made_is_an_error_and_not_an_exit_status() {
    let site = Site::new(Host::Bare);
    let Some(mut command) = again() else {
        let error = block_on(site.result(call(Shell::sandboxed(Sandbox::new()), "true")));
        return assert!(error.unwrap_err().contains("its sandbox could not be made"));
    };
    let broken = site.outside.join("bwrap");
    std::fs::write(&broken, "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1").unwrap();
    std::fs::set_permissions(&broken, std::fs::Permissions::from_mode(0o755)).unwrap();
    passes(command.env("PATH", &site.outside));
}

#[test]
fn a_command_dies_with_an_application_that_is_killed() {
    let site = Site::new(Host::Bare);
    let Some(mut command) = again() else {
        let workspace = Workspace::open(std::env::var_os("WORKSPACE").unwrap()).unwrap();
        let call = call(unasked(), "exec 9>alive; sleep 999 & echo ready; sleep 999");
        let mut stream = site.runtime.invoke_stream(call.workspace(workspace));
        block_on(until(&mut stream, "ready"));
        std::io::Write::write_all(&mut std::io::stdout(), b"\nready\n").unwrap();
        return drop(block_on(stream.output()));
    };
    let all_have_died = site.watch_for_death();
    command.env("WORKSPACE", &site.inside).env("TMPDIR", &site.outside);
    let mut application = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(application.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "ready"));
    application.kill().unwrap();
    application.wait().unwrap();
    all_have_died();
}

#[test]
fn memory_stays_flat_under_a_gigabyte_of_output() {
    if let Some(mut command) = again() {
        return passes(&mut command);
    }
    let peak_kib = || -> u64 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    let site = Site::new(Host::Bare);
    block_on(site.result(call(unasked(), "seq 100000"))).unwrap();
    let before = peak_kib();
    let mut stream = site.runtime.invoke_stream(call(unasked(), "yes | head -c 1000000000"));
    block_on(async { while stream.next().await.is_some() {} });
    let output = result(block_on(stream.output()).unwrap().conversation()).unwrap();
    assert!(output.contains("[999967232 bytes are left out here]"));
    assert!(peak_kib() - before < 4096, "{before} KiB became {}", peak_kib());
}
