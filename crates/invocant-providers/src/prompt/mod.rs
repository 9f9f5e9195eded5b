//! A request in the form that its server accepts, before any protocol spells it.
//!
//! Whatever the server would refuse is mended or left out here, once for all protocols, by what the
//! [`Dialect`](crate::Dialect) says. The conversation itself is only read.

mod attachment;
mod carried;
mod format;
mod history;
mod ids;
mod left_out;
mod prefix;
mod refusals;
mod replay;
mod settings;
mod target;
mod tools;
mod turn;
mod window;

use std::borrow::Cow;

use invocant_core::{InvokeContext, ModelRequest};

pub(crate) use attachment::{Attachment, Data, Kind};
pub(crate) use carried::Carried;
pub(crate) use left_out::LeftOut;
pub(crate) use settings::Settings;
pub(crate) use target::Target;
pub(crate) use tools::{Choice, Tools};
pub(crate) use turn::{Piece, Replayed, Returned, Said, Turn};

use crate::reply::Receipt;
use crate::reply::memo::Refused;
use crate::wire::Result;
use crate::wire::write::Body;
use format::Format;
use history::History;
use prefix::Prefix;

/// About what a protocol writes around a tool or a message.
const MEMBER_BYTES: usize = 128;

/// What Google documents for a call that its model did not make, and so did not sign.
pub(crate) const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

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
        let (format, preface) = format::choose(target, request, &tools);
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
    pub(crate) fn system(&self) -> Option<Cow<'a, str>> {
        match (self.preface.as_str(), self.system) {
            ("", "") => None,
            ("", system) => Some(system.into()),
            (preface, system) => Some([preface, system].concat().into()),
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
