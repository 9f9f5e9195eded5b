//! The comments and trailing commas that editors allow in their JSON.

/// `text` with spaces in their place, so that an error's line and column still hold.
pub(super) fn blank_out(text: &str) -> Vec<u8> {
    let mut json = text.as_bytes().to_vec();
    let (mut at, mut comma) = (0, None);
    while at < json.len() {
        let rest = &text.as_bytes()[at..];
        let comment = match rest {
            [b'/', b'/', ..] => Some(rest.iter().take_while(|&&byte| byte != b'\n').count()),
            [b'/', b'*', body @ ..] => {
                body.windows(2).position(|it| it == b"*/").map(|end| end + 4)
            }
            _ => None,
        };
        if let Some(length) = comment {
            json[at..at + length].iter_mut().filter(|it| **it != b'\n').for_each(|it| *it = b' ');
            at += length;
            continue;
        }
        match (rest[0], comma) {
            // No JSON has this, so the parser will point at it.
            (b'/', _) => break,
            (b'}' | b']', Some(comma)) => json[comma] = b' ',
            _ => {}
        }
        if !rest[0].is_ascii_whitespace() {
            comma = (rest[0] == b',').then_some(at);
        }
        at += if rest[0] == b'"' { string_length(rest) } else { 1 };
    }
    json
}

fn string_length(string: &[u8]) -> usize {
    let mut at = 1;
    while string.get(at).is_some_and(|&byte| byte != b'"') {
        at += if string[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}
