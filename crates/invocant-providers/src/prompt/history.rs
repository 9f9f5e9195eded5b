//! Turns a conversation into the turns that a server accepts.
//!
//! Each turn depends only on the messages up to the next reply, so a request starts with all of the
//! one before it. The exceptions are a refusal by the server, and a full window of attachments.

use std::collections::{HashSet, VecDeque};
use std::{mem, ptr};

use invocant_core::{Content, Finish, Message, Reply, ToolCall, ToolResult};

use super::attachment::{Attachment, Kind};
use super::carried::Carried;
use super::ids::{self, Ids};
use super::prefix::Prefix;
use super::replay::{Place, Replay, ServerCalls};
use super::tools::Tools;
use super::turn::{Call, Piece, Replayed, Returned, Said, Turn};
use super::window::Window;
use super::{LeftOut, Target, Unsent, refusals};
use crate::reply::Receipt;
use crate::reply::memo::{CallMemo, Memo, Refused, Step};
use crate::wire::is_blank;

const NO_ROOM: &str = "the request has no room for it beside the later ones";

/// An attachment, with its message's index, and why it is not sent if it is not.
struct Judged<'a> {
    index: usize,
    /// How many replies come before it.
    round: usize,
    attachment: Attachment<'a>,
    refusal: Option<&'static str>,
}

pub(super) struct History<'a, 'r> {
    target: &'a Target,
    tools: &'r Tools<'a>,
    left_out: &'r mut LeftOut,
    prefix: Prefix,
    ids: Ids<'a>,
    server_calls: ServerCalls,
    /// Those of the messages that are still to come.
    attachments: VecDeque<Judged<'a>>,
    /// Attachments that a result cannot carry. They follow the last result of their batch.
    displaced: VecDeque<Said<'a>>,
    turns: Vec<Turn<'a>>,
    carried: Carried,
    documents_seen: usize,
    documents_sent: Vec<Option<usize>>,
}

impl<'a, 'r> History<'a, 'r> {
    pub(super) fn new(
        target: &'a Target,
        tools: &'r Tools<'a>,
        prefix: Prefix,
        left_out: &'r mut LeftOut,
    ) -> Self {
        Self {
            target,
            tools,
            left_out,
            prefix,
            ids: Ids::new(target.dialect.history.call_ids),
            server_calls: ServerCalls::default(),
            attachments: VecDeque::new(),
            displaced: VecDeque::new(),
            turns: Vec::new(),
            carried: Carried::default(),
            documents_seen: 0,
            documents_sent: Vec::new(),
        }
    }

    pub(super) fn add_all(&mut self, messages: &'a [Message], refused_now: Refused) {
        let mut memos = refusals::memos(messages, &self.target.origin);
        let refused = refusals::by_message(messages, &memos, refused_now);
        self.carried.unanswered = refusals::unanswered(messages, &refused);
        for (memo, refused) in memos.iter_mut().zip(&refused) {
            if memo.take_if(|_| refused.opaque_data).is_some() {
                self.left_out.add("signed reasoning", "the server refused it");
            }
            for step in memo.iter().flat_map(|memo| &memo.layout) {
                if let Step::ServerResult { id, .. } = step {
                    self.server_calls.answered.insert(id.clone());
                }
            }
        }
        self.judge_attachments(messages, &refused);

        let takes_notes = self.target.dialect.history.has_system_notes
            && !refused.first().is_some_and(|refused| refused.system_notes);
        let last_user =
            messages.iter().rposition(|message| matches!(message, Message::User { .. }));
        self.turns.reserve(messages.len());
        for (index, (message, memo)) in messages.iter().zip(memos).enumerate() {
            if message.as_tool_result().is_none() {
                self.place_displaced();
            }
            match message {
                Message::Assistant { reply, .. } => {
                    let prefix = self.prefix.value();
                    let place = Place {
                        is_bound: prefix.is_some(),
                        is_intact: prefix.is_some()
                            && memo.as_ref().and_then(|memo| memo.prefix) == prefix,
                        is_open: last_user < Some(index),
                        is_last: index + 1 == messages.len(),
                        has_token: memo.as_ref().is_some_and(|memo| memo.continuation.is_some()),
                    };
                    self.add_reply(reply, memo, place, refused[index].opaque_data);
                }
                Message::Tool { result, .. } => self.add_result(index, result, refused[index]),
                _ if message.content().is_blank() => {}
                _ if takes_notes && message.is_note() => {
                    self.carried.system_notes = true;
                    self.push(Turn::Note(message.text()));
                }
                _ => {
                    let said = self.said(index, message.content(), refused[index]);
                    self.push(Turn::User(said));
                }
            }
        }
        self.place_displaced();
    }

