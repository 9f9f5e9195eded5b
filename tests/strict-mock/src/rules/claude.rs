//! What Claude models refuse, at Anthropic and at Bedrock.

use serde_json::Value;

use super::shared::*;
use crate::request::signature;

const BINDING: [&str; 6] =
    ["sonnet-5-5", "sonnet-5-6", "opus-5-5", "opus-5-6", "haiku-5-5", "fable-5-"];

/// The first that matches holds.
const OUTPUT_LIMITS: [(&str, u64); 5] = [
    ("opus-4-1", 32_000),
    ("opus-4-2", 32_000),
    ("sonnet-4-2", 64_000),
    ("-4-5", 64_000),
    ("claude", 128_000),
];

/// The request's settings, under the names that Messages has for them.
pub(super) struct Settings<'a> {
    pub(super) max_tokens: &'a Value,
    pub(super) thinking: &'a Value,
    pub(super) temperature: &'a Value,
    pub(super) top_p: &'a Value,
    pub(super) forces_a_call: bool,
}

pub(super) fn settings(request: &Request, settings: &Settings<'_>) -> Verdict {
    let Settings { max_tokens, thinking, temperature, top_p, forces_a_call } = *settings;
    require!(is_one_of(&thinking["type"], "enabled adaptive disabled between_tools"));
    require!(is_one_of(&thinking["display"], "summarized omitted"));
    require!(thinking["display"].is_null() || is_one_of(&thinking["type"], "enabled adaptive"));
    let most = OUTPUT_LIMITS.iter().find(|(part, _)| request.is_for(&[part]));
    require!(most.is_none_or(|(_, most)| max_tokens.as_u64() <= Some(*most)));
    if thinking["type"] == "enabled" {
        require!(
            (1024..max_tokens.as_u64().unwrap_or(0))
                .contains(&thinking["budget_tokens"].as_u64().unwrap_or(0))
        );
        require!(!forces_a_call);
    }
    if request.is_for(&["sonnet-5", "opus-5", "haiku-5", "fable"]) {
        require!(thinking["type"] != "enabled" && temperature.is_null() && top_p.is_null());
    }
    if request.is_for(&["sonnet-5-5", "sonnet-5-6", "opus-5-5", "opus-5-6", "fable-5-"]) {
        require!(thinking["type"] != "disabled" && !forces_a_call);
    }
    if request.is_for(&["haiku-4-5"]) {
        require!(thinking["type"] != "adaptive" && (temperature.is_null() || top_p.is_null()));
        require!(thinking["type"] != "enabled" || temperature.is_null());
    }
    Ok(())
}

/// A thinking block is valid only after the very prompt that it followed.
pub(super) fn bound_thinking(request: &Request) -> Verdict {
    let prompt = if request.is_for(&BINDING) { request.prompt() } else { Vec::new() };
    for (index, entry) in prompt.iter().enumerate().skip(2) {
        let block = &entry[1];
        let given =
            block.get("signature").or(block.pointer("/reasoningContent/reasoningText/signature"));
        if given.is_some_and(|given| *given != signature(&request.model, &prompt[..index])) {
            return Err("Invalid `signature` in `thinking` block. The block is bound to a different conversation.".to_owned());
        }
    }
    Ok(())
}

/// The longer side of each image in a request.
pub(super) fn images(sides: &[u32]) -> Verdict {
    require!(sides.len() <= 100 && sides.iter().all(|side| *side <= 8000));
    require!(sides.len() <= 20 || sides.iter().all(|side| *side <= 2000));
    Ok(())
}
