//! What a change does: in short for the model, and in full for a person.

use std::path::Path;

use serde_json::{Value, json};
use similar::{ChangeTag, DiffOp};

use super::page::excerpt;
use crate::text::{MAX_COMPARED_BYTES, compare, lines};

const CONTEXT_LINES: usize = 2;
const LINE_BYTES: usize = 200;
const MAX_SHOWN_BYTES: usize = 4096;

/// A request for approval takes 256 KiB of JSON. The diff fits even if each byte needs an escape.
const MAX_JSON_BYTES: usize = 200 << 10;
const MAX_DIFF_BYTES: usize = 32 << 10;
/// How many removed lines in a row are shown of a change that does not fit.
const MAX_REMOVED_LINES: usize = 40;

/// A unified diff with no header, so that the model need not read the file again.
pub(super) fn for_model(old: &str, new: &str) -> String {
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

    let (old, new) = (lines(old), lines(new));
    let diff = compare(&old, &new);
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

/// The change as a terminal and an editor each want it. `old` is `None` for a new file.
pub(super) fn for_people(path: &Path, old: Option<&str>, new: &str) -> Value {
    let (lines_before, old_part, new_part) = changed_part(old.unwrap_or_default(), new);
    let (path, diff) = (path.to_string_lossy(), unified(lines_before, old_part, new_part));
    let with_texts = |old: Option<&str>, new: &str, is_whole: bool| {
        let may_fit = old.unwrap_or_default().len() + new.len() <= MAX_JSON_BYTES;
        let change = may_fit.then(|| {
            json!({"path": path, "diff": diff, "old_text": old, "new_text": new, "is_whole": is_whole})
        });
        change.filter(|change| change.to_string().len() <= MAX_JSON_BYTES)
    };
    with_texts(old, new, true)
        .or_else(|| with_texts(old.map(|_| old_part), new_part, false))
        .unwrap_or_else(|| json!({"path": path, "diff": diff}))
}

/// The lines of each text from the first change to the last, with their context, and how many lines
/// come before them.
fn changed_part<'a>(old: &'a str, new: &'a str) -> (usize, &'a str, &'a str) {
    let each = |text: &'a str| text.split_inclusive('\n');
    let is_same = |(old, new): &(&str, &str)| old == new;
    let before = each(old).zip(each(new)).take_while(is_same).count();
    let start = each(old).take(before).map(str::len).sum();
    let after =
        each(&old[start..]).rev().zip(each(&new[start..]).rev()).take_while(is_same).count();
    let [before, after] = [before, after].map(|lines| lines.saturating_sub(CONTEXT_LINES));
    let start = each(old).take(before).map(str::len).sum();
    let end: usize = each(old).rev().take(after).map(str::len).sum();
    (before, &old[start..old.len() - end], &new[start..new.len() - end])
}

fn unified(lines_before: usize, old: &str, new: &str) -> String {
    let mut shown = if old.len().max(new.len()) > MAX_COMPARED_BYTES {
        let line = lines_before + 1;
        let start = new[..new.floor_char_boundary(MAX_DIFF_BYTES)].split_inclusive('\n');
        let note = format!(
            "[the change is too large to compare. From line {line} on, the new text is:]\n"
        );
        start.fold(note, |shown, line| shown + " " + line)
    } else {
        let (old, new) = (lines(old), lines(new));
        let steps = compare(&old, &new).grouped_ops(CONTEXT_LINES);
        // Removed lines come first, and would leave no room for the text that is to be approved.
        Some(hunks(&steps, lines_before, (&old, &new), false))
            .filter(|whole| whole.len() <= MAX_DIFF_BYTES)
            .unwrap_or_else(|| hunks(&steps, lines_before, (&old, &new), true))
    };
    if shown.len() > MAX_DIFF_BYTES {
        shown.truncate(shown.floor_char_boundary(MAX_DIFF_BYTES));
        shown += "\n[the rest of the change is too long to show]\n";
    }
    shown
}

/// It stops once it is past the limit.
fn hunks(
    steps: &[Vec<DiffOp>],
    lines_before: usize,
    (old, new): (&[&str], &[&str]),
    shortens_old: bool,
) -> String {
    let mut shown = String::new();
    for hunk in steps {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        // A range with no lines is named by the line before it.
        let range = |start: usize, end: usize| {
            format!("{},{}", lines_before + start + usize::from(end > start), end - start)
        };
        let from = range(first.old_range().start, last.old_range().end);
        let to = range(first.new_range().start, last.new_range().end);
        shown += &format!("@@ -{from} +{to} @@\n");
        for step in hunk {
            for (at, change) in step.iter_changes(old, new).enumerate() {
                let (tag, line) = (change.tag(), change.value());
                if !shortens_old || tag == ChangeTag::Insert {
                    shown += &format!("{tag}{line}");
                } else if at < MAX_REMOVED_LINES {
                    shown += &format!("{tag}{}\n", excerpt(line, 0, LINE_BYTES));
                } else if at == MAX_REMOVED_LINES {
                    shown += &format!("[{} more removed]\n", step.old_range().len() - at);
                }
                if !shown.ends_with('\n') {
                    shown += "\n\\ No newline at end of file\n";
                }
                if shown.len() > MAX_DIFF_BYTES {
                    return shown;
                }
            }
        }
    }
    shown
}
