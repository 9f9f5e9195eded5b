//! A model that is just able to run a tool loop.

use serde_json::Value;

use crate::render::Said;
use crate::request::{Protocol, Request, list, signature, word};

/// Calls the request's first tool when a user has spoken last, with the numbers in those words as
/// its arguments. Otherwise it answers with the last result. All its reasoning is signed.
pub fn answer(request: &Request) -> Said {
    let prompt = request.prompt();
    let is_note = |entry: &&Value| entry[0] == "system" || entry[0] == "developer";
    let last = &prompt[2..].iter().rfind(|entry| !is_note(entry)).unwrap_or(&Value::Null)[1];
    let places = [
        "/output",
        "/functionResponse/response/output",
        "/toolResult/content/0/text",
        "/content",
        "/text",
    ];
    let text = places.iter().find_map(|place| last.pointer(place)?.as_str()).unwrap_or_default();
    let is_result = ["tool_call_id", "call_id", "tool_use_id", "functionResponse", "toolResult"]
        .iter()
        .any(|key| last.get(key).is_some());

    // Where a result cannot hold an attachment, that follows it as the user's.
    let is_attachment = |entry: &Value| {
        entry[0] == "user" && entry[1].get("text").is_none() && entry[1].get("role").is_none()
    };
    let words = prompt.iter().rfind(|entry| !is_attachment(entry)).map(Value::to_string);
    let is_result =
        is_result || words.is_some_and(|words| words.contains("From the result of the tool"));

    // Only Claude's signatures depend on what came before them.
    let is_bound = matches!(request.protocol, Protocol::Messages | Protocol::Converse);
    let signature = signature(&request.model, if is_bound { &prompt } else { &[] });
    // On Chat Completions only a gateway, whose names have a slash, passes signatures on.
    let reasons = request.protocol != Protocol::Chat || request.model.contains('/');
    let mut said = Said {
        model: request.model.clone(),
        reasoning: reasons.then(|| ("Hm.".to_owned(), signature)),
        ..Said::default()
    };
    match first_tool(request).filter(|_| !is_result) {
        Some((name, schema)) => {
            let mut numbers = text
                .split(|c: char| !c.is_ascii_digit())
                .filter_map(|digits| digits.parse::<u64>().ok());
            let arguments = list(&schema["required"])
                .iter()
                .map(|name| (word(name), numbers.next().unwrap_or(7)));
            said.calls.push((
                format!("call{:05}", prompt.len()),
                name.to_owned(),
                arguments.collect(),
            ));
        }
        None if is_result => said.text = format!("The tool says {text}."),
        None => said.text = "I have nothing to add.".to_owned(),
    }
    said
}

/// Its name and its schema, unless tools are forbidden.
fn first_tool(request: &Request) -> Option<(&str, &Value)> {
    let body = &request.body;
    let choice = [
        &body["tool_choice"],
        &body["tool_choice"]["type"],
        &body["toolConfig"]["functionCallingConfig"]["mode"],
    ];
    if choice.iter().any(|choice| word(choice).eq_ignore_ascii_case("none")) {
        return None;
    }
    let (tool, schema) = match request.protocol {
        Protocol::Chat => ("/tools/0/function", "/parameters"),
        Protocol::Responses => ("/tools/0", "/parameters"),
        Protocol::Messages => ("/tools/0", "/input_schema"),
        Protocol::Gemini => ("/tools/0/functionDeclarations/0", "/parametersJsonSchema"),
        Protocol::Converse => ("/toolConfig/tools/0/toolSpec", "/inputSchema/json"),
    };
    let tool = match request.protocol {
        // The server's own tools are not called this way.
        Protocol::Messages => list(&body["tools"]).iter().find(|tool| tool["type"].is_null())?,
        _ => body.pointer(tool)?,
    };
    Some((word(&tool["name"]), tool.pointer(schema)?))
}
