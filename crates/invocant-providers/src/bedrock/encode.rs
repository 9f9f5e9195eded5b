use invocant_core::model::ProviderToolKind;
use serde_json::json;

use super::turns::{self, Block};
use crate::prompt::{Choice, Prompt};
use crate::wire::is_blank;
use crate::wire::write::{Body, Either, Object, Verbatim, unless_empty};

pub(super) fn encode<'a>(prompt: &Prompt<'a>) -> Body<'a> {
    let (settings, rules) = (&prompt.settings, &prompt.target.dialect.reasoning);
    // Claude's thinking is not part of Converse, and is passed through. Only Claude has an off switch.
    let (thinking, effort) = match rules.off_switch {
        Some(_) => settings.thinking(rules),
        None => (None, settings.effort_word(rules)),
    };
    let max_tokens = if thinking.is_some() {
        Some(settings.max_tokens_or_default())
    } else {
        settings.max_output_tokens
    };
    let inference = Object::new()
        .with("maxTokens", max_tokens)
        .with("temperature", settings.temperature)
        .with("topP", settings.top_p)
        .with("stopSequences", settings.stop_sequences);
    let format = prompt.format.as_ref().map(|format| {
        json!({"type": "json_schema", "structure": {"jsonSchema": {"name": "answer", "schema": format.schema}}})
    });
    prompt
        .body()
        .with("inferenceConfig", inference.unless_empty())
        .with(
            "additionalModelRequestFields",
            Object::new().with("thinking", thinking).unless_empty(),
        )
        .with(
            "outputConfig",
            Object::new().with("effort", effort).with("textFormat", format).unless_empty(),
        )
        .with("toolConfig", tool_config(prompt))
        .with("system", unless_empty(&system(prompt)))
        .with("messages", turns::messages(prompt))
}

/// The cached prefix is the tools and then the prompt, so one mark covers both.
fn system<'a>(prompt: &'a Prompt<'_>) -> Vec<Block<'a>> {
    let (shared, appendix) = prompt.system_parts;
    let text = |text: &'a str| (!is_blank(text)).then_some(Block::text(text));
    let mark = (prompt.marks_cache() && !is_blank(shared)).then_some(turns::CACHE_POINT);
    [text(&prompt.preface), text(shared), mark, text(appendix)].into_iter().flatten().collect()
}

fn tool_config(prompt: &Prompt<'_>) -> Option<Object> {
    let own = prompt.tools.own.iter().map(|tool| {
        let spec = Object::new()
            .with("name", &tool.name)
            .with("description", Some(tool.description).filter(|text| !text.is_empty()))
            .with("inputSchema", Object::new().with("json", Verbatim(&tool.schema)));
        Either::Left(Object::new().with("toolSpec", spec))
    });
    // Only Amazon's own models have any.
    let built_in = prompt.tools.built_in.iter().map(|tool| match tool.kind() {
        ProviderToolKind::CodeExecution => {
            json!({"systemTool": {"name": "nova_code_interpreter"}})
        }
        _ => json!({"systemTool": {"name": "nova_grounding"}}),
    });
    let tools = Vec::from_iter(own.chain(built_in.map(Either::Right)));
    let choice = match prompt.tools.choice {
        Choice::Auto | Choice::None => None,
        Choice::Required => Some(json!({"any": {}})),
        Choice::Named(name) => Some(json!({"tool": {"name": name}})),
    };
    Some(Object::new().with("toolChoice", choice).with("tools", unless_empty(&tools)?))
}
