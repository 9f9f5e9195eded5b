//! Tells blocking work that nobody waits for it any more.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use invocant_core::{CancellationToken, InvokeContext};

/// The call's token alone would miss a tool's timeout, which only drops the future.
pub(crate) struct Caller {
    left: Arc<AtomicBool>,
    token: Option<CancellationToken>,
}

impl Caller {
    /// The caller has left once the second value is dropped, or the current call is cancelled.
    pub(crate) fn new() -> (Self, Waiting) {
        let token = InvokeContext::try_current().and_then(|context| context.token().cloned());
        let left = Arc::new(AtomicBool::new(false));
        (Self { left: left.clone(), token }, Waiting(left))
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        if self.left.load(Relaxed) || self.token.as_ref().is_some_and(|it| it.is_cancelled()) {
            return Err(io::Error::other("the caller left"));
        }
        Ok(())
    }

    /// A reader that fails once the caller has left, which ends a search through a huge file.
    pub(crate) fn watch<R: Read>(&self, reader: R) -> impl Read + use<'_, R> {
        Watched { reader, caller: self }
    }
}

pub(crate) struct Waiting(Arc<AtomicBool>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

struct Watched<'a, R> {
    reader: R,
    caller: &'a Caller,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.caller.check()?;
        self.reader.read(buffer)
    }
}