    pub(super) fn finish(self, refused: Refused) -> (Vec<Turn<'a>>, Carried, Receipt) {
        let (prefix, aliases) = (self.prefix.value(), self.tools.aliases.clone());
        (
            self.turns,
            self.carried,
            Receipt {
                prefix,
                refused,
                aliases,
                documents: self.documents_sent,
                needs_answer: false,
            },
        )
    }

    fn push(&mut self, turn: Turn<'a>) {
        self.prefix.add_turn(&turn);
        self.turns.push(turn);
    }

    fn judge_attachments(&mut self, messages: &'a [Message], refused: &[Refused]) {
        let rules = &self.target.dialect.attachments;
        let mut round = 0;
        for (index, message) in messages.iter().enumerate() {
            if message.as_reply().is_some() {
                round += 1;
                continue;
            }
            let content = message.content();
            if content.images().is_empty()
                && content.documents().is_empty()
                && content.audio().is_empty()
            {
                continue;
            }
            let Refused { new_attachments, all_attachments, unanswered, .. } = refused[index];
            let was_refused = new_attachments || all_attachments || unanswered;
            self.attachments.extend(Attachment::all_of(content).map(|attachment| {
                let refusal =
                    attachment.refusal(rules).or(was_refused.then_some("the server refused it"));
                Judged { index, round, attachment, refusal }
            }));
        }
        if self.attachments.is_empty() {
            return;
        }
        let crowded_out = Unsent::of(messages, self.target).crowded_out;
        let crowded_out: HashSet<_> = crowded_out.into_iter().map(ptr::from_ref).collect();
        for judged in &mut self.attachments {
            let Some(file) = judged.attachment.file else { continue };
            if crowded_out.contains(&ptr::from_ref(file)) {
                judged.refusal = Some(NO_ROOM);
            } else if !file.is_loaded() {
                judged.refusal.get_or_insert("its file is not loaded");
            }
        }
        // Where text can be cited it goes as a document, and counts as one.
        let is_document = |kind| kind == Kind::Pdf || (kind == Kind::Text && rules.cites_documents);
        self.keep_within(
            &Window { max_count: rules.max_documents, ..Window::default() },
            is_document,
        );
        let all = Window {
            max_count: rules.max_count,
            max_bytes: rules.max_total_bytes,
            max_side_among_many: rules.max_side_among_many,
        };
        self.keep_within(&all, |kind| kind != Kind::Text);
    }

    fn keep_within(&mut self, window: &Window, is_limited: impl Fn(Kind) -> bool) {
        let counts =
            |judged: &Judged<'_>| judged.refusal.is_none() && is_limited(judged.attachment.kind);
        let counted = self.attachments.iter().filter(|judged| counts(judged));
        let excess = window.excess(counted.map(|judged| (judged.round, &judged.attachment)));
        for judged in self.attachments.iter_mut().filter(|judged| counts(judged)).take(excess) {
            judged.refusal = Some(NO_ROOM);
        }
    }

