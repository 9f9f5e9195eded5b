use serde_json::Value;

use super::shared::*;
use super::{claude, schema};

pub(super) fn check(request: &Request) -> Verdict {
    let body = &request.body;
    require!(has_only(
        body,
        "model max_tokens system messages tools tool_choice output_config stream temperature top_p
         stop_sequences thinking metadata cache_control anthropic_version container context_management"
    ));
    // Vertex has the model in its URL, and runs none of Anthropic's tools but the search.
    if request.url.contains("/publishers/anthropic/") {
        require!(body["model"].is_null() && body["anthropic_version"] == "vertex-2023-10-16");
        require!(request.streams == (body["stream"] == true));
        require!(
            list(&body["tools"]).iter().all(|tool| is_one_of(&tool["type"], "web_search_20250305"))
        );
    } else {
        require!(body["anthropic_version"].is_null());
    }
    let runs_code = list(&body["tools"]).iter().any(|tool| tool["name"] == "code_execution");
    require!(body["container"].is_null() || (runs_code && !has_only(&body["container"], "id")));
    require!(body["max_tokens"].is_u64() && is_absent_or_filled(&body["tools"]));
    require!(body["tools"].is_array() || body["tool_choice"].is_null());
    require!(body["tool_choice"]["type"] != "none" || has_only(&body["tool_choice"], "type"));
    require!(list(&body["system"]).iter().all(|block| is_text(&block["text"])));
    require!(is_one_of(&body["output_config"]["effort"], "low medium high xhigh max"));
    let forces_a_call =
        body["tool_choice"]["type"] == "any" || body["tool_choice"]["type"] == "tool";
    let [max_tokens, thinking, temperature, top_p] =
        ["max_tokens", "thinking", "temperature", "top_p"].map(|name| &body[name]);
    claude::settings(
        request,
        &claude::Settings { max_tokens, thinking, temperature, top_p, forces_a_call },
    )?;
    for tool in list(&body["tools"]) {
        require!(is_name(&tool["name"]));
        if tool["type"].is_null() {
            schema::tool(&tool["input_schema"], true)?;
        }
    }
    let strict = list(&body["tools"]).iter().filter(|tool| tool["strict"] == true);
    let strict = Vec::from_iter(strict.map(|tool| &tool["input_schema"]));
    let format = body.pointer("/output_config/format/schema");
    require!(
        !request.is_for(&["claude-3", "sonnet-4-2"]) || (strict.is_empty() && format.is_none())
    );
    schema::anthropic_strict(&strict, format)?;
    cache_marks(body)?;
    roles(request)?;
    calls(body)?;
    attachments(body)?;
    claude::bound_thinking(request)
}

fn blocks(body: &Value) -> impl Iterator<Item = &Value> {
    list(&body["messages"]).iter().flat_map(|message| list(&message["content"]))
}

fn cache_marks(body: &Value) -> Verdict {
    let marked =
        list(&body["tools"]).iter().chain(list(&body["system"])).chain(blocks(body)).chain([body]);
    let marked = Vec::from_iter(marked.filter(|block| block.get("cache_control").is_some()));
    require!(marked.len() <= 4 && marked.iter().all(|block| block["signature"].is_null()));
    require!(marked.is_sorted_by_key(|block| block["cache_control"]["ttl"] != "1h"));
    Ok(())
}

fn roles(request: &Request) -> Verdict {
    let mut last = "";
    for message in list(&request.body["messages"]) {
        let role = word(&message["role"]);
        require!(is_text(&message["content"]) || !list(&message["content"]).is_empty());
        match role {
            "user" => require!(last.is_empty() || last == "assistant"),
            "system" => {
                require!(last == "user" && request.is_for(&["sonnet-5-6", "opus-5", "fable"]))
            }
            _ => require!(role == "assistant" && (last == "user" || last == "system")),
        }
        last = role;
    }
    let end = list(&request.body["messages"])
        .last()
        .map(|message| &message["content"])
        .ok_or("no messages")?;
    let text = word(list(end).last().map_or(end, |block| &block["text"]));
    require!(last != "assistant" || text == text.trim_end());
    // Current models go on from their own tools' work, and from nothing else.
    require!(last != "assistant" || end.is_array() || !request.is_for(&["sonnet-5", "opus-5"]));
    Ok(())
}

fn calls(body: &Value) -> Verdict {
    let (mut calls, mut server_calls) = (Calls::default(), Calls::default());
    for message in list(&body["messages"]) {
        let is_assistant = message["role"] == "assistant";
        require!(
            message["content"].is_array()
                || (calls.open.is_empty() && (is_assistant || server_calls.open.is_empty()))
        );
        for block in list(&message["content"]) {
            // Results come first, and nothing else may interrupt a tool that the server is running.
            require!(
                is_assistant
                    || block["type"] == "tool_result"
                    || (calls.open.is_empty() && server_calls.open.is_empty())
            );
            match word(&block["type"]) {
                "text" => require!(is_text(&block["text"])),
                "thinking" => {
                    require!(is_text(&block["signature"]) && block["thinking"].is_string())
                }
                "tool_use" => {
                    require!(
                        is_name(&block["id"])
                            && is_name(&block["name"])
                            && block["input"].is_object()
                    );
                    require!(body["tools"].is_array());
                    calls.call(&block["id"])?;
                }
                "tool_result" => {
                    require!(
                        block["content"] != ""
                            && (block["is_error"] != true || !block["content"].is_null())
                    );
                    calls.result(&block["tool_use_id"])?;
                }
                "server_tool_use" => server_calls.call(&block["id"])?,
                "web_search_tool_result" | "web_fetch_tool_result" => {
                    server_calls.result(&block["tool_use_id"])?
                }
                _ if server_calls.open.contains(&word(&block["tool_use_id"])) => {
                    server_calls.result(&block["tool_use_id"])?
                }
                other => require!(!other.is_empty()),
            }
        }
        require!(is_assistant || calls.open.is_empty());
        require!(list(&message["content"]).last().is_none_or(|last| last["type"] != "thinking"));
    }
    require!(calls.open.is_empty());
    Ok(())
}

fn attachments(body: &Value) -> Verdict {
    let (mut sides, mut documents) = (Vec::new(), 0);
    for block in blocks(body).flat_map(|block| list(&block["content"]).iter().chain([block])) {
        let source = &block["source"];
        match (word(&block["type"]), word(&source["type"])) {
            ("image", "base64") => {
                sides.push(image(word(&source["media_type"]), word(&source["data"]))?)
            }
            ("document", kind) => {
                documents += 1;
                require!(
                    kind == "url"
                        || source["media_type"]
                            == if kind == "text" { "text/plain" } else { "application/pdf" }
                );
                require!(block["citations"].is_null() || body["output_config"]["format"].is_null());
            }
            _ => {}
        }
        require!(
            list(&block["citations"])
                .iter()
                .all(|cited| cited["document_index"].as_u64() < Some(documents))
        );
    }
    claude::images(&sides)
}
