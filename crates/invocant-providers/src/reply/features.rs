//! The parts of a request that it can do without, should a server turn out to refuse them.

use serde::{Deserialize, Serialize};

/// The numbers are stored, so they can never change.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Feature {
    CacheMarks = 0,
    /// The output limit that the dialect gives, where the user has set none.
    OutputLimit = 1,
    Streaming = 2,
    Summary = 3,
    StrictTools = 4,
    /// The same limit, where it is refused only because the input or the credit leaves no room.
    RoomForOutput = 5,
    Effort = 6,
    Sampling = 7,
    StopSequences = 8,
    /// The server's sandbox from an earlier reply.
    Container = 9,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Features(u32);

impl Features {
    pub(crate) fn has(self, feature: Feature) -> bool {
        self.0 & (1 << feature as u32) != 0
    }

    pub(crate) fn with(self, feature: Feature) -> Self {
        Self(self.0 | (1 << feature as u32))
    }

    pub(crate) fn with_if(self, is_in: bool, feature: Feature) -> Self {
        if is_in { self.with(feature) } else { self }
    }

    /// These, and those of the refusals on the way to the last reply that still hold.
    ///
    /// A new call may have other settings or a shorter history, so those are tried afresh.
    pub(crate) fn after(self, earlier: Self, is_same_call: bool) -> Self {
        use Feature::*;
        let lasting = [CacheMarks, OutputLimit, Streaming, Summary, StrictTools].into_iter();
        let of_call = [RoomForOutput, Effort, Sampling, StopSequences].into_iter();
        let held = lasting.chain(of_call.filter(|_| is_same_call));
        held.filter(|feature| earlier.has(*feature)).fold(self, Self::with)
    }
}
