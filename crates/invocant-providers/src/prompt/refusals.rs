//! Which messages a server's refusals apply to.

use invocant_core::Message;

use super::attachment::Attachment;
use crate::reply::memo::{Memo, Refused};

/// For each message, what the server has refused of it: now, or on the way to some later reply.
pub(super) fn by_message(
    messages: &[Message],
    memos: &[Option<Box<Memo>>],
    now: Refused,
) -> Vec<Refused> {
    let (mut all, mut later) = (vec![now; messages.len()], now);
    let mut is_written_past = false;
    for (index, message) in messages.iter().enumerate().rev() {
        all[index] = Refused { unanswered: later.unanswered && is_written_past, ..later };
        is_written_past |= is_from_user(message);
        if message.as_reply().is_some() {
            let own = memos[index].as_ref().map(|memo| memo.refused).unwrap_or_default();
            later = Refused {
                all_attachments: later.all_attachments || own.all_attachments,
                opaque_data: later.opaque_data || own.opaque_data,
                system_notes: later.system_notes || own.system_notes,
                ..own
            };
            is_written_past = false;
        }
    }
    all
}

/// The share of a conversation's bytes that is in messages between its last reply and the user's
/// newest message. A call that a server refused leaves its message or its tools' results there.
pub(super) fn unanswered_share(messages: &[Message]) -> f64 {
    let since_reply = messages.rsplit(|message| message.as_reply().is_some()).next().unwrap_or(&[]);
    let newest = since_reply.iter().rposition(is_from_user).unwrap_or(0);
    match size(&since_reply[..newest]) {
        0 => 0.0,
        unanswered => unanswered as f64 / size(messages) as f64,
    }
}

fn is_from_user(message: &Message) -> bool {
    matches!(message, Message::User { is_from_loop: false, .. })
}

fn size(messages: &[Message]) -> usize {
    let of = |message: &Message| {
        let attachments = Attachment::all_of(message.content()).map(|each| each.size());
        message.text().len() + attachments.sum::<usize>()
    };
    messages.iter().map(of).sum()
}
