use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use serde::Serialize;

use crate::error::ToolError;
use crate::message::{Audio, Content, Document, Image};

/// What a tool returns. It converts from a string, a `serde_json::Value`, [`Json`], an [`Image`], a
/// [`Document`], [`Audio`], [`Content`], and `()`, which the model reads as "done".
#[derive(Clone, Debug)]
pub struct ToolOutput(Result<Content, ToolError>);

/// A tool's output that the model reads as JSON. If it cannot be serialized the tool has failed.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

impl<T: Serialize> From<Json<T>> for ToolOutput {
    fn from(Json(value): Json<T>) -> Self {
        Self(serde_json::to_string(&value).map(Content::from).map_err(ToolError::from))
    }
}

impl From<serde_json::Value> for ToolOutput {
    fn from(value: serde_json::Value) -> Self {
        Json(value).into()
    }
}

impl From<()> for ToolOutput {
    fn from((): ()) -> Self {
        "done".into()
    }
}

macro_rules! from_content {
    ($($source:ty),*) => {$(
        impl From<$source> for ToolOutput {
            fn from(content: $source) -> Self {
                Self(Ok(content.into()))
            }
        }
    )*};
}

from_content!(String, &str, Image, Document, Audio, Content);

pin_project! {
    /// An `async` block in its place would hold the tool's future twice.
    pub(super) struct Converted<F> {
        #[pin]
        pub(super) future: F,
    }
}

impl<O: Into<ToolOutput>, F: Future<Output = Result<O, ToolError>>> Future for Converted<F> {
    type Output = Result<Content, ToolError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().future.poll(cx).map(|output| output?.into().0)
    }
}
