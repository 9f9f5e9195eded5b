//! The parts of a system prompt, and their order.

use std::borrow::Cow;
use std::collections::BTreeMap;

use minijinja::{Environment, UndefinedBehavior};

use crate::skill::Skill;
use crate::tool::Tool;

/// With no file extension, so that nothing is escaped as HTML.
const TEMPLATE_NAME: &str = "prompt";

/// In the order that they were set: a later one replaces an earlier of its name.
pub(crate) type Variables = Vec<(String, minijinja::Value)>;

pub(crate) enum Prompt {
    Fixed(String),
    Template(Box<Environment<'static>>),
}

impl Prompt {
    pub(super) fn compile(source: String) -> Result<Self, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_template_owned(TEMPLATE_NAME, source)?;
        Ok(Self::Template(Box::new(environment)))
    }

    pub(crate) fn render(&self, variables: &Variables) -> Result<Cow<'_, str>, String> {
        let template = match self {
            Self::Fixed(text) => return Ok(text.into()),
            Self::Template(environment) => environment.get_template(TEMPLATE_NAME),
        };
        let template = template.map_err(|error| error.to_string())?;
        let variables = BTreeMap::from_iter(variables.iter().cloned());
        template.render(variables.clone()).map(Cow::Owned).map_err(|error| {
            let mut unset = Vec::from_iter(template.undeclared_variables(false));
            unset.retain(|name| !variables.contains_key(name));
            unset.sort();
            match unset.join(", ").as_str() {
                "" => error.to_string(),
                unset => format!("{error}. Not set with Invocation::variable: {unset}"),
            }
        })
    }
}

/// Everything before the appendix: the agent's own text, the overlays, the list of tools.
pub(crate) fn compose(own: &str, skills: &[Skill], listed: &[Tool]) -> String {
    let mut prompt = own.to_owned();
    for skill in skills {
        match skill.reader() {
            Some(_) => push_part(&mut prompt, &skill.instructions()),
            None => push_part(&mut prompt, skill.overlay()),
        }
    }
    if !listed.is_empty() {
        push_part(&mut prompt, "Available tools:");
    }
    for tool in listed {
        prompt.extend(["\n- ", tool.name()]);
        if let Some(first_line) = tool.description().trim().lines().next() {
            prompt.extend([": ", first_line]);
        }
    }
    prompt
}

pub(crate) fn push_part(prompt: &mut String, part: &str) {
    if !prompt.is_empty() && !part.is_empty() {
        prompt.push_str("\n\n");
    }
    prompt.push_str(part);
}
