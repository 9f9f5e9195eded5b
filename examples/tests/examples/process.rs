use std::env;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// Only a test that would otherwise hang waits this long.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// An example with none of this process's keys, servers or proxies.
pub fn example(name: &str, arguments: &[&str]) -> Command {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "{name} is not built: run `cargo build --examples`");
    let mut command = Command::new(path);
    command.args(arguments).env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn chat(arguments: &[&str]) -> Ended {
    Process::start(&mut example("chat", arguments)).finish()
}

pub struct Process {
    pub child: Child,
    pub stdout: Output,
    pub stderr: Output,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (Output::of(child.stdout.take()), Output::of(child.stderr.take()));
        Self { child, stdout, stderr }
    }

    pub fn input(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.child.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input, and waits for its end.
    pub fn finish(mut self) -> Ended {
        self.child.stdin = None;
        let (stdout, stderr) = (self.stdout.all(), self.stderr.all());
        let code = self.child.wait().unwrap().code().expect("a signal killed it");
        Ended { code, stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Output {
    pieces: Receiver<Vec<u8>>,
    bytes: Vec<u8>,
    seen: usize,
}

impl Output {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let (sender, pieces) = channel();
        if let Some(mut pipe) = pipe.map(BufReader::new) {
            thread::spawn(move || {
                while let Ok(piece @ [_, ..]) = pipe.fill_buf() {
                    let length = piece.len();
                    _ = sender.send(piece.to_vec());
                    pipe.consume(length);
                }
            });
        }
        Self { pieces, bytes: Vec::new(), seen: 0 }
    }

    /// Waits for `text` to come after the last one waited for, and returns what was between them.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        loop {
            let new = String::from_utf8_lossy(&self.bytes[self.seen..]).into_owned();
            if let Some((between, _)) = new.split_once(text) {
                self.seen += between.len() + text.len();
                return between.to_owned();
            }
            assert!(self.read(), "the output ended without {text:?}: {new:?}");
        }
    }

    fn all(&mut self) -> String {
        while self.read() {}
        String::from_utf8(self.bytes.clone()).unwrap()
    }

    fn read(&mut self) -> bool {
        let piece = self.pieces.recv_timeout(PATIENCE);
        let so_far = String::from_utf8_lossy(&self.bytes);
        assert!(piece != Err(RecvTimeoutError::Timeout), "it hangs after {so_far:?}");
        piece.map(|piece| self.bytes.extend(piece)).is_ok()
    }
}

#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn output(&self) -> &str {
        assert_eq!(self.code, 0, "{self:?}");
        &self.stdout
    }

    /// The events of one type. Every line must be an event of the library.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.stdout.lines().map(|line| {
            serde_json::from_str::<invocant::Event>(line).expect(line);
            serde_json::from_str::<Value>(line).unwrap()
        });
        events.filter(|event| event["type"] == kind).collect()
    }

    /// Checks the exit code, and that the only `end` is last and has this status.
    #[track_caller]
    pub fn end(&self, code: i32, status: &str) -> Value {
        let last: Value = serde_json::from_str(self.stdout.lines().last().unwrap()).unwrap();
        assert_eq!(self.events("end"), std::slice::from_ref(&last), "{self:?}");
        assert_eq!((self.code, last["status"].as_str()), (code, Some(status)), "{self:?}");
        last
    }
}
