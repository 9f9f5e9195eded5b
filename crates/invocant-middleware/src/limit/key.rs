//! Whose request it is.

use std::sync::Arc;

use invocant_core::InvokeContext;

/// Without a function, all share one key.
#[derive(Clone, Default)]
pub(super) struct KeyOf(Option<Arc<KeyFunction>>);

type KeyFunction = dyn Fn(&InvokeContext) -> String + Send + Sync;

impl KeyOf {
    pub(super) fn new(key: impl Fn(&InvokeContext) -> String + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(key)))
    }

    pub(super) fn is_keyed(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn key(&self, context: &InvokeContext) -> String {
        self.0.as_ref().map(|key| key(context)).unwrap_or_default()
    }
}
