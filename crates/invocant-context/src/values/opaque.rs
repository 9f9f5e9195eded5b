use serde::{Deserialize, Serialize};

/// Data that only one provider understands, such as signed thinking.
///
/// It is stored with the conversation, unchanged, and read back by naming the same provider.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Opaque {
    provider: String,
    data: String,
}

impl Opaque {
    /// Data in any form that `provider` likes.
    pub fn new(provider: impl Into<String>, data: impl Into<String>) -> Self {
        Self { provider: provider.into(), data: data.into() }
    }

    /// The data, if it is this provider's.
    pub fn data_for(&self, provider: &str) -> Option<&str> {
        (self.provider == provider).then_some(&self.data)
    }
}
