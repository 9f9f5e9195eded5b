/// For `skip_serializing_if`, so that stored JSON has only what differs from the default.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
