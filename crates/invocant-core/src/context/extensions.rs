use std::any::{Any, TypeId};
use std::sync::Arc;

use crate::list::List;
use crate::unwind::Contained;

type Value = Arc<dyn Any + Send + Sync>;

/// The application's values, at most one of each type.
#[derive(Clone, Default)]
pub(crate) struct Extensions(List<Value>);

fn type_of(value: &Value) -> TypeId {
    (**value).type_id()
}

impl Extensions {
    pub(crate) fn get<T: 'static>(&self) -> Option<&T> {
        self.0.iter().find_map(|value| value.downcast_ref::<Contained<T>>()).map(|value| &**value)
    }

    pub(crate) fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        *self = Self(List::default().with(Arc::new(Contained::new(value)) as Value)).over(self);
    }

    /// These values, and those of `base` whose types are not among them.
    #[inline]
    pub(crate) fn over(self, base: &Self) -> Self {
        if base.0.is_empty() { self } else { self.merged_with(base) }
    }

    /// How many values of `base` are not among these.
    pub(crate) fn count_replaced(&self, base: &Self) -> usize {
        base.0.iter().filter(|value| !self.0.iter().any(|own| Arc::ptr_eq(own, value))).count()
    }

    fn merged_with(self, base: &Self) -> Self {
        if self.0.is_empty() {
            return base.clone();
        }
        let is_new = |value: &&Value| self.0.iter().all(|own| type_of(own) != type_of(value));
        Self(self.0.iter().chain(base.0.iter().filter(is_new)).cloned().collect())
    }
}
