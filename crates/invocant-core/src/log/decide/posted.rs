//! The entries that a session's inbox asks for, whatever command comes next.

use super::draft::{Draft, undo_stale};
use crate::error::InvokeErrorKind;
use crate::log::{CallRecord, Entry, Fact, Item, State, Status};

/// Takes the cancels and the answers that wait for a call which nobody runs. An answer leaves the call
/// abandoned, so that whoever recovers it goes on.
pub(crate) fn take_posted(state: &State, items: &[(u64, Item)]) -> Vec<Entry> {
    let (mut draft, mut is_cancelled) = (Draft::new(state), false);
    for (number, item) in items.iter().filter(|(_, item)| item.wakes()) {
        // Any entry hides that the log was rewound, so what that has opened is closed first.
        undo_stale(&draft.state).into_iter().for_each(|fact| draft.add(fact));
        draft.add(Fact::Took { item: *number });
        match item {
            _ if is_cancelled || !item.is_for(state) || !state.is_under_way() => {}
            Item::Answer { id, answer, .. } if draft.state.is_open_request(id) => {
                draft.add(Fact::answered(id.clone(), answer.clone()));
                if let Some(call) =
                    state.call.clone().filter(|_| draft.state.status == Status::Suspended)
                {
                    let used = call.used.clone().unwrap_or_default();
                    draft.add(Fact::Resumed(call));
                    draft.add(Fact::Yielded { used });
                }
            }
            item => is_cancelled = matches!(item, Item::Cancel { .. }),
        }
    }
    if is_cancelled {
        withdraw(&mut draft);
        draft.add(Fact::given_up(InvokeErrorKind::Cancelled));
    }
    draft.into_entries()
}

/// Ends a call that its caller has dropped, unless it has tool calls open or is an engine's.
pub(crate) fn end_dropped(state: &State) -> Vec<Entry> {
    let mut draft = Draft::new(state);
    if !state.batch.is_open() && state.call.as_ref().is_some_and(|call| call.engine().is_none()) {
        undo_stale(state).into_iter().for_each(|fact| draft.add(fact));
        draft.add(Fact::given_up(InvokeErrorKind::Cancelled));
    }
    draft.into_entries()
}

/// The entries that come before the end of a call which is stopped through its session.
pub(crate) fn withdrawal(state: &State) -> Vec<Entry> {
    let mut draft = Draft::new(state);
    withdraw(&mut draft);
    draft.into_entries()
}

/// Gives up whatever has a request open, so that no late approval undoes the stop. The rest can still be
/// tried again, unless the call is an engine's.
fn withdraw(draft: &mut Draft) {
    if let Some(call) = draft.state.call.clone().filter(|call| call.engine().is_some()) {
        return stop_for_good(draft, call);
    }
    for (index, slot) in draft.state.batch.slots.clone().iter().enumerate() {
        if draft.state.batch.is_open() && draft.state.pending_in(slot).next().is_some() {
            draft.finish_tool(index, draft.state.result_if_given_up(slot));
        }
    }
    let waiting = draft.state.background().filter(|child| child.state.is_waiting());
    for fact in Vec::from_iter(waiting.map(|child| child.given_up())) {
        draft.add(fact);
    }
}

/// Gives up all that an engine's call has open, and keeps any late turn from going on with it.
pub(super) fn stop_for_good(draft: &mut Draft, mut call: CallRecord) {
    call.turn.iter_mut().for_each(|turn| turn.is_stopped = true);
    draft.resume(call, &[]);
    draft.give_up_batch();
    draft.give_up_background();
}
