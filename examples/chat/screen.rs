//! All output. The model's text or the events go to standard output, and notes to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use invocant::{Event, EventKind, Finish, InvokeStatus, Metrics};

/// How much of a tool's arguments, and of its result, a note shows.
const EXCERPT_CHARS: usize = 120;

pub struct Screen {
    json: bool,
    is_mid_line: bool,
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
        Self { json, is_mid_line: false }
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
            EventKind::ModelReply { finish, citations, .. } => {
                self.end_line()?;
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
            EventKind::End { status: InvokeStatus::Suspended, pending, .. } => {
                for request in pending {
                    // All of the arguments, since that is what gets approved.
                    let (id, tool, arguments) = (request.id(), request.tool(), request.arguments());
                    self.note(format_args!("{id} waits for approval: {tool} {arguments}"));
                }
            }
            EventKind::End { error: Some(error), .. } => self.note(error),
            _ => {}
        }
        Ok(())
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

    /// Writes at the place where the user types.
    pub fn prompt(&mut self, text: &str) {
        _ = write!(io::stderr(), "{}", escape(text, &['\n']));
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
