use std::borrow::Cow;

use invocant_core::ModelRequest;

use super::target::Target;
use super::tools::Tools;
use crate::dialect::OutputSchemas;
use crate::schema::strict::{self, Room};
use crate::wire::write::{Object, Verbatim};

/// The schema of the answer, for the server's schema mode.
pub(crate) struct Format<'a> {
    pub(crate) schema: Cow<'a, str>,
    pub(crate) is_strict: bool,
}

impl Format<'_> {
    /// Adds the members that both of OpenAI's protocols have for it.
    pub(crate) fn for_openai(&self, object: Object) -> Object {
        object
            .with("name", "answer")
            .with("strict", self.is_strict)
            .with("schema", Verbatim(&self.schema))
    }
}

/// The answer's schema, either for the server's schema mode or as a preface to the system prompt.
pub(super) fn choose<'a>(
    target: &Target,
    request: &ModelRequest<'a>,
    tools: &Tools<'_>,
    room: &mut Room,
) -> (Option<Format<'a>>, String) {
    let Some(schema) = request.output_schema_json().filter(|_| target.has_schema_mode()) else {
        return (None, String::new());
    };
    let rules = &target.dialect.tools;
    if tools.own.is_empty() || !rules.refuses_schema_beside_tools {
        match strict::narrow(&schema, rules.output_schemas, room) {
            Some(strict) => {
                return (Some(Format { schema: strict.into(), is_strict: true }), String::new());
            }
            // Only Anthropic has no mode in which a schema is a hint.
            None if rules.output_schemas != OutputSchemas::Anthropic => {
                return (Some(Format { schema, is_strict: false }), String::new());
            }
            None => {}
        }
    }
    let preface = format!(
        "Give your final answer as one JSON object that fits this schema, and nothing else:\n{schema}\n\n"
    );
    (None, preface)
}
