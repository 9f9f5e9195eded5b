//! A request in the form that its server accepts, before any protocol spells it.
//!
//! Whatever the server would refuse is mended or left out here, once for all protocols, by what the
//! [`Dialect`] says. The conversation itself is only read.

mod attachment;
mod carried;
mod history;
mod ids;
mod prefix;
mod refusals;
mod replay;
mod settings;
mod tools;
mod turn;
mod window;

use std::borrow::Cow;

use invocant_core::{InvokeContext, ModelRequest};
use serde_json::Value;

pub(crate) use attachment::{Attachment, Data, Kind};
pub(crate) use carried::Carried;
pub(crate) use settings::Settings;
pub(crate) use tools::{Choice, Tools};
pub(crate) use turn::{Piece, Replayed, Returned, Said, Turn};

use crate::dialect::{Dialect, OutputSchemas};
use crate::reply::Receipt;
use crate::reply::memo::{Origin, Refused};
use crate::schema::strict;
use crate::wire::Result;
use crate::wire::write::{Body, Object, Text, Verbatim};
use history::History;
use prefix::Prefix;

/// About what a protocol writes around a tool or a message.
const MEMBER_BYTES: usize = 128;

/// What Google documents for a call that its model did not make, and so did not sign.
pub(crate) const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

/// The model that is asked, and the settings that shape every request to it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) model: String,
    pub(crate) dialect: Dialect,
    pub(crate) origin: Origin,
    pub(crate) body_fields: Vec<(String, Value)>,
    pub(crate) max_output_tokens: Option<u32>,
    pub(crate) streams: bool,
    pub(crate) marks_cache: bool,
    /// The user's choice. Without one the dialect decides.
    pub(crate) schema_mode: Option<bool>,
}

impl Target {
    pub(crate) fn has_schema_mode(&self) -> bool {
        self.schema_mode.unwrap_or(self.dialect.tools.output_schemas != OutputSchemas::None)
    }

    /// The value that the user gave to a top-level field, or null.
    pub(crate) fn body_field(&self, name: &str) -> &Value {
        let field = self.body_fields.iter().find(|(each, _)| each == name);
        field.map_or(&Value::Null, |(_, value)| value)
    }
}

/// The parts of a request that are not sent: what each is, and why. None quotes a message.
#[derive(Default)]
pub(crate) struct LeftOut(pub(crate) Vec<(&'static str, Cow<'static, str>)>);

impl LeftOut {
    fn add(&mut self, what: &'static str, why: impl Into<Cow<'static, str>>) {
        let entry = (what, why.into());
        if !self.0.contains(&entry) {
            self.0.push(entry);
        }
    }
}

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

pub(crate) struct Prompt<'a> {
    pub(crate) target: &'a Target,
    /// What stands before the system prompt: the answer's schema, where the server cannot take it.
    pub(crate) preface: String,
    /// What calls share of the system prompt, and the appendix.
    pub(crate) system_parts: (&'a str, &'a str),
    system: &'a str,
    pub(crate) tools: Tools<'a>,
    pub(crate) format: Option<Format<'a>>,
    pub(crate) settings: Settings<'a>,
    pub(crate) turns: Vec<Turn<'a>>,
    /// Whether documents are to be cited, which the vendors refuse beside a schema.
    pub(crate) cites: bool,
    pub(crate) carried: Carried,
    pub(crate) receipt: Receipt,
}

impl<'a> Prompt<'a> {
    /// `refused` is what the server has turned down in earlier tries of this same request.
    pub(crate) fn new(
        target: &'a Target,
        request: &ModelRequest<'a>,
        refused: Refused,
        left_out: &mut LeftOut,
    ) -> Result<Self> {
        let tools = Tools::new(target, request, left_out)?;
        let settings = Settings::new(target, request.settings(), &tools, left_out)?;
        let (format, preface) = format(target, request, &tools);
        let (system_parts, cites) = (request.system_prompt_parts(), format.is_none());

        let mut prefix = Prefix::new(target, cites);
        prefix.add_head([&preface, system_parts.0, system_parts.1], &tools, target);
        let mut history = History::new(target, &tools, prefix, left_out);
        history.add_all(request.messages(), refused);
        let (turns, mut carried, mut receipt) = history.finish(refused);
        // A stop sequence can end a reply before its first word, and no reply says that one did.
        receipt.needs_answer = target.dialect.stops_empty_by_mistake
            && settings.stop_sequences.is_none_or(<[String]>::is_empty)
            && !request.continues_a_reply();
        let system = request.system_prompt();
        let of_tools = tools.own.iter().map(|tool| tool.description.len() + tool.schema.len());
        carried.bytes = system.len() + of_tools.chain(turns.iter().map(Turn::size)).sum::<usize>();
        Ok(Self {
            target,
            preface,
            system_parts,
            system,
            tools,
            format,
            settings,
            turns,
            cites,
            carried,
            receipt,
        })
    }

    /// An empty body, with about the room that this request needs.
    pub(crate) fn body(&self) -> Body<'a> {
        let size = self.carried.bytes + (self.tools.own.len() + self.turns.len()) * MEMBER_BYTES;
        Body::new(&self.target.body_fields, size + size / 8 + 4 * MEMBER_BYTES)
    }

    /// The whole system prompt, if there is one.
    pub(crate) fn system(&self) -> Option<Text<'a>> {
        match (self.preface.as_str(), self.system) {
            ("", "") => None,
            ("", system) => Some(system.into()),
            (preface, system) => Some(Text([preface, system].concat().into())),
        }
    }

    /// Whether the tools and the system prompt get a cache mark.
    pub(crate) fn marks_cache(&self) -> bool {
        self.target.marks_cache && self.target.dialect.history.has_cache_marks
    }

    /// Whether the conversation gets cache marks too. Writing to a cache costs extra, and nothing
    /// will extend a request that is made outside a call.
    pub(crate) fn marks_conversation(&self) -> bool {
        self.marks_cache() && InvokeContext::try_current().is_some()
    }
}

/// The answer's schema, either for the server's schema mode or as a preface to the system prompt.
fn format<'a>(
    target: &Target,
    request: &ModelRequest<'a>,
    tools: &Tools<'_>,
) -> (Option<Format<'a>>, String) {
    let Some(schema) = request.output_schema_json().filter(|_| target.has_schema_mode()) else {
        return (None, String::new());
    };
    let rules = &target.dialect.tools;
    if tools.own.is_empty() || !rules.refuses_schema_beside_tools {
        match strict::narrow(&schema, rules.output_schemas) {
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