    /// The content of the message at `index`, with a line of text for each attachment that is not sent.
    fn said(&mut self, index: usize, content: &'a Content, refused: Refused) -> Said<'a> {
        if refused.unanswered {
            while let Some(judged) = self.attachments.pop_front_if(|next| next.index == index) {
                self.documents_seen += usize::from(judged.attachment.is_document);
            }
            self.left_out.add("an earlier message", "the server refused it");
            return Said::text("[A message is left out: the server refused it.]");
        }
        let mut said = Said::text(content.text());
        while let Some(Judged { attachment, refusal, .. }) =
            self.attachments.pop_front_if(|next| next.index == index)
        {
            let number = attachment.is_document.then_some(self.documents_seen);
            self.documents_seen += usize::from(attachment.is_document);
            let can_be_cited = self.target.dialect.attachments.cites_documents
                && !is_blank(attachment.data.as_str());
            if attachment.kind == Kind::Text && (refusal.is_some() || !can_be_cited) {
                said.add_line(&format!("[{}:]\n{}", attachment.label(), attachment.data.as_str()));
            } else if let Some(why) = refusal {
                self.left_out.add(attachment.what(), why);
                said.add_line(&format!("[{} is left out: {why}.]", attachment.label()));
            } else {
                if matches!(attachment.kind, Kind::Pdf | Kind::Text) {
                    self.documents_sent.push(number);
                }
                (self.carried.attachments, self.carried.new_attachments) = (true, true);
                said.attachments.push(attachment);
            }
        }
        said
    }

    fn add_result(&mut self, index: usize, result: &'a ToolResult, refused: Refused) {
        let mut said = self.said(index, result.content(), refused);
        let name = ids::name(result.name());
        if self.tools.are_told_as_text {
            let outcome = if result.is_error() { "failed" } else { "gave" };
            said.text = format!("[The tool {name} {outcome}:]\n{}", said.text).into();
            return self.push(Turn::User(said));
        }
        let stays = |each: &Attachment<'_>| {
            let rules = &self.target.dialect.attachments;
            match each.kind {
                Kind::Audio => false,
                Kind::Image => rules.images_in_results,
                _ => rules.documents_in_results,
            }
        };
        if !said.attachments.iter().all(stays) {
            let text = format!("From the result of the tool {name}:").into();
            self.displaced.push_back(Said { text, attachments: mem::take(&mut said.attachments) });
            if is_blank(&said.text) {
                said.text = "The result is in the message that follows.".into();
            }
        }
        let id = self.ids.result(result.id());
        self.push(Turn::Result(Returned { id, name, said, is_error: result.is_error() }));
    }

    fn place_displaced(&mut self) {
        while let Some(said) = self.displaced.pop_front() {
            self.push(Turn::User(said));
        }
    }

    fn add_reply(
        &mut self,
        reply: &'a Reply,
        mut memo: Option<Box<Memo>>,
        place: Place,
        is_bare: bool,
    ) {
        self.carried.new_attachments = false;
        let layout = memo.as_mut().map(|memo| mem::take(&mut memo.layout)).unwrap_or_default();
        if let Some(memo) = &mut memo {
            // A gateway's details hold the same signatures as Anthropic's own blocks.
            if memo.reasoning_details.take_if(|_| place.is_bound && !place.is_intact).is_some() {
                self.left_out.add(
                    "signed reasoning",
                    "the prompt, tools or messages before it have changed",
                );
            }
            self.carried.opaque_data = true;
        }
        let Self { target, tools, ids, carried, .. } = self;
        let mut call = |call: &'a ToolCall| {
            let (name, mut arguments) = (ids::name(call.name()), call.valid_arguments().into());
            if tools.are_told_as_text {
                let text = format!("[I called the tool {name} with {arguments}.]").into();
                return Piece::Text {
                    text,
                    phase: String::new(),
                    signature: None,
                    citations: None,
                };
            }
            if let Some((_, aliases)) = tools.aliases.iter().find(|(tool, _)| tool == call.name()) {
                arguments = aliases.apply(call.valid_arguments()).into();
            }
            let memo = CallMemo::of(call, &target.origin).filter(|_| !is_bare);
            carried.opaque_data |= memo.is_some();
            let id = ids.call(call.id(), memo.is_some());
            Piece::Call(Call { id, name, arguments, memo: memo.unwrap_or_default() })
        };
        let has_token = place.has_token;
        let replay = Replay {
            place,
            server_calls: &mut self.server_calls,
            left_out: self.left_out,
            call: &mut call,
        };
        let pieces = replay.pieces(reply, layout);
        if pieces.is_empty() && !has_token {
            return;
        }
        let rules = &self.target.dialect.history;
        if rules.needs_user_first && !self.turns.iter().any(|turn| matches!(turn, Turn::User(_))) {
            self.push(Turn::User(Said::text("(The conversation starts.)")));
        }
        // A model can take up its own paused work. Another's is only text to it, and needs a prompt.
        let is_text = pieces.iter().all(|piece| matches!(piece, Piece::Text { .. }));
        self.push(Turn::Reply(Replayed { pieces, reasoning: reply.reasoning(), memo }));
        if is_text && reply.finish() == &Finish::Paused && !rules.takes_prefill && !has_token {
            self.push(Turn::User(Said::text("Go on.")));
        }
    }
}
