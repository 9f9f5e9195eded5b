//! Loads the files of a request at the end of the chain, where it is known which are sent.

use std::collections::HashSet;
use std::ptr;

use invocant_context::InvokeContext;

use crate::error::{ModelError, StoreError};
use crate::message::{Audio, Content, Document, File, Image, Message};
use crate::model::{Model, ModelRequest, Purpose};
use crate::store::StoreFuture;

const WHY: &str = "the session does not have its file";

/// Loads those of the files that the call's session has.
pub(crate) type LoadFiles = for<'a> fn(&'a InvokeContext, Vec<&'a File>) -> StoreFuture<'a, ()>;

/// The files that are not loaded, and that `model` would be sent.
pub(super) fn needed<'a>(model: &dyn Model, request: &ModelRequest<'a>) -> Vec<&'a File> {
    let messages = if request.purpose == Purpose::Compact { &[] } else { request.messages };
    let mut needed = Vec::new();
    for content in messages.iter().map(Message::content) {
        let images = content.images().iter().filter_map(Image::file).count();
        let is_sent =
            |index, file: &File| index < images || file.is_text() || model.supports_attachments();
        let files = content.files().enumerate();
        needed
            .extend(files.filter(|(at, it)| !it.is_loaded() && is_sent(*at, it)).map(|(_, it)| it));
    }
    if needed.is_empty() {
        return needed;
    }
    // The same bytes may be in an old message that is left out and in a new one that is not.
    let unsent: HashSet<_> = model.unsent_files(messages).into_iter().map(ptr::from_ref).collect();
    needed.retain(|file| !unsent.contains(&ptr::from_ref(*file)));
    needed
}

/// The request's messages with a line in the place of each of the `missing` files. A call goes on without
/// one, or a single lost file would end its session for good.
pub(super) fn without(missing: &[&File], request: &ModelRequest<'_>) -> Vec<Message> {
    request.report_left_out("a file", WHY);
    let is_here =
        |file: Option<&File>| file.is_none_or(|it| it.is_loaded() || !missing.contains(&it));
    let mut messages = request.messages.to_vec();
    for content in messages.iter_mut().map(Message::content_mut) {
        let lost = content.files().filter(|file| !is_here(Some(file)));
        let lines =
            lost.map(|file| format!("[A file ({}) is left out: {WHY}.]", file.media_type()));
        let text = (!content.text().is_empty()).then(|| content.text().to_owned());
        let rest = Content::from(Vec::from_iter(text.into_iter().chain(lines)).join("\n"));
        let images = content.images().iter().filter(|it| is_here(Image::file(it)));
        let documents = content.documents().iter().filter(|it| is_here(Document::file(it)));
        let audio = content.audio().iter().filter(|it| is_here(Audio::file(it)));
        let rest = images.cloned().fold(rest, Content::with_image);
        let rest = documents.cloned().fold(rest, Content::with_document);
        *content = audio.cloned().fold(rest, Content::with_audio);
    }
    messages
}

/// Another model would do no better, and the call fails as it does for any error of its store.
pub(super) fn unread(error: StoreError) -> ModelError {
    ModelError::other(error).with_retryable(false).without_fallback()
}
