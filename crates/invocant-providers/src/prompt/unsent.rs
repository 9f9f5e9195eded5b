//! The files that a request leaves out by their labels and sizes alone, so that no store reads them.
//!
//! A long session may name hundreds of megabytes, of which a server takes a few dozen. The answer does not
//! depend on which files are loaded, so a request starts the same way in whichever process it is made.

use invocant_core::Message;
use invocant_core::message::File;

use super::attachment::{Attachment, Kind};
use super::window::Window;
use super::{Target, refusals};
use crate::dialect::Attachments;
use crate::reply::memo::Refused;

#[derive(Default)]
pub(crate) struct Unsent<'a> {
    /// The server takes none of their kind, or none so large.
    pub(crate) refused: Vec<&'a File>,
    /// The request has no room for them beside the later ones.
    pub(crate) crowded_out: Vec<&'a File>,
}

impl<'a> Unsent<'a> {
    pub(crate) fn of(messages: &'a [Message], target: &Target) -> Self {
        let rules = &target.dialect.attachments;
        // A label often names the wrong format, so that is left for the bytes to decide.
        let any_format = Attachments { image_types: None, audio_types: None, ..rules.clone() };
        let memos = refusals::memos(messages, &target.origin);
        let refusals = refusals::by_message(messages, &memos, Refused::default());
        let (mut unsent, mut kept, mut round) = (Self::default(), Vec::new(), 0);
        for (message, refused) in messages.iter().zip(refusals) {
            if message.as_reply().is_some() {
                round += 1;
                continue;
            }
            let was_refused = refused.new_attachments || refused.all_attachments;
            for attachment in message.content().files().filter_map(Attachment::by_label) {
                if attachment.refusal(&any_format).is_some() {
                    unsent.refused.extend(attachment.file);
                } else if !was_refused && attachment.refusal(rules).is_none() {
                    // Only a file that is likely to be sent may push out another.
                    kept.push((round, attachment));
                }
            }
        }
        let documents = Window { max_count: rules.max_documents, ..Window::default() };
        let all = Window {
            max_count: rules.max_count,
            max_bytes: rules.max_total_bytes,
            ..Window::default()
        };
        for (window, only) in [(documents, Some(Kind::Pdf)), (all, None)] {
            let counts = |attachment: &Attachment<'_>| only.is_none_or(|it| it == attachment.kind);
            let counted = kept.iter().filter(|(_, it)| counts(it));
            let excess = window.excess(counted.map(|(round, it)| (*round, it)));
            let oldest = kept.extract_if(.., |(_, it)| counts(it)).take(excess);
            unsent.crowded_out.extend(oldest.filter_map(|(_, it)| it.file));
        }
        unsent
    }
}
