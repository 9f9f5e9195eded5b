//! Makes the ids and names of past tool calls acceptable to the server that is being asked.

use std::collections::{BTreeSet, VecDeque};

use invocant_core::{ToolCall, ToolResult};

use super::write::Json;

const MAX_NAME_LEN: usize = 64;

/// Writes each call's id, or a stand-in for one that is invalid or was used before.
///
/// A stand-in is nine letters and digits, which every server takes. It depends only on the earlier
/// messages, so a growing conversation keeps its cached prefix.
#[derive(Default)]
pub(crate) struct Ids<'a> {
    seen: BTreeSet<&'a str>,
    unanswered: VecDeque<(&'a str, Option<u32>)>,
    stand_ins: u32,
}

impl<'a> Ids<'a> {
    pub(crate) fn call(&mut self, out: &mut Json, call: &'a ToolCall, is_valid: bool) {
        let id = call.id();
        let stays = is_valid && !id.is_empty() && !is_stand_in(id) && self.seen.insert(id);
        self.stand_ins += u32::from(!stays);
        let stand_in = (!stays).then_some(self.stand_ins);
        self.unanswered.push_back((id, stand_in));
        write(out, id, stand_in);
    }

    pub(crate) fn result(&mut self, out: &mut Json, result: &ToolResult) {
        let call = self.unanswered.iter().position(|(id, _)| *id == result.id());
        write(out, result.id(), call.and_then(|index| self.unanswered.remove(index)?.1));
    }
}

fn write(out: &mut Json, id: &str, stand_in: Option<u32>) {
    match stand_in {
        Some(number) => out.display(format_args!("\"tc{number:07}\"")),
        None => out.string(id),
    };
}

fn is_stand_in(id: &str) -> bool {
    id.len() == 9 && id.strip_prefix("tc").is_some_and(|n| n.bytes().all(|b| b.is_ascii_digit()))
}

fn fits(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'-')
}

/// Whether `word` is 1 to 64 letters, digits, `_` or `-`.
pub(crate) fn is_plain(word: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&word.len()) && word.bytes().fold(true, |all, b| all & fits(b))
}

/// A model may call a tool by a name that its own server refuses in the history.
pub(crate) fn name(call: &ToolCall) -> std::borrow::Cow<'_, str> {
    match call.name() {
        "" => "unnamed".into(),
        name if is_plain(name) => name.into(),
        name => {
            let mend = |byte| if fits(byte) { char::from(byte) } else { '_' };
            name.bytes().take(MAX_NAME_LEN).map(mend).collect()
        }
    }
}
