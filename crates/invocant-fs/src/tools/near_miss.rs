//! Says where a text that is not in a file differs from what is. A model cannot see that a quote is
//! curly or a space is a tab, and would only try the same again.

use std::iter::once;

use super::page::excerpt;

/// The text is taken to mean a place if this many of its first letters are there, or half of them.
const ENOUGH_LETTERS: usize = 12;
/// No more letters than this are compared to find the place.
const MAX_LETTERS: usize = 4096;
const LINE_BYTES: usize = 200;

pub(super) fn describe(file: &str, wanted: &str) -> Option<String> {
    let (in_file, in_wanted) = (place(file, wanted)?, wanted.find(char::is_alphanumeric)?);
    let (file_before, file_after) = file.split_at(in_file);
    let (wanted_before, wanted_after) = wanted.split_at(in_wanted);
    let forward = file_after.char_indices().map(|(at, it)| (in_file + at, Some(it)));
    let forward = forward.chain(once((file.len(), None))).zip(wanted_after.chars());
    let backward = file_before.char_indices().rev().map(|(at, it)| (at, Some(it)));
    let backward = backward.chain(once((0, None))).zip(wanted_before.chars().rev());
    let ((at, has), wants) = forward.chain(backward).find(|((_, has), it)| *has != Some(*it))?;

    let start = file[..at].rfind('\n').map_or(0, |at| at + 1);
    let line = file[start..].split('\n').next().unwrap_or_default();
    Some(format!(
        "The nearest text differs in line {}, where the file has {} and old_text has {}. That line \
         is:\n{}",
        file[..at].matches('\n').count() + 1,
        has.map_or("nothing more".to_owned(), name),
        name(wants),
        excerpt(line, (at - start).saturating_sub(LINE_BYTES / 2), LINE_BYTES),
    ))
}

/// Where the most of `wanted`'s first letters and digits are, whatever stands between them.
fn place(file: &str, wanted: &str) -> Option<usize> {
    let is_letter = |it: &char| it.is_alphanumeric();
    let letters = String::from_iter(file.chars().filter(is_letter));
    let wanted = Vec::from_iter(wanted.chars().filter(is_letter).take(MAX_LETTERS));
    let find = |count: usize| letters.find(&String::from_iter(&wanted[..count]));
    let count = Vec::from_iter(1..=wanted.len()).partition_point(|&count| find(count).is_some());
    if count == 0 || count < ENOUGH_LETTERS.min(wanted.len().div_ceil(2)) {
        return None;
    }
    let before = letters[..find(count)?].chars().count();
    file.char_indices().filter(|(_, it)| is_letter(it)).nth(before).map(|(at, _)| at)
}

fn name(character: char) -> String {
    match character {
        ' ' => "a space".to_owned(),
        '\t' => "a tab".to_owned(),
        '\n' => "a line break".to_owned(),
        other => format!("`{other}` (U+{:04X})", u32::from(other)),
    }
}
