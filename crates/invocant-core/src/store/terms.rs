//! Splits text into search terms. Stores keep these in their indexes, so the rules are a stored format.

use std::collections::BTreeSet;

const LONGEST_TERM: usize = 40;
const MAX_QUERY_TERMS: usize = 1024;

pub(super) fn terms(text: &str) -> Vec<String> {
    let characters = Vec::from_iter(text.to_lowercase().chars());
    let class = |character: &char| (character.is_alphanumeric(), is_unspaced(*character));
    let mut terms = Vec::new();
    for run in characters.chunk_by(|a, b| class(a) == class(b)) {
        match class(&run[0]) {
            (false, _) => {}
            (true, false) => terms.push(run.iter().take(LONGEST_TERM).collect()),
            // Without a dictionary, pairs stand in for words. Some words are one character.
            (true, true) => {
                terms.extend(run.chunks(1).chain(run.windows(2)).map(String::from_iter))
            }
        }
    }
    terms
}

pub(super) fn distinct_terms(query: &str) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let distinct = terms(query).into_iter().filter(|term| seen.insert(term.clone()));
    distinct.take(MAX_QUERY_TERMS).collect()
}

/// Korean has spaces, but joins particles to its words.
fn is_unspaced(character: char) -> bool {
    matches!(
        character,
        '\u{e00}'..='\u{109f}' // Thai, Lao, Tibetan, Myanmar
        | '\u{1780}'..='\u{17ff}' // Khmer
        | '\u{3005}'..='\u{9fff}' // kana, Han
        | '\u{ac00}'..='\u{d7af}' // Hangul
        | '\u{f900}'..='\u{faff}' // Han, compatibility forms
        | '\u{ff66}'..='\u{ff9f}' // half-width kana
        | '\u{20000}'..='\u{3ffff}' // Han, rare
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_terms_of_a_text_never_change() {
        assert_eq!(
            terms("Zoë's \"C-3PO\"\0用Rust写代码。ПРИВЕТ"),
            ["zoë", "s", "c", "3po", "用", "rust", "写", "代", "码", "写代", "代码", "привет"]
        );
        assert_eq!(terms(&"é".repeat(50)), ["é".repeat(40)]);
    }

    #[test]
    fn a_query_has_each_term_once_and_a_limit() {
        assert_eq!(distinct_terms("b a B"), ["b", "a"]);
        let long = String::from_iter((0..2000).map(|number| format!("{number} ")));
        assert_eq!(distinct_terms(&long).len(), MAX_QUERY_TERMS);
    }
}
