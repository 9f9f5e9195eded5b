use std::collections::HashSet;

use serde_json::Value;

use super::shared::*;
use super::{claude, families, schema};

pub(super) fn check(request: &Request) -> Verdict {
    let (body, config) = (&request.body, &request.body["toolConfig"]);
    require!(has_only(
        body,
        "messages system inferenceConfig toolConfig additionalModelRequestFields outputConfig"
    ));
    require!(
        list(&body["system"])
            .iter()
            .all(|block| is_text(&block["text"]) || block["cachePoint"].is_object())
    );
    require!(config.is_null() || !list(&config["tools"]).is_empty());
    require!(config["toolChoice"].is_null() || has_only(&config["toolChoice"], "auto any tool"));
    for tool in list(&config["tools"]).iter().filter_map(|tool| tool.get("toolSpec")) {
        require!(is_name(&tool["name"]) && tool["description"] != "");
        schema::tool(&tool["inputSchema"]["json"], true)?;
    }
    let format = body.pointer("/outputConfig/textFormat/structure/jsonSchema/schema");
    let format: Option<Value> =
        format.map(|text| serde_json::from_str(word(text)).unwrap_or_default());
    let specs = list(&config["tools"]).iter().map(|tool| &tool["toolSpec"]);
    let strict =
        specs.filter(|spec| spec["strict"] == true).map(|spec| &spec["inputSchema"]["json"]);
    schema::anthropic_strict(&Vec::from_iter(strict), format.as_ref())?;
    let [max_tokens, temperature, top_p] =
        ["maxTokens", "temperature", "topP"].map(|name| &body["inferenceConfig"][name]);
    let thinking = &body["additionalModelRequestFields"]["thinking"];
    let forces_a_call =
        config["toolChoice"]["any"].is_object() || config["toolChoice"]["tool"].is_object();
    claude::settings(
        request,
        &claude::Settings { max_tokens, thinking, temperature, top_p, forces_a_call },
    )?;

    let blocks = list(&body["messages"]).iter().flat_map(|message| list(&message["content"]));
    let marks =
        blocks.chain(list(&body["system"])).filter(|block| block["cachePoint"].is_object()).count();
    let has_cache = families::may_be_claude(request) || request.is_for(&["nova", "ergo"]);
    require!(marks <= if has_cache { 4 } else { 0 });
    families::check(request)?;
    messages(body)?;
    attachments(body)?;
    claude::bound_thinking(request)
}

fn messages(body: &Value) -> Verdict {
    let mut calls = Calls::default();
    require!(list(&body["messages"]).last().is_some_and(|last| last["role"] == "user"));
    for (message, role) in
        list(&body["messages"]).iter().zip(["user", "assistant"].into_iter().cycle())
    {
        require!(message["role"] == role && !list(&message["content"]).is_empty());
        for block in list(&message["content"]) {
            require!(block.as_object().is_some_and(|union| union.len() == 1));
            require!(block["text"].is_null() || is_text(&block["text"]));
            require!(
                role == "assistant" || block["toolResult"].is_object() || calls.open.is_empty()
            );
            if let Some(call) = block.get("toolUse") {
                require!(
                    fits(word(&call["toolUseId"]), "_.:-")
                        && is_name(&call["name"])
                        && call["input"].is_object()
                );
                require!(body["toolConfig"].is_object());
                calls.call(&call["toolUseId"])?;
            } else if let Some(result) = block.get("toolResult") {
                require!(!list(&result["content"]).is_empty());
                require!(
                    list(&result["content"])
                        .iter()
                        .all(|each| each["text"] != "" && each["audio"].is_null())
                );
                calls.result(&result["toolUseId"])?;
            }
        }
        require!(role == "assistant" || calls.open.is_empty());
        require!(
            list(&message["content"]).last().is_some_and(|last| last["reasoningContent"].is_null())
        );
    }
    require!(calls.open.is_empty());
    Ok(())
}

fn attachments(body: &Value) -> Verdict {
    let (mut sides, mut names) = (Vec::new(), HashSet::new());
    for message in list(&body["messages"]) {
        let outer = list(&message["content"]).iter();
        let blocks = Vec::from_iter(
            outer.flat_map(|block| list(&block["toolResult"]["content"]).iter().chain([block])),
        );
        for block in &blocks {
            if let Some(bytes) = block.pointer("/image/source/bytes") {
                sides.push(image(
                    &format!("image/{}", word(&block["image"]["format"])),
                    word(bytes),
                )?);
            } else if let Some(location) = block.pointer("/image/source/s3Location") {
                require!(word(&location["uri"]).starts_with("s3://"));
            } else if let Some(document) = block.get("document") {
                let name = word(&document["name"]);
                require!(
                    name.chars().all(|c| c.is_ascii_alphanumeric() || " -()[]".contains(c))
                        && !name.contains("  ")
                );
                require!(names.insert(name) && blocks.iter().any(|each| each["text"].is_string()));
                require!(
                    document["source"]["text"].is_null()
                        || document["citations"]["enabled"] == true
                );
            }
        }
    }
    require!(sides.len() <= 20 && names.len() <= 5);
    claude::images(&sides)
}
