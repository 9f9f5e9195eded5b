//! The lines of an export. Their serde form is a stored format.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use invocant_context::Metrics;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    Start {
        version: u32,
    },
    Session(Box<SessionLine>),
    /// A file of the session before it.
    File {
        id: String,
        media_type: String,
        base64: String,
    },
    /// The session before it has had all its files. The counts show that no line was lost on the way.
    SessionEnd {
        files: u64,
    },
    Memories {
        scope: String,
        texts: Vec<String>,
    },
    /// Without this, the export was cut short.
    End {
        lines_before: u64,
    },
}

/// Times are microseconds since 1970.
#[derive(Serialize, Deserialize)]
pub(super) struct SessionLine {
    pub(super) id: String,
    pub(super) created_us: Option<u64>,
    pub(super) updated_us: u64,
    pub(super) was_dropped: bool,
    /// A log that was rewound may end in the middle of a call which is not to go on.
    pub(super) is_idle: bool,
    /// It stays text, since it may be nested as deeply as JSON can be read.
    pub(super) metadata: String,
    pub(super) used: Metrics,
    pub(super) entries: Vec<Box<RawValue>>,
    /// Each message's position and time.
    pub(super) times: Vec<(u64, u64)>,
    /// What waits in its inbox.
    pub(super) items: Vec<String>,
}

impl SessionLine {
    pub(super) fn metadata(&self) -> Value {
        serde_json::from_str(&self.metadata).unwrap_or_default()
    }
}

pub(super) fn microseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

pub(super) fn time(microseconds: u64) -> SystemTime {
    UNIX_EPOCH.checked_add(Duration::from_micros(microseconds)).unwrap_or(UNIX_EPOCH)
}
