//! Which messages a server's refusals apply to.

use invocant_core::Message;

use super::attachment::Attachment;
use super::carried::Unanswered;
use crate::reply::Features;
use crate::reply::memo::{Memo, Origin, Refused};

/// The features that the server has refused: `now`, or on the way to the last reply.
pub(super) fn features(messages: &[Message], origin: &Origin, now: Features) -> Features {
    let Some(last) = messages.iter().rposition(|message| message.as_reply().is_some()) else {
        return now;
    };
    let memo = messages[last].as_reply().and_then(|reply| Memo::of(reply, origin));
    let is_same_call = !messages[last..].iter().any(Message::is_from_user);
    now.after(memo.map(|memo| memo.refused.features).unwrap_or_default(), is_same_call)
}

/// For each message, what this server has left with it if it is a reply.
pub(super) fn memos(messages: &[Message], origin: &Origin) -> Vec<Option<Box<Memo>>> {
    let memo = |message: &Message| Memo::of(message.as_reply()?, origin).map(Box::new);
    messages.iter().map(memo).collect()
}

/// For each message, what the server has refused of it: now, or on the way to some later reply.
pub(super) fn by_message(
    messages: &[Message],
    memos: &[Option<Box<Memo>>],
    now: Refused,
) -> Vec<Refused> {
    let (mut all, mut later) = (vec![now; messages.len()], now);
    let mut is_written_past = false;
    for (index, message) in messages.iter().enumerate().rev() {
        let is_too_large =
            || later.unanswered_from_bytes.is_some_and(|bytes| size(message) >= bytes);
        let unanswered = is_written_past && (later.unanswered || is_too_large());
        all[index] = Refused { unanswered, ..later };
        is_written_past |= message.is_from_user();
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

/// Measures the unanswered messages that are still sent. `refused` is from [`by_message`].
pub(super) fn unanswered(messages: &[Message], refused: &[Refused]) -> Unanswered {
    let since_reply = messages.iter().zip(refused).rev();
    let since_reply = since_reply.take_while(|(message, _)| message.as_reply().is_none());
    let written_past = since_reply.skip_while(|(message, _)| !message.is_from_user()).skip(1);
    let (mut largest, mut all_tries, mut largest_try) = (0, 0, 0);
    for (message, _) in written_past.filter(|(_, refused)| !refused.unanswered) {
        let bytes = size(message);
        largest = largest.max(bytes);
        if message.is_from_user() {
            (all_tries, largest_try) = (all_tries + bytes, largest_try.max(bytes));
        }
    }
    Unanswered { largest, further_tries: all_tries - largest_try }
}

fn size(message: &Message) -> usize {
    let attachments = Attachment::all_of(message.content()).map(|each| each.size());
    message.text().len() + attachments.sum::<usize>()
}
