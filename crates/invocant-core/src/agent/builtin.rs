//! The tools for skills, handoffs and background children. They only answer the model, and the loop
//! records their effect on the call.

use std::future::ready;

use invocant_context::InvokeContext;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::ToolError;
use crate::skill::{LOAD_SKILL, READ_SKILL_FILE, Skill};
use crate::tool::{Effect, MAX_NAME_LEN, Tool, fits_name};
use crate::tool_state;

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

#[derive(Deserialize)]
pub(crate) struct ChildIds {
    #[serde(default)]
    pub(crate) ids: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct ChildId {
    pub(crate) id: String,
}

#[derive(Deserialize)]
struct Steer {
    message: String,
}

/// The tools by which a model waits for, steers and stops its background children.
pub(crate) fn for_background_children() -> [Tool; 3] {
    let (id, text) = (json!({ "type": "string" }), json!({ "type": "string", "minLength": 1 }));
    let wait = Tool::built_in(
        "wait_for_agents",
        "Wait until these background agents have ended, or all of them if there are no ids.",
        json!({ "properties": { "ids": { "type": "array", "items": id } } }),
        // The loop puts the real text in its place.
        |_: ChildIds| ready(Ok(())),
    );
    let steer = Tool::built_in(
        "steer_agent",
        "Send a message to a background agent that still runs.",
        json!({ "properties": { "id": id, "message": text }, "required": ["id", "message"] }),
        |Steer { message }| {
            ready(leave_order(message).map(|()| "It will read that at its next step."))
        },
    );
    let stop = Tool::built_in(
        "stop_agent",
        "Stop a background agent.",
        json!({ "properties": { "id": id }, "required": ["id"] }),
        |_: ChildId| ready(Ok("It is stopped. What it had done will follow.")),
    );
    [(wait, Effect::WaitForChildren), (steer, Effect::SteerChild), (stop, Effect::StopChild)]
        .map(|(tool, effect)| tool.read_only().idempotent().polling().with_effect(effect))
}

/// Leaves a text for a child where the loop finds it, once the tool has its result.
pub(crate) fn leave_order(text: String) -> Result<(), ToolError> {
    if text.trim().is_empty() {
        return Err(ToolError::message("the text is blank: say what the agent should do"));
    }
    let context = InvokeContext::try_current();
    let order = context.as_ref().and_then(tool_state::order);
    *order.ok_or("an agent runs as a tool only inside a call")?.lock() = Some(text);
    Ok(())
}
