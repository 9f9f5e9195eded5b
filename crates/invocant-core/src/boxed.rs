//! Puts a large value on the heap without copying it there.

/// Like `Box::new(make())`, but it allocates first, so the value can be made in its place.
#[inline]
pub(crate) fn boxed<T>(make: impl FnOnce() -> T) -> Box<T> {
    Box::write(Box::new_uninit(), make())
}
