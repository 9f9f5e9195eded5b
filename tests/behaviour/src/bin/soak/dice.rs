//! Choices that look random, and are the same in every run.

use std::hash::{DefaultHasher, Hash, Hasher};

/// The choices for one round of a call. Round 0 starts the call, and each later one resumes it.
#[derive(Clone, Copy)]
pub struct Dice {
    pub number: u64,
    pub round: u64,
}

impl Dice {
    pub fn below(self, limit: u64, purpose: &str) -> u64 {
        hash((self.number, self.round, purpose)) % limit
    }

    pub fn cancels(self) -> bool {
        self.below(4, "cancel") == 0
    }

    pub fn times_out(self) -> bool {
        self.below(8, "timeout") == 0
    }

    pub fn interrupts(self) -> bool {
        self.cancels() || self.times_out()
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
