use std::borrow::Cow;

/// The parts of a request that are not sent: what each is, and why. None quotes a message.
#[derive(Default)]
pub(crate) struct LeftOut(pub(crate) Vec<(&'static str, Cow<'static, str>)>);

impl LeftOut {
    pub(super) fn add(&mut self, what: &'static str, why: impl Into<Cow<'static, str>>) {
        let entry = (what, why.into());
        if !self.0.contains(&entry) {
            self.0.push(entry);
        }
    }
}
