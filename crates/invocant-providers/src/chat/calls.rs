//! Puts tool calls together from fragments, whose ids, indexes and names cannot be relied on.

use invocant_core::ToolCall;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::reply::memo::CallMemo;
use crate::reply::{Draft, Sink};
use crate::wire::Result;
use crate::wire::read::Field;
use crate::wire::text::Text;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fragment<'a> {
    #[serde(borrow)]
    index: Field<'a>,
    id: Field<'a>,
    function: Option<Function<'a>>,
    extra_content: Field<'a>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Function<'a> {
    #[serde(borrow)]
    name: Field<'a>,
    arguments: Field<'a>,
}

#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: Text,
    extra_content: Option<Box<RawValue>>,
    nesting: Nesting,
}

enum Place {
    New,
    Continues(usize),
    /// The fragment is a finished call, sent again whole.
    Repeat,
}

impl Calls {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a fragment, or a call of a message that came whole.
    pub(super) fn push(
        &mut self,
        fragment: &Fragment<'_>,
        is_whole: bool,
        sink: &mut Sink,
    ) -> Result {
        let Function { name, arguments } = fragment.function.unwrap_or_default();
        let (index, id, name) = (fragment.index.number(), fragment.id.string(), name.string());
        let at = match if is_whole { Place::New } else { self.place(index, &id, &name, arguments) }
        {
            Place::Repeat => return Ok(()),
            Place::Continues(at) => at,
            Place::New => {
                sink.count(self.0.len() + 1, 0)?;
                self.0.push(Call { index, ..Call::default() });
                self.0.len() - 1
            }
        };
        let call = &mut self.0[at];
        let before = call.id.len() + call.name.len();
        if call.id.is_empty() {
            call.id.push_str(&id);
        }
        if call.name != name {
            call.name.push_str(&name);
        }
        sink.keep(call.id.len() + call.name.len() - before)?;
        if call.extra_content.is_none() && !fragment.extra_content.is_empty() {
            sink.keep(fragment.extra_content.json().len())?;
            call.extra_content = Some(fragment.extra_content.to_raw());
        }
        sink.arguments.announce(at, &call.id, &call.name);
        sink.add_arguments(Some(at), &mut call.arguments, arguments)
    }

    fn place(&mut self, index: Option<u64>, id: &str, name: &str, arguments: Field<'_>) -> Place {
        let is_at_index =
            |call: &Call| index.is_none() || call.index.is_none() || call.index == index;
        let by_id = || self.0.iter().rposition(|call| call.id == id && is_at_index(call));
        let by_id = if id.is_empty() { None } else { by_id() };
        let Some(at) = by_id.or_else(|| self.0.iter().rposition(is_at_index)) else {
            return Place::New;
        };
        let call = &mut self.0[at];
        if by_id.is_none() && !id.is_empty() && !call.id.is_empty() {
            return Place::New;
        } else if name.is_empty() || call.name.is_empty() {
            return Place::Continues(at);
        } else if name != call.name {
            let is_rest_of_name =
                id.is_empty() && !call.id.is_empty() && call.arguments.as_str().is_empty();
            return if is_rest_of_name { Place::Continues(at) } else { Place::New };
        }
        // The name again: on each fragment of one call, or at the start of a second call of that tool.
        let opens = arguments.json().trim_start_matches('"').starts_with('{');
        let starts_over = opens || (by_id.is_none() && !id.is_empty());
        if !starts_over || !call.nesting.is_closed(call.arguments.as_str()) {
            return Place::Continues(at);
        } else if by_id.is_none() && (call.id.is_empty() || index.is_none()) {
            return Place::New;
        }
        let mut again = Text::default();
        again.push_arguments(arguments);
        if again.as_str() == call.arguments.as_str() { Place::Repeat } else { Place::Continues(at) }
    }

    pub(super) fn add_to(mut self, draft: &mut Draft) {
        // What never got a name was no call: some servers give each fragment a new id or index.
        self.0.dedup_by(|call, earlier| {
            let is_rest =
                call.name.is_empty() && !earlier.nesting.is_closed(earlier.arguments.as_str());
            if is_rest {
                earlier.arguments.push_str(call.arguments.as_str());
            }
            is_rest
        });
        self.0.retain(|call| !(call.name.is_empty() && call.arguments.as_str().is_empty()));
        for Call { id, name, arguments, extra_content, .. } in self.0 {
            let memo = CallMemo { extra_content, ..CallMemo::default() };
            draft.call(ToolCall::new(&id, &name, arguments.as_arguments()), memo);
        }
    }
}

/// Follows the braces of growing JSON text, and looks at each byte once.
#[derive(Default)]
struct Nesting {
    read: usize,
    depth: isize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    fn is_closed(&mut self, json: &str) -> bool {
        for byte in &json.as_bytes()[self.read..] {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string ^= true,
                b'{' if !self.is_in_string => self.depth += 1,
                b'}' if !self.is_in_string => self.depth -= 1,
                _ => {}
            }
        }
        self.read = json.len();
        self.depth == 0 && self.read > 0
    }
}
