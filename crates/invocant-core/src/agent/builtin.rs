//! The tools whose effect is on the call itself. They only answer the model: the loop applies the
//! effect once their whole batch is answered.

use std::future::ready;

use serde::Deserialize;
use serde_json::json;

use crate::error::ToolError;
use crate::skill::Skill;
use crate::tool::{Effect, MAX_NAME_LEN, Tool, fits_name};

/// `prefix` and `id`, made into a name that providers accept.
pub(crate) fn tool_name(prefix: &str, id: &str) -> String {
    let id = id.chars().map(|character| if fits_name(character) { character } else { '_' });
    prefix.chars().chain(id).take(MAX_NAME_LEN).collect()
}

pub(crate) fn handoff(index: usize, id: &str, description: &str) -> Tool {
    let description = format!("Hand the conversation to the agent {id}. {description}");
    let answer = format!("The agent {id} now has the conversation.");
    let schema = json!({ "type": "null" });
    let run = move |(): ()| ready(Ok(answer.clone()));
    Tool::with_schema(tool_name("transfer_to_", id), description.trim_end(), schema, run)
        .with_effect(Effect::Handoff(index))
}

#[derive(Deserialize)]
pub(crate) struct LoadSkill {
    pub(crate) id: String,
}

pub(super) fn load_skill(skills: &[Skill]) -> Tool {
    let ids = Vec::from_iter(skills.iter().map(|skill| skill.id().to_owned()));
    let mut description =
        "Load a skill's instructions before a task that it fits.\nSkills:".to_owned();
    for skill in skills {
        description.extend(["\n- ", skill.id(), ": ", skill.description()]);
    }
    let properties = json!({ "id": { "type": "string", "enum": ids } });
    let schema = json!({ "properties": properties, "required": ["id"] });
    let run = move |LoadSkill { id }| {
        ready(if ids.contains(&id) {
            Ok(format!("The instructions of {id} are now in the system prompt."))
        } else {
            Err(ToolError::message(format!(
                "there is no skill {id:?}. The skills are: {}",
                ids.join(", ")
            )))
        })
    };
    Tool::with_schema("load_skill", description, schema, run).with_effect(Effect::LoadSkill)
}
