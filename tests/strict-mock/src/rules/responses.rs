use serde_json::Value;

use super::shared::*;
use super::{efforts, schema};
use crate::request::{SIGNED, signature};

pub(super) fn check(request: &Request) -> Verdict {
    let body = &request.body;
    require!(has_only(
        body,
        "model instructions input tools tool_choice text max_output_tokens store include stream
         temperature top_p reasoning parallel_tool_calls user safety_identifier prompt_cache_key
         prompt_cache_options"
    ));
    require!(body["store"].is_boolean() && is_absent_or_filled(&body["tools"]));
    require!(body["tools"].is_array() || body["tool_choice"].is_null());
    require!(
        !request.model.starts_with("gpt-4")
            || !list(&body["include"]).contains(&"reasoning.encrypted_content".into())
    );
    require!(body["parallel_tool_calls"].is_null() || body["tools"].is_array());
    require!(is_one_of(&body["reasoning"]["summary"], "auto concise detailed"));
    efforts::check(request, &body["reasoning"]["effort"])?;
    for tool in list(&body["tools"]) {
        require!(is_one_of(&tool["type"], "function web_search code_interpreter"));
        if tool["type"] == "function" {
            require!(is_name(&tool["name"]) && tool["strict"].is_boolean());
            schema::tool(&tool["parameters"], false)?;
            if tool["strict"] == true {
                schema::openai_strict(&tool["parameters"])?;
            }
        }
    }
    body["text"].get("format").map_or(Ok(()), schema::openai_format)?;
    input(request)
}

fn input(request: &Request) -> Verdict {
    let (mut calls, mut is_after_reasoning) = (Calls::default(), false);
    // Kimi makes ids such as `functions.add:0`, and insists on getting them back.
    let id_characters = if request.is_for(&["kimi"]) { "_-.:" } else { "_-" };
    for item in list(&request.body["input"]) {
        match word(&item["type"]) {
            "message" => {
                require!(
                    has_only(item, "type role content phase")
                        && is_one_of(&item["role"], "user assistant developer")
                );
                require!(!word(&item["content"]).is_empty() || !list(&item["content"]).is_empty());
                require!(
                    item["role"] == "assistant" || (calls.open.is_empty() && !is_after_reasoning)
                );
                list(&item["content"]).iter().try_for_each(|each| part(request, each))?;
            }
            "function_call" => {
                require!(
                    has_only(item, "type call_id name arguments")
                        && fits(word(&item["call_id"]), id_characters)
                );
                require!(is_name(&item["name"]) && holds_object(&item["arguments"]));
                calls.call(&item["call_id"])?;
            }
            "function_call_output" => {
                require!(
                    !is_after_reasoning
                        && (item["output"].is_string() || item["output"].is_array())
                );
                list(&item["output"]).iter().try_for_each(|each| part(request, each))?;
                calls.result(&item["call_id"])?;
            }
            "reasoning" => {
                let sealed = word(&item["encrypted_content"]);
                require!(item["encrypted_content"].is_string() || !item["content"].is_null());
                require!(!sealed.starts_with(SIGNED) || sealed == signature(&request.model, &[]));
            }
            other => require!(!other.is_empty()),
        }
        is_after_reasoning = item["type"] == "reasoning";
    }
    require!(
        calls.open.is_empty() && !is_after_reasoning && !list(&request.body["input"]).is_empty()
    );
    Ok(())
}

fn part(request: &Request, part: &Value) -> Verdict {
    breakpoint(request, part)?;
    require!(part["type"] != "input_audio" || !request.is_for(&["gpt-5", "gpt-6.2"]));
    match word(&part["type"]) {
        "input_image" => image_url(&part["image_url"])?,
        "input_file" => require!(
            part["file_url"].is_string()
                || (is_text(&part["filename"]) && is_text(&part["file_data"]))
        ),
        "input_audio" => require!(word(&part["audio_url"]).starts_with("data:audio/")),
        kind => require!(kind == "input_text" && part["text"].is_string()),
    }
    Ok(())
}
