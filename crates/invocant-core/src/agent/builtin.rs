//! The tools for skills and handoffs. They only answer the model. The loop records their effect on
//! the call, which begins once their whole batch is answered.

use std::future::ready;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::ToolError;
use crate::skill::{LOAD_SKILL, READ_SKILL_FILE, Skill};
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
    Tool::built_in(tool_name("transfer_to_", id), description.trim_end(), schema, run)
        .read_only()
        .with_effect(Effect::Handoff(index))
}

/// The argument that names a skill, which both of the tools for skills take.
#[derive(Deserialize)]
pub(crate) struct SkillId {
    pub(crate) id: String,
}

pub(crate) fn load_skill(skills: Vec<Skill>) -> Tool {
    let mut description =
        "Load a skill's instructions before a task that it fits.\nSkills:".to_owned();
    for skill in &skills {
        description.extend(["\n- ", skill.id(), ": ", skill.description()]);
    }
    let ids = Vec::from_iter(skills.iter().map(Skill::id));
    let schema =
        json!({ "properties": { "id": { "type": "string", "enum": ids } }, "required": ["id"] });
    let run = move |SkillId { id }| ready(find(&skills, &id).map(Skill::instructions));
    Tool::built_in(LOAD_SKILL, description, schema, run).read_only().with_effect(Effect::LoadSkill)
}

/// One tool for the files of all skills, so that loading one adds no tool.
pub(crate) fn read_skill_file(skills: Vec<Skill>) -> Tool {
    let properties = json!({
        "id": { "type": "string", "description": "The skill." },
        "path": { "type": "string", "description": "Relative to the skill's directory." },
        "offset": { "type": "integer", "description": "The line to start at, in a long file." },
    });
    let schema = json!({ "properties": properties, "required": ["id", "path"] });
    let run = move |mut arguments: serde_json::Map<String, Value>| {
        let id = arguments.remove("id").unwrap_or_default();
        let skill = find(&skills, id.as_str().unwrap_or_default()).cloned();
        async move {
            let reader = skill?.reader().cloned().ok_or("the skill has no files")?;
            let arguments = Value::from(arguments).to_string();
            reader.call(&reader.mend_arguments(&arguments).unwrap_or(arguments)).await
        }
    };
    Tool::built_in(READ_SKILL_FILE, "Read a file that comes with an active skill.", schema, run)
        .read_only()
        .with_effect(Effect::ReadSkillFile)
}

fn find<'a>(skills: &'a [Skill], id: &str) -> Result<&'a Skill, ToolError> {
    skills.iter().find(|skill| skill.id() == id).ok_or_else(|| {
        let ids = Vec::from_iter(skills.iter().map(Skill::id)).join(", ");
        ToolError::message(format!("there is no skill {id:?}. The skills are: {ids}"))
    })
}
