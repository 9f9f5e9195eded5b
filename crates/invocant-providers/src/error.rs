use std::error::Error;
use std::fmt;

/// Why a model or a transport could not be set up. It names the setting, and never shows a value,
/// since that may be a key.
#[derive(Clone, Debug)]
pub struct SetupError(String);

impl SetupError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for SetupError {}
