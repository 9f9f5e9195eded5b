//! What `write_file` and `edit_file` share. A change is worked out in the same way for its preview
//! and for its run, so a person approves what will happen.

use std::path::{Path, PathBuf};

use invocant_core::{InvokeContext, ToolError};
use serde_json::Value;

use super::diff;
use super::seen::Seen;
use super::shown::Shown;
use crate::workspace::{Fault, Root, Workspace};

/// A tool's arguments.
pub(super) trait Request: Send + 'static {
    const VERB: &'static str;

    fn path(&self) -> &str;

    /// Reads the file and writes nothing. `seen` is what the model has read of it.
    fn plan(&self, root: &Root, file: &Path, seen: Option<&Seen>) -> Result<Change, Fault>;
}

pub(super) struct Change {
    /// `None` if there is no such file yet.
    pub(super) old_text: Option<String>,
    pub(super) new_text: String,
    pub(super) bytes: Vec<u8>,
    /// What the model will know of the new text.
    pub(super) seen: Option<Seen>,
    /// The old text from its start to the last line that an edit changes. A write replaces all of it.
    pub(super) edited_start: Option<String>,
    /// What the model reads.
    pub(super) report: String,
}

struct Outcome {
    file: PathBuf,
    seen: Option<Seen>,
    for_people: Value,
    shown: Shown,
    report: String,
}

pub(super) async fn preview<R: Request>(request: R) -> Result<Value, ToolError> {
    let (workspace, path) = (Workspace::current()?, request.path().into());
    let outcome = workspace.rehearse(R::VERB, path, planner(&workspace, request)).await?;
    outcome.shown.remember()?;
    Ok(outcome.for_people)
}

pub(super) async fn run<R: Request>(request: R) -> Result<String, ToolError> {
    let (workspace, path) = (Workspace::current()?, request.path().into());
    let (plan, approved) = (planner(&workspace, request), Shown::recall());
    let outcome = workspace.replace(R::VERB, path, move |root, file| {
        let (bytes, outcome) = plan(root, file)?;
        approved.map(|approved| approved.check(&outcome.shown)).transpose()?;
        Ok((bytes, outcome))
    });
    let outcome = outcome.await?;
    outcome.seen.map(|seen| seen.remember(&workspace, &outcome.file)).transpose()?;
    if let Some(context) = InvokeContext::try_current() {
        context.report_progress(outcome.for_people).await;
    }
    Ok(outcome.report)
}

fn planner<R: Request>(
    workspace: &Workspace,
    request: R,
) -> impl FnOnce(&Root, &Path) -> Result<(Vec<u8>, Outcome), Fault> + Send + use<R> {
    let workspace = workspace.clone();
    move |root, file| {
        let Change { old_text, new_text, bytes, seen, edited_start, report } =
            request.plan(root, file, Seen::recall(&workspace, file).as_ref())?;
        let shown = Shown::new(request.path(), file, old_text.as_deref(), edited_start.as_deref());
        let for_people = diff::for_people(file, old_text.as_deref(), &new_text);
        Ok((bytes, Outcome { file: file.to_owned(), seen, for_people, shown, report }))
    }
}

pub(super) fn is_mostly_crlf(text: &str) -> bool {
    text.matches("\r\n").count() * 2 > text.matches('\n').count()
}
