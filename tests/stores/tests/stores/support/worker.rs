use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::Database;

/// A `store-worker` process that is ready, and has not yet opened the store.
pub(crate) struct Worker {
    child: Child,
    pub(crate) lines: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    pub(crate) fn spawn(mode: &str, database: &Database, session: &str, lease_ms: u64) -> Self {
        Self::spawn_program(env!("CARGO_BIN_EXE_store-worker"), mode, database, session, lease_ms)
    }

    pub(crate) fn spawn_program(
        program: &str,
        mode: &str,
        database: &Database,
        session: &str,
        lease_ms: u64,
    ) -> Self {
        let mut child = Command::new(program)
            .args([mode, &database.location, session, &lease_ms.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut worker = Self { child, lines };
        assert_eq!(worker.line(), "ready");
        worker
    }

    pub(crate) fn start(&mut self) {
        self.start_with("");
    }

    pub(crate) fn start_with(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub(crate) fn line(&mut self) -> String {
        self.lines.next().expect("the worker has ended").unwrap()
    }

    /// Sends a signal by its name, such as `STOP`.
    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends SIGKILL.
    pub(crate) fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the worker ended by itself");
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub(crate) fn succeeds(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }

    /// Waits for success, and gives the process id.
    pub(crate) fn finish(&mut self) -> u32 {
        assert!(self.succeeds());
        self.child.id()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}
