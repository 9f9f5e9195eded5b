//! The rules that each vendor holds a request to. Field names are those of the vendors' SDKs.

use std::collections::HashSet;

use serde_json::Value;

use super::{Chat, Messages, Protocol, Responses};

type Verdict = Result<(), String>;

macro_rules! require {
    ($rule:expr) => {
        if !$rule {
            return Err(stringify!($rule).to_owned());
        }
    };
}

#[track_caller]
pub(crate) fn check(protocol: Protocol, request: &Value) {
    let verdict = match protocol {
        Chat => chat(request),
        Responses => responses(request),
        Messages => messages(request),
    };
    if let Err(rule) = verdict {
        panic!("{protocol:?} would refuse this request, which breaks `{rule}`: {request:.4000}");
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn has_only(value: &Value, names: &str) -> bool {
    value
        .as_object()
        .is_some_and(|all| all.keys().all(|key| names.split(' ').any(|name| name == key)))
}

fn is_name(value: &Value) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    (1..=64).contains(&word(value).len()) && word(value).chars().all(fits)
}

fn holds_object(value: &Value) -> bool {
    word(value).trim_start().starts_with('{')
        && serde_json::from_str::<serde::de::IgnoredAny>(word(value)).is_ok()
}

#[derive(Default)]
struct Calls<'a> {
    seen: HashSet<&'a str>,
    open: Vec<&'a str>,
}

impl<'a> Calls<'a> {
    fn call(&mut self, id: &'a Value) -> Verdict {
        require!(!word(id).is_empty() && self.seen.insert(word(id)));
        self.open.push(word(id));
        Ok(())
    }

    fn result(&mut self, id: &Value) -> Verdict {
        require!(self.open.contains(&word(id)));
        self.open.retain(|open| *open != word(id));
        Ok(())
    }
}

fn chat(request: &Value) -> Verdict {
    require!(has_only(
        request,
        "model messages tools tool_choice response_format max_tokens max_completion_tokens stream stream_options"
    ));
    require!(request["stream_options"].is_null() || request["stream"] == true);
    require!(
        !list(&request["tools"]).is_empty()
            || (request["tools"].is_null() && request["tool_choice"].is_null())
    );
    for tool in list(&request["tools"]) {
        require!(tool["type"] == "function" && is_name(&tool["function"]["name"]));
        require!(tool["function"]["parameters"]["type"] == "object");
    }
    let (mut calls, mut last) = (Calls::default(), "");
    for message in list(&request["messages"]) {
        let role = word(&message["role"]);
        require!(role == "tool" || calls.open.is_empty());
        match role {
            "system" => require!(last.is_empty() && message["content"].is_string()),
            "user" => require!(
                last != "user"
                    && (message["content"].is_string() || !list(&message["content"]).is_empty())
            ),
            "tool" => {
                require!(
                    has_only(message, "role content tool_call_id")
                        && message["content"].is_string()
                );
                calls.result(&message["tool_call_id"])?;
            }
            _ => {
                require!(role == "assistant");
                require!(has_only(
                    message,
                    "role content tool_calls reasoning_content reasoning_details extra_content"
                ));
                require!(
                    message["tool_calls"].is_null() || !list(&message["tool_calls"]).is_empty()
                );
                require!(!word(&message["content"]).is_empty() || message["tool_calls"].is_array());
                for call in list(&message["tool_calls"]) {
                    require!(
                        has_only(call, "id type function extra_content")
                            && call["type"] == "function"
                    );
                    require!(
                        is_name(&call["function"]["name"])
                            && holds_object(&call["function"]["arguments"])
                    );
                    calls.call(&call["id"])?;
                }
            }
        }
        last = role;
    }
    require!(calls.open.is_empty() && !last.is_empty());
    Ok(())
}

fn responses(request: &Value) -> Verdict {
    require!(has_only(
        request,
        "model instructions input tools tool_choice text max_output_tokens store include stream"
    ));
    require!(request["store"] == false);
    require!(!list(&request["tools"]).is_empty() || request["tool_choice"].is_null());
    for tool in list(&request["tools"]) {
        require!(
            tool["type"] == "function" && is_name(&tool["name"]) && tool["strict"].is_boolean()
        );
        require!(tool["parameters"]["type"] == "object");
    }
    let (mut calls, mut is_after_reasoning) = (Calls::default(), false);
    for item in list(&request["input"]) {
        match word(&item["type"]) {
            "message" => {
                require!(has_only(item, "type role content phase"));
                require!(!word(&item["content"]).is_empty() || !list(&item["content"]).is_empty());
                require!(
                    item["role"] == "assistant" || (calls.open.is_empty() && !is_after_reasoning)
                );
            }
            "function_call" => {
                require!(
                    has_only(item, "type call_id name arguments") && is_name(&item["call_id"])
                );
                require!(is_name(&item["name"]) && holds_object(&item["arguments"]));
                calls.call(&item["call_id"])?;
            }
            "function_call_output" => {
                require!(
                    !is_after_reasoning
                        && (item["output"].is_string() || item["output"].is_array())
                );
                calls.result(&item["call_id"])?;
            }
            "reasoning" => {
                require!(item["encrypted_content"].is_string() || !item["content"].is_null())
            }
            other => require!(!other.is_empty()),
        }
        is_after_reasoning = item["type"] == "reasoning";
    }
    require!(calls.open.is_empty() && !is_after_reasoning && !list(&request["input"]).is_empty());
    Ok(())
}

fn messages(request: &Value) -> Verdict {
    require!(has_only(
        request,
        "model max_tokens system messages tools tool_choice output_config stream"
    ));
    require!(request["max_tokens"].is_u64());
    require!(!list(&request["tools"]).is_empty() || request["tool_choice"].is_null());
    require!(list(&request["system"]).iter().all(|block| !word(&block["text"]).trim().is_empty()));
    for tool in list(&request["tools"]) {
        require!(is_name(&tool["name"]) && tool["input_schema"]["type"] == "object");
    }
    let mut calls = Calls::default();
    for (message, role) in
        list(&request["messages"]).iter().zip(["user", "assistant"].iter().cycle())
    {
        require!(message["role"] == *role);
        if let Some(text) = message["content"].as_str() {
            require!(!text.trim().is_empty() && calls.open.is_empty());
            continue;
        }
        require!(!list(&message["content"]).is_empty());
        for block in list(&message["content"]) {
            require!(
                *role == "assistant" || block["type"] == "tool_result" || calls.open.is_empty()
            );
            match word(&block["type"]) {
                "text" => require!(!word(&block["text"]).trim().is_empty()),
                "thinking" => {
                    require!(!word(&block["signature"]).is_empty() && block["thinking"].is_string())
                }
                "tool_use" => {
                    require!(
                        is_name(&block["id"])
                            && is_name(&block["name"])
                            && block["input"].is_object()
                    );
                    require!(request["tools"].is_array());
                    calls.call(&block["id"])?;
                }
                "tool_result" => {
                    require!(
                        block["content"] != ""
                            && (block["is_error"] != true || !block["content"].is_null())
                    );
                    calls.result(&block["tool_use_id"])?;
                }
                other => require!(!other.is_empty()),
            }
        }
        require!(*role == "assistant" || calls.open.is_empty());
        require!(list(&message["content"]).last().is_some_and(|last| last["type"] != "thinking"));
    }
    require!(calls.open.is_empty() && !list(&request["messages"]).is_empty());
    Ok(())
}
