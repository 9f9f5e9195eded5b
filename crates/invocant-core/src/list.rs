//! An immutable list that is cheap to clone, and free when empty.

use std::ops::Deref;
use std::sync::Arc;

// The empty `Arc<[T]>` is one static, whose count every thread would contend for.
pub(crate) struct List<T>(Option<Arc<[T]>>);

impl<T: Clone> List<T> {
    pub(crate) fn with(&self, item: T) -> Self {
        self.iter().cloned().chain([item]).collect()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = Vec::from_iter(items);
        Self((!items.is_empty()).then(|| items.into()))
    }
}
