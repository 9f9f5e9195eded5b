//! The efforts and the sampling that each model takes, on OpenAI's two protocols.

use serde_json::Value;

use super::shared::*;

/// By the start of the name. The first that matches holds.
const EFFORTS: &[(&str, &str)] = &[
    ("gpt-4", ""),
    ("gpt-5-chat", ""),
    ("gpt-5-pro", "high"),
    ("gpt-5-", "minimal low medium high"),
    ("gpt-5.1", "none low medium high"),
    ("gpt-5.2-chat", "medium"),
    ("gpt-5.4-pro", "medium high xhigh"),
    ("gpt-5.5-pro", "medium high xhigh"),
    ("gpt-5.6", "none low medium high xhigh max"),
    ("gpt-5.", "none low medium high xhigh"),
    ("gpt-5", "minimal low medium high"),
    ("gpt-6-sol", "none low medium high xhigh max"),
    ("gpt-6-luna", "none low medium high xhigh max"),
    ("gpt-6.1-terra", "none low medium high xhigh max"),
    ("gpt-6", "low medium high xhigh max"),
    ("o3", "low medium high"),
    ("grok-3-mini", "none low high"),
    ("grok-4.20", ""),
    ("grok-4.3", "none low medium high"),
    ("grok-4.5", "low medium high"),
    ("grok-4.", "low medium high xhigh"),
    ("kimi-k3", "low high max"),
    ("mistral-large-4", "low medium high"),
    ("mistral-large-latest", "low medium high"),
    ("mistral-medium-latest", "none high"),
    ("mistral-small-latest", "none high"),
    ("codestral", ""),
    ("qwen/qwen3-32b", "none default"),
];

pub(super) fn check(request: &Request, effort: &Value) -> Verdict {
    let (body, model) = (&request.body, request.model.as_str());
    let listed = EFFORTS.iter().find(|(start, _)| model.starts_with(start));
    require!(is_one_of(
        effort,
        listed.map_or("none minimal low medium high xhigh max", |(_, all)| all)
    ));
    require!(
        effort != "max"
            || !(request.url.contains("api.openai.com") && request.url.contains("/chat/"))
    );

    let is_sampled = !body["temperature"].is_null() || !body["top_p"].is_null();
    let is_openais = (model.starts_with("gpt-5") || model.starts_with("gpt-6") || model == "o3")
        && !model.starts_with("gpt-5-chat");
    let is_off_by_default = request.is_for(&["gpt-5.1", "gpt-5.2", "gpt-5.3", "gpt-5.4"])
        && !request.is_for(&["-pro", "-chat"]);
    let is_off = effort == "none" || (effort.is_null() && is_off_by_default);
    require!(!is_openais || (body["stop"].is_null() && (is_off || !is_sampled)));
    require!(
        !request.is_for(&["grok"]) || request.is_for(&["non-reasoning"]) || body["stop"].is_null()
    );
    if request.url.contains("api.moonshot.ai") {
        require!(effort != "none" && !(is_sampled && request.is_for(&["kimi-k2.", "kimi-k3"])));
        require!(body["thinking"].is_null() || !request.is_for(&["kimi-k2.7", "kimi-k3"]));
    }
    Ok(())
}
