/// How large a reply may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) event_bytes: usize,
    pub(crate) reply_bytes: usize,
    pub(crate) tool_calls: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { event_bytes: 32 << 20, reply_bytes: 32 << 20, tool_calls: 1024 }
    }
}
