//! What each family of models refuses at Bedrock.

use serde_json::Value;

use super::shared::*;

const RESULTS_ALONE: &[&str] =
    &["meta.llama", "mistral.pixtral", "mistral.mistral-large-2", "writer."];
const NO_TOOLS_IN_STREAMS: &[&str] = &["meta.llama", "mistral.", "writer.", "deepseek.r1"];
const NO_SAMPLING: &[&str] = &["openai.gpt-5", "openai.gpt-6", "xai."];
const NO_STOP_SEQUENCES: &[&str] = &[
    "openai.",
    "xai.",
    "qwen.",
    "google.",
    "zai.",
    "moonshot",
    "minimax.",
    "nvidia.",
    "deepseek.v3.2",
    "mistral-large-3",
    "ministral-3",
    "magistral",
    "devstral",
];
const NO_SCHEMAS: &[&str] = &[
    "nova",
    "meta.",
    "xai.",
    "writer.",
    "pixtral",
    "claude-fable",
    "claude-opus-4-1",
    "claude-sonnet-4-2",
];

/// The fields that a family has beside those of Converse.
const OWN_FIELDS: &[(&str, &str)] = &[
    ("claude", "thinking output_config"),
    ("nova-2", "reasoningConfig"),
    ("gpt-oss", "reasoning_effort"),
    ("openai.", "reasoning"),
    ("xai.", "reasoning"),
    ("deepseek.v3", "reasoning_effort"),
    ("zai.", "reasoning_effort"),
    ("qwen.", "reasoning_config"),
];

pub(super) fn check(request: &Request) -> Verdict {
    settings(request)?;
    let mut messages = list(&request.body["messages"]).iter();
    messages.try_for_each(|message| blocks(request, list(&message["content"])))
}

/// An application's own profile does not say which model it stands for.
pub(super) fn may_be_claude(request: &Request) -> bool {
    request.is_for(&["claude", "application-inference-profile/"])
}

fn settings(request: &Request) -> Verdict {
    let body = &request.body;
    let (inference, own) = (&body["inferenceConfig"], &body["additionalModelRequestFields"]);
    let tools = list(&body["toolConfig"]["tools"]);
    require!(!request.is_for(NO_TOOLS_IN_STREAMS) || !request.streams || tools.is_empty());
    require!(
        !request.is_for(NO_SAMPLING)
            || (inference["temperature"].is_null() && inference["topP"].is_null())
    );
    require!(!request.is_for(NO_STOP_SEQUENCES) || inference["stopSequences"].is_null());
    let has_schema = body["outputConfig"]["textFormat"].is_object()
        || tools.iter().any(|tool| tool["toolSpec"]["strict"] == true);
    require!(!request.is_for(NO_SCHEMAS) || !has_schema);

    let fields = OWN_FIELDS.iter().find(|(family, _)| request.is_for(&[family]));
    require!(own.is_null() || has_only(own, fields.map_or("", |(_, names)| names)));
    let effort = &body["outputConfig"]["effort"];
    require!(is_one_of(effort, "low medium high xhigh max"));
    require!(effort.is_null() || may_be_claude(request) || !request.is_for(&["."]));
    require!(!request.is_for(&["gpt-oss"]) || own["reasoning_effort"] != "none");
    require!(!request.is_for(&["xai.", "gpt-6.2"]) || own["reasoning"]["effort"] != "none");
    let of_nova = &own["reasoningConfig"]["maxReasoningEffort"];
    require!(
        is_one_of(of_nova, "low medium high")
            && (of_nova != "high" || inference["maxTokens"].is_null())
    );
    Ok(())
}

fn blocks(request: &Request, blocks: &[Value]) -> Verdict {
    let has = |blocks: &[Value], kind: &str| blocks.iter().any(|block| block[kind].is_object());
    for result in blocks.iter().filter_map(|block| block.get("toolResult")) {
        require!(
            !request.is_for(RESULTS_ALONE) || blocks.iter().all(|it| it["toolResult"].is_object())
        );
        require!(!request.is_for(&["claude"]) || !has(blocks, "document"));
        require!(
            !request.is_for(&["nova"])
                || !(has(blocks, "cachePoint") || has(list(&result["content"]), "document"))
        );
        require!(!request.is_for(&["writer."]) || result["status"].is_null());
    }
    for pair in blocks.windows(2).filter(|pair| pair[1]["cachePoint"].is_object()) {
        require!(!request.is_for(&["nova"]) || pair[0]["text"].is_string());
        require!(!request.is_for(&["ergo"]));
    }
    require!(!request.is_for(&["openai.gpt-5", "openai.gpt-6"]) || !has(blocks, "document"));
    Ok(())
}
