//! Keeps a request within a server's limits on all its attachments together.

use std::collections::VecDeque;

use super::attachment::Attachment;

#[derive(Default)]
pub(super) struct Window {
    pub(super) max_count: Option<usize>,
    pub(super) max_bytes: Option<usize>,
    /// With more than so many attachments, no image's side may be over so many pixels.
    pub(super) max_side_among_many: Option<(usize, usize)>,
}

impl Window {
    /// How many of the oldest of `attachments` must go. Each comes with the number of replies
    /// before it.
    ///
    /// When one more does not fit, old ones go until half of each limit is free. So the start of the
    /// request changes seldom, and the server's cache still serves it in between. Those that came
    /// together with the newest go only as far as they must, since the model has yet to see them.
    pub(super) fn excess<'a>(
        &self,
        attachments: impl Iterator<Item = (usize, &'a Attachment<'a>)>,
    ) -> usize {
        let (many, small_side) = self.max_side_among_many.unwrap_or((usize::MAX, usize::MAX));
        let max_bytes = self.max_bytes.unwrap_or(usize::MAX);
        let (mut kept, mut bytes, mut large, mut gone) = (VecDeque::new(), 0, 0, 0);
        for (round, attachment) in attachments {
            kept.push_back((round, attachment));
            bytes += attachment.size();
            large += usize::from(attachment.side > small_side);
            let max_count =
                self.max_count.unwrap_or(usize::MAX).min(if large > 0 { many } else { usize::MAX });
            if kept.len() <= max_count && bytes <= max_bytes {
                continue;
            }
            while let Some(&(oldest_round, oldest)) = kept.front().filter(|_| kept.len() > 1) {
                let share = if oldest_round == round { 1 } else { 2 };
                if kept.len() <= max_count / share && bytes <= max_bytes / share {
                    break;
                }
                kept.pop_front();
                bytes -= oldest.size();
                large -= usize::from(oldest.side > small_side);
                gone += 1;
            }
        }
        gone
    }
}
