//! Moves the ranges of citations to where their text is after a rewrite.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use invocant_core::message::Citation;

use super::functions::Rewrite;

/// A range that starts or ends inside a part that was replaced grows to take in all of that part.
pub(super) fn moved(
    citations: &[Citation],
    old: &str,
    new: &str,
    rewrite: &Rewrite,
) -> Vec<Citation> {
    if old == new {
        return citations.to_vec();
    }
    let ranges = citations.iter().filter_map(Citation::range);
    let offsets = ranges.flat_map(|range| [range.start, range.end]);
    let places =
        places(offsets.filter(|at| old.is_char_boundary(*at)).collect(), old, new, rewrite);
    let moved = |citation: &Citation| {
        let Range { start, end } = citation.range()?;
        Some(citation.clone().with_range(places.get(&start)?.start..places.get(&end)?.end))
    };
    citations.iter().map(|citation| moved(citation).unwrap_or_else(|| citation.clone())).collect()
}

/// Where each offset of `old` is in `new`: an empty range, or the replacement that it fell into.
///
/// The function does not say what it has replaced. So the text between two offsets is rewritten by
/// itself, and if `new` goes on with the same, that gives the place of the second.
fn places(
    mut offsets: BTreeSet<usize>,
    old: &str,
    new: &str,
    rewrite: &Rewrite,
) -> BTreeMap<usize, Range<usize>> {
    offsets.insert(old.len());
    let (mut places, mut unplaced) = (BTreeMap::new(), Vec::new());
    let (mut old_start, mut new_start) = (0, 0);
    for offset in offsets {
        let piece = rewrite(&old[old_start..offset]);
        let new_end = if offset == old.len() {
            new.len()
        } else if new[new_start..].starts_with(&piece) {
            new_start + piece.len()
        } else {
            unplaced.push((offset, new_start + shared(piece.chars(), new[new_start..].chars())));
            continue;
        };
        for (inside, start) in unplaced.drain(..) {
            let after = rewrite(&old[inside..offset]);
            let start = start.min(new_end);
            let end = new_end - shared(after.chars().rev(), new[start..new_end].chars().rev());
            places.insert(inside, start..end);
        }
        places.insert(offset, new_end..new_end);
        (old_start, new_start) = (offset, new_end);
    }
    places
}

/// How many bytes two texts have in common, from where their characters start.
fn shared(left: impl Iterator<Item = char>, right: impl Iterator<Item = char>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).map(|(same, _)| same.len_utf8()).sum()
}
