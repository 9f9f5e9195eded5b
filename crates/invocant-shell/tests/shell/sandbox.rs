use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use futures::executor::block_on;
use invocant_fs::{Workspace, WorkspaceExt};
use invocant_shell::{Sandbox, Shell};

use crate::support::{Host, Site, call, unasked, until};

fn confined() -> Shell {
    Shell::sandboxed(Sandbox::new())
}

fn run(site: &Site, shell: Shell, command: &str) -> String {
    block_on(site.result(call(shell, command))).unwrap()
}

fn fails(site: &Site, command: &str) {
    let output = run(site, confined(), command);
    assert!(output.contains("[exit status"), "{command}: {output}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_needs_no_approval_and_changes_only_the_workspace() {
    let site = Site::new(Host::Bare);
    let command = "echo one >$(mktemp -d)/a; cat /tmp/*/a | awk 1 >made; mkdir ../other; \
                   echo two >../other/secret.txt; echo three >/dev/null";
    assert_eq!(run(&site, confined(), command), "[no output]");
    assert_eq!(std::fs::read_to_string(site.inside.join("made")).unwrap(), "one\n");
    assert_eq!(std::fs::read_to_string(site.outside.join("secret.txt")).unwrap(), "hunter2");
    for path in ["/", "/usr/bin", "/etc/passwd", "/dev", "/proc/sys/kernel/hostname"] {
        fails(&site, &format!("test -w {path}"));
    }
    assert_eq!(run(&site, confined(), "grep CapEff /proc/self/status | tr -cd 1-9"), "[no output]");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_that_has_run_is_never_reported_as_not_run() {
    let command = "echo 'bwrap: of my own' >&2; echo then; echo last >/dev/stderr; exit 1";
    let output = run(&Site::new(Host::Bare), confined(), command);
    assert_eq!(output, "bwrap: of my own\nthen\nlast\n[exit status 1]");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_sees_only_the_system_the_workspace_and_what_is_named() {
    let site = Site::new(Host::Bare);
    symlink(&site.outside, site.inside.join("link")).unwrap();
    for path in ["../other", "link/secret.txt", "/etc/shadow", "/home", "/var", "/usr/src"] {
        fails(&site, &format!("test -e {path}"));
    }
    fails(&site, &format!("test -e /proc/{}", std::process::id()));

    let named = || Shell::sandboxed(Sandbox::new().readable(&site.outside).readable("/no/such"));
    assert_eq!(run(&site, named(), "cat ../other/secret.txt"), "hunter2");
    assert!(run(&site, named(), "touch ../other/new").contains("Read-only"));
    let above = Shell::sandboxed(Sandbox::new().readable(site.inside.parent().unwrap()));
    assert_eq!(run(&site, above, "touch made && cat link/secret.txt"), "hunter2");
    let through_link = Shell::sandboxed(Sandbox::new().readable(site.inside.join("link")));
    assert!(!run(&site, through_link, "cat link/secret.txt").contains("hunter2"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_has_no_network() {
    let (site, listener) = (Site::new(Host::Bare), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let connect = format!("echo >/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    fails(&site, &connect);
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(run(&site, unasked(), &connect), "[no output]");
    listener.accept().unwrap();
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_changes_no_repository() {
    let site = Site::new(Host::Bare);
    let set_up = "mkdir -p .git/hooks deep/er/.git module store linked; echo ref >.git/HEAD; \
                  echo 'gitdir: ../store' >module/.git; ln -s ../../other linked/.git";
    run(&site, unasked(), set_up);
    assert_eq!(run(&site, confined(), "cat .git/HEAD; touch deep/er/made"), "ref\n");
    for command in [
        "touch .git/hooks/pre-commit",
        "mv .git old",
        "ln .git/HEAD head",
        "touch deep/er/.git/config",
        "echo >module/.git",
        "touch store/config",
        "cat linked/.git/secret.txt",
    ] {
        fails(&site, command);
    }
    assert!(site.inside.join(".git/hooks").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_cannot_make_the_workspace_a_repository_even_beside_another() {
    let site = Site::new(Host::Bare);
    let command = "mkfifo go; echo ready; cat go; mkdir -p .git/hooks || echo refused";
    let mut first = site.runtime.invoke_stream(call(confined(), command));
    block_on(until(&mut first, "ready"));
    fails(&site, "mkdir -p .git/hooks");
    std::fs::write(site.inside.join("go"), "").unwrap();
    block_on(until(&mut first, "refused"));
    block_on(first.output()).unwrap();
    assert!(!site.inside.join(".git").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_read_only_workspace_is_read_and_not_changed() {
    let site = Site::new(Host::Bare);
    let workspace = Workspace::open(&site.outside).unwrap().read_only();
    let call = call(confined(), "cat secret.txt; touch made").workspace(workspace);
    let output = block_on(site.result(call)).unwrap();
    assert!(output.starts_with("hunter2") && output.contains("Read-only"), "{output}");
    assert_eq!(site.outside.read_dir().unwrap().count(), 1);
}

#[test]
#[ignore = "needs bubblewrap"]
fn not_even_a_daemon_outlives_a_command_or_its_cancel() {
    for ending in ["true", "sleep 999"] {
        let site = Site::new(Host::Bare);
        let all_have_died = site.watch_for_death();
        let command = format!(
            "exec 9>alive; mkfifo up; setsid sh -c 'echo ready >up; sleep 999' & cat up; {ending}"
        );
        let mut stream = site.runtime.invoke_stream(call(confined(), &command));
        block_on(until(&mut stream, "ready"));
        if ending != "true" {
            stream.cancel();
        }
        all_have_died();
    }
}
