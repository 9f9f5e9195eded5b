//! The future's side of a command that runs on a thread of its own.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_channel::{mpsc, oneshot};
use futures_util::StreamExt;
use invocant_core::{InvokeContext, ToolError};

use crate::process::{End, Shared, Watch};

/// Runs `execute`, reports its output as it comes, and gives how it ended with that output.
pub(crate) async fn run(
    timeout: Duration,
    execute: impl FnOnce(&mut Watch) -> Result<End, ToolError> + Send + 'static,
) -> Result<(End, String), ToolError> {
    let running = Running { context: InvokeContext::try_current(), shared: Arc::default() };
    let ((bell, mut rings), (sender, end)) = (mpsc::channel(0), oneshot::channel());
    let mut watch = Watch {
        shared: running.shared.clone(),
        bell,
        token: running.context.as_ref().and_then(|context| context.token().cloned()),
        deadline: Instant::now().checked_add(timeout),
    };
    // A command can take minutes, and must not keep a thread of the executor's blocking pool so long.
    let thread = std::thread::Builder::new().name("invocant-shell".into());
    thread.spawn(move || drop(sender.send(execute(&mut watch)))).map_err(|error| {
        ToolError::message("the command was not run: no thread could be started").with_source(error)
    })?;

    while rings.next().await.is_some() {
        running.report().await;
    }
    running.report().await;
    let end = end.await.map_err(|_| ToolError::from("the command's thread panicked"))??;
    Ok((end, Shared::lock(&running.shared).output.text()))
}

/// Dropping it kills the command.
struct Running {
    context: Option<InvokeContext>,
    shared: Arc<Mutex<Shared>>,
}

impl Running {
    async fn report(&self) {
        let text = Shared::lock(&self.shared).output.take_unreported();
        if let Some(context) = self.context.as_ref().filter(|_| !text.is_empty()) {
            context.report_progress(text).await;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut shared = Shared::lock(&self.shared);
        shared.stop();
        // The loop keeps only the end of what is added piece by piece, so both ends are added at once.
        self.context.as_ref().inspect(|context| context.add_partial_output(&shared.output.text()));
    }
}
