//! What an edit changed, so that the model need not read the file again to see it.

use std::time::Duration;

use similar::TextDiff;

use super::page::excerpt;

const CONTEXT_LINES: usize = 2;
const LINE_BYTES: usize = 200;
const MAX_SHOWN_BYTES: usize = 4096;
/// Comparing takes tens of bytes of memory for each line.
const MAX_COMPARED_BYTES: usize = 4 << 20;
/// After this long the result is a coarser diff, and still a right one.
const PATIENCE: Duration = Duration::from_secs(1);

/// A unified diff with no header.
pub(super) fn describe(old: &str, new: &str) -> String {
    if old == new {
        return "[the file is as it was]".to_owned();
    }
    let same = old.bytes().zip(new.bytes()).take_while(|(old, new)| old == new).count();
    let before = &old[..old.floor_char_boundary(same)];
    let first_line = before.matches('\n').count();
    if old.len().max(new.len()) > MAX_COMPARED_BYTES {
        return format!("[the first change is in line {}]", first_line + 1);
    }
    // A first changed line that is long is shown from shortly before its change.
    let column = before.len() - before.rfind('\n').map_or(0, |at| at + 1);
    let start_in = |line: Option<usize>| match line == Some(first_line) {
        true => column.saturating_sub(LINE_BYTES / 3),
        false => 0,
    };

    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    let mut shown = String::new();
    for hunk in diff.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
        shown += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            if shown.len() > MAX_SHOWN_BYTES {
                return shown + "[more changes follow: read the file to see them]";
            }
            let start = start_in(change.old_index().or(change.new_index()));
            shown += &format!("{}{}\n", change.tag(), excerpt(change.value(), start, LINE_BYTES));
        }
    }
    shown
}
