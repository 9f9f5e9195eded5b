use serde_json::Value;

use super::schema;
use super::shared::*;
use crate::request::{SIGNED, signature};

const LEVELS: [(&str, &str); 4] = [
    ("gemini-3-pro", "LOW HIGH"),
    ("gemini-3.8", "LOW MEDIUM HIGH"),
    ("gemini-4-neon", "LOW MEDIUM HIGH XHIGH"),
    ("gemma-4", "MINIMAL HIGH"),
];

pub(super) fn check(request: &Request) -> Verdict {
    let (body, config) = (&request.body, &request.body["generationConfig"]);
    require!(has_only(
        body,
        "contents systemInstruction tools toolConfig generationConfig safetySettings continuationToken"
    ));
    require!(
        body["systemInstruction"].is_null()
            || is_text(&body["systemInstruction"]["parts"][0]["text"])
    );
    require!(
        config.is_null()
            || has_only(
                config,
                "maxOutputTokens temperature topP stopSequences thinkingConfig responseMimeType responseJsonSchema"
            )
    );
    require!(list(&config["stopSequences"]).len() <= 5);
    require!(
        config["responseJsonSchema"].is_null() || config["responseMimeType"] == "application/json"
    );
    let levels = LEVELS.iter().find(|(part, _)| request.is_for(&[part]));
    let levels = levels.map_or("MINIMAL LOW MEDIUM HIGH", |(_, levels)| levels);
    require!(is_one_of(&config["thinkingConfig"]["thinkingLevel"], levels));
    require!(config["thinkingConfig"].is_null() || !request.is_for(&["gemini-2.0"]));
    require!(is_one_of(
        &body["toolConfig"]["functionCallingConfig"]["mode"],
        "AUTO ANY NONE VALIDATED"
    ));

    let declared = Vec::from_iter(
        list(&body["tools"]).iter().flat_map(|tool| list(&tool["functionDeclarations"])),
    );
    require!(
        is_absent_or_filled(&body["tools"])
            && (body["toolConfig"].is_null() || !declared.is_empty())
    );
    for tool in &declared {
        require!(
            fits(word(&tool["name"]), "_.:-")
                && word(&tool["name"]).starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        );
        schema::tool(&tool["parametersJsonSchema"], false)?;
    }
    if request.is_for(&["gemini-2"]) {
        require!(config["thinkingConfig"]["thinkingLevel"].is_null());
        require!(declared.is_empty() || config["responseMimeType"].is_null());
    } else {
        require!(config["thinkingConfig"]["thinkingBudget"] != 0 || !request.is_for(&["gemini"]));
        let is_mixed = !declared.is_empty() && list(&body["tools"]).len() > 1;
        require!(!is_mixed || body["toolConfig"]["includeServerSideToolInvocations"] == true);
    }
    contents(request)
}

fn contents(request: &Request) -> Verdict {
    let contents = list(&request.body["contents"]);
    require!(contents.last().is_some_and(|last| last["role"] == "user"));
    require!(contents.first().is_some_and(|first| first["role"] == "user"));
    // The name and the id of each call in the content before.
    let mut calls = Vec::new();
    for content in contents {
        let parts = list(&content["parts"]);
        require!(is_one_of(&content["role"], "user model") && !parts.is_empty());
        let of = |kind: &str| {
            Vec::from_iter(
                parts
                    .iter()
                    .filter_map(|part| part.get(kind))
                    .map(|each| (&each["name"], &each["id"])),
            )
        };
        require!(
            of("functionResponse") == calls && (calls.is_empty() || parts.len() == calls.len())
        );
        calls = of("functionCall");
        require!(calls.is_empty() || content["role"] == "model");
        let first = parts.iter().find(|part| part.get("functionCall").is_some());
        require!(
            request.is_for(&["gemini-2"])
                || first.is_none_or(|first| is_text(&first["thoughtSignature"]))
        );
        parts.iter().try_for_each(|each| part(request, each))?;
    }
    require!(calls.is_empty());
    Ok(())
}

fn part(request: &Request, part: &Value) -> Verdict {
    let given = word(&part["thoughtSignature"]);
    require!(!given.starts_with(SIGNED) || given == signature(&request.model, &[]));
    require!(part["text"] != "" || !given.is_empty());
    require!(
        part["functionCall"].is_null()
            || (is_name(&part["functionCall"]["name"]) && part["functionCall"]["args"].is_object())
    );
    require!(
        part["functionResponse"].is_null() || part["functionResponse"]["response"].is_object()
    );
    require!(part["fileData"].is_null() || is_text(&part["fileData"]["mimeType"]));
    let media_type = word(&part["inlineData"]["mimeType"]);
    if media_type.starts_with("image/") {
        image(media_type, word(&part["inlineData"]["data"]))?;
    }
    Ok(())
}
