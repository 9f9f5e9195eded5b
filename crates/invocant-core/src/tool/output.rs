//! What a tool can return.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use serde::Serialize;

use crate::error::ToolError;
use crate::message::{Audio, Content, Document, Image};

/// What a tool returns. It converts from a string, a number, a `bool`, a `serde_json::Value`,
/// [`Json`], an [`Image`], a [`Document`], [`Audio`], [`Content`], and `()`, which the model reads
/// as "done".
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

macro_rules! from_display {
    ($($source:ty),*) => {$(
        impl From<$source> for ToolOutput {
            fn from(value: $source) -> Self {
                value.to_string().into()
            }
        }
    )*};
}

from_display!(bool, f32, f64, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);

/// What a tool's function can return: whatever converts to a [`ToolOutput`], or a `Result` of that
/// with any error.
///
/// For a type of your own, wrap it in [`Json`] or implement `From<YourType>` for `ToolOutput`.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    label = "the model has no way to read this tool's output",
    note = "wrap a struct or a collection in `Json`: return `Json(value)` or `Ok(Json(value))`",
    note = "an error must be a `ToolError`, or implement `std::error::Error`, `Send` and `Sync`"
)]
pub trait IntoToolOutput {
    /// Converts the value.
    fn into_tool_output(self) -> ToolOutput;
}

#[diagnostic::do_not_recommend]
impl<T: Into<ToolOutput>> IntoToolOutput for T {
    fn into_tool_output(self) -> ToolOutput {
        self.into()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Into<ToolOutput>, E: Into<ToolError> + 'static> IntoToolOutput for Result<T, E> {
    fn into_tool_output(self) -> ToolOutput {
        self.map_or_else(|error| ToolOutput(Err(ToolError::recover(error))), Into::into)
    }
}

pin_project! {
    /// An `async` block in its place would hold the tool's future twice.
    pub(super) struct Converted<F> {
        #[pin]
        pub(super) future: F,
    }
}

impl<O: IntoToolOutput, F: Future<Output = Result<O, ToolError>>> Future for Converted<F> {
    type Output = Result<Content, ToolError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().future.poll(cx).map(|output| output?.into_tool_output().0)
    }
}
