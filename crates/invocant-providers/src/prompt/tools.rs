//! The tools of a request.

use std::borrow::Cow;
use std::collections::BTreeSet;

use invocant_core::model::{ProviderTool, ProviderToolKind};
use invocant_core::{Message, ModelError, ModelErrorKind, ModelRequest, ToolChoice};

use super::{LeftOut, Target, ids};
use crate::dialect::OutputSchemas;
use crate::schema::strict::Room;
use crate::schema::{self, Aliases};
use crate::wire::Result;

pub(crate) struct ToolSpec<'a> {
    pub(crate) name: Cow<'a, str>,
    pub(crate) description: &'a str,
    /// JSON text.
    pub(crate) schema: Cow<'a, str>,
    /// Whether the server is to hold the arguments to the schema.
    pub(crate) is_strict: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Choice<'a> {
    #[default]
    Auto,
    None,
    Required,
    Named(&'a str),
}

#[derive(Default)]
pub(crate) struct Tools<'a> {
    pub(crate) own: Vec<ToolSpec<'a>>,
    pub(crate) built_in: Vec<&'a ProviderTool>,
    /// `Auto` if there are no tools.
    pub(crate) choice: Choice<'a>,
    /// By the tool's name.
    pub(super) aliases: Vec<(String, Aliases)>,
    /// Whether past calls and results are told as text, since the request can define no tools.
    pub(super) are_told_as_text: bool,
}

impl<'a> Tools<'a> {
    pub(super) fn new(
        target: &Target,
        request: &ModelRequest<'a>,
        left_out: &mut LeftOut,
    ) -> Result<Self> {
        let rules = &target.dialect.tools;
        let choice = match request.tool_choice() {
            ToolChoice::None => Choice::None,
            ToolChoice::Required => Choice::Required,
            ToolChoice::Named { name, .. } => Choice::Named(name),
            _ => Choice::Auto,
        };
        let mut tools = Self { own: Vec::with_capacity(request.tools().len()), ..Self::default() };
        for tool in request.provider_tools() {
            if rules.built_in.contains(&tool.name()) {
                check_restrictions(tool, rules.restrictions, left_out)?;
                tools.built_in.push(tool);
            } else {
                left_out
                    .add(name_of(tool), "this model's provider runs no such tool on this protocol");
            }
        }
        for tool in request.tools() {
            // An agent's tools were checked when it was built, but not against a fallback's model.
            let (schema, aliases) = match schema::tool::fit(tool, &target.dialect) {
                Ok(fitted) => fitted,
                Err(error) if choice == Choice::Named(tool.name()) => return Err(error),
                Err(error) => {
                    left_out.add("a tool", error.to_string());
                    continue;
                }
            };
            tools.own.push(ToolSpec {
                name: tool.name().into(),
                description: tool.description(),
                schema,
                is_strict: false,
            });
            if !aliases.is_empty() {
                tools.aliases.push((tool.name().to_owned(), aliases));
            }
        }

        let has_none = tools.own.is_empty() && tools.built_in.is_empty();
        if rules.cannot_forbid && (has_none || choice == Choice::None) {
            return Ok(Self { are_told_as_text: true, ..Self::default() });
        } else if !has_none {
            tools.choice = choice;
        } else if rules.needs_definitions {
            tools.define_and_forbid_past(request.messages());
        }
        Ok(tools)
    }

    /// Makes each tool strict whose schema fits, in order, while the request has `room` for it.
    pub(super) fn make_strict(&mut self, target: &Target, room: &mut Room) {
        let rules = target.dialect.tools.output_schemas;
        if !(target.dialect.tools.can_be_strict && target.has_schema_mode()) {
            return;
        }
        let mut narrow =
            |tool: &ToolSpec<'_>| target.strict_tools.narrow(&tool.schema, rules, room);
        // Gemini has one switch for all tools, and takes their schemas as they are.
        if rules == OutputSchemas::Gemini {
            let all_fit = self.own.iter().all(|tool| narrow(tool).is_some());
            return self.own.iter_mut().for_each(|tool| tool.is_strict = all_fit);
        }
        for tool in &mut self.own {
            if let Some(narrowed) = narrow(tool) {
                (tool.schema, tool.is_strict) = (narrowed.into(), true);
            }
        }
    }

    fn define_and_forbid_past(&mut self, messages: &'a [Message]) {
        let calls = messages.iter().flat_map(Message::tool_calls);
        for name in BTreeSet::from_iter(calls.map(|call| ids::name(call.name()))) {
            let schema = r#"{"type":"object","properties":{}}"#.into();
            self.own.push(ToolSpec {
                name,
                description: "No longer available.",
                schema,
                is_strict: false,
            });
            self.choice = Choice::None;
        }
    }
}

fn name_of(tool: &ProviderTool) -> &'static str {
    match tool.kind() {
        ProviderToolKind::WebSearch => "web_search",
        ProviderToolKind::WebFetch => "web_fetch",
        ProviderToolKind::CodeExecution => "code_execution",
        _ => "a provider's tool",
    }
}

/// A list of domains is a guard, so a tool does not run without it. A limit on uses only saves money.
fn check_restrictions(tool: &ProviderTool, known: &[&str], left_out: &mut LeftOut) -> Result {
    let is_web = tool.kind() != ProviderToolKind::CodeExecution;
    if tool.max_uses().is_some() && !(is_web && known.contains(&"max_uses")) {
        left_out.add("max_uses", format!("this provider cannot limit the uses of {}", tool.name()));
    }
    let lists =
        [("allowed_domains", tool.allowed_domains()), ("blocked_domains", tool.blocked_domains())];
    for (name, domains) in lists {
        if !(domains.is_empty() || (is_web && known.contains(&name))) {
            let message = format!(
                "this provider has no {name} for {}: remove that list, or the tool",
                tool.name()
            );
            return Err(ModelError::new(ModelErrorKind::InvalidRequest, message));
        }
    }
    Ok(())
}
