use serde_json::Value;

use super::shared::*;
use super::{efforts, schema};
use crate::request::SIGNED;

pub(super) fn check(request: &Request) -> Verdict {
    let body = &request.body;
    require!(has_only(
        body,
        "model messages tools tool_choice response_format max_tokens max_completion_tokens stream
         stream_options temperature top_p stop reasoning_effort thinking parallel_tool_calls user
         safety_identifier prompt_cache_key prompt_cache_options cache_control"
    ));
    require!(body["stream_options"].is_null() || body["stream"] == true);
    require!(
        !list(&body["tools"]).is_empty()
            || (body["tools"].is_null() && body["tool_choice"].is_null())
    );
    require!(body["stream_options"].is_null() || !request.url.contains("api.mistral.ai"));
    require!(body["parallel_tool_calls"].is_null() || body["tools"].is_array());
    efforts::check(request, &body["reasoning_effort"])?;
    if request.url.contains("api.openai.com") {
        require!(
            body["max_tokens"].is_null()
                && body["thinking"].is_null()
                && list(&body["stop"]).len() <= 4
        );
        require!(
            !request.is_for(&["gpt-5.6", "gpt-6"])
                || body["tools"].is_null()
                || body["reasoning_effort"] == "none"
        );
        require!(
            !request.is_for(&["gpt-5.4", "gpt-5.5"])
                || body["tools"].is_null()
                || is_one_of(&body["reasoning_effort"], "none")
        );
    }
    for tool in list(&body["tools"]) {
        require!(tool["type"] == "function" && is_name(&tool["function"]["name"]));
        schema::tool(&tool["function"]["parameters"], request.is_for(&["claude"]))?;
        if tool["function"]["strict"] == true {
            schema::openai_strict(&tool["function"]["parameters"])?;
        }
    }
    if let Some(format) = body.get("response_format") {
        require!(!request.url.contains("api.deepseek.com"));
        schema::openai_format(&format["json_schema"])?;
    }
    // Anthropic's marks go only through a gateway, whose names have a slash.
    let parts = list(&body["messages"]).iter().flat_map(|message| list(&message["content"]));
    let marks = parts.chain([body]).filter(|part| part.get("cache_control").is_some()).count();
    require!(marks <= if request.is_for(&["/"]) { 4 } else { 0 });
    messages(request)
}

/// The content of a system's or a tool's message.
fn text_alone(request: &Request, content: &Value) -> Verdict {
    require!(content.is_string() || !list(content).is_empty());
    require!(list(content).iter().all(|each| each["type"] == "text"));
    list(content).iter().try_for_each(|each| part(request, each))
}

fn messages(request: &Request) -> Verdict {
    let (mut calls, mut last) = (Calls::default(), "");
    let is_mistral = request.is_for(&["stral"]);
    for message in list(&request.body["messages"]) {
        let role = word(&message["role"]);
        require!(role == "tool" || calls.open.is_empty());
        match role {
            "system" => {
                text_alone(request, &message["content"])?;
                require!(last.is_empty() || !(is_mistral || request.is_for(&["qwen"])));
            }
            "user" => {
                require!(last != "user" && !(is_mistral && last == "tool"));
                require!(is_text(&message["content"]) || !list(&message["content"]).is_empty());
                list(&message["content"]).iter().try_for_each(|each| part(request, each))?;
            }
            "tool" => {
                require!(has_only(message, "role content tool_call_id"));
                text_alone(request, &message["content"])?;
                require!(!is_mistral || word(&message["tool_call_id"]).len() == 9);
                calls.result(&message["tool_call_id"])?;
            }
            _ => {
                require!(role == "assistant");
                assistant(request, message)?;
                list(&message["tool_calls"]).iter().try_for_each(|call| calls.call(&call["id"]))?;
            }
        }
        last = role;
    }
    require!(calls.open.is_empty() && !last.is_empty());
    Ok(())
}

fn part(request: &Request, part: &Value) -> Verdict {
    breakpoint(request, part)?;
    require!(part["type"] != "input_audio" || !request.is_for(&["gpt-5", "gpt-6"]));
    match word(&part["type"]) {
        "text" => require!(is_text(&part["text"])),
        "image_url" => {
            require!(!request.is_for(&["deepseek-chat", "gpt-oss"]));
            image_url(&part["image_url"]["url"])?;
        }
        "file" => {
            require!(is_text(&part["file"]["filename"]));
            require!(word(&part["file"]["file_data"]).starts_with("data:application/pdf;base64,"));
        }
        kind => {
            require!(kind == "input_audio" && is_one_of(&part["input_audio"]["format"], "wav mp3"))
        }
    }
    Ok(())
}

fn assistant(request: &Request, message: &Value) -> Verdict {
    require!(has_only(
        message,
        "role content tool_calls reasoning reasoning_content reasoning_details extra_content"
    ));
    require!(!request.url.contains("api.groq.com") || message["reasoning_content"].is_null());
    require!(is_absent_or_filled(&message["tool_calls"]));
    require!(!word(&message["content"]).is_empty() || message["tool_calls"].is_array());
    // Behind a gateway, one vendor refuses what another has signed.
    for detail in list(&message["reasoning_details"])
        .iter()
        .filter(|each| word(&each["signature"]).starts_with(SIGNED))
    {
        require!(detail["format"] == request.model.as_str());
    }
    for call in list(&message["tool_calls"]) {
        require!(has_only(call, "id type function extra_content") && call["type"] == "function");
        require!(
            is_name(&call["function"]["name"]) && holds_object(&call["function"]["arguments"])
        );
        require!(!request.url.contains("api.openai.com") || word(&call["id"]).len() <= 40);
    }
    if let Some(first) =
        message["tool_calls"].get(0).filter(|_| message["reasoning_details"].is_null())
    {
        require!(
            !request.url.contains("api.deepseek.com") || message["reasoning_content"].is_string()
        );
        require!(
            !request.is_for(&["gemini-3"])
                || is_text(&first["extra_content"]["google"]["thought_signature"])
        );
    }
    Ok(())
}
