//! A request in the form that its server accepts, before any protocol spells it.
//!
//! Whatever the server would refuse is mended or left out here, once for all protocols, by what the
//! [`Dialect`](crate::Dialect) says. The conversation itself is only read.

mod attachment;
mod cache;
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
mod unsent;
mod window;

use std::borrow::Cow;

use invocant_core::ModelRequest;
use invocant_core::model::ProviderToolKind;

pub(crate) use attachment::{Attachment, Data, Kind, Url};
pub(crate) use cache::{Breakpoint, Mark, Marks};
pub(crate) use carried::Carried;
pub(crate) use left_out::LeftOut;
pub(crate) use settings::Settings;
pub(crate) use target::Target;
pub(crate) use tools::{Choice, Tools};
pub(crate) use turn::{Piece, Replayed, Returned, Said, Turn};
pub(crate) use unsent::Unsent;

use crate::reply::memo::Refused;
use crate::reply::{Feature, Features, Receipt};
use crate::schema::strict::Room;
use crate::wire::write::Body;
use crate::wire::{Result, is_blank};
use format::Format;
use history::History;
use prefix::Prefix;

/// About what a protocol writes around a tool or a message.
const MEMBER_BYTES: usize = 128;

/// What Google documents for a call that its model did not make, and so did not sign.
pub(crate) const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

/// The reply that stands between tools' results and a message that may not follow them.
pub(crate) const PLACEHOLDER_REPLY: &str = "I have the tools' results.";

pub(crate) struct Prompt<'a> {
    pub(crate) target: &'a Target,
    /// What stands before the system prompt: the answer's schema, where the server cannot take it.
    preface: String,
    /// What calls share of the system prompt, and the appendix.
    pub(crate) system_parts: (&'a str, &'a str),
    system: &'a str,
    pub(crate) tools: Tools<'a>,
    pub(crate) format: Option<Format<'a>>,
    pub(crate) settings: Settings<'a>,
    pub(crate) turns: Vec<Turn<'a>>,
    pub(crate) marks: Marks,
    pub(crate) streams: bool,
    /// The sandbox in which the server last ran code, if it is to go on there.
    pub(crate) container: Option<String>,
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
        mut refused: Refused,
        left_out: &mut LeftOut,
    ) -> Result<Self> {
        refused.features = refusals::features(request.messages(), &target.origin, refused.features);
        let lacks = refused.features;
        let mut tools = Tools::new(target, request, left_out)?;
        let settings = Settings::new(target, request.settings(), &tools, lacks, left_out)?;
        let mut room = Room::default();
        let (format, preface) = format::choose(target, request, &tools, &mut room);
        if !lacks.has(Feature::StrictTools) {
            tools.make_strict(target, &mut room);
        }
        let marks =
            if lacks.has(Feature::CacheMarks) { Marks::default() } else { Marks::new(target) };
        let streams = target.streams
            && !lacks.has(Feature::Streaming)
            && (tools.own.is_empty() || !target.dialect.tools.refuses_streaming);
        report(lacks, left_out);
        let (system_parts, cites) = (request.system_prompt_parts(), format.is_none());

        let mut prefix = Prefix::new(target, cites);
        prefix.add_head([&preface, system_parts.0, system_parts.1], &tools, target);
        let mut history = History::new(target, &tools, prefix, left_out);
        history.add_all(request.messages(), refused);
        let (turns, mut carried, mut receipt) = history.finish(refused);
        // A stop sequence can end a reply before its first word, and no reply says that one did. The
        // rest of an earlier reply may be empty too.
        receipt.needs_answer = target.dialect.stops_empty_by_mistake
            && settings.stop_sequences.is_none_or(<[String]>::is_empty)
            && !request.continues_a_reply()
            && !matches!(turns.last(), Some(Turn::Reply(_)));
        let system = request.system_prompt();
        let of_tools = tools.own.iter().map(|tool| tool.description.len() + tool.schema.len());
        carried.bytes = system.len() + of_tools.chain(turns.iter().map(Turn::size)).sum::<usize>();
        // The server refuses a container in a request that cannot run code.
        let runs_code =
            tools.built_in.iter().any(|it| it.kind() == ProviderToolKind::CodeExecution)
                || !target.body_field("tools").is_null();
        let container =
            (runs_code && !lacks.has(Feature::Container)).then(|| last_container(&turns)).flatten();
        carried.features = settings
            .features
            .with_if(marks.head.is_some(), Feature::CacheMarks)
            .with_if(streams, Feature::Streaming)
            .with_if(tools.own.iter().any(|tool| tool.is_strict), Feature::StrictTools)
            .with_if(container.is_some(), Feature::Container);
        carried.guesses = target.dialect.is_guessed
            && (marks.head.is_some() || settings.features.has(Feature::OutputLimit));
        Ok(Self {
            target,
            preface,
            system_parts,
            system,
            tools,
            format,
            settings,
            turns,
            marks,
            streams,
            container,
            cites,
            carried,
            receipt,
        })
    }

    /// An empty body, with about the room that this request needs.
    pub(crate) fn body(&self) -> Body<'a> {
        let size = self.carried.bytes + (self.tools.own.len() + self.turns.len()) * MEMBER_BYTES;
        // A body of many megabytes is mostly base64, in which nothing is escaped.
        let escapes = (size / 8).min(512 << 10);
        Body::new(&self.target.body_fields, size + escapes + 4 * MEMBER_BYTES)
    }

    /// The whole system prompt, if there is one.
    pub(crate) fn system(&self) -> Option<Cow<'a, str>> {
        match (self.preface.as_str(), self.system) {
            ("", "") => None,
            ("", system) => Some(system.into()),
            (preface, system) => Some([preface, system].concat().into()),
        }
    }

    /// The parts of the system prompt that are not blank, each with its cache mark. The cached
    /// prefix is the tools and then the prompt, so one mark covers both.
    pub(crate) fn system_blocks(&self) -> impl Iterator<Item = (&str, Option<Mark>)> {
        let (shared, appendix) = self.system_parts;
        let parts = [(self.preface.as_str(), None), (shared, self.marks.head), (appendix, None)];
        parts.into_iter().filter(|(text, _)| !is_blank(text))
    }
}

/// The newest container, unless the server has refused it since.
fn last_container(turns: &[Turn<'_>]) -> Option<String> {
    let mut memos = turns.iter().rev().filter_map(|turn| match turn {
        Turn::Reply(reply) => reply.memo.as_deref(),
        _ => None,
    });
    let last =
        memos.find(|it| it.container.is_some() || it.refused.features.has(Feature::Container));
    last?.container.clone()
}

/// Reports the refused features that are no setting of the user's.
fn report(lacks: Features, left_out: &mut LeftOut) {
    let names = [
        (Feature::CacheMarks, "cache marks"),
        (Feature::Streaming, "streaming"),
        (Feature::Summary, "a summary of the reasoning"),
        (Feature::StrictTools, "strict tool arguments"),
        (Feature::Container, "the files of earlier code"),
    ];
    for (_, what) in names.into_iter().filter(|(feature, _)| lacks.has(*feature)) {
        left_out.add(what, "the server refused it");
    }
}
