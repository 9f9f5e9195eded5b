//! How a tool call looks in the editor: its title, its kind, its diff and its output.

use std::path::Path;

use invocant_core::{CallId, Content};
use serde_json::{Value, json};

use crate::content;

/// Each update carries all that is shown of a tool's live output, so only its end is.
const MAX_LIVE_BYTES: usize = 8 << 10;

#[derive(PartialEq)]
pub(crate) enum Stage {
    Running,
    /// It waits for the answer to the request with this id.
    Asked(String),
    /// It has its answer, and nothing has been heard of it since.
    Answered,
}

/// A tool call that the editor shows, and that has no result yet.
pub(crate) struct Shown {
    /// The editor's id for it. A model may use its own ids twice.
    pub(crate) id: String,
    /// The call that it is in, unless it is replayed or known only from a request.
    pub(crate) call: Option<CallId>,
    pub(crate) model_id: String,
    pub(crate) name: String,
    pub(crate) arguments: Value,
    pub(crate) stage: Stage,
    output: String,
    diff: Option<Value>,
}

impl Shown {
    pub(crate) fn new(
        id: String,
        call: Option<CallId>,
        model_id: &str,
        name: &str,
        arguments: &str,
    ) -> Self {
        let (model_id, name, arguments) = (model_id.to_owned(), name.to_owned(), parse(arguments));
        Self {
            id,
            call,
            model_id,
            name,
            arguments,
            stage: Stage::Running,
            output: String::new(),
            diff: None,
        }
    }

    /// All its fields, as its first update and a request for permission carry them.
    pub(crate) fn describe(&self, status: &str, cwd: &Path) -> Value {
        let subject = ["command", "pattern", "path", "url", "query"];
        let subject = subject.iter().find_map(|key| self.arguments[key].as_str());
        let title = match (&*self.name, subject) {
            // The user approves what the title says, so a command is never cut short.
            ("shell", Some(command)) => command.to_owned(),
            (name, Some(subject)) => format!("{name} {subject:.200}"),
            (name, None) => name.to_owned(),
        };
        let path = self.arguments["path"].as_str().filter(|_| self.kind() != "other");
        let locations = Vec::from_iter(path.map(|path| json!({"path": absolute(path, cwd)})));
        json!({
            "toolCallId": self.id, "title": title, "kind": self.kind(), "status": status,
            "rawInput": self.arguments, "locations": locations,
        })
    }

    /// Editors allow some kinds without asking, so only this library's own names get one.
    fn kind(&self) -> &'static str {
        match &*self.name {
            "read_file" | "list_files" => "read",
            "write_file" | "edit_file" => "edit",
            "grep" | "glob" => "search",
            "shell" => "execute",
            _ => "other",
        }
    }

    /// Changes some of its fields.
    pub(crate) fn update(&self, mut fields: Value) -> Value {
        fields["sessionUpdate"] = "tool_call_update".into();
        fields["toolCallId"] = self.id.clone().into();
        fields
    }

    pub(crate) fn progress(&mut self, progress: &Value, cwd: &Path) -> Option<Value> {
        let shown = if let Some(piece) = progress.as_str() {
            self.output.push_str(piece);
            let excess = self.output.len().saturating_sub(MAX_LIVE_BYTES);
            self.output.drain(..self.output.ceil_char_boundary(excess));
            verbatim("", &self.output)
        } else if let Some(diff) = diff(progress, cwd) {
            self.diff.insert(diff).clone()
        } else {
            verbatim("", progress["message"].as_str()?)
        };
        Some(self.update(json!({"content": [shown]})))
    }

    pub(crate) fn finish(mut self, result: &Content, is_error: bool, cwd: &Path) -> Value {
        let shown = match self.diff.take().filter(|_| !is_error) {
            Some(diff) => vec![diff],
            None => {
                let text = (!result.text().is_empty()).then(|| verbatim("", result.text()));
                text.into_iter().chain(content::attachments(result).into_iter().map(wrap)).collect()
            }
        };
        // A hook or an approver may have changed the arguments, so all fields go again.
        let mut fields = self.describe(if is_error { "failed" } else { "completed" }, cwd);
        fields["content"] = shown.into();
        self.update(fields)
    }
}

/// Arguments that are not JSON are shown as the text that they are.
pub(crate) fn parse(arguments: &str) -> Value {
    serde_json::from_str(arguments).unwrap_or_else(|_| arguments.into())
}

/// What a tool says that it would do.
pub(crate) fn preview(preview: &Value, cwd: &Path) -> Value {
    diff(preview, cwd).unwrap_or_else(|| match preview.as_str() {
        Some(text) => verbatim("", text),
        None => verbatim("json", &format!("{preview:#}")),
    })
}

/// A change as the file tools report it. A very large one comes without the two texts.
fn diff(change: &Value, cwd: &Path) -> Option<Value> {
    let path = absolute(change["path"].as_str()?, cwd);
    let Some(new_text) = change["new_text"].as_str() else {
        return Some(verbatim("diff", change["diff"].as_str()?));
    };
    Some(
        json!({"type": "diff", "path": path, "oldText": change["old_text"].as_str(), "newText": new_text}),
    )
}

fn absolute(path: &str, cwd: &Path) -> String {
    cwd.join(path).components().as_path().to_string_lossy().into_owned()
}

pub(crate) fn plain(text: &str) -> Value {
    wrap(content::text_block(text))
}

/// Editors render text as Markdown. A fence keeps a tool's output from becoming links or images.
fn verbatim(language: &str, text: &str) -> Value {
    let text = without_escapes(text);
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    plain(&format!("{fence}{language}\n{}\n{fence}", text.trim_end_matches('\n')))
}

fn wrap(block: Value) -> Value {
    json!({"type": "content", "content": block})
}

/// Takes out colours and the other codes that are meant for a terminal.
fn without_escapes(text: &str) -> String {
    let (mut clean, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        if character == '\u{1b}' && characters.next_if_eq(&'[').is_some() {
            while characters.next_if(|it| matches!(it, ' '..='?')).is_some() {}
            characters.next_if(|it| matches!(it, '@'..='~'));
        } else if !character.is_control() || matches!(character, '\n' | '\t') {
            clean.push(character);
        }
    }
    clean
}
