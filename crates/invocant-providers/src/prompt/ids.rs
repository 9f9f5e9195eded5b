//! Makes the ids and names of past tool calls acceptable to the server that is being asked.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};

use crate::dialect::CallIds;
use crate::wire::is_word;

const MAX_NAME_LEN: usize = 64;

/// Gives each call's id, or a stand-in for one that is invalid or was used before.
///
/// A stand-in is nine letters and digits, which every server takes. It depends only on the earlier
/// messages, so a growing conversation keeps its cached prefix.
#[derive(Default)]
pub(super) struct Ids<'a> {
    accepted: CallIds,
    seen: BTreeSet<&'a str>,
    unanswered: VecDeque<(&'a str, Cow<'a, str>)>,
    stand_ins: u32,
}

impl<'a> Ids<'a> {
    pub(super) fn new(accepted: CallIds) -> Self {
        Self { accepted, ..Self::default() }
    }

    /// A server takes back ids of its own that it would refuse from others, as Kimi's `functions.add:0`.
    pub(super) fn call(&mut self, id: &'a str, is_own: bool) -> Cow<'a, str> {
        let is_valid = match self.accepted {
            CallIds::Plain => is_word(id, if is_own { "_-.:" } else { "_-" }),
            CallIds::Short => is_own || id.len() <= 40,
            CallIds::Nine => is_own || (id.len() == 9 && is_word(id, "")),
        };
        let sent = if is_valid && !id.is_empty() && !is_stand_in(id) && self.seen.insert(id) {
            Cow::Borrowed(id)
        } else {
            self.stand_ins += 1;
            format!("tc{:07}", self.stand_ins).into()
        };
        self.unanswered.push_back((id, sent.clone()));
        sent
    }

    pub(super) fn result(&mut self, id: &'a str) -> Cow<'a, str> {
        let call = self.unanswered.iter().position(|(each, _)| *each == id);
        call.and_then(|index| self.unanswered.remove(index)).map_or(id.into(), |(_, sent)| sent)
    }
}

fn is_stand_in(id: &str) -> bool {
    id.len() == 9 && id.strip_prefix("tc").is_some_and(|n| n.bytes().all(|b| b.is_ascii_digit()))
}

/// A model may call a tool by a name that its own server refuses in the history.
pub(super) fn name(name: &str) -> Cow<'_, str> {
    let mend = |byte: u8| {
        if byte.is_ascii_alphanumeric() || byte == b'-' { char::from(byte) } else { '_' }
    };
    match name {
        "" => "unnamed".into(),
        name if is_word(name, "_-") => name.into(),
        name => name.bytes().take(MAX_NAME_LEN).map(mend).collect(),
    }
}
