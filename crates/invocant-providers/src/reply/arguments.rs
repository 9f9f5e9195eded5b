//! The pieces of tool calls' arguments that the listener has yet to hear of.

use std::mem;
use std::ops::Range;

use invocant_core::ModelRequest;

/// Its buffers are used again for each event, so that a piece allocates nothing.
#[derive(Default)]
pub(crate) struct Arguments {
    calls: Vec<Call>,
    text: String,
    /// Each piece's call, and its place in `text`.
    pieces: Vec<(usize, Range<usize>)>,
    /// The bytes that belong to no such call, and only count towards the estimate of tokens.
    other_bytes: usize,
}

struct Call {
    id: String,
    name: String,
    has_text: bool,
}

impl Arguments {
    /// Announces the reply's call at `index`, or corrects its id and name. Calls come in order.
    pub(crate) fn announce(&mut self, index: usize, id: &str, name: &str) {
        if let Some(known) = self.calls.get_mut(index) {
            id.clone_into(&mut known.id);
            name.clone_into(&mut known.name);
        } else if index == self.calls.len() {
            self.calls.push(Call { id: id.to_owned(), name: name.to_owned(), has_text: false });
            self.pieces.push((index, 0..0));
        }
    }

    pub(super) fn push(&mut self, index: Option<usize>, piece: &str) {
        // Some servers open with `{}` and then send the arguments, so it says no more than nothing.
        let is_news = |call: &Call| !piece.is_empty() && (call.has_text || piece != "{}");
        match index.filter(|index| self.calls.get(*index).is_some_and(is_news)) {
            Some(index) => {
                self.calls[index].has_text = true;
                self.pieces.push((index, self.text.len()..self.text.len() + piece.len()));
                self.text.push_str(piece);
            }
            None => self.other_bytes += piece.len(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.other_bytes == 0
    }

    pub(crate) async fn pass_on(&mut self, request: &ModelRequest<'_>) {
        for (index, place) in self.pieces.drain(..) {
            let Call { id, name, .. } = &self.calls[index];
            request.stream_tool_arguments(index, id, name, &self.text[place]).await;
        }
        self.text.clear();
        request.report_output(mem::take(&mut self.other_bytes));
    }
}
