//! Keeps a request within a server's limits on all its attachments together.

use std::collections::VecDeque;

use super::attachment::Attachment;
use crate::dialect::Attachments;

/// How many of the oldest of `attachments` must go.
///
/// When one more does not fit, old ones go until half of each limit is free. So the start of the
/// request changes seldom, and the server's cache still serves it in between.
pub(super) fn excess<'a>(
    attachments: impl Iterator<Item = &'a Attachment<'a>>,
    rules: &Attachments,
) -> usize {
    let (many, small_side) = rules.max_side_among_many.unwrap_or((usize::MAX, usize::MAX));
    let max_bytes = rules.max_total_bytes.unwrap_or(usize::MAX);
    let (mut kept, mut bytes, mut large, mut gone) = (VecDeque::new(), 0, 0, 0);
    for attachment in attachments {
        kept.push_back(attachment);
        bytes += attachment.size();
        large += usize::from(attachment.side > small_side);
        let max_count =
            rules.max_count.unwrap_or(usize::MAX).min(if large > 0 { many } else { usize::MAX });
        if kept.len() <= max_count && bytes <= max_bytes {
            continue;
        }
        while kept.len() > 1
            && (kept.len() > max_count / 2 || bytes > max_bytes / 2)
            && let Some(oldest) = kept.pop_front()
        {
            bytes -= oldest.size();
            large -= usize::from(oldest.side > small_side);
            gone += 1;
        }
    }
    gone
}
