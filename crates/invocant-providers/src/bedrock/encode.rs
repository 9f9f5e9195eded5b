use invocant_core::model::ProviderToolKind;
use serde_json::json;

use super::turns::{self, Block};
use crate::dialect::{Control, EffortField};
use crate::prompt::{Choice, Prompt};
use crate::wire::write::{Body, Either, Object, Verbatim, unless_empty};

pub(super) fn encode<'a>(prompt: &Prompt<'a>) -> Body<'a> {
    let settings = &prompt.settings;
    let (own_fields, effort) = reasoning(prompt);
    // A budget for thinking must be under a limit.
    let has_budget =
        prompt.target.dialect.reasoning.control == Control::Budget && settings.budget() > Some(0);
    let max_tokens = if has_budget {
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
        .with("additionalModelRequestFields", own_fields.unless_empty())
        .with(
            "outputConfig",
            Object::new().with("effort", effort).with("textFormat", format).unless_empty(),
        )
        .with("toolConfig", tool_config(prompt))
        .with("system", unless_empty(&system(prompt)))
        .with("messages", turns::messages(prompt))
}

/// The fields that Converse passes on to the model as they are, and its own word for the effort.
fn reasoning(prompt: &Prompt<'_>) -> (Object, Option<&'static str>) {
    let (settings, rules) = (&prompt.settings, &prompt.target.dialect.reasoning);
    let (fields, word) = (Object::new(), settings.effort_word(rules));
    // Neither Converse nor Nova has a word for none.
    let some_word = word.filter(|word| *word != "none");
    match rules.at_bedrock {
        EffortField::OutputConfig => (fields, some_word),
        EffortField::Claude => {
            let (thinking, word) = settings.thinking(rules);
            (fields.with("thinking", thinking), word)
        }
        EffortField::Nova => {
            let config =
                some_word.map(|word| json!({"type": "enabled", "maxReasoningEffort": word}));
            (fields.with("reasoningConfig", config), None)
        }
        EffortField::Responses => (fields.with("reasoning", settings.reasoning(rules)), None),
        EffortField::Named(name) => (fields.with(name, word), None),
    }
}

fn system<'a>(prompt: &'a Prompt<'_>) -> Vec<Block<'a>> {
    let blocks = prompt.system_blocks();
    blocks
        .flat_map(|(text, mark)| [Some(Block::text(text)), mark.map(|_| turns::CACHE_POINT)])
        .flatten()
        .collect()
}

fn tool_config(prompt: &Prompt<'_>) -> Option<Object> {
    let own = prompt.tools.own.iter().map(|tool| {
        let spec = Object::new()
            .with("name", &tool.name)
            .with("description", Some(tool.description).filter(|text| !text.is_empty()))
            .with("inputSchema", Object::new().with("json", Verbatim(&tool.schema)))
            .with("strict", tool.is_strict.then_some(true));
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
