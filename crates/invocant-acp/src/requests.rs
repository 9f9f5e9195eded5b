//! Puts a call's request to the user: an approval as a request for permission, and a tool's question
//! as a form or a page.

use invocant_core::{Answer, Pending};
use serde_json::{Value, json};

use crate::always;
use crate::editor::Editor;
use crate::settings::AcpSession;

pub(crate) enum Choice {
    Answer(Answer),
    /// An approval, with the key under which it is to be remembered.
    Always(String),
    /// The editor has given up the prompt.
    Cancel,
}

/// `tool_call` is the request's tool call, as the editor shows it.
pub(crate) async fn ask(
    editor: &Editor,
    session: &AcpSession,
    request: &Pending,
    tool_call: Value,
) -> Choice {
    match request.question() {
        Some(question) => Choice::Answer(
            ask_question(editor, session.id(), request.id(), question, &tool_call).await,
        ),
        None if request.is_external() => {
            Choice::Answer(Answer::error("not run: this tool is not available in an editor"))
        }
        None => ask_permission(editor, session, request, tool_call).await,
    }
}

async fn ask_permission(
    editor: &Editor,
    session: &AcpSession,
    request: &Pending,
    tool_call: Value,
) -> Choice {
    let option = |kind: &str, name: &str| json!({"optionId": kind, "kind": kind, "name": name});
    let key = always::key(session.cwd(), request.tool(), request.arguments());
    let mut options = vec![option("allow_once", "Allow"), option("reject_once", "Reject")];
    if key.is_some() {
        options
            .insert(1, option("allow_always", &always::label(request.tool(), request.arguments())));
    }
    let params = json!({"sessionId": session.id(), "toolCall": tool_call, "options": options});
    let result = editor.request("session/request_permission", params).await.unwrap_or_default();
    let outcome = &result["outcome"];
    match (outcome["outcome"].as_str(), outcome["optionId"].as_str(), key) {
        (Some("cancelled"), ..) => Choice::Cancel,
        (Some("selected"), Some("allow_once"), _) => Choice::Answer(Answer::approve()),
        (Some("selected"), Some("allow_always"), Some(key)) => Choice::Always(key),
        (Some("selected"), Some("reject_once"), _) => {
            Choice::Answer(Answer::deny("the user has rejected it"))
        }
        _ => Choice::Answer(Answer::deny("the editor could not ask the user")),
    }
}

/// It takes the shape that MCP servers' questions have. Any other is asked as text, with one field
/// for the reply.
async fn ask_question(
    editor: &Editor,
    session: &str,
    id: &str,
    question: &Value,
    tool_call: &Value,
) -> Answer {
    let text = question.as_str().or(question["message"].as_str());
    let text = text.map_or_else(|| question.to_string(), str::to_owned);
    let message = match question["server"].as_str() {
        Some(server) => format!("The MCP server {server} asks: {text}"),
        None => text,
    };
    let one_field = json!({"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]});
    let (mode, mut params) = match (question["url"].as_str(), question.get("schema")) {
        (Some(url), _) => ("url", json!({"url": url, "elicitationId": id})),
        (None, schema) => ("form", json!({"requestedSchema": schema.unwrap_or(&one_field)})),
    };
    if !editor.can_ask(mode) {
        return Answer::deny("the editor cannot ask the user");
    }
    for (name, value) in [("mode", mode), ("message", &message), ("sessionId", session)] {
        params[name] = value.into();
    }
    params["toolCallId"] = tool_call["toolCallId"].clone();
    let result = editor.request("elicitation/create", params).await.unwrap_or_default();
    let values = &result["content"];
    match (result["action"].as_str(), values["answer"].as_str()) {
        (Some("accept"), Some(text)) if question.get("schema").is_none() => Answer::result(text),
        (Some("accept"), _) if values.is_object() => Answer::result(values.to_string()),
        (Some("accept"), _) => Answer::result("{}"),
        _ => Answer::deny("the user has not answered"),
    }
}
