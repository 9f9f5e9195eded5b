//! All output. The model's text or the events go to standard output, and notes to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::mem;

use invocant::{Event, EventKind, Finish, InvokeStatus, Metrics, Pending};
use serde_json::Value;

/// Prices are in millionths of a dollar.
pub const DOLLAR: u64 = 1_000_000;
/// How much of a tool's arguments, and of its result, a note shows.
const EXCERPT_CHARS: usize = 120;

#[derive(Default)]
pub struct Screen {
    json: bool,
    is_mid_line: bool,
    /// Whether a command's output has left a line of standard error open.
    is_mid_note: bool,
    /// The tokens in the context, and how many fit.
    context: Option<(u64, Option<u64>)>,
    cost: u64,
}

/// An event as a script reads it. An `end` also has the call's usage.
#[derive(serde::Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    event: &'a Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Metrics>,
}

impl Screen {
    pub fn new(json: bool) -> Self {
        Self { json, ..Self::default() }
    }

    /// `usage` is what the call has used so far.
    pub fn event(&mut self, event: &Event, usage: Metrics) -> io::Result<()> {
        if self.json {
            let usage = matches!(event.kind(), EventKind::End { .. }).then_some(usage);
            return self.json_line(&Line { event, usage });
        }
        match event.kind() {
            EventKind::Text { text, .. } => self.write(&escape(text, &['\n', '\t']))?,
            EventKind::Discard { text, .. } if !text.is_empty() => {
                self.end_line()?;
                self.write("[the reply so far is discarded]\n")?;
            }
            EventKind::Retry { attempt, delay_ms, error, .. } => {
                self.note(format_args!("retry {attempt} in {delay_ms} ms: {error}"));
            }
            EventKind::LeftOut { what, why, .. } => {
                self.note(format_args!("{what} is left out: {why}"));
            }
            EventKind::ModelReply { finish, citations, context_tokens, context_window, .. } => {
                self.end_line()?;
                self.context = context_tokens.map(|tokens| (tokens, *context_window));
                for source in citations.iter().map(|citation| citation.source()) {
                    let name = source.url().or(source.title()).unwrap_or("a document");
                    self.note(format_args!("source: {name}"));
                }
                if !matches!(finish, Finish::Stop | Finish::ToolCalls) {
                    self.note(format_args!("the model stopped: {}", finish.as_str()));
                }
            }
            EventKind::ToolCall { name, arguments, .. } => {
                self.note(format_args!("{name} {}", excerpt(arguments)));
            }
            EventKind::ToolProgress { progress: Value::String(output), .. } => {
                self.prompt(output);
                self.is_mid_note = !output.ends_with('\n');
            }
            EventKind::ToolResult { name, is_error, content, .. } => {
                let outcome = if *is_error { "failed:" } else { "->" };
                self.note(format_args!("{name} {outcome} {}", excerpt(content.text())));
            }
            EventKind::Delivered { content, .. } => {
                self.note(format_args!("steered: {}", excerpt(content.text())));
            }
            EventKind::Compacted { dropped, shortened, .. } => {
                self.note(format_args!(
                    "history cut: {dropped} messages, {shortened} tool results"
                ));
            }
            EventKind::WaitingForSession { .. } => {
                self.note("another call has the session: waiting")
            }
            // A terminal is asked about them next.
            EventKind::End { status: InvokeStatus::Suspended, pending, .. } => {
                let pending = pending.iter().filter(|_| !io::stdin().is_terminal());
                pending.for_each(|request| self.request(request));
            }
            EventKind::End { error, .. } => {
                self.usage(usage);
                error.iter().for_each(|error| self.note(error));
            }
            _ => {}
        }
        Ok(())
    }

    /// Tells a person the context's size, and the cost of all calls so far.
    fn usage(&mut self, usage: Metrics) {
        self.cost += usage.cost();
        let Some((tokens, window)) = self.context.filter(|_| io::stdin().is_terminal()) else {
            return;
        };
        let window = window.map(|window| format!(" of {window}")).unwrap_or_default();
        let cost = match (self.cost, usage.unpriced_calls()) {
            (cost @ 1.., 0) => format!("${:.4}", cost as f64 / DOLLAR as f64),
            _ => "not known".to_owned(),
        };
        self.note(format_args!("context: {tokens}{window} tokens, cost: {cost}"));
    }

    /// Shows what gets approved: a file's diff, or else all of the arguments.
    fn request(&mut self, request: &Pending) {
        let (id, tool, arguments) = (request.id(), request.tool(), request.arguments());
        let field = |name| request.preview()?.get(name)?.as_str();
        match (request.question(), field("path").zip(field("diff"))) {
            (Some(question), _) => self.note(format_args!("{tool} asks: {question}")),
            (None, Some((path, diff))) => {
                self.note(format_args!("{id} waits for approval: {tool} {path}"));
                self.prompt(&diff.replace("\r\n", "\n"));
            }
            (None, None) => self.note(format_args!("{id} waits for approval: {tool} {arguments}")),
        }
    }

    pub fn ask(&mut self, request: &Pending) {
        self.request(request);
        match request.question() {
            Some(_) => self.prompt("Reply with a JSON object, or [y/n] "),
            None => self.prompt(&format!("Run {} ({})? [y/n] ", request.tool(), request.id())),
        }
    }

    /// Reports an end that no call has reported, so that `end` is a script's last line even then.
    pub fn end_without_call(&mut self, status: InvokeStatus, error: &str) {
        self.note(error);
        if self.json {
            let call_id = "0000000000000000";
            _ = self.json_line(&serde_json::json!({
                "type": "end", "status": status, "text": "", "error": error, "call_id": call_id,
                "usage": Metrics::default(),
            }));
        }
    }

    /// A note that cannot be written is dropped: there is nowhere left to say so.
    pub fn note(&mut self, note: impl Display) {
        _ = self.end_line();
        if mem::take(&mut self.is_mid_note) {
            self.prompt("\n");
        }
        let (dim, plain) = if is_styled() { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
        _ = writeln!(io::stderr(), "{dim}[{}]{plain}", escape(&note.to_string(), &[]));
    }

    /// A command's output, which is a note where standard output is for events.
    pub fn line(&mut self, line: &str) -> io::Result<()> {
        if self.json {
            self.note(line);
            return Ok(());
        }
        self.write(&(escape(line, &['\n', '\t']) + "\n"))
    }

    /// Writes to standard error, with no brackets and no end of line.
    pub fn prompt(&mut self, text: &str) {
        _ = write!(io::stderr(), "{}", escape(text, &['\n', '\t']));
    }

    fn json_line(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        self.write(&(escape(&serde_json::to_string(value)?, &[]) + "\n"))
    }

    fn end_line(&mut self) -> io::Result<()> {
        if self.is_mid_line { self.write("\n") } else { Ok(()) }
    }

    /// Unlike `print!`, this does not panic at a closed pipe.
    fn write(&mut self, text: &str) -> io::Result<()> {
        if !text.is_empty() {
            self.is_mid_line = !text.ends_with('\n');
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.as_bytes())?;
        stdout.flush()
    }
}

fn is_styled() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Spells out control characters, with which a model could rewrite the screen or the clipboard.
/// The spelling is JSON's, so JSON keeps its meaning.
fn escape(text: &str, keep: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if !character.is_control() || keep.contains(&character) => escaped.push(character),
            '\n' => escaped.push_str("\\n"),
            _ => escaped.push_str(&format!("\\u{:04x}", u32::from(character))),
        }
    }
    escaped
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
