//! A running hash of what a request holds.
//!
//! Current Claude models bind each thinking block to the system prompt, the tools and the messages
//! before it, and refuse a request in which those differ. So a reply stores the hash of its request,
//! and its blocks go back only where the hash up to that reply is still the same. The hash is stored,
//! so a change to what goes into it costs each session its earlier reasoning, once.

use std::hash::Hasher;

use twox_hash::XxHash64;

use super::Target;
use super::attachment::Kind;
use super::tools::Tools;
use super::turn::{Piece, Said, Turn};

pub(super) struct Prefix {
    /// `None` for a model that does not bind its reasoning.
    hasher: Option<XxHash64>,
    cites: bool,
}

impl Prefix {
    pub(super) fn new(target: &Target, cites: bool) -> Self {
        Self {
            hasher: target.dialect.reasoning.is_bound_to_prefix.then(|| XxHash64::with_seed(0)),
            cites,
        }
    }

    pub(super) fn value(&self) -> Option<u64> {
        self.hasher.as_ref().map(XxHash64::finish)
    }

    pub(super) fn add_head(&mut self, system: [&str; 3], tools: &Tools<'_>, target: &Target) {
        if self.hasher.is_none() {
            return;
        }
        self.add(&system);
        for tool in &tools.own {
            self.add(&["tool", &tool.name, tool.description, &tool.schema]);
        }
        for tool in &tools.built_in {
            let (allowed, blocked) =
                (tool.allowed_domains().join(" "), tool.blocked_domains().join(" "));
            self.add(&[tool.name(), &tool.max_uses().unwrap_or(0).to_string(), &allowed, &blocked]);
        }
        for field in ["system", "tools"] {
            self.add(&[&target.body_field(field).to_string()]);
        }
    }

    pub(super) fn add_turn(&mut self, turn: &Turn<'_>) {
        match turn {
            _ if self.hasher.is_none() => {}
            Turn::User(said) => self.add_said("user", said),
            Turn::Note(text) => self.add(&["note", text]),
            Turn::Result(result) => {
                self.add(&[&result.id]);
                self.add_said(if result.is_error { "error" } else { "result" }, &result.said);
            }
            Turn::Reply(reply) => {
                for piece in &reply.pieces {
                    match piece {
                        Piece::Text { text, citations, .. } => {
                            self.add(&[
                                "text",
                                text,
                                citations.as_ref().map_or("", |json| json.get()),
                            ]);
                        }
                        Piece::Call(call) => {
                            self.add(&["call", &call.id, &call.name, &call.arguments])
                        }
                        Piece::Block(block) => self.add(&["block", block.get()]),
                    }
                }
                let details = reply.memo.as_ref().and_then(|memo| memo.reasoning_details.as_ref());
                self.add(&[details.map_or("", |json| json.get())]);
            }
        }
    }

    fn add_said(&mut self, role: &str, said: &Said<'_>) {
        self.add(&[role, &said.text]);
        for attachment in &said.attachments {
            let cited = if self.cites && attachment.kind != Kind::Image { "cited" } else { "" };
            let name = attachment.name.unwrap_or_default();
            self.add(&[attachment.media_type, attachment.data.as_str(), name, cited]);
        }
    }

    fn add(&mut self, parts: &[&str]) {
        let Some(hasher) = &mut self.hasher else { return };
        for part in parts {
            hasher.write(part.as_bytes());
            // No text holds this byte, so it cannot be mistaken for the next part's start.
            hasher.write(&[0xff]);
        }
    }
}
