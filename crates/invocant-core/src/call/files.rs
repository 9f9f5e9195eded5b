//! Loads files from the session that a call, or the call at the top of its tree, belongs to.
//!
//! Loading a file also loads its clones, so the log keeps the bytes until the call ends.

use invocant_context::InvokeContext;

use super::shared::Shared;
use crate::call_state::{CallState, parents};
use crate::error::{Refusal, StoreError};
use crate::log::files_of;
use crate::message::{Content, File, Message};
use crate::store::{Session, StoreFuture, files};

/// Loads those of `files` that the session has.
pub(super) fn load<'a>(context: &'a InvokeContext, files: Vec<&'a File>) -> StoreFuture<'a, ()> {
    Box::pin(async move {
        let top = parents(context).last().unwrap_or(context);
        let runtime = CallState::of(top).and_then(|call| call.runtime.upgrade());
        let shared = runtime.and_then(|runtime| runtime.downcast::<Shared>().ok());
        let store = shared.as_ref().and_then(|shared| shared.history.as_deref());
        let Some((store, id)) = store.zip(top.given_session_id()) else { return Ok(()) };
        files::load(store.abilities().files(), Session::new(id), files).await
    })
}

/// Loads the text files, which middleware reads as it reads any text, to redact it or to sum it up. It is
/// `None` if there is nothing to load.
pub(super) fn load_texts<'a>(
    context: &'a InvokeContext,
    messages: &'a [Message],
) -> Option<StoreFuture<'a, ()>> {
    let texts = unloaded(files_of(messages).filter(|file| file.is_textual()));
    (!texts.is_empty()).then(|| load(context, texts))
}

/// Loads what a guardrail is about to check, so that none is passed by naming a file.
pub(super) async fn load_to_check(content: &Content) -> Result<(), Refusal> {
    let named = unloaded(content.files());
    if let Some(context) = InvokeContext::try_current().filter(|_| !named.is_empty()) {
        let failed =
            |error: &StoreError| tracing::warn!(kind = ?error.kind(), "a file was not read");
        drop(load(&context, named).await.inspect_err(failed));
    }
    let has_all = content.files().all(File::is_loaded);
    has_all.then_some(()).ok_or_else(|| Refusal::new("A file could not be read. Attach it again."))
}

pub(super) fn unloaded<'a>(files: impl Iterator<Item = &'a File>) -> Vec<&'a File> {
    files.filter(|file| !file.is_loaded()).collect()
}
